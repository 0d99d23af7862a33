"""Adds the second answer to a verdict: how far the shipped outputs are from the original's, and why."""

from collections import Counter
from dataclasses import replace

from .._accuracy.input_ranges import unlike_calibration
from .._accuracy.original import ITSELF, MODULE
from .._accuracy.reasons import explain
from .._core.precision import FLOAT32
from .._core.values import Values, joined
from .._diagnose.known_faults import mark_accepted
from .._golden.ort_kernels import HALVES
from .._judge.judge import Judge
from .._model.graph import is_quantized
from .._report.schema import MetricRow
from .investigation import Investigation

NO_ORIGINAL = "The model is quantized, and what that cost is not measured. Pass the float model as golden=."


def with_accuracy(found: Investigation) -> Investigation:
    """Add the outputs' accuracy, the quantization loss, and the reasons for both. Known faults count as accepted."""
    assert found.verdict
    verdict, stats, feeds = mark_accepted(found.verdict, found.case.accepted), found.stats, found.feeds
    original, tally, judge, bound = found.runner.original, stats.accuracy, found.runner.judge, found.case.bound
    worst = tally.worst[1] if tally.worst[1] in feeds else 0
    golden = stats.first.golden if stats.first and not worst else judge.golden(feeds[worst])
    if original.loss:  # it raises if the float model is another model, which no reason can explain
        original.loss.check_weights(stats.losses)
    reasons, costliest = explain(original, judge.layers, tally, golden, stats.losses)
    if original.loss:
        verdict = original.loss.added_to(verdict, stats.losses, costliest)
    if not found.case.has_seeded_inputs:
        reasons = [*unlike_calibration(tally.inputs), *reasons]
    is_own = original.label == ITSELF and not original.module
    # Two right float32 runs of one model may differ at will, where it is ill-conditioned. Neither is then the original.
    is_excused = is_own and verdict.precision == FLOAT32.name and not verdict.findings
    rows = tuple(tally.rows(is_excused and stats.reference is None))
    lacks_original = is_own and is_quantized(judge.cpu.graph)
    verdict = replace(
        verdict,
        original=MODULE if original.module else original.label,
        accuracy=rows,
        metrics=tuple(MetricRow(*row) for row in bound.checked(tally.metric_sums, tally.samples)) if bound else (),
        reasons=tuple(reasons),
        number_format=_number_format(judge, golden, verdict.precision),
        ruined_on_cpu=not bound and any(error.problem for error in tally.model.values()),
        notes=(*verdict.notes, *[NO_ORIGINAL] * lacks_original),
    )
    return replace(found, verdict=verdict)


def _number_format(judge: Judge, golden: Values, precision: str) -> str:
    """Return the quantized or 16-bit type that most layers write, with the precision of the others if it is low."""
    types = {name: joined(golden[name]).dtype for layer in judge.layers for name in layer.outputs}
    narrow = Counter(
        dtype.name
        for name, dtype in types.items()
        if dtype in HALVES or (dtype.itemsize <= 2 and judge.cpu.quant_params.written(name))
    )
    names = [name for name, _ in narrow.most_common(1)]
    if names and precision != FLOAT32.name:
        names.append(precision)
    return " and ".join(dict.fromkeys(names))
