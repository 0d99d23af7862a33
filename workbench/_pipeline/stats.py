"""The statistics of some samples: those of the judge, and the accuracy of their outputs."""

from dataclasses import dataclass
from typing import cast

from .._accuracy.tally import Tally
from .._stats.run_stats import RunStats


@dataclass(kw_only=True)
class Stats(RunStats):
    """The judge's statistics, with the `accuracy` of the same samples."""

    accuracy: Tally

    def merge(self, later: RunStats) -> None:
        assert isinstance(later, Stats)
        super().merge(later)
        self.accuracy += later.accuracy

    def without_tensors(self) -> "Stats":
        return cast(Stats, super().without_tensors())

    @property
    def worst_samples(self) -> set[int]:
        """The judge's worst samples, and the one on which the model is furthest from its original."""
        return super().worst_samples | {self.accuracy.worst[1]}
