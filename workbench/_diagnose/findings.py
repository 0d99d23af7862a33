"""One finding for each thing that is wrong."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import lru_cache

import numpy as np

from .._core.precision import FLOAT32
from .._core.status import RANK, Severity
from .._core.thresholds import BLANK_SHARE, COSTED_FINDINGS, MAX_FAILED_SEARCHES, MIN_BLANK_FAULTS
from .._core.values import Values, joined, shape_of
from .._judge.checks import Mismatch, TensorCheck
from .._judge.end_to_end import OutputMismatch
from .._judge.infer_precision import excusing_format
from .._judge.judge import Judge
from .._judge.narrow_weights import weights
from .._judge.run_stats import RunStats
from .._model import op_traits
from .._report.schema import UNWRITTEN_OUTPUT, FindingData
from . import evidence
from .causes.search import Diagnosis, find_cause, narrowed
from .cost import cost
from .onnx_reference import reference_agrees_with_device, reference_is_nearer_to_device
from .wrong_input import merge_input_findings

STATE = "it was right on the first run and is wrong on a later one, so something changed its weights or state"


def findings(judge: Judge, stats: RunStats, feeds: Mapping[int, Values]) -> list[FindingData]:
    """Return the findings, the worst first: by severity, then by cost, then by score."""
    if untouched := _of_untouched_buffers(stats):
        return [untouched]
    failed_searches = Counter[str]()
    failed = sorted((c for c in stats.checks.values() if c.failed), key=lambda c: c.score.order, reverse=True)
    found = [_of_output_mismatch(output, stats) for output in stats.output_mismatches.values()]
    for check in failed:
        status = check.score.status
        found.append(_of_check(judge, stats, check, thorough=failed_searches[status] < MAX_FAILED_SEARCHES[status]))
        failed_searches[status] += found[-1].cause == "unknown"
    merged: list[FindingData] = []
    for finding in sorted(
        [*found, *_of_narrow_operands(judge, stats), *_of_narrow_doubles(stats)], key=lambda f: -RANK[f.severity]
    ):
        same = next((index for index, other in enumerate(merged) if _same_fault(finding, other)), None)
        if same is None:
            merged.append(finding)
        else:
            merged[same] = replace(merged[same], layers=tuple(dict.fromkeys(merged[same].layers + finding.layers)))
    merged = merge_input_findings(merged, stats, judge.cpu.graph.inputs) if stats.origin.inputs_assumed else merged
    if len(merged) > 1 or any(finding.fails for finding in merged):
        merged[:COSTED_FINDINGS] = _costed(judge, stats, feeds, merged[:COSTED_FINDINGS])
    return sorted(merged, key=lambda finding: (-RANK[finding.severity], -round(finding.cost or 0, 6)))


def is_about_whole_run(finding: FindingData) -> bool:
    """Tell whether the fault is somewhere among the finding's layers, and not in each of them."""
    return not finding.tensor


def _same_fault(a: FindingData, b: FindingData) -> bool:
    """Tell whether two findings are one: a cause shared by many layers, or an unlogged layer with several outputs."""
    if is_about_whole_run(a) or is_about_whole_run(b) or (a.severity, a.cause) != (b.severity, b.cause):
        return False
    return a.evidence == b.evidence or (not set(a.layers).isdisjoint(b.layers) and a.tap == b.tap)


def _costed(
    judge: Judge, stats: RunStats, feeds: Mapping[int, Values], found: list[FindingData]
) -> Iterator[FindingData]:
    @lru_cache(1)
    def golden(sample: int) -> Values:
        return stats.first.golden if stats.first and not sample else judge.golden(feeds[sample])

    for finding in found:
        mismatch = stats.mismatch_of(finding)
        if mismatch is None or not set(finding.layers) <= set(mismatch.replay.region.names):  # a shared cause
            yield finding
        else:
            total = stats.samples[finding.sample].sqnr_db
            yield replace(finding, cost=cost(judge, mismatch, golden(finding.sample), total))


def _of_output_mismatch(output: OutputMismatch, stats: RunStats) -> FindingData:
    mismatch, names = output.mismatch, output.region.names
    if output.kind == "amplified":
        golden_is_off = bool(mismatch and reference_is_nearer_to_device(mismatch))
        text = evidence.of_amplified(output, stats.checks[output.region.outputs[0]], golden_is_off)
        return FindingData(names, "imprecise", "unknown", text, output.sample, output.region.outputs[0])
    severity: Severity = "fault" if output.score.status == "fault" else "imprecise"
    if not (mismatch and output.tap):
        return FindingData(names, severity, output.kind, evidence.of_untapped(output), output.sample)
    diagnosis = find_cause(mismatch, thorough=True)
    if diagnosis and diagnosis.severity == "fault":
        is_ok = mismatch.floor.score_capped(mismatch.name, mismatch.actual).status == "ok"
        severity = severity if is_ok else "fault"
    text = evidence.of_region(output, _clauses(mismatch, diagnosis, math.nan))
    return FindingData(names, severity, output.kind, text, output.sample, mismatch.name, tap=output.tap)


