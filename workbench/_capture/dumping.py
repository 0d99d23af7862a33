"""A live device that compiles the model as shipped, and dumps the tensors of its own rewritten graph."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from .._core.memory_budget import MemoryBudget
from .._core.profile import ROCKCHIP
from .._core.values import Values
from .._devices.base import Device
from .._golden.interpreter import Interpreter
from .._inputs.dataset import Dataset, InputSample
from .._inputs.random_inputs import SEEDED, seeded_feed
from .._logs.dumps.entry import DumpArray
from .._logs.dumps.match.by_name import Names
from .._logs.dumps.match.match import match_sample
from .._logs.log import DeviceInfo, Sample
from .._model.graph import Graph
from .._model.layers import Layer, outputs_of
from .compile_cache import CompileCache
from .restart import OpenDevice
from .sources import DeviceRun, Source
from .targets import OWN_COMPILER, Target


@dataclass(frozen=True)
class DumpingTarget(Target):
    """It has no `device` for other models: its compiler would rewrite and quantize each of those anew."""

    compiler: Device
    device: None = None
    why_no_device = OWN_COMPILER

    @property
    def quantizes(self) -> bool:
        return self.compiler.quantizes

    def calibrated(self, samples: Dataset) -> Target:
        return DumpingTarget(self.compiler.calibrated(samples))

    def sample_count(self, inputs: Dataset | None) -> int | None:
        return inputs.total if inputs else 1

    @contextmanager
    def open_source(
        self,
        graph: Graph,
        layers: Sequence[Layer],
        chosen: Sequence[Layer],
        inputs: Dataset | None,
        budget: MemoryBudget,
    ) -> Iterator[Source]:
        with OpenDevice(self.compiler) as opened:
            yield DumpingSource(graph, layers, chosen, CompileCache(opened, layers), inputs)


class DumpingSource(Source):
    """Runs each sample as it is asked for, because only its dump tells whether the tool normalized the inputs."""

    def __init__(
        self,
        graph: Graph,
        layers: Sequence[Layer],
        chosen: Sequence[Layer],
        cache: CompileCache,
        inputs: Dataset | None,
    ) -> None:
        self._cpu, self._layers, self._cache, self._inputs = Interpreter(graph), layers, cache, inputs
        self._names, self.taps = Names(graph, layers), frozenset(outputs_of(chosen))
        self.notes = [] if inputs else [SEEDED]

    def items(self) -> Iterator[InputSample]:
        graph = self._cpu.graph
        for item in self._inputs.items() if self._inputs else [InputSample(0, seeded_feed(graph))]:
            arrays, origin = self._cache.run(graph.program, item.feed)
            entries = (_entry(name, np.asarray(array)) for name, array in arrays.items())
            matched = match_sample(self._cpu, self._layers, {e: self._names.name_match(e) for e in entries}, item.feed)
            self.notes += [note for note in matched.notes if note not in self.notes]
            kept = {*graph.inputs, *self.taps, *graph.outputs}
            self._last = DeviceRun({name: x for name, x in matched.sample.tensors.items() if name in kept}, origin)
            yield replace(item, feed=dict(matched.sample.inputs))

    def run_sample(self, index: int, feed: Values, golden: Values) -> DeviceRun:
        """Return the run of the sample that `items` gave last."""
        return self._last

    def record(self) -> Iterator[tuple[Sample, DeviceInfo]]:
        return ((Sample(item.feed, self._last.tensors), self._last.origin) for item in self.items())


def _entry(name: str, array: np.ndarray) -> DumpArray:
    return DumpArray(name, name, array, verbatim=True, shaped=True, profile=ROCKCHIP)
