"""The compiled loops that measure and perturb tensors.

Arrays are C-contiguous, flat unless stated, and of one dtype and size. Callers check that; the loops do not.
"""

from typing import Any

from numpy import ndarray

def has_avx2() -> bool: ...
def measure(actual: ndarray, expected: ndarray, zero: float, mask: float) -> dict[str, Any]:
    """Return the fields of `Metrics`. `zero` is subtracted from both sides, and pairs below `mask` are left out."""

def measure_half(actual: ndarray, expected: ndarray, brain: bool, mask: float) -> dict[str, Any]:
    """Return what `measure` does, for the raw bits of float16 or, with `brain`, bfloat16."""

def nudge(x: ndarray, out: ndarray, relative: float, absolute: float, low: float, high: float, seed: int) -> None:
    """Move each element by 0.5 to 1.5 times relative·|x|, so that rounding does not undo it, and by up to `absolute`.

    An element stays as it is if it is below `low`, or would pass ±`high`.
    """

def error_and_floor(
    actual: ndarray,
    expected: ndarray,
    spread: ndarray,
    relative: float,
    growth: float,
    absolute: float,
    tiny: float,
    mask: float,
    error: ndarray,
    floor: ndarray,
) -> None:
    """Write |actual - expected| and growth·(spread + relative·|expected|) + absolute.

    The second gets `tiny` more where |expected| is below that.
    A NaN or Inf on one side alone is an infinite error. Masked pairs get 0 and 0. A spread that is not finite is 0.
    """

def channel_sums(x: ndarray, energy: ndarray, peak: ndarray) -> None:
    """Add to the sum of squares and the maximum of each channel of an (outer, channel, inner) array."""
