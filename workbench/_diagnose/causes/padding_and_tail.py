"""Causes at the ends of axes: another padding, and vector loops that drop their remainder."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import islice, product
from typing import Any

import numpy as np
from onnx import NodeProto

from ..._core.values import is_float
from ..._model import op_traits, ops
from .fault_injector import Candidate, FaultInjector

# A pool's fitted padding value counts as zero if it is below the fit's step divided by this.
ZERO_FILL_DIVISOR = 100
# A vector loop that drops its remainder still computes at least this share of the elements.
MIN_VECTORIZED_SHARE = 0.5
# The fit of a padding value measures a slope with a step of this share of the largest input.
FILL_FIT_SHARE = 1 / 4
# This many ways to divide the padding between the ends of the axes are listed. The first is the right one.
MAX_PADDING_SPLITS = 64

FILLS = {"edge": "copies of the edge", "reflect": "a reflection", "symmetric": "a mirror image", "wrap": "the far side"}
WIDTHS = (4, 8, 16, 32, 64, 2)
# The sums that a vector loop may leave unfinished.
TAIL_SUMS = op_traits.SUMS - {"AveragePool", "CumSum"}


def padding(injector: FaultInjector) -> Iterator[Candidate]:
    """Yield candidates in which the padding is placed differently, or filled with other values."""
    for node in injector.nodes(*op_traits.SLIDING_WINDOW):
        before, after = window_pads(injector, node)
        where = injector.location_text(node)
        for pads in _shifted(before, after):
            words = f"it is padded by {pads}, not {before + after}{where}"
            yield words, injector.with_node(node, pads=pads, auto_pad=None)
        if node.op_type == "ConvTranspose" or not any(before + after):
            continue
        padded = partial(_padded, injector, node, [(0, 0), (0, 0), *zip(before, after, strict=True)])
        for mode, words in FILLS.items():
            yield f"the border is padded with {words}{where}", padded(mode=mode)
        if node.op_type == "MaxPool":
            yield f"the border is padded with 0, not -∞{where}", padded()
        if node.op_type == "ConvInteger":
            yield f"the border is padded with code 0, not the zero point{where}", padded()
        if not is_float(injector.input(node, 0).dtype):
            continue
        step = float(np.abs(injector.input(node, 0).astype(np.float32)).max(initial=0)) * FILL_FIT_SHARE or 1.0
        for fill in injector.fit(lambda fill, padded=padded: padded(constant_values=fill), 0, step):  # type: ignore[misc]
            # Zeros in an average are a wrong count_include_pad, which is another cause.
            if node.op_type == "Conv" or abs(fill) > step / ZERO_FILL_DIVISOR:
                yield f"the border is padded with {fill:.4g}{where}", padded(constant_values=fill)
    for node in injector.nodes("Pad"):
        for mode in ("constant", "edge", "reflect", "wrap"):
            yield f"it pads as with mode={mode!r}{injector.location_text(node)}", injector.with_node(node, mode=mode)
        if (pads := injector.input(node, 1)) is not None:
            filled, where = partial(_filled, injector, node), injector.location_text(node)
            swapped = np.roll(pads, len(pads) // 2)
            yield f"the pads before and after are swapped{where}", injector.with_node(node, {1: swapped})
            for fill in injector.fit(filled, 0, 1):
                yield f"it pads with {fill:.4g}{where}", filled(fill)


def tail(injector: FaultInjector) -> Iterator[Candidate]:
    """Yield candidates in which a vector loop skips the elements after its last whole vector."""
    if injector.has_too_few_values:
        return
    for node in injector.nodes():
        name, result, where = node.output[0], injector.output(node), injector.location_text(node)
        for what, keep in _tails(result.shape):
            yield f"{what} are left at zero{where}", injector.with_tensor(name, result * keep)
            if node.op_type in op_traits.NO_ACCUMULATION and injector.input(node, 0).shape == result.shape:
                partly = np.where(keep, result, injector.input(node, 0).astype(result.dtype))
                yield f"{what} pass through unchanged{where}", injector.with_tensor(name, partly)
        has_sums = node.op_type in op_traits.CONTRACTIONS or node.op_type in TAIL_SUMS
        for position in range(len(node.input[:2])) if has_sums else ():
            operand = injector.input(node, position)
            for what, keep in _tails(operand.shape) if position == 0 or node.op_type in op_traits.COMPUTE_BOUND else ():
                which = "the input" if node.input[position] in injector.variables else "the weights"
                words = f"the sums leave out {what} of {which}{where}"
                yield words, injector.with_node(node, {position: operand * keep})
        for what, keep in _tails(result.shape) if node.op_type == "Softmax" else ():
            kept = (result * keep).sum(ops.attribute(node, "axis", -1), keepdims=True)
            yield f"the sum leaves out {what}{where}", injector.with_tensor(name, result / kept)
    for what, keep in _tails(injector.expected.shape) if injector.actual.shape == injector.expected.shape else ():
        if np.count_nonzero(~np.broadcast_to(keep, injector.actual.shape)) > 1:
            left = injector.actual.flat[-1]
            yield f"{what} are left at {left!s}", np.where(keep, injector.expected, left)
    yield from _unwritten_end(injector)


def _unwritten_end(injector: FaultInjector) -> Iterator[Candidate]:
    """Yield a candidate whose last values are all one value, as far back as the device's are."""
    flat = injector.actual.ravel()
    count = int(np.argmax(flat[::-1] != flat[-1]))
    if injector.actual.shape == injector.expected.shape and 1 < count <= (1 - MIN_VECTORIZED_SHARE) * flat.size:
        candidate = injector.expected.copy()
        candidate.flat[-count:] = flat[-1]
        yield f"the last {count} of {flat.size:,} values are left at {flat[-1]!s}", candidate


