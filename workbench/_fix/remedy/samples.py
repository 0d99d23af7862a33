"""Chooses the samples with which a remedy is searched for, calibrated, and confirmed."""

import math
from collections.abc import Iterator
from itertools import islice

from ..._core.values import Values
from ..._inputs.dataset import Dataset, InputSample
from ..._report.schema import ResultData

# This many samples choose among the changes. A metric sees more: it moves in jumps.
SEARCHED_SAMPLES, METRIC_SAMPLES = 8, 64
FIRST_SAMPLES = 64
# One sample in this many is held out: it does not calibrate, and confirms the remedy.
HELD_OUT_EVERY = 4


class Samples:
    """The `first` of the user's samples, of which some are `held_out` from any calibration that a remedy does.

    `searched` and then `others` are the worst samples of a `verdict` or, without one, the first.
    """

    def __init__(self, dataset: Dataset, verdict: ResultData | None) -> None:
        worst = _worst_first(verdict)[:METRIC_SAMPLES] if verdict else []
        wanted = {*worst, *range(FIRST_SAMPLES)}
        found = {item.index: item for item in islice(dataset.items(), max(wanted) + 1) if item.index in wanted}
        self.first = list(found.values())[:FIRST_SAMPLES]
        ranked = [found[index] for index in dict.fromkeys([*worst, *found]) if index in found]
        self.searched, self.others = ranked[:SEARCHED_SAMPLES], ranked[SEARCHED_SAMPLES:METRIC_SAMPLES]
        self.held_out = [item for item in self.first if self._is_held_out(item)]

    def __iter__(self) -> Iterator[Values]:
        """Yield the feeds that calibrate."""
        items = {item.index: item for item in (*self.first, *self.searched)}
        return (item.feed for item in items.values() if not self._is_held_out(item))

    def _is_held_out(self, item: InputSample) -> bool:
        every = min(HELD_OUT_EVERY, len(self.first))
        return every > 1 and item.index % every == every - 1


def _worst_first(verdict: ResultData) -> list[int]:
    by_error = sorted(verdict.sample_rows, key=lambda row: row.sqnr_db if row.sqnr_db < math.inf else math.inf)
    return list(dict.fromkeys([*(row.sample for row in verdict.regressions), *(row.sample for row in by_error)]))
