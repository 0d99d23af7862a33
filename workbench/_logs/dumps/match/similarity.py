"""Measures how alike two tensors are. This only matches files to tensors: the judge says whether they are right."""

from functools import lru_cache

import numpy as np

from ...._core.thresholds import MASK, SAME_DISTANCE

# Distances that agree to this many decimals are tied. One ulp of float32 in one of 512 values still shows.
DISTANCE_DECIMALS = 10
# A first comparison looks at this many values.
COMPARED_VALUES = 512
# Values from this size on are left out, like masks, NaN and Inf: they would hide all others.
HUGE_VALUE = 1e30
# With this many values or more, a distance is relative to their variation around the mean, and not to their size.
MIN_CENTRED_VALUES = 5
# A correlation counts as chance up to this many times 1/√n, but not above the second number. With fewer values than
# the third, it always does.
CHANCE_SIGMAS, MAX_CHANCE_CORRELATION, MIN_SIMILAR_VALUES = 3, 0.999, 3

TINY = 1e-300  # prevents a division by zero


@lru_cache(maxsize=256)
def probes(size: int) -> np.ndarray:
    """Return the flat indices that a first comparison looks at, in a tensor of this size."""
    return (
        np.arange(size)
        if size <= COMPARED_VALUES
        else np.sort(np.random.default_rng(size).integers(size, size=COMPARED_VALUES))
    )


def distance(rows: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Return the distance of `other` from each row, or from one flat array: 0 if equal, and about 1 if unrelated."""
    a, b = _without_extremes(rows), _without_extremes(other)
    centre = _centre(b)
    return np.sqrt(_energy(a - b) / (_energy(a - centre) + _energy(b - centre) + TINY))


class Rows:
    """Many flat arrays of one size, prepared so that their distances from another take one matrix product."""

    def __init__(self, rows: np.ndarray) -> None:
        rows = _without_extremes(rows)
        self._means = rows.mean(axis=1)
        self._centred = rows - self._means[:, None]
        self._energies = _energy(self._centred)

    def distances(self, other: np.ndarray) -> np.ndarray:
        """Return what `distance` returns, rounded so that the order of summation decides no tie."""
        b = _without_extremes(other)
        mean, centre = b.mean(), _centre(b)
        both = self._energies + _energy(centred := b - mean)
        products = (self._centred[:, None] @ centred)[:, 0]  # row by row, or BLAS's threads would spin between calls
        apart = both - 2 * products
        cancelled = np.flatnonzero(apart < SAME_DISTANCE * both)  # few of these differences' digits are right
        apart[cancelled] = _energy(self._centred[cancelled] - centred)
        apart += b.size * (self._means - mean) ** 2
        spread = both + b.size * ((self._means - centre) ** 2 + (mean - centre) ** 2)
        return np.sqrt(apart / (spread + TINY)).round(DISTANCE_DECIMALS)

    def correlations(self, other: np.ndarray) -> np.ndarray:
        """Return each row's absolute correlation with `other`, or 0 if chance could give as much."""
        b = _without_extremes(other)
        products = (self._centred[:, None] @ (centred := b - b.mean()))[:, 0]
        found = abs(products) / (np.sqrt(self._energies) * np.sqrt(_energy(centred)) + TINY)
        chance = min(CHANCE_SIGMAS / b.size**0.5, MAX_CHANCE_CORRELATION)
        return np.where((found > chance) & (b.size >= MIN_SIMILAR_VALUES), found, 0.0)


def correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Return the absolute correlation, or 0 if chance could give as much."""
    return float(Rows(first[None]).correlations(second)[0])


def _centre(x: np.ndarray) -> float:
    return x.mean() if x.size >= MIN_CENTRED_VALUES and x.min() < x.max() else 0.0


def _without_extremes(x: np.ndarray) -> np.ndarray:
    """Replace masks, NaN, Inf and huge values by -1. They would hide all other values."""
    with np.errstate(all="ignore"):
        x = x.astype(np.float64)
        if x.size and MASK < x.min() <= x.max() < HUGE_VALUE:
            return x
        return np.where((x > MASK) & (x < HUGE_VALUE), x, -1.0)


def _energy(x: np.ndarray) -> np.ndarray:
    return np.einsum("...i,...i->...", x, x)
