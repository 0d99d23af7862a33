"""Reads one tensor of a flatbuffer: its type, its quantization and its constant values."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import ml_dtypes
import numpy as np

from ..._core import limits

# By the schema's TensorType. Strings are objects, and integers of 4 or 2 bits are unpacked to a byte each.
DTYPES = {0: "f4", 1: "f2", 2: "i4", 3: "u1", 4: "i8", 5: "O", 6: "?", 7: "i2", 8: "c8", 9: "i1", 10: "f8", 12: "u8"}
DTYPES |= {15: "u4", 16: "u2", 17: "i1", 19: "i1", 20: "u1"}
PACKED_BITS = {17: 4, 19: 2, 20: 4}
COMPLEX, RESOURCE, BFLOAT16 = 8, 13, 18
DENSE = 0
BLOCKWISE = 2  # of the schema's QuantizationDetails


@dataclass(frozen=True, eq=False)
class Tensor:
    """A tensor of a subgraph.

    `dtype` is None for what is no array of a known type, such as a resource. `signature` is the shape with -1 for each
    size that may change. A quantized tensor has a `scale` and a `zero` point: one, or one for each index along `axis`.
    With a `block`, they have the tensor's rank, and each holds for that many indices along `axis`.
    """

    name: str
    dtype: np.dtype | None
    shape: tuple[int, ...]
    signature: tuple[int, ...]
    data: np.ndarray | None = None
    scale: np.ndarray | None = None
    zero: np.ndarray | None = None
    axis: int = 0
    is_variable: bool = False
    is_resource: bool = False
    block: int = 0

    @property
    def is_quantized(self) -> bool:
        """Whether it holds 8- or 16-bit codes. Old converters give scales to 32-bit sizes and indices too."""
        return self.scale is not None and self.dtype is not None and self.dtype.itemsize <= 2

    @property
    def is_per_channel(self) -> bool:
        return self.scale is not None and self.scale.size > 1

    def dequantized(self, codes: np.ndarray) -> np.ndarray:
        """Return the real values of this tensor's codes."""
        if self.scale is None or self.zero is None:
            return codes.astype(np.float32)
        along = (-1,) + (1,) * (codes.ndim - 1 - self.axis) if self.is_per_channel else ()
        scale, zero = (
            x.repeat(self.block, self.axis) if self.block else x.reshape(along) for x in (self.scale, self.zero)
        )
        return np.asarray((codes.astype(np.float32) - zero) * scale, np.float32)


def read_tensor(stored: Any, name: str, content: np.ndarray | None) -> Tensor:
    """Return the schema's `TensorT` as a `Tensor`. `content` holds its buffer's bytes. Raise ValueError if damaged."""
    shape = integers(stored.shape)
    signature = integers(stored.shapeSignature) or shape
    if min(shape, default=0) < 0 or math.prod(shape) > limits.ELEMENTS or len(signature) != len(shape):
        raise ValueError(f"tensor {name!r} has the shape {list(shape)}")
    grid = stored.quantization
    if stored.type == BFLOAT16 and content is not None:  # a constant, whose values float32 holds exactly
        wide = _values(stored, content, np.dtype(ml_dtypes.bfloat16), shape).astype(np.float32)
        return Tensor(name, wide.dtype, shape, signature, wide)
    has_other_scheme = grid is not None and grid.detailsType not in (0, BLOCKWISE)
    is_external = getattr(stored, "externalBuffer", None)  # older packages lack the field
    if stored.type not in DTYPES or has_other_scheme or is_external:
        return Tensor(name, None, shape, signature, is_resource=stored.type == RESOURCE)
    dtype = np.dtype(DTYPES[stored.type])
    data = None if content is None or stored.isVariable else _values(stored, content, dtype, shape)
    if data is None and 0 in shape and not stored.isVariable:
        data = np.zeros(shape, dtype)
    scale, zero, axis = _grid(grid, name, dtype, shape)
    return Tensor(name, dtype, shape, signature, data, scale, zero, axis, bool(stored.isVariable))


