"""Cuts the nodes that differ out of a model, so that the other side's value is judged as if a device had given it."""

from dataclasses import dataclass, replace

import numpy as np

from ..._capture.sources import DeviceRun
from ..._core.precision import Precision
from ..._core.values import Value, Values, is_float, joined, same_bits
from ..._golden.interpreter import Interpreter
from ..._judge.checks import TensorCheck
from ..._judge.judge import Judge
from ..._lineage.ancestor import Trace
from ..._logs.log import DeviceInfo
from ..._model.graph import Graph
from ..._model.layers import find_layers
from ..._model.load import graph_of
from ..._model.model_format import ONNX
from ..._model.subgraph import part
from .departures import Departure
from .index import in_shape


@dataclass(frozen=True)
class JudgedPart:
    """The `graph` that computes a `tensor` from `inputs` on one side, and the `other` side's value for that tensor."""

    graph: Graph
    inputs: Values
    tensor: str
    other: Value

    @classmethod
    def of_model(cls, graph: Graph, found: Departure) -> "JudgedPart":
        return cls(_cut(graph, found.inputs, {found.tensor: found.value}), found.inputs, found.tensor, found.expected)

    @classmethod
    def of_original(cls, graph: Graph, traced: Trace, found: Departure) -> "JudgedPart | None":
        """Return the original's nodes, if it has some that the model's did not match."""
        end, steps = found.operation, set(found.operations)
        if end.tensor not in graph.producer:
            return None
        given = {op.tensor: op.value for op in traced.operations[: end.index] if op not in steps or not op.sources}
        cut = _cut(graph, given, {end.tensor: end.value})
        inputs = {name: x for name, x in given.items() if cut.consumers.get(name)}
        return cls(_cut(cut, inputs, {end.tensor: end.value}), inputs, end.tensor, _in_original_layout(found))

    def checked(self, precision: Precision) -> TensorCheck | None:
        judge = Judge(Interpreter(self.graph), find_layers(self.graph), False, precision.name)
        run = DeviceRun({self.tensor: self.other}, DeviceInfo("the other model"))
        return judge.judge(0, judge.golden(self.inputs), run, None).checks.get(self.tensor)

    @property
    def fits_float16(self) -> bool:
        """Whether the largest value of each constant lies in the normal range of float16."""
        peaks = (float(np.abs(x).max(initial=0)) for x in self.graph.initializers.values() if is_float(x.dtype))
        limits = np.finfo(np.float16)
        return all(not 0 < peak < np.inf or float(limits.tiny) <= peak <= float(limits.max) for peak in peaks)


def _cut(graph: Graph, inputs: Values, outputs: Values) -> Graph:
    return graph_of(replace(part(graph, inputs, outputs, "cut at a difference"), format=ONNX))


def _in_original_layout(found: Departure) -> np.ndarray:
    """Return the model's wrong value with the original's order of axes, which its expected value shows."""
    right, own = found.operation.value, joined(found.value).astype(found.operation.value.dtype)
    if own.shape == found.expected.shape and own.size == right.size:
        places, moved = np.arange(right.size).reshape(right.shape), np.empty_like(right, order="C")
        for order in (places.reshape(own.shape), *in_shape(places, own.shape)):
            if same_bits(right.take(order).astype(found.expected.dtype), found.expected):
                moved.put(order, own)
                return moved
    return own
