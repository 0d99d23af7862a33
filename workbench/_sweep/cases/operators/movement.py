"""Operators that move values, or make them from sizes."""

import math

import numpy as np
from onnx import numpy_helper

from .. import values
from ..onnx_sketch import OnnxSketch, operators
from ..sketch import ROOM, CaseSketch

FAR = 2**63 - 1


def moved(s: CaseSketch, shape: list[int], name: str = "X") -> str:
    """Add the input of an operator whose result does not depend on the kind of its values."""
    s.data([values.NORMAL] * 5 + [values.NONFINITE], has_nan=True)
    return s.input(name, shape)


def transpose(s: OnnxSketch) -> None:
    x = moved(s, shape := s.shape((2, 3, 3, 4, 4, 4, 5, 6, 1)))
    s.apply(x, perm=None if s.flag("`perm` is left out", 8) else s.permutation(len(shape)))


def reshape(s: OnnxSketch) -> None:
    x = moved(s, shape := s.shape())
    target = [shape[axis] for axis in s.permutation(len(shape), "shape")]
    if (merged := s.pick("shape[merged]", range(len(shape)))) > 0:
        target[merged - 1 : merged + 1] = [target[merged - 1] * target[merged]]
    target += [1] * s.flag("shape[longer]", 4)
    if s.flag("a size is -1"):
        target[-1] = -1
    if target[0] == shape[0] and s.flag("a size is 0"):
        target[0] = 0
    s.apply(x, s.parameter("shape", target))


def flatten(s: OnnxSketch) -> None:
    x = moved(s, shape := s.shape())
    s.apply(x, axis=s.pick("`axis`", [None, *range(-len(shape), len(shape) + 1)]))


def squeeze(s: OnnxSketch) -> None:
    axes = s.axes(len(shape := s.shape((3, 2, 4, 5))))
    ones = {axis % len(shape) for axis in axes}
    if s.op == "Unsqueeze":
        s.with_axes(s.op, moved(s, [size for axis, size in enumerate(shape) if axis not in ones]), axes)
    else:
        x = moved(s, [1 if axis in ones else size for axis, size in enumerate(shape)])
        s.with_axes(s.op, x, None if s.flag("`axes` is left out", 5) else axes)


