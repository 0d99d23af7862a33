"""How much an output varies between samples. What is the same for every input carries no answer."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

# Only so many evenly spaced places of an output are followed, in so many rows of a sample.
PLACES, ROWS = 1024, 1024


@dataclass(frozen=True)
class _Moments:
    """The mean of each place over some `rows`, and the sum of the `squares` about those means."""

    rows: int
    means: np.ndarray
    squares: float

    def __add__(self, other: "_Moments") -> "_Moments":
        rows, step = self.rows + other.rows, other.means - self.means
        between = float(step @ step) * self.rows * other.rows / rows
        return _Moments(rows, self.means + step * (other.rows / rows), self.squares + other.squares + between)


@dataclass(frozen=True)
class Variation:
    """The variation at each place of an output. `+` merges samples. Only rows of one shape are set side by side."""

    by_shape: Mapping[tuple[int, ...], _Moments] = field(default_factory=dict)

    @classmethod
    def of(cls, x: np.ndarray) -> "Variation":
        """Return the variation along the first axis. NaN and Inf count as zero."""
        rows = x.reshape(len(x), -1)
        rows = rows[:: len(rows) // ROWS | 1, :: rows.shape[1] // PLACES | 1].astype(np.float64)
        rows[~np.isfinite(rows)] = 0
        with np.errstate(all="ignore"):  # float64 values may be too large to square
            means = rows.mean(0) if len(rows) > 1 else rows[0]
            return cls({x.shape[1:]: _Moments(len(rows), means, float(np.square(rows - means).sum()))})

    def __add__(self, other: "Variation") -> "Variation":
        known = self.by_shape
        return Variation({**known, **{k: known[k] + x if k in known else x for k, x in other.by_shape.items()}})

    @property
    def pairs(self) -> int:
        """The number of values that have an earlier one at the same place."""
        return sum((moments.rows - 1) * moments.means.size for moments in self.by_shape.values())

    @property
    def variance(self) -> float:
        """The mean variance of a place. It is NaN for a single row."""
        return sum(moments.squares for moments in self.by_shape.values()) / pairs if (pairs := self.pairs) else math.nan

    @property
    def across_places(self) -> float:
        """The variance among the places' means."""
        return max((float(moments.means.var()) for moments in self.by_shape.values()), default=0.0)
