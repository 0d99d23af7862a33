"""The reasons for which a run with no fault is still no clear pass."""

import math
from collections.abc import Iterator, Sequence

from .._core.errors import listing
from .._core.thresholds import COARSE_RESOLUTION
from .._core.values import joined
from .._judge.chance import unspecified
from .._judge.judge import Judge
from .._judge.resolution import is_exact
from .._logs.read import outputs_in
from .._report.schema import LayerRow
from .._stats.run_stats import RunStats


def resolution_range(judge: Judge, stats: RunStats, rows: Sequence[LayerRow]) -> tuple[float, ...]:
    """Return the median and the worst resolution of the checked layers that compute real numbers, if there are any."""
    sizes = sorted(row.resolution for row in _of_numbers(judge, stats, rows) if row.resolution < math.inf)
    return (sizes[(len(sizes) - 1) // 2], sizes[-1]) if sizes else ()


def doubts(judge: Judge, stats: RunStats, rows: Sequence[LayerRow], has_fault: bool) -> Iterator[str]:
    """Yield each reason, with what to log or pass to learn more. A fault explains a changed answer."""
    yield from (concern.text for concern in stats.origin.concerns if concern.severity == "doubt")
    if others := judge.cpu.graph.program.format.other_signatures():
        yield f"Only the file's first subgraph was compared, and not {listing(others, 3)}. Choose each with signature=."
    if (changed := stats.changed_answer) and not has_fault:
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
    if not has_fault and stats.reference is None:
        yield from _of_ruined_outputs(judge, stats)
    if missing := _unchecked_outputs(judge, stats):
        yield f"The model's output {listing(missing, 3)} was not checked. Log it too."
    numbers = _of_numbers(judge, stats, rows)
    coarse = [r for r in numbers or rows if r.status == "unchecked" or (numbers and r.resolution > COARSE_RESOLUTION)]
    if 2 * len(coarse) > len(numbers or rows):
        hidden = [row.output for row in coarse if row.output not in stats.checks]
        spread = hidden[len(hidden) // 4 :: len(hidden) // 4 + 1]
        advice = (
            f"Log more layers, such as {listing(spread)}."
            if 2 * len(hidden) > len(coarse)
            else "Pass other inputs, or run the model in a wider format. The column `note` of result.layers says more."
        )
        yield f"An error of {COARSE_RESOLUTION:.0%} could pass in {len(coarse)} of the {len(rows)} layers. {advice}"


def _of_ruined_outputs(judge: Judge, stats: RunStats) -> Iterator[str]:
    """Yield a reason if an output is far off after an imprecise layer, and after one that NaN or Inf left unchecked."""
    spoiled = {name for name, check in stats.checks.items() if check.accumulated.nonfinite_mismatch}
    for name in (name for name in judge.cpu.graph.outputs if spoiled and name in stats.checks):
        total = stats.checks[name].accumulated
        if not (total.nonfinite_mismatch or total.error_share > COARSE_RESOLUTION):
            continue
        above = judge.regions.above([name])
        layers = set(above.layers)
        path = [check for check in stats.checks.values() if check.region.layers[-1] in layers]
        if any(check.only_tapped for check in path):  # the model as shipped is right
            continue
        regions = (check.region for check in path if check.score.status == "unchecked")
        unchecked = [region.names[0] for region in regions if not spoiled.isdisjoint(region.inputs)]
        if unchecked and any(check.failed for check in path) and not unspecified(judge.cpu, above.nodes):
            yield f"Output {name!r} is far off, and {listing(unchecked, 3)} before it could not be checked."
            return


def _unchecked_outputs(judge: Judge, stats: RunStats) -> list[str]:
    """Return the outputs that were not checked. A check of their integers counts, since an NPU gives only those."""
    graph, written = judge.cpu.graph, {name for layer in judge.layers for name in layer.outputs}
    checked = outputs_in(stats.checks, graph)
    return [name for name in dict.fromkeys(graph.outputs) if name in written and name not in checked]


def _of_numbers(judge: Judge, stats: RunStats, rows: Sequence[LayerRow]) -> list[LayerRow]:
    """Leave out the layers of sizes and indices. One unit is a large share of those, and still a fault."""
    assert stats.first
    golden = stats.first.golden
    return [
        r for r in rows if r.output not in golden or not is_exact(judge.cpu, r.output, joined(golden[r.output]).dtype)
    ]
