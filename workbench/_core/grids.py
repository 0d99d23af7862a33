"""Finds the set of values that a tensor lies on: whole numbers, a quantizer's grid, or a narrow float format."""

import math
from typing import NamedTuple

import ml_dtypes
import numpy as np

from .thresholds import GRID_ULPS, MIN_GRID_EVIDENCE, SAME_SCALE, SMALL_CODE
from .values import SAMPLED, distinct, is_float, subsample

FLOAT32_ERROR, FLOAT16_ERROR = 2.0**-24, 2.0**-11  # of one rounding, relative to the value
STEPS = {8: 2**8 - 1, 16: 2**16 - 1}
# The values that a signed or an unsigned integer of this many bits may have.
ANY_8_BITS, ANY_16_BITS = (-(2**7), 2**8 - 1), (-(2**15), 2**16 - 1)


class Grid(NamedTuple):
    """Each value is a whole multiple of `scale`, and the multiples, with zero, span at most `bits` bits.

    It is `certain` unless a 16-bit float format would give such values too.
    """

    scale: float
    bits: int
    certain: bool


def find_grid(values: np.ndarray, printed: tuple[float, float] = (0.0, 0.0)) -> Grid | None:
    """Return the coarsest grid of 8 or 16 bits that holds all the values, unless chance could give it.

    `printed` is the relative and the absolute error of values that were read from text.
    """
    if not is_float(values.dtype) or not values.size:
        return None
    flat = values.reshape(-1)
    with np.errstate(all="ignore"):
        some = distinct(subsample(flat))
        if not np.isfinite(some).all():
            return None
        in_float16 = fits_format(some, np.float16)
        relative = printed[0] + (FLOAT16_ERROR if in_float16 else 0) + GRID_ULPS * FLOAT32_ERROR
        low, high = min(float(flat.min()), 0.0), max(float(flat.max()), 0.0)
        for bits in (8,) if in_float16 else (8, 16):
            for scale in _scales(np.append(some, [low, high]), STEPS[bits], relative, printed[1]):
                if scale := _refined(flat, scale, relative, printed[1]):
                    narrow = in_float16 or fits_format(some, ml_dtypes.bfloat16)
                    return Grid(scale, bits, not narrow or int(np.sum(abs(some) < SMALL_CODE * scale)) > SMALL_CODE / 4)
    return None


def _scales(values: np.ndarray, most_steps: int, relative: float, absolute: float) -> list[float]:
    """Return the scales that fit these values, the coarsest first. The largest value is a whole number of steps."""
    peak, span = float(abs(values).max()), float(np.ptp(values))
    sizes = distinct(abs(values[values != 0]))[:-1]
    if not 0 < span < np.inf or not sizes.size:
        return []
    gaps, noise = np.diff(sizes), 2 * _slack(sizes[1:], 1.0, relative, absolute)
    if ((gaps > noise) & (gaps + noise < span / most_steps / 2)).any():  # two values lie within one step
        return []
    steps = np.arange(1, int(most_steps * peak / span + 0.5) + 1)
    # Small values rule most scales out at once, since their own error is small.
    for some in (sizes[:1], sizes[1:2], sizes[2:8], sizes[:: sizes.size // 24 + 1]):
        codes = some[:, None] / peak * steps
        steps = steps[(abs(codes - np.rint(codes)) <= _slack(codes, peak / steps, relative, absolute)).all(0)]
        if not steps.size:
            return []
    scales = peak / steps[:4]
    # Chance allows the slack on each side, and once more because printed values are themselves evenly spaced.
    chances = (np.minimum(3 * _slack(sizes / scale, scale, relative, absolute), 1) for scale in scales)
    evidence = (-np.log10(chance).sum() - np.log10(peak / scale) for chance, scale in zip(chances, scales, strict=True))
    return [float(scale) for scale, digits in zip(scales, evidence, strict=True) if digits >= MIN_GRID_EVIDENCE]


def _slack(codes: np.ndarray, scale: np.ndarray | float, relative: float, absolute: float) -> np.ndarray:
    """Return how far from a whole number a code may seem: its value has an error, and so has the scale."""
    return 2 * (relative * abs(codes) + absolute / scale)


def _refined(flat: np.ndarray, scale: float, relative: float, absolute: float) -> float:
    """Return the scale that least squares give over all values, or 0 if some value is off the grid."""
    exact = flat.astype(np.float32, copy=False) / np.float32(scale)
    codes = np.rint(exact)
    error = exact - codes
    if (abs(error) > _slack(codes, scale, relative, absolute)).any():
        return 0.0
    return scale * (1 + float(error @ codes) / float(codes @ codes))


def fits_format(values: np.ndarray, dtype: type, relative: float = 2 * FLOAT32_ERROR, absolute: float = 0.0) -> bool:
    """Tell whether a narrow float format holds the values, up to these errors.

    By default float32's lowest bit may differ, because Qualcomm sets it when it widens such values.
    """
    with np.errstate(all="ignore"):
        return bool(np.allclose(values.astype(dtype).astype(values.dtype), values, relative, absolute, equal_nan=True))


def is_whole(x: np.ndarray, limits: tuple[int, int] | None = None) -> bool:
    """Tell whether all values are finite whole numbers, and lie within the `limits` if those are given."""
    with np.errstate(all="ignore"):
        parts = (x.flat[:: x.size // SAMPLED | 1], x) if is_float(x.dtype) else ()  # a few values decide most cases
        if not all((np.isfinite(part) & (part == np.rint(part))).all() for part in parts):
            return False
    return not limits or not x.size or limits[0] <= int(x.min()) <= int(x.max()) <= limits[1]


def fit_scale(codes: np.ndarray, real: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the scale and the offset with which `codes * scale + offset` has the mean and the deviation of `real`.

    Each row of `codes` gets its own, and a constant row gets a scale of 0. Unlike a fit by least squares, this does not
    shrink the scale when some values are wrong.
    """
    with np.errstate(all="ignore"):
        deviation = codes.std(-1, np.float64)
        scale = np.where(deviation > 0, real.std(dtype=np.float64) / deviation, 0)
        return scale, real.mean(dtype=np.float64) - scale * codes.mean(-1, np.float64)


def is_power_of_two(scale: float) -> bool:
    return math.isclose(scale, 2.0 ** round(math.log2(scale)), rel_tol=SAME_SCALE)
