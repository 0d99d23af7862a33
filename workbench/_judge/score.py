"""The rules that turn a tensor's error and its noise floor into a score."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from .._core import thresholds as t
from .._core.precision import FLOAT32, Band
from .._core.status import RANK, Status
from .._core.values import Value, joined, shape_of
from .._devices.habits import Habits
from .._ext import loops
from .bounds import Bound
from .noise import as_real, scale_of


@dataclass(frozen=True)
class Score:
    """A status, and the local error divided by the noise floor."""

    status: Status
    ratio: float

    @property
    def order(self) -> tuple[int, float]:
        """A sort key: a worse score is greater."""
        return RANK[self.status], self.ratio


EQUAL, UNEQUAL, UNCHECKED = Score("ok", 0.0), Score("fault", math.inf), Score("unchecked", math.nan)


class NoiseStats:
    """The noise in each element of a tensor, over the draws: `typical` is the RMS, `extreme` the maximum."""

    def __init__(self) -> None:
        self.draws, self.changes_shape = 0, False
        self.typical = self.extreme = np.zeros(1, np.float32)

    def add(self, value: Value, centre: Value) -> None:
        """Add one draw."""
        self.draws += 1
        if shape_of(value) != shape_of(centre):
            self.changes_shape, value = True, centre
        n, drawn, expected = self.draws, joined(value), joined(centre)
        with np.errstate(all="ignore"):
            move = (drawn != expected).ravel() * 1.0 if drawn.dtype.kind == "O" else as_real(drawn) - as_real(expected)
            np.abs(move, out=move)
            if n == 1:
                self.typical = self.extreme = move
                return
            self.extreme = np.maximum(_finite(self.extreme), move := _finite(move))
            self.typical = np.hypot(_finite(self.typical) * math.sqrt((n - 1) / n), move * math.sqrt(1 / n))


def floats(
    actual: np.ndarray,
    expected: np.ndarray,
    noise: np.ndarray,
    bound: Bound,
    axes: Sequence[int | None] = (),
    by_element: bool = False,
    negligible: bool = False,
) -> Score:
    """Score a float output by the worst ratio of the whole tensor, the channels along `axes` and, if asked, elements.

    A ratio is that of the RMS values, or half that of the largest ones. With `negligible`, channels and elements whose
    error is only float32 rounding at the scale of the whole tensor are skipped.
    """
    error, floor = error_and_floor(actual, expected, noise, bound)
    scale, precision, band = scale_of(expected), bound.precision, bound.band
    if precision is not FLOAT32 and floor.max(initial=0) > t.JUMP_RMS_SHARE * scale:
        error = _beside_poles(error, floor, abs(as_real(expected)))
    shape = expected.shape if error.size == expected.size else (*expected.shape, 2)
    sums = [(_channels(error, shape, axis), _channels(floor, shape, axis)) for axis in axes or [None]]
    (error_energy, error_peak), (floor_energy, floor_peak) = sums[0]
    peak_ratio = _ratio(error_peak.max(), t.PEAK_LEEWAY * floor_peak.max())
    ratio = max(_ratio(error_energy.sum(), floor_energy.sum()) ** 0.5, peak_ratio)
    least = t.NEGLIGIBLE_ULPS * floor_peak.max() * FLOAT32.ulp / precision.ulp if negligible else 0
    if error_peak.max() > least:
        for (error_energy, error_peak), (floor_energy, _) in sums if axes else ():
            seen = error_peak > least
            ratio = max(ratio, _ratio(error_energy[seen], floor_energy[seen]) ** 0.5 / t.CHANNEL_LEEWAY)
        if by_element:
            seen = error > least
            ratio = max(ratio, _ratio(error[seen], floor[seen]) / t.CHANNEL_LEEWAY)
    if precision.absolute:
        band = band.over(1 + precision.absolute / max(precision.ulp * scale, precision.tiny))
    if ratio <= band.fault and floor_peak.max() > t.JUMP_RMS_SHARE * scale > 0:
        ratio = max(ratio, _beside_jumps(error, floor, t.JUMP_RMS_SHARE * scale, band.fault))
    return Score(band.status(ratio), ratio)


def _beside_poles(error: np.ndarray, floor: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Return the errors, limited to the floor near poles.

    A large value that noise moves by a large share of itself, as 1/x near 0, may be anything finite.
    """
    large = size > np.mean(size, where=floor > 0, dtype=np.float64)
    near_pole = large & (floor > t.JUMP_RMS_SHARE * size) & np.isfinite(error)
    return np.where(near_pole, np.minimum(error, floor), error)


