"""Finds errors that hide in the wide floors of a recovered model's units, and add up in its outputs."""

from collections.abc import Iterator

from .._core.thresholds import DRAWS
from .._judge.judge import Judge
from .._judge.noise_floor import NoiseFloor
from .._judge.replay import Replay
from .._report.schema import FindingData
from .._stats.run_stats import RunStats


def of_unaccounted_error(judge: Judge, stats: RunStats) -> Iterator[FindingData]:
    """Yield a finding if an output of the first sample is a fault against the floor of the whole run.

    Rounding errors add up in squares, and a bias adds up in full. That run is made only if a unit exceeds its floor.
    """
    graph, first = judge.cpu.graph, stats.first
    wide = [check for check in stats.checks.values() if any(n.name in graph.rounding for n in check.region.nodes)]
    if not first or not first.expectation.is_cpu or not any(check.score.ratio > 1 for check in wide):
        return
    region = judge.regions.above(name for name in graph.outputs if name in stats.checks)
    replay = Replay.of(judge.cpu, region, first.golden, first.golden)
    floor = NoiseFloor(replay, stats.precision.judged_at, first.profile, whole_run=True)
    for name in filter(floor.is_requantized, region.outputs):
        if (score := floor.score(name, first.logged[name], DRAWS[1])).status == "fault":
            worst = max(wide, key=lambda check: check.score.ratio).region.names[0]
            text = (
                f"No single layer is wrong, and yet output {name!r} has {score.ratio:.1f} times the error that the "
                f"rounding of all layers explains. Small errors add up. The largest is at {worst!r}."
            )
            yield FindingData(region.names, "fault", "unknown", text)
            return
