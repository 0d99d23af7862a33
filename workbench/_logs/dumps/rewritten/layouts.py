"""The ways in which a compiler may lay a tensor out in memory: reshaped, transposed, padded or in blocks."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise, permutations
from operator import mul
from typing import TypeAlias

import numpy as np

Shape: TypeAlias = tuple[int, ...]

AS_IN_MODEL, CHANNELS_LAST = "model", "channels last"
BLOCKS = (4, 8, 16, 32, 64)
# With more axes than this, only the model's order and channels last are tried.
MOST_AXES = 5


@dataclass(frozen=True)
class Layout:
    """Where each element lies in a flat array. With a `block`, axis 1 is split, and its remainder runs fastest.

    It is `stated` if the array's own shape shows the axes in this order.
    """

    name: str
    strides: Shape
    block: int = 1
    stated: bool = False

    def index(self, coordinates: Sequence[np.ndarray]) -> np.ndarray:
        """Return the flat positions of the elements at these coordinates."""
        found = np.zeros((), np.intp)
        for axis, (at, stride) in enumerate(zip(coordinates, self.strides, strict=True)):
            found = found + (at // self.block * stride + at % self.block if axis == 1 else at * stride)
        return found

    def read(self, flat: np.ndarray, shape: Shape) -> np.ndarray:
        """Return the tensor in the model's shape and order."""
        if self.name == AS_IN_MODEL:
            return flat.reshape(shape)
        return flat[self.index(np.indices(shape, sparse=True))]


def layouts(shape: Shape, size: int, stored: Shape | None) -> Iterator[Layout]:
    """Yield each way in which an array of `size` values may hold a tensor of `shape`, the plainest first.

    `stored` is the array's own shape, if it states one.
    """
    plain, last = tuple(range(len(shape))), (0, *range(2, len(shape)), 1)
    usual = {plain: AS_IN_MODEL, last: CHANNELS_LAST} if len(shape) > 2 else {plain: AS_IN_MODEL}
    if size == math.prod(shape):
        yield from _transposed(shape, stored, usual)
    elif size > math.prod(shape):
        yield from _padded(shape, size, stored, list(usual))
    if len(shape) > 2:
        yield from _blocked(shape, size, stored)


def _transposed(shape: Shape, stored: Shape | None, usual: dict[Shape, str]) -> Iterator[Layout]:
    long = [axis for axis, size in enumerate(shape) if size > 1]
    orders = [tuple(axis for axis in order if axis in long) for order in usual]
    names = dict(reversed(list(zip(orders, usual.values(), strict=True))))
    for order in dict.fromkeys([*orders, *(permutations(long) if len(long) <= MOST_AXES else ())]):
        sizes = [shape[axis] for axis in order]
        if stored is None or order == orders[0] or _is_reshape(sizes, stored):
            stated = sizes == [size for size in stored or () if size > 1]
            yield Layout(names.get(order, "transposed"), _strides(shape, order), stated=stated)


def _padded(shape: Shape, size: int, stored: Shape | None, orders: Sequence[Shape]) -> Iterator[Layout]:
    """Yield the layouts with unused elements at the end of some axes. With no stated shape, one axis is padded."""
    for order in orders:
        if stored is None:
            rest = ((axis, math.prod(shape) // shape[axis]) for axis in {1, len(shape) - 1} if 0 <= axis < len(shape))
            options = [(*shape[:axis], size // n, *shape[axis + 1 :]) for axis, n in rest if size % n == 0]
        else:
            options = [tuple(stored[order.index(axis)] for axis in sorted(order))] if len(stored) == len(shape) else []
        for padded in options:
            if all(own <= room for own, room in zip(shape, padded, strict=True)):
                yield Layout("padded", _strides(padded, order))


def _blocked(shape: Shape, size: int, stored: Shape | None) -> Iterator[Layout]:
    """Yield the layouts such as NC1HWC2, which keep the channels in blocks."""
    for block in BLOCKS:
        outer = (shape[0], math.ceil(shape[1] / block), *shape[2:])
        if size == math.prod(outer) * block and (stored is None or stored[-1:] == (block,) or len(stored) == 1):
            strides = tuple(block * stride for stride in _strides(outer, range(len(shape))))
            yield Layout(f"in blocks of {block} channels", strides, block)


def _strides(shape: Shape, order: Sequence[int]) -> Shape:
    """Return each axis's stride when the axes are stored in `order`. One that is not in it has the size 1."""
    after = {axis: math.prod(shape[later] for later in order[at + 1 :]) for at, axis in enumerate(order)}
    return tuple(after.get(axis, 0) for axis in range(len(shape)))


def _is_reshape(first: Sequence[int], second: Sequence[int]) -> bool:
    """Tell whether splitting and joining neighbouring axes turns one shape into the other."""
    ends = sorted({*accumulate(first, mul), *accumulate(second, mul)})
    return all(later % earlier == 0 for earlier, later in pairwise(ends))
