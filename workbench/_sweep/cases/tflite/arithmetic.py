"""TFLite's operators that compute: by element, along axes, and in windows."""

import math
from typing import Any

import numpy as np

from .. import values
from ..operators.products import matmul_shapes, matrix_sizes
from ..operators.reductions import TIES
from ..specimen import OVERFLOW, QDQ, SweepSubject
from .sketch import TfliteDrawing, TfliteSketch, builtins

RANKS = (2, 1, 3, 4, 4)
DOMAINS = {"LOG": values.positive, "SQRT": values.positive, "RSQRT": values.above_one, "EXP": values.exponents(10)}
ACTIVATIONS = {"none": 0, "RELU": 1, "RELU_N1_TO_1": 2, "RELU6": 3}
WITH_ACTIVATION = ("ADD", "SUB", "MUL", "DIV")
COMPARISONS = "EQUAL:Equal NOT_EQUAL LESS:Less LESS_EQUAL:LessOrEqual GREATER:Greater GREATER_EQUAL:GreaterOrEqual"


def fused(s: TfliteSketch) -> dict[str, Any]:
    return {"fusedActivationFunction": ACTIVATIONS[s.pick("the fused activation", ["none", *ACTIVATIONS])]}


def unary(s: TfliteSketch) -> None:
    s.leave_open(OVERFLOW, s.data(power=1 + (s.op == "SQUARE")) == values.LIMITS and s.op in ("NEG", "ABS"))
    options: dict[str, Any] = {}
    if s.op == "LEAKY_RELU":
        options = {"table": "LeakyRelu", "alpha": s.pick("`alpha`", [0.25, 0.01, 1.5])}
    elif s.op == "GELU":
        options = {"table": "Gelu", "approximate": s.flag("the tanh form is used")}
    elif s.op == "SOFTMAX":
        options = {"table": "Softmax", "beta": s.pick("`beta`", [1.0, 1.0, 0.5, 2.0])}
    domain = values.divisors if s.op == "L2_NORMALIZATION" else DOMAINS.get(s.op)
    options |= {"table": "L2Norm"} if s.op == "L2_NORMALIZATION" else {}
    s.emit([s.input("X", shape := s.shape(RANKS), domain)], shape, **options)


def binary(s: TfliteSketch) -> None:
    is_comparison, divides = s.op in COMPARISONS.replace(":", " ").split(), "DIV" in s.op or "MOD" in s.op
    terms, power = {"ADD": (2, 1), "SUB": (2, 1), "MUL": (1, 2), "SQUARED_DIFFERENCE": (4, 2)}.get(s.op, (1, 1))
    s.data(TIES if is_comparison else values.MILD if s.op == "POW" else values.FLOATS, terms + divides, power)
    a, b = s.pair(RANKS)
    inputs = [s.input("A", a, values.positive if s.op == "POW" else None)]
    inputs.append(s.operand("B", b, values.divisors if divides else np.tanh if s.op == "POW" else None))
    options = {"table": s.op.title(), **(fused(s) if s.is_float else {})} if s.op in WITH_ACTIVATION else {}
    s.emit(inputs, np.broadcast_shapes(a, b), dtypes=[bool] * is_comparison, **options)


def prelu(s: TfliteSketch) -> None:
    s.emit([s.input("X", shape := s.shape(RANKS)), s.weights("slope", s.broadcast("slope", shape))], shape)


def reduction(s: TfliteSketch) -> None:
    axes = s.axes(len(shape := s.shape(RANKS)))
    reduced, keeps = {axis % len(shape) for axis in axes}, s.flag("the axes are kept")
    s.notes["the number of values in one result"] = terms = math.prod(shape[axis] for axis in reduced)
    s.data(terms=terms if s.op == "SUM" else 1)
    result = [1 if axis in reduced else size for axis, size in enumerate(shape) if keeps or axis not in reduced]
    s.emit([s.input("X", shape), s.integers("axes", axes)], result, table="Reducer", keepDims=keeps)


def arg_extreme(s: TfliteSketch) -> None:
    s.data(TIES)
    x = s.input("X", shape := s.shape(RANKS))
    axis, table = s.axis(len(shape)), s.op.title().replace("_", "")
    result = [size for at, size in enumerate(shape) if at != axis % len(shape)]
    s.emit([x, s.integers("axis", axis)], result, table=table, dtypes=[np.int32], outputType=2)  # the schema's INT32


