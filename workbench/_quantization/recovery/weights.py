"""The schemes in which tools quantize weights."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from onnx import NodeProto

from ..._core.profile import FROM_FILE, Form, WeightScheme
from ..._logs.encodings import Encoding
from ..._model import ops
from ..._model.graph import Graph
from ..._model.quant_params import QuantParams

# Bits, form and steps. 64 and 127 steps are ONNX Runtime's reduce_range. 128 and 8 are AIMET's.
STEPS: list[tuple[int, Form, tuple[float, ...]]] = [
    (8, "asymmetric", (255, 127)),
    (8, "symmetric", (127, 127.5, 128, 64)),
    (8, "power of two", (127, 127.5)),
    (16, "symmetric", (32767,)),
    (16, "power of two", (32767,)),
    (4, "asymmetric", (15,)),
    (4, "symmetric", (7, 7.5, 8)),
]
SCHEMES = [WeightScheme(bits, form, by, n) for bits, form, counts in STEPS for n in counts for by in (True, False)]
# ONNX Runtime's quantizer for MatMul has the first two forms, and these blocks.
BLOCK_FORMS: tuple[Form, ...] = ("signed scale", "asymmetric", "symmetric")
BLOCKS = (32, 128, 64, 16, 256)
BLOCK_SCHEMES = [WeightScheme(bits, form, block=block) for bits in (4, 8) for block in BLOCKS for form in BLOCK_FORMS]
# Tools compute a weight's steps in different ways, which differ by up to this share of the highest integer: four
# roundings of float32.
STEPS_ERROR = 2.0**-22


class Weight(NamedTuple):
    """The constant operand of a product, its axis of output channels, and its axis of input channels."""

    name: str
    axis: int
    input_axis: int


class Rounded(NamedTuple):
    """A quantized weight. `in_scheme` and `from_encoding` give unsigned integers."""

    integers: np.ndarray
    params: QuantParams
    bits: int

    @property
    def real(self) -> np.ndarray:
        return self.params.dequantize(self.integers)

    def ties(self, values: np.ndarray) -> np.ndarray:
        """Tell for each of the float weights whether a tool with the same scales may round it the other way."""
        return abs(self.params.steps(values) % 1 - 0.5) <= STEPS_ERROR * 2**self.bits


def weight_of(graph: Graph, node: NodeProto) -> Weight | None:
    """Return the weights that a tool would quantize in this node, if it has any."""
    if node.op_type not in ("Conv", "ConvTranspose", "Gemm", "MatMul") or node.domain:
        return None
    if node.input[1] not in graph.constants:
        return Weight(node.input[0], -2, -1) if node.op_type == "MatMul" and node.input[0] in graph.constants else None
    if node.op_type == "MatMul":
        return Weight(node.input[1], -1, -2)
    return Weight(node.input[1], *((0, 1) if node.op_type == "Conv" or ops.attribute(node, "transB") else (1, 0)))


def twins(scheme: WeightScheme) -> list[WeightScheme]:
    """Return the other schemes that give the same power of two to most channels. A unit may not tell them apart."""
    alike = (other for other in SCHEMES if other != scheme and replace(other, steps=scheme.steps) == scheme)
    return list(alike) if scheme.form == "power of two" else []


def in_scheme(values: np.ndarray, weight: Weight, scheme: WeightScheme) -> Rounded:
    """Quantize a weight with the scales that the scheme gives it."""
    low, high = _ranges(values, weight, scheme)
    if scheme.form == "signed scale":
        span = -np.where(high > -low, high, low)
    else:
        span = high - low if scheme.form == "asymmetric" else np.maximum(high, -low)
    scale = span / np.float32(scheme.steps)
    if scheme.form == "symmetric" and scheme.steps == 2 ** (scheme.bits - 1):  # only negative integers are so many
        scale = np.maximum(scale, high / np.float32(scheme.steps - 1))
    scale = np.where(abs(scale) >= np.finfo(np.float32).tiny, scale, np.float32(1))
    if scheme.form == "power of two":
        scale = np.exp2(np.ceil(np.log2(scale)))
    zero = np.rint(-low / scale) if scheme.form == "asymmetric" else np.full_like(scale, 2 ** (scheme.bits - 1))
    axis = weight.input_axis if scheme.block else weight.axis
    return _rounded(values, QuantParams(scale, zero, axis % values.ndim, scheme.block), 2**scheme.bits - 1)


def from_encoding(values: np.ndarray, weight: Weight, encoding: Encoding) -> tuple[WeightScheme, Rounded] | None:
    """Quantize a weight as the tool's file says, if the file's scales suit the weight's shape."""
    top, count = encoding.high - encoding.low, len(encoding.scale)
    axis = (encoding.axis if encoding.block else weight.axis) % values.ndim
    if encoding.block:
        shape = [math.ceil(size / encoding.block) if at == axis else size for at, size in enumerate(values.shape)]
    else:
        shape = [values.shape[axis]] if count > 1 else []
    if count != math.prod(shape) or min(encoding.scale) <= 0 or top >= 2**16:
        return None
    scale, zero = (np.array(part, np.float32).reshape(shape) for part in (encoding.scale, encoding.zero))
    rounded = _rounded(values, QuantParams(scale, zero - encoding.low, axis, encoding.block), top)
    return WeightScheme(rounded.bits, FROM_FILE, count > 1, block=encoding.block), rounded


def _ranges(values: np.ndarray, weight: Weight, scheme: WeightScheme) -> tuple[np.ndarray, np.ndarray]:
    """Return the lowest and the highest of the values that share a scale, with zero, in the shape of the scales."""
    axis, inner = weight.axis % values.ndim, weight.input_axis % values.ndim
    shared = [at for at in range(values.ndim) if at != axis or not scheme.by_channel]
    if not scheme.block:
        return values.min(tuple(shared), initial=0), values.max(tuple(shared), initial=0)
    padding = [(0, -size % scheme.block * (at == inner)) for at, size in enumerate(values.shape)]
    before, after = values.shape[:inner], values.shape[inner + 1 :]
    blocks = np.pad(values, padding).reshape(*before, -1, scheme.block, *after)
    others = tuple(at for at in shared if at != inner)  # a block includes all places of a kernel
    low, high = (end(end(blocks, inner + 1), others, keepdims=True, initial=0) for end in (np.min, np.max))
    shape = (*before, low.shape[inner], *after)
    return np.broadcast_to(low, shape), np.broadcast_to(high, shape)


def _rounded(values: np.ndarray, params: QuantParams, top: int) -> Rounded:
    """Quantize the values to integers from 0 to `top`."""
    params = replace(params, zero=params.zero.clip(0, top).astype(np.min_scalar_type(top)), limits=(0, top))
    if not params.block:
        return Rounded(params.quantize(values), params, top.bit_length())
    # ONNX Runtime multiplies by the reciprocal, and rounds ties up. Weights from 16-bit training have many ties.
    scale, zero = params.spread(values.shape)
    integers = (values * (1 / scale) + zero + 0.5).clip(0, top).astype(params.zero.dtype)
    return Rounded(integers, params, top.bit_length())
