"""Folds what every NPU compiler folds, so that the quantizer sees plain weights."""

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper, version_converter

from .._core.errors import WorkbenchError
from .._golden.interpreter import Interpreter
from .._model import ops
from .._model.graph import Graph
from .._model.load import load_graph

OLDEST_OPSET, UPGRADED_OPSET = 11, 13


def folded(graph: Graph) -> ModelProto:
    """Return a new model with constants and batch normalization folded.

    Constants become initializers, batch normalization becomes part of its convolution, and float16 becomes float32.
    """
    cpu, model = Interpreter(graph), graph.program.copy_skeleton()
    weights: dict[str, np.ndarray] = {}
    nodes: dict[str, NodeProto] = {}
    for node in graph.nodes:
        if is_foldable(graph, node):
            conv = nodes[graph.producer[node.input[0]].name]
            weights |= fold_into_conv(cpu, conv, node)
        elif not all(_is_weight(cpu, name) for name in node.output if name):
            nodes[node.name] = NodeProto.FromString(node.SerializeToString())
    for name in dict.fromkeys([*(name for node in nodes.values() for name in ops.reads(node)), *graph.outputs]):
        if _is_weight(cpu, name):
            weights[name] = np.asarray(cpu.constant(name))
    for field in ("node", "input", "initializer", "sparse_initializer", "value_info"):
        model.graph.ClearField(field)
    model.graph.node.extend(nodes.values())
    model.graph.input.extend(graph.inputs.values())
    model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in weights.items())
    model.ir_version = max(model.ir_version, 7)  # before 4, weights had to be inputs too
    if any(opset.domain in ("", "ai.onnx") and opset.version < OLDEST_OPSET for opset in model.opset_import):
        return folded(load_graph(_upgraded(model, graph.name)))
    if not model.functions and not any(any(ops.subgraphs(node)) for node in graph.nodes):
        _widen(model.graph)
    return model


def _upgraded(model: ModelProto, name: str) -> ModelProto:
    try:
        return version_converter.convert_version(model, UPGRADED_OPSET)
    except (RuntimeError, version_converter.ConvertError) as error:
        raise WorkbenchError(
            f"{name} is too old to quantize, and ONNX cannot upgrade it: {error}. "
            f"Export it with opset {UPGRADED_OPSET} or later."
        ) from error


def _widen(graph: GraphProto) -> None:
    """Turn float16 into float32, in place. Casts are added to keep the types of the graph's inputs and outputs."""
    half, single = TensorProto.FLOAT16, TensorProto.FLOAT
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    for tensor in (*graph.initializer, *(attribute.t for attribute in attributes)):
        if tensor.data_type == half:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float32), tensor.name))
    for attribute in attributes:
        if attribute.name in ("to", "dtype") and attribute.i == half:
            attribute.i = single
    ends = (info.name for info in (*graph.input, *graph.output) if info.type.tensor_type.elem_type == half)
    inner = {name: f"{name}/float32" for name in ends}
    for node in graph.node:
        node.input[:], node.output[:] = ([inner.get(n, n) for n in names] for names in (node.input, node.output))
    for tensor in graph.initializer:
        tensor.name = inner.get(tensor.name, tensor.name)
    inputs = {info.name for info in graph.input}
    for name, wide in inner.items():
        source, target, kind = (name, wide, single) if name in inputs else (wide, name, half)
        graph.node.append(helper.make_node("Cast", [source], [target], f"{name}/Cast", to=kind))


def _is_weight(cpu: Interpreter, name: str) -> bool:
    return name in cpu.graph.constants and isinstance(cpu.constant(name), np.ndarray)


def is_foldable(graph: Graph, node: NodeProto) -> bool:
    """Tell whether the node is a batch normalization that can become a part of the convolution before it."""
    if node.op_type != "BatchNormalization" or len(node.output) != 1 or node.input[0] in graph.outputs:
        return False
    conv = graph.producer.get(node.input[0])
    return (
        conv is not None
        and conv.op_type == "Conv"
        and len(graph.consumers[node.input[0]]) == 1
        and node.input[0] not in graph.constants
        and graph.constants.issuperset(filter(None, (*conv.input[1:], *node.input[1:])))
    )


def fold_into_conv(cpu: Interpreter, conv: NodeProto, norm: NodeProto) -> dict[str, np.ndarray]:
    """Change `conv` to write the output of `norm`, and return its new weights."""
    kernel, *bias = (np.asarray(cpu.constant(name)) for name in conv.input[1:] if name)
    gain, offset, mean, variance = (np.asarray(cpu.constant(name), np.float64) for name in norm.input[1:])
    gain = gain / np.sqrt(variance + ops.attribute(norm, "epsilon", 1e-5))
    weights = {
        f"{conv.name}/folded_weight": (kernel.T * gain).T.astype(kernel.dtype),
        f"{conv.name}/folded_bias": ((sum(bias) - mean) * gain + offset).astype(kernel.dtype),
    }
    conv.input[1:], conv.output[:] = weights, norm.output
    return weights
