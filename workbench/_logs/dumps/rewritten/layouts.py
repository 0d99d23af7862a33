"""Lists the layouts in which an array of a compiler's dump may hold a tensor."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, pairwise
from operator import mul

from ...._core.layouts import CHANNEL_BLOCKS, PADDED, Layout, Shape, transpositions


@lru_cache(maxsize=4096)
def layouts(shape: Shape, size: int, stored: Shape | None) -> tuple[Layout, ...]:
    """Return each way in which an array of `size` values may hold a tensor of `shape`, the plainest first.

    `stored` is the array's own shape, if it states one.
    """
    return tuple(_layouts(shape, size, stored))


def _layouts(shape: Shape, size: int, stored: Shape | None) -> Iterator[Layout]:
    usual = [Layout.plain(len(shape)), *([Layout.channels_last(len(shape))] if len(shape) > 2 else [])]
    if size == math.prod(shape):
        yield from _transposed(shape, stored, usual)
    elif size > math.prod(shape):
        yield from _padded(shape, size, stored, usual)
    for layout in (Layout.in_blocks(shape, block) for block in CHANNEL_BLOCKS if len(shape) > 2):
        if size == math.prod(layout.room) and (stored is None or stored[-1:] == (layout.block,) or len(stored) == 1):
            yield layout


def is_stated(layout: Layout, shape: Shape, stored: Shape | None) -> bool:
    """Tell whether the array's own shape shows the tensor's axes in this layout's order, with no padding."""
    return not layout.room and _long(layout.stored(shape)) == _long(stored or ())


def _transposed(shape: Shape, stored: Shape | None, usual: Sequence[Layout]) -> Iterator[Layout]:
    distinct: dict[Shape, Layout] = {}
    for layout in (*usual, *transpositions(shape)):
        distinct.setdefault(tuple(axis for axis in layout.order if shape[axis] > 1), layout)
    for layout in distinct.values():
        if stored is None or layout is usual[0] or _is_reshape(layout.stored(shape), stored):
            yield layout


def _padded(shape: Shape, size: int, stored: Shape | None, usual: Sequence[Layout]) -> Iterator[Layout]:
    """Yield the layouts with unused elements at the end of some axes. With no stated shape, one axis is padded."""
    for order in (layout.order for layout in usual):
        if stored is None:
            rest = ((axis, math.prod(shape) // shape[axis]) for axis in {1, len(shape) - 1} if 0 <= axis < len(shape))
            options = [(*shape[:axis], size // n, *shape[axis + 1 :]) for axis, n in rest if size % n == 0]
        else:
            options = [tuple(stored[order.index(axis)] for axis in sorted(order))] if len(stored) == len(shape) else []
        for padded in options:
            if all(own <= room for own, room in zip(shape, padded, strict=True)):
                yield Layout(PADDED, order, padded)


def _long(shape: Shape) -> list[int]:
    return [size for size in shape if size > 1]


def _is_reshape(first: Shape, second: Shape) -> bool:
    """Tell whether splitting and joining neighbouring axes turns one shape into the other."""
    ends = sorted({*accumulate(first, mul), *accumulate(second, mul)})
    return all(later % earlier == 0 for earlier, later in pairwise(ends))
