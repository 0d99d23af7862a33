"""Convolutions and matrix products, with float, quantized or dynamic-range weights."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ... import tags
from ..builder import Builder, Operand, Translation, Unsupported
from .windows import SAME, channels_first, channels_last, padding, positive


def weights(b: Builder, position: int, order: Sequence[int] | None = None) -> str:
    """Return the weights in real numbers. Old converters store signed dynamic-range weights in the type uint8."""
    tensor = b.tensor(position)
    if is_dynamic_range(b, position) and tensor.dtype == np.uint8 and tensor.data is not None and not tensor.block:
        zero = np.zeros_like(tensor.scale, np.int8)
        tensor = replace(tensor, name=b.scope.fresh(tensor.name), data=tensor.data.view(np.int8), zero=zero)
    name = b.dequantized(tensor, order)
    return b.cast(name, np.float32) if tensor.dtype == np.float16 != b.output.dtype else name


def is_dynamic_range(b: Builder, position: int) -> bool:
    """Tell whether these weights are quantized and the activations are not."""
    return b.tensor(position).is_quantized and b.output.dtype == np.float32


def bias(b: Builder, position: int, data: int = 0, kernel: int = 1) -> Operand:
    """Return the bias in real numbers, or "" if there is none.

    An integer bias is added to the sum of the codes' products. So its scale is that of those, whatever the file says.
    """
    if not b.has(position):
        return ""
    tensor, scales = b.tensor(position), (b.tensor(data).scale, b.tensor(kernel).scale)
    if scales[0] is None or scales[1] is None or tensor.dtype is None or tensor.dtype.kind != "i":
        return b.real(position)
    if b.tensor(kernel).block:
        raise Unsupported("an integer bias beside weights in blocks")
    scale = np.asarray(scales[0] * scales[1])
    if tensor.dtype == np.int32:
        return b.glue("DequantizeLinear", b.raw(position), scale, axis=0)
    return np.asarray(b.value(position) * scale.astype(np.float64), np.float32)


def tag_product(b: Builder, position: int, order: Sequence[int] = ()) -> None:
    """Tag the last node as a product with these weights, whose axes were put in `order`."""
    if is_dynamic_range(b, position):
        b.tag(tags.DYNAMIC_RANGE, "yes")
    if order:
        b.tag(tags.WEIGHT_ORDER, " ".join(map(str, np.argsort(order))))


def _convolution(order: Sequence[int], b: Builder) -> str:
    axes = "DHW"[2 - len(order) :]
    shape = [b.tensor(1).shape[axis] for axis in order]
    strides = positive(b.option(f"stride{axis}") for axis in axes)
    dilations = positive(b.option(f"dilation{axis}Factor", 1) for axis in axes)
    (group,) = positive([b.tensor(0).shape[-1] // shape[1]])
    operands = b.real(0, channels_first(len(order))), weights(b, 1, order), bias(b, 2)
    sizes = {"strides": strides, "dilations": dilations, "group": group} | padding(b, shape[2:], strides, dilations)
    y = b.core("Conv", *operands, **sizes)
    tag_product(b, 1, order)
    return channels_last(b, b.activated(y), len(order))


def _transposed_convolution(b: Builder) -> str:
    order, strides = (3, 0, 1, 2), positive([b.option("strideH"), b.option("strideW")])
    if b.tensor(0).data is None and -1 in b.output.signature[1:3]:
        raise Unsupported("an output size that is computed at run time")
    size = np.array(b.output.shape if b.tensor(0).data is None else b.value(0))[1:3]
    kernel, source = np.array(b.tensor(1).shape[1:3]), np.array(b.tensor(2).shape[1:3])
    # It is padded like the convolution that has this output as its input.
    forward = -(-size // strides) if b.option("padding") == SAME else (size - kernel) // strides + 1
    before = np.maximum((forward - 1) * strides + kernel - size, 0) // 2
    after = (source - 1) * strides + kernel - before - size
    if np.any(-after >= strides):
        raise Unsupported("an output that is larger than its input reaches")
    ends = {"pads": [*before.tolist(), *after.clip(0).tolist()], "output_padding": (-after).clip(0).tolist()}
    operands = b.real(2, channels_first(4)), weights(b, 1, order), bias(b, 3, data=2)
    y = b.core("ConvTranspose", *operands, strides=strides, **ends)
    tag_product(b, 1, order)
    return channels_last(b, b.activated(y), 4)


def _fully_connected(b: Builder) -> str:
    if b.option("weightsFormat"):
        raise Unsupported("shuffled weights")
    (units, depth), x = b.tensor(1).shape, b.real()
    rows = x if b.tensor(0).signature[1:] == (depth,) else b.glue("Reshape", x, [-1, depth])
    y = b.core("Gemm", rows, weights(b, 1), bias(b, 2), transB=1)
    tag_product(b, 1)
    y = b.activated(y)
    if b.option("keepNumDims") and rows != x:
        return b.glue("Reshape", y, b.glue("Concat", b.glue("Shape", x, end=-1), [units], axis=0))
    return y


def _batch_matmul(b: Builder) -> str:
    def order(position: int, option: str) -> list[int] | None:
        rank = b.rank(position)
        return [*range(rank - 2), rank - 1, rank - 2] if b.option(option) else None

    if b.tensor(0).is_quantized and b.output.dtype == np.int32:
        raise Unsupported("32-bit sums as its output")
    y = b.core("MatMul", b.real(0, order(0, "adjX")), weights(b, 1, order(1, "adjY")))
    tag_product(b, 1, order(1, "adjY") or ())
    return y


TABLE: dict[str, Translation] = {
    "CONV_2D": partial(_convolution, (0, 3, 1, 2)),
    "DEPTHWISE_CONV_2D": partial(_convolution, (3, 0, 1, 2)),
    "CONV_3D": partial(_convolution, (4, 3, 0, 1, 2)),
    "TRANSPOSE_CONV": _transposed_convolution,
    "FULLY_CONNECTED": _fully_connected,
    "BATCH_MATMUL": _batch_matmul,
}