def _clauses(mismatch: Mismatch, diagnosis: Diagnosis | None, ratio: float) -> list[str]:
    same_shape = shape_of(mismatch.actual) == shape_of(mismatch.expected)
    ratio = math.nan if mismatch.floor.is_below_format_resolution(mismatch.name, mismatch.actual) else ratio
    difference = [evidence.difference(mismatch, ratio, _is_replayed(diagnosis))] if same_shape else []
    return ([diagnosis.clause] if diagnosis else []) + difference


def _is_replayed(diagnosis: Diagnosis | None) -> bool:
    """Tell whether a replay gave the device's values. NaN has no replay, and may be an untouched buffer's bytes."""
    return diagnosis is not None and diagnosis.cause != "overflow"


def _of_untouched_buffers(stats: RunStats) -> FindingData | None:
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
    first, names = faults[0], tuple(dict.fromkeys(name for check in faults for name in check.region.names))
    return FindingData(names, "fault", "unknown", text, first.sample, first.name, hints=(UNWRITTEN_OUTPUT,))


def _of_check(judge: Judge, stats: RunStats, check: TensorCheck, thorough: bool) -> FindingData:
    severity: Severity = "fault" if check.score.status == "fault" else "imprecise"
    if (mismatch := check.mismatch) is None:
        text = f"{evidence.subject(check)} was off by up to {check.local.max_abs:.3g} on a worker, and not again here."
        return FindingData(check.region.names, severity, "unknown", text, check.sample, check.name)
    diagnosis = Diagnosis("state", severity, STATE) if check.later else find_cause(mismatch, thorough)
    if diagnosis and diagnosis.shared:
        return replace(_of_shared_cause(check, diagnosis), severity="fault" if judge.strict else diagnosis.severity)
    clauses = _clauses(mismatch, diagnosis, check.score.ratio)
    severity = diagnosis.severity if diagnosis and not judge.strict else severity
    # Within the floor, where only strict= objects, onnx.reference would agree with both sides.
    if (
        severity == "fault"
        and not stats.reference
        and not check.later
        and mismatch.floor.score(mismatch.name, mismatch.actual).status != "ok"
    ):
        agrees = reference_agrees_with_device(mismatch)
        if agrees:
            severity = "disputed"
            clauses.append("onnx.reference sides with the device, so ONNX Runtime's CPU kernel may be the wrong one")
        elif agrees is None and not diagnosis:
            clauses.append("onnx.reference gave no second opinion")
    if check.within_a_step and not diagnosis:
        clauses.append("one step in its quantized inputs does as much, so it may have read other codes than the logged")
    if severity == "fault" and not (diagnosis or judge.stated or judge.strict):
        clauses += _precision_advice(mismatch)
    other = f"that of {stats.reference}" if stats.reference else "the CPU's"
    text = f"{evidence.subject(check)} differs from {other} on the same inputs: {'; '.join(clauses)}."
    cause = diagnosis.cause if diagnosis else "unknown"
    hints = (UNWRITTEN_OUTPUT,) if evidence.looks_unwritten(mismatch) and not _is_replayed(diagnosis) else ()
    return FindingData(check.region.names, severity, cause, text, check.sample, check.name, hints=hints)


def _precision_advice(mismatch: Mismatch) -> Iterator[str]:
    if narrow := excusing_format(mismatch.floor, mismatch.name, mismatch.actual):
        yield f"if the device computes in {narrow.name}, that is only rounding: pass precision={narrow.name!r}"


def _of_narrow_operands(judge: Judge, stats: RunStats) -> Iterator[FindingData]:
    """Yield findings for layers whose operands or weights the device rounds to a format at which they are `ok`."""
    if (narrow := stats.precision.narrow) and not narrow.stored:
        for check in stats.checks.values():
            at_float32 = check.score.ratio * stats.precision.judged_at.ulp / FLOAT32.ulp
            if check.score.status == "ok" and at_float32 > FLOAT32.band.ok:
                weighted = (weights(judge.cpu, node) for node in check.region.nodes)
                if any(weighted) if narrow.weights else check.region.has(op_traits.CONTRACTIONS):
                    yield _of_shared_cause(check, narrowed(narrow))


def _of_narrow_doubles(stats: RunStats) -> Iterator[FindingData]:
    """Yield findings for float64 layers whose values the device holds in float32. They are judged at that precision."""
    if (first := stats.first) is None or any(stats.origin.printed):
        return
    for name, check in stats.checks.items():
        if check.score.status != "ok" or not check.local.differing or name not in first.logged:
            continue
        actual, golden = joined(first.logged[name]), joined(first.golden[name])
        if golden.dtype == np.float64 and _fits_float32(actual) and not _fits_float32(golden):
            clause = "the tensors are float64, but the device computes them in float32"
            yield _of_shared_cause(check, Diagnosis("precision", "imprecise", clause, shared=True))


def _fits_float32(x: np.ndarray) -> bool:
    with np.errstate(over="ignore"):
        return np.array_equal(x.astype(np.float32), x, equal_nan=True)


def _of_shared_cause(check: TensorCheck, diagnosis: Diagnosis) -> FindingData:
    text = f"{diagnosis.clause[0].upper()}{diagnosis.clause[1:]}."
    found = FindingData(check.region.names, diagnosis.severity, diagnosis.cause, text, check.sample, check.name)
    return replace(found, hints=diagnosis.hints)