def _beside_jumps(error: np.ndarray, floor: np.ndarray, jump: float, fault: float) -> float:
    """Return the ratio of the elements that jump on the device and not under noise, or 0 if chance explains them."""
    far = (error > jump) & (error / fault > floor)
    if far.mean() <= min(t.MAX_EXTRA_JUMPS * float(np.mean(floor > jump)), t.MAX_JUMPING_SHARE):
        return 0.0
    return _ratio(np.median(error[far]), np.median(floor[far]))


def steps(actual: np.ndarray, expected: np.ndarray, noise: NoiseStats, zero: float, habits: Habits) -> Score:
    """Score a quantized output, in steps.

    An error of one step is rounding, unless many values are off in one direction: up, down or toward the zero point.
    """
    error = actual.astype(np.int32).ravel() - expected.astype(np.int32).ravel()
    size, allowed = np.abs(error), max(1.0, t.STEP_NOISE_LEEWAY * float(noise.extreme.max()))
    unit = t.STEPS_AT_16_BITS if expected.itemsize == 2 else 1
    coarse, ratio = max(allowed + 0.5, unit), float(size.max() // 1 / allowed)
    is_common = np.count_nonzero(size > coarse) > habits.rare_share * size.size + habits.rare_count
    if is_common or size.max() > habits.rare_steps * coarse:
        return Score("fault", ratio)
    free = np.count_nonzero((expected != expected.min()) & (expected != expected.max()))  # saturated values cannot move
    off = np.flatnonzero(error)
    up = np.sign(error[off])
    surplus = max(abs(int(up.sum())), -int(up @ np.sign(expected.ravel()[off].astype(np.float32) - zero)))
    biased = surplus > max(t.BIASED_SHARE * free, t.BIASED_SIGMAS * off.size**0.5)
    return Score("imprecise" if ratio > 1 or biased else "ok", ratio)


def requantized(actual: np.ndarray, expected: np.ndarray, noise: NoiseStats, bound: Bound, step: float) -> Score:
    """Score the output of a region with quantizers inside. Even on a correct device, some values differ by a step."""
    error, floor = error_and_floor(actual, expected, noise.typical + step / 2, bound)
    (error_energy, error_peak), (floor_energy, floor_peak) = (_channels(x, x.shape, None) for x in (error, floor))
    ratio = max(_ratio(error_energy, floor_energy) ** 0.5, _ratio(error_peak, t.REQUANTIZED_PEAK * floor_peak))
    band = Band(*t.REQUANTIZED_BAND) if bound.precision.name == FLOAT32.name or step else bound.band
    return Score(band.status(ratio), ratio)


def exact(actual: np.ndarray, expected: np.ndarray, noise: NoiseStats) -> Score:
    """Score indices, counts, booleans or text. If noise changes some elements, as many others may differ."""
    unstable = noise.extreme > 0
    wrong = np.count_nonzero((actual != expected).ravel() & ~unstable)
    ratio = _ratio(wrong, np.count_nonzero(unstable))
    return Score("ok" if ratio <= 1 else "fault", ratio)


def error_and_floor(
    actual: np.ndarray, expected: np.ndarray, noise: np.ndarray, bound: Bound
) -> tuple[np.ndarray, np.ndarray]:
    """Return two flat arrays: each element's error, and its floor."""
    a, b, precision = as_real(actual), as_real(expected), bound.precision
    error, floor = np.empty_like(b), np.empty_like(b)
    noise = np.require(np.broadcast_to(noise, b.shape), b.dtype, "C")
    limits = precision.ulp / 2, bound.growth, bound.absolute, precision.tiny, bound.mask
    loops.error_and_floor(a, b, noise, *limits, error, floor)
    return error, floor


def _channels(x: np.ndarray, shape: tuple[int, ...], axis: int | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the sum of squares and the maximum of each channel."""
    x = x.reshape(1, 1, -1) if axis is None else x.reshape(math.prod(shape[:axis]), shape[axis], -1)
    energy, peak = np.zeros(x.shape[1]), np.zeros(x.shape[1])
    loops.channel_sums(x, energy, peak)
    return energy, peak


def _ratio(error: ArrayLike, floor: ArrayLike) -> float:
    """Return the largest quotient, where 0/0 is 0."""
    with np.errstate(all="ignore"):
        return float(np.fmax.reduce(np.divide(error, floor), axis=None, initial=0))


def _finite(x: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(x), x, 0)
