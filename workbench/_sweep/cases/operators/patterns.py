"""The patterns that compilers fuse, and their near misses: the same nodes with another axis, constant or order."""

import math
from collections.abc import Sequence

import numpy as np
from onnx import TensorProto, helper

from .. import values
from ..onnx_sketch import OnnxSketch, pattern
from ..qdq import FULL_RANGE, coding_of
from ..specimen import QDQ
from .integers import codes
from .products import GATES, matrix_sizes
from .windows import convolution

FLOATS = ("float32", "float16")
ACTIVATIONS = ("none", "Relu", "Clip", "LeakyRelu", "Sigmoid", "Tanh", "HardSigmoid", "Mul with its Sigmoid")
ARITHMETIC = ("Add", "Mul", "Sub", "Div")


def activation(s: OnnxSketch, x: str, options: Sequence[str] = ACTIVATIONS, name: str = "the activation") -> str:
    """Add one of these activations, and return its output."""
    op = s.pick(name, options)
    if op == "Clip":
        low, high = s.pick(f"the range of {name}", [(0, 6), (-1, 1), (0.5, 2), (-2, -0.5)])
        return s.node(op, x, s.constant(f"min{len(s.steps)}", low), s.constant(f"max{len(s.steps)}", high))
    if op == "Mul with its Sigmoid":
        return s.node("Mul", x, s.node("Sigmoid", x))
    return x if op == "none" else s.node(op, x)


def with_constant(s: OnnxSketch, x: str, shape: Sequence[int], name: str = "C", ops: Sequence[str] = ARITHMETIC) -> str:
    """Add arithmetic with a constant, which may be one that an optimizer removes. Return its output."""
    op, own = s.pick(f"the operator with `{name}`", ops), s.broadcast(name, shape)
    fill = s.pick(f"the value of `{name}`", [None, None, None, 1, -1, 2, *[0] * (op != "Div")])
    drawn = values.divisors(s.rng(name).standard_normal(own))
    operands = [x, s.constant(name, drawn if fill is None else np.full(own, fill))]
    return s.node(op, *reversed(operands) if op != "Div" and s.flag(f"`{name}` is the first operand", 3) else operands)


def perhaps_shown(s: OnnxSketch, x: str) -> str:
    """In some cases, make an inner tensor an output too. A fusion must then keep it."""
    s.shown += [x] * s.flag("an inner tensor is an output too", 8)
    return x


def convolution_and_norm(s: OnnxSketch) -> None:
    s.data(values.MILD)
    y = perhaps_shown(s, convolution(s, s.pick("the convolution", ["Conv", "Conv", "Conv", "ConvTranspose"])))
    channels, rng = s.notes["the number of output channels"], s.rng("norm")
    deviation = s.pick("the deviation in the norm", [1, 1, 0.01, 100, *[10000] * (s.type == "float32")])
    drawn = rng.uniform(0.5, 2, [4, channels]) * np.array([[1], [1 / deviation], [1], [deviation**2]])
    operands = map(s.constant, ("scale", "shift", "mean", "var"), drawn)
    activation(
        s, s.node("BatchNormalization", y, *operands, **s.free_attributes("BatchNormalization")), ACTIVATIONS[:3]
    )


def convolution_and_epilogue(s: OnnxSketch) -> None:
    s.data(values.MILD)
    shape = s.shape_of(y := perhaps_shown(s, convolution(s, "Conv")))
    follower = s.pick("the node after it", ["a constant's", "an activation", "a residual Add"])
    if follower == "a constant's":
        y = with_constant(s, y, shape)
    elif follower == "a residual Add":
        y = s.node("Add", y, s.input("skip", s.broadcast("skip", shape)))
    activation(s, y, ACTIVATIONS[follower == "an activation" :])


