"""Finds, among an ancestor's operations, the one whose value is nearest to a tensor, in any order of the axes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..._core.layouts import Layout, Shape, transpositions
from ..._core.thresholds import MASK
from ..._core.values import Value, is_float
from ..._lineage.ancestor import Operation
from ..._lineage.outputs import likeness_db

# Tensors are first compared on this many values, and then in full with the few nearest.
SKETCH_VALUES, NEAREST_OPERATIONS = 128, 3
# Another layout is compared in full only if those values differ by less than this share.
NEAR_SKETCH = 0.1
LARGEST_SKETCHED = 1e30  # an infinity counts as this, so that differences stay numbers


class NearOperation(NamedTuple):
    """An operation, its `value` in a tensor's shape, and their SQNR. With `is_moved`, the value was transposed."""

    sqnr_db: float
    operation: Operation
    value: np.ndarray
    is_moved: bool = False


class Index:
    """The operations by their size, each with a few of its values."""

    def __init__(self, operations: Sequence[Operation], equal_db: float) -> None:
        self._groups, self._equal_db = defaultdict[tuple[int, bool], list[Operation]](list), equal_db
        for operation in (op for op in operations if op.value.dtype.kind not in "OUc"):
            self._groups[_key(operation.value)].append(operation)
        self._sketches = {key: np.stack([_sketch(op.value) for op in group]) for key, group in self._groups.items()}
        self._moved: dict[tuple[int, bool], tuple[list[tuple[Operation, Layout]], np.ndarray]] = {}

    def nearest(self, value: Value, may_move: bool) -> NearOperation | None:
        """Return the nearest operation of the same size. One with its values in the same order comes first."""
        if not isinstance(value, np.ndarray) or value.dtype.kind in "OUc" or _key(value) not in self._sketches:
            return None
        sketch, group = _sketch(value), self._groups[_key(value)]
        distances = np.abs(self._sketches[_key(value)] - sketch).sum(1)
        tried = max(NEAREST_OPERATIONS, np.count_nonzero(distances == distances.min()))
        order, near = np.argsort(distances, kind="stable")[:tried], NEAR_SKETCH * np.abs(sketch).sum()
        same = (group[at] for at in order if at == order[0] or distances[at] <= near)
        found = [NearOperation(likeness_db(value, op.value), op, op.value.reshape(value.shape)) for op in same]
        if may_move and not any(match.sqnr_db >= self._equal_db for match in found):
            found += (
                NearOperation(likeness_db(value, x), op, x, True) for op, x in self._transposed(value, sketch, near)
            )
        return max(found, key=lambda match: match.sqnr_db)

    def _transposed(self, x: np.ndarray, sketch: np.ndarray, near: float) -> Iterator[tuple[Operation, np.ndarray]]:
        """Yield the near operations with their axes in another order, and those near the tensor in another order."""
        key, layouts = _key(x), _layouts(x.shape)[0]
        if key not in self._moved:
            group = self._groups[key]
            entries = [(op, layout) for op in group for layout in _layouts(op.value.shape)[0]]
            self._moved[key] = entries, np.concatenate([_moved_sketches(op.value) for op in group])
        entries, sketches = self._moved[key]
        distances = np.abs(sketches - sketch).sum(1)
        for at in _least(distances, near):
            operation, layout = entries[at]
            yield operation, np.ascontiguousarray(layout.write(operation.value)).reshape(x.shape)
        if not distances.size or distances.min() > near * NEAR_SKETCH:
            distances = np.abs(self._sketches[key][:, None] - _moved_sketches(x)).sum(2).ravel()
            for at in _least(distances, near):
                operation = self._groups[key][at // len(layouts)]
                yield operation, layouts[at % len(layouts)].read(operation.value, x.shape)


def in_shape(x: np.ndarray, shape: Shape) -> list[np.ndarray]:
    """Return the ways in which the values may lie in a tensor of this shape, those with the channels moved first."""
    usual = [Layout.channels_last(x.ndim), Layout.channels_first(x.ndim)] if x.ndim > 2 else []
    long = [size for size in shape if size > 1]
    views = (layout.write(x) for layout in (*usual, Layout.plain(x.ndim), *_layouts(x.shape)[0]))
    found = {v.squeeze().strides: v for v in views if [size for size in v.shape if size > 1] == long}
    moved = [np.ascontiguousarray(view).reshape(shape) for view in found.values()]
    return moved or [x.reshape(shape), *(layout.read(x, shape) for layout in _layouts(shape)[0][:5])]


def _least(distances: np.ndarray, near: float) -> list[int]:
    return [at for at in np.argsort(distances, kind="stable")[:NEAREST_OPERATIONS] if distances[at] <= near]


def _key(x: np.ndarray) -> tuple[int, bool]:
    return x.size, is_float(x.dtype)


@lru_cache(maxsize=256)
def _places(size: int) -> np.ndarray:
    """Return the flat indices of the values that are compared. They are random, to favour no row or channel."""
    return np.arange(size) if size <= SKETCH_VALUES else np.random.default_rng(0).integers(size, size=SKETCH_VALUES)


@lru_cache(maxsize=256)
def _layouts(shape: Shape) -> tuple[list[Layout], np.ndarray]:
    """Return the other orders of the axes and, for each, where the values of its sketch lie in the tensor."""
    places = _places(size := int(np.prod(shape)))
    layouts = list(transpositions(shape)) if size else []
    indices = np.empty((len(layouts), places.size), np.intp)
    for row, layout in zip(indices, layouts, strict=True):
        stored = np.unravel_index(places, layout.stored(shape))
        row[:] = np.ravel_multi_index([stored[axis] for axis in np.argsort(layout.order)], shape)
    return layouts, indices


def _sketch(x: np.ndarray) -> np.ndarray:
    return _values_at(x, _places(x.size))


def _moved_sketches(x: np.ndarray) -> np.ndarray:
    return _values_at(x, _layouts(x.shape)[1])


def _values_at(x: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Return some values. Masks and NaN count as one value, since each side may clamp them in its own way."""
    return np.fmin(np.fmax(x.take(indices).astype(np.float64), MASK), LARGEST_SKETCHED)
