"""Places a wrong entry at the tensor in whose place it makes the most later entries come out right."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...._model import ops
from ..entry import Entry
from .similarity import CLOSE, SAME, distance
from .state import FOLLOWERS, Board, Pair, Placement

# How far the effect of a guess is followed, in layers such as convolutions, and for how many tensors one is made.
HORIZON, GUESSED_TENSORS = 3, 24


class _Guess(NamedTuple):
    """`digits` are those to which later entries fit it. `position` is that of the tensor's layer."""

    digits: int
    position: int
    entry: Entry
    name: str
    value: np.ndarray


class Followers:
    def __init__(self, board: Board) -> None:
        self._board = board
        self._tried: dict[str, int] = {}  # how many entries failed as each tensor

    def place(self, left: Sequence[Entry], most: int) -> Placement | None:
        """Tries at `most` so many of the entries as each tensor."""
        if not (found := self._guesses(left, most)):
            return None
        best = max(found, key=lambda guess: (guess.digits, guess.position))
        tied = (g for g in found if (g.digits, g.name) == (best.digits, best.name) and g.entry is not best.entry)
        if any(distance(other.value.ravel(), best.value.ravel()) > SAME for other in tied):
            return None
        return Placement(best.name, Pair(best.entry, FOLLOWERS), best.value)

    def _guesses(self, left: Sequence[Entry], most: int) -> list[_Guess]:
        board, found = self._board, list[_Guess]()
        untried = [n for n in _doubtful(board) if self._tried.get(n, 0) < min(most, len(board.rivals_among(n, left)))]
        products = 0  # past the first, only the entries already found are tried: zeros may be its input or its output
        for name in untried[:GUESSED_TENSORS]:
            position = board.replay.position[name]
            if found and board.replay.layers[position].op in ops.HEAVY:
                products += 1
            if products > 1 or (found and position < found[-1].position):
                break
            entries = board.rivals_among(name, [guess.entry for guess in found] if products else left)
            for entry in sorted(entries, key=self._strangeness, reverse=True)[:most]:
                found += _tried_as(board, name, entry, [other for other in left if other is not entry])
            if not found:
                self._tried[name] = most
        return found

    def _strangeness(self, entry: Entry) -> float:
        """The wrong layer's own entry is likely among those that look least like any golden tensor."""
        return min(self._board.to_golden[name][entry] for name in self._board.choices[entry])


def _doubtful(board: Board) -> list[str]:
    """The open tensors. Those come last for which a later one vouches, by fitting as well as is usual here."""
    replay = board.replay
    held = {name: pair.entry for name, pair in board.pairs.items() if replay.slots[name].holds(pair.entry)}
    misses = {name: board.miss(name, entry) for name, entry in held.items()}
    usual = min(CLOSE / 4, 4 * min(sorted(misses.values())[len(misses) // 3 :], default=0) + SAME)
    doubted = set(replay.graph.outputs)
    for layer in reversed(replay.layers):
        if any(misses[name] > usual if name in misses else name in doubted for name in layer.outputs):
            doubted.update(layer.inputs)
    return sorted(board.open_tensors(), key=lambda name: name not in doubted)


def _tried_as(board: Board, name: str, entry: Entry, others: Sequence[Entry]) -> Iterator[_Guess]:
    slot, guide = board.replay.slots[name], board.guide(entry, name)
    for reading in slot.readings(guide):
        value = slot.read(guide, reading).reshape(slot.shape)
        if digits := _borne_out(board, name, value, others):
            yield _Guess(digits, board.replay.position[name], entry, name, value)


def _borne_out(board: Board, name: str, value: np.ndarray, left: Sequence[Entry]) -> int:
    """The digits to which entries fit what follows from the value, and did not before."""
    fitted, proved = dict[Entry, int](), False
    for slot, follower in board.replay.after(name, value, board.values, HORIZON):
        own = [board.pairs[slot.name].entry] if slot.name in board.pairs else board.rivals_among(slot.name, left)
        if own and slot.holds(own[0]):
            now = board.probe(slot.name, own, follower)
            near = [entry for entry in own if now[entry] < CLOSE / 4 and entry not in fitted]
            before = board.probe(slot.name, near, board.expected[slot.name]) if near else {}
            fits = {entry for entry in near if now[entry] < before[entry] / 4}
            proved |= bool(fits) and not _merely_moves(board, name, slot.name)
            fitted |= {entry: -int(math.log10(max(now[entry], SAME))) for entry in fits}
    return sum(fitted.values()) if proved else 0


def _merely_moves(board: Board, start: str, end: str) -> bool:
    """Copies and Relus alone are no proof."""
    position = board.replay.position
    between = board.replay.layers[position[start] + 1 : position[end] + 1]
    return all(layer.op in ops.ELEMENTWISE and len(layer.inputs) == 1 for layer in between)
