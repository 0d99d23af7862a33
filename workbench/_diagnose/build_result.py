"""Builds the result: the findings, a row for each layer, and notes on what was checked."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from .._capture.sources import Source
from .._core.errors import WorkbenchError, listing
from .._core.notes import Detail
from .._core.precision import FLOAT32
from .._core.status import RANK, Status
from .._core.thresholds import LEAST_VALUES, MAX_RELATIVE_RMS
from .._core.values import Values
from .._judge.checks import TensorCheck
from .._judge.judge import Judge
from .._model import op_traits
from .._model.layers import Layer
from .._report.one_sample import error_figures
from .._report.schema import RAN_ON_CPU, FindingData, LayerRow, ResultData, SampleRow
from .._stats.run_stats import RunStats
from . import evidence
from .concerns import with_concerns
from .device_wide import of_unsupported
from .doubts import doubts, resolution_range
from .findings import findings
from .host.logged_input import of_logged_inputs
from .layer_facts import layer_facts
from .merge import is_about_whole_run
from .repeats import ONLY_TAPPED
from .unaccounted import of_unaccounted_error

NOT_LOGGED = "no tensor after it is logged"
TOO_FAR = "the next logged tensor is too far away to measure what it shows"
UNSEEN = "an error as large as its values would not show in the next logged tensor"
ALL_NOISE = "its values are NaN, or rounding alone can change them throughout"


def build_result(judge: Judge, stats: RunStats, feeds: Mapping[int, Values], source: Source) -> ResultData:
    """Return the result of a comparison. `feeds` holds the samples on which the findings were made."""
    origin = stats.origin
    found = list(of_unsupported(source.unsupported))
    found += [_placed(finding, origin.placement) for finding in findings(judge, stats, feeds)]
    found = with_concerns(found, origin.concerns, judge.layers)
    if not any(finding.fails or finding.cause == "precision" for finding in found):
        found = [*of_unaccounted_error(judge, stats), *found]
    rows = tuple(layer_rows(judge.layers, stats, found))
    others = [other for other in source.other_inputs if other.index < len(stats.samples)]
    samples = tuple(_samples(stats, rows, found))
    found = sorted([*of_logged_inputs(others, judge.layers), *found], key=lambda finding: -RANK[finding.severity])
    if all(row.status == "unchecked" for row in rows):
        reasons = "; ".join(sorted({row.note for row in rows})) or "the model computes nothing"
        raise WorkbenchError(f"No layer could be checked ({reasons}). Log the outputs of other layers too.")
    rows = tuple(_with_resolution(row, stats) for row in rows)
    return ResultData(
        model=judge.cpu.graph.name,
        device=origin.device,
        runtime=origin.runtime,
        simulator=origin.simulator,
        precision=stats.precision.judged_at.name,
        samples=len(stats.samples),
        rows=rows,
        findings=tuple(found),
        notes=(*stats.notes, *_notes(judge, stats, rows, samples)),
        reference=stats.reference or "the CPU",
        sample_rows=samples,
        outputs=tuple(judge.cpu.graph.outputs),
        doubts=tuple(doubts(judge, stats, rows, any(finding.fails for finding in found))),
        resolution_range=resolution_range(judge, stats, rows),
        direct=sum(row.status != "unchecked" and row.output in stats.checks for row in rows),
        edges=_edges(judge.layers),
        facts=layer_facts(judge.cpu, judge.layers, stats.first.golden if stats.first else {}),
    )


def _placed(finding: FindingData, placement: Mapping[str, str]) -> FindingData:
    if (
        finding.side != "device"
        or finding.cause in ("fusion", "state")
        or {placement.get(name) for name in finding.layers} != {"cpu"}
    ):
        return finding
    return replace(finding, evidence=f"{finding.evidence} {evidence.WRONG_ON_CPU}", hints=(*finding.hints, RAN_ON_CPU))


def _edges(layers: Sequence[Layer]) -> tuple[tuple[int, int], ...]:
    source = {name: index for index, layer in enumerate(layers) for name in layer.outputs}
    pairs = ((source[name], index) for index, layer in enumerate(layers) for name in layer.inputs if name in source)
    return tuple(dict.fromkeys(pairs))


def layer_rows(layers: Sequence[Layer], stats: RunStats, found: Sequence[FindingData] = ()) -> Iterator[LayerRow]:
    """Yield a row for each layer, with the status of its finding or else of its check."""
    failed: Mapping[str, Status] = {
        name: "imprecise" if finding.severity == "imprecise" else "fault"
        for finding in reversed(found)
        for name in finding.layers
        if not is_about_whole_run(finding)
    }
    origin, covering = stats.origin, defaultdict[str, list[TensorCheck]](list)
    for check in stats.checks.values():
        for layer in check.region.layers:
            covering[layer.name].append(check)
    for layer in layers:
        placement, reason = origin.placement.get(layer.name, "unknown"), origin.reasons.get(layer.name, "")
        row = LayerRow(layer.name, layer.shown_op, layer.outputs[0], placement, "unchecked", reason=reason)
        own = [check for check in covering[layer.name] if check.name in layer.outputs]
        if not covering[layer.name]:
            yield replace(row, note=NOT_LOGGED)
            continue
        check = max(own or covering[layer.name], key=lambda check: check.score.order)
        row = replace(row, status=failed.get(layer.name, check.score.status), note=check.note)
        if own:
            limits: Any = {"ok_ratio": band.ok, "fault_ratio": band.fault} if (band := check.score.band) else {}
            errors = error_figures(check.accumulated, check.local, check.in_steps)
            yield replace(row, output=check.name, local_ratio=check.score.ratio, **limits, **errors)
        else:
            yield replace(row, note=row.note or f"merged into {check.region.layers[-1].name}")


def _with_resolution(row: LayerRow, stats: RunStats) -> LayerRow:
    """Add the layer's resolution. It is `unchecked` unless some error in it is known to fail the run."""
    resolution = math.inf if row.status == "unchecked" else stats.resolutions.get(row.name, math.inf)
    if resolution < math.inf or row.status != "ok":
        return replace(row, resolution=resolution)
    note = TOO_FAR if row.name not in stats.resolutions else UNSEEN if row.output not in stats.checks else ALL_NOISE
    return replace(row, resolution=resolution, status="unchecked", note=note)


