"""A tensor of the model, and the ways in which a dump may hold it."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...._core.grids import ANY_8_BITS, is_whole
from ...._core.layouts import Layout
from ...._core.thresholds import SAME_DISTANCE
from ...._core.values import is_float
from ...._model.quant_params import QuantParams, integer_range
from ..entry import DumpArray
from .similarity import distance, probes

# This is added to a distance in the format's less usual layout, to break a tie: a Transpose's output is its input in
# another layout.
UNUSUAL_LAYOUT_OFFSET = 3 * SAME_DISTANCE

PLAIN, RAW, REAL, FLIPPED = "", "raw", "dequantized", "raw, other sign"


class Decoding(NamedTuple):
    """One way to read an entry: how its numbers are coded, and whether its channels are not where the model's are."""

    coding: str
    moved: bool


@dataclass(frozen=True, eq=False)
class TensorSpec:
    """The name, shape and type of a tensor of the model.

    `grid` is set for a quantized tensor, and for a float one that is only its dequantized form. An ONNX model has
    its channels first, and a dump may have them last. With `channels_last`, as in TFLite, it is the other way round.
    """

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    grid: QuantParams | None
    channels_last: bool = False

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def kind(self) -> Hashable:
        """What decides which entries the tensor holds, and as which numbers."""
        return self.size, self.dtype, self.grid.zero.dtype.name if self.grid else None

    @property
    def numeric(self) -> bool:
        return self.size > 0 and self.dtype.kind not in "Oc"

    def numbers(self, entry: DumpArray) -> np.ndarray | None:
        """Return the entry's values, flat, if it has as many as this tensor. Otherwise return None."""
        raw, own = entry.raw, self.grid.zero.dtype if self.grid else self.dtype
        values = entry.values.reshape(-1) if entry.values is not None and entry.values.size == self.size else None
        if not self.numeric or (values is not None and values.dtype.kind in "Oc"):
            return None
        if raw is None or (values is not None and (self.dtype.itemsize > 1 or self.dtype.kind == "b")):
            return values
        if raw.size - entry.slack <= self.size <= raw.size:
            return raw[: self.size].view(own) if own.itemsize == 1 else None
        width, rest = divmod(raw.size, self.size)
        if rest or entry.slack or not entry.name:
            return values
        if width == 4:
            floats = raw.view("<f4")
            return floats if is_float(self.dtype) or self.grid or is_whole(floats) else raw.view("<i4")
        types = (self.dtype, own, *([np.dtype("<f2")] if is_float(self.dtype) else []))
        return next((raw.view(dtype) for dtype in types if dtype.itemsize == width), None)

    def holds(self, entry: DumpArray) -> bool:
        """Tell whether the entry has as many values as this tensor."""
        if entry.raw is None and (entry.values is None or entry.values.size != self.size):
            return False
        return self.numbers(entry) is not None

    def is_exceeded_by(self, entry: DumpArray) -> bool:
        """Tell whether the entry is too long for this tensor in any type that it may have, and so is not truncated."""
        return entry.size > self.size * (max(self.dtype.itemsize, 4) if entry.values is None else 1)

    def codings(self, entry: DumpArray) -> list[str]:
        """Return the codings that the entry's numbers may have as this tensor."""
        numbers = self.numbers(entry)
        if self.grid is None or numbers is None:
            return [PLAIN]
        codes = self.grid.zero.dtype
        if entry.shaped and numbers.dtype == self.dtype:
            return [REAL if is_float(self.dtype) else RAW]
        if not is_whole(numbers, ANY_8_BITS if codes.itemsize == 1 else integer_range(codes)):
            return [REAL]
        possible = {RAW: True, FLIPPED: codes.itemsize == 1, REAL: is_float(numbers.dtype)}
        return [coding for coding in possible if possible[coding]]

    def layouts(self, entry: DumpArray) -> list[bool]:
        """Return the possible values of `Decoding.moved`. True is among them only where it makes a difference."""
        if entry.values is not None and entry.shaped and entry.values.ndim == len(self.shape):
            is_moved = len(self.shape) > 2 and entry.values.shape == self.moved.stored(self.shape)
            return [False, True] if is_moved else [False]
        return [False, True] if self._moves else [False]

    def is_usually_moved(self, entry: DumpArray) -> bool:
        """Tell whether the entry's format usually has the channels elsewhere than the model."""
        return entry.profile.layout == self.moved.name

    def orders(self, value: np.ndarray) -> list[np.ndarray]:
        """Return the tensor's value in each layout that a dump may have."""
        return [value, self.moved.write(value)] if self._moves else [value]

    def has_shape_of(self, entry: DumpArray) -> bool:
        """Tell whether the entry states a shape that has this tensor's sizes, in any order."""
        stated = entry.values.shape if entry.shaped and entry.values is not None else entry.dims
        return bool(stated) and sorted(n for n in stated if n > 1) == sorted(n for n in self.shape if n > 1)

    def decodings(self, entry: DumpArray) -> list[Decoding]:
        """Return every way in which the entry may be read as this tensor."""
        return [Decoding(coding, moved) for coding in self.codings(entry) for moved in self.layouts(entry)]

    def read(self, entry: DumpArray, decoding: Decoding) -> np.ndarray:
        """Return the entry in the model's type and order of axes.

        An array that has another shape of its own keeps it, so that the judge reports it.
        """
        if (numbers := self.numbers(entry)) is None:
            return np.zeros(self.shape, self.dtype) if entry.values is None or not entry.shaped else entry.values
        flat = self.decoded(numbers, decoding.coding)
        if decoding.moved:
            return self.moved.read(flat, self.shape)
        own = entry.values.shape if entry.shaped and entry.values is not None else self.shape
        return flat.reshape(own if len(own) == len(self.shape) else self.shape)

    def distances(self, entries: Sequence[DumpArray], value: np.ndarray) -> np.ndarray:
        """Return each entry's distance from `value` in its nearest decoding, measured on a few of the values."""
        rows, probed = self.probed_entries(entries), self.probed_layouts(value)
        codings = [RAW, FLIPPED, REAL] if self.grid else [PLAIN]
        return np.min([distance(self.decoded(rows, coding), other) for coding in codings for other in probed], axis=0)

    def probed_entries(self, entries: Sequence[DumpArray]) -> np.ndarray:
        """Return a row for each entry, with the few of its numbers that a first comparison looks at."""
        with np.errstate(all="ignore"):
            for entry in (entry for entry in entries if self.kind not in entry.probed):
                entry.probed[self.kind] = np.asarray(self.numbers(entry))[probes(self.size)].astype(np.float64)
        return np.array([entry.probed[self.kind] for entry in entries])

    def probed_layouts(self, value: np.ndarray) -> list[np.ndarray]:
        """Return the values that those rows are compared with, in each layout."""
        return [order.flat[probes(self.size)] for order in self.orders(value)]

    def nearest(self, entry: DumpArray, value: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the distance from `value` over all values, and the entry in the decoding that gives it.

        The format's less usual layout counts as further: a Transpose's output may be its input with channels last.
        """
        read = {decoding: self.read(entry, decoding).reshape(self.shape) for decoding in self.decodings(entry)}
        at = probes(self.size)
        best, *others = read
        if others:
            best = min(read, key=lambda decoding: float(distance(read[decoding].flat[at], value.flat[at])))
        found = float(distance(read[best].ravel(), value.ravel()))
        if best.moved > self.is_usually_moved(entry):
            found += UNUSUAL_LAYOUT_OFFSET
        return found, read[best]

    def decoded(self, numbers: np.ndarray, coding: str) -> np.ndarray:
        """Return numbers that have this coding as values of the tensor."""
        with np.errstate(all="ignore"):
            if self.grid and coding == REAL and not is_float(self.dtype):
                return self.grid.quantize(np.nan_to_num(numbers), self.dtype)
            if self.grid and coding != REAL:
                codes = (numbers.astype(np.int32) ^ (0x80 if coding == FLIPPED else 0)).astype(self.grid.zero.dtype)
                return self.grid.dequantize(codes).astype(self.dtype) if is_float(self.dtype) else codes
            cast = numbers.astype(self.dtype, copy=False)
            return cast if is_float(self.dtype) or np.array_equal(cast, numbers) else numbers

    def decodes_by_grid(self, coding: str) -> bool:
        """Tell whether decoding needs this tensor's own scale. If not, all tensors of its kind decode alike."""
        return bool(self.grid) and (coding == REAL) != is_float(self.dtype)

    @cached_property
    def moved(self) -> Layout:
        """The layout that has the channels elsewhere than the model has them."""
        return (Layout.channels_first if self.channels_last else Layout.channels_last)(len(self.shape))

    @property
    def _moves(self) -> bool:
        channels = self.shape[-1 if self.channels_last else 1] if len(self.shape) > 2 else 1
        return channels > 1 and math.prod(self.shape[1:]) > channels
