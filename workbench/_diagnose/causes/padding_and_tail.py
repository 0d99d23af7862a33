"""Faults at the ends of axes: another padding, and vector loops that drop their remainder."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import islice, product
from typing import Any

import numpy as np
from onnx import NodeProto

from ..._core.values import is_float
from ..._model import ops
from .fault_injector import Guess, Lab

WINDOWED = ("Conv", "ConvInteger", "ConvTranspose", "MaxPool", "AveragePool", "LpPool")
FILLS = {"edge": "copies of the edge", "reflect": "a reflection", "symmetric": "a mirror image", "wrap": "the far side"}
WIDTHS = (4, 8, 16, 32, 64, 2)
MOST_SHIFTS = 64
SUMS = ("ReduceSum", "ReduceMean", "ReduceL2", "ReduceSumSquare", "GlobalAveragePool", "MatMulInteger", "ConvInteger")


def padding(lab: Lab) -> Iterator[Guess]:
    for node in lab.nodes(*WINDOWED):
        before, after = _pads(lab, node)
        where = lab.of(node)
        for pads in _shifted(before, after):
            words = f"it is padded by {pads}, not {before + after}{where}"
            yield words, lab.running(node, pads=pads, auto_pad=None)
        if node.op_type == "ConvTranspose" or not any(before + after):
            continue
        padded = partial(_padded, lab, node, [(0, 0), (0, 0), *zip(before, after, strict=True)])
        for mode, words in FILLS.items():
            yield f"the border is padded with {words}{where}", padded(mode=mode)
        if node.op_type == "MaxPool":
            yield f"the border is padded with 0, not -∞{where}", padded()
        if node.op_type == "ConvInteger":
            yield f"the border is padded with code 0, not the zero point{where}", padded()
        if not is_float(lab.input(node, 0).dtype):
            continue
        step = float(np.abs(lab.input(node, 0).astype(np.float32)).max(initial=0)) / 4 or 1.0
        for fill in lab.fit(lambda fill, padded=padded: padded(constant_values=fill), 0, step):  # type: ignore[misc]
            if node.op_type == "Conv" or abs(fill) > step / 100:  # zeros in an average are count_include_pad's
                yield f"the border is padded with {fill:.4g}{where}", padded(constant_values=fill)
    for node in lab.nodes("Pad"):
        for mode in ("constant", "edge", "reflect", "wrap"):
            yield f"it pads as with mode={mode!r}{lab.of(node)}", lab.running(node, mode=mode)
        if (pads := lab.input(node, 1)) is not None:
            filled = partial(_filled, lab, node)
            yield (
                f"the pads before and after are swapped{lab.of(node)}",
                lab.running(node, {1: np.roll(pads, len(pads) // 2)}),
            )
            yield from ((f"it pads with {fill:.4g}{lab.of(node)}", filled(fill)) for fill in lab.fit(filled, 0, 1))


def tail(lab: Lab) -> Iterator[Guess]:
    if lab.is_scant:
        return
    for node in lab.nodes():
        name, result, where = node.output[0], lab.output(node), lab.of(node)
        for what, keep in _tails(result.shape):
            yield f"{what} are left at zero{where}", lab.setting(name, result * keep)
            if node.op_type in ops.ELEMENTWISE and lab.input(node, 0).shape == result.shape:
                yield (
                    f"{what} pass through unchanged{where}",
                    lab.setting(name, np.where(keep, result, lab.input(node, 0))),
                )
        for position in range(len(node.input[:2])) if node.op_type in ops.CONTRACTIONS or node.op_type in SUMS else ():
            operand = lab.input(node, position)
            for what, keep in _tails(operand.shape) if position == 0 or node.op_type in ops.HEAVY else ():
                which = "the input" if node.input[position] in lab.variables else "the weights"
                yield f"the sums leave out {what} of {which}{where}", lab.running(node, {position: operand * keep})
        for what, keep in _tails(result.shape) if node.op_type == "Softmax" else ():
            kept = (result * keep).sum(ops.attribute(node, "axis", -1), keepdims=True)
            yield f"the sum leaves out {what}{where}", lab.setting(name, result / kept)
    for what, keep in _tails(lab.expected.shape) if lab.actual.shape == lab.expected.shape else ():
        if np.count_nonzero(~np.broadcast_to(keep, lab.actual.shape)) > 1:
            left = lab.actual.flat[-1]
            yield f"{what} are left at {left!s}", np.where(keep, lab.expected, left)


def _tails(shape: tuple[int, ...]) -> Iterator[tuple[str, np.ndarray]]:
    """Masks of what a vector loop reaches, along one axis or along the last axes run together."""
    runs = [(axis, axis + 1) for axis in reversed(range(len(shape)))]
    runs += [(axis, len(shape)) for axis in range(len(shape) - 1) if 1 < shape[axis] < math.prod(shape[axis:])]
    for start, stop in runs:
        size = math.prod(shape[start:stop])
        along = f"axis {start}" if stop == start + 1 else f"axes {start} to {stop - 1}"
        widths = {size - (size % width or width): width for width in reversed(WIDTHS)}  # or one whole vector too few
        for kept, width in widths.items():
            if kept >= max(width, size / 2):
                keep = (np.arange(size) < kept).reshape(shape[start:stop] + (1,) * (len(shape) - stop))
                yield f"the last {size - kept} of {size} elements along {along} (past a multiple of {width})", keep


def _pads(lab: Lab, node: NodeProto) -> tuple[list[int], list[int]]:
    sizes = lab.input(node, 0).shape[2:]
    rank, auto = len(sizes), ops.attribute(node, "auto_pad", b"NOTSET")
    if not auto.startswith(b"SAME") or node.op_type == "ConvTranspose":
        pads = ops.attribute(node, "pads") or [0] * 2 * rank
        return pads[:rank], pads[rank:]
    kernel = ops.attribute(node, "kernel_shape") or lab.input(node, 1).shape[2:]
    strides, dilations = (ops.attribute(node, name) or [1] * rank for name in ("strides", "dilations"))
    axes = zip(sizes, kernel, strides, dilations, strict=True)
    totals = [max((size - 1) // s * s + (k - 1) * d + 1 - size, 0) for size, k, s, d in axes]
    halves = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return halves if auto == b"SAME_UPPER" else halves[::-1]


def _shifted(before: list[int], after: list[int]) -> Iterator[list[int]]:
    """As much padding on each axis, but shared out otherwise between its ends."""
    totals = [a + b for a, b in zip(before, after, strict=True)]
    options = (dict.fromkeys((a, b, 0, a + b, (a + b) // 2)) for a, b in zip(before, after, strict=True))
    for starts in islice(product(*options), 1, MOST_SHIFTS):
        yield [*starts, *(total - start for total, start in zip(totals, starts, strict=True))]


def _padded(lab: Lab, node: NodeProto, widths: list[tuple[int, int]], **how: Any) -> np.ndarray | None:
    return lab.running(node, {0: np.pad(lab.input(node, 0), widths, **how)}, pads=None, auto_pad=None)


def _filled(lab: Lab, node: NodeProto, fill: np.ndarray) -> np.ndarray | None:
    return lab.running(node, {2: fill.astype(lab.output(node).dtype)}, mode=None)
