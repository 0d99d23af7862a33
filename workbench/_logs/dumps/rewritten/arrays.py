"""A dump's arrays, and how near each is to a tensor in each layout."""

import math
import re
import weakref
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from ...._core.grids import ANY_16_BITS, find_grid, fit_scale, is_whole
from ...._core.layouts import CHANNEL_BLOCKS, Layout, Shape
from ...._core.thresholds import HINT_REACH
from ..entry import DumpArray
from ..match.by_name import SUFFIXED, NameMatch
from ..match.similarity import Rows, distance, probes
from ..text_precision import rounding
from .layouts import is_stated, layouts

# Padding makes an array at most this many times as large: one channel in the largest block.
MAX_PADDING = max(CHANNEL_BLOCKS)
# A tensor is compared with the arrays of at least this many layers on either side, so that the time is linear. Only
# layers that have an array of a fitting size count.
NEAR_LAYERS = HINT_REACH

RAW_TYPES = ("<f4", "<f2", "i1", "u1", "<i2", "<u2")


@dataclass(frozen=True, eq=False)
class Array:
    """One reading of an entry's bytes, or the tiles of several entries joined. `hints` are what its name suggests."""

    entries: tuple[DumpArray, ...]
    flat: np.ndarray
    shape: Shape | None
    hints: tuple[str, ...]
    by: str

    def is_named(self, tensor: str) -> bool:
        """Tell whether it has this tensor's exact name, with nothing added."""
        return self.by != SUFFIXED and tensor in self.hints

    @cached_property
    def is_integer(self) -> bool:
        """Whether it holds whole numbers of at most 16 bits, which may be a quantized tensor's."""
        return is_whole(self.flat, ANY_16_BITS) and self.flat.min() < self.flat.max()

    @cached_property
    def is_quantized(self) -> bool:
        return self.is_integer or find_grid(self.flat, rounding(self.entries)) is not None


class Fit(NamedTuple):
    """An array read in one layout as a tensor of `shape`, and its distance from what that tensor should be."""

    array: Array
    layout: Layout
    shape: Shape
    distance: float

    @property
    def is_stated(self) -> bool:
        """Whether the array's own shape shows this layout."""
        return is_stated(self.layout, self.shape, self.array.shape)

    def read(self) -> np.ndarray:
        return self.layout.read(self.array.flat, self.shape)


class Arrays:
    """All readings of one sample's entries. `position` has the place of each tensor's layer in the model."""

    def __init__(self, named: Mapping[DumpArray, NameMatch | None], position: Mapping[str, int]) -> None:
        self.all = [array for entry, match in named.items() for array in _readings(entry, match)]
        self.all += _joined_tiles(self.all)
        self._hinted = defaultdict[str, list[Array]](list)
        for array in self.all:
            for hint in array.hints:
                self._hinted[hint].append(array)
        self._position = position
        self._places = {array: self._place(array) for array in self.all}
        self._sized: dict[int, tuple[list[Array], list[int]]] = {}
        self._read: dict[tuple[Array, Shape], np.ndarray] = {}
        self._probed: dict[tuple[Shape, int], _Probed] = {}

    def fits(self, name: str, expected: np.ndarray, within: float = np.inf, hints: Iterable[str] = ()) -> list[Fit]:
        """Return each array and layout that can hold the tensor, with its distance from `expected`.

        An array is left out unless some layout brings it `within` that distance, or it has one of the `hints`.
        """
        probed = self._probe(name, expected.shape)
        gaps = probed.distances(expected)
        arrays = {probed.pairs[at][0] for at in np.flatnonzero(~(gaps > within))}
        arrays.update(array for hint in hints for array in self._hinted.get(hint, ()))
        rows = sorted(at for array in arrays for at in probed.rows_of.get(array, ()))
        return [Fit(*probed.pairs[at], expected.shape, float(gaps[at])) for at in rows]

    def multiples(self, name: str, expected: np.ndarray, least: float) -> list[Array]:
        """Return the arrays of the tensor's size that have at least this correlation with it in some layout."""
        probed = self._probe(name, expected.shape)
        arrays = (probed.pairs[at][0] for at in np.flatnonzero(probed.correlations(expected) > least))
        return [array for array in arrays if array.flat.size == expected.size]

    def least_distance(self, name: str, expected: np.ndarray, counts: Callable[[Array], bool]) -> float:
        """Return the distance of the nearest array that counts, or 1 if there is none."""
        probed = self._probe(name, expected.shape)
        gaps = probed.distances(expected)
        return next((float(gaps[at]) for at in np.argsort(gaps) if counts(probed.pairs[at][0])), 1.0)

    def _place(self, array: Array) -> int | None:
        """Return the position of the one layer that the array is named after, or None."""
        places = {self._position.get(hint) for hint in array.hints}
        return places.pop() if len(places) == 1 else None

    def _probe(self, name: str, shape: Shape) -> "_Probed":
        """Return the arrays of a fitting size, without those that are named after a layer far from the tensor's."""
        if (size := math.prod(shape)) not in self._sized:
            sized = [array for array in self.all if size <= array.flat.size <= MAX_PADDING * size]
            self._sized[size] = sized, sorted({at for array in sized if (at := self._places[array]) is not None})
        sized, places = self._sized[size]
        group = bisect_left(places, self._position.get(name, 0)) // NEAR_LAYERS
        if (shape, group) not in self._probed:
            near = {None, *places[max(group - 1, 0) * NEAR_LAYERS : (group + 2) * NEAR_LAYERS]}
            arrays = [array for array in sized if self._places[array] in near]
            self._probed[shape, group] = _Probed({array: self._rows(array, shape) for array in arrays}, shape)
        return self._probed[shape, group]

    def _rows(self, array: Array, shape: Shape) -> np.ndarray:
        """Return a row of a few values for each layout in which the array can hold a tensor of this shape."""
        if (array, shape) not in self._read:
            self._read[array, shape] = array.flat[_probed_places(shape, array.flat.size, array.shape)]
        return self._read[array, shape]


