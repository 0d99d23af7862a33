"""One finding for each thing that is wrong."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import lru_cache

from .._core.status import RANK, Severity
from .._core.values import Values, joined, shape_of
from .._judge.checks import Mismatch, TensorCheck
from .._judge.end_to_end import OutputMismatch
from .._judge.infer_precision import excusing_format
from .._judge.judge import Judge
from .._judge.score import UNCHECKED, Score
from .._model import op_traits
from .._report.schema import MATCHES_CPU, UNWRITTEN_OUTPUT, FindingData, Side
from .._stats.run_stats import RunStats
from . import evidence
from .across_runs import cause_across_runs
from .approximations import of_approximations
from .causes.fault_injector import preparers
from .causes.search import Diagnosis, find_cause
from .cost import with_costs
from .device_wide import of_narrow_doubles, of_narrow_operands, of_shared_cause, of_untouched_buffers
from .host.findings import HostSlips
from .host.outputs import output_slip
from .merge import merged
from .onnx_reference import reference_is_nearer_to_device
from .second_opinion import second_opinion
from .wrong_input import merge_input_findings

# The search for causes ends after this many faults, or this many imprecise layers, in which it found none.
MAX_FAILED_SEARCHES = {"fault": 12, "imprecise": 3}
# Costs are measured for this many findings: each takes a run of what lies below it.
COSTED_FINDINGS = 12


def findings(judge: Judge, stats: RunStats, feeds: Mapping[int, Values]) -> list[FindingData]:
    """Return the findings, the worst first: by severity, then by cost, then by score."""
    if untouched := of_untouched_buffers(stats):
        return [untouched]

    @lru_cache(2)
    def golden(sample: int) -> Values:
        return stats.first.golden if stats.first and not sample else judge.golden(feeds[sample])

    host, failed_searches = HostSlips(judge, stats, feeds, golden), Counter[str]()
    found = list(host.known())
    found += [_of_output_mismatch(o, stats) for o in stats.output_mismatches.values() if o.kind != "drift"]
    checks = [check for check in stats.checks.values() if check.name not in host.explained]
    if approximated := None if judge.strict or stats.reference else of_approximations(checks):
        found.append(approximated[0])
    failed = (check for check in checks if check.failed and not (approximated and check in approximated[1]))
    for check in sorted(failed, key=lambda check: check.score.order, reverse=True):
        status = check.score.status
        found.append(_of_check(judge, stats, check, feeds, failed_searches[status] < MAX_FAILED_SEARCHES[status]))
        failed_searches[status] += found[-1].cause == "unknown"
    unknown = [f.tensor for f in found if f.cause == "unknown" and f.tensor in stats.checks]
    found += host.fitted(unknown)
    found = [host.with_suspicion(finding) for finding in found]
    found = [_with_sqnr(f, stats) for f in found if f.cause in ("input", "output") or f.tensor not in host.explained]
    found = merged([*found, *of_narrow_operands(judge, stats), *of_narrow_doubles(stats)])
    found = merge_input_findings(found, stats, judge.cpu.graph.inputs) if stats.origin.inputs_assumed else found
    if len(found) > 1 or any(finding.fails for finding in found):
        found[:COSTED_FINDINGS] = with_costs(judge, stats, golden, found[:COSTED_FINDINGS])
    return sorted(found, key=lambda finding: (-RANK[finding.severity], -round(finding.cost or 0, 6)))


def _with_sqnr(finding: FindingData, stats: RunStats) -> FindingData:
    """Return the finding with the SQNR of its wrong tensor, against what that should have been."""
    mismatch = stats.mismatch_of(finding)
    if mismatch is None or shape_of(mismatch.actual) != shape_of(mismatch.expected):
        return finding
    if (own := stats.checks.get(finding.tensor)) and own.mismatch is mismatch:
        return replace(finding, sqnr_db=own.local.sqnr_db)
    metrics = mismatch.replay.cpu.measure(mismatch.name, joined(mismatch.actual), joined(mismatch.expected))
    return replace(finding, sqnr_db=metrics.sqnr_db)


def _of_output_mismatch(output: OutputMismatch, stats: RunStats) -> FindingData:
    mismatch, names = output.mismatch, output.region.names
    if output.kind == "refusal":
        return FindingData(names, "fault", "fusion", evidence.of_refusal(output), output.sample, tap=output.tap)
    if output.across_runs:
        return FindingData(names, "fault", output.across_runs[0], evidence.of_some_runs(output), output.sample)
    if (
        mismatch
        and output.kind == "fusion"
        and not output.tap
        and stats.origin.has_host
        and (slip := output_slip(mismatch, mismatch.replay.expected))
    ):
        text = f"Without taps, the device's outputs are read wrongly: {slip[0]}."
        layers = tuple(stats.checks[name].region.names[-1] for name in sorted(slip[1]) if name in stats.checks)
        return FindingData(layers, "fault", "output", text, output.sample, output.name, side="host")
    if output.kind == "amplified":
        golden_is_off = bool(mismatch and reference_is_nearer_to_device(mismatch))
        text = evidence.of_amplified(output, stats.checks[output.region.outputs[0]], golden_is_off)
        return FindingData(names, "imprecise", "unknown", text, output.sample, output.region.outputs[0])
    severity: Severity = "fault" if output.score.status == "fault" else "imprecise"
    if output.kind == "unexplained":
        return FindingData(names, severity, "unknown", evidence.of_unexplained(output), output.sample)
    if not (mismatch and output.tap):
        return FindingData(names, severity, output.kind, evidence.of_untapped(output), output.sample)
    diagnosis = find_cause(mismatch, thorough=True)
    if diagnosis and diagnosis.severity == "fault":
        is_ok = mismatch.floor.score_capped(mismatch.name, mismatch.actual).status == "ok"
        severity = severity if is_ok else "fault"
    text = evidence.of_region(output, _clauses(mismatch, diagnosis, UNCHECKED))
    names = _led_by_cause(names, diagnosis)
    return FindingData(names, severity, output.kind, text, output.sample, mismatch.name, tap=output.tap)


def _led_by_cause(names: tuple[str, ...], diagnosis: Diagnosis | None) -> tuple[str, ...]:
    """Return the layers' names, with the one first that the cause names."""
    return tuple(sorted(names, key=lambda name: not (diagnosis and name == diagnosis.layer)))


