"""Pairs a model's outputs with those of what it was made from, and finds their layouts."""

from collections.abc import Mapping
from functools import partial
from itertools import permutations
from typing import NamedTuple

import numpy as np

from .._core.attention_masks import measure_unmasked
from .._core.layouts import MAX_PERMUTED_AXES
from .._core.values import Value, is_float
from .inputs import Order, channel_moves, same_names

# Below this SQNR two outputs have nothing in common, and their values choose no pair and no layout.
RELATED_DB = 3.0


class Output(NamedTuple):
    """The ancestor's output for one of the model's, the order of its axes, and their SQNR on the first sample."""

    name: str
    order: Order
    sqnr_db: float

    def arranged(self, x: np.ndarray, like: Value) -> np.ndarray:
        """Return the ancestor's value in the model's layout, with its axes of length 1, and in at least float32."""
        x = x.astype(np.float32) if is_float(x.dtype) and x.itemsize < 4 else x
        x = np.ascontiguousarray(x.transpose(self.order)) if self.order and len(self.order) == x.ndim else x
        return x.reshape(like.shape) if isinstance(like, np.ndarray) and _long(x.shape) == _long(like.shape) else x


def paired(
    given: Mapping[str, np.ndarray], like: Mapping[str, np.ndarray], may_move: bool, has_channels_last: bool
) -> dict[str, Output]:
    """Return the ancestor's output for each of the model's: by name, by position if they are as many, or by shape.

    With `may_move`, the converter may have reordered and transposed them, so their values come before their positions.
    Where the values show no layout, the model `has_channels_last` or else keeps the ancestor's.
    """
    layout = partial(_nearest_layout, may_move=may_move, has_channels_last=has_channels_last)
    names = same_names([name for name in like if not name.isdigit()], list(given))
    found = {name: layout(key, given[key], like[name]) for name, key in names.items()}
    if may_move:
        pairs = [
            (name, layout(key, given[key], like[name]))
            for name in like
            for key in given
            if name not in names and key not in names.values() and given[key].size == like[name].size
        ]
        for name, output in sorted(pairs, key=lambda pair: -pair[1].sqnr_db):
            if name not in found and output.name not in names.values():
                found[name], names[name] = output, output.name
    rest, keys = [name for name in like if name not in found], [key for key in given if key not in names.values()]
    by_position = len(rest) == len(keys)
    for name in rest:
        if (key := next((k for k in keys if by_position or given[k].shape == like[name].shape), None)) is not None:
            found[name] = layout(key, given[key], like[name])
            keys.remove(key)
    return {name: found[name] for name in like if name in found}


def likeness_db(actual: Value, expected: np.ndarray) -> float:
    """Return the SQNR of one tensor against another of the same size, whatever their shapes."""
    if not isinstance(actual, np.ndarray) or actual.size != expected.size:
        return -np.inf
    if not (is_float(actual.dtype) and is_float(expected.dtype)):
        return np.inf if np.array_equal(actual.ravel(), expected.ravel()) else -np.inf
    actual, expected = (x.astype(np.float32, copy=False).ravel() for x in (actual, expected))
    return measure_unmasked(actual, expected).sqnr_db


def _nearest_layout(key: str, x: np.ndarray, like: np.ndarray, may_move: bool, has_channels_last: bool) -> Output:
    """Return the pair in the layout that fits best. If the shapes are equal, only the channels may have moved."""
    moves = channel_moves(x.ndim) if may_move else []
    orders: list[Order] = [*(moves[-1:] if has_channels_last else ()), (), *moves]
    if may_move and _long(x.shape) != _long(like.shape) and x.ndim <= MAX_PERMUTED_AXES:
        orders += permutations(range(x.ndim))
    moved = {order: x.transpose(order) if order else x for order in orders}
    fitting = {order: y for order, y in moved.items() if _long(y.shape) == _long(like.shape)}
    scores = (Output(key, order, float(np.fmax(likeness_db(like, y), RELATED_DB))) for order, y in fitting.items())
    return max(scores, key=lambda output: output.sqnr_db, default=Output(key, (), 0.0))


def _long(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]
