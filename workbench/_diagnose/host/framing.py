"""How a picture lies in a model's input: stretched, cropped, or letterboxed with a border.

Pictures are arrays of [planes, rows, columns]. A box has the top and the left edge, then the bottom and the right one.
"""

from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np

from ..._core.thresholds import LEEWAY

# A line belongs to a border if it varies by less than this share of the picture's deviation.
BORDER_SHARE = 0.1
# Two framings are compared at this many points each way, on pictures that are blurred to about that size.
POINTS = 32
# The shares of a side that a centre crop is tried with, and the crop that ImageNet's models are tested with.
CROPS, USUAL_CROP = np.geomspace(0.4, 0.94, 30), 224 / 256
# A framing is named if it leaves less than this share of what the given one leaves.
FRAMING_RESIDUE = 1 / LEEWAY**2


def content_box(picture: np.ndarray) -> np.ndarray:
    """Return the box inside any border of one colour."""
    limit, ends = BORDER_SHARE * picture.std(axis=(1, 2)).mean(), []
    for lines in (picture.swapaxes(0, 1), picture.transpose(2, 0, 1)):
        widths = []
        for inward in (lines, lines[::-1]):
            spread = np.sqrt(((inward - np.median(inward[0], 1, keepdims=True)) ** 2).mean(axis=(1, 2)))
            widths.append(int(np.argmax(spread > limit)))
        ends.append((widths[0], len(lines) - widths[1]) if sum(widths) < len(lines) - 1 else (0, len(lines)))
    return np.array(ends).T


def other_framing(given: np.ndarray, other: np.ndarray) -> str | None:
    """Return words for how `other` shows the given picture in another frame. They follow the input's name."""
    whole, own, theirs = np.array([(0, 0), given.shape[1:]]), content_box(given), content_box(other)
    if np.array_equal(own, theirs) and (words := _other_border(given, other, own)):
        return words
    residue = partial(_residue, blurred(given), blurred(other))
    pairs = [(own, theirs)]
    for share, axes in product(CROPS, ((0, 1), (1, 0), (1, 1))):
        pairs += [(_cropped(own, share ** np.array(axes)), theirs), (own, _cropped(theirs, share ** np.array(axes)))]
    source, target = min(pairs, key=lambda pair: residue(*pair))
    limit = FRAMING_RESIDUE * residue(whole, whole)
    if residue(own, theirs) < min(limit, residue(source, target) / FRAMING_RESIDUE):  # the simpler one is as good
        source, target = own, theirs
    if np.array_equal(source, target) or not residue(source, target) < limit:
        return None
    sizes = [" by ".join(f"{side:.0f}" for side in box[1] - box[0]) for box in (source, target)]
    is_boxed, has_border = (not np.array_equal(box, whole) for box in (own, theirs))
    if not np.array_equal(source, own):
        return f"is cropped: the middle {sizes[0]} pixels of the picture are scaled to {sizes[1]}"
    if not np.array_equal(target, theirs):
        return f"is cropped less than the given one, whose {sizes[0]} pixels are scaled to its middle {sizes[1]}"
    if sizes[0] == sizes[1]:
        return f"has the picture at {target[0].tolist()} within its border, and not at {source[0].tolist()}"
    how = "stretched, and not letterboxed" if is_boxed > has_border else "letterboxed otherwise"
    how = "letterboxed, and not stretched" if has_border > is_boxed else how
    return f"is {how}: the picture has {sizes[1]} pixels, and should have {sizes[0]}"


def usual_framings(given: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the picture as other programs frame it. They start from the photo, so their values differ a little."""
    own, size = content_box(given), np.array(given.shape[1:])
    if (sides := own[1] - own[0]).prod() == size.prod():
        boxes = {f"is cropped to the middle {USUAL_CROP:.1%} of each side": _cropped(own, np.array(USUAL_CROP))}
    else:
        middle = _cropped(own, (sides / size).min() * size / sides)
        boxes = {"is stretched, and not letterboxed": own, "is cropped, and not letterboxed": middle}
        yield "has the picture in the top left corner of its border", np.roll(given, -own[0], (1, 2))
        yield "has zeros for its border", np.where(_inside(own, given), given, 0)
    for words, box in boxes.items():
        yield words, _sampled(given, box, size)
        rows, columns = (
            (low + np.arange(n) * (high - low) / n).astype(int) for low, high, n in zip(*box, size, strict=True)
        )
        yield words, given[:, rows[:, None], columns]


def blurred(picture: np.ndarray) -> np.ndarray:
    """Return the picture with each pixel averaged with its neighbours."""
    for axis in (1, 2):
        reach, own = max(picture.shape[axis] // (2 * POINTS), 1), np.arange(picture.shape[axis])
        picture = np.mean([picture.take(own + shift, axis, mode="clip") for shift in range(-reach, reach + 1)], 0)
    return picture


def _other_border(given: np.ndarray, other: np.ndarray, box: np.ndarray) -> str | None:
    inside, errors = _inside(box, given), (other - given) ** 2
    if inside.all() or not errors[:, inside].mean() < FRAMING_RESIDUE**2 * errors[:, ~inside].mean():
        return None
    theirs, own = (np.round(np.median(x[:4, ~inside], 1).astype(float), 3).tolist() for x in (other, given))
    return f"is letterboxed with a border of {theirs}, not {own}"


def _inside(box: np.ndarray, picture: np.ndarray) -> np.ndarray:
    inside = np.zeros(picture.shape[1:], bool)
    inside[tuple(map(slice, *box))] = True
    return inside


def _cropped(box: np.ndarray, shares: np.ndarray) -> np.ndarray:
    return box.mean(0) + (box - box.mean(0)) * shares


def _sampled(picture: np.ndarray, box: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Return a box of the picture at another size, by bilinear interpolation."""
    for axis, (low, high, count) in enumerate(zip(*box, size, strict=True), 1):
        at = (low + (np.arange(count) + 0.5) * (high - low) / count - 0.5).clip(low, high - 1)
        below, above = (picture.take(at.astype(int) + step, axis, mode="clip") for step in (0, 1))
        picture = below + (above - below) * (at % 1).reshape(-1, *[1] * (2 - axis))
    return picture


def _residue(given: np.ndarray, other: np.ndarray, source: np.ndarray, target: np.ndarray) -> float:
    """Return the share of the variance in one box that the other does not explain, whatever their normalization."""
    a, b = (
        _sampled(x, box, np.array([POINTS] * 2)).reshape(len(x), -1) for x, box in ((given, source), (other, target))
    )
    a, b = (x - x.mean(1, keepdims=True) for x in (a, b))
    return float(1 - np.mean(np.nan_to_num((a * b).sum(1) ** 2 / ((a * a).sum(1) * (b * b).sum(1)))))
