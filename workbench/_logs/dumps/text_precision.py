"""What printing has done to a dump's values."""

from collections.abc import Iterable

import ml_dtypes
import numpy as np

from ..._core.values import subsample
from .entry import DumpArray

# Values may happen to be short, as 0.5 is. So fewer digits than C prints count only in so many different values, and
# one decimal never does. Nine digits tell any two float32 values apart.
USUAL_DIGITS, MANY_VALUES, FEWEST_DECIMALS, EXACT_DIGITS = 6, 256, 2, 9
# So many different values do not all fit a 16-bit format by chance.
MIN_DISTINCT_VALUES = 8


def rounding(entries: Iterable[DumpArray]) -> tuple[float, float]:
    """The largest error of a printed value: relative to it, and absolute."""
    printed = [entry for entry in entries if entry.digits]
    fixed = [entry.decimals for entry in printed if entry.decimals >= FEWEST_DECIMALS]
    if 2 * len(fixed) > len(printed):
        return 0.0, 0.5 * 10.0 ** -min(fixed)
    digits = max((entry.digits for entry in printed), default=EXACT_DIGITS)
    if digits < USUAL_DIGITS and all(np.unique(subsample(np.asarray(e.values))).size < MANY_VALUES for e in printed):
        digits = USUAL_DIGITS
    return (5 * 10.0**-digits if digits < EXACT_DIGITS else 0.0), 0.0


def restored(entry: DumpArray, value: np.ndarray) -> np.ndarray:
    """Values that were 16-bit floats before they were printed, exactly, so that their format can be seen."""
    if not entry.digits or value.dtype != np.float32 or np.unique(value.flat[:4096]).size < MIN_DISTINCT_VALUES:
        return value
    relative, absolute = rounding([entry])
    if relative > np.finfo(np.float16).eps / 16:  # any value would fit
        return value
    with np.errstate(all="ignore"):
        for narrow in ml_dtypes.bfloat16, np.float16:
            parts = (np.asarray(value.flat[:4096]), value)
            if all(np.allclose(x.astype(narrow).astype(x.dtype), x, 1.1 * relative, 1.1 * absolute) for x in parts):
                first_after_weights = np.unique(parts[0][abs(parts[0]) > absolute * 2**14]).size >= MIN_DISTINCT_VALUES
                return value.astype(narrow).astype(value.dtype) if first_after_weights else value
    return value
