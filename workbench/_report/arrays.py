"""Converts any value to plain numbers that can be drawn and listed."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._core.attention_masks import mask_level
from .._core.values import Value, is_float, joined, shape_of
from .layer_tensors import LayerTensors

LARGEST = 1e150  # so that differences and squares stay finite


def form(value: Value) -> str:
    """Return the value's type and shape as text."""
    array = joined(value)
    kind = "text" if array.dtype.kind == "O" else array.dtype.name
    return f"{kind}, list of {len(value)}" if isinstance(value, list) else f"{kind} {list(array.shape)}"


def numbers(value: Value) -> np.ndarray:
    """Return the value as float64 with at least one axis. Complex values give their magnitudes, and text nothing."""
    array = np.atleast_1d(joined(value))
    if array.dtype.kind == "O":
        return np.empty(0)
    with np.errstate(invalid="ignore"):
        array = (np.abs(array) if array.dtype.kind == "c" else array).astype(np.float64)
    return np.clip(array, -LARGEST, LARGEST, out=array, where=np.isfinite(array))


@dataclass(frozen=True)
class Extent:
    """A value's type and shape, the range of its finite numbers, and how many are NaN or Inf."""

    form: str
    low: float
    high: float
    nonfinite: int


def extent(value: Value) -> Extent:
    """Return the value's `Extent`."""
    array = numbers(value)
    finite = array[np.isfinite(array)]
    low, high = (finite.min(), finite.max()) if finite.size else (np.nan, np.nan)
    return Extent(form(value), low, high, array.size - finite.size)


class Sides:
    """One layer's golden, replayed and device tensors, as float64 arrays.

    `against` names the array that `error` is measured against, if any has the right shape. That is the replay, unless
    the device equals it: then only the accumulated error is left to show.
    """

    def __init__(self, layer_tensors: LayerTensors) -> None:
        given = {"golden": layer_tensors.golden, "replayed": layer_tensors.replayed, "device": layer_tensors.device}
        self.values = {name: value for name, value in given.items() if value is not None}
        self.arrays = {name: numbers(value) for name, value in self.values.items()}
        self.device = self.arrays["device"]
        self.channel_axis = 1 if self.device.ndim >= 4 and not layer_tensors.channels_last else self.device.ndim - 1
        self.whole = not is_float(joined(layer_tensors.device).dtype) and joined(layer_tensors.device).dtype.kind != "c"
        self.mask = mask_level(self.arrays["golden"]) if not self.whole else -np.inf
        shape = shape_of(layer_tensors.device)
        present = [name for name in ("replayed", "golden") if name in self.values]
        self.paired = [name for name in present if shape_of(self.values[name]) == shape and self.device.size]
        differing = [name for name in self.paired if not np.array_equal(self.arrays[name], self.device, equal_nan=True)]
        self.against = next(iter(differing or self.paired), "")

    @cached_property
    def error(self) -> np.ndarray:
        """The device's array minus the one that `against` names.

        It is zero where both sides are masks or the same NaN or Inf, and infinite where only one is not a number.
        """
        expected, device = self.arrays[self.against], self.device
        with np.errstate(invalid="ignore"):
            error = device - expected
        error[np.isnan(error)] = np.inf
        same = (device == expected) | (np.isnan(device) & np.isnan(expected))
        error[same | ((device < self.mask) & (expected < self.mask))] = 0
        return error

    def drawable(self, name: str) -> np.ndarray:
        """Return which elements of the named array are neither masks, NaN nor Inf."""
        return np.isfinite(self.arrays[name]) & (self.arrays[name] >= self.mask)

    def largest(self, count: int) -> list[tuple[list[int], dict[str, float]]]:
        """Return the `count` elements with the largest errors: each one's index, and its value in each array."""
        if not self.against:
            return []
        size = np.abs(self.error).ravel()
        off = np.flatnonzero(size)
        worst = off[np.argsort(-size[off], kind="stable")[:count]]
        sides = [name for name in self.arrays if name in (*self.paired, "device")]
        return [
            (
                [int(index) for index in np.unravel_index(at, self.device.shape)],
                {name: self.arrays[name].flat[at] for name in sides},
            )
            for at in worst
        ]
