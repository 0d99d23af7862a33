"""Counts the answers of an output that change: classes, tokens, the labels of pixels, and detections."""

import math
from dataclasses import dataclass, field

import numpy as np

from .._core import thresholds as t
from .intervals import share_interval
from .variation import Variation

# Which leads are clear is known only after the last sample. Until then they are counted in bins, eight for each
# doubling. The first bin is for answers that are known to be near ties, and the last for those known to be clear.
BINS, BINS_PER_DOUBLING = 640, 8
NEAR_TIE, CLEAR = 0.0, math.inf


@dataclass(frozen=True, eq=False)
class Answers:
    """Of `count` answers, `changed` are not the original's. `+` merges samples.

    `leads` counts the kept and the changed answers by the original's lead, without exact ties and background.
    `scores` is the variation of the original's scores, against which a lead is clear or not.
    """

    noun: str = "answer"
    count: int = 0
    changed: int = 0
    leads: np.ndarray = field(default_factory=lambda: np.zeros((2, BINS), np.int64))
    scores: Variation = field(default_factory=Variation)

    def __add__(self, other: "Answers") -> "Answers":
        count, changed = self.count + other.count, self.changed + other.changed
        return Answers(self.noun, count, changed, self.leads + other.leads, self.scores + other.scores)

    @property
    def clear(self) -> tuple[int, int]:
        """The number of clear answers that changed, and that of all clear answers."""
        variance = self.scores.variance if self.scores.pairs else self.scores.across_places
        first = max(int(_bins(np.array(t.CLEAR_LEAD * variance**0.5))), 1)
        kept, changed = (int(counts[first:].sum()) for counts in self.leads)
        return changed, kept + changed

    @property
    def problem(self) -> str:
        """The words that say that too many clear answers change, or ""."""
        changed, clear = self.clear
        if changed > t.MOST_CHANGED * clear and (changed >= t.LEAST_CHANGED or self._interval[0] > t.MOST_CHANGED):
            return f"changes {changed:,} of {clear:,} clear {self.noun}s"
        return ""

    @property
    def mostly_changed(self) -> str:
        """The words that say that over half of all answers change, near ties included, or ""."""
        kept, changed = self.leads.sum(1).tolist()
        is_ruined = changed >= t.LEAST_CHANGED and changed > kept
        return f"changes {changed:,} of {kept + changed:,} {self.noun}s" if is_ruined else ""

    @property
    def are_enough(self) -> bool:
        """Whether so many clear answers stay that the share of those that change is known to be low."""
        return self._interval[1] <= t.MOST_CHANGED

    @property
    def _interval(self) -> tuple[float, float]:
        return share_interval(*self.clear, is_one_sided=True)


def of_leads(noun: str, changed: np.ndarray, leads: np.ndarray, scores: Variation | None = None) -> Answers:
    """Return the answers of one sample. Those with a lead that is NaN are only counted."""
    told = ~np.isnan(leads)
    leads = np.bincount(_bins(leads[told]) + BINS * changed[told], minlength=2 * BINS).reshape(2, BINS)
    return Answers(noun, changed.size, int(np.count_nonzero(changed)), leads, scores or Variation())


def of_labels(actual: np.ndarray, expected: np.ndarray, is_selected: bool) -> Answers:
    """Return the answers of an output of labels. A label that fills most of it on both sides is background."""
    changed = ~np.isin(expected, actual) if is_selected else actual != expected
    labels, counts = np.unique(expected, return_counts=True)
    has_background = labels.size > 1 and 2 * counts.max() > expected.size
    is_background = (expected == labels[counts.argmax()]) & ~changed & has_background
    return of_leads("label", np.ravel(changed), np.where(is_background, np.nan, CLEAR).ravel())


def of_detections(actual: np.ndarray, expected: np.ndarray) -> Answers:
    """Return the answers of scores from a Sigmoid: those that pass a usual threshold, on either side."""
    passes = np.maximum(actual, expected) > t.DETECTION_THRESHOLDS[0]
    ours, theirs = actual[passes][:, None], expected[passes][:, None].astype(np.float64)
    limits = np.array(t.DETECTION_THRESHOLDS)
    crosses = ((ours > limits) != (theirs > limits)) & (np.abs(ours - theirs) > t.HARMLESS_SCORE_ERROR)
    odds, other = theirs * (1 - limits), limits * (1 - theirs)  # as the score's odds to the threshold's
    is_above, is_below = odds > t.CLEAR_ODDS * other, t.CLEAR_ODDS * odds < other
    changed = crosses.any(1)
    is_clear = np.where(changed, (crosses & (is_above | is_below)).any(1), is_above[:, 0])
    return of_leads("detection", changed, np.where(is_clear, CLEAR, NEAR_TIE))


def _bins(leads: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.clip(np.rint(np.log2(leads) * BINS_PER_DOUBLING) + BINS // 2, 0, BINS - 1).astype(np.int64)
