"""Finds where a buffer holds the values of a tensor.

The place of an element is taken to be a sum of one offset for each of its indices. Strides, padding, blocks, shifts and
any order of the axes, or along one, all have that form. Single values repeat and are noisy, so groups are matched.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

# A first run of this many neighbours is looked for around this many elements. This many such runs are followed up.
RUN, ANCHORS, TRIED_RUNS = 8, 8, 3
# The buffer's nearest values that are tried: for a run of any stride, and otherwise.
ANCHOR_PLACES, PLACES = 8, 4096
# Anchors are chosen among about this many elements, and a slice is located by this many.
SAMPLE, PROBES = 1 << 14, 48
# A group matches if under this share of its uncommon values is off by the whole tolerance.
MISS_SHARE = 0.25
# The search along one axis ends after this many slices, or after this many in a row that are not in the buffer.
MAX_SEARCHES, MAX_LOST = 256, 12
# A long axis gets fewer searches, which together compare about this many values.
MAX_COMPARED = 1 << 22


@dataclass(frozen=True)
class IndexMap:
    """The element at `index` lies at `origin + sum(offsets[axis][index[axis]])` in the flat buffer.

    An offset is NaN if that slice is not in the buffer, or holds nothing to tell it by.
    """

    origin: int
    offsets: tuple[np.ndarray, ...]


def index_maps(tensor: np.ndarray, buffer: np.ndarray, tolerance: float) -> Iterator[IndexMap]:
    """Yield maps that may take the tensor's values to other places in the buffer. The caller must prove them."""
    search = _MapSearch(tensor, buffer, tolerance)
    runs = sorted(search.runs(), key=lambda run: run[0])
    return (search.completed(axis, start) for _, axis, start in islice(runs, TRIED_RUNS))


def most_common(values: np.ndarray) -> float:
    """Return the value that occurs most often, or 0 if there is none."""
    kinds, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    return float(kinds[counts.argmax()]) if kinds.size else 0.0


