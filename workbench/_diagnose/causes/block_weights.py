"""Causes in weights of a few bits, which are packed into bytes and have a scale for each block."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from onnx import NodeProto

from ..._model import ops
from ..._model.quant_params import integer_range
from .fault_injector import Candidate, FaultInjector

# The order in which AWQ packs eight codes into 32 bits.
AWQ_ORDER = np.array([0, 2, 4, 6, 1, 3, 5, 7])
# A matrix whose memory is read, or was written, by columns.
TRANSPOSES = (lambda x: x.reshape(x.shape[::-1]).T, lambda x: x.T.reshape(x.shape))


@dataclass(frozen=True)
class BlockWeights:
    """Weights as they are stored, with one code to an element. Blocks of `block` codes lie along `axis`.

    Only the first `length` codes along that axis, and one zero point for each scale, count: the others are padding.
    `groups` has the block of each index along the axis, if the blocks are not in order.
    """

    codes: np.ndarray
    scales: np.ndarray
    zeros: np.ndarray
    bits: int
    is_signed: bool
    axis: int
    block: int
    length: int
    groups: np.ndarray | None = None

    def real(self) -> np.ndarray:
        """Return the dequantized weights."""
        groups = np.arange(self.length) // self.block if self.groups is None else self.groups[: self.length]
        scales, zeros = (x.take(groups, self.axis, mode="clip").astype(np.float32) for x in (self.scales, self.zeros))
        return (self.codes.take(np.arange(self.length), self.axis) - zeros) * scales


Variants = Callable[[BlockWeights], Iterator[tuple[str, BlockWeights]]]


def zero_points(injector: FaultInjector) -> Iterator[Candidate]:
    """Yield candidates in which the blocks have other zero points."""
    return _candidates(injector, _other_zero_points)


def packing(injector: FaultInjector) -> Iterator[Candidate]:
    """Yield candidates in which the codes, the scales or the zero points are unpacked wrongly."""
    for variants in (_other_codes, _other_tables):
        yield from _candidates(injector, variants)


def last_block(injector: FaultInjector) -> Iterator[Candidate]:
    """Yield candidates in which the last block of each row is left out."""
    return _candidates(injector, _without_last_block)


def _other_zero_points(w: BlockWeights) -> Iterator[tuple[str, BlockWeights]]:
    half, own = 1 << (w.bits - 1), f", not {w.zeros.flat[0]:g}" if np.ptp(w.zeros) == 0 else ""
    for zero in (0, half, half - 1):
        yield f"the zero point of the weights is taken as {zero}{own}", replace(w, zeros=np.full_like(w.zeros, zero))
    for shift in (1, -1, half, -half):
        yield f"the zero points of the weights are off by {shift}", replace(w, zeros=w.zeros + shift)
    yield "the zero points of the weights are added, and not subtracted", replace(w, zeros=-w.zeros)


def _other_codes(w: BlockWeights) -> Iterator[tuple[str, BlockWeights]]:
    for words, order in _packing_orders(w):
        yield f"the weights are unpacked {words}", replace(w, codes=_reordered(w.codes, order))
        if np.ptp(w.zeros):
            both = replace(w, codes=_reordered(w.codes, order), zeros=_reordered(w.zeros, order))
            yield f"the weights and their zero points are unpacked {words}", both
            yield f"the zero points are unpacked {words}", replace(w, zeros=_reordered(w.zeros, order))
    half, kind = 1 << (w.bits - 1), "unsigned" if w.is_signed else "signed"
    codes, zeros = (x % (2 * half) if w.is_signed else (x + half) % (2 * half) - half for x in (w.codes, w.zeros))
    for other in (w.zeros, zeros, 0 * zeros, 0 * zeros + half):
        yield f"the {w.bits}-bit weights are read as {kind}", replace(w, codes=codes, zeros=other)
    if (room := w.codes.shape[w.axis]) > w.length:
        words = f"the rows of weights are read with a stride of {w.length} values, and are padded to {room}"
        yield words, replace(w, codes=_with_stride(w.codes, w.length))
    if w.codes.ndim == 2:
        yield from (("the packed weights are read transposed", replace(w, codes=f(w.codes))) for f in TRANSPOSES)


def _packing_orders(w: BlockWeights) -> Iterator[tuple[str, np.ndarray]]:
    """Yield words, and the order in which another convention takes a group of neighbouring codes."""
    if w.bits == 8:
        return
    yield "from the high bits of each byte first", np.arange(per_byte := 8 // w.bits)[::-1]
    yield "from the last byte of each 32 bits first", np.arange(4 * per_byte).reshape(4, -1)[::-1].ravel()
    yield "from the high bits of each 32 first", np.arange(4 * per_byte)[::-1]
    for size in (size for size in dict.fromkeys((w.block, 32)) if size % per_byte == 0):
        halves = np.arange(size).reshape(-1, per_byte).T.ravel()
        for order in (halves, np.argsort(halves)):
            yield f"as if the low bits of {size // per_byte} bytes came before their high bits, as in GGUF", order
    yield from (("in AWQ's interleaved order", order) for order in (AWQ_ORDER, np.argsort(AWQ_ORDER)))


def _other_tables(w: BlockWeights) -> Iterator[tuple[str, BlockWeights]]:
    """Yield the weights with the scale, the zero point or both taken from another block."""
    count = w.scales.shape[w.axis]
    changes: list[tuple[str, Callable[[np.ndarray], np.ndarray]]] = [
        ("of the first block are used for all blocks", partial(np.take, indices=[0] * count, axis=w.axis)),
        ("of the first row are used for all rows", lambda x: _with_stride(x, 0)),
        ("of the next block are used", partial(np.take, indices=np.arange(count) + 1, axis=w.axis, mode="clip")),
        ("of the last block but one are used for the last", lambda x: x.take(np.arange(count - 1 or 1), w.axis)),
    ]
    if w.scales.ndim == 2:
        changes += [("are read transposed", transpose) for transpose in TRANSPOSES]
    for stride in (count - 1, count + 1):
        changes.append((f"are read with a row stride of {stride}, not {count}", partial(_with_stride, stride=stride)))
    zeros = w.zeros.take(np.arange(count), w.axis)
    for words, change in changes:
        yield f"the scales {words}", replace(w, scales=change(w.scales))
        if np.ptp(zeros):
            yield f"the zero points {words}", replace(w, zeros=change(zeros))
            yield f"the scales and zero points {words}", replace(w, scales=change(w.scales), zeros=change(zeros))
    if (room := w.zeros.shape[w.axis]) > count:
        words = f"the rows of zero points are read with a stride of {count} values, and are padded to {room}"
        yield words, replace(w, zeros=_with_stride(w.zeros, count))
    if w.bits < 8 and np.ptp(zeros) and w.zeros.size % (8 // w.bits) == 0:
        packed = w.zeros.reshape(-1, 8 // w.bits) @ (1 << np.arange(0, 8, w.bits))
        for words, read in (("", packed), (", from its low bits", packed % (1 << w.bits))):
            yield f"each zero point is read from a byte of its own{words}", replace(w, zeros=_cut(read, zeros.shape))
    for block in dict.fromkeys((2 * w.block, w.block // 2 or 1, 32, 128)):
        yield f"the blocks are taken to hold {block} weights, not {w.block}", replace(w, block=block)
    if w.groups is not None:
        yield "g_idx is ignored", replace(w, groups=None)


def _without_last_block(w: BlockWeights) -> Iterator[tuple[str, BlockWeights]]:
    if (count := w.scales.shape[w.axis]) > 1:
        kept = (np.arange(count) < count - 1).reshape(-1, *[1] * (w.scales.ndim - 1 - w.axis))
        left = w.length - (count - 1) * w.block
        yield (
            f"the last block of each row, {left} of {w.length} weights, is left out",
            replace(w, scales=w.scales * kept),
        )


def _reordered(x: np.ndarray, order: np.ndarray) -> np.ndarray:
    groups = _cut(x, (math.ceil(x.size / order.size), order.size))
    return _cut(groups[:, order], x.shape)


def _with_stride(x: np.ndarray, stride: int) -> np.ndarray:
    """Return the array as it is read if its rows are taken to lie `stride` values apart."""
    starts = np.arange(x.size // x.shape[-1])[:, None] * stride
    return np.append(x, 0).take(starts + np.arange(x.shape[-1]), mode="clip").reshape(x.shape)


def _cut(x: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return the first values in another shape, with zeros where they end."""
    size = math.prod(shape)
    return np.pad(x.ravel()[:size], (0, max(size - x.size, 0))).reshape(shape)


