"""Names an index map as a layout in memory: an order of the axes, padding, blocks, and an offset."""

import heapq
import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ..._core.layouts import Shape
from .index_map import IndexMap, most_common

# A rule must give this share of an axis's offsets. The others were matched by chance, or the proof fails.
AGREEING_SHARE = 0.8
MAX_BLOCK = 256


@dataclass(frozen=True)
class Stride:
    """The distance in memory between neighbours along an axis, or between its blocks of `unit` indices."""

    axis: int
    size: int
    step: int
    unit: int = 1


@dataclass(frozen=True)
class StridedLayout:
    """Where a tensor of some shape lies in a buffer. `strides` go from the outermost to the innermost."""

    shape: Shape
    start: int
    strides: tuple[Stride, ...]

    def places(self) -> np.ndarray:
        """Return the place of each element. It may be outside the buffer."""
        indices = np.indices(self.shape, sparse=True)
        offsets = (indices[s.axis] // s.unit % s.size * s.step for s in self.strides)
        return sum(offsets, np.full(self.shape, self.start))

    @property
    def is_device_format(self) -> bool:
        """Whether devices keep tensors so on purpose: in blocks of channels, or padded to an alignment."""
        gaps = [(outer.step, inner) for outer, inner in pairwise(self.strides) if outer.step != inner.size * inner.step]
        is_plain = not self.start and self.strides[-1].step == 1 and all(_is_aligned(*gap) for gap in gaps)
        return is_plain and bool(self._channel_block or (gaps and not self._blocks))

    def words(self) -> str:
        """Return a description that can follow "written", or "" for the plain order."""
        return ", and ".join(self._phrases())

    @property
    def _blocks(self) -> list[Stride]:
        return [stride for stride in self.strides if stride.unit > 1]

    @property
    def _channel_block(self) -> int:
        """The number of channels to a block if the layout is NC1HWC2, and else 0. One full block is channels last."""
        *outer, inner = self.strides
        axes = [stride.axis for stride in outer]
        if len(self.shape) < 3 or inner.axis != 1 or not outer or axes != sorted(axes) or axes[-1] < 2:
            return 0
        block = outer[-1].step
        return block if block != self.shape[1] and block >= inner.size and block.bit_count() == 1 else 0

    def _phrases(self) -> Iterator[str]:
        axes = [stride.axis for stride in self.strides]
        if block := self._channel_block:
            yield f"in a blocked layout, NC1HWC2 with {block} channels to a block"
        elif self._blocks:
            parts = (
                f"blocks of {s.unit} along axis {s.axis}" if s.unit > 1 else f"axis {s.axis}" for s in self.strides
            )
            yield f"in the order of {', then '.join(parts)}"
        elif axes != sorted(axes):
            order = list(heapq.merge(axes, (axis for axis in range(len(self.shape)) if axis not in axes)))
            yield "transposed" if len(order) == 2 else f"with the axes in the order {order}"
        for depth, (outer, inner) in enumerate(pairwise(self.strides), 1):
            below, dense = len(self.strides) - depth, inner.size * abs(inner.step)
            if abs(outer.step) != dense and not (block and below == 1):
                noun = "rows" if below == 1 else "planes" if below == 2 else "items"
                how = f"padded to {abs(outer.step)}" if abs(outer.step) > dense else f"{abs(outer.step)} apart"
                yield f"with {noun} of {dense} values {how} (the stride of axis {outer.axis})"
        if abs(self.strides[-1].step) != 1:
            yield f"with a stride of {abs(self.strides[-1].step)} along axis {self.strides[-1].axis}"
        yield from (f"backwards along axis {stride.axis}" for stride in self.strides if stride.step < 0)
        if first := self.start + sum(min(stride.step, 0) * (stride.size - 1) for stride in self.strides):
            yield f"from an offset of {first} values"


def strided_layout(found: IndexMap) -> StridedLayout | None:
    """Return the layout that gives the map's offsets, if there is one."""
    shape, start, strides, unseen = tuple(map(len, found.offsets)), found.origin, list[Stride](), list[int]()
    for axis, offsets in enumerate(found.offsets):
        if np.count_nonzero(~np.isnan(offsets)) == 1 and not np.isnan(offsets[0]):
            start, unseen = start + int(offsets[0]), unseen + [axis] * (offsets.size > 1)
        elif rule := next(_rules(axis, offsets), None):
            start, strides = start + rule[0], strides + rule[1]
        else:
            return None
    strides.sort(key=lambda stride: -abs(stride.step))
    for axis in reversed(unseen if strides else ()):  # the buffer ends after its first slice
        strides.insert(0, Stride(axis, shape[axis], strides[0].size * strides[0].step))
    is_plain = sum(stride.unit > 1 for stride in strides) <= 1
    return StridedLayout(shape, start, tuple(strides)) if strides and is_plain else None


def _rules(axis: int, offsets: np.ndarray) -> Iterator[tuple[int, list[Stride]]]:
    """Yield the first offset and the strides of each rule that fits an axis: evenly spaced, and then in blocks."""
    size, known = offsets.size, np.count_nonzero(~np.isnan(offsets))
    indices, fits = np.arange(size), []
    for block in (size, *range(2, min(size, MAX_BLOCK + 1))):
        inner = int(most_common(np.diff(offsets)[indices[1:] % block > 0]))
        rest = offsets - indices % block * inner
        outer = int(most_common(rest[block:] - rest[: size - block]))
        first = most_common(starts := rest - indices // block * outer)
        if (agreeing := np.count_nonzero(starts == first)) >= AGREEING_SHARE * known and (outer or block == size):
            blocks = [Stride(axis, math.ceil(size / block), outer, block)] * (block < size)
            fits.append((agreeing, int(first), [*blocks, Stride(axis, block, inner)]))
            if agreeing == known:
                break
    return (fit[1:] for fit in sorted(fits, key=lambda fit: -fit[0]))


def _is_aligned(step: int, inner: Stride) -> bool:
    """Tell whether a step is the inner extent, rounded up to a multiple of a power of two of values or of indices."""
    counts = [(step, inner.size * inner.step)]
    counts += [(step // inner.step, inner.size)] if inner.step > 0 and step % inner.step == 0 else []
    return any(0 < room - used < (room & -room) for room, used in counts)