class _MapSearch:
    """Grows a map from a run of neighbours, one axis at a time."""

    def __init__(self, tensor: np.ndarray, buffer: np.ndarray, tolerance: float) -> None:
        self._tensor, self._buffer = (x.astype(np.float64) / tolerance for x in (tensor, buffer.ravel()))
        self._order = np.argsort(self._buffer)
        self._sorted = self._buffer[self._order]
        self._sample = np.arange(0, tensor.size, tensor.size // SAMPLE | 1)
        self._common = most_common(self._tensor.flat[self._sample])
        self._rng = np.random.default_rng(0)

    def runs(self) -> Iterator[tuple[tuple[int, float], int, IndexMap]]:
        """Yield runs of neighbours that lie evenly spaced in the buffer: a rank, their axis, and their map."""
        values = self._tensor.flat[self._sample]
        in_place = abs(values - self._buffer.take(self._sample, mode="clip")) < 1
        rarity = np.where(in_place, np.inf, self._rarity(values))
        for at in (at for at in np.argsort(rarity, kind="stable")[:ANCHORS] if rarity[at] < np.inf):
            anchor = tuple(map(int, np.unravel_index(self._sample[at], self._tensor.shape)))
            for axis in (axis for axis, size in enumerate(self._tensor.shape) if size > 1):
                yield from self._run(anchor, axis)

    def completed(self, first: int, start: IndexMap) -> IndexMap:
        """Locate the slices along each axis. The second round has probes from all the other axes."""
        offsets = list(start.offsets)
        axes = [axis for axis, size in enumerate(self._tensor.shape) if size > 1]
        for axis in 2 * sorted(axes, key=lambda axis: axis == first):
            offsets[axis] = self._along(axis, IndexMap(start.origin, tuple(offsets)))
        return IndexMap(start.origin, tuple(offsets))

    def _run(self, anchor: tuple[int, ...], axis: int) -> Iterator[tuple[tuple[int, float], int, IndexMap]]:
        line = np.moveaxis(self._tensor, axis, -1)[anchor[:axis] + anchor[axis + 1 :]]
        start = max(min(anchor[axis] - RUN // 2, line.size - RUN), 0)
        indices = np.arange(line.size)[start : start + RUN]
        steps, values = indices - anchor[axis], line[indices]
        second = np.where(abs(steps) == 1, self._rarity(values), np.nan)
        at, origins = np.nanargmin(second), self._places(line[anchor[axis]], PLACES)
        # The likeliest origins get each stride that leads to a neighbour's value. The others get the axis's own.
        free = (self._places(values[at], PLACES) - origins[:ANCHOR_PLACES, None]) * steps[at]
        strides = np.append(np.full(origins.size, math.prod(self._tensor.shape[axis + 1 :])), free)
        origins = np.append(origins, origins[:ANCHOR_PLACES].repeat(free.shape[1]))
        misses = self._misses(values, origins[:, None] + strides[:, None] * steps) + (strides == 0)
        if misses[best := misses.argmin()] < MISS_SHARE:
            offsets = [np.where(np.arange(n) == i, 0, np.nan) for n, i in zip(self._tensor.shape, anchor, strict=True)]
            offsets[axis][indices] = steps * strides[best]
            rank = -np.unique(values.round()).size, float(misses[best])
            yield rank, axis, IndexMap(int(origins[best]), tuple(offsets))

    def _along(self, axis: int, known: IndexMap) -> np.ndarray:
        """Return the offsets of one axis. Each slice that is found is extended to all that lie in line with it."""
        values, places = self._probes(axis, known)
        indices, before = np.arange(len(values)), known.offsets[axis]
        offsets = np.nan_to_num(before).astype(int)
        misses = np.where(np.isnan(before), np.inf, self._misses(values, places + offsets[:, None]))
        noise, lost = min(np.median(misses[~np.isnan(before)]), MISS_SHARE), 0
        pending = (abs(values - self._common) > 1).any(1)
        distance = abs(indices - np.nanargmin(abs(before)))
        for _ in range(min(MAX_SEARCHES, MAX_COMPARED // values.size + RUN)):
            if lost == MAX_LOST or not (pending := pending & (misses > min(4 * noise, MISS_SHARE))).any():
                break
            pending[at := indices[pending][distance[pending].argmin()]] = False
            offset, miss = self._located(values[at], places)
            lost = 0 if miss < MISS_SHARE else lost + 1
            if miss < min(misses[at] / 2, MISS_SHARE):
                offsets[at], misses[at] = offset, miss
                stride = int(most_common(np.diff(np.where(misses < MISS_SHARE, offsets, np.nan))))
                line = offset + (indices - at) * stride
                on_line = self._misses(values, places + line[:, None])
                is_better = on_line < misses / 2
                offsets, misses = np.where(is_better, line, offsets), np.where(is_better, on_line, misses)
        return np.where(misses < MISS_SHARE, offsets, np.nan) if (misses < MISS_SHARE).any() else before

    def _probes(self, axis: int, known: IndexMap) -> tuple[np.ndarray, np.ndarray]:
        """Return the same few elements of each slice along the axis, and their places without that axis's offset."""
        picks = [self._rng.choice(np.flatnonzero(~np.isnan(offsets)), PROBES) for offsets in known.offsets]
        places = sum((known.offsets[a][pick] for a, pick in enumerate(picks) if a != axis), np.zeros(PROBES))
        places, different = np.unique(places, return_index=True)
        picks = [pick[different] for pick in picks]
        picks[axis] = np.arange(self._tensor.shape[axis])[:, None]
        return self._tensor[tuple(picks)], known.origin + places.astype(int)

    def _located(self, values: np.ndarray, places: np.ndarray) -> tuple[int, float]:
        """Return the offset at which a group of values fits best, and how much it misses."""
        rarest = np.argsort(self._rarity(values))[:2]
        offsets = np.concatenate([self._places(values[at], PLACES) - places[at] for at in rarest])
        misses = self._misses(values, places + offsets[:, None])
        return (int(offsets[misses.argmin()]), float(misses.min())) if offsets.size else (0, np.inf)

    def _misses(self, values: np.ndarray, places: np.ndarray) -> np.ndarray:
        """Return the share of each group that is not at its places. A buffer may end within a group."""
        inside = (places >= 0) & (places < self._buffer.size)
        errors = np.fmin((self._buffer.take(places, mode="clip") - values) ** 2, 1)
        telling = (inside & (abs(values - self._common) > 1)).sum(-1)
        is_told = (telling > 0) & (inside.sum(-1) >= min(RUN, inside.shape[-1]))
        return np.where(is_told, (errors * inside).sum(-1) / np.maximum(telling, 1), np.inf)

    def _rarity(self, values: np.ndarray) -> np.ndarray:
        """Return how many of the buffer's values could be each of these, and infinity for none."""
        count = np.searchsorted(self._sorted, values + 1) - np.searchsorted(self._sorted, values - 1)
        return np.where(count > 0, count, np.inf)

    def _places(self, value: float, count: int) -> np.ndarray:
        """Return the places of the buffer's values within the tolerance, up to `count` of the nearest."""
        low, middle, high = np.searchsorted(self._sorted, [value - 1, value, value + 1])
        near = np.arange(max(low, middle - count), min(high, middle + count))
        return self._order[near[np.argsort(abs(self._sorted[near] - value), kind="stable")[:count]]]
