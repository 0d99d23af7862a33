"""Converts any value to plain numbers that can be drawn and listed."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._core.attention_masks import mask_level
from .._core.values import Value, is_float, joined, shape_of
from .layer_tensors import LayerTensors
from .text import figure

LARGEST = 1e150  # so that differences and squares stay finite
BINS = 48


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
    is_whole: bool

    @property
    def cells(self) -> list[str]:
        """The four as text, for a table."""
        low, high = (figure(x, ".0f" if self.is_whole else ".5g") for x in (self.low, self.high))
        return [self.form, low, high, str(self.nonfinite)]


def extent(value: Value) -> Extent:
    """Return the value's `Extent`."""
    array = numbers(value)
    finite = array[np.isfinite(array)]
    low, high = (finite.min(), finite.max()) if finite.size else (np.nan, np.nan)
    return Extent(form(value), low, high, array.size - finite.size, joined(value).dtype.kind in "iub")


def bin_edges(values: np.ndarray) -> np.ndarray:
    """Return the edges of a histogram of these finite values."""
    low, high = (values.min(), values.max()) if values.size else (0, 0)
    margin = max((high - low) / BINS, 1e-6 * abs(high)) or 1
    return np.linspace(low - margin, high + margin, BINS)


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
        self.against = next((name for name in self.paired if self.differ(name, "device")), next(iter(self.paired), ""))
        is_misshapen = "replayed" in self.values and "replayed" not in self.paired
        self.is_accused, self._wrong = layer_tensors.wrong is not None or is_misshapen, layer_tensors.wrong

    def differ(self, first: str, second: str) -> bool:
        return not np.array_equal(self.arrays[first], self.arrays[second], equal_nan=True)

    @cached_property
    def error(self) -> np.ndarray:
        """The device's array minus the one that `against` names."""
        return self.minus(self.against)

    def minus(self, name: str) -> np.ndarray:
        """Return the device's array minus the named one.

        It is zero where both sides are masks or the same NaN or Inf, and infinite where only one is not a number.
        """
        expected, device = self.arrays[name], self.device
        with np.errstate(invalid="ignore"):
            error = device - expected
        error[np.isnan(error)] = np.inf
        same = (device == expected) | (np.isnan(device) & np.isnan(expected))
        error[same | ((device < self.mask) & (expected < self.mask))] = 0
        return error

    def wrong(self, name: str) -> np.ndarray:
        """Return the elements that accuse the layer. If none is off its floor alone, all that differ from `name` do."""
        if self._wrong is not None and self._wrong.any():
            return self._wrong.reshape(self.device.shape)
        return (self.minus(name) != 0) & self.is_accused

    def histogram(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the edges of bins, and golden's and the device's counts in them."""
        golden, device = (self.arrays[name][self.drawable(name)] for name in ("golden", "device"))
        edges = bin_edges(np.array([end(x) for x in (golden, device) if x.size for end in (np.min, np.max)]))
        bins = len(edges) - 1, (edges[0], edges[-1])
        return edges, np.histogram(golden, *bins)[0], np.histogram(device, *bins)[0]

    def drawable(self, name: str) -> np.ndarray:
        """Return which elements of the named array are neither masks, NaN nor Inf."""
        return np.isfinite(self.arrays[name]) & (self.arrays[name] >= self.mask)

    def largest(self, count: int) -> list[list[str]]:
        """Return a table of the `count` elements with the largest errors. Its first row has the headings.

        Each value has the digits that tell it from every other value of its type.
        """
        size = np.abs(self.error).ravel() if self.against else np.empty(0)
        off = np.flatnonzero(size)
        worst = off[np.argsort(-size[off], kind="stable")[:count]]
        sides = {name: joined(value) for name, value in self.values.items() if name in (*self.paired, "device")}
        places = ([int(index) for index in np.unravel_index(at, self.device.shape)] for at in worst)
        rows = (
            [str(place), *(str(x.flat[at]) for x in sides.values())] for place, at in zip(places, worst, strict=True)
        )
        return [["furthest off", *sides], *rows]
