"""Places a wrong entry at the tensor in whose place it makes the most later entries come out right."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...._model import op_traits
from ..entry import DumpArray
from .similarity import CLOSE, SAME, distance
from .state import CONSUMERS, Assignment, MatchState, Pair

# How far the effect of a guess is followed, in layers such as convolutions, and for how many tensors one is made.
HORIZON, GUESSED_TENSORS = 3, 24


class _Guess(NamedTuple):
    """`digits` are those to which later entries fit it. `position` is that of the tensor's layer."""

    digits: int
    position: int
    entry: DumpArray
    name: str
    value: np.ndarray


class ConsumerVote:
    def __init__(self, state: MatchState) -> None:
        self._board = state
        self._tried: dict[str, int] = {}  # how many entries failed as each tensor

    def place(self, left: Sequence[DumpArray], most: int) -> Assignment | None:
        """Tries at `most` so many of the entries as each tensor."""
        if not (found := self._guesses(left, most)):
            return None
        best = max(found, key=lambda guess: (guess.digits, guess.position))
        tied = (g for g in found if (g.digits, g.name) == (best.digits, best.name) and g.entry is not best.entry)
        if any(distance(other.value.ravel(), best.value.ravel()) > SAME for other in tied):
            return None
        return Assignment(best.name, Pair(best.entry, CONSUMERS), best.value)

    def _guesses(self, left: Sequence[DumpArray], most: int) -> list[_Guess]:
        state, found = self._board, list[_Guess]()
        untried = [
            n for n in _doubtful(state) if self._tried.get(n, 0) < min(most, len(state.candidates_among(n, left)))
        ]
        products = 0  # past the first, only the entries already found are tried: zeros may be its input or its output
        for name in untried[:GUESSED_TENSORS]:
            position = state.model.position[name]
            if found and state.model.layers[position].op in op_traits.COMPUTE_BOUND:
                products += 1
            if products > 1 or (found and position < found[-1].position):
                break
            entries = state.candidates_among(name, [guess.entry for guess in found] if products else left)
            for entry in sorted(entries, key=self._distance_from_golden, reverse=True)[:most]:
                found += _tried_as(state, name, entry, [other for other in left if other is not entry])
            if not found:
                self._tried[name] = most
        return found

    def _distance_from_golden(self, entry: DumpArray) -> float:
        """The wrong layer's own entry is likely among those that look least like any golden tensor."""
        return min(self._board.to_golden[name][entry] for name in self._board.choices[entry])


def _doubtful(state: MatchState) -> list[str]:
    """The open tensors. Those come last for which a later one vouches, by fitting as well as is usual here."""
    model = state.model
    held = {name: pair.entry for name, pair in state.pairs.items() if model.specs[name].holds(pair.entry)}
    misses = {name: state.gap(name, entry) for name, entry in held.items()}
    usual = min(CLOSE / 4, 4 * min(sorted(misses.values())[len(misses) // 3 :], default=0) + SAME)
    doubted = set(model.graph.outputs)
    for layer in reversed(model.layers):
        if any(misses[name] > usual if name in misses else name in doubted for name in layer.outputs):
            doubted.update(layer.inputs)
    return sorted(state.open_tensors(), key=lambda name: name not in doubted)


def _tried_as(state: MatchState, name: str, entry: DumpArray, others: Sequence[DumpArray]) -> Iterator[_Guess]:
    spec, cpu_copy = state.model.specs[name], state.cpu_copy(entry, name)
    for decoding in spec.decodings(cpu_copy):
        value = spec.read(cpu_copy, decoding).reshape(spec.shape)
        if digits := _confirmed_downstream(state, name, value, others):
            yield _Guess(digits, state.model.position[name], entry, name, value)


def _confirmed_downstream(state: MatchState, name: str, value: np.ndarray, left: Sequence[DumpArray]) -> int:
    """The digits to which entries fit what follows from the value, and did not before."""
    fitted, proved = dict[DumpArray, int](), False
    for spec, downstream in state.model.after(name, value, state.values, HORIZON):
        own = [state.pairs[spec.name].entry] if spec.name in state.pairs else state.candidates_among(spec.name, left)
        if own and spec.holds(own[0]):
            now = state.probe(spec.name, own, downstream)
            near = [entry for entry in own if now[entry] < CLOSE / 4 and entry not in fitted]
            before = state.probe(spec.name, near, state.expected[spec.name]) if near else {}
            fits = {entry for entry in near if now[entry] < before[entry] / 4}
            proved |= bool(fits) and not _merely_moves(state, name, spec.name)
            fitted |= {entry: -int(math.log10(max(now[entry], SAME))) for entry in fits}
    return sum(fitted.values()) if proved else 0


def _merely_moves(state: MatchState, start: str, end: str) -> bool:
    """Copies and Relus alone are no proof."""
    position = state.model.position
    between = state.model.layers[position[start] + 1 : position[end] + 1]
    return all(layer.op in op_traits.NO_ACCUMULATION and len(layer.inputs) == 1 for layer in between)
