"""Runs a float16 or bfloat16 model in float32, which stands in for an original that the user did not give."""

from collections.abc import Iterable

import numpy as np
from onnx import NodeProto, TensorProto, ValueInfoProto, numpy_helper

from .._core.precision import BFLOAT16, FLOAT16, FLOAT32, Precision
from .._core.values import HALVES, Value, Values
from .._golden.interpreter import Interpreter
from .._golden.ort_kernels import widen
from .._model import ops
from .._model.graph import Graph
from .._model.load import graph_of
from .._model.program import Program

HALF_TYPES = (TensorProto.FLOAT16, TensorProto.BFLOAT16)
TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype")


def computes_in_halves(graph: Graph) -> bool:
    """Tell whether the model computes in a 16-bit float type. Weights that are only stored in one do not count."""
    nodes = (inner for node in graph.nodes for inner in graph.unfold(node))
    stored = (name for name, value in graph.initializers.items() if value.dtype in HALVES)
    return (
        any(info.type.tensor_type.elem_type in HALF_TYPES for info in graph.inputs.values())
        or any(node.op_type == "Cast" and ops.attribute(node, "to") in HALF_TYPES for node in nodes)
        or any(node.op_type != "Cast" for name in stored for node in graph.consumers[name])
    )


def can_widen(graph: Graph) -> bool:
    """Tell whether the model can run in float32, and means the same there. A BitCast reads the bits themselves."""
    nodes = (inner for node in graph.nodes for inner in graph.unfold(node))
    return not graph.unknown and not any(node.op_type == "BitCast" for node in nodes)


def narrowest_float(graph: Graph) -> Precision:
    """Return the coarsest float format in which the model stores a weight or computes."""
    stored = {value.dtype.name for value in graph.initializers.values()}
    return (
        BFLOAT16 if "bfloat16" in stored else FLOAT16 if "float16" in stored or computes_in_halves(graph) else FLOAT32
    )


def widened(graph: Graph) -> Graph:
    """Return the model with float32 in place of every 16-bit float type."""
    weights = {name: np.asarray(value) for name, value in widen(graph.program.weights).items()}
    return _with_wide_nodes(graph, weights)


class WideInterpreter(Interpreter):
    """An interpreter of the widened model that keeps no copy of the weights: each is converted when it is read."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(_with_wide_nodes(graph, dict(graph.program.weights)))

    def run_node(self, node: NodeProto, arguments: Values) -> dict[str, Value]:
        return super().run_node(node, widen(arguments))


def _with_wide_nodes(graph: Graph, weights: dict[str, np.ndarray]) -> Graph:
    model = graph.program.copy_skeleton()
    body = model.graph
    _widen(body.node, body.initializer, [*body.input, *body.output, *body.value_info])
    for function in model.functions:
        _widen(function.node, (), function.value_info)
    return graph_of(Program(model, weights), graph.name)


def _widen(nodes: Iterable[NodeProto], tensors: Iterable[TensorProto], infos: Iterable[ValueInfoProto]) -> None:
    """Change these parts of a graph in place, with the subgraphs of its nodes."""
    attributes = [attribute for node in nodes for attribute in node.attribute]
    for tensor in (*tensors, *(attribute.t for attribute in attributes)):
        if tensor.data_type in HALF_TYPES:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float32), tensor.name))
    for info in infos:
        if info.type.tensor_type.elem_type in HALF_TYPES:
            info.type.tensor_type.elem_type = TensorProto.FLOAT
    for attribute in attributes:
        if attribute.name in TYPE_ATTRIBUTES and attribute.i in HALF_TYPES:
            attribute.i = TensorProto.FLOAT
    for body in (body for node in nodes for body in ops.subgraphs(node)):
        _widen(body.node, body.initializer, [*body.input, *body.output, *body.value_info])
