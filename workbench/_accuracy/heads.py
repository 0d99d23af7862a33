"""Tells from the graph which outputs score classes, tokens or the labels of pixels, and along which axis."""

from dataclasses import dataclass

from onnx import NodeProto

from .._core.values import shape_of
from .._golden.interpreter import Interpreter
from .._model import op_traits, ops
from .._model.graph import Graph

# These operators may stand between a product and the scores that it gives, if only their first input is data.
KEEPING = op_traits.RESHAPES | op_traits.QUANTIZERS | {"Transpose", "Cast", "Slice", "Gather", "Resize", "Upsample"}
POOLS = ("GlobalAveragePool", "AveragePool", "ReduceMean", "QLinearGlobalAveragePool")
SCALINGS = ("Add", "Sub", "Mul", "Div", "QLinearAdd")
SOFTMAXES = ("Softmax", "LogSoftmax", "QLinearSoftmax")
CONVOLUTIONS = ("Conv", "ConvTranspose", "FusedConv", "QLinearConv", "ConvInteger")
PRODUCTS = ("Gemm", "FusedGemm", "QGemm", "MatMul", "FusedMatMul", "QLinearMatMul", "MatMulInteger", "MatMulNBits")
MOST_COLOURS = 4


@dataclass(frozen=True)
class Head:
    """The end of a model that scores `width` classes along `axis`. The width is None if the graph does not state it.

    With `may_be_signal`, the channels are as few and as many as an input's, so they may be colours or sound.
    """

    axis: int
    width: int | None = None
    is_probability: bool = False
    may_be_signal: bool = False

    def axis_in(self, shape: tuple[int, ...]) -> int | None:
        """Return the axis of the classes in an output of this shape, or None if it has none."""
        axes = [self.axis % len(shape)] if -len(shape) <= self.axis < len(shape) else []
        axes += range(len(shape) - 1, min(len(shape), 2) - 2, -1) if shape else ()
        return next((axis for axis in axes if shape[axis] > 1 and self.width in (None, shape[axis])), None)


def head_of(cpu: Interpreter, output: str) -> Head | None:
    """Return the head that gives the output, or None if it ends otherwise, as after a norm or an activation."""
    graph, later = cpu.graph, list[NodeProto]()
    node = graph.producer.get(output)
    while node and (source := _scores_before(graph, node, later)):
        later.insert(0, node)
        node = graph.producer.get(source)
    if node is None:
        return None
    if not graph.is_plain(node):  # its body hides the head
        return Head(-1) if "logits" in output.lower() else None
    if node.op_type in SOFTMAXES:
        return Head(_moved(ops.attribute(node, "axis", -1), later), None, node.op_type != "LogSoftmax")
    if node.op_type not in (*CONVOLUTIONS, *PRODUCTS):
        return None
    width, is_map = _width(cpu, node), node.op_type in CONVOLUTIONS
    axis = _moved(1 if is_map else -1, later)
    shapes = (info.type.tensor_type.shape.dim for info in graph.inputs.values())
    is_like_input = any(len(dims) > max(axis, 2) and dims[axis].dim_value == width for dims in shapes)
    is_pooled = any(other.op_type in POOLS for other in later)
    return Head(axis, width, False, is_map and is_like_input and not is_pooled and (width or 0) <= MOST_COLOURS)


def _scores_before(graph: Graph, node: NodeProto, later: list[NodeProto]) -> str:
    """Return the input that holds the same scores as the node's output, or "". `later` are the nodes after it."""
    op, following = node.op_type, later[0].op_type if later else ""
    if op in SCALINGS:
        variables = [name for name in node.input if name and name not in graph.constants]
        first = graph.producer.get(node.input[0])
        is_dequantizing = op == "Mul" and first is not None and first.op_type == "Cast"
        return variables[0] if len(variables) == 1 or (variables and is_dequantizing) else ""
    is_capping = op == "Tanh" and following == "Mul"
    is_pooled = op == "Relu" and any(other.op_type in POOLS for other in later)
    return node.input[0] if op in KEEPING or op in POOLS or is_capping or is_pooled else ""


def _moved(axis: int, nodes: list[NodeProto]) -> int:
    """Return the place of an axis after the Transposes among the nodes."""
    for order in (list(ops.attribute(node, "perm", ())) for node in nodes if node.op_type == "Transpose"):
        axis = order.index(axis % len(order)) if order else -1 - axis
    return axis


def _width(cpu: Interpreter, product: NodeProto) -> int | None:
    if product.op_type == "MatMulNBits":
        return ops.attribute(product, "N")
    weights = product.input[3 if product.op_type.startswith("Q") else 1]
    if weights not in cpu.graph.constants:
        return None
    while (node := cpu.graph.producer.get(weights)) and node.op_type in (*op_traits.QUANTIZERS, "Cast"):
        weights = node.input[0]  # of the same shape, and not computed
    shape = shape_of(cpu.constant(weights))
    if product.op_type == "ConvTranspose":
        return shape[1] * ops.attribute(product, "group", 1)
    is_first = product.op_type in CONVOLUTIONS or ops.attribute(product, "transB", 0)
    return 1 if len(shape) < 2 else shape[0 if is_first else -1]