def with_blocks(tensor: Tensor, stored: Any, tensors: Mapping[int, Tensor]) -> Tensor:
    """Return weights that are quantized in blocks with their scales, which are other tensors. Leave others as they are.

    Blocks run along the last axis. Any other form makes the tensor one of an unknown type.
    """
    if stored.quantization is None or stored.quantization.detailsType != BLOCKWISE:
        return tensor
    details, unknown = stored.quantization.details, Tensor(tensor.name, None, tensor.shape, tensor.signature)
    if details is None or tensor.data is None or tensor.data.dtype.kind not in "iu" or not tensor.shape:
        return unknown
    *across, block = integers(getattr(details, "blockShape", None)) or [details.blockSize]
    scale = tensors[details.scales].data
    zero = np.zeros(1) if details.zeroPoints < 0 else tensors[details.zeroPoints].data
    if scale is None or zero is None or block < 1 or tensor.shape[-1] % block or any(size != 1 for size in across):
        return unknown
    shape, codes = (*tensor.shape[:-1], tensor.shape[-1] // block), zero.astype(tensor.dtype)
    if scale.size != math.prod(shape) or zero.size not in (1, scale.size) or (codes != zero).any():
        return unknown
    scale, zero = scale.astype(np.float32).reshape(shape), np.resize(codes, shape)
    return replace(tensor, scale=scale, zero=zero, axis=len(shape) - 1, block=block)


def integers(vector: Any) -> tuple[int, ...]:
    """Return a vector of the schema, which may be absent, as Python's numbers."""
    return () if vector is None else tuple(np.asarray(vector).tolist())


def _grid(grid: Any, name: str, dtype: np.dtype, shape: tuple[int, ...]) -> tuple[Any, Any, int]:
    if grid is None or grid.scale is None or dtype.kind not in "iu" or not np.any(grid.scale):
        return None, None, 0
    scale = np.array(grid.scale, np.float32)
    zero = np.broadcast_to(np.array(integers(grid.zeroPoint) or [0]), scale.shape).astype(dtype)
    axis = grid.quantizedDimension if len(shape) > 1 else 0  # old converters give a bias the axis of its weights
    if scale.size > 1 and (not 0 <= axis < len(shape) or shape[axis] != scale.size):
        raise ValueError(f"tensor {name!r} has {scale.size} scales for axis {axis} of {list(shape)}")
    return (scale, zero, axis) if scale.size > 1 else (scale.reshape(()), zero.reshape(()), 0)


def _values(stored: Any, content: np.ndarray, dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
    if dtype.kind == "O":  # a count, the offset of each string and of the end, and then the strings
        ends = content[: 4 * (math.prod(shape) + 2)].view("<i4")[1:]
        texts = [content[start:end].tobytes().decode(errors="replace") for start, end in pairwise(ends)]
        return np.array(texts, object).reshape(shape)
    if bits := PACKED_BITS.get(stored.type):  # the lowest bits come first
        flat = (np.stack([content << up for up in range(8 - bits, -1, -bits)], -1).view(dtype) >> 8 - bits).ravel()
    else:
        flat = np.require(content[: content.size // dtype.itemsize * dtype.itemsize].view(dtype), requirements="A")
    if stored.sparsity is not None:
        return _densified(stored.sparsity, flat, shape)
    return flat[: math.prod(shape)].reshape(shape)


def _densified(sparsity: Any, values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return a sparse tensor with its zeros.

    It is stored as a tree with a level for each axis, and then for each axis of its blocks. A level is dense or CSR.
    """
    order, blocked = integers(sparsity.traversalOrder), integers(sparsity.blockMap)
    index, count = [np.zeros(1, np.int64) for _ in shape], 1
    for axis, level in zip(order, sparsity.dimMetadata, strict=True):
        if level.format == DENSE:
            if not 0 <= count * level.denseSize <= math.prod(shape):
                raise ValueError("a sparse tensor has more values than its shape")
            children, own = np.full(count, level.denseSize), np.tile(np.arange(level.denseSize), count)
        else:
            children, own = (
                np.diff(np.array(level.arraySegments.values, int)),
                np.array(integers(level.arrayIndices.values), int),
            )
        if children.sum() != own.size or children.min(initial=0) < 0:
            raise ValueError("the segments of a sparse tensor do not fit its indices")
        index, count = [np.repeat(along, children) for along in index], own.size
        if axis < len(shape):
            index[axis] = own
        else:
            index[blocked[axis - len(shape)]] = index[blocked[axis - len(shape)]] * level.denseSize + own
    dense = np.zeros(shape, values.dtype)
    dense[tuple(index)] = values[:count]
    return dense
