"""Operators that move values, or make them from shapes."""

import numpy as np
from onnx import numpy_helper

from ..builder import Builder, Operand, Translation, Unsupported, real_type
from .products import weights
from .windows import positive

END = np.iinfo(np.int64).max


def _reshape(b: Builder) -> str:
    has_input = b.has(1) and b.rank(1) == 1 and b.tensor(1).dtype == np.int32
    shape = b.vector(1) if has_input else np.array(() if (own := b.option("newShape", None)) is None else own, np.int64)
    if not has_input and np.array_equal(shape, [0]):  # how old converters write a scalar's shape
        shape = []
    if b.output.dtype == np.complex64:
        shape = b.glue("Concat", shape, [2], axis=0)
    return b.core("Reshape", b.real(), shape, allowzero=1)


def _squeeze(b: Builder) -> str:
    stated = b.option("squeezeDims", None)
    if stated is None or not len(stated):
        return b.core("Squeeze", b.real())
    return b.core("Squeeze", b.real(), np.unique(np.asarray(stated, np.int64) % b.rank()))


def _pack(b: Builder) -> str:
    axis = b.option("axis")
    return b.core("Concat", *(b.glue("Unsqueeze", x, [axis]) for x in b.reals()), axis=axis)


def _unpack(b: Builder) -> list[str]:
    axis, count = b.option("axis"), len(b.operator.outputs)
    parts = b.several("Split", count, b.real(), axis=axis, num_outputs=count)
    return [b.glue("Squeeze", part, [axis]) for part in parts]


def _split(b: Builder) -> list[str]:
    count = len(b.operator.outputs)
    return b.several("Split", count, b.real(1), axis=int(b.value(0).item()), num_outputs=count)


def _split_by_sizes(b: Builder) -> list[str]:
    x, axis, sizes = b.real(), int(b.value(2).item()) % b.rank(), b.vector(1)
    if isinstance(sizes, str) or -1 in np.asarray(sizes):  # that one takes the rest
        known = b.glue("Sub", b.glue("Shape", x, start=axis, end=axis + 1), b.glue("ReduceSum", sizes))
        sizes = b.glue("Where", b.glue("Less", sizes, [0]), b.glue("Sub", known, [1]), sizes)
    return b.several("Split", len(b.operator.outputs), x, sizes, axis=axis)


def _slice(b: Builder) -> str:
    starts, sizes = b.vector(1), b.vector(2)
    ends = b.glue("Where", b.glue("Less", sizes, [0]), [END], b.glue("Add", starts, sizes))
    return b.core("Slice", b.real(), starts, ends)


def _strided_slice(b: Builder) -> str:
    steps = b.value(3).astype(np.int64)
    masks = ("beginMask", "endMask", "ellipsisMask", "newAxisMask", "shrinkAxisMask")
    free_start, free_end, ellipsis, added, shrunk = (b.option(mask) >> np.arange(steps.size) & 1 > 0 for mask in masks)
    added &= ~ellipsis
    # Each entry stands for one axis, but an ellipsis for all that are left, and a new axis is made first.
    widths = np.where(ellipsis, b.rank() + added.sum() - steps.size + 1, 1)
    axes, whole = np.cumsum(widths) - widths, ellipsis | added
    shrunk &= ~whole
    steps = np.where(whole | shrunk, 1, steps)
    x = b.glue("Unsqueeze", b.real(), axes[added]) if added.any() else b.real()
    starts = b.glue("Where", free_start | whole, np.where(steps > 0, 0, END), b.vector(1))
    ends = b.glue("Add", b.vector(1), b.vector(2)) if b.option("offset") else b.vector(2)
    ends = b.glue("Where", free_end | whole, np.where(steps > 0, END, -END), ends)
    after = b.glue("Where", b.glue("Equal", starts, [-1]), [END], b.glue("Add", starts, [1]))
    vectors: list[Operand] = [starts, b.glue("Where", shrunk, after, ends), axes, steps]
    if not widths.all():  # an ellipsis for no axis
        vectors = [b.glue("Compress", vector, widths > 0) for vector in vectors]
    y = b.core("Slice", x, *vectors)
    return b.glue("Squeeze", y, axes[shrunk]) if shrunk.any() else y


def _pads(b: Builder, position: int) -> Operand:
    """Return pairs of amounts as ONNX has them: all those before, and then all those after."""
    pairs = b.integers(position)
    return b.glue("Reshape", b.glue("Transpose", pairs), [-1]) if isinstance(pairs, str) else np.ravel(pairs, "F")


def _pad(b: Builder) -> str:
    return b.core("Pad", b.real(), _pads(b, 1), b.glue("Reshape", b.real(2), []) if b.has(2) else "")


def _mirror_pad(b: Builder) -> str:
    if not b.option("mode"):
        return b.core("Pad", b.real(), _pads(b, 1), mode="reflect")
    x = b.real()  # ONNX has no mode that repeats the edge in the mirror image
    for axis, (size, amounts) in enumerate(zip(b.tensor(0).signature, b.value(1), strict=True)):
        if amounts.any() and size < 0:
            raise Unsupported("a symmetric padding along an axis of no fixed size")
        if amounts.any():
            x = b.core("Gather", x, np.pad(np.arange(size), amounts.clip(max=size), "symmetric"), axis=axis)
    return x


def _gather(b: Builder) -> str:
    axis, batches = b.option("axis") % b.rank(), b.option("batchDims")
    if not batches:
        return b.core("Gather", b.real(), b.integers(1), axis=axis)
    if batches != axis:
        raise Unsupported("batch axes that are not next to its own axis")
    return b.core("GatherND", b.real(), b.glue("Unsqueeze", b.integers(1), [-1]), batch_dims=batches)


