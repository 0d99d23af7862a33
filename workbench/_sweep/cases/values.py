"""Fills tensors with the kinds of values on which kernels go wrong."""

from collections.abc import Callable, Sequence

import ml_dtypes
import numpy as np

from ..._core.values import is_float

NORMAL, TIED, LARGE, SMALL, NEGATIVE = "normal", "full of ties", "large", "small", "negative"
OFFSET, WIDE, NONFINITE, LIMITS = "far from zero", "of all magnitudes", "not all finite", "at the limits of its type"
FINITE = (NORMAL, NORMAL, NORMAL, TIED, TIED, LARGE, SMALL, NEGATIVE, OFFSET)
FLOATS = (*FINITE, NONFINITE)
# A function has a formula for each part of its range. One tensor of all magnitudes reaches them all.
FOR_FUNCTIONS = (NORMAL, NORMAL, WIDE, WIDE, WIDE, TIED, TIED, SMALL, NEGATIVE, NONFINITE)
MILD = (NORMAL, NORMAL, TIED, NEGATIVE)
INTEGERS = (NORMAL, NORMAL, TIED, LARGE, LARGE, LIMITS)
FOR_INTEGER_FUNCTIONS = (NORMAL, LARGE, LIMITS, LIMITS)

Domain = Callable[[np.ndarray], np.ndarray]
SMALL_INTEGER = 9
_FROM_NORMAL: dict[str, Domain] = {
    TIED: lambda x: np.clip(np.rint(4 * x) / 2, -2.5, 2.5),  # the largest and the smallest are tied too
    LARGE: lambda x: 40 * x,
    SMALL: lambda x: x / 200,
    NEGATIVE: lambda x: -1 - 8 * abs(x),
    WIDE: lambda x: 100 * np.tanh(x) ** 5,
    OFFSET: lambda x: x + 20,
}


def dtype_of(name: str) -> np.dtype:
    """Return the NumPy type of that name."""
    return np.dtype(getattr(ml_dtypes, name, name))


def filled(
    rng: np.random.Generator, shape: Sequence[int], dtype: np.dtype, kind: str, domain: Domain | None, limit: int | None
) -> np.ndarray:
    """Return a tensor of this kind of values. `domain` maps them to those that the operator takes.

    Integers stay within ± `limit`, except those at the limits of their type.
    """
    if dtype == np.dtype(bool):
        return np.asarray(rng.random(shape) < 0.5)
    if is_float(dtype):
        x, special = _FROM_NORMAL.get(kind, np.asarray)(rng.standard_normal(shape)), [np.nan, np.inf, -np.inf]
        x = np.array(domain(x) if domain else x).astype(dtype)
    else:
        info = ml_dtypes.iinfo(dtype)
        high = min(limit or info.max, info.max, {LARGE: info.max, TIED: 2}.get(kind, SMALL_INTEGER))
        x = np.array(rng.integers(-high if info.min else 0, high, shape, "i8" if info.min else "u8", endpoint=True))
        x, special = x.astype(dtype), [info.min, info.max, info.max - 1]
    if kind in (NONFINITE, LIMITS) and x.size:
        places = rng.integers(x.size, size=1 + x.size // 4)
        x.flat[places] = np.array(special, dtype)[rng.integers(len(special), size=places.size)]
    return np.asarray(domain(x), dtype) if domain and not is_float(dtype) else x


def positive(x: np.ndarray) -> np.ndarray:
    return abs(x) + 2**-10


def within_one(x: np.ndarray) -> np.ndarray:
    return 0.99 * np.tanh(x)


def above_one(x: np.ndarray) -> np.ndarray:
    return abs(x) + 1.01


def exponents(limit: float) -> Domain:
    """Return a domain for an exponential. With 10 it stays within float16, and with 80 within float32."""
    return lambda x: np.clip(x, -limit, limit)


def divisors(x: np.ndarray) -> np.ndarray:
    """Leave out 0, and the integer -1, by which the lowest integer cannot be divided."""
    return np.where(x < 0, x - 0.125, x + 0.125) if is_float(x.dtype) else np.where((x == 0) | (x + 1 == 0), 3, x)
