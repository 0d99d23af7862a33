"""Finds functions that a device approximates by design: with a table, or with a cheaper function such as HardSigmoid.

The proof is that equal inputs give equal outputs, and that most such layers have one curve, near the true function.
Only quantized and 16-bit inputs repeat often enough for that, so a float32 layer is never excused.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._core import thresholds as t
from .._core.values import Value, is_float, joined, shape_of
from .._judge.checks import Mismatch, TensorCheck
from .._model import op_traits
from .._model.quant_params import integer_range
from .._report.schema import APPROXIMATED, FindingData
from .causes.search import find_cause

# A closer look at the worst layer may give these causes, which an approximation has too.
COMPATIBLE_CAUSES = ("activation", "precision")
APPROXIMATED_OPS = op_traits.ABSOLUTE_ERROR | op_traits.ACTIVATIONS - op_traits.EXACT


@dataclass(frozen=True, eq=False)
class Curve:
    """A layer's real inputs in rising order, with the `error` of each output. `slack` is what a table's cell allows."""

    check: TensorCheck
    x: np.ndarray
    error: np.ndarray
    slack: float

    @cached_property
    def repeated(self) -> int:
        """The number of different inputs that occur again."""
        return np.unique(self.x[1:][np.diff(self.x) == 0]).size

    @cached_property
    def is_near_function(self) -> bool:
        is_function = not np.diff(self.error)[np.diff(self.x) == 0].any()
        is_curved = self.check.region.has(op_traits.ABSOLUTE_ERROR)  # straight lines need no cheaper function
        limit = max(t.APPROXIMATION_ERROR, self.slack) if is_curved else np.ptp(self.x) / 256
        return is_function and bool(abs(self.error).max() <= limit)

    def follows(self, other: "Curve") -> bool:
        """Tell whether the errors are those of the other layer, wherever that has inputs."""
        shared = (self.x >= other.x[0]) & (self.x <= other.x[-1])
        gaps = abs(self.error - np.interp(self.x, other.x, other.error))[shared]
        return bool(gaps.max(initial=0) <= self.slack + other.slack)


def of_approximations(checks: Iterable[TensorCheck]) -> tuple[FindingData, list[TensorCheck]] | None:
    """Return one finding for all approximated functions, and the checks that it explains."""
    kinds = defaultdict[tuple[str, ...], list[TensorCheck]](list)
    for check in checks:
        ops = tuple(node.op_type for node in check.region.nodes if node.op_type not in op_traits.QUANTIZERS)
        is_function = len(check.region.inputs) == 1 and op_traits.NO_ACCUMULATION.issuperset(ops)
        if is_function and check.region.has(APPROXIMATED_OPS):
            kinds[ops].append(check)
    found = {" and ".join(dict.fromkeys(ops)): curves for ops, alike in kinds.items() if (curves := _shared(alike))}
    if not any(curves[0].repeated >= t.LEAST_VALUES for curves in found.values()):
        return None
    found = {name: curves for name, curves in found.items() if not _has_other_cause(curves[0].check)}
    explained = [curve.check for curves in found.values() for curve in curves]
    return (_finding(found, explained), explained) if found else None


def _shared(alike: Sequence[TensorCheck]) -> list[Curve]:
    """Return the curves of the layers of one kind, the clearest first, if most of those layers have the same."""
    curves = [curve for check in alike if (curve := _curve(check)) and curve.is_near_function]
    curves.sort(key=lambda curve: -curve.repeated)
    curves = [curve for curve in curves if curve.follows(curves[0])]
    return curves if 2 * len(curves) > len(alike) else []


def _curve(check: TensorCheck) -> Curve | None:
    if (mismatch := check.mismatch) is None or check.blank or check.across_runs:
        return None
    ((source, given),), name = mismatch.replay.inputs.items(), check.name
    if not shape_of(given) == shape_of(mismatch.actual) == shape_of(mismatch.expected):
        return None
    x = _real(mismatch, source, given)
    actual, expected = (_real(mismatch, name, value) for value in (mismatch.actual, mismatch.expected))
    if not all(np.isfinite(values).all() for values in (x, actual, expected)):
        return None
    params = mismatch.replay.cpu.quant_params.read(name) if check.in_steps else None
    step, order = float(np.max(params.scale)) if params else 0.0, np.argsort(x)
    if params:  # where the right output is saturated, the error is not that of the function
        order = order[
            ~np.isin(joined(mismatch.expected).ravel()[order], integer_range(joined(mismatch.expected).dtype))
        ]
    if not order.size:
        return None
    return Curve(check, x[order], (actual - expected)[order], step + t.TABLE_CELL_SHARE * float(np.ptp(expected)))


def _real(mismatch: Mismatch, name: str, value: Value) -> np.ndarray:
    array = joined(value)
    params = None if is_float(array.dtype) else mismatch.replay.cpu.quant_params.read(name)
    return (params.dequantize(array) if params else array).astype(np.float64).ravel()


def _has_other_cause(check: TensorCheck) -> bool:
    assert check.mismatch
    diagnosis = find_cause(check.mismatch, thorough=True)
    return diagnosis is not None and diagnosis.cause not in COMPATIBLE_CAUSES


def _finding(functions: Mapping[str, Sequence[Curve]], checks: Sequence[TensorCheck]) -> FindingData:
    clauses = []
    for name, curves in functions.items():
        error, x = max((abs(curve.error).max(), curve.x[abs(curve.error).argmax()]) for curve in curves)
        clauses.append(f"{name} is off by up to {error:.2g}, at {x:.3g}")
    where = "this layer" if len(checks) == 1 else f"these {len(checks)} layers"
    text = f"In {where} the device has a table, or a cheaper function, in place of the true one: {'; '.join(clauses)}."
    names = tuple(dict.fromkeys(name for check in checks for name in check.region.names))
    return FindingData(names, "imprecise", "precision", text, checks[0].sample, checks[0].name, hints=(APPROXIMATED,))
