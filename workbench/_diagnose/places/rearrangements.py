"""Tells whether a wrong tensor holds the right values in other places, and says how they were moved."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from ..._core.thresholds import LEAST_VALUES
from .index_map import IndexMap, index_maps, most_common
from .selections import selection
from .strides import StridedLayout, strided_layout

# A tensor is a copy of another if they differ by less than this share of its error's energy and of its own variance.
COPY_RESIDUE = 0.01
# Larger tensors are not searched: each is sorted, and copied as float64.
MAX_VALUES = 1 << 24


@dataclass(frozen=True)
class Rearrangement:
    """The right values as the wrong tensor holds them, and words that can follow "the right values,"."""

    words: str
    values: np.ndarray
    is_device_format: bool = False  # as in `StridedLayout`


def rearrangement(actual: np.ndarray, right: np.ndarray) -> Rearrangement | None:
    """Return the simplest way to move the values of `right` that gives a copy of `actual`, if there is one."""
    if any(x.dtype.kind in "Oc" or not 1 < x.size <= MAX_VALUES for x in (actual, right)):
        return None
    found = []
    with np.errstate(all="ignore"):
        tolerance = _tolerance(actual, right)
        for words, sources, gaps, is_format in _placements(actual, right, tolerance) if tolerance > 0 else ():
            values = np.where(sources < 0, gaps, right.take(sources, mode="clip")).astype(actual.dtype)
            errors = np.where(values == actual, 0, values.astype(float) - actual.astype(float))
            is_close = np.mean((errors[sources >= 0] if gaps is actual else errors) ** 2) < tolerance**2
            if words and is_close and _is_telling(sources, values, right) and _is_whole(sources, actual, right):
                found.append(Rearrangement(words, values, is_format))
    return min(found, key=lambda one: (not one.is_device_format, len(one.words)), default=None)


def is_copy(actual: np.ndarray, candidate: np.ndarray, expected: np.ndarray) -> bool:
    """Tell whether `actual` holds the candidate's values, up to noise that is small beside its error and its spread."""
    if actual.size != candidate.size or candidate.dtype.kind in "Oc" or not actual.size:
        return False
    a, b = (x.ravel().astype(np.float64) for x in (actual, candidate))
    with np.errstate(all="ignore"):
        error = np.mean((a - expected.ravel()) ** 2) if a.size == expected.size else np.inf
        return bool(np.mean((a - b) ** 2) < COPY_RESIDUE * min(error, b.var() if b.size > 1 else b[0] ** 2))


def _tolerance(actual: np.ndarray, right: np.ndarray) -> float:
    """Return the distance within which two values count as one."""
    a, b = (x.ravel().astype(np.float64) for x in (actual, right))
    energy = np.fmin(b.var(), np.mean((a - b) ** 2) if actual.shape == right.shape else np.inf)
    return float(np.sqrt(COPY_RESIDUE * energy)) if np.isfinite(energy) else 0.0


def _is_telling(sources: np.ndarray, values: np.ndarray, right: np.ndarray) -> bool:
    """Tell whether values moved. If there are gaps, which explain nothing, they must be too many for chance."""
    moved = sources >= 0
    if values.shape == right.shape:
        moved &= values != right
    return bool(moved.any() and ((sources >= 0).all() or np.unique(values[moved]).size >= LEAST_VALUES // 2))


def _is_whole(sources: np.ndarray, actual: np.ndarray, right: np.ndarray) -> bool:
    """Tell whether a tensor of another size holds all the right values. More rows of other results are no padding."""
    if actual.size == right.size:
        return True
    is_padding = actual.ndim != right.ndim or not actual[sources < 0].any()
    return is_padding and np.array_equal(np.sort(sources[sources >= 0]), np.arange(right.size))


def _layouts(maps: Iterable[IndexMap]) -> Iterator[StridedLayout]:
    return (layout for layout in map(strided_layout, maps) if layout and layout.words())


def _placements(
    actual: np.ndarray, right: np.ndarray, tolerance: float
) -> Iterator[tuple[str, np.ndarray, np.ndarray | float, bool]]:
    """Yield words, each element's place in `right` or -1, what the others hold, and whether it is a device's format.

    Padding, and memory past the end of a buffer, may hold anything. What a shift brings in must be one value.
    """
    read = list(index_maps(actual, right, tolerance))
    for chosen in filter(None, (selection(found, right.shape) for found in read)):
        if chosen.is_telling:
            sources = chosen.places()
            yield chosen.words(), sources, most_common(actual[sources < 0].astype(float)), False
    for layout in _layouts(index_maps(right, actual, tolerance)):
        places, sources = layout.places().ravel(), np.full(actual.size, -1)
        inside = (places >= 0) & (places < actual.size)
        sources[places[inside]] = np.flatnonzero(inside)
        yield f"written {layout.words()}", sources.reshape(actual.shape), actual, layout.is_device_format
    for layout in _layouts(read):
        sources = np.where((places := layout.places()) < right.size, places, -1)
        yield f"read as if stored {layout.words()}", sources, actual, layout.is_device_format
