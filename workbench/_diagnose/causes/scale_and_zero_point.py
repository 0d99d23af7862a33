"""Causes in which a result has a wrong factor or a wrong zero point."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
from onnx import NodeProto

from ..._core.attention_masks import mask_level
from ..._core.thresholds import SCALE_ERROR, VALUES_PER_PARAMETER
from ..._model import op_traits, ops
from ..._model.quant_params import integer_range
from .fault_injector import Candidate, FaultInjector

# A factor up to the first number counts as zero, and not as a scale. For a factor per channel, the median must exceed
# the second: a channel of zeros has no factor.
MIN_FACTOR, MIN_CHANNEL_FACTOR = SCALE_ERROR**2, 10 * SCALE_ERROR
# A factor needs several different values in the output. They are counted among about this many.
FACTOR_SAMPLE_SIZE = 65536
# A fit measures a slope by moving its parameter by a step. Where there are several steps, each gets a fit.
FACTOR_FIT_STEP, ZERO_POINT_FIT_STEPS = -0.25, (1, 8)


def scale(injector: FaultInjector) -> Iterator[Candidate]:
    """Yield candidates in which a result is multiplied by one fitted factor."""
    least = max(SCALE_ERROR, _drift(injector))
    for node, what, bias in _products(injector):
        replay = partial(_scaled, injector, node, bias)
        for factor in injector.fit(replay, 1, FACTOR_FIT_STEP):
            if abs(factor - 1) >= least and abs(factor) > MIN_FACTOR:
                exact = np.array(f"{factor:.3g}", np.float64)  # an integer output needs the exact factor
                for tried in (exact, factor):
                    yield f"{what} is multiplied by {tried:.5g}{injector.location_text(node)}", replay(tried)


def scale_by_channel(injector: FaultInjector) -> Iterator[Candidate]:
    """Yield candidates in which each index along one axis has a fitted factor of its own."""
    shape, drift = injector.actual.shape, _drift(injector)
    for node, what, bias in _products(injector):
        replay = partial(_scaled, injector, node, bias)
        for axis in sorted({1, len(shape) - 1, 0}) if len(shape) > 1 and injector.output(node).shape == shape else ():
            for factors in injector.fit(replay, 1, FACTOR_FIT_STEP, axis) if shape[axis] > 1 else ():
                off = np.flatnonzero(abs(factors - 1) >= SCALE_ERROR)
                alive = off.size and np.median(abs(factors.flat[off])) > MIN_CHANNEL_FACTOR
                if alive and abs(factors - 1).max() >= drift:
                    low, high = factors.flat[off].min(), factors.flat[off].max()
                    how = f"by {low:.4g}" + (f" at index {off[0]}" if off.size == 1 else f" to {high:.4g}, by index")
                    yield f"{what} is multiplied {how} of axis {axis}{injector.location_text(node)}", replay(factors)


def zero_point(injector: FaultInjector) -> Iterator[Candidate]:
    """Yield candidates in which an input, the weights or the output has another zero point."""
    if injector.expected.dtype in (np.int8, np.uint8) and injector.in_steps:
        other = "uint8" if injector.expected.dtype == np.int8 else "int8"
        flipped = (injector.expected.view(np.uint8) ^ np.uint8(128)).view(injector.expected.dtype)
        yield f"it holds {other} codes, whose zero point is 128 away", np.asarray(flipped)
    for node in reversed(injector.nodes(*op_traits.ZERO_POINTS)):
        for position in op_traits.ZERO_POINTS[node.op_type]:
            yield from _other_zero_points(injector, node, position)
    if injector.in_steps and np.count_nonzero(injector.wrong) >= VALUES_PER_PARAMETER:
        shift = int(np.median((injector.actual.astype(np.int32) - injector.expected.astype(np.int32))[injector.wrong]))
        # The shift comes after any Relu that is folded into the quantizer.
        clamped = injector.with_tensor(injector.mismatch.name, injector.expected.astype(np.float32) + shift)
        if _is_plausible(injector.cpu.quant_params.mean_zero(injector.mismatch.name) + shift, injector.expected.dtype):
            yield f"the zero point of the output is off by {shift}", clamped


def _other_zero_points(injector: FaultInjector, node: NodeProto, position: int) -> Iterator[Candidate]:
    """Yield candidates with another zero point in the node's input at `position`.

    That zero point belongs to the input two places before it or, in a QuantizeLinear, to the output.
    """
    if node.op_type == "QuantizeLinear":
        codes, which = injector.output(node), "the output"
    else:
        codes = injector.input(node, position - 2)
        which = "the input" if node.input[position - 2] in injector.variables else "the weights"
    if codes.dtype.kind not in "iu" or codes.itemsize > 2:
        return
    if (zero := injector.input(node, position)) is None:
        zero = np.zeros(injector.input(node, 1).shape if "Linear" in node.op_type else (), codes.dtype)
    subject = f"the zero point of {which}{injector.location_text(node)}"
    replay = partial(_shifted, injector, node, position, zero)
    if zero.any():
        yield f"{subject} is taken as 0", injector.with_node(node, {position: np.zeros_like(zero)})
    inward = 1 if zero.mean() < sum(integer_range(zero.dtype)) / 2 else -1
    fits = (shift for step in ZERO_POINT_FIT_STEPS for shift in injector.fit(replay, 0, inward * step))
    fitted = [int(np.rint(shift)) for shift in fits if _is_plausible(zero.mean() + shift, zero.dtype)]
    low, high = integer_range(zero.dtype)
    for shift in filter(None, dict.fromkeys([1, -1, 128 * inward, *fitted])):
        held = zero.size == 1 and low <= int(zero.item()) + shift <= high
        taken = f"taken as {int(zero.item()) + shift}, not {zero.item()}" if held else f"off by {shift}"
        yield f"{subject} is {taken}", replay(shift)


def _is_plausible(zero: float, dtype: np.dtype) -> bool:
    """Tell whether a device could have this zero point.

    Confusing signed and unsigned values takes a zero point beyond its type by half the range at most.
    """
    low, high = integer_range(dtype)
    return abs(zero - (low + high) / 2) <= high - low + 1


def _drift(injector: FaultInjector) -> float:
    """Return the relative error that rounding can give a running sum.

    Each error stays in all later sums, and so looks like a factor.
    """
    precision = injector.mismatch.floor.precision
    sums = injector.nodes(*op_traits.SUMS - op_traits.COMPUTE_BOUND)
    terms = max((ops.terms(node, lambda name: injector.values[name].shape) for node in sums), default=0)
    return min(math.sqrt(terms), precision.band.fault) * precision.ulp


def _products(injector: FaultInjector) -> Iterator[tuple[NodeProto, str, np.ndarray | int]]:
    """Yield each node that may have a wrong factor, words for what is multiplied, and the bias that is not.

    Nothing is yielded for an output with few different values: some factor would fit those by chance.
    """
    some = injector.expected.ravel()[:: injector.expected.size // FACTOR_SAMPLE_SIZE + 1]
    if np.unique(some).size < VALUES_PER_PARAMETER:
        return
    for node in reversed(injector.nodes()):
        op = node.op_type
        if op in op_traits.COMPUTE_BOUND or op not in op_traits.EXACT or node is injector.nodes()[-1]:
            yield node, "the right result", 0
        if op in op_traits.CONTRACTIONS and injector.input(node, op_traits.BIAS.get(op, 2)) is not None:
            bias = injector.changed_outputs(node, {1: np.zeros_like(injector.input(node, 1))})
            yield from ((node, "the product, before its bias,", np.asarray(value)) for value in bias.values())


def _scaled(injector: FaultInjector, node: NodeProto, bias: np.ndarray | int, factor: np.ndarray) -> np.ndarray | None:
    result = injector.output(node)
    grid = None if result.dtype.kind not in "iu" else injector.cpu.quant_params.written(node.output[0])
    fixed = float(grid.zero.item()) if grid and grid.per_tensor else bias
    scaled = fixed + (result.astype(np.float64) - fixed) * factor
    return injector.with_tensor(node.output[0], np.where(result < mask_level(result), result, scaled))


def _shifted(
    injector: FaultInjector, node: NodeProto, position: int, zero: np.ndarray, shift: float
) -> np.ndarray | None:
    """Return the region's output with a zero point moved by `shift`.

    A device's zero point need not fit the quantized type, so a quantizer gets the shift in real values.
    """
    steps = np.rint(shift)
    if "Linear" in node.op_type and injector.input(node, 1).size == 1:
        offset = steps * injector.input(node, 1).astype(np.float64).item()
        if node.op_type == "DequantizeLinear":
            return injector.with_tensor(node.output[0], injector.output(node) - offset)
        return injector.with_node(node, {0: (injector.input(node, 0) + offset).astype(injector.input(node, 0).dtype)})
    return injector.with_node(node, {position: np.clip(zero + steps, *integer_range(zero.dtype)).astype(zero.dtype)})
