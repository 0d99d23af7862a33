"""The mean of one metric for both models, and the interval of their difference."""

import math
from array import array
from dataclasses import dataclass, field, replace

import numpy as np

from .._report.schema import MetricRow
from .intervals import paired_difference, paired_mean_interval, paired_share_interval, share_interval


@dataclass(frozen=True)
class Mean:
    """Three numbers for each batch item: the metric's sums for the original and as shipped, and its positions.

    The metric of an `is_exponent` one is the exponential of its mean. `ends` are the limits of a difference.
    """

    is_exponent: bool = False
    ends: tuple[float, float] = (-math.inf, math.inf)
    _items: array = field(default_factory=lambda: array("d"))

    def add(self, original: np.ndarray, shipped: np.ndarray, used: np.ndarray) -> float:
        """Add values of the shape [batch, positions], and return the shipped model's metric on them."""
        sums = np.stack([*(np.where(used, x, 0).sum(1) for x in (original, shipped)), used.sum(1)], 1, dtype=float)
        self._items.extend(sums[sums[:, 2] > 0].flat)
        return self._of(sums[:, 1], sums[:, 2])

    def add_one(self, original: float, shipped: float) -> None:
        self._items.extend((original, shipped, 1))

    def __bool__(self) -> bool:
        return bool(self._items)

    def row(self, name: str, is_rough: bool = False) -> MetricRow:
        """Return the means, and the 95% interval of their difference. A rough one reaches one standard error."""
        original, shipped, counts = np.array(self._items).reshape(-1, 3).T.copy()
        row = MetricRow(name, self._of(shipped, counts), original=self._of(original, counts))
        if not math.isfinite(row.difference):
            return row
        if is_rough:
            error = float(paired_difference(original, shipped, counts, self.is_exponent)[1])
            return replace(row, low=row.difference - error, high=row.difference + error)
        low, high = self._interval(original, shipped, counts)
        return replace(row, low=max(low, self.ends[0]), high=min(high, self.ends[1]))

    def _interval(self, original: np.ndarray, shipped: np.ndarray, counts: np.ndarray) -> tuple[float, float]:
        """Return the difference's interval. Counts have their own: where few differ, they show too little scatter."""
        both, total, changes = np.stack([original, shipped]), int(counts.sum()), shipped - original
        if (
            self.is_exponent
            or self.ends[0] == 0
            or not np.all((both == np.rint(both)) & (both >= 0) & (both <= counts))
        ):
            return paired_mean_interval(original, shipped, counts, self.is_exponent)
        gained, lost = int(changes.clip(0).sum()), int(-changes.clip(None, 0).sum())
        if self.ends[1] == 0:
            high, low = (-share for share in share_interval(lost, total))
        else:
            low, high = paired_share_interval(gained, lost, total)
        drawn = paired_mean_interval(original, shipped, counts) if total > len(counts) else (low, high)
        return min(low, drawn[0]), max(high, drawn[1])

    def _of(self, sums: np.ndarray, counts: np.ndarray) -> float:
        with np.errstate(all="ignore"):
            mean = sums.sum() / counts.sum()
            return float(np.exp(mean) if self.is_exponent else mean)
