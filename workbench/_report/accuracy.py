"""The summary's second answer: how far the shipped outputs are from the original's."""

import math

from .schema import STATE, AccuracyRow, MetricRow, ResultData

NOT_MEASURED = "Accuracy was not measured: each output of the model is random, or was not logged."
NO_ORIGINAL = "The model is quantized, and what that cost is not measured."
HIDDEN_RUIN = "But computed in its own types, the model is ruined. This device hides that, and another may not."
LEADS = {True: "Usable", False: "Not usable", None: "Not known to be usable"}


def accuracy_line(verdict: ResultData) -> str:
    """Return the sentences on the weakest output and on the metrics; "" for a result of an older release."""
    if not verdict.accuracy:
        return NOT_MEASURED if verdict.original else ""
    answers = [row for row in verdict.accuracy if row.kind != STATE] or list(verdict.accuracy)
    ruined, doubted = ([row for row in answers if row.usable is usable] for usable in (False, None))
    doubted = [] if verdict.bounded else doubted
    weakest = min(ruined or doubted or answers, key=lambda row: math.inf if math.isnan(row.sqnr_db) else row.sqnr_db)
    subject = "output" if ruined or doubted or len(answers) == 1 else "the weakest output"
    said = weakest.problem if ruined or doubted else _figures(weakest)
    line = f"{LEADS[verdict.usable]}: against {verdict.original}, {subject} {weakest.output!r} {said}."
    if len(ruined) > 1:
        line += f" {len(ruined)} of {len(answers)} outputs are ruined."
    classes = next((row for row in answers if not math.isnan(row.top1)), None)
    is_exact = all(row.sqnr_db == math.inf for row in answers)
    if classes and not is_exact:
        line += f" Top-1 of {classes.output!r} agrees in {classes.top1:.1%} of cases."
    has_text = any(row.kind == "tokens" for row in answers) and not is_exact
    shown = {"accuracy", *(("kl", "perplexity") if has_text else ())}
    means = (_of_metric(row) for row in verdict.metrics if row.is_bounded or row.name in shown)
    hidden = HIDDEN_RUIN * (verdict.usable is not False and verdict.ruined_on_cpu)
    unknown = NO_ORIGINAL * verdict.lacks_original
    return " ".join(filter(None, [line + _stages(weakest), *means, unknown, hidden, verdict.tokens]))


def _of_metric(row: MetricRow) -> str:
    said = f"The mean of {row.name!r} is {row.mean:.4g}"
    facts = [f"the original has {row.original:.4g}"] * (math.isfinite(row.original) and row.original != 0)
    facts += [f"difference {row.low:+.3g} to {row.high:+.3g} at 95%"] * math.isfinite(row.high - row.low)
    facts += [f"99% of positions are below {row.tail:.3g}"] * math.isfinite(row.tail)
    needs = [f"at least {row.at_least:g}"] * (row.at_least > -math.inf)
    needs += [f"at most {row.at_most:g}"] * (row.at_most < math.inf)
    return said + f" ({'; '.join(facts)})" * bool(facts) + f", and {' and '.join(needs)} is needed" * bool(needs) + "."


def _stages(row: AccuracyRow) -> str:
    """Return the sentence that splits an output's error, if an ancestor shows the part of the export or conversion."""
    stages = {
        "the export": row.export_sqnr_db,
        "quantization": row.quantization_sqnr_db,
        "the device": row.device_sqnr_db,
    }
    known = [
        f"{stage} {'no error' if db == math.inf else f'{db:.1f} dB'}"
        for stage, db in stages.items()
        if not math.isnan(db)
    ]
    return "" if math.isnan(row.export_sqnr_db) else f" Each stage alone: {', '.join(known)}."


def _figures(row: AccuracyRow) -> str:
    if math.isnan(row.sqnr_db):
        return "has about as many values"
    if row.sqnr_db == math.inf:
        return "is equal"
    gap = row.weakest_part_db - row.sqnr_db
    part = f" ({row.weakest_part_db:.1f} dB {'where it counts' if gap > 0 else 'in one part'})" if abs(gap) > 1 else ""
    return f"has an SQNR of {row.sqnr_db:.1f} dB{part} and a cosine of {row.cosine:.4f}"
