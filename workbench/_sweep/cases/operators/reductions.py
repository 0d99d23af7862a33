"""Operators that work along axes: reductions, searches, softmax and the norms."""

import math

import numpy as np

from .. import values
from ..onnx_sketch import CONTRIB, FLOAT_TYPES, OnnxSketch, operators
from ..specimen import OVERFLOW
from .elementwise import HALF_AND_SINGLE

TIES = (values.NORMAL, values.TIED, values.TIED, values.NEGATIVE, values.LARGE, values.NONFINITE)
CHOOSING = ("ArgMax", "ArgMin", "Hardmax")
IGNORED_LABELS = "a mean may or may not count the ignored labels"
# A product of more values leaves the range of its type.
MOST_FACTORS = 8


def reduction(s: OnnxSketch) -> None:
    shape = s.shape(room=MOST_FACTORS**2) if s.op == "ReduceProd" else s.shape()
    axes = None if s.flag("`axes` is left out", 5) else s.axes(len(shape))
    terms = math.prod(shape if axes is None else [shape[axis] for axis in axes])
    s.notes["the number of values in one result"] = terms
    s.notes["the last axis is reduced"] = axes is None or -1 in axes or len(shape) - 1 in axes
    s.notes["the number of reduced axes"] = len(axes or shape)
    if s.op == "ReduceProd":
        s.data((values.NORMAL, values.TIED), power=terms)
    elif s.op not in ("ReduceMin", "ReduceMax"):
        s.data(terms=terms, power=1 + (s.op == "ReduceSumSquare"))
    x = s.input("X", shape, values.positive if s.op == "ReduceLogSum" else None)
    if s.op == "ReduceProd" and s.is_float and terms > MOST_FACTORS:
        s.tensors[x] = np.asarray(np.copysign(1 + np.tanh(s.tensors[x]) / 8, s.tensors[x]), s.dtype)
    s.leave_open(OVERFLOW, s.op == "ReduceL1" and not s.is_float and s.data() == values.LIMITS)
    s.with_axes(s.op, x, axes, noop_with_empty_axes=s.attribute("noop_with_empty_axes", [0, 1]), **s.free_attributes())


def note_ties(s: OnnxSketch, x: str, axis: int, count: int, is_largest: bool) -> None:
    """Note whether one of the `count` values that an operator chooses along the axis is equal to another."""
    lines = np.sort(np.moveaxis(s.tensors[x], axis, 0), 0)
    first = (lines[::-1] if is_largest else lines)[: count + 1]
    s.notes["a chosen value is tied with another"] = bool((first[1:] == first[:-1]).any())


def along_axis(s: OnnxSketch) -> None:
    s.data(TIES if s.op in CHOOSING else values.FLOATS)
    x = s.input("X", shape := s.shape(), values.divisors if s.op == "LpNormalization" else None)
    if s.op == "Softmax" and s.type != "qdq" and s.flag("some values are -inf", 6):
        hidden = np.indices(shape).min(0) > 0  # so that each line keeps a finite value
        s.tensors[x][hidden & (s.rng("mask").random(shape) < 0.5)] = -np.inf
    axis = None if len(shape) > 1 and s.flag("`axis` is left out", 6) else s.axis(len(shape))
    if s.op in CHOOSING:
        note_ties(s, x, axis if axis is not None else -1 if s.op == "Hardmax" else 0, 1, is_largest=s.op != "ArgMin")
    s.apply(x, axis=axis, p=s.attribute("p", [1, 2]))


def cumulative(s: OnnxSketch) -> None:
    axis = s.axis(len(shape := s.shape()))
    s.data(terms=shape[axis])
    s.apply(s.input("X", shape), s.parameter("axis", axis, s.pick("the type of `axis`", ["int64", "int32"])))


def top_k(s: OnnxSketch) -> None:
    s.data(TIES)
    axis = s.axis(len(shape := s.shape()))
    x, count = s.input("X", shape), s.size("`K`", shape[axis])
    note_ties(s, x, axis, count, is_largest=s.free_attributes()["largest"] != 0)
    s.apply(x, s.parameter("K", [count]), axis=axis, outputs=2)