def pad_and_window(s: OnnxSketch) -> None:
    s.data(values.MILD)
    x = s.input("X", shape := s.shape([4], 1000, least=2))
    start, end = s.pick("the padding", [(1, 1), (0, 1), (1, 0)])
    mode = s.pick("the mode of Pad", ["constant", "constant", "reflect", "edge"])
    fill = s.constant("value", s.pick("the value of Pad", [0, 0, 1])) if mode == "constant" else ""
    y = s.node("Pad", x, s.constant("pads", [0, 0, start, start, 0, 0, end, end], np.int64), fill, mode=mode)
    op, size = s.pick("the window", ["Conv", "MaxPool", "AveragePool"]), s.pick("the kernel size", [2, 3])
    weights = [s.constant("W", s.rng("W").standard_normal([3, shape[1], size, size]))] if op == "Conv" else []
    own = {"pads": [s.pick("the window's own padding", [0, 1])] * 4, "strides": [s.pick("the stride", [1, 2])] * 2}
    s.node(op, y, *weights, kernel_shape=[size, size], **own)


def product(s: OnnxSketch, x: str, inner: int, columns: int) -> str:
    return s.node("MatMul", x, s.constant("W", s.rng("W").standard_normal([inner, columns]) / inner**0.5))


def product_and_epilogue(s: OnnxSketch) -> None:
    s.data(values.MILD)
    batch, (m, k, n) = s.pick("the batch", [(), (1,), (2,), (2, 3)]), matrix_sizes(s, 20_000)
    y = perhaps_shown(s, product(s, s.input("X", [*batch, m, k]), k, n))
    activation(s, with_constant(s, y, [*batch, m, n]))


def prepared_product(s: OnnxSketch) -> None:
    s.data(values.MILD)
    batch, (m, k, n), operands = s.pick("the batch", [(), (2,), (2, 3)]), matrix_sizes(s, 10_000), []
    for name, shape in ("A", [*batch, m, k]), ("B", [*batch, k, n]):
        before = s.pick(f"the node before `{name}`", ["Transpose", "Transpose", "a scaling", "none"])
        perm = s.permutation(len(shape), f"perm {name}") if before == "Transpose" else range(len(shape))
        x = s.input(name, [shape[axis] for axis in np.argsort(perm)])
        if before == "a scaling":
            x = with_constant(s, x, shape, f"{name}_factor", ["Mul", "Div"])
        operands.append(s.node("Transpose", x, perm=perm) if before == "Transpose" else x)
    y = s.node("MatMul", *operands)
    if s.flag("a Transpose is after it", 3):
        s.node("Transpose", y, perm=s.permutation(len(batch) + 2, "perm after"))


def reduced_shape(s: OnnxSketch) -> tuple[list[int], list[int], int]:
    """Choose a shape, the axes to reduce, and `keepdims`. Without that, all sizes are equal, so that it broadcasts."""
    if keepdims := s.pick("`keepdims`", [1, 1, 1, 0]):
        shape = s.shape((2, 3, 3, 4), 2000, least=2)
    else:
        shape = [s.size("the size of each axis", 12, 2)] * s.pick("the rank", [2, 3])
    axes = s.pick("the list of axes", [(-1,), (-1,), (-1,), (len(shape) - 1,), (-2, -1), (1,), (0,)])
    return shape, list(axes), keepdims


def spelled_norm(s: OnnxSketch) -> None:
    s.data((values.NORMAL, values.NORMAL, values.SMALL))
    shape, axes, keepdims = reduced_shape(s)
    x = s.input("X", shape)
    if not s.flag("the mean is left in", 3):
        x = s.node("Sub", x, s.with_axes("ReduceMean", x, axes, keepdims=keepdims))
    square = s.node("Mul", x, x) if s.flag("the square is a Mul", 4) else s.node("Pow", x, s.constant("two", 2))
    spread = s.with_axes("ReduceMean", square, axes, keepdims=keepdims)
    epsilon = s.constant("epsilon", s.pick("the epsilon", [2.0**-13, 2.0**-3]))
    if s.flag("the epsilon is added after the root", 6):
        root = s.node("Add", s.node("Sqrt", spread), epsilon)
    else:
        root = s.node("Sqrt", s.node("Add", spread, epsilon))
    y = s.node("Mul", x, s.node("Reciprocal", root)) if s.flag("the Div is a Mul", 5) else s.node("Div", x, root)
    own = s.broadcast("gamma", shape) if s.flag("gamma[other]", 4) else shape[-1:]
    for op, name in (("Mul", "gamma"), ("Add", "beta"))[: s.pick("the number of nodes after it", [0, 1, 2, 2, 2])]:
        y = s.node(op, y, s.constant(name, s.rng(name).standard_normal(own)))


