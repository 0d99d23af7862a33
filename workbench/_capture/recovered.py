"""Turns the request for a float model that the device quantized into one for the recovered QDQ model."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from .._core.attention_masks import measure_unmasked
from .._core.errors import WorkbenchError
from .._core.memory_budget import MemoryBudget
from .._core.thresholds import REQUANTIZED_ERROR_RATIO
from .._core.values import Values, is_float, joined, shape_of
from .._golden.interpreter import Interpreter
from .._inputs.dataset import Dataset, InputSample
from .._model.graph import Graph
from .._model.layers import Layer
from .._model.model_format import ONNX
from .._quantization.recovery.detect import keeps_its_scales
from .._quantization.recovery.recover import recover
from .request import Request
from .sources import Capture, DeviceRun, Source, Untapped
from .targets import OWN_COMPILER, Target

CHANGING_SCALES = "The device chooses new scales for each sample, so no one model fits them. Compare each on its own."


@dataclass(frozen=True)
class CapturedTarget(Target, Source):
    """Runs that were all made before any was judged. `stop` is what ended them early, if anything."""

    samples: Sequence[InputSample]
    runs: Sequence[DeviceRun]
    notes: list[str]
    taps: frozenset[str]
    stop: BaseException | None
    device: None = None
    why_no_device = OWN_COMPILER

    def sample_count(self, inputs: Dataset | None) -> int:
        return len(self.runs)

    def open_source(
        self,
        graph: Graph,
        layers: Sequence[Layer],
        chosen: Sequence[Layer],
        inputs: Dataset | None,
        budget: MemoryBudget,
    ) -> AbstractContextManager[Source]:
        return nullcontext(self)

    def items(self) -> Iterator[InputSample]:
        yield from self.samples
        if self.stop:
            raise self.stop

    def run_sample(self, index: int, feed: Values, golden: Values) -> DeviceRun:
        return self.runs[index]


def with_recovered_model(
    request: Request,
    cpu: Interpreter,
    source: Source,
    first: Capture,
    rest: Iterator[InputSample],
    capture: Callable[[InputSample], Capture],
) -> Request:
    """Run the other samples, recover the device's quantization from them all, and return a request to judge that."""
    spill, stop = cpu.budget.spill(), None
    items, runs = [first.item], [_kept(first, cpu.graph)]
    try:
        for item in rest:
            run = _kept(capture(item), cpu.graph)
            runs.append(replace(run, tensors={name: spill(value) for name, value in run.tensors.items()}))
            items.append(item)
    except (WorkbenchError, KeyboardInterrupt) as error:
        stop = error
    origin = replace(first.run.origin, encodings={**first.run.origin.encodings, **request.encodings})
    if not keeps_its_scales([run.tensors for run in runs], first.golden, origin):
        items, runs, stop = items[:1], runs[:1], WorkbenchError(CHANGING_SCALES)
    found = recover(
        cpu, [{**item.feed, **run.tensors} for item, run in zip(items, runs, strict=True)], first.golden, origin
    )
    # The device's word on its precision is about its float layers, and there may be none.
    origin = replace(origin, precision="float16" if found.has_float16 else "float32")
    runs = [DeviceRun(found.translated(run.tensors), origin, run.untapped) for run in runs]
    target = CapturedTarget(items, runs, [*found.notes, *source.notes], frozenset(runs[0].tensors), stop)
    return replace(
        request,
        graph=found.graph,
        target=target,
        encodings={},
        original=_as_onnx(request.original or request.graph),
        quantized=None if found.graph.program.is_big else found.graph.program.complete(),
    )


def _as_onnx(graph: Graph) -> Graph:
    """Return the graph with a layer for each ONNX node, as a recovered model has, even if it is a TFLite model's."""
    return replace(graph, program=replace(graph.program, format=ONNX)) if graph.program.tflite else graph


def _kept(capture: Capture, graph: Graph) -> DeviceRun:
    """Return the run, with its untapped outputs only if they are much further from golden than the tapped ones.

    Without taps a tool fuses more and rounds less, so the recovered model says nothing of smaller differences.
    """
    run, golden = capture.run, capture.golden

    def error(outputs: Values, name: str) -> float:
        if shape_of(outputs[name]) != shape_of(golden[name]):
            return np.inf
        metrics = measure_unmasked(joined(outputs[name]).astype(joined(golden[name]).dtype), joined(golden[name]))
        return np.inf if metrics.nonfinite_mismatch else metrics.error_energy**0.5

    floats = [name for name in graph.outputs if name in run.tensors and is_float(joined(run.tensors[name]).dtype)]
    pairs = ((outputs, name) for outputs in run.shipped for name in floats if name in outputs)
    worse = any(error(outputs, name) > REQUANTIZED_ERROR_RATIO * error(run.tensors, name) for outputs, name in pairs)
    return DeviceRun(run.tensors, run.origin, partial(Untapped, run.shipped if worse else ()))
