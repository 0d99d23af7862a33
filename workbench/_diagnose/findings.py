"""One finding for each thing that is wrong."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import lru_cache

from .._core.precision import FLOAT32
from .._core.status import RANK, Severity
from .._core.thresholds import BLANK_SHARE, COSTED_FINDINGS, VAIN_SEARCHES
from .._core.values import Values, shape_of
from .._judge.checks import Check, Suspect
from .._judge.end_to_end import Symptom
from .._judge.infer_precision import excusing_format
from .._judge.judge import Judge
from .._judge.run_stats import Tally
from .._model import ops
from .._report.schema import UNTOUCHED, FindingData
from . import evidence
from .causes.search import Proof, narrowed, prove
from .cost import cost
from .onnx_reference import reference_agrees_with_device, reference_is_nearer_to_device
from .wrong_input import blaming_inputs

STATE = "it was right on the first run and is wrong on a later one, so something changed its weights or state"


def findings(judge: Judge, tally: Tally, feeds: Mapping[int, Values]) -> list[FindingData]:
    """Worst first: by severity, then by cost, then by score."""
    if untouched := _of_untouched_buffers(tally):
        return [untouched]
    vain = Counter[str]()
    accused = sorted((c for c in tally.checks.values() if c.accused), key=lambda c: c.score.order, reverse=True)
    found = [_of_symptom(symptom, tally) for symptom in tally.symptoms.values()]
    for check in accused:
        status = check.score.status
        found.append(_of_check(judge, check, thorough=vain[status] < VAIN_SEARCHES[status]))
        vain[status] += found[-1].cause == "unknown"
    merged: list[FindingData] = []
    for finding in sorted([*found, *_of_narrow_products(judge, tally)], key=lambda f: -RANK[f.severity]):
        twin = next((index for index, other in enumerate(merged) if _same_fault(finding, other)), None)
        if twin is None:
            merged.append(finding)
        else:
            merged[twin] = replace(merged[twin], layers=tuple(dict.fromkeys(merged[twin].layers + finding.layers)))
    merged = blaming_inputs(merged, tally, judge.cpu.graph.inputs) if tally.origin.inputs_assumed else merged
    if len(merged) > 1 or any(finding.fails for finding in merged):
        merged[:COSTED_FINDINGS] = _costed(judge, tally, feeds, merged[:COSTED_FINDINGS])
    return sorted(merged, key=lambda finding: (-RANK[finding.severity], -round(finding.cost or 0, 6)))


def is_about_whole_run(finding: FindingData) -> bool:
    """Whether the finding is somewhere in its layers, not in all of them."""
    return not finding.tensor


def _same_fault(a: FindingData, b: FindingData) -> bool:
    """One habit in many layers, or one unlogged layer seen through several outputs."""
    if is_about_whole_run(a) or is_about_whole_run(b) or (a.severity, a.cause) != (b.severity, b.cause):
        return False
    return a.evidence == b.evidence or (not set(a.layers).isdisjoint(b.layers) and a.tap == b.tap)


def _costed(judge: Judge, tally: Tally, feeds: Mapping[int, Values], found: list[FindingData]) -> Iterator[FindingData]:
    @lru_cache(1)
    def golden(sample: int) -> Values:
        return tally.first.golden if tally.first and not sample else judge.golden(feeds[sample])

    for finding in found:
        suspect = tally.suspect_of(finding)
        if suspect is None or not set(finding.layers) <= set(suspect.trial.region.names):  # a habit of many layers
            yield finding
        else:
            total = tally.samples[finding.sample].sqnr_db
            yield replace(finding, cost=cost(judge, suspect, golden(finding.sample), total))


def _of_symptom(symptom: Symptom, tally: Tally) -> FindingData:
    suspect, names = symptom.suspect, symptom.region.names
    if symptom.kind == "amplified":
        golden_is_off = bool(suspect and reference_is_nearer_to_device(suspect))
        text = evidence.of_amplified(symptom, tally.checks[symptom.region.outputs[0]], golden_is_off)
        return FindingData(names, "imprecise", "unknown", text, symptom.sample, symptom.region.outputs[0])
    severity: Severity = "fault" if symptom.score.status == "fault" else "imprecise"
    if not (suspect and symptom.tap):
        return FindingData(names, severity, symptom.kind, evidence.of_untapped(symptom), symptom.sample)
    proof = prove(suspect, thorough=True)
    if proof and proof.severity == "fault" and suspect.trial.judged(suspect.name, suspect.actual).status != "ok":
        severity = "fault"
    text = evidence.of_region(symptom, _clauses(suspect, proof, math.nan))
    return FindingData(names, severity, symptom.kind, text, symptom.sample, suspect.name, tap=symptom.tap)


def _clauses(suspect: Suspect, proof: Proof | None, ratio: float) -> list[str]:
    same_shape = shape_of(suspect.actual) == shape_of(suspect.expected)
    ratio = math.nan if suspect.trial.is_lost(suspect.name, suspect.actual) else ratio
    return ([proof.clause] if proof else []) + ([evidence.difference(suspect, ratio)] if same_shape else [])


def _of_untouched_buffers(tally: Tally) -> FindingData | None:
    """Where a device writes nothing from its first layer on, accusing each layer would hide the one cause."""
    placement = tally.origin.placement
    checks = [check for check in tally.checks.values() if placement.get(check.region.layers[-1].name) != "cpu"]
    faults = [check for check in checks if check.suspect]
    blank = sum(check.blank for check in checks)
    if not faults or not faults[0].blank or sum(c.blank for c in faults) < 2 or blank < BLANK_SHARE * len(checks):
        return None
    text = (
        f"The device returned without an error, but left its output buffers {UNTOUCHED}: {blank} of {len(checks)} "
        "tensors hold one value throughout. A failed compile or run may show only in its driver's log."
    )
    names = dict.fromkeys(name for check in faults for name in check.region.names)
    return FindingData(tuple(names), "fault", "unknown", text, faults[0].sample, faults[0].name)


def _of_check(judge: Judge, check: Check, thorough: bool) -> FindingData:
    severity: Severity = "fault" if check.score.status == "fault" else "imprecise"
    if (suspect := check.suspect) is None:
        text = f"{evidence.subject(check)} was off by up to {check.local.max_abs:.3g} on a worker, and not again here."
        return FindingData(check.region.names, severity, "unknown", text, check.sample, check.name)
    proof = Proof("state", severity, STATE) if check.later else prove(suspect, thorough)
    if proof and proof.shared:
        return replace(_of_habit(check, proof), severity="fault" if judge.strict else proof.severity)
    clauses = _clauses(suspect, proof, check.score.ratio)
    severity = proof.severity if proof and not judge.strict else severity
    # Within the floor, where only strict= objects, onnx.reference would agree with both sides.
    if (
        severity == "fault"
        and not judge.reference
        and not check.later
        and suspect.trial.score(suspect.name, suspect.actual).status != "ok"
    ):
        agrees = reference_agrees_with_device(suspect)
        if agrees:
            severity = "disputed"
            clauses.append("onnx.reference sides with the device, so ONNX Runtime's CPU kernel may be the wrong one")
        elif agrees is None and not proof:
            clauses.append("onnx.reference gave no second opinion")
    if check.within_a_step and not proof:
        clauses.append("one step in its quantized inputs does as much, so it may have read other codes than the logged")
    if severity == "fault" and not (proof or judge.stated or judge.strict):
        clauses += _doubts(suspect)
    other = f"that of {judge.reference}" if judge.reference else "the CPU's"
    text = f"{evidence.subject(check)} differs from {other} on the same inputs: {'; '.join(clauses)}."
    return FindingData(
        check.region.names, severity, proof.cause if proof else "unknown", text, check.sample, check.name
    )


def _doubts(suspect: Suspect) -> Iterator[str]:
    if narrow := excusing_format(suspect.trial, suspect.name, suspect.actual):
        yield f"if the device computes in {narrow.name}, that is only rounding: pass precision={narrow.name!r}"


def _of_narrow_products(judge: Judge, tally: Tally) -> Iterator[FindingData]:
    """Where a device computes all products in a narrow format, they are judged at it, and that is reported here."""
    if judge.narrowing and not judge.narrowing.stored:
        for check in tally.checks.values():
            at_float32 = check.score.ratio * judge.precision.ulp / FLOAT32.ulp
            if check.score.status == "ok" and check.region.has(ops.CONTRACTIONS) and at_float32 > FLOAT32.band.ok:
                yield _of_habit(check, narrowed(judge.narrowing))


def _of_habit(check: Check, proof: Proof) -> FindingData:
    text = f"{proof.clause[0].upper()}{proof.clause[1:]}."
    return FindingData(check.region.names, proof.severity, proof.cause, text, check.sample, check.name)