def spelled_softmax(s: OnnxSketch) -> None:
    s.data((values.NORMAL, values.TIED))
    shape, axes, keepdims = reduced_shape(s)
    x = s.input("X", shape)
    if s.flag("the maximum is subtracted"):
        x = s.node("Sub", x, s.with_axes("ReduceMax", x, axes, keepdims=keepdims))
    y = s.node("Exp", x)
    s.node("Div", y, s.with_axes("ReduceSum", y, axes, keepdims=keepdims))


def spelled_activation(s: OnnxSketch) -> None:
    """One constant may be another than the formula's, which a fusion must notice."""
    s.data(values.MILD)
    x = s.input("X", shape := s.shape((2, 3, 4), 2000))
    wrong = s.pick("the changed constant", [0, 1, 2]) if s.flag("a constant is changed", 4) else None
    form = s.pick("the activation", ["GELU with Erf", "GELU with Erf", "GELU with Tanh", "SiLU", "hard swish", "Mish"])

    def by(op: str, y: str, at: int, value: float) -> str:
        return s.node(op, y, s.constant(f"c{len(s.steps)}", value * (1.25 if at == wrong else 1)))

    if form == "GELU with Erf":
        gate = by("Add", s.node("Erf", by("Div", x, 0, math.sqrt(2))), 1, 1)
    elif form == "GELU with Tanh":
        inner = s.node("Add", x, by("Mul", s.node("Pow", x, s.constant("three", 3)), 0, 0.044715))
        gate = by("Add", s.node("Tanh", by("Mul", inner, 1, math.sqrt(2 / math.pi))), -1, 1)
    elif form == "hard swish":
        gate = by("Div", s.node("Clip", by("Add", x, 0, 3), s.constant("min", 0), s.constant("max", 6)), 1, 6)
    elif form == "Mish":
        gate = s.node("Tanh", s.node("Softplus", x))
    else:
        gate = s.node("Sigmoid", x if wrong is None else by("Mul", x, 0, 1.702))
    halves_first = "GELU" in form and s.flag("the input is halved first")
    y = s.node("Mul", by("Mul", x, 2, 0.5) if halves_first else x, gate)
    y = by("Mul", y, 2, 0.5) if "GELU" in form and not halves_first else y
    if s.flag("a MatMul is after it"):
        product(s, y, shape[-1], s.size("the number of columns N", 65))


def spelled_attention(s: OnnxSketch) -> None:
    s.data((values.NORMAL, values.TIED))
    batch, heads = s.pick("the batch size", [1, 2]), s.pick("the number of heads", [1, 2, 3])
    new, keys, size = s.chooser.sizes(["the number of queries", "the number of keys", "the head size"], 3000)
    q, k, v = (s.input(name, [batch, heads, count, size]) for name, count in zip("QKV", (new, keys, keys), strict=True))
    y = s.node("MatMul", q, s.node("Transpose", k, perm=[0, 1, 3, 2]))
    op = s.pick("the scaling", ["Mul", "Div"])
    y = s.node(op, y, s.constant("scale", s.pick("the scale", [1, 0.5]) * size ** (-0.5 if op == "Mul" else 0.5)))
    if s.given("mask"):
        y = s.node("Add", y, s.operand("mask", s.broadcast("mask", [batch, heads, new, keys])))
    s.node("MatMul", perhaps_shown(s, s.node("Softmax", y, axis=s.pick("the axis of Softmax", [-1, -1, 3, 2]))), v)


