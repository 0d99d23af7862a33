"""Says how the input that a device had differs from the given one."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import permutations

import numpy as np

from ..._core import thresholds as t
from ..._core.values import Values, is_float
from ..places.rearrangements import COPY_RESIDUE, is_copy, rearrangement
from .framing import FRAMING_RESIDUE, blurred, other_framing
from .input_slips import REVERSED, as_planes, channel_axis, input_slips, is_photo, reversed_channels

SAMPLE_RATES = (8000, 16000, 22050, 24000, 32000, 44100, 48000)
# Another resampling changes at least this share of a picture's values by a tenth of the difference's RMS.
RESAMPLED_SHARE = 0.25


@dataclass(frozen=True)
class InputDifference:
    """A sentence without its full stop, and who can make such a difference.

    A program that prepares inputs can if it `is_preparation`. With `is_framing`, no kernel's fault looks like it.
    """

    words: str
    is_preparation: bool = False
    is_framing: bool = False


def input_difference(feed: Values, name: str, other: np.ndarray) -> InputDifference:
    """Describe how an array of the same shape differs from one input of the feed."""
    given, subject = np.asarray(feed[name]), f"input {name!r}"
    if given.dtype.kind not in "Oc" and given.size:
        with np.errstate(all="ignore"):
            for slip in input_slips(feed, name):
                if is_copy(other, slip.applied(feed)[name], given):
                    return InputDifference(slip.words, True, slip.reframes)
            for words, *kind in _descriptions(given.astype(np.float64), other.astype(np.float64)):
                return InputDifference(f"{subject} {words}", *kind)
    words = f"{subject} differs in {np.count_nonzero(given != other):,} of {given.size:,} values"
    if is_float(given.dtype) and given.size:
        ranges = [f"{np.min(x):.4g} to {np.max(x):.4g}" for x in (other, given)]
        words = f"{subject} has other values, from {ranges[0]}, where the given ones go from {ranges[1]}"
    return InputDifference(words)


def _descriptions(given: np.ndarray, other: np.ndarray) -> Iterator[tuple[str, bool, bool]]:
    """Yield the words and the two flags of each description that fits, the most exact first."""
    if given.size < t.LEAST_VALUES or not (np.isfinite(given).all() and np.isfinite(other).all()):
        return
    yield from ((words, True, False) for words in _of_factors(given, other))
    if is_photo(given) and (words := other_framing(as_planes(given), as_planes(other))):
        yield words, True, True
    if moved := rearrangement(other, given):
        yield f"holds the given values, {moved.words}", moved.is_device_format, False
    if _is_function_of(given, other):
        yield "holds the given values after a rounding, a clamp or a curve, such as another gamma", False, False
    if is_photo(given) and _differs_in_detail(as_planes(given), as_planes(other)):
        share = np.sqrt(np.mean((other - given) ** 2)) / given.std()
        words = f"is the same picture with other fine detail, off by {share:.1%} of its deviation"
        yield f"{words}, as after another resampling or decoder", True, False
    yield from ((words, True, True) for words in _of_sample_rates(given, other))


def _of_factors(given: np.ndarray, other: np.ndarray) -> Iterator[str]:
    """Yield words if a factor and an offset, for each channel of a picture, give the other input."""
    axis = channel_axis(given)
    reversals = {f"{REVERSED}, and ": reversed_channels(axis, given)} if axis and given.shape[axis] > 1 else {}
    for words, x in ({"": given} | reversals).items():
        a, b, c = (
            np.moveaxis(v, axis, 0).reshape(v.shape[axis], -1) if axis else v.reshape(1, -1) for v in (x, other, given)
        )
        gain = np.nan_to_num(((a - a.mean(1, keepdims=True)) * b).mean(1) / a.var(1))
        offset = b.mean(1) - gain * a.mean(1)
        left = np.mean((a * gain[:, None] + offset[:, None] - b) ** 2)
        if left < COPY_RESIDUE * min(b.var(1).mean(), np.mean((b - c) ** 2)):
            yield words + rescaling_words(gain, offset)


def rescaling_words(gain: np.ndarray, offset: np.ndarray) -> str:
    """Return the words for a factor and an offset for each channel. They follow the input's name."""
    factors, offsets = [float(f"{factor:.4g}") for factor in gain], (np.round(offset, 4) + 0.0).tolist()
    if len(gain) == 1:
        return f"has another range: a factor of {factors[0]:g} and an offset of {offsets[0]:g}"
    return f"has another mean and deviation: its channels have the factors {factors} and offsets {offsets}"


def _is_function_of(given: np.ndarray, other: np.ndarray) -> bool:
    """Tell whether nearly equal values changed alike, in each plane of a picture."""
    a, b = (
        as_planes(x).reshape(len(as_planes(x)), -1) if channel_axis(x) else x.reshape(1, -1) for x in (given, other)
    )
    change = np.take_along_axis(b - a, np.argsort(a, 1), 1)
    return bool(np.median(np.diff(change) ** 2) < t.PROOF_RESIDUE * np.median(change**2))


def _differs_in_detail(given: np.ndarray, other: np.ndarray) -> bool:
    """Tell whether the difference lies all over the picture, and mostly vanishes in a blur."""
    change = other - given
    energy = np.mean(change**2)
    is_everywhere = np.mean(change**2 > energy / 100) > RESAMPLED_SHARE
    coarse = np.mean(blurred(blurred(change)) ** 2)
    return bool(is_everywhere and coarse < energy / 2 and coarse < t.PROOF_RESIDUE * blurred(blurred(given)).var())


def _of_sample_rates(given: np.ndarray, other: np.ndarray) -> Iterator[str]:
    """Yield words if the other input is the same sound at another sample rate."""
    if given.size != max(given.shape):
        return
    at, a, b = np.arange(given.size), given.ravel(), other.ravel()
    for ratio, (theirs, own) in {x / y: (x, y) for x, y in reversed(list(permutations(SAMPLE_RATES, 2)))}.items():
        kept = at / ratio <= at[-1]
        error = np.mean((np.interp(at[kept] / ratio, at, a) - b[kept]) ** 2)
        if error < FRAMING_RESIDUE * min(b[kept].var(), np.mean((a - b)[kept] ** 2)):
            yield f"has {ratio:.4g} times the sample rate of the given one, such as {theirs} Hz for {own} Hz"
