"""Matches a file with wrong values by trying it as each tensor, and testing whether later files then fit."""

import math
from collections.abc import Container, Iterator, Sequence
from itertools import islice
from statistics import median_low
from typing import NamedTuple

import numpy as np

from ...._core.thresholds import MAX_FOLLOWED_PRODUCTS, SAME_DISTANCE, VERY_CLOSE_DISTANCE
from ...._model import op_traits
from ..entry import DumpArray
from .similarity import distance
from .state import CONSUMERS, Assignment, MatchState, Pair

# A wrong file is tried as up to this many tensors.
MAX_TRIED_TENSORS = 24
# A later file confirms a match if that brings it this many times nearer to its replay.
CONFIRMING_RATIO = 4
# A matched file fits as well as is usual if it is within this factor of the median distance.
USUAL_DISTANCE_RATIO = 4


class _Attempt(NamedTuple):
    """An entry that was tried as the tensor `name`, and that later entries confirm.

    `digits` is the sum of the digits to which they fit. `position` is that of the tensor's layer.
    """

    digits: int
    position: int
    entry: DumpArray
    name: str
    value: np.ndarray


class ConsumerVote:
    """Matches a wrong entry by replaying the layers after a tensor on it, and comparing them with later entries."""

    def __init__(self, state: MatchState) -> None:
        self._state = state
        self._tried: dict[str, int] = {}  # how many entries failed as each tensor

    def place(self, left: Sequence[DumpArray], most: int) -> Assignment | None:
        """Return the match that later entries confirm best, or None. Up to `most` entries are tried as each tensor."""
        if not (found := self._attempts(left, most)):
            return None
        best = max(found, key=lambda attempt: (attempt.digits, attempt.position))
        tied = (a for a in found if (a.digits, a.name) == (best.digits, best.name) and a.entry is not best.entry)
        if any(distance(other.value.ravel(), best.value.ravel()) > SAME_DISTANCE for other in tied):
            return None
        return Assignment(best.name, Pair(best.entry, CONSUMERS), best.value)

    def _attempts(self, left: Sequence[DumpArray], most: int) -> list[_Attempt]:
        state, found = self._state, list[_Attempt]()
        free = set(left)
        untried = (name for name in _doubtful(state) if self._is_untried(name, left, most))
        products = 0  # after a product, only the entries found so far are tried: zeros fit on both sides of it
        for name in islice(untried, MAX_TRIED_TENSORS):
            position = state.model.position[name]
            if found and state.model.layers[position].op in op_traits.COMPUTE_BOUND:
                products += 1
            if products > 1 or (found and position < found[-1].position):
                break
            entries = state.candidates_among(name, [attempt.entry for attempt in found] if products else left)
            # The wrong layer's entry is likely to be far from every golden tensor.
            for entry in sorted(entries, key=state.from_golden.__getitem__, reverse=True)[:most]:
                found += _tried_as(state, name, entry, free)
            if not found:
                self._tried[name] = most
        return found

    def _is_untried(self, name: str, left: Sequence[DumpArray], most: int) -> bool:
        return self._tried.get(name, 0) < min(most, len(self._state.candidates_among(name, left)))


def _doubtful(state: MatchState) -> list[str]:
    """Return the unmatched tensors, those most likely to be wrong first.

    A tensor comes last if a later one fits as well as is usual in this dump, since it is then probably right.
    """
    model = state.model
    held = {name: pair.entry for name, pair in state.pairs.items() if model.specs[name].holds(pair.entry)}
    misses = {name: state.gap(name, entry) for name, entry in held.items()}
    typical = median_low(misses.values() or [0])
    usual = min(VERY_CLOSE_DISTANCE, USUAL_DISTANCE_RATIO * typical + SAME_DISTANCE)
    doubted = set(model.graph.outputs)
    for layer in reversed(model.layers):
        if any(misses[name] > usual if name in misses else name in doubted for name in layer.outputs):
            doubted.update(layer.inputs)
    return sorted(state.open_tensors(), key=lambda name: name not in doubted)


def _tried_as(state: MatchState, name: str, entry: DumpArray, left: Container[DumpArray]) -> Iterator[_Attempt]:
    spec, cpu_copy = state.model.specs[name], state.cpu_copy(entry, name)
    for decoding in spec.decodings(cpu_copy):
        value = spec.read(cpu_copy, decoding).reshape(spec.shape)
        if digits := _confirmed_downstream(state, name, entry, value, left):
            yield _Attempt(digits, state.model.position[name], entry, name, value)


def _confirmed_downstream(
    state: MatchState, name: str, tried: DumpArray, value: np.ndarray, left: Container[DumpArray]
) -> int:
    """Return the sum of the digits to which later entries fit a replay from `value`, if they did not fit before."""
    fitted, proved = dict[DumpArray, int](), False
    for spec, downstream in state.model.after(name, value, state.values, MAX_FOLLOWED_PRODUCTS):
        now = state.fitting(spec.name, downstream, VERY_CLOSE_DISTANCE)
        own = now if spec.name in state.pairs else (entry for entry in now if entry in left and entry is not tried)
        if near := [entry for entry in own if entry not in fitted]:
            before = state.probe(spec.name, near, state.expected[spec.name])
            fits = {entry for entry in near if now[entry] < before[entry] / CONFIRMING_RATIO}
            proved |= bool(fits) and not _merely_moves(state, name, spec.name)
            fitted |= {entry: -int(math.log10(max(now[entry], SAME_DISTANCE))) for entry in fits}
    return sum(fitted.values()) if proved else 0


def _merely_moves(state: MatchState, start: str, end: str) -> bool:
    """Tell whether only layers such as copies and Relus lie between two tensors. Those do not confirm a match."""
    position = state.model.position
    between = state.model.layers[position[start] + 1 : position[end] + 1]
    return all(layer.op in op_traits.NO_ACCUMULATION and len(layer.inputs) == 1 for layer in between)
