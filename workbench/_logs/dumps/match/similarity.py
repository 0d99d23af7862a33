"""How alike two tensors are. This only tells which is which: whether one is right is for the judge to say."""

from functools import lru_cache

import numpy as np

# Distances. Six printed digits give 1e-6, float16 1e-3, and a healthy 8-bit layer up to 0.03. A Relu moves by 0.5.
SAME, CLOSE = 2e-5, 0.2
# The correlation from which a wrong tensor still shows what it should have been.
RELATED = 0.5
PROBED = 512  # values looked at in a first comparison
MASK, HUGE = -9000.0, 1e30


@lru_cache(maxsize=256)
def probes(size: int) -> np.ndarray:
    return np.arange(size) if size <= PROBED else np.sort(np.random.default_rng(size).integers(size, size=PROBED))


def distance(rows: np.ndarray, other: np.ndarray) -> np.ndarray:
    """From each row, or from one flat array: 0 for equal values, and about 1 for unrelated ones."""
    a, b = _without_extremes(rows), _without_extremes(other)
    centre = b.mean() if b.size > 4 and b.min() < b.max() else 0
    return np.sqrt(_energy(a - b) / (_energy(a - centre) + _energy(b - centre) + 1e-300))


def correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Its size, and 0 where chance could give as much."""
    a, b = (x - x.mean() for x in map(_without_extremes, (first, second)))
    found = float(abs(a @ b) / (np.sqrt(_energy(a)) * np.sqrt(_energy(b)) + 1e-300))
    return found if found > min(3 / a.size**0.5, 0.999) and a.size > 2 else 0.0


def _without_extremes(x: np.ndarray) -> np.ndarray:
    """Masks, NaN and Inf would drown all other values."""
    with np.errstate(all="ignore"):
        x = x.astype(np.float64)
        return x if x.size and MASK < x.min() <= x.max() < HUGE else np.where((x > MASK) & (x < HUGE), x, -1.0)


def _energy(x: np.ndarray) -> np.ndarray:
    return np.einsum("...i,...i->...", x, x)
