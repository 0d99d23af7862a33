"""Runs variants of one model on the same samples, and computes only once what they have in common.

A variant with one more layer in float equals the others up to that layer.
"""

from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence

import numpy as np

from ..._core.values import Value, Values
from ..._golden.interpreter import Interpreter
from ..._model.graph import Graph

KEPT_BYTES = 1 << 28  # of quantized tensors, over all samples
COMPARED_BYTES = 1 << 16  # a larger weight is known by its address, and not by its values


class SharedStart:
    """Keeps the quantized tensors of earlier variants, each under a number for the way in which it was computed."""

    def __init__(self, feeds: Sequence[Values]) -> None:
        self._feeds, self._room = feeds, KEPT_BYTES
        self._numbers: dict[Hashable, int] = {}
        self._kept: list[dict[int, Value]] = [{} for _ in feeds]
        self._weights: dict[int, np.ndarray] = {}  # so that their addresses stay theirs

    def outputs(
        self, cpu: Interpreter, wanted: Collection[str], samples: Iterable[int]
    ) -> Iterator[tuple[int, Values]]:
        """Yield each of these samples' positions, with the wanted tensors of this variant on it."""
        graph, numbers, weights = cpu.graph, self._numbered(cpu.graph), dict[str, Value]()
        for at in samples:
            feed, kept = self._feeds[at], self._kept[at]
            known = {name: kept[number] for name, number in numbers.items() if number in kept}
            needed, nodes = set(wanted), []
            for node in reversed(graph.nodes):
                is_weight = graph.constants.issuperset(node.output) and not any(name in wanted for name in node.output)
                if not is_weight and any(name in needed and name not in known for name in node.output):
                    needed.update(graph.reads[node.name])
                    nodes.append(node)
            weights |= {name: cpu.constant(name) for name in (needed & graph.constants) - weights.keys()}
            codes = [node.output[0] for node in nodes if node.op_type == "QuantizeLinear" and self._room > 0]
            found = known | cpu.run(nodes[::-1], {**weights, **known, **feed}, [*wanted, *codes])
            for name in codes:
                kept[numbers[name]] = found[name]
                self._room -= np.asarray(found[name]).nbytes
            yield at, {name: found[name] for name in wanted if name in found}

    def _numbered(self, graph: Graph) -> dict[str, int]:
        """Return a number for each tensor. Two have the same if the same nodes compute them from the same values."""
        numbers = {name: self._number(name) for name in graph.inputs}
        for name, weight in graph.initializers.items():
            is_small = weight.nbytes <= COMPARED_BYTES and not weight.dtype.hasobject
            self._weights |= {} if is_small else {id(weight): weight}
            numbers[name] = self._number((weight.dtype, weight.shape, weight.tobytes() if is_small else id(weight)))
        for node in graph.nodes:
            reads = tuple(numbers.get(name) for name in (*node.input, *graph.reads[node.name]))
            how = node.domain, node.op_type, tuple(a.SerializeToString() for a in node.attribute), reads
            numbers |= {name: self._number((how, at)) for at, name in enumerate(node.output) if name}
        return numbers

    def _number(self, description: Hashable) -> int:
        return self._numbers.setdefault(description, len(self._numbers))
