"""Cuts a layer's arrays into planes, and packs those as images. ext/explorer/src/arrays.js unpacks them."""

import base64
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..._core.values import joined
from ..arrays import Sides

NOT_FINITE = 255  # the level of a NaN or Inf in an image of 8 bits
# A picture has the colours of golden's if those spread this share of its values over this share of their scale.
SHARED_VALUES, SHARED_SCALE = 0.75, 0.1


class Planes:
    """A layer's arrays as stacks of planes. A plane is one channel of one item, or else the last two axes.

    With `exact` the images hold the values themselves, and else those rounded to 8 bits. Integers are never rounded.
    """

    def __init__(self, sides: Sides, exact: bool) -> None:
        self._sides, shape = sides, sides.device.shape
        self._axis = sides.channel_axis if len(shape) >= 4 else None
        shown: dict[str, np.ndarray] = {
            name: sides.arrays[name] for name in ("golden", "replayed", "device") if name in (*sides.paired, "device")
        }
        if "replayed" in shown and "golden" in shown and not (exact and sides.differ("replayed", "golden")):
            del shown["replayed"]
        against = [name for name in shown if name != "device"]
        shown |= {f"device - {name}": sides.minus(name) for name in against}
        self._stacks = {name: self._stacked(array) for name, array in shown.items()}
        self._accused = f"device - {against[-1]}" if against and sides.is_accused else ""
        self._wrong = self._stacked(sides.wrong(against[-1])) if self._accused else None
        size = np.abs(self._stacks[f"device - {against[-1]}" if against else "device"])
        self._size = np.where(np.isnan(size), np.inf, size)
        self.worst_first = np.argsort(-self._size.max(axis=(1, 2)), kind="stable").tolist()
        dtype = joined(sides.values["device"]).dtype
        self._is_rounded = not exact and not sides.whole
        is_byte = self._is_rounded or (sides.whole and dtype.itemsize == 1)
        self._bytes = 1 if is_byte else 4 if dtype.itemsize <= 2 or dtype == np.float32 else 8

    def within(self, budget: int, wanted: Sequence[int]) -> Iterator[dict[str, Any]]:
        """Yield as many of the `wanted` planes as fit into `budget` bytes. One that is too large alone is reduced."""
        cells = max(budget // (self._bytes * len(self._stacks)), 1)
        for number in sorted(wanted[: max(cells // max(self._size[0].size, 64), 1)]):
            picked, stride = _picked(self._size[number], cells)
            with np.errstate(all="ignore"):
                images = [self._image(name, number, picked) for name in self._stacks]
            height, width = self._size[number][picked].shape
            shape = {"height": height, "width": width, "stride": stride, "full": self._size[number].shape}
            yield {"number": number, "label": self._label(number), **shape, "images": images}

    def _stacked(self, array: np.ndarray) -> np.ndarray:
        array = np.atleast_2d(array if self._axis is None else np.moveaxis(array, self._axis, 1))
        if self._axis is not None and math.prod(array.shape[2:]) == 1:  # one value for each channel
            return array.reshape(1, *array.shape[:2])
        return array.reshape(-1, *array.shape[-2:])

    def _label(self, number: int) -> str:
        shape, axis = self._sides.device.shape, self._axis
        if len(self._size) == 1:
            return ""
        if axis is None:
            return f"item {number} of {shape[0]}: [{number}, :, :]"
        others = [at for at in range(1, len(shape)) if at != axis]
        axes = [0, axis, *others[:-2]]
        index = dict(zip(axes, np.unravel_index(number, [shape[at] for at in axes]), strict=True))
        where = ", ".join(str(index.get(at, ":")) for at in range(len(shape)))
        return f"channel {index[axis]} of {shape[axis]}: [{where}]"

    def _image(self, name: str, number: int, picked: tuple[Any, Any]) -> dict[str, Any]:
        """Return one array's plane. Its `range` and its count of NaN or Inf are of the whole plane, even if reduced."""
        plane, is_difference = self._stacks[name][number], name not in self._sides.arrays
        low, high = _ends(drawn := self._drawn(plane))
        first = _ends(self._drawn(next(iter(self._stacks.values()))[number]))
        colors = first if not is_difference and _can_share(drawn, *first) else (low, high)
        image = {
            "name": name,
            "range": (low, high) if drawn.size else (),
            "nonfinite": int(np.count_nonzero(~np.isfinite(plane))),
            "isDifference": is_difference,
            "colors": (-max(-low, high), max(-low, high)) if is_difference else colors,
            **self._packed(plane[picked], low, high),
        }
        if self._wrong is not None and name == self._accused:
            image["wrong"] = _text(np.packbits(self._wrong[number][picked], bitorder="little"))
        return image

    def _packed(self, plane: np.ndarray, low: float, high: float) -> dict[str, Any]:
        """Return the values as numbers of a `type`. Each stands for `low` + `step` * itself."""
        if self._is_rounded:
            step = (high - low) / (NOT_FINITE - 2)
            low = step * math.floor(low / step) if step and low < 0 <= high else low  # so that zero stays zero
            levels = np.rint((plane.clip(low, high) - low) / (step or 1))
            packed = np.where(np.isfinite(plane), levels, NOT_FINITE).astype(np.uint8)
            return {"type": "rounded", "low": low, "step": step, "data": _text(packed)}
        if self._sides.whole and high - low < 1 << 16 and np.isfinite(plane).all():
            kind = "u1" if high - low < 1 << 8 else "u2"
            return {"type": kind, "low": low, "step": 1, "data": _text((plane - low).astype(f"<{kind}"))}
        kind = f"f{max(self._bytes, 4)}"
        return {"type": kind, "low": 0, "step": 1, "data": _text(plane.astype(f"<{kind}"))}

    def _drawn(self, plane: np.ndarray) -> np.ndarray:
        return plane[np.isfinite(plane) & (plane >= self._sides.mask)]


def _ends(values: np.ndarray) -> tuple[float, float]:
    return (float(values.min()), float(values.max())) if values.size else (0.0, 0.0)


def _can_share(values: np.ndarray, low: float, high: float) -> bool:
    """Tell whether colours from `low` to `high` show these values. A few huge ones must not hide all others."""
    inside = values[(values >= low) & (values <= high)]
    least, most = _ends(inside)
    is_spread = most - least >= SHARED_SCALE * (high - low) > 0 or np.array_equal(_ends(values), (least, least))
    return inside.size >= SHARED_VALUES * values.size and is_spread


def _text(array: np.ndarray) -> str:
    return base64.b64encode(array.tobytes()).decode()


def _picked(size: np.ndarray, cells: int) -> tuple[tuple[Any, Any], list[int]]:
    """Return the index that shrinks a plane to about `cells` values, and the size of the block that each stands for.

    From each block it takes the value with the largest error, so that a single wrong one still shows.
    """
    if size.size <= cells:
        return (slice(None), slice(None)), [1, 1]
    shorter = min(*size.shape, math.isqrt(cells))
    wanted = (shorter, cells // shorter) if size.shape[0] <= size.shape[1] else (cells // shorter, shorter)
    down, across = (-(-length // most) for length, most in zip(size.shape, wanted, strict=True))
    padded = np.pad(size, [(0, -size.shape[0] % down), (0, -size.shape[1] % across)], constant_values=-1)
    blocks = padded.reshape(len(padded) // down, down, -1, across).swapaxes(1, 2)
    row, column = np.divmod(blocks.reshape(*blocks.shape[:2], -1).argmax(-1), across)
    rows, columns = np.indices(row.shape)
    return (rows * down + row, columns * across + column), [down, across]
