"""Names the cause of a fault, and words its evidence."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..._core.errors import ignoring_errors
from ..._core.thresholds import LEAST_VALUES
from ..._core.values import is_float, joined, shape_of
from ..._diagnose import evidence
from ..._diagnose.causes.search import find_cause
from ..._judge.checks import Mismatch
from ..cases.onnx_sketch import is_finite
from .faults import size_of
from .second_look import LOST_TAIL
from .trial import Trial

# Causes are searched for in cases of about this many values. A smaller one fits many causes by chance.
TELLING_SIZE = 300
NUMBER_FORMATS = ("saturation", "overflow", "rounding", "precision")
THROUGH_FLOAT32 = "integers go through float32, which holds only 24 bits"
THROUGH_FLOAT64 = "integers go through float64, which holds only 53 bits"
THROUGH_INT32 = "64-bit integers go through 32 bits"


@dataclass(frozen=True)
class Cause:
    """The name of a cause, and the clause that describes it. One that is `shared` is the same in any operator."""

    name: str
    clause: str = ""
    shared: bool = False
    by_design: bool = False


def cause_of(smallest: Trial, members: Sequence[Trial]) -> Cause:
    """Return the cause. It is named only if it explains two of the cases, or the only one that is large enough."""
    if smallest.outcome in ("crash", "hang"):
        return Cause(smallest.outcome)
    if smallest.outcome == "open":
        return Cause("open", f"the specification does not decide the result when {smallest.remark}", shared=True)
    if smallest.outcome == "disputed":
        return Cause("disputed", smallest.remark)
    if smallest.remark:
        return Cause("precision" if smallest.mismatch else "type", smallest.remark, smallest.remark == LOST_TAIL)
    alike = sorted((t for t in members if t.outcome == smallest.outcome), key=lambda t: abs(size_of(t) - TELLING_SIZE))
    mismatches = [trial.mismatch for trial in (smallest, *alike) if trial.mismatch]
    if shape_of(mismatches[0].actual) != shape_of(mismatches[0].expected):
        return Cause("shape")
    if narrowed := _narrowed_integers(mismatches):
        return Cause("precision", narrowed, shared=True)
    telling = [m for m in mismatches[1:] if joined(m.expected).size >= LEAST_VALUES]
    with ignoring_errors("The search for a cause failed"):
        return _replayed(telling)
    return Cause("unknown")


def _replayed(mismatches: Sequence[Mismatch]) -> Cause:
    """Return the cause that a replay proves. One that is a choice of design must explain every case."""
    if not mismatches or (first := find_cause(mismatches[0], thorough=True)) is None:
        return Cause("unknown")
    by_design = first.severity == "imprecise"
    others = (find_cause(other, thorough=True) for other in mismatches[1 : None if by_design else 2])
    if not all(other and other.cause == first.cause for other in others):
        return Cause("unknown")
    clause = re.sub(r" in \w+ '[^']*'", "", first.clause)  # the name of a node in that case
    has_new_nan = is_finite(mismatches[0].expected) and not is_finite(mismatches[0].actual)
    is_shared = first.shared or (first.cause in NUMBER_FORMATS and not has_new_nan)
    return Cause(first.cause, f"in a larger case, {clause}", is_shared, by_design)


def difference(trial: Trial) -> str:
    """Say what the device did in this case."""
    if (mismatch := trial.mismatch) is None:
        return trial.remark
    actual, expected = shape_of(mismatch.actual), shape_of(mismatch.expected)
    if actual != expected:
        return f"the shape is {list(actual)}, not {list(expected)}"
    if joined(mismatch.expected).size == 1:
        return f"it gives {joined(mismatch.actual).flat[0]!s} for {joined(mismatch.expected).flat[0]!s}"
    return evidence.difference(mismatch, trial.ratio, is_explained=False)


def _narrowed_integers(mismatches: Sequence[Mismatch]) -> str:
    """Return a clause if each case has integers that a narrower type cannot hold, and errors that fit that type."""
    pairs = [(joined(m.actual), joined(m.expected), _integers(m)) for m in mismatches]
    if not all(actual.shape == expected.shape and peak > 2**24 for actual, expected, peak in pairs):
        return ""
    for bits, clause in (53, THROUGH_FLOAT64), (24, THROUGH_FLOAT32):
        if all(
            peak > 2**bits and _is_within(actual, expected, peak / 2 ** (bits - 6)) for actual, expected, peak in pairs
        ):
            return clause
    if all(peak >= 2**31 and (is_float(actual.dtype) or _peak(actual) <= 2**32) for actual, _, peak in pairs):
        return THROUGH_INT32
    return ""


def _integers(mismatch: Mismatch) -> float:
    """Return the largest magnitude among the case's integer operands and results."""
    replay = mismatch.replay
    operands = [replay.tensor(name) for name in replay.region.nodes[0].input[:2] if name]
    if not operands or operands[0].dtype.kind not in "iu":
        operands = operands[1:] if operands and operands[0].dtype == bool else []
    arrays = [*operands, joined(mismatch.expected)] if operands else []
    return max((_peak(x) for x in arrays if x.dtype.kind in "iu"), default=0)


def _peak(x: np.ndarray) -> float:
    return float(abs(x.astype(np.float64)).max(initial=0))


def _is_within(actual: np.ndarray, expected: np.ndarray, error: float) -> bool:
    """Values at the limit of their type are left out: as floats they are rounded beyond it."""
    a, b = actual.astype(np.float64), expected.astype(np.float64)
    is_inner = abs(b) < 0.999 * np.iinfo(expected.dtype).max if expected.dtype.kind in "iu" else np.ones(b.shape, bool)
    return bool((abs(a - b)[is_inner] <= error).all())
