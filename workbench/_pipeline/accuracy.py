"""Adds the accuracy to a verdict: how far the shipped outputs are from the original's, and why."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from .._accuracy.input_ranges import unlike_calibration
from .._accuracy.original import ITSELF
from .._accuracy.output_error import summed
from .._accuracy.own_metric import knows_the_sample
from .._accuracy.reasons import explain, of_rounding
from .._accuracy.rows import accuracy_rows
from .._core.errors import ignoring_errors, listing
from .._core.precision import FLOAT32
from .._core.values import HALVES, Values, joined
from .._diagnose.known_faults import mark_accepted
from .._judge.judge import Judge
from .._model.graph import holds_codes
from .._model.state_outputs import state_outputs
from .._report.schema import MetricRow, ResultData, SampleRow
from .investigation import Investigation


def with_accuracy(found: Investigation) -> Investigation:
    """Add the outputs' accuracy, the quantization loss, and the reasons for both. Known faults count as accepted."""
    assert found.verdict
    verdict, stats, feeds = mark_accepted(found.verdict, found.case.accepted), found.stats, found.feeds
    original, tally, judge, board = found.runner.original, stats.accuracy, found.runner.judge, found.judged.board
    worst = tally.worst[1] if tally.worst[1] in feeds else 0
    golden = (
        stats.first.golden if stats.first and (not worst or original.label == ITSELF) else judge.golden(feeds[worst])
    )
    found.runner.release_original()
    floats, losses = original.values(golden) if original.loss else {}, stats.losses
    if original.loss:
        losses = losses if found.runner.measures_loss(worst) else summed(losses, original.loss.measure(golden, floats))
        original.loss.check_weights(losses)  # it raises if the float model is another, which no reason can explain
    reasons, costs = explain(original, judge.layers, tally, golden, floats, losses, len(board.rows))
    states = state_outputs(judge.cpu.graph, own.fed_back if (own := found.runner.own_state) else ())
    if original.loss:
        answers = [assembly.output for name, assembly in original.assemblies.items() if name not in states]
        verdict = replace(original.loss.added_to(verdict, losses, costs, answers), cost_sample=worst)
    if not found.case.has_seeded_inputs:
        reasons = [*unlike_calibration(tally.inputs), *reasons]
    is_own, metrics = original.label == ITSELF and not original.lineage, board.metrics()
    # Two right float32 runs of one model may differ at will, where it is ill-conditioned. Neither is then the original.
    is_excused = is_own and verdict.precision == FLOAT32.name and not verdict.findings and stats.reference is None
    judged = sum(row.status != "unchecked" for row in verdict.sample_rows)
    verdict = replace(
        verdict,
        original=original.lineage.label if original.lineage else original.label,
        accuracy=tuple(accuracy_rows(original, board.errors, tally, states, is_excused)),
        metrics=metrics,
        regressions=board.regressions,
        sample_rows=tuple(map(_with_figures, verdict.sample_rows, board.rows)),
        judged_samples=judged if found.case.judges_worst_only else 0,
        lacks_original=is_own and holds_codes(judge.cpu.graph) and not _has_own_truth(found, metrics),
        number_format=_number_format(judge, golden, verdict.precision, found.case.integer_type),
        ruined_on_cpu=not found.case.bound and any(e.problem for n, e in tally.model.items() if n not in states),
        doubts=(*verdict.doubts, *_of_unrepeated(found.judged.unrepeated)),
    )
    return replace(found, verdict=replace(verdict, reasons=(*reasons, *_of_rounding(found, verdict, worst))))


def _with_figures(judged: SampleRow, scored: SampleRow) -> SampleRow:
    own = {name: getattr(judged, name) for name in ("status", "layer", "local_ratio", "device_sqnr_db")}
    return replace(scored, **own, metrics={**judged.metrics, **scored.metrics})


def _has_own_truth(found: Investigation, metrics: Sequence[MetricRow]) -> bool:
    """Tell whether a bound is on a metric that can look up labels, and so needs no original."""
    bounded, metric = {row.name for row in metrics if row.is_bounded}, found.case.metric
    return bool(bounded & {"accuracy", "perplexity"} or (bounded and metric and knows_the_sample(metric)))


def _of_unrepeated(samples: Sequence[int]) -> Iterator[str]:
    if samples:
        yield (
            f"The outputs of sample {listing(samples, 3)} were worse at first than when its layers were judged, so "
            "the device may be flaky. Run compare() on all samples."
        )


def _of_rounding(found: Investigation, verdict: ResultData, worst: int) -> Iterator[str]:
    """Yield the reason for a model that is ruined by layers which are each right, as the device rounds them."""
    runner, ruined = found.runner, [row for row in verdict.accuracy if row.usable is False or verdict.bounded]
    is_devices = any(row.device_sqnr_db < row.quantization_sqnr_db for row in ruined) or not runner.original.loss
    if verdict.ok and verdict.usable is False and is_devices and (first := found.stats.first):
        with ignoring_errors("The CPU cannot go on from the device's tensors, so no layer's cost is known"):
            feed, logged = found.feeds[0], first.logged
            if worst and runner.can_probe:
                feed = found.feeds[worst]
                logged = runner.source.repeat(feed, runner.judge.golden(feed), (), False).tensors
            local = {name: check.local for name, check in found.stats.checks.items()}
            yield from of_rounding(runner.judge.cpu, runner.judge.layers, feed, logged, local)


def _number_format(judge: Judge, golden: Values, precision: str, integer_type: str) -> str:
    """Return the quantized or 16-bit type that most layers write, with the precision of the others if it is low."""
    types = {name: joined(golden[name]).dtype for layer in judge.layers for name in layer.outputs}
    narrow = Counter(
        dtype.name
        for name, dtype in types.items()
        if dtype in HALVES or (dtype.itemsize <= 2 and judge.cpu.quant_params.written(name))
    )
    names = [integer_type] if integer_type else [name for name, _ in narrow.most_common(1)]
    if names and precision != FLOAT32.name:
        names.append(precision)
    return " and ".join(dict.fromkeys(names))
