"""Separates attention masks from data, so that comparisons can leave them out.

A mask's large values would raise the noise floor and hide real errors, and each device clamps them in its own way.
"""

import math

import ml_dtypes
import numpy as np

from .metrics import Metrics, measure
from .thresholds import MASK, MASK_GAP, MASK_LEVEL_FACTOR, MASK_LEVELS
from .values import distinct, is_float, subsample


def mask_level(x: np.ndarray) -> float:
    """Return the level below which the values of `x` are masks, or -inf if it has none.

    Masks are very negative, lie at a few levels, and are far from all the other values.
    """
    if not is_float(x.dtype) or (x.itemsize > 2 and x.min(initial=0) >= MASK) or not (below := x < MASK).any():
        return -math.inf
    some = subsample(x)
    levels = np.floor(np.log(-some[some < MASK]) / math.log(MASK_LEVEL_FACTOR))
    if distinct(levels).size > MASK_LEVELS:
        return -math.inf
    largest = np.abs(x).max(where=~below & np.isfinite(x), initial=0)
    return max(min(MASK, -MASK_GAP * float(largest)), float(ml_dtypes.finfo(x.dtype).min))


def measure_unmasked(actual: np.ndarray, expected: np.ndarray, zero: float = 0.0) -> Metrics:
    """Compare two arrays as `measure` does, leaving out the masked positions."""
    metrics = measure(actual, expected, zero, MASK)
    if metrics.left_out and (level := mask_level(expected)) != MASK:
        return measure(actual, expected, zero, level)
    return metrics