def _samples(stats: RunStats, rows: Sequence[LayerRow], found: Sequence[FindingData]) -> Iterator[SampleRow]:
    """Give each sample the status that its findings have. A cause can make that milder or worse than the score's."""
    final = {row.name: row.status for row in rows}
    ceiling: Status = "fault" if any(finding.severity != "imprecise" for finding in found) else "imprecise"
    leads = {stats.checks[f.tensor].region.names[0]: f.layers[0] for f in found if _is_of_region(f, stats)}
    for row, failed in zip(stats.samples, stats.failed, strict=True):
        # A row that names no layer has the status of the model's outputs.
        statuses: list[Status] = ["ok" if row.layer else min(row.status, ceiling, key=RANK.__getitem__)]
        for name, own in failed.items():
            check = stats.checks[name]
            said = final[check.region.layers[-1].name]
            statuses.append(said if own == check.score.status else min(own, said, key=RANK.__getitem__))
        status = max(statuses, key=RANK.__getitem__)
        yield replace(row, status=status, layer=leads.get(row.layer, row.layer) if status != "ok" else "")


def _is_of_region(finding: FindingData, stats: RunStats) -> bool:
    return finding.tensor in stats.checks and set(finding.layers) == set(stats.checks[finding.tensor].region.names)


def _notes(judge: Judge, stats: RunStats, rows: Sequence[LayerRow], samples: Sequence[SampleRow]) -> Iterator[str]:
    if stats.precision.narrow and stats.precision.narrow.stored:
        yield f"The logged values are {stats.precision.judged_at.name}, so they are judged at that precision."
    if judge.strict:
        yield "strict=True: any bit that differs is a fault."
    if on_cpu := [row.name for row in rows if row.placement == "cpu" and row.status in ("ok", "unchecked")]:
        layers, say = ("layer", "says") if len(on_cpu) == 1 else ("layers", "say")
        yield f"{len(on_cpu)} {layers} ran on the CPU, and {say} nothing of the device: {listing(on_cpu, 3)}."
    for reason, count in Counter(row.note for row in rows if row.status == "unchecked").items():
        names = listing((row.name for row in rows if row.note == reason), 3)
        yield f"Unchecked, because {reason}: {names if reason == ONLY_TAPPED else f'{count} of the layers'}."
    regions = [check.region for check in stats.checks.values() if len(check.region.layers) > 1]
    if regions:
        merged = len({layer.name for region in regions for layer in region.layers})
        largest = max(len(region.layers) for region in regions)
        text = f"{merged} layers were judged in merged groups of up to {largest}, where small faults can hide."
        quantized = any(op_traits.quantizes(node) for region in regions for node in region.nodes)
        yield text + (" In a quantized model, a pass over a large group is weak evidence." if quantized else "")
    if nonfinite_layer := _first_nonfinite(judge, stats):
        yield f"On the CPU too, NaN or Inf is born at {nonfinite_layer!r}: it comes from the model or its inputs."
    if stats.precision.judged_at.name != FLOAT32.name and not any(
        c.failed or c.only_tapped for c in stats.checks.values()
    ):
        yield from _of_accumulated_rounding(judge, stats)
    if len(samples) > 1:
        yield from _of_samples(samples)
    if stats.unspecified_outputs:
        names = listing(stats.unspecified_outputs, 3)
        yield f"The untapped model was checked only for gross errors at {names}, on which right devices may differ."
    if any(
        row.nonfinite for row in rows if row.status in ("ok", "unchecked") and row.output in judge.cpu.graph.outputs
    ):
        remedy = (
            "Check the inputs."
            if nonfinite_layer
            else "The CPU's do not: fix the layer where they are born, and run again."
        )
        yield f"The outputs hold NaN or Inf, and such values show little of the device. {remedy}"
    if not judge.strict and (steps := [row.off_by_one for row in rows if row.off_by_one > 0 and row.status == "ok"]):
        most = max(steps)
        yield Detail(f"Up to {most:.2%} of a quantized layer's values are off by one step, which counts as rounding.")