def _candidates(injector: FaultInjector, variants: Variants) -> Iterator[Candidate]:
    for node in injector.nodes(*READERS):
        read, output = READERS[node.op_type]
        if right := read(injector, node):
            real, where = right.real(), injector.location_text(node)
            for words, other in variants(right):
                if (error := other.real() - real).any():
                    wrong = injector.output(node) + output(injector, node, error)
                    yield words + where, injector.with_tensor(node.output[0], wrong)


def _unpacked(stored: np.ndarray, bits: int) -> np.ndarray:
    """Return the codes in bytes, from the low bits up. A type of its own, such as int4, is not packed in NumPy."""
    if stored.dtype != np.uint8:
        return stored.astype(np.float32)
    codes = stored[..., None] >> np.arange(0, 8, bits, dtype=np.uint8) & (1 << bits) - 1
    return codes.reshape(*stored.shape[:-1], -1).astype(np.float32)


def _of_product(injector: FaultInjector, node: NodeProto) -> BlockWeights:
    length, rows, block = (ops.attribute(node, name) for name in ("K", "N", "block_size"))
    bits = ops.attribute(node, "bits", 4)
    codes, scales, zeros, groups = (injector.input(node, at) for at in range(1, 5))
    codes, scales = _unpacked(codes.reshape(rows, -1), bits), scales.reshape(rows, -1)
    zeros = np.full(scales.shape, 1 << (bits - 1)) if zeros is None else _unpacked(zeros.reshape(rows, -1), bits)
    return BlockWeights(codes, scales, zeros, bits, False, 1, block, length, groups)


