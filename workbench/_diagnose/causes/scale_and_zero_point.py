"""A wrong factor, and a wrong zero point."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
from onnx import NodeProto

from ..._core.attention_masks import mask_level
from ..._core.thresholds import SCALE_ERROR, VALUES_PER_PARAMETER
from ..._model import ops
from ..._model.quant_params import limits
from .bias_activation_layout import BIAS
from .fault_injector import Guess, Lab

ZERO_POINTS = {"QuantizeLinear": (2,), "DequantizeLinear": (2,), "MatMulInteger": (2, 3), "ConvInteger": (2, 3)}
SUMS = ops.named("CumSum ReduceSum ReduceMean ReduceL1 ReduceL2 ReduceSumSquare GlobalAveragePool AveragePool")


def scale(lab: Lab) -> Iterator[Guess]:
    least = max(SCALE_ERROR, _drift(lab))
    for node, what, bias in _products(lab):
        replay = partial(_scaled, lab, node, bias)
        for factor in lab.fit(replay, 1, -0.25):
            if abs(factor - 1) >= least and abs(factor) > SCALE_ERROR**2:
                exact = np.array(f"{factor:.3g}", np.float64)  # integers demand the very factor
                yield from ((f"{what} is multiplied by {f:.5g}{lab.of(node)}", replay(f)) for f in (exact, factor))


def scale_by_channel(lab: Lab) -> Iterator[Guess]:
    shape, drift = lab.actual.shape, _drift(lab)
    for node, what, bias in _products(lab):
        replay = partial(_scaled, lab, node, bias)
        for axis in sorted({1, len(shape) - 1, 0}) if len(shape) > 1 and lab.output(node).shape == shape else ():
            for factors in lab.fit(replay, 1, -0.25, axis) if shape[axis] > 1 else ():
                off = np.flatnonzero(abs(factors - 1) >= SCALE_ERROR)
                alive = off.size and np.median(abs(factors.flat[off])) > 10 * SCALE_ERROR  # a dead channel has none
                if alive and abs(factors - 1).max() >= drift:
                    low, high = factors.flat[off].min(), factors.flat[off].max()
                    how = (
                        f"by {low:.4g} at index {off[0]}" if off.size == 1 else f"by {low:.4g} to {high:.4g}, by index"
                    )
                    yield f"{what} is multiplied {how} of axis {axis}{lab.of(node)}", replay(factors)


def zero_point(lab: Lab) -> Iterator[Guess]:
    if lab.expected.dtype in (np.int8, np.uint8) and lab.in_steps:
        other = "uint8" if lab.expected.dtype == np.int8 else "int8"
        flipped = (lab.expected.view(np.uint8) ^ np.uint8(128)).view(lab.expected.dtype)
        yield f"it holds {other} codes, whose zero point is 128 away", np.asarray(flipped)
    for node in reversed(lab.nodes(*ZERO_POINTS)):
        for position in ZERO_POINTS[node.op_type]:
            yield from _other_zero_points(lab, node, position)
    if lab.in_steps and np.count_nonzero(lab.wrong) >= VALUES_PER_PARAMETER:
        shift = int(np.median((lab.actual.astype(np.int32) - lab.expected.astype(np.int32))[lab.wrong]))
        clamped = lab.setting(lab.suspect.name, lab.expected.astype(np.float32) + shift)  # after any folded Relu
        if _is_plausible(lab.cpu.grids.mean_zero(lab.suspect.name) + shift, lab.expected.dtype):
            yield f"the zero point of the output is off by {shift}", clamped


def _other_zero_points(lab: Lab, node: NodeProto, position: int) -> Iterator[Guess]:
    """For the node's input at `position`, which is the zero point of the one two before it, or of its output."""
    if node.op_type == "QuantizeLinear":
        codes, which = lab.output(node), "the output"
    else:
        codes = lab.input(node, position - 2)
        which = "the input" if node.input[position - 2] in lab.variables else "the weights"
    if codes.dtype.kind not in "iu" or codes.itemsize > 2:
        return
    if (zero := lab.input(node, position)) is None:
        zero = np.zeros(lab.input(node, 1).shape if "Linear" in node.op_type else (), codes.dtype)
    subject, replay = f"the zero point of {which}{lab.of(node)}", partial(_shifted, lab, node, position, zero)
    if zero.any():
        yield f"{subject} is taken as 0", lab.running(node, {position: np.zeros_like(zero)})
    inward = 1 if zero.mean() < sum(limits(zero.dtype)) / 2 else -1
    fits = (shift for step in (1, 8) for shift in lab.fit(replay, 0, inward * step))
    fitted = [int(np.rint(shift)) for shift in fits if _is_plausible(zero.mean() + shift, zero.dtype)]
    low, high = limits(zero.dtype)
    for shift in filter(None, dict.fromkeys([1, -1, 128 * inward, *fitted])):
        held = zero.size == 1 and low <= int(zero.item()) + shift <= high
        taken = f"taken as {int(zero.item()) + shift}, not {zero.item()}" if held else f"off by {shift}"
        yield f"{subject} is {taken}", replay(shift)