def _tails(shape: tuple[int, ...]) -> Iterator[tuple[str, np.ndarray]]:
    """Yield words for the elements that a vector loop may skip, and a boolean array of those that it computes.

    The loop runs along one axis, or along the last axes as one.
    """
    runs = [(axis, axis + 1) for axis in reversed(range(len(shape)))]
    runs += [(axis, len(shape)) for axis in range(len(shape) - 1) if 1 < shape[axis] < math.prod(shape[axis:])]
    for start, stop in runs:
        size = math.prod(shape[start:stop])
        along = f"axis {start}" if stop == start + 1 else f"axes {start} to {stop - 1}"
        widths = {size - (size % width or width): width for width in reversed(WIDTHS)}  # or one whole vector too few
        widths.setdefault(size - 1, 1)  # or a loop that ends one too early
        for kept, width in widths.items():
            if kept >= max(width, MIN_VECTORIZED_SHARE * size):
                keep = (np.arange(size) < kept).reshape(shape[start:stop] + (1,) * (len(shape) - stop))
                why = f" (past a multiple of {width})" if width > 1 else ""
                yield f"the last {size - kept} of {size} elements along {along}{why}", keep


def window_pads(injector: FaultInjector, node: NodeProto) -> tuple[list[int], list[int]]:
    """Return the padding before and after each axis that a window slides along."""
    sizes = injector.input(node, 0).shape[2:]
    rank, auto = len(sizes), ops.attribute(node, "auto_pad", b"NOTSET")
    if not auto.startswith(b"SAME") or node.op_type == "ConvTranspose":
        pads = ops.attribute(node, "pads") or [0] * 2 * rank
        return pads[:rank], pads[rank:]
    kernel = ops.attribute(node, "kernel_shape") or injector.input(node, 1).shape[2:]
    strides, dilations = (ops.attribute(node, name) or [1] * rank for name in ("strides", "dilations"))
    axes = zip(sizes, kernel, strides, dilations, strict=True)
    totals = [max((size - 1) // s * s + (k - 1) * d + 1 - size, 0) for size, k, s, d in axes]
    halves = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return halves if auto == b"SAME_UPPER" else halves[::-1]


def _shifted(before: list[int], after: list[int]) -> Iterator[list[int]]:
    """Yield paddings with the same total on each axis, divided differently between its two ends."""
    totals = [a + b for a, b in zip(before, after, strict=True)]
    options = (dict.fromkeys((a, b, 0, a + b, (a + b) // 2)) for a, b in zip(before, after, strict=True))
    for starts in islice(product(*options), 1, MAX_PADDING_SPLITS):
        yield [*starts, *(total - start for total, start in zip(totals, starts, strict=True))]


def _padded(injector: FaultInjector, node: NodeProto, widths: list[tuple[int, int]], **how: Any) -> np.ndarray | None:
    return injector.with_node(node, {0: np.pad(injector.input(node, 0), widths, **how)}, pads=None, auto_pad=None)


def _filled(injector: FaultInjector, node: NodeProto, fill: np.ndarray) -> np.ndarray | None:
    return injector.with_node(node, {2: fill.astype(injector.output(node).dtype)}, mode=None)
