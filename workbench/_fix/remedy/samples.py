"""Chooses the samples with which a remedy is searched for, calibrated, and confirmed."""

from collections.abc import Iterator, Sequence
from itertools import islice

from ..._core.values import Values
from ..._inputs.dataset import Dataset, InputSample

# This many samples choose among the changes. A metric sees more: it moves in jumps.
SEARCHED_SAMPLES, METRIC_SAMPLES = 8, 512
CALIBRATION_SAMPLES = 64
# One sample in this many is held out: it does not calibrate, and confirms the remedy.
HELD_OUT_EVERY = 4


class Samples:
    """The `first` of the user's samples, of which some are `held_out` from any calibration that a remedy does.

    `searched` are the samples with the indices in `worst`, and then the first ones. `others` are the rest of `first`.
    """

    def __init__(self, dataset: Dataset, worst: Sequence[int]) -> None:
        worst, found = worst[:SEARCHED_SAMPLES], dict[int, InputSample]()
        for item in islice(dataset.items(), max([METRIC_SAMPLES - 1, *worst]) + 1):
            found |= {item.index: item} if item.index < METRIC_SAMPLES or item.index in worst else {}
        self.first = list(found.values())
        searched = list(dict.fromkeys([*(index for index in worst if index in found), *found]))[:SEARCHED_SAMPLES]
        self.searched = [found[index] for index in searched]
        self.others = [item for item in self.first if item.index not in searched]
        self.held_out = [item for item in self.first if self._is_held_out(item)]

    def __iter__(self) -> Iterator[Values]:
        """Yield the feeds that calibrate."""
        feeds = (item.feed for item in (*self.searched, *self.others) if not self._is_held_out(item))
        return islice(feeds, CALIBRATION_SAMPLES)

    def _is_held_out(self, item: InputSample) -> bool:
        every = min(HELD_OUT_EVERY, len(self.first))
        return every > 1 and item.index % every == every - 1
