"""Names the cause of a fault, and words its evidence."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from ..._core.errors import ignoring_errors
from ..._core.thresholds import LEAST_VALUES
from ..._core.values import joined, shape_of
from ..._diagnose import evidence
from ..._diagnose.causes.search import find_cause
from ..._judge.checks import Mismatch
from ..._judge.score import Score
from ..._model import op_traits
from ..cases.onnx_sketch import is_finite
from .faults import needs_of, size_of
from .number_formats import format_cause
from .second_look import LOST_TAIL
from .trial import CaseTrial

# Causes are searched for in cases of about this many values. A smaller one fits many causes by chance.
TELLING_SIZE = 300
CASES_FOR_A_DESIGN = 12
NUMBER_FORMATS = ("saturation", "overflow", "rounding", "precision")


@dataclass(frozen=True)
class Cause:
    """The name of a cause, and the clause that describes it. One that is `shared` is the same in any operator."""

    name: str
    clause: str = ""
    shared: bool = False
    by_design: bool = False


def cause_of(smallest: CaseTrial, alike: Sequence[CaseTrial]) -> Cause:
    """Return the cause. A replay must prove it in two of the `alike` cases, or in the only one that is large enough."""
    if smallest.outcome in ("crash", "hang"):
        return Cause(smallest.outcome)
    if smallest.outcome == "open":
        return Cause("open", f"the specification does not decide the result when {smallest.remark}", shared=True)
    if smallest.outcome == "disputed":
        return Cause("disputed", smallest.remark)
    if smallest.remark:
        return Cause("precision" if smallest.mismatch else "type", smallest.remark, smallest.remark == LOST_TAIL)
    if known := format_cause(smallest):
        return Cause(*known, shared=True)
    if smallest.mismatch and shape_of(smallest.mismatch.actual) != shape_of(smallest.mismatch.expected):
        return Cause("shape")
    plainest = sorted(alike, key=lambda trial: (len(needs_of(trial)), abs(size_of(trial) - TELLING_SIZE)))
    telling = [t.mismatch for t in plainest if t.mismatch and joined(t.mismatch.expected).size >= LEAST_VALUES]
    with ignoring_errors("The search for a cause failed"):
        return _replayed(telling)
    return Cause("unknown")


def _replayed(mismatches: Sequence[Mismatch]) -> Cause:
    """Return the cause that a replay proves. A choice of design lets its cases pass, so it must explain many."""
    if not mismatches or (first := find_cause(mismatches[0], thorough=True)) is None:
        return Cause("unknown")
    replay = mismatches[0].replay
    is_exact = bool(replay.discontinuous_outputs) and not replay.region.has(op_traits.QUANTIZERS)  # as in a Cast
    by_design = first.severity == "imprecise" and not is_exact
    if first.cause == "precision" and not by_design:  # narrow integers, which `format_cause` has ruled out
        return Cause("unknown")
    others = (find_cause(other, thorough=True) for other in mismatches[1 : CASES_FOR_A_DESIGN if by_design else 2])
    if not all(other and other.cause == first.cause for other in others):
        return Cause("unknown")
    clause = re.sub(r" in \w+ '[^']*'", "", first.clause)  # the name of a node in that case
    has_new_nan = is_finite(mismatches[0].expected) and not is_finite(mismatches[0].actual)
    is_shared = first.shared or (first.cause in NUMBER_FORMATS and not has_new_nan)
    return Cause(first.cause, f"in a larger case, {clause}", is_shared, by_design)


def difference(trial: CaseTrial) -> str:
    """Say what the device did in this case."""
    if (mismatch := trial.mismatch) is None:
        return trial.remark.partition("\n")[0]  # the export has the device's last output
    actual, expected = shape_of(mismatch.actual), shape_of(mismatch.expected)
    if actual != expected:
        return f"the shape is {list(actual)}, not {list(expected)}"
    if joined(mismatch.expected).size == 1:
        return f"it gives {joined(mismatch.actual).flat[0]!s} for {joined(mismatch.expected).flat[0]!s}"
    return evidence.difference(mismatch, Score("fault", trial.ratio), is_explained=False)
