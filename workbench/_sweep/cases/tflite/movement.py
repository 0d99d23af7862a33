"""TFLite's operators that move values."""

import numpy as np

from .. import values
from ..operators.movement import moved, slice_ranges
from ..specimen import QDQ
from .arithmetic import RANKS
from .sketch import TfliteSketch, builtins

INT32 = np.iinfo(np.int32)


def transpose(s: TfliteSketch) -> None:
    perm = s.permutation(len(shape := s.shape((2, 3, 4, 4, 5))))
    s.emit([moved(s, shape), s.integers("perm", perm)], [shape[axis] for axis in perm])


def reshape(s: TfliteSketch) -> None:
    result = (shape := s.shape(RANKS))[::-1]
    s.emit([moved(s, shape), s.integers("shape", [*result[:-1], -1] if s.flag("a size is -1") else result)], result)


def concatenation(s: TfliteSketch) -> None:
    axis = s.axis(len(shape := s.shape(RANKS, 2000)))
    inputs, result = [moved(s, shape, "A")], list(shape)
    for name in "BCD"[: s.pick("the number of inputs", [2, 3, 4]) - 1]:
        other = list(shape)
        other[axis] = s.size(f"size[{name}]", 9)
        result[axis] += other[axis]
        inputs.append(s.operand(name, other))
    s.emit(inputs, result, table="Concatenation", axis=axis)


def split(s: TfliteSketch) -> None:
    axis, count = s.axis(len(part := s.shape(RANKS, 1500))), s.pick("`numSplits`", [2, 3, 4])
    shape = [size * count if at == axis % len(part) else size for at, size in enumerate(part)]
    s.emit([s.integers("axis", axis), moved(s, shape)], *[part] * count, table="Split", numSplits=count)


def pack(s: TfliteSketch) -> None:
    part, count = s.shape((2, 1, 3), 1500), s.pick("the number of parts", [2, 1, 3])
    axis = s.axis(len(part) + 1)
    whole = np.insert(part, axis % (len(part) + 1), count).tolist()
    if s.op == "PACK":
        s.emit([moved(s, part, name) for name in "ABC"[:count]], whole, table="Pack", valuesCount=count, axis=axis)
    else:
        s.emit([moved(s, whole)], *[part] * count, table="Unpack", num=count, axis=axis)


def strided_slice(s: TfliteSketch) -> None:
    ranges = np.clip(slice_ranges(s, shape := s.shape(RANKS)), INT32.min + 1, INT32.max)
    result = [len(range(size)[slice(*own)]) for size, own in zip(shape, ranges.T, strict=True)]
    s.emit([moved(s, shape), *map(s.integers, ("begin", "end", "strides"), ranges)], result, table="StridedSlice")


def plain_slice(s: TfliteSketch) -> None:
    shape = s.shape(RANKS)
    begin = [min(s.pick(f"begin[{at}]", [0, 1, 3]), size - 1) for at, size in enumerate(shape)]
    result = [s.size(f"length[{at}]", size - begin[at]) for at, size in enumerate(shape)]
    s.emit([moved(s, shape), s.integers("begin", begin), s.integers("size", result)], result)


def pad(s: TfliteSketch) -> None:
    shape = s.shape(RANKS, 500)
    pads = np.array([[s.pick(f"pads[{side} {at}]", [0, 0, 1, 2]) for side in "01"] for at in range(len(shape))])
    if s.op == "MIRROR_PAD":
        pads = np.minimum(pads, np.array(shape)[:, None] - 1)
    s.notes["`pads`"] = tuple(pads.T.ravel().tolist())
    inputs, result = [moved(s, shape), s.integers("paddings", pads)], (shape + pads.sum(1)).tolist()
    if s.op == "MIRROR_PAD":
        s.emit(inputs, result, table="MirrorPad", mode=s.pick("`mode`", [0, 1]))
    else:
        s.emit(inputs + ([s.constant("value", 3)] if s.op == "PADV2" else []), result)


