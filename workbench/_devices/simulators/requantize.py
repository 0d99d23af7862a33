"""How each NPU turns an exact integer sum into an 8-bit output. The kernels apply it as they go."""

from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

# The kernels hold a sum in a float64. It is exact to this many bits below an output step, before a leak adds 8 more.
MAX_FRACTION_BITS = 32


class Rounding(IntEnum):
    """The rounding modes of the kernels, numbered as in ext/integer.h."""

    HALF_EVEN = 0
    FLOAT32 = 1
    HALF_UP = 2


@dataclass(frozen=True, eq=False)
class Requantizer:
    """The rule that turns an exact integer sum into an 8-bit output.

    y = clamp(round((sum + bias * bias_scale) * multiplier) + zero_point, low, high).

    Made by `fixed_point`, `floating` or `dpu`. `multiplier` and `bias_scale` are one value, or one for each channel. A
    negative total is multiplied by `leak` too, with `Rounding.HALF_UP` only.
    """

    rounding: Rounding
    multiplier: np.ndarray
    zero_point: int
    dtype: np.dtype
    low: int
    high: int
    bias_scale: np.ndarray | float = 1.0
    leak: float = 1.0

    def __post_init__(self) -> None:
        limits = _limits(self.dtype)
        if not limits.min <= self.zero_point <= limits.max:
            raise ValueError(f"The output's zero point, {self.zero_point}, is not a value of {self.dtype}.")
        if not limits.min <= self.low <= self.high <= limits.max:
            raise ValueError(f"[{self.low}, {self.high}] is not a range of {self.dtype}.")

    def clamped(self, low: float = -np.inf, high: float = np.inf) -> "Requantizer":
        """Return a copy with a Relu or Clip fused in.

        The bounds are quantized output values: a Relu is `clamped(low=zero_point)`.
        """
        return replace(self, low=int(min(max(low, self.low), self.high)), high=int(min(max(high, self.low), self.high)))


def fixed_point(
    x_scale: ArrayLike, weight_scale: ArrayLike, y_scale: ArrayLike, zero_point: int, dtype: DTypeLike, *, bits: int
) -> Requantizer:
    """Return the requantizer of VeriSilicon's convolution cores.

    The scale keeps `bits` bits of its mantissa, and the product is exact.
    """
    if not 0 <= bits <= 23:
        raise ValueError(f"A float32 has 23 mantissa bits to keep, not {bits}.")
    pattern = _ratio(x_scale, weight_scale, y_scale).view(np.uint32)
    truncated = (pattern >> 23 - bits << 23 - bits).view(np.float32)
    return _unclamped(Rounding.HALF_EVEN, truncated, zero_point, dtype)


def floating(
    x_scale: ArrayLike, weight_scale: ArrayLike, y_scale: ArrayLike, zero_point: int, dtype: DTypeLike
) -> Requantizer:
    """Return the requantizer of VeriSilicon's shader cores.

    It computes rint(float32(sum) * (x_scale * weight_scale / y_scale)), with every operation in float32.
    """
    return _unclamped(Rounding.FLOAT32, _ratio(x_scale, weight_scale, y_scale), zero_point, dtype)


def dpu(
    shift: ArrayLike, zero_point: int, dtype: DTypeLike, *, bias_shift: ArrayLike = 0, leak: float = 1.0
) -> Requantizer:
    """Return the requantizer of AMD's DPU.

    It computes floor((sum + bias * 2**bias_shift) / 2**shift + 1/2), with no earlier rounding. A position is the p of a
    scale of 2^-p. `shift` is the input's position plus the weights', minus the output's. `bias_shift` is that sum minus
    the bias's position. `leak` is the slope of a fused LeakyRelu. Shifts beyond a real DPU's limits are computed, not
    refused.
    """
    shift, bias_shift = np.ravel(shift), np.ravel(bias_shift)
    if shift.dtype.kind != "i" or bias_shift.dtype.kind != "i":
        raise TypeError(f"Shifts are signed integers, not {shift.dtype} and {bias_shift.dtype}.")
    if max(np.abs(part).max() for part in (shift, bias_shift, shift - np.minimum(bias_shift, 0))) > MAX_FRACTION_BITS:
        raise ValueError(f"A shift of {shift} with a bias shift of {bias_shift} spans over {MAX_FRACTION_BITS} bits.")
    if not (abs(leak) <= 1 and float(leak * 256).is_integer()):
        raise ValueError(f"A DPU's leak is a multiple of 1/256 between -1 and 1, not {leak}.")
    plain = _unclamped(Rounding.HALF_UP, np.ldexp(1.0, -shift), zero_point, dtype)
    return replace(plain, bias_scale=np.ldexp(1.0, bias_shift), leak=float(leak))


def _ratio(x_scale: ArrayLike, weight_scale: ArrayLike, y_scale: ArrayLike) -> np.ndarray:
    x, weight, y = (np.asarray(scale, np.float32).ravel() for scale in (x_scale, weight_scale, y_scale))
    with np.errstate(all="ignore"):
        ratio = x * weight / y
    if not (np.isfinite(ratio) & (ratio >= 0)).all():
        raise ValueError(f"The scales give a multiplier that is negative or not finite: {x} * {weight} / {y}.")
    return ratio


def _limits(dtype: np.dtype) -> np.iinfo:
    if dtype not in (np.uint8, np.int8):
        raise TypeError(f"The output must be uint8 or int8, not {dtype}.")
    return np.iinfo(dtype)


def _unclamped(rounding: Rounding, multiplier: np.ndarray, zero_point: int, dtype: DTypeLike) -> Requantizer:
    dtype = np.dtype(dtype)
    limits = _limits(dtype)
    zero = int(np.asarray(zero_point).item())
    return Requantizer(rounding, multiplier.astype(np.float64), zero, dtype, limits.min, limits.max)