def _is_plausible(zero: float, dtype: np.dtype) -> bool:
    """A mix-up of signed and unsigned codes takes a zero point beyond its type by half the range at most."""
    low, high = limits(dtype)
    return abs(zero - (low + high) / 2) <= high - low + 1


def _drift(lab: Lab) -> float:
    """How far rounding may carry a running sum. Its errors stay in all later sums, and so pass for a factor."""
    precision = lab.suspect.trial.precision
    terms = max((_terms(lab, node) for node in lab.nodes(*SUMS)), default=0)
    return min(math.sqrt(terms), precision.band.fault) * precision.ulp


def _terms(lab: Lab, node: NodeProto) -> int:
    if node.op_type == "CumSum":
        return lab.input(node, 0).shape[lab.input(node, 1).item()]
    if node.op_type == "AveragePool":
        return math.prod(ops.attribute(node, "kernel_shape"))
    return lab.input(node, 0).size // max(lab.output(node).size, 1)


def _products(lab: Lab) -> Iterator[tuple[NodeProto, str, np.ndarray | int]]:
    """Where a factor may get in, and what it leaves alone. Any few values are some multiple of others."""
    if np.unique(lab.expected.ravel()[:: lab.expected.size // 65536 + 1]).size < VALUES_PER_PARAMETER:
        return
    for node in reversed(lab.nodes()):
        if node.op_type in ops.HEAVY or node.op_type not in ops.EXACT or node is lab.nodes()[-1]:
            yield node, "the right result", 0
        if node.op_type in ops.CONTRACTIONS and lab.input(node, BIAS.get(node.op_type, 2)) is not None:
            bias = lab.step(node, {1: np.zeros_like(lab.input(node, 1))})
            yield from ((node, "the product, before its bias,", np.asarray(value)) for value in bias.values())


def _scaled(lab: Lab, node: NodeProto, bias: np.ndarray | int, factor: np.ndarray) -> np.ndarray | None:
    result = lab.output(node)
    grid = None if result.dtype.kind not in "iu" else lab.cpu.grids.written(node.output[0])
    fixed = float(grid.zero.item()) if grid and grid.per_tensor else bias
    scaled = fixed + (result.astype(np.float64) - fixed) * factor
    return lab.setting(node.output[0], np.where(result < mask_level(result), result, scaled))


def _shifted(lab: Lab, node: NodeProto, position: int, zero: np.ndarray, shift: float) -> np.ndarray | None:
    """A device's zero point need not fit the codes' type, so quantizers get the shift in real terms."""
    steps = np.rint(shift)
    if "Linear" in node.op_type and lab.input(node, 1).size == 1:
        offset = steps * lab.input(node, 1).astype(np.float64).item()
        if node.op_type == "DequantizeLinear":
            return lab.setting(node.output[0], lab.output(node) - offset)
        return lab.running(node, {0: (lab.input(node, 0) + offset).astype(lab.input(node, 0).dtype)})
    return lab.running(node, {position: np.clip(zero + steps, *limits(zero.dtype)).astype(zero.dtype)})
