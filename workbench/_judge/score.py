"""The rules that turn a tensor's error and its noise floor into a score."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from .._core import thresholds as t
from .._core.precision import FLOAT32, Band
from .._core.profile import DeviceProfile
from .._core.status import RANK, Status
from .._core.values import Value, joined, shape_of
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
    actual: np.ndarray, expected: np.ndarray, noise: np.ndarray, bound: Bound, axes: Sequence[int] | None, fusable: bool
) -> Score:
    """Score a float output by the worst ratio of the whole tensor and its parts.

    Its parts are its channels along `axes` or, with None, its elements. If the layer is `fusable`, parts whose error is
    only float32 rounding at the scale of the whole tensor are skipped.
    """
    error, floor = bound.error_and_floor(actual, expected, noise)
    scale, precision, band = scale_of(expected), bound.precision, bound.band
    if precision is not FLOAT32 and floor.max(initial=0) > t.JUMP_RMS_SHARE * scale:
        error = _beside_poles(error, floor, abs(as_real(expected)))
    cuts = [(math.prod(expected.shape[:axis]), expected.shape[axis]) for axis in axes or ()]
    channels = [_sizes(error, floor, *cut) for cut in cuts or [(1, 1)]]
    ratio, highest_floor = _whole_ratio(channels[0], t.LEEWAY), channels[0][3].max()
    least = t.FEW_ULPS * highest_floor * FLOAT32.ulp / precision.ulp * fusable
    for error_norm, error_peak, floor_norm, _ in [(error, error, floor, floor)] if axes is None else channels:
        ratio = max(ratio, _ratio(error_norm[seen := error_peak > least], floor_norm[seen]) / t.LEEWAY)
    if precision.absolute:
        band = band.over(1 + precision.absolute / max(precision.ulp * scale, precision.tiny))
    if ratio <= band.fault and highest_floor > t.JUMP_RMS_SHARE * scale > 0:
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
    if far.mean() <= min(t.FAR_BEYOND * float(np.mean(floor > jump)), t.MAX_JUMPING_SHARE):
        return 0.0
    return _ratio(np.median(error[far]), np.median(floor[far]))


def steps(actual: np.ndarray, expected: np.ndarray, noise: NoiseStats, zero: float, profile: DeviceProfile) -> Score:
    """Score a quantized output, in steps.

    An error of one step is rounding, unless many values are off in one direction: up, down or toward the zero point.
    """
    error = actual.astype(np.int32).ravel() - expected.astype(np.int32).ravel()
    size, allowed = np.abs(error), max(1.0, t.STEP_NOISE_LEEWAY * float(noise.extreme.max()))
    unit = t.STEPS_AT_16_BITS if expected.itemsize == 2 else 1
    coarse, ratio = max(allowed + 0.5, unit), float(size.max() // 1 / allowed)
    is_common = np.count_nonzero(size > coarse) > profile.rare_share * size.size
    if is_common or size.max() > max(profile.rare_steps * unit, coarse):
        return Score("fault", ratio)
    free = np.count_nonzero((expected != expected.min()) & (expected != expected.max()))  # saturated values cannot move
    off = np.flatnonzero(error)
    up = np.sign(error[off])
    surplus = max(abs(int(up.sum())), -int(up @ np.sign(expected.ravel()[off].astype(np.float32) - zero)))
    biased = surplus > max(t.BIASED_SHARE * free, t.BIASED_SIGMAS * off.size**0.5)
    return Score("imprecise" if ratio > 1 or biased else "ok", ratio)


def requantized(actual: np.ndarray, expected: np.ndarray, noise: NoiseStats, bound: Bound, step: float) -> Score:
    """Score the output of a region with quantizers inside. Even on a correct device, some values differ by a step."""
    error, floor = bound.error_and_floor(actual, expected, noise.typical + step / 2)
    ratio = _whole_ratio(_sizes(error, floor), t.REQUANTIZED_PEAK)
    band = Band(*t.REQUANTIZED_BAND) if bound.precision.name == FLOAT32.name or step else bound.band
    return Score(band.status(ratio), ratio)


def exact(actual: np.ndarray, expected: np.ndarray, noise: NoiseStats) -> Score:
    """Score indices, counts, booleans or text. If noise changes some elements, as many others may differ."""
    unstable = noise.extreme > 0
    wrong = np.count_nonzero((actual != expected).ravel() & ~unstable)
    ratio = _ratio(wrong, np.count_nonzero(unstable))
    return Score("ok" if ratio <= 1 else "fault", ratio)


def _sizes(error: np.ndarray, floor: np.ndarray, outer: int = 1, channels: int = 1) -> np.ndarray:
    """Return four rows: each channel's norm and maximum in the error, and then in the floor."""
    rows = np.zeros((4, channels))
    for x, energy, peak in ((error, *rows[:2]), (floor, *rows[2:])):
        loops.channel_sums(x.reshape(outer, channels, -1), energy, peak)
        np.sqrt(energy, out=energy)
    return rows


def _whole_ratio(sizes: np.ndarray, peak_leeway: float) -> float:
    """Return the ratio of the error's RMS to the floor's or, if more, that of their maxima divided by the leeway."""
    error_norm, error_peak, floor_norm, floor_peak = sizes
    peak_ratio = _ratio(error_peak.max(), peak_leeway * floor_peak.max())
    return max(_ratio(error_norm @ error_norm, floor_norm @ floor_norm) ** 0.5, peak_ratio)


def _ratio(error: ArrayLike, floor: ArrayLike) -> float:
    """Return the largest quotient, where 0/0 is 0."""
    with np.errstate(all="ignore"):
        return float(np.fmax.reduce(np.divide(error, floor), axis=None, initial=0))


def _finite(x: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(x), x, 0)
