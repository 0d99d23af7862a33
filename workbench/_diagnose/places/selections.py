"""Names an index map as a choice of indices along each axis: a shift, a reversal, a step, or another order."""

from dataclasses import dataclass

import numpy as np

from ..._core.layouts import Shape
from ..._core.thresholds import VALUES_PER_PARAMETER
from .index_map import IndexMap, most_common

SHOWN_RUNS = 6


@dataclass(frozen=True)
class Selection:
    """For each axis, the index in a source of some `shape` that each slice comes from, or -1 if it is filled."""

    shape: Shape
    indices: tuple[np.ndarray, ...]

    def places(self) -> np.ndarray:
        """Return each element's place in the flat source, or -1."""
        grids = np.broadcast_arrays(*np.ix_(*self.indices))
        return np.where(np.min(grids, 0) < 0, -1, np.ravel_multi_index(grids, self.shape, mode="clip"))

    @property
    def is_telling(self) -> bool:
        """Whether it has few enough numbers to prove anything. Sorting would match any two lists of values."""
        size = np.prod([np.count_nonzero(taken >= 0) for taken in self.indices])
        return bool(VALUES_PER_PARAMETER * sum(len(_runs(taken)) - 1 for taken in self.indices) <= size)

    def words(self) -> str:
        """Return a description that can follow "the right values,"."""
        phrases = (_phrase(taken, size) for taken, size in zip(self.indices, self.shape, strict=True))
        return ", and ".join(f"{words} along axis {axis}" for axis, words in enumerate(phrases) if words)


def selection(found: IndexMap, shape: Shape) -> Selection | None:
    """Return the map as a selection from a source of this shape, if no axis moves values along another one."""
    if len(shape) != len(found.offsets):
        return None
    indices = []
    for axis, (at, offsets) in enumerate(zip(np.unravel_index(found.origin, shape), found.offsets, strict=True)):
        taken = at + offsets / np.prod(shape[axis + 1 :])
        taken[(taken % 1 != 0) | (taken < 0) | (taken >= shape[axis])] = np.nan
        if np.count_nonzero(~np.isnan(taken)) < min(2, taken.size - 1) or np.isnan(taken).all():
            return None
        indices.append(_continued(taken, shape[axis]))
    return Selection(shape, tuple(indices))


def _continued(taken: np.ndarray, size: int) -> np.ndarray:
    """Give each slice that was not found the index in line with a neighbour or, in an uneven order, an unused one."""
    step, taken = most_common(np.diff(taken)), taken.copy()
    for at in (at for order in (1, -1) for at in np.flatnonzero(np.isnan(taken))[::order]):
        for side in (side for side in (-1, 1) if 0 <= at + side < taken.size and np.isnan(taken[at])):
            index = taken[at + side] - side * step
            if 0 <= index < size and (not step or index not in taken):
                taken[at] = index
    lost, unused = np.isnan(taken), np.setdiff1d(np.arange(size), taken)
    if np.unique(np.diff(taken[~lost])).size > 1 and lost.sum() == unused.size:
        taken[lost] = unused
    return np.nan_to_num(taken, nan=-1).astype(int)


def _phrase(taken: np.ndarray, size: int) -> str:
    own, kept = np.arange(taken.size), taken >= 0
    shift = int(most_common((own - taken)[kept].astype(float)))
    if np.array_equal(taken[kept], own[kept] - shift):
        return f"shifted by {shift}" if shift else f"cut from {size} to {kept.sum()}" if kept.sum() < size else ""
    if np.array_equal(taken, own[::-1]):
        return "backwards"
    if np.array_equal(taken, (own - shift) % size):
        return f"rotated by {shift}"
    if np.array_equal(taken, (own - shift).clip(0, size - 1)):
        return f"shifted by {shift} with copies of the edge"
    if (steps := np.unique(np.diff(taken[kept]))).size == 1:
        first = taken[kept][0]
        return f"at every {steps[0]} indices from {first}" if steps[0] else f"with index {first} in each place"
    runs = [f"{run[0]} to {run[-1]}" if run.size > 1 else str(run[0]) for run in _runs(taken[kept])]
    return f"in the order {', '.join(runs[:SHOWN_RUNS])}" + ", …" * (len(runs) > SHOWN_RUNS)


def _runs(taken: np.ndarray) -> list[np.ndarray]:
    """Split the indices wherever one does not follow the last. Evenly spaced ones are one run."""
    steps = np.diff(taken)
    return [taken] if np.unique(steps).size < 2 else np.split(taken, np.flatnonzero(steps != 1) + 1)