def sum_and_norm(s: OnnxSketch) -> None:
    s.data(values.MILD)
    x = s.input("X", shape := s.shape((3, 3, 2), least=2))
    y = perhaps_shown(s, s.node("Add", x, s.operand("skip", s.broadcast("skip", shape))))
    axis = s.pick("`axis`", [-1, -1, -1, -2])
    operands = (s.constant(name, s.rng(name).standard_normal(shape[axis:])) for name in ("gamma", "beta"))
    s.node("LayerNormalization", y, *operands, axis=axis, **s.free_attributes("LayerNormalization"))


def quantizers_in_a_row(s: OnnxSketch) -> None:
    s.data([values.NORMAL])
    y, kind = s.input("X", s.shape(least=4)), s.pick("the type of the codes", ["uint8", "int8"])
    for at, share in enumerate(s.pick("the pair of ranges", [(1, 1), (1, 8), (8, 1), (1, 0.5), (0.5, 1)])):
        coding = coding_of(s.tensors["X"], kind, symmetric=False, share=share)
        operands = s.add(f"scale{at}", coding.scale, True), s.add(f"zero{at}", coding.zero, True)
        y = s.node("DequantizeLinear", s.node("QuantizeLinear", y, *operands), *operands)
        y = y if at else activation(s, y, ("none", "none", "Relu", "Clip"), "the node between them")