def _clauses(mismatch: Mismatch, diagnosis: Diagnosis | None, score: Score) -> list[str]:
    same_shape = shape_of(mismatch.actual) == shape_of(mismatch.expected)
    score = UNCHECKED if mismatch.floor.is_below_format_resolution(mismatch.name, mismatch.actual) else score
    difference = [evidence.difference(mismatch, score, _is_replayed(diagnosis))] if same_shape else []
    return ([diagnosis.clause] if diagnosis else []) + difference


def _is_replayed(diagnosis: Diagnosis | None) -> bool:
    """Tell whether a replay gave the device's values. NaN has no replay, and may be an untouched buffer's bytes."""
    return diagnosis is not None and diagnosis.cause != "overflow"


def _of_check(
    judge: Judge, stats: RunStats, check: TensorCheck, feeds: Mapping[int, Values], thorough: bool
) -> FindingData:
    severity: Severity = "fault" if check.score.status == "fault" else "imprecise"
    if check.by_design:
        return of_shared_cause(check, Diagnosis("precision", "imprecise", check.by_design, shared=True))
    if (mismatch := check.mismatch) is None:
        text = f"{evidence.subject(check)} was off by up to {check.local.max_abs:.3g} on a worker, and not again here."
        cause = check.across_runs[0] if check.across_runs else "unknown"
        return FindingData(check.region.names, severity, cause, text, check.sample, check.name)
    across = cause_across_runs(judge, stats, check, feeds)
    diagnosis = across or find_cause(mismatch, thorough)
    if diagnosis and diagnosis.shared:
        return replace(of_shared_cause(check, diagnosis), severity="fault" if judge.strict else diagnosis.severity)
    clauses = _clauses(mismatch, diagnosis, check.score)
    severity = diagnosis.severity if diagnosis and not judge.strict else severity
    # Within the floor, where only strict= objects, onnx.reference would agree with both sides.
    if (
        severity == "fault"
        and not stats.reference
        and not across
        and mismatch.floor.score(mismatch.name, mismatch.actual).status != "ok"
    ):
        agrees, clause = second_opinion(mismatch)
        severity = "disputed" if agrees else severity
        clauses += [clause] if agrees or (agrees is None and not diagnosis) else []
    clauses += [] if diagnosis else _computed_weights(mismatch)
    if check.within_a_step and not diagnosis:
        clauses.append("one step in its quantized inputs does as much, so it may have read other codes than the logged")
    if severity == "fault" and not (diagnosis or judge.stated or judge.strict):
        clauses += _precision_advice(mismatch)
    other = f"that of {stats.reference}" if stats.reference else "the CPU's"
    text = f"{evidence.subject(check)} differs from {other} on the same inputs: {'; '.join(clauses)}."
    cause = diagnosis.cause if diagnosis else "unknown"
    hints = (UNWRITTEN_OUTPUT,) if evidence.looks_unwritten(mismatch) and not _is_replayed(diagnosis) else ()
    if stats.reference and mismatch.matches_cpu:
        text, hints = f"{text} It has changed, and now matches the CPU.", (MATCHES_CPU,)
    side: Side = "host" if cause == "weights" and MATCHES_CPU not in hints and stats.origin.has_host else "device"
    names = _led_by_cause(check.region.names, diagnosis)
    return FindingData(names, severity, cause, text, check.sample, check.name, hints=hints, side=side)


def _computed_weights(mismatch: Mismatch) -> list[str]:
    """Return a clause for a single layer whose weights are more than dequantized: the fault may lie in those nodes."""
    graph, region = mismatch.replay.cpu.graph, mismatch.replay.region
    for node in region.nodes if len(region.layers) == 1 and not graph.program.format.has_twin else ():
        for name in node.input[:2] if node.op_type in op_traits.CONTRACTIONS else ():
            if set(kinds := [source.op_type for source in preparers(graph, name)]) - {"DequantizeLinear"}:
                return [f"its weights {name!r} come from {' → '.join(reversed(kinds))}, which may be at fault too"]
    return []


def _precision_advice(mismatch: Mismatch) -> Iterator[str]:
    if narrow := excusing_format(mismatch.floor, mismatch.name, mismatch.actual):
        yield f"if the device computes in {narrow.name}, that is only rounding: pass precision={narrow.name!r}"
