"""Calibration methods that clip rare large values, so that the common ones get finer steps."""

from dataclasses import replace

import numpy as np

from .calibrate import MAGNITUDES, TensorRange
from .recipe import Ranges

# Calibration by percentile keeps this share of the values unclipped, which still clips only the far tail.
KEPT_SHARE = 0.9999


def clipped(seen: TensorRange, method: Ranges, steps: int) -> TensorRange:
    """Return the statistics with the range that the method chooses for a grid of this many steps."""
    used = np.flatnonzero(seen.counts)
    if method == "extremes" or used.size < 2 or not np.isfinite(seen.high - seen.low):
        return seen
    counts, sizes = np.asarray(seen.counts)[used], MAGNITUDES[used].astype(np.float64)
    limits = MAGNITUDES[np.minimum(used + 1, MAGNITUDES.size - 1)].astype(np.float64)
    if method == "percentile":
        limit = limits[np.searchsorted(np.cumsum(counts), KEPT_SHARE * counts.sum())]
    else:
        limits = limits[limits * steps > limits[-1]]
        step = (np.minimum(seen.high, limits) - np.maximum(seen.low, -limits))[:, None] / steps
        errors = np.maximum(np.minimum(sizes**2, step**2 / 12), np.maximum(sizes - limits[:, None], 0) ** 2)
        limit = limits[(errors @ counts).argmin()]
    if limit <= MAGNITUDES[1]:  # nearly all values are zero
        return seen
    return replace(seen, low=max(seen.low, -float(limit)), high=min(seen.high, float(limit)))
