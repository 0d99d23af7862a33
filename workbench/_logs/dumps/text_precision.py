"""The rounding error that printing as text has added to a dump's values."""

from collections.abc import Iterable

import ml_dtypes
import numpy as np

from ..._core.grids import fits_format
from ..._core.values import subsample
from .entry import DumpArray

# Exact values may be short, as 0.5 is. So a file counts as printed with under six digits only if it has this many
# different values, and as printed with fixed decimals only if it has this many decimals.
MIN_VALUES_FOR_FEW_DIGITS, MIN_DECIMALS = 256, 2
# This many different values, among this many at the start of a tensor, do not all fit a 16-bit format by chance.
MIN_DISTINCT_VALUES, FORMAT_SAMPLE_SIZE = 8, 4096
# A value fits such a format if it is within this many times the error of printing.
PRINTING_LEEWAY = 1.1
# Any value would fit a 16-bit format, unless the relative error of printing is this many times below float16's ulp, and
# the value is this many times the absolute error of printing.
MIN_ULP_TO_PRINTING_ERROR, MIN_VALUE_TO_PRINTING_ERROR = 16, 2**14

# C prints six digits by default. Nine digits tell any two float32 values apart.
USUAL_DIGITS, EXACT_DIGITS = 6, 9


def rounding(entries: Iterable[DumpArray]) -> tuple[float, float]:
    """Return the largest error of a printed value: relative, and absolute."""
    printed = [entry for entry in entries if entry.digits]
    fixed = [entry.decimals for entry in printed if entry.decimals >= MIN_DECIMALS]
    if 2 * len(fixed) > len(printed):
        return 0.0, 0.5 * 10.0 ** -min(fixed)
    digits = max((entry.digits for entry in printed), default=EXACT_DIGITS)
    distinct = (np.unique(subsample(np.asarray(entry.values))).size for entry in printed)
    if digits < USUAL_DIGITS and all(count < MIN_VALUES_FOR_FEW_DIGITS for count in distinct):
        digits = USUAL_DIGITS
    return (5 * 10.0**-digits if digits < EXACT_DIGITS else 0.0), 0.0


def restored(entry: DumpArray, value: np.ndarray) -> np.ndarray:
    """Return the exact values, if they were 16-bit floats before they were printed. Their format can then be seen."""
    if not entry.digits or value.dtype != np.float32:
        return value
    head = np.asarray(value.flat[:FORMAT_SAMPLE_SIZE])
    if np.unique(head).size < MIN_DISTINCT_VALUES:
        return value
    relative, absolute = rounding([entry])
    if relative > np.finfo(np.float16).eps / MIN_ULP_TO_PRINTING_ERROR:  # any value would fit
        return value
    for narrow in ml_dtypes.bfloat16, np.float16:
        if all(fits_format(x, narrow, PRINTING_LEEWAY * relative, PRINTING_LEEWAY * absolute) for x in (head, value)):
            large = np.unique(head[abs(head) > absolute * MIN_VALUE_TO_PRINTING_ERROR])
            return value.astype(narrow).astype(value.dtype) if large.size >= MIN_DISTINCT_VALUES else value
    return value
