"""Writes QOperator nodes as DequantizeLinear → op → QuantizeLinear, so that one replay serves both forms."""

from collections.abc import Iterator
from copy import deepcopy

from onnx import NodeProto, TensorProto, helper

from ..._model import ops

# How many quantized operands come before the output's scale, each as codes, scale and zero point.
OPERANDS = {
    **dict.fromkeys(("QLinearConv", "QLinearMatMul", "QGemm", "QLinearAdd", "QLinearMul"), 2),
    **dict.fromkeys(("QLinearSigmoid", "QLinearLeakyRelu", "QLinearAveragePool", "QLinearGlobalAveragePool"), 1),
    "QLinearSoftmax": 1,
}
RUNTIME_DOMAINS = ("", "ai.onnx", "com.microsoft")
OWN_ATTRIBUTES = ("channels_last", "opset")


def lowered(node: NodeProto) -> Iterator[NodeProto]:
    """Yield a QOperator node as QDQ nodes, of which the float operator keeps the node's name.

    Any other node is yielded as it is, except that an omitted first output gets a name.
    """
    if not node.output[0]:
        node = deepcopy(node)
        node.output[0] = f"{node.name}/unused"
    if node.op_type not in OPERANDS or node.domain not in RUNTIME_DOMAINS or ops.attribute(node, "channels_last"):
        yield node
        return
    op = node.op_type.removeprefix("QLinear").removeprefix("Q")
    names, end = [*node.input, *[""] * 9], 3 * OPERANDS[node.op_type]
    bias, grid = (names[end], names[end + 1 : end + 3]) if op == "Gemm" else (names[end + 2], names[end : end + 2])
    weight_axis = 0 if op == "Conv" or ops.attribute(node, "transB") else -1
    operands = [f"{node.name}/operand{index}" for index in range(end // 3)]
    for index, operand in enumerate(operands):
        yield _node("DequantizeLinear", names[3 * index : 3 * index + 3], operand, axis=weight_axis if index else 1)
    if bias:
        operands.append(f"{node.name}/bias")
        yield _node("Cast", [bias], f"{node.name}/bias_codes", to=TensorProto.FLOAT)
        yield _node("Mul", [names[1], names[4]], f"{node.name}/bias_scale")
        yield _node("Mul", [f"{node.name}/bias_codes", f"{node.name}/bias_scale"], operands[-1])
    real = helper.make_node(op, operands, [f"{node.name}/real" if grid[0] else node.output[0]], node.name)
    real.attribute.extend(found for found in node.attribute if found.name not in OWN_ATTRIBUTES)
    if op == "Gemm":  # QGemm's alpha scales its bias too
        real.attribute.append(helper.make_attribute("beta", ops.attribute(node, "alpha", 1.0)))
    yield real
    if grid[0]:
        yield _node("QuantizeLinear", [real.output[0], *grid], node.output[0])


def _node(op: str, inputs: list[str], output: str, **attributes: int) -> NodeProto:
    node = helper.make_node(op, inputs, [output], f"{output}/{op}")
    node.attribute.extend(helper.make_attribute(name, value) for name, value in attributes.items())
    return node
