"""Calibration methods that clip rare large values, so that the common ones get finer steps."""

from dataclasses import replace

import numpy as np

from .._core.thresholds import KEPT_SHARE
from .calibrate import MAGNITUDES, Seen
from .recipe import Ranges


def clipped(seen: Seen, method: Ranges, steps: int) -> Seen:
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