def concat(s: OnnxSketch) -> None:
    axis = s.axis(len(shape := s.shape(room=ROOM // 2)))
    inputs = [moved(s, shape, "A")]
    for name in "BCDE"[: s.pick("the number of inputs", [2, 2, 1, 3, 3, 5]) - 1]:
        other = list(shape)
        if s.flag("the inputs are of unequal sizes"):
            other[axis] = s.size(f"size[{name}]", max(2 * shape[axis], 3))
        inputs.append(s.operand(name, other))
    s.apply(*inputs, axis=axis)


def split(s: OnnxSketch) -> None:
    axis, count = s.axis(len(shape := s.shape(room=ROOM // 3))), s.pick("the number of outputs", [2, 3, 4, 1])
    if s.given("split"):
        parts = [shape[axis], *(s.size(f"split[{at}]", 9) for at in range(1, count))]
        shape[axis] = sum(parts)
        if s.is_attribute("split"):
            return s.apply(moved(s, shape), axis=axis, split=parts, outputs=count)
        return s.apply(moved(s, shape), s.parameter("split", parts), axis=axis, outputs=count)
    has_count = s.has("num_outputs")
    shape[axis] = shape[axis] * count - (has_count and shape[axis] > 1 and s.flag("the last part is shorter"))
    s.apply(moved(s, shape), axis=axis, num_outputs=count if has_count else None, outputs=count)


def slice_ranges(s: CaseSketch, sizes: list[int], name: str = "") -> tuple[list[int], ...]:
    """Choose the starts, the ends and the steps of a slice that is not empty."""
    found = []
    for at, size in enumerate(sizes):
        step = s.pick(f"steps{name}[{at}]", [1, 1, 1, 2, 3, -1, -2])
        low = min(s.pick(f"starts{name}[{at}]", [0, 1, 2, 5]), size - 1)
        high = max(size - 1 - s.pick(f"ends{name}[{at}]", [0, 1, 3]), low)
        start, end = (low, high + 1) if step > 0 else (high, low - 1)
        start -= size * s.flag(f"starts{name}[negative]", 3)
        if end in (-1, size):
            end = (FAR if step > 0 else -FAR) if s.flag(f"ends{name}[far]") else size if step > 0 else -size - 1
        elif s.flag(f"ends{name}[negative]", 3):
            end -= size
        found.append((start, end, step))
    return tuple(map(list, zip(*found, strict=True)))


def slicing(s: OnnxSketch) -> None:
    x = moved(s, shape := s.shape())
    axes = None if s.flag("`axes` is left out", 5) else s.axes(len(shape))
    starts, ends, steps = slice_ranges(s, shape if axes is None else [shape[axis] for axis in axes])
    s.notes |= {"`steps`": tuple(steps), "an end is the limit of int64": max(map(abs, ends)) == FAR}
    operands = {"starts": starts, "ends": ends, "axes": axes, "steps": steps if set(steps) != {1} else None}
    s.apply(x, *(s.parameter(name, value) for name, value in operands.items()))


def indices(s: CaseSketch, chosen: np.ndarray, sizes: object, may_be_short: bool = True) -> str:
    """Add these indices, perhaps counted from the end."""
    if s.flag("some indices are negative", 3):
        is_negative = s.rng("signs").random(chosen.shape) < 0.5
        is_negative.flat[:1] = True
        chosen = chosen - np.where(is_negative, np.array(sizes), 0)
    dtype = s.pick("the type of `indices`", ["int64", "int32"]) if may_be_short else "int64"
    return s.add("indices", np.asarray(chosen).astype(dtype), s.flag("`indices` is a constant"))


def gather(s: OnnxSketch) -> None:
    axis = s.axis(len(shape := s.shape(room=ROOM // 4)))
    count = [s.size(f"indices[{at}]", 9) for at in range(s.pick("the rank of `indices`", [1, 0, 2]))]
    s.apply(moved(s, shape), indices(s, np.array(s.rng("i").integers(shape[axis], size=count)), shape[axis]), axis=axis)


def _reduction(s: OnnxSketch, terms: int) -> str | None:
    """Choose how a scatter combines its updates, and the kind of data that this allows."""
    reduction = s.attribute("reduction", ["add", "mul", *["max", "min"] * (s.opset > 17)] if s.type != "bool" else [])
    s.data(values.MILD, terms=terms + 1 if reduction == "add" else 1, power=terms + 1 if reduction == "mul" else 1)
    return reduction


def elements(s: OnnxSketch) -> None:
    axis = s.axis(len(shape := s.shape(room=1000)))
    picked = s.rng("i").random(shape).argsort(axis)
    count = s.size("the number of indices along `axis`", shape[axis])
    picked = picked.take(range(count), axis)
    if len(shape) > 1 and s.flag("`indices` is smaller along another axis", 4):
        picked = picked.take([0], (axis + 1) % len(shape))
    if s.op == "GatherElements":
        return s.apply(moved(s, shape), indices(s, picked, shape[axis]), axis=axis)
    if (reduction := _reduction(s, 2)) and count > 1 and s.flag("some indices are repeated"):
        picked //= 2
    inputs = s.input("X", shape), indices(s, picked, shape[axis]), s.operand("updates", picked.shape)
    s.apply(*inputs, axis=axis, reduction=reduction)


def by_tuples(s: OnnxSketch) -> None:
    shape = s.shape(room=1000)
    skipped = min(s.attribute("batch_dims", [1, 2]) or 0, len(shape) - 1)
    sizes = shape[skipped : skipped + s.pick("the length of an index", range(1, len(shape) - skipped + 1))]
    count = s.size("the number of indices", min(math.prod(sizes), 20))
    flat = s.rng("i").random([*shape[:skipped], math.prod(sizes)]).argsort(-1)[..., :count]
    if s.op == "GatherND":
        picked = indices(s, np.stack(np.unravel_index(flat, sizes), -1), sizes, False)
        return s.apply(moved(s, shape), picked, batch_dims=skipped or None)
    if (reduction := _reduction(s, 2)) and count > 1 and s.flag("some indices are repeated"):
        flat //= 2
    x, picked = s.input("X", shape), indices(s, np.stack(np.unravel_index(flat, sizes), -1), sizes, False)
    s.apply(x, picked, s.operand("updates", [count, *shape[len(sizes) :]]), reduction=reduction)


def expand(s: OnnxSketch) -> None:
    shape = s.shape()
    x = moved(s, s.broadcast("X", shape))
    s.apply(x, s.parameter("shape", (s.broadcast("shape", shape) or [1]) if s.flag("shape[broadcast]", 3) else shape))


def tile(s: OnnxSketch) -> None:
    x = moved(s, shape := s.shape(room=200))
    s.apply(x, s.parameter("repeats", [s.pick(f"repeats[{at}]", [1, 1, 2, 3]) for at in range(-len(shape), 0)]))


def pad(s: OnnxSketch) -> None:
    x = moved(s, shape := s.shape((2, 1, 3, 4, 4), 500))
    mode = s.attribute("mode", ["constant", "reflect", "edge", *["wrap"] * (s.opset > 18)])
    axes = s.axes(len(shape)) if s.has("axes") and s.given("axes", 3) else None
    is_constant, pads = mode in (None, "constant"), []
    for side in ("start", "end"):
        for axis in axes or range(-len(shape), 0):
            amount = s.pick(f"pads[{side} {axis}]", [0, 0, 1, 2, 3, *[-1] * (is_constant and shape[axis] > 2)])
            pads.append(amount if is_constant or mode == "edge" else min(amount, shape[axis] - 1))
    value = 3 if is_constant and s.given("constant_value") else None
    operands = s.parameter("pads", pads), s.parameter("constant_value", value, s.dtype), s.parameter("axes", axes)
    s.apply(x, *operands, mode=mode)


def blocks(s: OnnxSketch) -> None:
    block, (n, c, h, w) = s.pick("`blocksize`", [2, 3, 4, 1]), s.shape([4], 500)
    shape = [n, c * block**2, h, w] if s.op == "DepthToSpace" else [n, c, h * block, w * block]
    s.apply(moved(s, shape), blocksize=block, mode=s.attribute("mode", ["DCR", "CRD"]))


def triangle(s: OnnxSketch) -> None:
    x = moved(s, s.shape((2, 3, 4)))
    s.apply(x, s.parameter("k", s.pick("`k`", [None, 0, 1, -1, 3, -4, 100])))


def reverse_sequence(s: OnnxSketch) -> None:
    x, batch = moved(s, shape := s.shape((2, 3, 4))), s.pick("`batch_axis`", [1, 0])
    lengths = s.rng("lengths").integers(1, shape[1 - batch] + 1, shape[batch])
    s.apply(x, s.parameter("sequence_lens", lengths), batch_axis=batch, time_axis=1 - batch)


def crop_or_pad(s: OnnxSketch) -> None:
    axes = s.axes(len(shape := s.shape((2, 3, 4), 500)))
    sizes = [max(shape[axis] + s.pick(f"shape[{axis}]", [0, 1, -1, 2, -3]), 1) for axis in axes]
    s.apply(moved(s, shape), s.parameter("shape", sizes), axes=axes)


def compress(s: OnnxSketch) -> None:
    x = moved(s, shape := s.shape())
    axis = s.axis(len(shape)) if s.given("axis") else None
    keep = s.rng("condition").random(math.prod(shape) if axis is None else shape[axis]) < 0.5
    keep[0] = True
    s.apply(x, s.parameter("condition", keep, bool), axis=axis)


def one_hot(s: OnnxSketch) -> None:
    depth, shape = s.size("`depth`", 33), s.shape((1, 2, 3), 100)
    x = indices(s, s.rng("i").integers(depth, size=shape), depth)
    s.constants.discard(x)
    s.apply(x, s.parameter("depth", depth), s.parameter("values", [0, 1], s.dtype), axis=s.axis(len(shape) + 1))


def by_value(s: OnnxSketch) -> None:
    s.data([values.TIED])
    s.tensors[s.input("X", s.shape(room=500))].flat[0] = 1
    s.apply("X", outputs=4 if s.op == "Unique" and s.flag("the indices and counts are outputs") else 1)


def sizes(s: OnnxSketch) -> None:
    x = moved(s, s.shape((2, 3, 4) if s.op != "EyeLike" else [2], 500))
    s.apply(x, start=s.attribute("start", [1, -1, -9]), end=s.attribute("end", [9]), k=s.attribute("k", [1, -2]))


def counting(s: OnnxSketch) -> None:
    start, delta = s.pick("`start`", [0, 3, -7]), s.pick("`delta`", [1, 2, -1, -3, *[0.25] * s.is_float])
    limit = start + delta * s.size("the number of values", 300) + s.flag("`limit` is between two values") * (delta > 1)
    first = s.add("start", np.array(start, s.dtype))
    s.apply(first, s.parameter("limit", limit, s.dtype), s.parameter("delta", delta, s.dtype))


def filling(s: OnnxSketch) -> None:
    value = numpy_helper.from_array(np.array([3], s.pick("the type of `value`", ["float32", "int32", "bool"])))
    s.apply(s.add("shape", np.array(s.shape(), np.int64)), value=value)


SUBJECTS = [
    *operators("Transpose", transpose, 3, qdq=True),
    *operators("Reshape", reshape, qdq=True),
    *operators("Flatten", flatten, qdq=True),
    *operators("Squeeze Unsqueeze", squeeze, qdq=True),
    *operators("Concat", concat, 3, qdq=True),
    *operators("Split", split, 2, qdq=True),
    *operators("Slice", slicing, 4, qdq=True),
    *operators("Gather", gather, 3, qdq=True),
    *operators("GatherElements ScatterElements", elements, 2),
    *operators("GatherND ScatterND", by_tuples, 2),
    *operators("Expand", expand, 2),
    *operators("Tile", tile, 2),
    *operators("Pad", pad, 4, qdq=True),
    *operators("DepthToSpace SpaceToDepth", blocks, qdq=True),
    *operators("Trilu", triangle),
    *operators("ReverseSequence", reverse_sequence),
    *operators("CenterCropPad", crop_or_pad),
    *operators("Compress", compress),
    *operators("OneHot", one_hot, types=("float32", "float16", "int32", "int64"), operand=2),
    *operators("NonZero Unique", by_value),
    *operators("Shape Size EyeLike", sizes, types=("float32", "int32", "int64")),
    *operators("Range", counting),
    *operators("ConstantOfShape", filling),
]
