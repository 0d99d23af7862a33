"""Quantizers, and the operators that compute on codes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import values
from ..onnx_sketch import OnnxSketch, operators
from ..qdq import FULL_RANGE
from ..sketch import CaseSketch
from .products import matmul_shapes
from .windows import convolution_shapes

BYTES = ("uint8", "int8")


def codes(s: CaseSketch, name: str, shape: Sequence[int], dtype: Any, is_constant: bool = False) -> str:
    """Add codes from the whole range of their type."""
    return s.add(name, values.filled(s.rng(name), shape, np.dtype(dtype), values.LARGE, None, None), is_constant)


def zero_point(s: CaseSketch, name: str, dtype: Any, shape: Sequence[int] = ()) -> str:
    middle = 128 * (np.dtype(dtype) == np.uint8)
    spread = s.rng(name).integers(-20, 21, shape) if s.flag(f"`{name}` is off the middle") else np.zeros(shape)
    return s.constant(name, middle + spread, dtype)


def quantizer(s: OnnxSketch) -> None:
    shape, attributes = s.shape(), {}
    grain = s.pick("the scale", ["by tensor", *["by axis"] * (s.opset > 12), *["by block"] * (s.opset > 20)])
    each: list[int] = []
    if grain != "by tensor":
        attributes["axis"] = axis = s.axis(len(shape))
        each = [shape[axis]]
    if grain == "by block":
        attributes["block_size"] = block = s.pick("`block_size`", [2, 4, 16])
        each = [-(-size // block) if at == axis % len(shape) else size for at, size in enumerate(shape)]
    is_exact = s.flag("the scales are powers of two")
    scales = 2.0 ** -s.rng("scale").integers(0, 6, each) if is_exact else s.rng("scale").uniform(0.01, 0.1, each)
    if s.op == "QuantizeLinear":
        s.data((values.NORMAL, values.TIED, values.LARGE))
        x, real = s.input("X", shape), s.dtype
        kind = s.pick("the type of the codes", [*BYTES, *["int16", "uint16"] * (s.opset > 20)])
    else:
        x, real, kind = codes(s, "X", shape, s.dtype), np.dtype(np.float32), s.type
    has_zero = kind != "int32" and ((s.op == "QuantizeLinear" and kind != "uint8") or s.given("zero_point"))
    scale = s.constant("scale", scales, real)
    s.apply(x, scale, zero_point(s, "zero_point", kind, each) if has_zero else "", outputs=1, **attributes)


def dynamic_quantizer(s: OnnxSketch) -> None:
    s.data((values.NORMAL, values.NEGATIVE, values.LARGE, values.OFFSET))
    s.apply(s.input("X", s.shape()), outputs=3)


def integer_product(s: OnnxSketch) -> None:
    attributes: dict[str, Any] = {}
    if is_convolution := "Conv" in s.op:
        a, b, attributes = convolution_shapes(s, s.op, s.pick("the number of spatial axes", [2, 2, 2, 1]))
    else:
        a, b = matmul_shapes(s)
    kind = s.pick("the type of `W`", BYTES if s.type == "uint8" else ["int8"])
    x, w = codes(s, "X", a, s.dtype), codes(s, "W", b, kind, not s.flag("`W` is an input of the model", 5))
    s.tensors[w] //= 1 if s.flag(FULL_RANGE) else 2
    if s.op.endswith("Integer"):
        zeros = [zero_point(s, name, t) if s.given(name) else "" for name, t in (("X_zero", s.dtype), ("W_zero", kind))]
        return s.apply(x, w, *zeros, outputs=1, **attributes)
    each = b[:1] if is_convolution and s.flag("the weights are quantized by channel") else []
    terms, scales = math.prod(b[1:]) if is_convolution else a[-1], s.rng("scale").uniform(0.01, 0.02, each)
    inputs = [x, s.constant("X_scale", 0.02, np.float32), zero_point(s, "X_zero", s.dtype)]
    inputs += [w, s.constant("W_scale", scales, np.float32)]
    inputs += [
        s.constant("W_zero", np.full(each, 128 * (kind == "uint8")), kind) if each else zero_point(s, "W_zero", kind)
    ]
    inputs += [s.constant("Y_scale", 0.04 * terms**0.5, np.float32), zero_point(s, "Y_zero", s.dtype)]
    if is_convolution and s.given("B"):
        inputs.append(s.constant("B", s.rng("B").integers(-5000, 5000, b[:1]), np.int32))
    s.apply(*inputs, outputs=1, **attributes)


SUBJECTS = [
    *operators("QuantizeLinear", quantizer, 2, ["float32"]),
    *operators("DequantizeLinear", quantizer, 2, (*BYTES, "int32", "int16", "uint16")),
    *operators("DynamicQuantizeLinear", dynamic_quantizer),
    *operators("MatMulInteger QLinearMatMul", integer_product, 2),
    *operators("ConvInteger QLinearConv", integer_product, 2),
]