def top_k(s: TfliteSketch) -> None:
    s.data(TIES)
    x = s.input("X", shape := s.shape(RANKS))
    result = [*shape[:-1], s.size("`k`", shape[-1])]
    s.emit([x, s.integers("k", result[-1])], result, result, dtypes=[s.dtype, np.int32])


def cumulative(s: TfliteSketch) -> None:
    axis = s.axis(len(shape := s.shape(RANKS)))
    s.data(terms=shape[axis])
    flags: dict[str, Any] = {name: s.flag(f"`{name}` is set") for name in ("exclusive", "reverse")}
    s.emit([s.input("X", shape), s.integers("axis", axis)], shape, table="Cumsum", **flags)


def window(s: TfliteSketch, is_dilated: bool, room: int) -> tuple[list[int], list[int], list[int], dict[str, Any]]:
    """Choose a window. Return its kernel, the shapes of its input and of its output, and its options."""
    kernel, strides = s.per_axis("kernel", 2, [1, 2, 3, 3, 3, 5]), s.per_axis("strides", 2, [1, 1, 2, 2, 3])
    dilations = s.per_axis("dilations", 2, [1, 1, 1, 2, 3]) if is_dilated else [1, 1]
    s.notes |= {"`kernel`": tuple(kernel), "`strides`": tuple(strides), "`dilations`": tuple(dilations)}
    is_same, spans = s.flag("the padding is SAME"), [(k - 1) * d + 1 for k, d in zip(kernel, dilations, strict=True)]
    least = [1, 1] if is_same else spans
    sizes = s.chooser.sizes(["size[-2]", "size[-1]", "the number of input channels in a group"], room, [*least, 1])
    result = [(size - span) // stride + 1 for size, span, stride in zip(sizes, least, strides, strict=False)]
    options = {"padding": int(not is_same), "strideH": strides[0], "strideW": strides[1]}
    options |= {"dilationHFactor": dilations[0], "dilationWFactor": dilations[1]} if is_dilated else {}
    batch = s.pick("the batch size", [1, 1, 2])
    return kernel, [batch, *sizes], [batch, *result, sizes[-1]], options


def convolution(s: TfliteSketch, op: str = "") -> str:
    s.data(values.MILD)
    op, (kernel, shape, result, options) = op or s.op, window(s, True, 3000)
    if op == "DEPTHWISE_CONV_2D":
        options["depthMultiplier"] = s.pick("`depthMultiplier`", [1, 1, 1, 2, 3])
        result[-1] *= options["depthMultiplier"]
        weights, table = [1, *kernel, result[-1]], "DepthwiseConv2D"
    else:
        groups = s.pick("the number of groups", [1, 1, 1, 1, 2, 3])
        result[-1] = groups * s.size("the number of output channels in a group", min(3000 // shape[-1], 65))
        weights, table, shape[-1] = [result[-1], *kernel, shape[-1]], "Conv2D", groups * shape[-1]
    inputs = [s.input("X", shape), s.weights("W", weights, math.prod(weights[1:]) ** -0.5), s.weights("B", result[-1:])]
    return s.emit(inputs, result, op=op, table=table, **options, **fused(s))


def transposed_convolution(s: TfliteSketch) -> None:
    s.data(values.MILD)
    kernel, result, shape, options = window(s, False, 2000)
    shape[-1] = s.size("the number of input channels", 33)
    weights = s.weights("W", [result[-1], *kernel, shape[-1]], shape[-1] ** -0.5)
    inputs = [s.integers("shape", result), weights, s.input("X", shape)]
    s.emit(inputs + ([s.weights("B", result[-1:])] if s.given("B") else []), result, table="TransposeConv", **options)


def pool(s: TfliteSketch) -> None:
    (height, width), shape, result, options = window(s, False, 3000)
    s.emit([s.input("X", shape)], result, table="Pool2D", filterHeight=height, filterWidth=width, **options, **fused(s))


def dense(s: TfliteSketch, op: str = "") -> str:
    s.data(values.MILD)
    (m, k, n), batch = matrix_sizes(s, 50_000), s.pick("the batch", [(), (), (2,)])
    inputs = [
        s.input("X", [*batch, m, k]),
        s.weights("W", [n, k], k**-0.5),
        s.weights("B", [n]) if s.given("B") else "",
    ]
    keeps = s.flag("the batch axes are kept")
    result = [*batch, m, n] if keeps else [math.prod(batch) * m, n]
    return s.emit(inputs, result, op=op, table="FullyConnected", keepNumDims=keeps, **fused(s))


def batch_matmul(s: TfliteSketch) -> None:
    s.data(values.MILD)
    a, b = matmul_shapes(s)
    a, b = [1] * (2 - len(a)) + a, b + [1] * (2 - len(b))
    result, flags = [*np.broadcast_shapes(a[:-2], b[:-2]), a[-2], b[-1]], dict[str, Any]()
    for name, shape in ("adjX", a), ("adjY", b):
        flags[name] = s.flag(f"`{name}` is set")
        shape[-2:] = shape[-2:][:: -1 if flags[name] else 1]
    s.emit([s.input("A", a), s.operand("B", b)], result, table="BatchMatMul", **flags)


def product_and_follower(s: TfliteSketch) -> None:
    """Delegates fuse these, though the file has them apart."""
    op = s.pick("the product", ["CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"])
    shape = s.results[y := (dense if op == "FULLY_CONNECTED" else convolution)(s, op)].shape
    follower = s.pick("the operator after it", ["ADD", "MUL", "RELU", "RELU6", "HARD_SWISH", "LOGISTIC"])
    if follower in WITH_ACTIVATION:
        s.emit([y, s.operand("C", s.broadcast("C", shape))], shape, op=follower, table=follower.title())
    else:
        s.emit([y], shape, op=follower)


_REAL, _ALL = f"float32 {QDQ}", f"float32 int32 int64 {QDQ}"
_ACTIVATIONS = "RELU:Relu RELU6 RELU_N1_TO_1 LEAKY_RELU:LeakyRelu LOGISTIC:Sigmoid TANH:Tanh HARD_SWISH:HardSwish"
_FUNCTIONS = "CEIL:Ceil FLOOR:Floor ROUND:Round SIN:Sin COS:Cos LOG:Log SQRT:Sqrt SQUARE"
SUBJECTS = [
    *builtins("CONV_2D:Conv DEPTHWISE_CONV_2D:Conv", convolution, _REAL, 6),
    *builtins("TRANSPOSE_CONV:ConvTranspose", transposed_convolution, _REAL, 3),
    *builtins("MAX_POOL_2D:MaxPool AVERAGE_POOL_2D:AveragePool", pool, _REAL, 3),
    *builtins("FULLY_CONNECTED:Gemm", dense, _REAL, 3),
    *builtins("BATCH_MATMUL:MatMul", batch_matmul, _REAL, 3),
    *builtins(f"{_ACTIVATIONS} ELU:Elu GELU:Gelu EXP:Exp RSQRT ABS:Abs", unary, _REAL),
    *builtins(_FUNCTIONS, unary, "float32"),
    *builtins("NEG:Neg SIGN:Sign", unary, "float32 int32"),
    *builtins("LOGICAL_NOT:Not", unary, "bool"),
    *builtins("SOFTMAX:Softmax LOG_SOFTMAX:LogSoftmax L2_NORMALIZATION", unary, _REAL, 2),
    *builtins("ADD:Add SUB:Sub MUL:Mul MAXIMUM:Max MINIMUM:Min", binary, _ALL, 2),
    *builtins("DIV:Div FLOOR_DIV FLOOR_MOD:Mod", binary, "float32 int32", 2),
    *builtins("SQUARED_DIFFERENCE", binary, f"{_REAL} int32"),
    *builtins("POW:Pow", binary, "float32"),
    *builtins(COMPARISONS, binary, "float32 int32 int64"),
    *builtins("LOGICAL_AND:And LOGICAL_OR:Or", binary, "bool"),
    *builtins("PRELU:PRelu", prelu, _REAL),
    *builtins("SUM:ReduceSum REDUCE_MAX:ReduceMax REDUCE_MIN:ReduceMin", reduction, _ALL, 2),
    *builtins("MEAN:ReduceMean", reduction, _REAL, 3),
    *builtins("REDUCE_ANY REDUCE_ALL", reduction, "bool"),
    *builtins("ARG_MAX:ArgMax ARG_MIN:ArgMin", arg_extreme, f"{_REAL} int32"),
    *builtins("TOPK_V2:TopK", top_k, "float32 int32"),
    *builtins("CUMSUM:CumSum", cumulative, "float32 int32 int64"),
    SweepSubject(
        "product → operator",
        ("CONV_2D", "ADD"),
        ("float32", QDQ),
        TfliteDrawing(product_and_follower, "CONV_2D"),
        weight=4,
        is_pattern=True,
    ),
]