def _zeros(b: Builder, shape: Operand) -> str:
    return b.glue("ConstantOfShape", shape, value=numpy_helper.from_array(np.zeros(1, real_type(b.output))))


def _scatter(b: Builder) -> str:
    return b.core("ScatterND", _zeros(b, b.vector(2)), b.integers(0), b.real(1), reduction="add")


def _update_slice(b: Builder) -> str:
    x, update = b.real(), b.real(1)
    room = b.glue("Sub", b.glue("Shape", x), b.glue("Shape", update))
    before = b.glue("Min", b.glue("Max", b.vector(2), [0]), room)
    pads = b.glue("Concat", before, b.glue("Sub", room, before), axis=0)
    inside = b.glue("Pad", b.glue("Expand", np.ones(1, np.int32), b.glue("Shape", update)), pads)
    return b.core("Where", b.cast(inside, bool), b.glue("Pad", update, pads), x)


def _reverse(b: Builder) -> str:
    count = b.value(1).size
    return b.core("Slice", b.real(), [-1] * count, [-END] * count, b.vector(1), [-1] * count)


def _one_hot(b: Builder) -> str:
    axis = b.option("axis") % (b.rank() + 1)
    classes = b.glue("Range", np.array(0), b.glue("Reshape", b.integers(1), []), np.array(1))
    classes = b.glue("Reshape", classes, [-1] + [1] * (b.rank() - axis))
    return b.core("Where", b.glue("Equal", b.glue("Unsqueeze", b.integers(0), [axis]), classes), b.real(2), b.real(3))


def _space_to_batch(b: Builder) -> str:
    blocks = positive(b.value(1).tolist())
    count = len(blocks)
    x = b.glue("Pad", b.real(), _pads(b, 2), "", list(range(1, count + 1)))
    sizes = b.glue("Div", b.glue("Shape", x, start=1, end=count + 1), blocks)
    rest = b.glue("Shape", x, start=count + 1)
    split = b.glue(
        "Reshape", b.glue("Transpose", b.glue("Reshape", b.glue("Concat", sizes, blocks, axis=0), [2, -1])), [-1]
    )
    x = b.glue("Reshape", x, b.glue("Concat", [-1], split, rest, axis=0))
    order = [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2), *range(2 * count + 1, b.rank() + count)]
    return b.glue("Reshape", b.core("Transpose", x, perm=order), b.glue("Concat", [-1], sizes, rest, axis=0))


def _batch_to_space(b: Builder) -> str:
    blocks, x = positive(b.value(1).tolist()), b.real()
    count = len(blocks)
    sizes, rest = b.glue("Shape", x, start=1, end=count + 1), b.glue("Shape", x, start=count + 1)
    x = b.glue("Reshape", x, b.glue("Concat", [*blocks, -1], sizes, rest, axis=0))
    pairs = (axis for at in range(count) for axis in (count + 1 + at, at))
    x = b.core("Transpose", x, perm=[count, *pairs, *range(2 * count + 1, b.rank() + count)])
    x = b.glue("Reshape", x, b.glue("Concat", [-1], b.glue("Mul", sizes, blocks), rest, axis=0))
    return b.glue("Pad", x, b.glue("Neg", _pads(b, 2)), "", list(range(1, count + 1)))


def _broadcast_shapes(b: Builder) -> str:
    both = b.glue("Expand", b.glue("Expand", np.zeros((), bool), b.vector(0)), b.vector(1))
    return b.cast(b.core("Shape", both), b.output.dtype)


TABLE: dict[str, Translation] = {
    "RESHAPE": _reshape,
    "SQUEEZE": _squeeze,
    "EXPAND_DIMS": lambda b: b.core("Unsqueeze", b.real(), b.vector(1)),
    "TRANSPOSE": lambda b: b.core("Transpose", b.real(), perm=(b.value(1) % b.rank()).tolist()),
    "CONCATENATION": lambda b: b.activated(b.core("Concat", *b.reals(), axis=b.option("axis"))),
    "PACK": _pack,
    "UNPACK": _unpack,
    "SPLIT": _split,
    "SPLIT_V": _split_by_sizes,
    "SLICE": _slice,
    "STRIDED_SLICE": _strided_slice,
    "PAD": _pad,
    "PADV2": _pad,
    "MIRROR_PAD": _mirror_pad,
    "TILE": lambda b: b.core("Tile", b.real(), b.vector(1)),
    "BROADCAST_TO": lambda b: b.core("Expand", b.real(), b.vector(1)),
    "BROADCAST_ARGS": _broadcast_shapes,
    "GATHER": _gather,
    "GATHER_ND": lambda b: b.core("GatherND", b.real(), b.integers(1)),
    "EMBEDDING_LOOKUP": lambda b: b.core("Gather", weights(b, 1), b.integers(0)),
    "SCATTER_ND": _scatter,
    "DYNAMIC_UPDATE_SLICE": _update_slice,
    "REVERSE_V2": _reverse,
    "SPACE_TO_BATCH_ND": _space_to_batch,
    "BATCH_TO_SPACE_ND": _batch_to_space,
    "ONE_HOT": _one_hot,
    "WHERE": lambda b: b.glue("Transpose", b.core("NonZero", b.real())),
    "SHAPE": lambda b: b.cast(b.core("Shape", b.raw(0)), b.output.dtype),
    "RANK": lambda b: b.cast(b.core("Size", b.glue("Shape", b.raw(0))), np.int32),
    "FILL": lambda b: b.core("Expand", b.real(1), b.vector(0)),
    "ZEROS_LIKE": lambda b: _zeros(b, b.glue("Shape", b.raw(0))),
    "RANGE": lambda b: b.core("Range", *b.reals()),
}