def quantized_weights(s: OnnxSketch) -> None:
    s.data(values.MILD)
    m, k, n = matrix_sizes(s, 20_000)
    is_new = s.opset > 20
    kind = values.dtype_of(s.pick("the type of the codes", ["int8", "uint8", *["int4", "uint4"] * 2 * is_new]))
    grain = s.pick("the scale", ["by tensor", "by channel", *["by block"] * 2 * is_new])
    block = s.pick("`block_size`", [16, 32]) if grain == "by block" else None
    k *= block if block and not s.flag("the last block is short", 4) and k < block else 1
    each = [-(-k // block), n] if block else [n] * (grain == "by channel")
    operands = [codes(s, "W", [k, n], kind, is_constant=True)]
    operands.append(s.constant("scale", s.rng("scale").uniform(0.005, 0.01, each)))
    operands += [s.constant("zero", s.rng("zero").integers(0, 7, each), kind)] if s.given("zero") else []
    weights = s.node("DequantizeLinear", *operands, axis=int(not block) if each else None, block_size=block)
    s.node("MatMul", s.input("X", [m, k]), weights)


def dynamic_product(s: OnnxSketch) -> None:
    s.data(values.MILD)
    m, k, n = matrix_sizes(s, 20_000)
    x, scale, zero = s.nodes("DynamicQuantizeLinear", 3, s.input("X", [m, k]))
    kind, each = s.pick("the type of `W`", ["uint8", "int8"]), [n] * s.flag("the weights are quantized by channel")
    weights = codes(s, "W", [k, n], kind, is_constant=True)
    s.tensors[weights] //= 1 if s.flag(FULL_RANGE) else 2
    y = s.node("MatMulInteger", x, weights, zero, s.constant("W_zero", np.full(each, 128 * (kind == "uint8")), kind))
    factor = s.node("Mul", scale, s.constant("W_scale", s.rng("scale").uniform(0.005, 0.01, each)))
    y = s.node("Mul", s.node("Cast", y, to=TensorProto.FLOAT), factor)
    if s.given("bias"):
        s.node("Add", y, s.constant("bias", s.rng("bias").standard_normal(n)))


def recurrent_as_exported(s: OnnxSketch) -> None:
    """Exporters drop the axis of the directions, and converters look for that."""
    s.data([values.NORMAL])
    op, (steps, inner, hidden) = s.pick("the layer", list(GATES)), s.shape([3], 600, least=2)
    shapes = {"W": [1, GATES[op] * hidden, inner], "R": [1, GATES[op] * hidden, hidden]}
    shapes |= {"B": [1, 2 * GATES[op] * hidden]} if s.given("B") else {}
    weights = [s.constant(name, s.rng(name).standard_normal(own) / own[-1] ** 0.5) for name, own in shapes.items()]
    x = s.input("X", [steps, s.pick("the batch size", [1, 2]), inner])
    own = {"linear_before_reset": s.pick("`linear_before_reset`", [0, 1])} if op == "GRU" else {}
    s.with_axes("Squeeze", s.node(op, x, *weights, hidden_size=hidden, **own), [1])


def idle_node(s: OnnxSketch) -> None:
    """An optimizer removes a node that changes nothing, and must keep what that node gives."""
    s.data(values.MILD)
    x = perhaps_shown(s, s.node("Relu", s.input("X", shape := s.shape())))
    op = s.pick("the idle node", ["Identity", "Dropout", "Dropout", "Reshape", "Expand"])
    operands = [s.constant("shape", shape, np.int64)] if op in ("Reshape", "Expand") else []
    if op == "Dropout" and s.given("training_mode"):
        operands = [s.constant("ratio", 0, np.float32), s.constant("training_mode", False, bool)]
    y, *_ = s.nodes(op, 1 + (op == "Dropout" and s.flag("the mask is an output")), x, *operands)
    s.node("Add", y, s.operand("B", shape))


def casts_in_a_row(s: OnnxSketch) -> None:
    s.data([values.NORMAL])
    middle = s.pick(
        "the type between them", ["float32", "int32", "bool", "int64", *["int8", "uint8"] * (not s.is_float)]
    )
    y = s.input("X", s.shape(), (lambda x: np.rint(4 * x)) if s.is_float and "int" in middle else None)
    for kind in np.dtype(middle), s.dtype:
        y = s.node("Cast", y, to=helper.np_dtype_to_tensor_dtype(kind))


_ALL = (*FLOATS, QDQ)
SUBJECTS = [
    pattern("Conv → BatchNormalization", "Conv BatchNormalization", convolution_and_norm, 2, FLOATS),
    pattern("Conv → arithmetic → activation", "Conv Add Relu", convolution_and_epilogue, 4, _ALL),
    pattern("Pad → window", "Pad Conv", pad_and_window, 2, _ALL),
    pattern("MatMul → arithmetic → activation", "MatMul Add", product_and_epilogue, 3, _ALL),
    pattern("Transpose or scaling → MatMul", "MatMul Transpose", prepared_product, 3, FLOATS),
    pattern("norm, spelled out", "Div ReduceMean Sqrt", spelled_norm, 4, FLOATS),
    pattern("softmax, spelled out", "Exp ReduceSum Div", spelled_softmax, 1, FLOATS),
    pattern("activation, spelled out", "Erf Mul Add", spelled_activation, 6, _ALL),
    pattern("attention, spelled out", "MatMul Softmax Transpose", spelled_attention, 2, _ALL),
    pattern("Add → LayerNormalization", "LayerNormalization Add", sum_and_norm, 2, FLOATS),
    pattern("two quantizers in a row", "Relu QuantizeLinear DequantizeLinear", quantizers_in_a_row, 1, [QDQ]),
    pattern("quantized weights → MatMul", "MatMul DequantizeLinear", quantized_weights, 2, [QDQ]),
    pattern("dynamic quantization", "DynamicQuantizeLinear MatMulInteger", dynamic_product, 1, [QDQ]),
    pattern("recurrent layer → Squeeze", "GRU Squeeze", recurrent_as_exported, 1, FLOATS),
    pattern("a node that changes nothing", "Dropout Relu Add", idle_node, 1, FLOATS),
    pattern("Cast → Cast", "Cast Identity", casts_in_a_row, 1, (*FLOATS, "int32", "int64")),
]
