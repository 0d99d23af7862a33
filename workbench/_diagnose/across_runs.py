"""The causes `state` and `flaky`: faults that depend on the run, or on the samples before it."""

from collections.abc import Iterator, Mapping

import numpy as np

from .._core.values import Values, joined, shape_of
from .._judge.checks import LATER, Mismatch, TensorCheck
from .._judge.judge import Judge
from .._stats.run_stats import RunStats
from .causes.search import Diagnosis
from .places.rearrangements import is_copy


def cause_across_runs(
    judge: Judge, stats: RunStats, check: TensorCheck, feeds: Mapping[int, Values]
) -> Diagnosis | None:
    """Return the cause that further runs showed, or `state` if the tensor holds an earlier sample's values."""
    if check.across_runs == LATER:
        return Diagnosis("state", "fault" if check.score.status == "fault" else "imprecise", LATER[1])
    repeated = Diagnosis(check.across_runs[0], "fault", check.across_runs[1]) if check.across_runs else None
    if not check.mismatch or check.sample not in stats.earlier or (repeated and repeated.cause == "flaky"):
        return repeated
    earlier = {"the previous sample": stats.earlier[check.sample][-1], "the first sample": feeds[0]}
    return next(_stale(judge, check.mismatch, earlier), repeated)


def _stale(judge: Judge, mismatch: Mismatch, earlier: Mapping[str, Values]) -> Iterator[Diagnosis]:
    actual, expected = joined(mismatch.actual), joined(mismatch.expected)
    if shape_of(mismatch.actual) != shape_of(mismatch.expected) or actual.dtype.kind in "Oc":
        return
    wrong = mismatch.floor.wrong(mismatch.name, mismatch.actual)
    for words, feed in earlier.items():
        old = joined(judge.golden(feed)[mismatch.name])
        if old.shape == actual.shape and is_copy(actual[wrong], old[wrong], expected[wrong]):
            share = "it holds" if np.mean(wrong | (old == expected)) > 0.5 else "a part of it holds"
            yield Diagnosis("state", "fault", f"{share} the values of {words}, so a buffer is stale")
