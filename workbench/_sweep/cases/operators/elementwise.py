"""Operators that work element by element."""

from typing import Any

import numpy as np
from onnx import helper

from .. import values
from ..onnx_sketch import CONTRIB, FLOAT_TYPES, OnnxSketch, operators
from ..sketch import RANKS
from ..specimen import ALL_TYPES, OVERFLOW, QDQ

HALF_AND_SINGLE = ("float32", "float16")
DOMAINS = {
    **dict.fromkeys(("Log", "Sqrt"), values.positive),
    **dict.fromkeys(("Acos", "Asin", "Atanh"), values.within_one),
    "Acosh": values.above_one,
    "Reciprocal": values.divisors,
}
EXPONENTIALS = ("Exp", "Sinh", "Cosh")
# The specification says what these give for NaN and the infinities. Min and Max pass NaN on, as ONNX's reference does.
WITH_NAN = ("IsNaN", "IsInf", "Round", "Floor", "Ceil", "Identity", "Min", "Max")
CAST_TARGETS = ("float32", "float16", "int32", "int64", "int8", "uint8", "bool", "int16", "float64", "int4", "uint4")
FRACTION = "a fraction is cast to an integer"


def unary(s: OnnxSketch) -> None:
    kinds = (values.NORMAL, *[values.NONFINITE] * 3) if s.op in ("IsNaN", "IsInf") else values.FOR_FUNCTIONS
    kind = s.data(kinds, has_nan=s.op in WITH_NAN)
    s.leave_open(OVERFLOW, kind == values.LIMITS and s.op in ("Neg", "Abs") and s.dtype.kind == "i")
    domain = values.exponents(10 if s.type in ("float16", QDQ) else 80) if s.op in EXPONENTIALS else None
    s.apply(s.input("X", s.shape((*RANKS, 0)), DOMAINS.get(s.op, domain)))


def arithmetic(s: OnnxSketch) -> None:
    s.data(terms=1 + (s.op != "Mul"), power=1 + (s.op == "Mul"))
    a, b = s.pair()
    inputs = s.input("A", a), s.operand("B", b)
    if s.op == "Sub" and s.dtype.kind == "u" and not s.left_open:
        s.tensors["A"] = np.asarray(s.tensors["A"] + s.tensors["B"].max())
    s.apply(*reversed(inputs) if s.op != "Sub" and s.flag("`B` is the first operand", 4) else inputs)


def division(s: OnnxSketch) -> None:
    a, b = s.pair()
    s.input("A", a)
    s.operand("B", b, values.divisors)
    if not s.is_float and s.flag("the divisors are small"):
        s.tensors["B"] = np.asarray(values.divisors(np.fmod(s.tensors["B"], 11)), s.dtype)
    s.apply("A", "B", fmod=1 if s.op == "Mod" and s.is_float else None)


def power(s: OnnxSketch) -> None:
    shape, exponent = s.shape(), s.pick("the exponent", [2, 3, 1, 0, *([0.5, -1, -0.5, "a tensor"] * s.is_float)])
    s.data(values.MILD, power=3)
    is_whole = exponent in (0, 1, 2, 3)
    x = s.input("X", shape, None if is_whole else values.divisors if exponent == -1 else values.positive)
    if exponent == "a tensor":
        s.apply(x, s.weights("Y", s.broadcast("Y", shape), 0.5))
    else:
        is_integer = is_whole and s.opset > 11 and s.flag("the exponent is an int64", 4)
        s.apply(x, s.parameter("Y", exponent, np.int64 if is_integer else s.dtype))


def comparison(s: OnnxSketch) -> None:
    s.data((values.NORMAL, values.TIED, values.TIED, values.LARGE, values.SMALL, values.NONFINITE))
    a, b = s.pair()
    s.input("A", a)
    s.operand("B", b)
    if a == b and s.dtype.kind in "iu" and s.flag("the operands are neighbours", 3):
        s.tensors["B"] = np.asarray(s.tensors["A"] ^ s.rng("B").integers(2, size=a).astype(s.dtype))
    s.apply("A", "B")


def variadic(s: OnnxSketch) -> None:
    count = s.pick("the number of inputs", [2, 2, 1, 3, 5])
    s.data(has_nan=s.op in WITH_NAN)
    a, b = s.pair()
    s.apply(s.input("A", a), *(s.operand(name, b) for name in "BCDE"[: count - 1]))


def shift(s: OnnxSketch) -> None:
    a, b = s.pair()
    direction = s.pick("`direction`", ["RIGHT", "LEFT"])
    bits = 8 * s.dtype.itemsize // (1 + (direction == "LEFT"))  # so that no bit is shifted out to the left
    x = s.input("A", a, (lambda x: x % 2**bits) if direction == "LEFT" else None)
    s.apply(x, s.operand("B", b, lambda x: x % bits), direction=direction)