@lru_cache(maxsize=1024)
def _probed_places(shape: Shape, size: int, stored: Shape | None) -> np.ndarray:
    """Return, for each of the `layouts`, where the array has the tensor's probed values."""
    at = probes(math.prod(shape))
    coordinates = np.unravel_index(at, shape) if shape else ()
    places = [layout.index(coordinates, shape) for layout in layouts(shape, size, stored)]
    return np.array(places, np.intp).reshape(len(places), at.size)


class _Probed:
    """The layouts in which some arrays can hold a tensor of one shape, and a few of its values in each pair."""

    def __init__(self, arrays: Mapping[Array, np.ndarray], shape: Shape) -> None:
        self._at = probes(math.prod(shape))
        self.pairs = [(array, layout) for array in arrays for layout in layouts(shape, array.flat.size, array.shape)]
        self.rows_of = defaultdict[Array, list[int]](list)
        for at, (array, _) in enumerate(self.pairs):
            self.rows_of[array].append(at)
        with np.errstate(all="ignore"):
            rows = np.concatenate([np.empty((0, self._at.size)), *arrays.values()], dtype=np.float64, casting="unsafe")
        self._known: dict[int, tuple[weakref.ref[np.ndarray], np.ndarray]] = {}
        self._are_integers = np.array([array.is_integer for array, _ in self.pairs], bool)
        self._rows, self._integers = Rows(rows) if self.pairs else None, rows[self._are_integers]

    def correlations(self, expected: np.ndarray) -> np.ndarray:
        return self._rows.correlations(expected.flat[self._at]) if self._rows else np.empty(0)

    def distances(self, expected: np.ndarray) -> np.ndarray:
        """Return each pair's distance. The same replay is asked about at one tensor after the other."""
        if not (known := self._known.get(id(expected))) or known[0]() is not expected:
            known = self._known[id(expected)] = weakref.ref(expected), self._distances(expected)
        return known[1]

    def _distances(self, expected: np.ndarray) -> np.ndarray:
        some = expected.flat[self._at]
        found = self._rows.distances(some) if self._rows else np.empty(0)
        if self._integers.size and some.min() < some.max():
            as_raw = distance(rescaled(self._integers, some), some)
            found[self._are_integers] = np.fmin(found[self._are_integers], as_raw)
        return found


def rescaled(integers: np.ndarray, like: np.ndarray) -> np.ndarray:
    """Return quantized values with the mean and the deviation of `like`, for each row. Their scale is not known."""
    scale, offset = fit_scale(integers, like)
    with np.errstate(all="ignore"):
        return integers * scale[..., None] + offset[..., None]


def _readings(entry: DumpArray, match: NameMatch | None) -> Iterator[Array]:
    hints, by = match or ((), "")
    if entry.values is not None and entry.values.size and entry.values.dtype.kind not in "OcUS":
        shape = entry.values.shape if entry.shaped else entry.dims or None
        yield Array((entry,), entry.values.reshape(-1), shape, hints, by)
    if entry.raw is not None and entry.raw.size:
        types = (np.dtype(dtype) for dtype in RAW_TYPES)
        yield from (
            Array((entry,), entry.raw.view(t), None, hints, by) for t in types if entry.raw.size % t.itemsize == 0
        )


def _joined_tiles(arrays: Sequence[Array]) -> list[Array]:
    """Join arrays that have one tensor's name with a number added, along each axis on which they fit together."""
    groups, joined = defaultdict[tuple, list[Array]](list), []
    for array in arrays:
        if array.by == SUFFIXED and array.shape:
            groups[array.hints, len(array.shape), re.sub(r"\d+", "", array.entries[0].name)].append(array)
    for (hints, rank, _), tiles in groups.items():
        parts = [tile.flat.reshape(tile.shape or ()) for tile in tiles]
        for axis in range(rank) if len(tiles) > 1 else ():
            if len({part.shape[:axis] + part.shape[axis + 1 :] for part in parts}) == 1:
                whole, entries = np.concatenate(parts, axis), tuple(tile.entries[0] for tile in tiles)
                joined.append(Array(entries, whole.reshape(-1), whole.shape, hints, SUFFIXED))
    return joined