def _of_accumulated_rounding(judge: Judge, stats: RunStats) -> Iterator[str]:
    """Yield a note if the rounding of layers that are each right adds up to a large error in an output."""
    totals = {name: stats.checks[name].accumulated for name in judge.cpu.graph.outputs if name in stats.checks}
    shares = {name: total.error_share for name, total in totals.items() if total.size >= LEAST_VALUES}
    if shares and shares[worst := max(shares, key=shares.__getitem__)] > MAX_RELATIVE_RMS:
        yield f"No layer is wrong, but their rounding leaves output {worst!r} off by {shares[worst]:.0%}."


def _first_nonfinite(judge: Judge, stats: RunStats) -> str | None:
    """Return the layer where the CPU's own NaN or Inf first appears on its way to an output."""
    spoiled = {n: c for n, c in stats.checks.items() if c.accumulated.expected_nan + c.accumulated.expected_inf}
    check = next((spoiled[name] for name in judge.cpu.graph.outputs if name in spoiled), None)
    while check and (source := next((spoiled[name] for name in check.region.inputs if name in spoiled), None)):
        check = source
    return check.region.names[0] if check else None


def _of_samples(samples: Sequence[SampleRow]) -> Iterator[str]:
    if faulty := [row.label or row.sample for row in samples if row.status == "fault"]:
        judged = sum(row.status != "unchecked" for row in samples)
        yield f"{len(faulty)} of {judged} samples show a fault: {listing(faulty, 5)}."
