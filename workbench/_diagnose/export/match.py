"""Matches a model's tensors with a module's by their values, since exporters rename, fold and split operators."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from onnx import NodeProto

from ..._core.attention_masks import measure_unmasked
from ..._core.thresholds import MASK
from ..._core.values import Value, Values, is_float
from ..._golden.interpreter import Interpreter
from ..._pytorch.trace import Operation

# Tensors are first compared on this many values, and then in full with the few nearest.
SKETCH_VALUES, NEAREST_OPERATIONS = 128, 3


def likeness_db(actual: Value, expected: np.ndarray) -> float:
    """Return the SQNR of one tensor against another of the same size, whatever their shapes."""
    if not isinstance(actual, np.ndarray) or actual.size != expected.size:
        return -np.inf
    if not (is_float(actual.dtype) and is_float(expected.dtype)):
        return np.inf if np.array_equal(actual.ravel(), expected.ravel()) else -np.inf
    actual, expected = (x.astype(np.float32, copy=False).ravel() for x in (actual, expected))
    return measure_unmasked(actual, expected).sqnr_db


class Index:
    """Finds the operation whose value is nearest to a tensor. A few values of each are compared first."""

    def __init__(self, operations: Sequence[Operation]) -> None:
        self._groups = defaultdict[tuple[int, bool], list[Operation]](list)
        for operation in operations:
            self._groups[_key(operation.value)].append(operation)
        self._sketches = {key: np.stack([_sketch(op.value) for op in group]) for key, group in self._groups.items()}

    def nearest(self, value: Value) -> tuple[float, Operation | None]:
        """Return the SQNR against the nearest operation of the same size, and that operation."""
        if not isinstance(value, np.ndarray) or value.dtype.kind in "Oc" or _key(value) not in self._sketches:
            return -np.inf, None
        distances = np.abs(self._sketches[_key(value)] - _sketch(value)).sum(1)
        tried = max(NEAREST_OPERATIONS, np.count_nonzero(distances == distances.min()))
        near = (self._groups[_key(value)][at] for at in np.argsort(distances, kind="stable")[:tried])
        return max(((likeness_db(value, op.value), op) for op in near), key=lambda pair: pair[0])


class Matching:
    """A run of the model in which each tensor that equals an operation's value goes on with that value.

    So rounding errors do not build up, and a tensor that has no match is inside a split operator, or wrong, or after a
    wrong one. `matched` has the operation for each matched tensor, and `near` the nearest one for each other.
    """

    def __init__(self, cpu: Interpreter, feed: Values, operations: Sequence[Operation], equal_db: float) -> None:
        self.cpu, self.index, self.equal_db = cpu, Index(operations), equal_db
        self.values: dict[str, Value] = {}
        self.matched: dict[str, Operation] = {}
        self.near: dict[str, tuple[float, Operation | None]] = {}
        for name, value in feed.items():
            self._settle(name, value)
        graph = cpu.graph
        nodes = [node for node in graph.nodes if not graph.constants.issuperset(filter(None, node.output))]
        cpu.run(nodes, self.values, (), self._run_node)

    def mend(self, name: str, operation: Operation, value: np.ndarray) -> None:
        """Give a wrong tensor the module's value, and run the nodes after it again."""
        self.values[name], self.matched[name] = value, operation
        self.cpu.resume(self.values, {name: value}, self.cpu.graph.producer, hook=self._run_node)

    def _run_node(self, node: NodeProto, arguments: Values) -> dict[str, Value]:
        return {name: self._settle(name, value) for name, value in self.cpu.run_node(node, arguments).items()}

    def _settle(self, name: str, value: Value) -> Value:
        """Match the tensor, and return the value with which the run goes on."""
        sqnr_db, operation = self.near[name] = self.index.nearest(value)
        self.matched.pop(name, None)
        if operation and sqnr_db >= self.equal_db and isinstance(value, np.ndarray):
            self.matched[name] = operation
            value = operation.value.reshape(value.shape).astype(value.dtype, copy=False)
        self.values[name] = value
        return value


def _key(x: np.ndarray) -> tuple[int, bool]:
    return x.size, is_float(x.dtype)


def _sketch(x: np.ndarray) -> np.ndarray:
    """Return a few evenly spaced values. Masks count as one value, since each side may clamp them in its own way."""
    some = x.flat[:: x.size // SKETCH_VALUES | 1].astype(np.float64)
    return np.nan_to_num(some.clip(MASK), posinf=-MASK)
