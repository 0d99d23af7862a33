"""The rules that turn a tensor's error and its noise floor into a score."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from .._core import thresholds as t
from .._core.precision import FLOAT32, Band
from .._core.profile import DeviceProfile
from .._core.status import RANK, Status
from .._core.values import Value, joined, shape_of, subsample
from .._ext import loops
from .bounds import Bound
from .noise import as_real, scale_of


@dataclass(frozen=True)
class Score:
    """A status, and the local error divided by the noise floor. `band` has the limits on that, if they decided it."""

    status: Status
    ratio: float
    band: Band | None = field(default=None, compare=False)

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


class Parts(Enum):
    """The parts of a tensor that are scored beside the whole, so that large values in one hide no error in another."""

    NONE = auto()
    ELEMENTS = auto()
    ROWS = auto()  # along the last axis
    CHANNELS = auto()  # each index along each axis, and the rows
    PLANES = auto()  # of a convolution: each item, channel and plane, and each line with the floor of those near it


def floats(
    actual: np.ndarray, expected: np.ndarray, noise: np.ndarray, bound: Bound, parts: Parts, fusable: bool
) -> Score:
    """Score a float output by the worst ratio of the whole tensor and its parts.

    If the layer is `fusable`, parts whose error is only float32 rounding at the scale of the whole tensor are skipped.
    """
    error, floor = bound.error_and_floor(actual, expected, noise)
    scale, precision, band = scale_of(expected), bound.precision, bound.band
    if precision is not FLOAT32 and floor.max(initial=0) > t.JUMP_RMS_SHARE * scale:
        error = _beside_poles(error, floor, abs(as_real(expected)))
    whole = _sizes(error, floor)
    ratio, highest_floor = _whole_ratio(whole, t.LEEWAY), whole[3].max()
    has_jumps = highest_floor > t.JUMP_RMS_SHARE * scale > 0
    # In float32 such a floor comes from ties. A part may then jump on the device and in no draw.
    has_ties = (
        has_jumps and precision is FLOAT32 and (floor > t.JUMP_RMS_SHARE * abs(as_real(expected)).clip(scale)).any()
    )
    if not has_ties:
        least = t.FEW_ULPS * _capped(highest_floor, floor, bound) * FLOAT32.ulp / precision.ulp
        ratio = max(ratio, _parts_ratio(error, floor, expected.shape, parts, least, fusable))
    if precision.absolute:
        band = band.over(1 + precision.absolute / max(precision.ulp * scale, precision.tiny))
    if ratio <= band.fault and has_jumps:
        ratio = max(ratio, _beside_jumps(error, floor, t.JUMP_RMS_SHARE * scale, band.fault))
    return Score(band.status(ratio), ratio, band)


def _capped(highest: float, floor: np.ndarray, bound: Bound) -> float:
    """Return the highest floor, unless that is an outlier's. The floor of a zero says nothing of the usual one."""
    some = subsample(floor, t.LEAST_VALUES**2)
    some = np.sort(some[some > 2 * (bound.absolute + bound.precision.tiny)])
    return min(highest, t.OUTLIER_FLOORS * some[some.size // 2]) if some.size else highest


def _parts_ratio(
    error: np.ndarray, floor: np.ndarray, shape: Sequence[int], parts: Parts, least: float, fusable: bool
) -> float:
    """Return the worst ratio of a part, less the leeway. Errors up to `least` may come from other parts."""
    if parts is Parts.ELEMENTS:
        return _ratio(error[seen := error > least * fusable], floor[seen]) / t.LEEWAY
    axes = () if parts in (Parts.NONE, Parts.ROWS) else range(len(shape))
    cuts = {(math.prod(shape[:axis]), shape[axis]): parts is Parts.PLANES and axis > 1 for axis in axes}
    leading = shape[: 2 if parts is Parts.PLANES else -1]
    if parts is not Parts.NONE and error.size >= t.LEAST_VALUES * math.prod(leading):
        cuts[1, math.prod(leading)] = False
    ratio = 0.0
    for (outer, count), is_mixed in cuts.items():
        if count > 1:
            error_norm, error_peak, floor_norm, _ = _sizes(error, floor, outer, count)
            if is_mixed:
                floor_norm = sliding_window_view(np.pad(floor_norm, t.MIXED_PIXELS), 2 * t.MIXED_PIXELS + 1).max(1)
            seen = error_peak > least * (fusable or is_mixed)
            ratio = max(ratio, _ratio(error_norm[seen], floor_norm[seen]) / t.LEEWAY)
    return ratio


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
    size = np.abs(error)
    ratio = float(size.max() / _noise_in_steps(noise))
    if size.max() > fault_steps(noise, expected, profile) or not _is_rare(size, noise, expected, profile):
        return Score("fault", ratio)
    free = np.count_nonzero((expected != expected.min()) & (expected != expected.max()))  # saturated values cannot move
    off = np.flatnonzero(error)
    up = np.sign(error[off])
    surplus = max(abs(int(up.sum())), -int(up @ np.sign(expected.ravel()[off].astype(np.float32) - zero)))
    biased = surplus > max(t.BIASED_SHARE * free, t.BIASED_SIGMAS * off.size**0.5)
    return Score("imprecise" if ratio > 1 or biased else "ok", ratio)


def fault_steps(noise: NoiseStats, expected: np.ndarray, profile: DeviceProfile) -> float:
    """Return the number of steps beyond which one wrong code is a fault."""
    unit = profile.steps_at_16_bits if expected.itemsize == 2 else 1
    return max(_noise_in_steps(noise) + 0.5, unit * profile.rare_steps)


def _noise_in_steps(noise: NoiseStats) -> float:
    return max(1.0, t.STEP_NOISE_LEEWAY * float(noise.extreme.max()))


def _is_rare(size: np.ndarray, noise: NoiseStats, expected: np.ndarray, profile: DeviceProfile) -> bool:
    """Tell whether the errors that only the profile allows are few, and fill no channel, row or vector lane."""
    if size.max() <= (usual := fault_steps(noise, expected, replace(profile, rare_steps=1))):
        return True
    off = size > usual
    lanes = (off[: off.size // width * width].reshape(-1, width) for width in t.VECTOR_WIDTHS)
    parts = [np.moveaxis(off.reshape(expected.shape), axis, 0).reshape(n, -1) for axis, n in enumerate(expected.shape)]
    parts += [off.reshape(-1, expected.shape[-1] if expected.ndim else 1), *(lane.T for lane in lanes)]
    is_filled = any(part.shape[1] >= t.FILLED_COUNT and part.mean(1).max() > t.FILLED_SHARE for part in parts)
    return bool(off.mean() <= profile.rare_share) and not is_filled


def requantized(
    actual: np.ndarray, expected: np.ndarray, noise: NoiseStats, bound: Bound, step: float, parts: Parts
) -> Score:
    """Score the output of a region with quantizers inside. Even on a correct device, some values differ by a step."""
    error, floor = bound.error_and_floor(actual, expected, noise.typical + step / 2)
    ratio = _whole_ratio(_sizes(error, floor), t.REQUANTIZED_PEAK)
    ratio = max(ratio, _parts_ratio(error, floor, expected.shape, parts, 0, fusable=False))
    band = requantized_band(bound, step)
    return Score(band.status(ratio), ratio, band)


def requantized_band(bound: Bound, step: float) -> Band:
    return Band(*t.REQUANTIZED_BAND) if bound.precision.name == FLOAT32.name or step else bound.band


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
