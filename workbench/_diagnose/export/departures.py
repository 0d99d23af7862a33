"""Finds the tensors at which a model first departs from its module.

A tensor is such a place if the module's value, put in its place, makes later tensors match that did not before.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from typing import TypeVar

import numpy as np
from onnx import NodeProto

from ..._core.errors import ignoring_errors
from ..._core.values import Value, is_blank, is_float, joined, shape_of
from ..._model import op_traits
from ..._pytorch.trace import Operation, Trace
from .match import Matching, likeness_db

# A tensor that leads to no wrong output is tried only against a value of the module that is at least this near.
NEAR_DB = 30.0
# The tensors that are tried as the first wrong one, the module's values for each, and the nodes that are run on each
# value. Attention, the largest operator that exporters split, takes about 30 nodes.
MOST_SUSPECTS, TRIED_OPERATIONS, FOLLOWING_NODES = 64, 8, 48
# The search ends after this many wrong places, because the model is run again after each.
MOST_DEPARTURES = 32

Item = TypeVar("Item")
CHOICES = ("ArgMax", "ArgMin", "TopK")
OF_SHAPE = ("Shape", "Size")


@dataclass(frozen=True)
class Departure:
    """A `tensor` whose `value` should be `expected`, the result of `operation`.

    `nodes` compute it from `inputs`, on which both sides agree. `operations` are the module's steps for the same.
    """

    tensor: str
    value: Value
    expected: np.ndarray
    operation: Operation
    nodes: tuple[NodeProto, ...]
    inputs: dict[str, Value]
    operations: tuple[Operation, ...]


def departures(matching: Matching, trace: Trace) -> Iterator[Departure]:
    """Yield each place in order. It is then mended, so that the nodes after it are checked too."""
    done = set[str]()
    while len(done) < MOST_DEPARTURES and (found := _DepartureSearch(matching, trace, done).first()):
        yield found
        done.add(found.tensor)
        with ignoring_errors("The model cannot go on from the module's value, so later nodes are not checked"):
            matching.mend(found.tensor, found.operation, found.expected)
            continue
        return


class _DepartureSearch:
    """The search for the first departure that is not `done`."""

    def __init__(self, matching: Matching, trace: Trace, done: set[str]) -> None:
        self._matching, self._trace, self._done, self._graph = matching, trace, done, matching.cpu.graph
        self._taken = set(matching.matched.values())

    def first(self) -> Departure | None:
        ends = dict(self._wrong_ends())
        suspects = {name for end in ends for node in self._above(end)[0] for name in node.output}
        start = max((self._position(name) for name in self._done), default=0)
        tries = 0
        for name in (name for node in self._graph.nodes[start:] for name in node.output):
            if name in ends:
                return self._departure(name, *ends[name])
            if name in self._data and name not in self._matching.matched and tries < MOST_SUSPECTS:
                tries += name in suspects
                for operation, value in self._candidates(name, name in suspects):
                    if self._mends(name, operation, value):
                        return self._departure(name, operation, value)
        return next((self._departure(name, *end) for name, end in ends.items()), None)

    def _wrong_ends(self) -> Iterator[tuple[str, tuple[Operation, np.ndarray]]]:
        """Yield the outputs that differ from the module's, and the scores that differ before an equal choice."""
        matching, ends = self._matching, dict(self._trace.outputs)
        for node in (node for node in self._graph.nodes if node.op_type in CHOICES):
            choice, name = matching.matched.get(node.output[-1]), node.input[0]
            if choice and choice.sources and name in matching.values and name not in matching.matched:
                scores = choice.sources[0]
                ends |= {name: (scores, scores.value)} if scores.value.shape == shape_of(matching.values[name]) else {}
        for name, (operation, value) in ends.items():
            if name in self._graph.producer and name in matching.values and name not in self._done:
                own = matching.values[name]
                if shape_of(own) != value.shape or likeness_db(own, value) < matching.equal_db:
                    yield name, (operation, value.astype(joined(own).dtype))

    def _candidates(self, name: str, is_suspect: bool) -> Iterator[tuple[Operation, np.ndarray]]:
        """Yield the values that the tensor may stand for. If it leads to no wrong end, that is only a near one."""
        own, (sqnr_db, nearest) = self._matching.values[name], self._matching.near[name]
        if not isinstance(own, np.ndarray):
            return
        found = [nearest] if nearest and nearest not in self._taken and sqnr_db > NEAR_DB else []
        if is_suspect:
            border = {self._matching.matched[n] for n in self._above(name)[1] if n in self._matching.matched}
            following = [op for op, roots in self._roots.items() if op not in self._taken and roots & border]
            same = (op for op in following if op.value.size == own.size)
            other = (op for op in following if op.value.size != own.size and op.value.ndim == own.ndim)
            skipped = sorted((op for op in border if op.value.size == own.size), key=lambda op: op.index)
            found = [*islice(same, TRIED_OPERATIONS), *found, *islice(other, TRIED_OPERATIONS), *skipped]
        for operation in dict.fromkeys(found):
            if is_float((x := operation.value).dtype) == is_float(own.dtype):
                shapes = [own.shape] * (x.size == own.size) + [x.shape] * (x.ndim == own.ndim)
                yield from ((operation, x.reshape(shape).astype(own.dtype)) for shape in dict.fromkeys(shapes))

    def _mends(self, name: str, operation: Operation, value: np.ndarray) -> bool:
        """Tell whether this value for the tensor makes one of the next nodes give a later operation's value.

        Nodes that only move the value prove nothing: the module may move another tensor in the same way.
        """
        matching, cpu, changed, moved = self._matching, self._matching.cpu, dict[str, Value]({name: value}), {name}
        with ignoring_errors("The next nodes do not take this value of the module, so it is not the tensor's"):
            for node in islice(cpu.after([name], self._graph.nodes), FOLLOWING_NODES):
                changed |= cpu.run([node], matching.values | changed, node.output)
                if node.op_type in op_traits.MOVEMENT and moved.issuperset(changed.keys() & set(node.input)):
                    moved.update(node.output)
                for output in self._data.intersection(node.output) - moved:
                    sqnr_db, found = matching.index.nearest(changed[output])
                    is_new = found and found not in self._taken and found.index > operation.index
                    if is_new and sqnr_db >= matching.equal_db and not is_blank(changed[output]):
                        return True
        return False

    def _departure(self, name: str, operation: Operation, expected: np.ndarray) -> Departure:
        (nodes, border), values = self._above(name), self._matching.values
        steps = _reached([operation], lambda op: () if op in self._taken else op.sources)
        latest = max(self._roots[operation], key=lambda op: op.index, default=None)
        own = [op for op in steps if op not in self._taken or op is operation]
        own.sort(key=lambda op: (latest not in self._roots[op], op.index))  # side branches, such as a mask's, go last
        return Departure(name, values[name], expected, operation, nodes, {n: values[n] for n in border}, tuple(own))

    def _above(self, name: str) -> tuple[tuple[NodeProto, ...], list[str]]:
        """Return the nodes that compute a tensor from matched ones, inputs and sizes; and the names of those."""
        graph, matching = self._graph, self._matching

        def is_border(other: str) -> bool:
            is_size = other not in self._data and not is_float(joined(matching.values[other]).dtype)
            return other != name and (other in matching.matched or other in graph.inputs or is_size)

        def sources(other: str) -> Iterable[str]:
            return (
                () if is_border(other) else (n for n in graph.reads[graph.producer[other].name] if n in matching.values)
            )

        found = _reached([name], sources)
        return graph.in_order(graph.producer[n] for n in found if not is_border(n)), list(filter(is_border, found))

    def _position(self, name: str) -> int:
        return self._graph.position[self._graph.producer[name].name]

    @cached_property
    def _data(self) -> set[str]:
        """The tensors that depend on the inputs' values, and not only on their shapes."""
        found = set(self._graph.inputs)
        for node in self._graph.nodes:
            if node.op_type not in OF_SHAPE and not found.isdisjoint(self._graph.reads[node.name]):
                found.update(filter(None, node.output))
        return found

    @cached_property
    def _roots(self) -> dict[Operation, frozenset[Operation]]:
        """For each operation, the last matched operations that it depends on."""
        roots: dict[Operation, frozenset[Operation]] = {}
        for op in self._trace.operations:
            roots[op] = frozenset(
                chain(*([source] if source in self._taken else roots[source] for source in op.sources))
            )
        return roots


def _reached(start: list[Item], sources: Callable[[Item], Iterable[Item]]) -> list[Item]:
    """Return the items, and all that can be reached from them through `sources`."""
    found, seen = list(start), set(start)
    for item in found:
        new = [source for source in dict.fromkeys(sources(item)) if source not in seen]
        seen.update(new)
        found += new
    return found
