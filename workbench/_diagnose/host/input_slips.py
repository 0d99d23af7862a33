"""The ways in which a host program spoils a model's inputs. Each is a function from the right feed to the wrong one."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import numpy as np

from ..._core.values import Values, is_float
from ..causes.wrong_places import wrong_orders
from .framing import usual_framings

IMAGENET = np.array([(0.485, 0.456, 0.406), (0.229, 0.224, 0.225)])
# The means and deviations that published models use, for pixels from 0 to 1 or from 0 to 255.
NORMALIZATIONS = {
    "ImageNet's mean and deviation": IMAGENET,
    "ImageNet's mean and deviation for pixels up to 255": IMAGENET * 255,
    "CLIP's mean and deviation": np.array([(0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)]),
    "Caffe's mean": np.array([(103.939, 116.779, 123.68), (1, 1, 1)]),
    "a mean and a deviation of 0.5": np.array([[0.5], [0.5]]),
    "a mean and a deviation of 127.5": np.array([[127.5], [127.5]]),
    "a division by 255": np.array([[0], [255]]),
}
# The factors between sound from -1 to 1 and its integers.
PCM_RANGES = {32768: "16-bit", 32767: "16-bit", 1 << 23: "24-bit", 1 << 31: "32-bit"}
MIN_PHOTO_SIDE = 8
ALIGNMENTS = (4, 8, 16, 32, 64)
REVERSED = "has its channels in the reverse order, as BGR for RGB"
# Changes of one tensor, each with its words.
Changes = Sequence[tuple[str, Callable]]


@dataclass(frozen=True)
class InputSlip:
    """The inputs that a slip changes, the words for it, and the function that gives their wrong values."""

    names: tuple[str, ...]
    words: str
    spoiled: Callable[[Values], list[np.ndarray]]
    rescales: bool = False  # it gives each channel a factor and an offset
    reverses: bool = False  # it puts the channels in the reverse order
    is_factor: bool = False  # it is one very large or very small factor
    reframes: bool = False  # it fits the photo into the input in another way

    def applied(self, feed: Values) -> dict[str, np.ndarray]:
        """Return the inputs that it changes, in their own types and shapes."""
        with np.errstate(all="ignore"):
            pairs = zip(self.names, self.spoiled(feed), strict=True)
            return {n: np.ascontiguousarray(x, np.asarray(feed[n]).dtype).reshape(np.shape(feed[n])) for n, x in pairs}


def input_slips(feed: Values, name: str) -> Iterator[InputSlip]:
    """Yield the slips of one input that have no fitted number."""
    x = np.asarray(feed[name])
    scalings = list(_of_normalization(x))
    orders: Changes = [(f"is read {words}", reorder) for words, reorder in wrong_orders(x.shape)]
    yield from (replace(slip_of(name, *scaling), rescales=True) for scaling in scalings)
    yield from (replace(slip_of(name, *pair), is_factor=True) for pair in _of_ranges(x))
    if (axis := channel_axis(x)) and x.shape[axis] > 1:
        yield from _of_reversal(name, axis, scalings, orders)
    yield from (slip_of(name, *pair) for pair in (*_of_signs(x), *_of_strides(x), *_of_batches(x)))
    yield from (slip_of(name, *pair) for pair in (*orders, *_of_turns(x)))
    yield from framing_slips(feed, name)
    for other, value in feed.items():
        if other != name and isinstance(value, np.ndarray) and value.size == x.size and value.dtype.kind not in "Oc":
            yield InputSlip((name, other), f"inputs {name!r} and {other!r} are swapped", partial(_swapped, name, other))


def slip_of(name: str, words: str, change: Callable[[np.ndarray], np.ndarray]) -> InputSlip:
    return InputSlip((name,), f"input {name!r} {words}", lambda feed: [change(np.asarray(feed[name]))])


def channel_axis(x: np.ndarray) -> int | None:
    """Return the axis that holds a picture's colours, counted from the end, or None if `x` is no picture."""
    axes = (axis for size in (3, 4, 1) for axis in (-3, -1) if x.ndim in (3, 4) and x.shape[axis] == size)
    return next(axes, None)


def is_photo(x: np.ndarray) -> bool:
    """Tell whether `x` is a picture with room for a scene. One row of sound has the axes of a picture too."""
    return bool(channel_axis(x)) and x.size > 0 and min(as_planes(x).shape[1:]) >= MIN_PHOTO_SIDE


def as_planes(x: np.ndarray) -> np.ndarray:
    """Return a batch of pictures as [planes, rows, columns]."""
    moved = np.moveaxis(x, channel_axis(x) or -3, -3)
    return moved.reshape(-1, *moved.shape[-2:])


def framing_slips(feed: Values, name: str) -> Iterator[InputSlip]:
    """Yield the usual other ways to fit a photo into an input that is a picture."""
    x = np.asarray(feed[name])
    for at, (words, _) in enumerate(usual_framings(as_planes(x).astype(np.float64)) if is_photo(x) else ()):
        yield replace(slip_of(name, words, partial(_reframed, at)), reframes=True)


def _reframed(at: int, x: np.ndarray) -> np.ndarray:
    planes, axis = as_planes(x).astype(np.float64), channel_axis(x) or -3
    _, framed = next(islice(usual_framings(planes), at, None), ("", planes))
    return np.moveaxis(
        (framed if is_float(x.dtype) else framed.round()).reshape(np.moveaxis(x, axis, -3).shape), -3, axis
    )


