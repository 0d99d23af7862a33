"""The summary's second answer: how far the shipped outputs are from the original's."""

import math

from .schema import AccuracyRow, ResultData

NOT_MEASURED = "Accuracy was not measured: each output of the model is random, or was not logged."
HIDDEN_RUIN = "But computed in its own types, the model is ruined. This device hides that, and another may not."


def accuracy_line(verdict: ResultData) -> str:
    """Return the sentences on the weakest output and on the user's metric; "" for a result of an older release."""
    if not verdict.accuracy:
        return NOT_MEASURED if verdict.original else ""
    ruined = [row for row in verdict.accuracy if row.problem]
    weakest = min(ruined or verdict.accuracy, key=lambda row: math.inf if math.isnan(row.sqnr_db) else row.sqnr_db)
    lead = "Usable" if verdict.usable else "Not usable"
    subject = "output" if ruined or len(verdict.accuracy) == 1 else "the weakest output"
    line = f"{lead}: against {verdict.original}, {subject} {weakest.output!r} {weakest.problem or _figures(weakest)}."
    if len(ruined) > 1:
        line += f" {len(ruined)} of {len(verdict.accuracy)} outputs are ruined."
    classes = next((row for row in verdict.accuracy if not math.isnan(row.top1)), None)
    if classes and (classes.top1 < 1 or classes.sqnr_db < math.inf):
        line += f" Top-1 of {classes.output!r} agrees in {classes.top1:.1%} of cases."
    line += _stages(weakest)
    for row in verdict.metrics:
        line += f" The mean of {row.name!r} is {row.mean:.4g}, and at least {row.at_least:g} is needed."
    return " ".join(filter(None, [line, HIDDEN_RUIN * (verdict.usable and verdict.ruined_on_cpu), verdict.tokens]))


def _stages(row: AccuracyRow) -> str:
    """Return the sentence that splits an output's error, if a PyTorch module shows the export's part."""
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