def gather(s: TfliteSketch) -> None:
    axis, count = s.axis(len(shape := s.shape(RANKS, 1500))), s.size("the number of indices", 9)
    picked = s.rng("i").integers(shape[axis], size=count).astype(np.int32)
    inputs = [moved(s, shape), s.add("indices", picked, s.flag("`indices` is a constant"))]
    s.emit(inputs, [count if at == axis % len(shape) else n for at, n in enumerate(shape)], table="Gather", axis=axis)


def repeat(s: TfliteSketch) -> None:
    shape = s.shape(RANKS, 200)
    if s.op == "BROADCAST_TO":
        s.emit([moved(s, s.broadcast("X", shape) or [1]), s.integers("shape", shape)], shape)
    else:
        times = [s.pick(f"multiples[{at}]", [1, 2, 3]) for at in range(len(shape))]
        s.emit([moved(s, shape), s.integers("multiples", times)], np.multiply(shape, times).tolist())


def reverse(s: TfliteSketch) -> None:
    s.emit([moved(s, shape := s.shape(RANKS)), s.integers("axis", [s.axis(len(shape)) % len(shape)])], shape)


def blocks(s: TfliteSketch) -> None:
    block, (n, h, w, c) = s.pick("`blockSize`", [2, 3, 4]), s.shape([4], 400)
    deep, wide = [n, h, w, c * block**2], [n, h * block, w * block, c]
    shape, result = (deep, wide) if s.op == "DEPTH_TO_SPACE" else (wide, deep)
    s.emit([moved(s, shape)], result, table=s.op.title().replace("_", ""), blockSize=block)


def select(s: TfliteSketch) -> None:
    s.data(has_nan=True)
    a, b = s.pair(RANKS)
    result = np.broadcast_shapes(a, b)
    s.emit(
        [s.input("condition", s.broadcast("condition", result), dtype=bool), s.input("A", a), s.operand("B", b)], result
    )


def resize(s: TfliteSketch) -> None:
    s.data(values.MILD)
    x = s.input("X", shape := s.shape([4], 400))
    factors = s.per_axis("quarters", 2, [8, 8, 12, 16, 2, 6, 4])
    sizes = [max(size * factor // 4, 1) for size, factor in zip(shape[1:3], factors, strict=True)]
    centres = s.pick("the positions", ["asymmetric", "halfPixelCenters", "alignCorners"])
    options = {name: name == centres for name in ("halfPixelCenters", "alignCorners")}
    result, table = [shape[0], *sizes, shape[3]], s.op.title().replace("_", "")
    s.emit([x, s.integers("size", sizes)], result, op=s.op, table=table, dtypes=(), **options)


_ALL = f"float32 int32 int64 {QDQ}"
SUBJECTS = [
    *builtins("TRANSPOSE:Transpose", transpose, _ALL, 2),
    *builtins("RESHAPE:Reshape", reshape, _ALL),
    *builtins("CONCATENATION:Concat", concatenation, _ALL, 2),
    *builtins("SPLIT:Split", split, _ALL),
    *builtins("PACK UNPACK", pack, f"float32 int32 {QDQ}"),
    *builtins("STRIDED_SLICE:Slice", strided_slice, _ALL, 3),
    *builtins("SLICE:Slice", plain_slice, _ALL),
    *builtins("PAD:Pad PADV2:Pad MIRROR_PAD:Pad", pad, _ALL),
    *builtins("GATHER:Gather", gather, _ALL),
    *builtins("TILE:Tile BROADCAST_TO:Expand", repeat, _ALL),
    *builtins("REVERSE_V2", reverse, _ALL),
    *builtins("DEPTH_TO_SPACE:DepthToSpace SPACE_TO_DEPTH:SpaceToDepth", blocks, _ALL),
    *builtins("SELECT_V2:Where", select, _ALL),
    *builtins("RESIZE_BILINEAR:Resize RESIZE_NEAREST_NEIGHBOR:Resize", resize, f"float32 {QDQ}", 2),
]
