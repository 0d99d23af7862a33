"""Finds the tensors at which a model first departs from its ancestor.

A tensor is such a place if the ancestor's value, put in its place, makes later tensors match that did not before.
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
from ..._lineage.ancestor import Operation, Trace
from ..._lineage.model import data_tensors, is_glue
from ..._lineage.outputs import likeness_db
from ..._model import op_traits
from .index import in_shape
from .match import Matching

# A tensor that leads to no wrong output is tried only against a value of the ancestor that is at least this near.
NEAR_DB = 30.0
# The tensors that are tried as the first wrong one, the ancestor's values for each, and the nodes that are run on each
# value. Attention, the largest operator that exporters split, takes about 30 nodes.
MOST_SUSPECTS, TRIED_OPERATIONS, FOLLOWING_NODES = 64, 8, 48
# The search ends after this many wrong places, because the model is run again after each.
MOST_DEPARTURES = 32

Item = TypeVar("Item")
CHOICES = ("ArgMax", "ArgMin", "TopK")


@dataclass(frozen=True)
class Departure:
    """A `tensor` whose `value` should be `expected`, the result of `operation`.

    `nodes` compute it from `inputs`, on which both sides agree. `operations` are the ancestor's steps for the same.
    """

    tensor: str
    value: Value
    expected: np.ndarray
    operation: Operation
    nodes: tuple[NodeProto, ...]
    inputs: dict[str, Value]
    operations: tuple[Operation, ...]


def departures(matching: Matching, trace: Callable[[], Trace]) -> Iterator[Departure]:
    """Yield each place in order. It is then mended, so that the nodes after it are checked too.

    `trace` gives the ancestor's run, with its outputs paired with those that the model has by then.
    """
    done = set[str]()
    while len(done) < MOST_DEPARTURES and (found := _DepartureSearch(matching, trace(), done).first()):
        yield found
        done.add(found.tensor)
        with ignoring_errors("The model cannot go on from the ancestor's value, so later nodes are not checked"):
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
        # A wrong tensor may lead to one that matches by chance: if `a` is negated, `a + b` equals `b - a`.
        matched = {name for end in ends for name in self._above(end)[1] if name in self._graph.producer}
        suspects = {name for end in (*ends, *matched) for node in self._above(end)[0] for name in node.output}
        start = max((self._position(name) for name in self._done), default=0)
        tries = 0
        for name in (name for node in self._graph.nodes[start:] for name in node.output):
            if name in ends:
                return self._departure(name, *ends[name])
            if name in self._data and name not in self._matching.matched and tries < MOST_SUSPECTS:
                tries += name in suspects
                for operation, values in self._candidates(name, name in suspects):
                    if (value := self._mending(name, operation, values)) is not None:
                        return self._departure(name, operation, value)
        return next((self._departure(name, *end) for name, end in ends.items()), None)

    def _wrong_ends(self) -> Iterator[tuple[str, tuple[Operation, np.ndarray]]]:
        """Yield the outputs that differ from the ancestor's, and the scores that differ before an equal choice."""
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

    def _candidates(self, name: str, is_suspect: bool) -> Iterator[tuple[Operation, list[np.ndarray]]]:
        """Yield the operations that the tensor may stand for, each with its value in the layouts that it may have.

        If the tensor leads to no wrong end, that is only a near operation.
        """
        own, near = self._matching.values[name], self._matching.near[name]
        if not isinstance(own, np.ndarray):
            return
        found = [near.operation] if near and near.operation not in self._taken and near.sqnr_db > NEAR_DB else []
        if is_suspect:
            read = (n for node in self._above(name)[0] for n in self._graph.reads[node.name])
            border = {self._matching.matched[n] for n in read if n in self._matching.matched}
            following = [op for op, roots in self._roots.items() if op not in self._taken and roots & border]
            same = (op for op in following if op.value.size == own.size)
            other = (op for op in following if op.value.size != own.size and op.value.ndim == own.ndim)
            skipped = sorted((op for op in border if op.value.size == own.size), key=lambda op: op.index)
            found = [*islice(same, TRIED_OPERATIONS), *found, *islice(other, TRIED_OPERATIONS), *skipped]
        for operation in dict.fromkeys(found):
            if is_float((x := operation.value).dtype) != is_float(own.dtype):
                continue
            if near and near.operation is operation and near.sqnr_db > NEAR_DB:
                yield operation, [near.value.astype(own.dtype)]
            elif x.size == own.size:
                moves = self._matching.moves_axes or any(map(self._matching.is_moved, self._above(name)[1]))
                yield (
                    operation,
                    [y.astype(own.dtype) for y in (in_shape(x, own.shape) if moves else [x.reshape(own.shape)])],
                )
            if x.ndim == own.ndim and x.shape != own.shape:
                yield operation, [x.astype(own.dtype)]
                if self._matching.moves_axes and x.ndim > 2 and x.size != own.size:
                    yield operation, [np.ascontiguousarray(np.moveaxis(x, 1, -1), own.dtype)]

    def _mending(self, name: str, operation: Operation, values: list[np.ndarray]) -> np.ndarray | None:
        """Return the value that makes most later tensors match, if one makes any.

        An activation matches after any layout, so among several layouts the first match does not decide.
        """
        most = None if values[1:] else 1
        counts = [len(list(islice(self._mended(name, operation, value), most))) for value in values]
        return values[int(np.argmax(counts))] if any(counts) else None

    def _mended(self, name: str, operation: Operation, value: np.ndarray) -> Iterator[str]:
        """Yield the outputs of the next nodes that this value for the tensor makes equal to a later operation's.

        Nodes that only move the value prove nothing: the ancestor may move another tensor in the same way.
        """
        matching, cpu, changed, moved = self._matching, self._matching.cpu, dict[str, Value]({name: value}), {name}
        with ignoring_errors("The next nodes do not take this value of the ancestor, so it is not the tensor's"):
            for node in islice(cpu.after([name], self._graph.nodes), FOLLOWING_NODES):
                changed |= cpu.run([node], matching.values | changed, node.output)
                if node.op_type in op_traits.MOVEMENT and moved.issuperset(changed.keys() & set(node.input)):
                    moved.update(node.output)
                for output in self._data.intersection(node.output) - moved:
                    found = matching.nearest(output, changed[output])
                    is_new = found and found.operation not in self._taken and found.operation.index > operation.index
                    if found and is_new and found.sqnr_db >= matching.equal_db and not is_blank(changed[output]):
                        yield output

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
            node = graph.producer.get(other)  # a match in another layout does not show that a Transpose is right
            is_open = node and node.op_type == "Transpose" and not is_glue(node) and matching.is_moved(other)
            return other != name and not is_open and (other in matching.matched or other in graph.inputs or is_size)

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
        return set(data_tensors(self._graph))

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
