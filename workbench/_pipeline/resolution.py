"""Measures each layer's resolution on the first sample, and again on the last one where the first shows little."""

import math
from dataclasses import replace

from .._core.thresholds import COARSE_RESOLUTION
from .._judge.resolution import resolutions
from .investigation import Investigation


def with_resolutions(found: Investigation) -> Investigation:
    """Add the resolutions to the statistics. A blank first sample would hide what the others rule out."""
    first, judge, last = found.stats.first, found.runner.judge, found.judged.last
    assert first
    measured = resolutions(judge.cpu, first.golden, first.limits, set(judge.layers))
    coarse = {layer for layer, value in measured.items() if value > COARSE_RESOLUTION}
    coarse = {layer for layer in coarse if judge.cpu.graph.after_unknown.isdisjoint(layer.outputs)}  # golden guesses
    if coarse and last is not found.feeds[0]:
        golden = judge.golden(last)
        checker = replace(judge, reference=None).checker(
            0, golden, {n: golden[n] for n in first.logged}, found.stats.origin
        )
        regions = dict.fromkeys(limit.region for limit in first.limits if not coarse.isdisjoint(limit.region.layers))
        list(checker.checks(list(regions), found.stats.precision.judged_at, with_limits=True))
        again = resolutions(judge.cpu, golden, checker.limits, coarse)
        measured |= {layer: min(measured[layer], again.get(layer, math.inf)) for layer in coarse}
    return replace(found, stats=replace(found.stats, resolutions={layer.name: x for layer, x in measured.items()}))