def where(s: OnnxSketch) -> None:
    s.data(has_nan=True)
    a, b = s.pair()
    mask = s.broadcast("condition", np.broadcast_shapes(a, b))
    s.apply(s.input("condition", mask, dtype=bool), s.input("A", a), s.operand("B", b))


def clip(s: OnnxSketch) -> None:
    x = s.input("X", s.shape())
    low = s.pick("`min`", [None, 0, 1, *([-1] * (s.dtype.kind != "u")), *([-0.25] * s.is_float)])
    high = s.pick("`max`", [None, 6, 1, 0, *([0.75] * s.is_float)])
    if low is not None and high is not None:
        s.notes["`min` is above `max`"] = low > high
    s.apply(x, s.parameter("min", low, s.dtype), s.parameter("max", high, s.dtype))


def prelu(s: OnnxSketch) -> None:
    s.data(power=2)
    s.apply(s.input("X", shape := s.shape()), s.weights("slope", s.broadcast("slope", shape)))


def cast(s: OnnxSketch) -> None:
    """A type of 4 bits is cast back, since few runtimes can return one."""
    known = [name for name in CAST_TARGETS if "int4" not in name or (s.opset > 20 and s.is_float)]
    target = values.dtype_of(s.pick("the target type", known))
    s.data(values.FINITE)
    domain: Any = None
    if s.is_float and "int" in target.name:
        keeps_fractions = (is_narrow := "int4" in target.name) or s.flag("the values are not whole numbers")
        s.leave_open(FRACTION, keeps_fractions and not is_narrow)

        def domain(x: np.ndarray) -> np.ndarray:
            x = np.clip(abs(x) if target.name[0] == "u" else x, *((-7, 7) if is_narrow else (-127, 127)))
            return np.rint(4 * x) / 4 if keeps_fractions else np.rint(x)

    x, to = s.input("X", s.shape(), domain), helper.np_dtype_to_tensor_dtype(target)
    y = s.node("Cast", x, to=to) if s.op == "Cast" else s.node("CastLike", x, s.constant("like", [0], target))
    if "int4" in target.name:
        s.node("Cast", y, to=helper.np_dtype_to_tensor_dtype(s.dtype))


def dropout(s: OnnxSketch) -> None:
    s.data((values.NORMAL, values.TIED))
    ratio = None if s.is_attribute("ratio") else s.pick("`ratio`", [None, 0.25, 0.5])
    has_mask = s.opset > 11 and s.flag("the mask is an output")
    s.apply(s.input("X", s.shape()), s.parameter("ratio", ratio, np.float32), outputs=1 + has_mask)


def with_bias(s: OnnxSketch) -> None:
    s.data(values.FOR_FUNCTIONS)
    x = s.input("X", shape := s.shape())
    if s.op.endswith("QuickGelu"):
        s.apply(x, alpha=s.attribute("alpha", [1.0, 1.5]))
    else:
        s.apply(x, s.weights("bias", shape[-1:]) if s.op.endswith("BiasGelu") or s.given("bias") else "")


_NUMBERS = tuple(name for name in ALL_TYPES if name not in ("bool", QDQ))
SUBJECTS = [
    *operators("Relu Abs Neg", unary, 2, qdq=True),
    *operators("Identity", unary, qdq=True),
    *operators("Sign Floor Ceil Round", unary),
    *operators("Sigmoid Tanh LeakyRelu Gelu", unary, 2, FLOAT_TYPES, qdq=True),
    *operators("HardSigmoid HardSwish Elu Erf", unary, types=FLOAT_TYPES, qdq=True),
    *operators("Selu Celu Softplus Softsign Mish Swish ThresholdedRelu Shrink", unary, types=FLOAT_TYPES),
    *operators("Exp Log Sqrt Reciprocal", unary, qdq=True),
    *operators("Sin Cos Tan Asin Acos Atan Sinh Cosh Asinh Acosh Atanh", unary),
    *operators("IsNaN IsInf Not BitwiseNot", unary),
    *operators("Add Sub Mul", arithmetic, 3, qdq=True),
    *operators("Div", division, 3),
    *operators("Mod", division, 2, _NUMBERS),
    *operators("Pow", power, 2),
    *operators("Equal Greater GreaterOrEqual Less LessOrEqual", comparison, 2),
    *operators("And Or Xor BitwiseAnd BitwiseOr BitwiseXor", comparison),
    *operators("Min Max", variadic, 3, qdq=True),
    *operators("Sum Mean", variadic),
    *operators("BitShift", shift),
    *operators("Where", where, 2, operand=1),
    *operators("Clip", clip, 2, qdq=True),
    *operators("PRelu", prelu, 2, qdq=True),
    *operators("Cast", cast, 5),
    *operators("CastLike", cast),
    *operators("Dropout", dropout),
    *operators(f"{CONTRIB}.BiasGelu {CONTRIB}.FastGelu {CONTRIB}.QuickGelu", with_bias, types=HALF_AND_SINGLE),
]
