"""The reasons for which a run with no fault is still no clear pass."""

from collections.abc import Iterator, Sequence

from .._core.errors import listing
from .._core.thresholds import COARSE_RESOLUTION
from .._judge.judge import Judge
from .._report.schema import LayerRow
from .._stats.run_stats import RunStats


def doubts(judge: Judge, stats: RunStats, rows: Sequence[LayerRow]) -> Iterator[str]:
    """Yield each reason, with what to log or pass to learn more."""
    if changed := stats.changed_answer:
        imprecise = [row.name for row in rows if row.status == "imprecise"]
        where = (
            f"Look at the imprecise {listing(imprecise, 3)}"
            if imprecise
            else "Log more layers, or run in a wider format"
        )
        yield (
            f"On sample {changed.sample}, output {changed.name!r} gives answer {changed.actual} for "
            f"{changed.expected}, whose lead of {changed.margin:.3g} is more than rounding explains. {where}."
        )
    written = {name for layer in judge.layers for name in layer.outputs}
    if missing := [name for name in judge.cpu.graph.outputs if name in written and name not in stats.checks]:
        yield f"The model's output {listing(missing, 3)} was not checked. Log it too."
    coarse = [row for row in rows if row.status == "unchecked" or row.resolution > COARSE_RESOLUTION]
    if 2 * len(coarse) > len(rows):
        hidden = [row.output for row in coarse if row.output not in stats.checks]
        spread = hidden[len(hidden) // 4 :: len(hidden) // 4 + 1]
        advice = (
            f"Log more layers, such as {listing(spread)}."
            if 2 * len(hidden) > len(coarse)
            else "Pass other inputs, or run the model in a wider format. The column `note` of result.layers says more."
        )
        yield f"An error of {COARSE_RESOLUTION:.0%} could pass in {len(coarse)} of the {len(rows)} layers. {advice}"
