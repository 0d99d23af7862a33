"""The ways in which a tensor may lie in memory: with its axes in any order, padded, or in blocks of channels."""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import TypeAlias

import numpy as np

Shape: TypeAlias = tuple[int, ...]

AS_IN_MODEL, CHANNELS_LAST, CHANNELS_FIRST = "model", "channels last", "channels first"
TRANSPOSED, PADDED = "transposed", "padded"
# The numbers of channels that NPUs keep in one block.
CHANNEL_BLOCKS = (4, 8, 16, 32, 64)
# With more axes than this, not every order of them is tried.
MAX_PERMUTED_AXES = 5


@dataclass(frozen=True)
class Layout:
    """How a tensor's elements are stored. `order` lists its axes from the outermost to the innermost.

    `room` is the tensor's shape with padding at the end of some axes, if there is any. With a `block`, axis 1 is cut
    into blocks, and the place in a block is one more axis, the innermost.
    """

    name: str
    order: Shape
    room: Shape = ()
    block: int = 0

    @classmethod
    def plain(cls, rank: int) -> "Layout":
        return cls(AS_IN_MODEL, tuple(range(rank)))

    @classmethod
    def channels_last(cls, rank: int) -> "Layout":
        """Return the layout that stores an NCHW tensor as NHWC."""
        return cls(CHANNELS_LAST, (0, *range(2, rank), 1))

    @classmethod
    def channels_first(cls, rank: int) -> "Layout":
        """Return the layout that stores an NHWC tensor as NCHW."""
        return cls(CHANNELS_FIRST, (0, rank - 1, *range(1, rank - 1)))

    @classmethod
    def in_blocks(cls, shape: Shape, block: int) -> "Layout":
        """Return the layout that stores an NCHW tensor as NC1HWC2."""
        room = (shape[0], shape[1] + -shape[1] % block, *shape[2:])
        return cls(f"in blocks of {block} channels", tuple(range(len(shape))), room, block)

    def stored(self, shape: Shape) -> Shape:
        """Return the shape of the array that stores a tensor of this shape."""
        sizes = [(self.room or shape)[axis] for axis in self.order]
        return (sizes[0], sizes[1] // self.block, *sizes[2:], self.block) if self.block else tuple(sizes)

    def write(self, x: np.ndarray) -> np.ndarray:
        """Return the array that stores the tensor. It may be a view."""
        if self.room:
            x = np.pad(x, [(0, room - size) for room, size in zip(self.room, x.shape, strict=True)])
        if self.block:
            return np.moveaxis(x.reshape(len(x), -1, self.block, *x.shape[2:]), 2, -1)
        return x.transpose(self.order)

    def read(self, values: np.ndarray, shape: Shape) -> np.ndarray:
        """Return the tensor of this shape that the values store. It is contiguous, and may be a view."""
        x = values.reshape(self.stored(shape))
        x = np.moveaxis(x, -1, 2).reshape(self.room) if self.block else x.transpose(np.argsort(self.order))
        return np.asarray(x[tuple(map(slice, shape))], order="C")

    def index(self, coordinates: Sequence[np.ndarray], shape: Shape) -> np.ndarray:
        """Return the places of the tensor's elements at these coordinates in the flat stored array."""
        at = [coordinates[axis] for axis in self.order]
        at = [at[0], at[1] // self.block, *at[2:], at[1] % self.block] if self.block else at
        return np.ravel_multi_index(at, self.stored(shape)) if at else np.zeros(1, np.intp)


def transpositions(shape: Shape) -> Iterator[Layout]:
    """Yield a layout for each other order of the axes. Where an axis of size 1 stands makes no difference."""
    long, short = ([axis for axis, size in enumerate(shape) if (size > 1) == kind] for kind in (True, False))
    for order in list(permutations(long))[1:] if len(long) <= MAX_PERMUTED_AXES else ():
        yield Layout(TRANSPOSED, tuple(heapq.merge(order, short)))
