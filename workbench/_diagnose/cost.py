"""The cost of a finding: its share of the error in the model's outputs."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .._core.errors import WorkbenchError, log_ignored
from .._core.values import Value, Values, is_float, joined, shape_of
from .._judge.checks import Mismatch
from .._judge.judge import Judge
from .._model.quant_params import integer_range
from .._report.schema import FindingData
from .._stats.output_metrics import weakest_output
from .._stats.run_stats import RunStats


def with_costs(
    judge: Judge, stats: RunStats, golden: Callable[[int], Values], found: list[FindingData]
) -> list[FindingData]:
    """Give the findings their costs. The bad fusions together cost as much of the error as the taps take away."""
    costed = []
    for finding in found:
        mismatch = stats.mismatch_of(finding)
        if mismatch and set(finding.layers) <= set(mismatch.replay.region.names):  # and not a shared cause
            total = stats.samples[finding.sample].device_sqnr_db
            finding = replace(finding, cost=cost(judge, mismatch, golden(finding.sample), total))
        costed.append(finding)
    fused = sum(finding.cost or 0 for finding in costed if finding.cause == "fusion")
    share = max((output.share for output in stats.output_mismatches.values() if output.kind == "fusion"), default=0)
    return [replace(f, cost=f.cost / fused * share) if f.cause == "fusion" and f.cost else f for f in costed]


def cost(judge: Judge, mismatch: Mismatch, golden: Values, sqnr_db: float) -> float:
    """Return the share of the outputs' error that one mismatch causes, from 0 to 1.

    Its local error is added to the golden run. `sqnr_db` is that of the outputs with all of the device's errors.
    """
    graph, spoiled = judge.cpu.graph, {mismatch.name: with_error(golden[mismatch.name], mismatch)}
    try:
        outputs = {**golden, **judge.cpu.resume(golden, spoiled, graph.outputs)}
    except WorkbenchError as error:
        log_ignored(error, "The model cannot go on from the wrong tensor, so the finding carries all the error")
        return 1.0
    own = weakest_output(judge.cpu, outputs, golden)
    if own is None or own.nonfinite_mismatch:
        return 1.0
    if any(shape_of(outputs[n]) != shape_of(golden[n]) for n in graph.outputs if n in golden):
        return 1.0
    if own.sqnr_db == math.inf:
        return 0.0
    return 10 ** (min(sqnr_db - own.sqnr_db, 0) / 10) if math.isfinite(sqnr_db) else float(own.sqnr_db <= sqnr_db)


def with_error(golden: Value, mismatch: Mismatch) -> Value:
    """Return a golden tensor with the mismatch's local error added."""
    actual, expected = joined(mismatch.actual), joined(mismatch.expected)
    if isinstance(golden, list) or not actual.shape == expected.shape == golden.shape:
        return mismatch.actual
    with np.errstate(all="ignore"):
        if is_float(golden.dtype):
            moved = np.where(np.isfinite(expected), golden + (actual - expected), actual)
        elif mismatch.replay.in_steps(mismatch.name):
            moved = np.clip(golden.astype(np.int32) + actual - expected.astype(np.int32), *integer_range(golden.dtype))
        else:
            moved = actual
        return np.asarray(np.where(actual == expected, golden, moved)).astype(golden.dtype)
