"""Cuts a layer's arrays into planes, and packs those as images. ext/explorer/src/arrays.js unpacks them."""

import base64
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..._core.values import joined
from ..arrays import Sides

NOT_FINITE = 255  # the level of a NaN or Inf in an image of 8 bits


class Planes:
    """A layer's arrays as stacks of planes. A plane is one channel of one item, or else the last two axes.

    With `exact` the images hold the values themselves, and else those rounded to 8 bits.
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
        size = np.abs(self._stacks[f"device - {against[-1]}" if against else "device"])
        self._size = np.where(np.isnan(size), np.inf, size)
        self.worst_first = np.argsort(-self._size.max(axis=(1, 2)), kind="stable").tolist()
        dtype = joined(sides.values["device"]).dtype
        self._bytes = 1 if not exact else 4 if dtype.itemsize <= 2 or dtype == np.float32 else 8

    def within(self, budget: int, first: int | None = None) -> Iterator[dict[str, Any]]:
        """Yield the plane `first` alone, or as many of the worst planes as fit into `budget` bytes."""
        cells = max(budget // (self._bytes * len(self._stacks)), 1)
        count = max(cells // max(self._size[0].size, 64), 1)
        for number in sorted(self.worst_first[:count]) if first is None else [first]:
            picked, stride = _picked(self._size[number], cells)
            planes = {name: stack[number][picked] for name, stack in self._stacks.items()}
            images = [self._image(name, planes) | {"stride": stride} for name in planes]
            yield {"number": number, "label": self._label(number), "images": images}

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

    def _image(self, name: str, planes: dict[str, np.ndarray]) -> dict[str, Any]:
        plane, is_difference = planes[name], name not in self._sides.arrays
        low, high = self._range(plane)
        # The sides share the colours of the first, so that a few huge values of the device do not hide all others.
        colors = (-max(-low, high), max(-low, high)) if is_difference else self._range(next(iter(planes.values())))
        step = (high - low) / (NOT_FINITE - 1)
        if self._bytes == 1:
            levels = np.rint((plane.clip(low, high) - low) / (step or 1))
            packed = np.where(np.isfinite(plane), levels, NOT_FINITE).astype(np.uint8)
        else:
            packed = plane.astype(f"<f{self._bytes}")
        return {
            "name": name,
            "height": plane.shape[0],
            "width": plane.shape[1],
            "ramp": "fault" if name == self._accused else "noise" if is_difference else "value",
            "colors": colors,
            "bytes": self._bytes,
            "low": low,
            "step": step,
            "data": base64.b64encode(packed.tobytes()).decode(),
        }

    def _range(self, plane: np.ndarray) -> tuple[float, float]:
        drawn = plane[np.isfinite(plane) & (plane >= self._sides.mask)]
        return (float(drawn.min()), float(drawn.max())) if drawn.size else (0.0, 0.0)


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