def rescaled(axis: int, gain: np.ndarray, offset: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Return the picture with a factor and an offset for each channel."""
    shape = (-1,) + (1,) * (-1 - axis)
    return x * gain.reshape(shape) + offset.reshape(shape)


def reversed_channels(axis: int, x: np.ndarray) -> np.ndarray:
    """Return the picture as BGR for RGB. An alpha channel stays last."""
    return np.take(x, [2, 1, 0, 3][: x.shape[axis]], axis)


def _of_reversal(name: str, axis: int, scalings: Changes, orders: Changes) -> Iterator[InputSlip]:
    """Yield BGR for RGB: alone, and with what else goes wrong when a picture comes straight from OpenCV."""
    reverse = partial(reversed_channels, axis)

    def slip(words: str, *changes: Callable, rescales: bool = True) -> InputSlip:
        found = slip_of(name, REVERSED + words, partial(in_turn, changes))
        return replace(found, rescales=rescales, reverses=True)

    yield slip("", reverse)
    for (words, undo), (_, apply) in zip(scalings[::2], scalings[1::2], strict=True):
        yield slip(f", and {words}", undo, reverse)
        yield slip(", from before its normalization", undo, reverse, apply)
    for words, reorder in orders:
        yield slip(f", and {words}", reverse, reorder, rescales=False)


def in_turn(changes: Sequence[Callable], x: np.ndarray) -> np.ndarray:
    for change in changes:
        x = change(x)
    return x


def _of_normalization(x: np.ndarray) -> Iterator[tuple[str, Callable]]:
    """Yield two changes for each usual normalization: the one that undoes it, and the one that applies it."""
    if (axis := channel_axis(x)) is None or not is_float(x.dtype):
        return
    for words, (mean, deviation) in NORMALIZATIONS.items():
        if mean.size in (1, x.shape[axis]):
            yield f"lacks its normalization: {words}", partial(rescaled, axis, deviation, mean)
            again = partial(rescaled, axis, 1 / deviation, -mean / deviation)
            yield f"is normalized once too often, with {words}", again


def _of_ranges(x: np.ndarray) -> Iterator[tuple[str, Callable]]:
    """Yield the changes between sound from -1 to 1 and its integers."""
    if is_float(x.dtype) and not is_photo(x):
        for factor, bits in PCM_RANGES.items():
            yield f"is {factor} times too large: it has the range of {bits} PCM", partial(np.multiply, float(factor))
            yield (
                f"is {factor} times too small: it should have the range of {bits} PCM",
                partial(np.multiply, 1 / factor),
            )


def _of_turns(x: np.ndarray) -> Iterator[tuple[str, Callable]]:
    if x.ndim == 4 and (axis := channel_axis(x)):
        rows, columns = (-2, -1) if axis == -3 else (-3, -2)
        yield "is upside down", partial(np.flip, axis=rows)
        yield "is mirrored", partial(np.flip, axis=columns)
        for turns in (1, 2, 3) if x.shape[rows] == x.shape[columns] else (2,):
            yield f"is turned left by {90 * turns} degrees", partial(np.rot90, k=turns, axes=(rows, columns))


def _of_signs(x: np.ndarray) -> Iterator[tuple[str, Callable]]:
    if x.dtype in (np.int8, np.uint8):
        other = "uint8" if x.dtype == np.int8 else "int8"
        words = f"is {x.dtype}, and gets the bytes of {other} values: each is off by 128"
        yield words, lambda x: (x.view(np.uint8) ^ 128).view(x.dtype)


def _of_strides(x: np.ndarray) -> Iterator[tuple[str, Callable]]:
    if (axis := channel_axis(x)) is None:
        return
    channels = x.shape[axis]
    width = x.shape[-1 if axis == -3 else -2]
    for packed, depth in {-3: 1, -1: channels}.items():  # a row holds one colour, or all
        row = width * depth
        for stride in sorted(
            {-(-row // (size * unit)) * size * unit for size in ALIGNMENTS for unit in (1, depth)} - {row}
        ):
            words = f"has rows of {row} values that are read as rows of {stride}: its row stride is wrong"
            yield words, partial(_strided, axis, packed, stride, False)
            words = f"has rows that are padded to {stride} values and read as rows of {row}: its row stride is wrong"
            yield words, partial(_strided, axis, packed, stride, True)


def _strided(axis: int, packed: int, stride: int, writer_pads: bool, x: np.ndarray) -> np.ndarray:
    """Return the picture as it is read if only the reader, or only the writer, pads each row to `stride` values."""
    moved = np.moveaxis(x, axis, packed)
    rows = moved.reshape(-1, moved.shape[-1] if packed == -3 else moved.shape[-2] * moved.shape[-1])
    buffer = np.zeros((len(rows), max(stride, rows.shape[1])), x.dtype)
    if writer_pads:
        buffer[:, : rows.shape[1]] = rows
        return np.moveaxis(buffer.ravel()[: x.size].reshape(moved.shape), packed, axis)
    buffer.ravel()[: x.size] = rows.ravel()
    return np.moveaxis(buffer[:, : rows.shape[1]].reshape(moved.shape), packed, axis)


def _of_batches(x: np.ndarray) -> Iterator[tuple[str, Callable]]:
    if x.ndim > 1 and len(x) > 1:
        yield (
            "holds only the first item of its batch, and zeros",
            lambda x: np.concatenate([x[:1], np.zeros_like(x[1:])]),
        )
        yield "holds the first item of its batch in each place", lambda x: x[:1].repeat(len(x), 0)


def _swapped(first: str, second: str, feed: Values) -> list[np.ndarray]:
    return [np.asarray(feed[second]), np.asarray(feed[first])]
