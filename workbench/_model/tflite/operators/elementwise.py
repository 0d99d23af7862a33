"""Operators that compute each element on its own."""

from functools import partial

import numpy as np

from ..builder import Builder, Translation, real_type

SAME = {
    **{"ABS": "Abs", "CEIL": "Ceil", "COS": "Cos", "EXP": "Exp", "FLOOR": "Floor", "LOG": "Log", "NEG": "Neg"},
    **{"ROUND": "Round", "SIGN": "Sign", "SIN": "Sin", "SQRT": "Sqrt", "POW": "Pow", "ADD_N": "Sum"},
    **{"RELU": "Relu", "ELU": "Elu", "LOGISTIC": "Sigmoid", "TANH": "Tanh", "HARD_SWISH": "HardSwish"},
    **{"ADD": "Add", "SUB": "Sub", "MUL": "Mul", "DIV": "Div", "MAXIMUM": "Max", "MINIMUM": "Min", "PRELU": "PRelu"},
    **{"EQUAL": "Equal", "LESS": "Less", "LESS_EQUAL": "LessOrEqual"},
    **{"GREATER": "Greater", "GREATER_EQUAL": "GreaterOrEqual"},
    **{"LOGICAL_AND": "And", "LOGICAL_OR": "Or", "LOGICAL_NOT": "Not", "BITWISE_XOR": "BitwiseXor"},
}


def _same(op: str, b: Builder) -> str:
    return b.activated(b.core(op, *b.reals()))


def _clip(low: float, high: float, b: Builder) -> str:
    return b.core("Clip", b.real(), low, high)


def _square(b: Builder, x: str) -> str:
    return b.core("Mul", x, x)


def _floor_div(b: Builder) -> str:
    if real_type(b.output).kind == "f":
        return b.core("Floor", b.core("Div", *b.reals()))
    x, y = b.reals()
    return b.core("Div", b.glue("Sub", x, b.glue("Mod", x, y)), y)


def _floor_mod(b: Builder) -> str:
    x, y = b.reals()
    if real_type(b.output).kind != "f":
        return b.core("Mod", x, y)
    rest = b.core("Mod", x, y, fmod=1)  # it has the sign of x, and should have that of y
    return b.glue("Where", b.glue("Less", b.glue("Mul", rest, b.glue("Sign", y)), 0), b.glue("Add", rest, y), rest)


def _select(b: Builder) -> str:
    condition = b.raw(0)
    if b.operator.name == "SELECT" and b.rank(0) == 1 < b.rank(1):  # it chooses whole rows
        condition = b.glue("Unsqueeze", condition, list(range(1, b.rank(1))))
    if real_type(b.output).kind == "b":
        return b.cast(b.core("Where", condition, b.cast(b.raw(1), np.int32), b.cast(b.raw(2), np.int32)), bool)
    return b.core("Where", condition, b.real(1), b.real(2))


def _cast(b: Builder) -> str:
    codes = b.cast(b.raw(0), b.output.dtype)
    if not b.output.is_quantized:
        return codes
    return b.glue("DequantizeLinear", codes, np.asarray(b.output.scale), np.asarray(b.output.zero))


def _convert(b: Builder) -> str:
    """Translate QUANTIZE and DEQUANTIZE. ONNX's own operators lack 32-bit codes."""
    source, target, x = b.tensor(0), b.output, b.real()
    if real_type(source) != np.float32:
        x = b.cast(x, np.float32)
        x = x if source.scale is None else b.glue("Mul", x, np.asarray(source.scale))
    if target.scale is not None and not target.is_quantized:
        return b.cast(b.glue("Round", b.glue("Div", x, np.asarray(target.scale))), target.dtype)
    return x


TABLE: dict[str, Translation] = {
    **{name: partial(_same, op) for name, op in SAME.items()},
    "RELU6": partial(_clip, 0, 6),
    "RELU_0_TO_1": partial(_clip, 0, 1),
    "RELU_N1_TO_1": partial(_clip, -1, 1),
    "LEAKY_RELU": lambda b: b.core("LeakyRelu", b.real(), alpha=float(b.option("alpha"))),
    "GELU": lambda b: b.core("Gelu", b.real(), approximate="tanh" if b.option("approximate") else "none"),
    "RSQRT": lambda b: b.core("Reciprocal", b.core("Sqrt", b.real())),
    "SQUARE": lambda b: _square(b, b.real()),
    "SQUARED_DIFFERENCE": lambda b: _square(b, b.core("Sub", *b.reals())),
    "NOT_EQUAL": lambda b: b.core("Not", b.core("Equal", *b.reals())),
    "FLOOR_DIV": _floor_div,
    "FLOOR_MOD": _floor_mod,
    "SELECT": _select,
    "SELECT_V2": _select,
    "CAST": _cast,
    "QUANTIZE": _convert,
    "DEQUANTIZE": _convert,
}
