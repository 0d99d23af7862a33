"""Reads the attributes, subgraphs and inputs of a node, and the length of its sums."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from onnx import GraphProto, NodeProto, helper


def attribute(node: NodeProto, name: str, default: Any = None) -> Any:
    """Return the value of the node's attribute, or `default` if it is not set."""
    return next((helper.get_attribute_value(found) for found in node.attribute if found.name == name), default)


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    """Yield the graphs in the node's attributes."""
    for found in node.attribute:
        if found.HasField("g"):
            yield found.g
        yield from found.graphs


def reads(node: NodeProto) -> list[str]:
    """Return the names of the node's inputs, then those of the outer tensors that its subgraphs use."""
    names = list(node.input)
    for body in subgraphs(node):
        own = {v.name for v in body.input} | {t.name for t in body.initializer}
        own |= {name for inner in body.node for name in inner.output}
        used = [name for inner in body.node for name in reads(inner)] + [v.name for v in body.output]
        names += [name for name in used if name not in own]
    return [name for name in dict.fromkeys(names) if name]


def terms(node: NodeProto, shape_of: Callable[[str], tuple[int, ...]]) -> int:
    """Return how many terms the node adds up for one value. `shape_of` gives the shape of each tensor."""
    if (op := node.op_type) in ("Conv", "FusedConv"):
        return math.prod(shape_of(node.input[1])[1:])
    shape = shape_of(node.input[0]) if node.input[0] else ()
    if op == "ConvTranspose":
        return math.prod(shape_of(node.input[1])) // max(shape_of(node.output[0])[1], 1)
    if op in ("Gemm", "FusedGemm", "MatMul", "FusedMatMul"):
        return shape[-2 if attribute(node, "transA") else -1]
    if op in ("Softmax", "LogSoftmax", "LpNormalization"):
        return shape[attribute(node, "axis", -1)]
    if op in ("LayerNormalization", "RMSNormalization", "InstanceNormalization"):
        return math.prod(shape[2 if op == "InstanceNormalization" else attribute(node, "axis", -1) :])
    if op == "GroupNormalization":
        return math.prod(shape[1:]) // attribute(node, "num_groups")
    if op in ("AveragePool", "LpPool"):
        return math.prod(attribute(node, "kernel_shape"))
    if op in ("Einsum", "CumSum"):
        return max(shape, default=1)
    is_sum = op.startswith(("Reduce", "Global")) and not op.endswith(("Max", "Min", "MaxPool"))
    return math.prod(shape) // max(math.prod(shape_of(node.output[0])), 1) if is_sum else 1