def layer_norm(s: OnnxSketch) -> None:
    axis = s.axis(len(shape := s.shape()))
    s.notes["the number of values in one norm"] = math.prod(shape[axis:])
    inputs = [s.input("X", shape), s.weights("Scale", shape[axis:])]
    inputs += [s.weights("B", shape[axis:])] if s.has("B") and s.given("B") else []
    has_moments = s.has("B") and s.type == "float32" and s.flag("the mean and the deviation are outputs", 6)
    s.apply(*inputs, axis=axis, outputs=3 if has_moments else 1)


def channel_norm(s: OnnxSketch) -> None:
    shape, attributes = s.shape((4, 4, 3, 5, *[2] * (s.op == "BatchNormalization"))), {}
    if s.op == "GroupNormalization":
        attributes["num_groups"] = s.pick("`num_groups`", [1, 2, 3, 4])
        shape[1] *= attributes["num_groups"]
    s.notes["the number of channels"] = shape[1]
    inputs = [s.input("X", shape), s.weights("scale", shape[1:2]), s.weights("B", shape[1:2])]
    if s.op == "BatchNormalization":
        inputs += [s.weights("mean", shape[1:2]), s.weights("var", shape[1:2], domain=values.positive)]
    s.apply(*inputs, outputs=1, **attributes)


def local_norm(s: OnnxSketch) -> None:
    s.data(values.MILD)
    s.apply(s.input("X", s.shape([4], 1000)), size=s.pick("`size`", [1, 3, 5, 7]))


def mean_variance(s: OnnxSketch) -> None:
    s.data((values.NORMAL, values.LARGE))
    axes = s.pick("`axes`", [(0, 2, 3), (2, 3), (1, 2, 3), (0, 1, 2, 3)])
    s.apply(s.input("X", s.shape([4], least=3)), axes=axes)


def skip_norm(s: OnnxSketch) -> None:
    x = s.input("X", shape := s.shape([3]))
    inputs = [x, s.input("skip", shape), s.weights("gamma", shape[-1:])]
    for name in ("bias",) if "Simplified" in s.op else ("beta", "bias"):
        inputs.append(s.weights(name, shape[-1:]) if s.given(name) else "")
    s.apply(*inputs, epsilon=s.pick("`epsilon`", [2.0**-17, 2.0**-10, 0.125]))


def loss(s: OnnxSketch) -> None:
    s.data(values.MILD)
    x = s.input("X", shape := s.shape((2, 3, 4), 1000, least=2))
    labels = s.rng("target").integers(shape[1], size=[shape[0], *shape[2:]])
    labels.flat[0] = 0  # so that not all are ignored
    weights = s.weights("weight", shape[1:2], domain=values.positive) if s.given("weight") else ""
    reduce, ignored = s.attribute("reduction", ["none", "sum", "mean"]), s.attribute("ignore_index", [1])
    s.leave_open(IGNORED_LABELS, reduce in (None, "mean") and (labels == ignored).any())
    s.apply(x, s.add("target", labels), weights, reduction=reduce, ignore_index=ignored)


_SKIPS = f"{CONTRIB}.SkipLayerNormalization {CONTRIB}.SkipSimplifiedLayerNormalization"
SUBJECTS = [
    *operators("ReduceSum ReduceMax ReduceMin", reduction, 3, qdq=True),
    *operators("ReduceMean", reduction, 3, FLOAT_TYPES, qdq=True),
    *operators("ReduceL1 ReduceSumSquare ReduceProd", reduction, 2),
    *operators("ReduceL2 ReduceLogSum ReduceLogSumExp", reduction, 2, FLOAT_TYPES),
    *operators("ArgMax ArgMin", along_axis, 3),
    *operators("Softmax LogSoftmax", along_axis, 3, qdq=True),
    *operators("Hardmax LpNormalization", along_axis, 2),
    *operators("CumSum", cumulative, 2),
    *operators("TopK", top_k, 3),
    *operators("LayerNormalization RMSNormalization", layer_norm, 3, qdq=True),
    *operators("BatchNormalization InstanceNormalization GroupNormalization", channel_norm, 2),
    *operators("LRN", local_norm),
    *operators("MeanVarianceNormalization", mean_variance, types=["float32"]),
    *operators(_SKIPS, skip_norm, types=HALF_AND_SINGLE),
    *operators("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", loss),
]
