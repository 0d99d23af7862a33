"""Findings about the whole device, each of which stands for many layers."""

from collections.abc import Iterator, Mapping

import numpy as np

from .._core.precision import FLOAT32
from .._core.thresholds import BLANK_SHARE, MIN_BLANK_FAULTS
from .._core.values import joined
from .._judge.checks import TensorCheck
from .._judge.judge import Judge
from .._judge.narrow_replays import weights
from .._model import op_traits
from .._model.layers import Layer
from .._report.schema import UNWRITTEN_OUTPUT, FindingData
from .._stats.run_stats import RunStats
from .causes.search import Diagnosis, narrowed
from .merge import joined_with


def of_untouched_buffers(stats: RunStats) -> FindingData | None:
    """Return one finding if the device wrote nothing from its first layer on.

    A finding for each layer would hide that they have one cause.
    """
    placement = stats.origin.placement
    checks = [check for check in stats.checks.values() if placement.get(check.region.layers[-1].name) != "cpu"]
    faults = [check for check in checks if check.mismatch]
    blank = sum(check.blank for check in checks)
    if not faults or not faults[0].blank:
        return None
    if sum(check.blank for check in faults) < MIN_BLANK_FAULTS or blank < BLANK_SHARE * len(checks):
        return None
    text = (
        f"The device returned without an error, but left its output buffers untouched: {blank} of {len(checks)} "
        "tensors hold one value throughout. A failed compile or run may show only in its driver's log."
    )
    first, *others = (
        FindingData(check.region.names, "fault", "unknown", text, check.sample, check.name, hints=(UNWRITTEN_OUTPUT,))
        for check in faults
    )
    return joined_with(first, others)


def of_unsupported(errors: Mapping[Layer, str]) -> Iterator[FindingData]:
    """Yield a finding for each operator that the device cannot run. `errors` has its error for each such layer."""
    for op in dict.fromkeys(layer.shown_op for layer in errors):
        first, *others = (layer for layer in errors if layer.shown_op == op)
        text = (
            f"The device refuses the model, and also {op} {first.name!r} alone"
            + (f", which {len(others)} more layer(s) are like" if others else "")
            + f". That ran on the CPU instead, so that the other layers could be checked. The error is: {errors[first]}"
        )
        names = tuple(layer.name for layer in (first, *others))
        yield FindingData(names, "fault", "unsupported", text, tensor=first.outputs[0], joined=tuple(zip(names)))


def of_narrow_operands(judge: Judge, stats: RunStats) -> Iterator[FindingData]:
    """Yield findings for layers whose operands or weights the device rounds to a format at which they are `ok`."""
    if (narrow := stats.precision.narrow) and not narrow.stored:
        for check in stats.checks.values():
            at_float32 = check.score.ratio * stats.precision.judged_at.ulp / FLOAT32.ulp
            if check.score.status == "ok" and at_float32 > FLOAT32.band.ok:
                weighted = (weights(judge.cpu, node) for node in check.region.nodes)
                if any(weighted) if narrow.weights else check.region.has(op_traits.CONTRACTIONS):
                    yield of_shared_cause(check, narrowed(narrow))


def of_narrow_doubles(stats: RunStats) -> Iterator[FindingData]:
    """Yield findings for float64 layers whose values the device holds in float32. They are judged at that precision."""
    if (first := stats.first) is None or any(stats.origin.printed):
        return
    for name, check in stats.checks.items():
        if check.score.status != "ok" or not check.local.differing or name not in first.logged:
            continue
        actual, golden = joined(first.logged[name]), joined(first.golden[name])
        if golden.dtype == np.float64 and _fits_float32(actual) and not _fits_float32(golden):
            clause = "the tensors are float64, but the device computes them in float32"
            yield of_shared_cause(check, Diagnosis("precision", "imprecise", clause, shared=True))


def of_shared_cause(check: TensorCheck, diagnosis: Diagnosis) -> FindingData:
    text = f"{diagnosis.clause[0].upper()}{diagnosis.clause[1:]}."
    names, hints = check.region.names, diagnosis.hints
    return FindingData(names, diagnosis.severity, diagnosis.cause, text, check.sample, check.name, hints=hints)


def _fits_float32(x: np.ndarray) -> bool:
    with np.errstate(over="ignore"):
        return np.array_equal(x.astype(np.float32), x, equal_nan=True)
