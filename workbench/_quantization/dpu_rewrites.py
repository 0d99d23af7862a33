"""Writes the DPU's approximations into a model, in place, in the form that AMD Quark gives them."""

import math
from collections.abc import Collection, Mapping

import numpy as np
from onnx import GraphProto, NodeProto, helper, numpy_helper

from .._model import ops
from . import dpu_rules
from .calibrate import TensorRange

SIGMOID_FACTOR = 6 * 2731 / 16384
# The k / 2^n that stands for 1 / area in square windows, by side.
RECIPROCALS = {3: 7 / 64, 5: 10 / 256, 6: 7 / 256, 7: 21 / 1024, 14: 21 / 4096}


def replace_activations(graph: GraphProto) -> None:
    """Replace sigmoids with hard sigmoids, and round each LeakyRelu's slope to a multiple of 1/256.

    Call this before calibration.
    """
    for node in list(graph.node):
        if node.op_type == "LeakyRelu":
            alpha = round(256 * ops.attribute(node, "alpha", 0.01)) / 256
            node.CopyFrom(helper.make_node("LeakyRelu", node.input, node.output, node.name, alpha=alpha))
        elif node.op_type == "Sigmoid":
            node.CopyFrom(helper.make_node("HardSigmoid", node.input, node.output, node.name, alpha=1 / 6))
        elif node.op_type == "HardSwish":
            gate = f"{node.name}/gate"
            graph.node.append(helper.make_node("HardSigmoid", node.input, [gate], gate, alpha=1 / 6))
            node.CopyFrom(helper.make_node("Mul", [node.input[0], gate], node.output, node.name))


def factors(nodes: Collection[NodeProto], seen: Mapping[str, TensorRange]) -> dict[str, float]:
    """Return the ratio of the DPU's result to the exact one, for each hard sigmoid and average, by node name."""
    found = {node.name: SIGMOID_FACTOR for node in nodes if dpu_rules.is_sixth(node)}
    for node in nodes:
        if node.op_type in dpu_rules.AVERAGES and node.input[0] in seen:
            before, after = seen[node.input[0]].shape, seen[node.output[0]].shape
            area = dpu_rules.window(node, math.prod(before), math.prod(after))
            sides = () if node.op_type == "ReduceMean" else tuple(ops.attribute(node, "kernel_shape", before[2:]))
            square = len(sides) == 2 and sides[0] == sides[1] and sides[0] in RECIPROCALS
            found[node.name] = area * (RECIPROCALS[sides[0]] if square else _nearest_reciprocal(area))
    return found


def apply_factors(graph: GraphProto, by_node: Mapping[str, float]) -> None:
    """Insert a Mul by its factor between each of these nodes and its quantizer. Call this after quantization."""
    for node in list(graph.node):
        if by_node.get(node.name, 1) != 1:
            exact, factor, result = f"{node.name}/exact", f"{node.name}/factor", node.output[0]
            node.output[0] = exact
            graph.initializer.append(numpy_helper.from_array(np.array(by_node[node.name], np.float32), factor))
            graph.node.append(helper.make_node("Mul", [exact, factor], [result], f"{node.name}/Mul"))


def remove_quantizers(graph: GraphProto, tensors: Collection[str]) -> None:
    """Remove the quantizers of these tensors, so that their readers get them unrounded.

    Call this after quantization.
    """
    codes = {n.output[0]: n.input[0] for n in graph.node if n.op_type == "QuantizeLinear" and n.input[0] in tensors}
    source = {node.output[0]: codes[node.input[0]] for node in graph.node if node.input and node.input[0] in codes}
    kept = [node for node in graph.node if node.output[0] not in codes and node.output[0] not in source]
    for node in kept:
        node.input[:] = [source.get(name, name) for name in node.input]
    used = {name for node in kept for name in ops.reads(node)} | {output.name for output in graph.output}
    weights = [tensor for tensor in graph.initializer if tensor.name in used]
    graph.ClearField("node")
    graph.node.extend(kept)
    graph.ClearField("initializer")
    graph.initializer.extend(weights)


def _nearest_reciprocal(area: int) -> float:
    candidates = (round(2**n / area) / 2**n for n in range(7 + math.ceil(math.log2(area))))
    return min(candidates, key=lambda reciprocal: abs(reciprocal - 1 / area))
