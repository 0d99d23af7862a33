"""Matches a model's tensors with its ancestor's by their values, since converters rename, fold and split operators."""

from collections.abc import Sequence

import numpy as np
from onnx import NodeProto

from ..._core.attention_masks import mask_level
from ..._core.values import Value, Values, joined
from ..._golden.interpreter import Interpreter
from ..._lineage.ancestor import Operation
from ..._model import op_traits
from .index import Index, NearOperation


class Matching:
    """A run of the model in which each tensor that equals an operation's value goes on with that value.

    So rounding errors do not build up, and a tensor that has no match is inside a split operator, or wrong, or after a
    wrong one. `matched` has the operation for each matched tensor, and `near` the nearest one for each tensor.
    With `moves_axes`, the converter chose its own layouts. Without, a Transpose must give the ancestor's order.
    """

    def __init__(
        self, cpu: Interpreter, feed: Values, operations: Sequence[Operation], equal_db: float, moves_axes: bool
    ) -> None:
        self.cpu, self.equal_db, self.moves_axes = cpu, equal_db, moves_axes
        self._index = Index(operations, equal_db)
        self.values: dict[str, Value] = {}
        self.matched: dict[str, Operation] = {}
        self.near: dict[str, NearOperation | None] = {}
        for name, value in feed.items():
            self._settle(name, value)
        graph = cpu.graph
        nodes = [node for node in graph.nodes if not graph.constants.issuperset(filter(None, node.output))]
        cpu.run(nodes, self.values, (), self._run_node)

    @property
    def outputs(self) -> dict[str, Value]:
        """The model's outputs, as they are after the last mending."""
        return {n: self.values[n] if n in self.values else self.cpu.constant(n) for n in self.cpu.graph.outputs}

    def nearest(self, name: str, value: Value) -> NearOperation | None:
        """Return the operation that is nearest to this value of a tensor."""
        node = self.cpu.graph.producer.get(name)
        return self._index.nearest(value, self.moves_axes or not node or node.op_type not in op_traits.MOVEMENT)

    def is_moved(self, name: str) -> bool:
        """Tell whether a tensor was matched with its axes in another order."""
        return name in self.matched and bool((near := self.near.get(name)) and near.is_moved)

    def mend(self, name: str, operation: Operation, value: Value) -> None:
        """Give a wrong tensor the ancestor's value, and run the nodes after it again."""
        self.values[name], self.matched[name], self.near[name] = value, operation, None
        self.cpu.resume(self.values, {name: value}, self.cpu.graph.producer, hook=self._run_node)

    def _run_node(self, node: NodeProto, arguments: Values) -> dict[str, Value]:
        return {name: self._settle(name, value) for name, value in self.cpu.run_node(node, arguments).items()}

    def _settle(self, name: str, value: Value) -> Value:
        """Match the tensor, and return the value with which the run goes on."""
        match = self.near[name] = self.nearest(name, value)
        self.matched.pop(name, None)
        if match and match.sqnr_db >= self.equal_db:
            own = joined(value)
            self.matched[name], value = match.operation, match.value.astype(own.dtype, copy=False)
            if (level := mask_level(value)) > -np.inf:  # with -inf in place of a finite mask, a Softmax may give NaN
                value = np.where(value < level, own, value)
        self.values[name] = value
        return value
