"""Logs a model whose taps do not fit the memory budget, one chunk of layers at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from .._core.memory_budget import MemoryBudget, size_of
from .._core.values import Value, Values
from .._logs.log import DeviceInfo
from .._logs.read import cast_to_model_types
from .._model.graph import Graph
from .._model.layers import Layer
from .._model.regions import Regions
from .._model.subgraph import part
from .._model.taps import can_tap
from .._model.types import type_of
from .compile_cache import CompileCache


class ChunkedRun:
    """A tapped run of the model, split into chunks of layers.

    Each chunk is fed with the device's own outputs of the chunks before it. It replaces the previous chunk on the
    device, so that the device also holds only one chunk's tensors.
    """

    def __init__(self, graph: Graph, layers: Sequence[Layer], cache: CompileCache, budget: MemoryBudget) -> None:
        self._graph, self._layers, self._cache, self._budget = graph, layers, cache, budget
        self._regions = Regions(graph, layers)

    def needed(self, taps: Sequence[str], golden: Values) -> bool:
        """Tell whether these taps together exceed the memory budget of one log."""
        return sum(size_of(golden[name]) for name in taps if name not in self._graph.outputs) > self._budget.share

    def run(
        self, taps: Sequence[str], feed: Values, golden: Values, runs: int = 1
    ) -> tuple[dict[str, Value], DeviceInfo]:
        """Run each chunk `runs` times, and return the tensors of the last runs and the device's information."""
        graph, disk = self._graph, self._budget.disk()
        wanted = {name for name in taps if can_tap(graph, name, type_of(golden[name]))} | set(graph.outputs)
        log: dict[str, Value] = {}
        origins = []
        for chunk in self._split(wanted, golden):
            given = {**feed, **{name: log[name] for name in self._regions.above(chunk, log).inputs if name in log}}
            program = part(graph, given, {name: golden[name] for name in chunk}, "with taps", sized=False)
            for _ in range(runs):
                tensors, origin = self._cache.run(program, given)
            log |= {name: disk(value) for name, value in cast_to_model_types(graph, tensors, golden).items()}
            origins.append(origin)
            del tensors
        return log, _merged(origins)

    def _split(self, wanted: set[str], golden: Values) -> Iterator[list[str]]:
        chunk, size = list[str](), 0
        for layer in self._layers:
            names = [name for name in layer.outputs if name in wanted]
            own = sum(size_of(golden[name]) for name in names)
            if chunk and size + own > self._budget.share:
                yield chunk
                chunk, size = [], 0
            chunk, size = chunk + names, size + own
        if chunk:
            yield chunk


def _merged(origins: Sequence[DeviceInfo]) -> DeviceInfo:
    known = {name: at for origin in origins for name, at in origin.placement.items() if at != "unknown"}
    reasons = {name: reason for origin in origins for name, reason in origin.reasons.items()}
    return replace(origins[0], placement={**origins[0].placement, **known}, reasons=reasons)
