"""Sorts out tensors that should hold the same values, and that content alone cannot tell apart."""

from collections.abc import Container, Mapping

import numpy as np

from ...._core.values import Value
from .similarity import SAME, distance, probes
from .state import CONTENT, FOLLOWERS, Ambiguous, Board, Pair


def settle_twins(board: Board) -> None:
    """Where two branches differ and should not, only what follows them can tell which is wrong."""
    guessed = [name for name, pair in board.pairs.items() if pair.entry in board.choices]
    for name in (name for name in guessed if _apart(board.values[name], board.expected[name])):
        entry = board.pairs[name].entry
        if twin := next((twin for twin in board.choices[entry] if _may_swap(board, name, twin, guessed)), None):
            other = board.pairs[twin].entry
            kept, swapped = _misfit(board, {name: name, twin: twin}), _misfit(board, {name: twin, twin: name})
            if swapped < kept / 2:
                board.pairs[name], board.pairs[twin] = Pair(other, FOLLOWERS), Pair(entry, FOLLOWERS)
                board.values[name], board.values[twin] = board.values[twin], board.values[name]
            elif swapped <= 2 * kept + SAME:
                raise Ambiguous([entry, other], [name, twin])


def slide_to_copies(board: Board) -> None:
    """One entry for a tensor and its Reshape goes to the later, so that both layers are judged."""
    for name, copy in board.replay.copies.items():
        pair = board.pairs.get(name)
        if pair and copy not in board.pairs and copy in board.choices.get(pair.entry, ()):
            here, there = (board.miss(at, pair.entry) for at in (name, copy))
            if pair.by != CONTENT or there <= 1.1 * here + SAME:
                board.pairs[copy] = board.pairs.pop(name)


def _may_swap(board: Board, name: str, twin: str, guessed: Container[str]) -> bool:
    if twin == name or twin not in guessed or _apart(board.expected[twin], board.expected[name]):
        return False
    entry, other = board.pairs[name].entry, board.pairs[twin].entry
    return (
        _apart(board.values[twin], board.values[name])
        and twin not in board.replay.descendants(name)
        and name not in board.replay.descendants(twin)
        and name in board.choices[other]
        and None in (entry.order, other.order)
    )


def _misfit(board: Board, sources: Mapping[str, str]) -> float:
    """How far the matched tensors are from their replay, if each of these took the value of another."""
    replay, values, total = board.replay, dict(board.values), 0.0
    for layer in replay.layers:
        for name, value in replay.outputs(layer, values).items():
            if name in sources:
                values[name] = np.reshape(board.values[sources[name]], np.shape(value))
            elif name not in board.pairs:
                values[name] = value
            elif replay.slots[name].numeric and np.size(values[name]) == np.size(value):
                total += float(distance(np.ravel(values[name]), np.ravel(value)))
    return total


def _apart(first: Value, second: Value) -> bool:
    a, b = np.ravel(first), np.ravel(second)
    return bool(a.size != b.size or distance(a[probes(a.size)], b[probes(a.size)]) > SAME or distance(a, b) > SAME)