def _of_gather(injector: FaultInjector, node: NodeProto) -> BlockWeights:
    stored, scales, zeros = (injector.input(node, at) for at in (0, 2, 3))
    bits, axis = ops.attribute(node, "bits", 4), ops.attribute(node, "quantize_axis", 1) % stored.ndim
    codes, default = _unpacked(stored, bits), (stored.dtype == np.uint8) << (bits - 1)
    zeros = np.full(scales.shape, default) if zeros is None else _unpacked(zeros, bits)
    block, is_signed = ops.attribute(node, "block_size", 128), integer_range(stored.dtype)[0] < 0
    return BlockWeights(codes, scales, zeros, bits, is_signed, axis, block, codes.shape[axis])


def _of_dequantizer(injector: FaultInjector, node: NodeProto) -> BlockWeights | None:
    stored, scales, zeros = (injector.input(node, at) for at in range(3))
    if node.input[0] in injector.variables or "int" not in stored.dtype.name or stored.itemsize > 1 or stored.size < 2:
        return None
    low, high = integer_range(stored.dtype)
    bits, axis = int(high - low).bit_length(), ops.attribute(node, "axis", 1) % stored.ndim
    zeros = np.zeros(scales.shape) if zeros is None else zeros.astype(np.float32)
    if not (block := ops.attribute(node, "block_size", 0)):  # a block is one index of the axis, or all of them
        block = 1 if scales.size > 1 else stored.shape[axis]
        scales, zeros = (x.reshape([-1 if at == axis else 1 for at in range(stored.ndim)]) for x in (scales, zeros))
    return BlockWeights(stored.astype(np.float32), scales, zeros, bits, low < 0, axis, block, stored.shape[axis])


def _multiplied(injector: FaultInjector, node: NodeProto, error: np.ndarray) -> np.ndarray:
    return injector.input(node, 0).astype(np.float32) @ error.T


def _gathered(injector: FaultInjector, node: NodeProto, error: np.ndarray) -> np.ndarray:
    return error.take(injector.input(node, 1), ops.attribute(node, "gather_axis", 0))


# For each operator: how its weights are read, and what an error in them adds to its output.
READERS: dict[str, tuple[Callable[[FaultInjector, NodeProto], BlockWeights | None], Callable[..., np.ndarray]]] = {
    "MatMulNBits": (_of_product, _multiplied),
    "GatherBlockQuantized": (_of_gather, _gathered),
    "DequantizeLinear": (_of_dequantizer, lambda injector, node, error: error),
}
