"""The statistics of some samples: those of the judge, and the accuracy of their outputs."""

from dataclasses import dataclass, replace
from typing import cast

from .._accuracy.tally import Tally
from .._stats.run_stats import RunStats


@dataclass(kw_only=True)
class Stats(RunStats):
    """The judge's statistics, with the `accuracy` of the same samples.

    If the samples are steps, a fault is kept as it was at the step where it started, and not where it was worst.
    """

    accuracy: Tally
    has_steps: bool = False

    def merge(self, later: RunStats) -> None:
        assert isinstance(later, Stats)
        checks, outputs = dict(self.checks), dict(self.output_mismatches)
        super().merge(later)
        self.accuracy += later.accuracy
        if not self.has_steps:
            return
        for name, first in checks.items():
            if first.failed and (merged := self.checks[name]).score.status == first.score.status:
                self.checks[name] = replace(first, accumulated=merged.accumulated, local=merged.local)
        for key, found in outputs.items():
            if self.output_mismatches[key].score.status == found.score.status:
                self.output_mismatches[key] = found

    def without_tensors(self) -> "Stats":
        return cast(Stats, super().without_tensors())

    @property
    def worst_samples(self) -> set[int]:
        """The judge's worst samples, and those on which the model and its export are furthest from their originals."""
        return super().worst_samples | {self.accuracy.worst[1], self.accuracy.worst_export[1]}
