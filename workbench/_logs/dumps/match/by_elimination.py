"""Places a wrong entry that no later one bears out: by its likeness, or because nothing else is left for it."""

from collections.abc import Sequence, Set

import numpy as np

from ..entry import DumpArray
from .similarity import RELATED, SAME, correlation, distance, probes
from .state import SIMILARITY, SIZE, Ambiguous, Assignment, MatchState


def by_similarity(state: MatchState, left: Sequence[DumpArray]) -> Assignment | None:
    """The tensor that an entry clearly follows best: one that is scaled, noisy or reordered does."""
    position = state.model.position
    for name in state.open_tensors():
        entries = state.candidates_among(name, left)
        for entry in entries:
            if (own := _similarity(state, entry, name)) < RELATED:
                continue
            if (copied := _copied(state, entry)) and position.get(copied, -1) > position[name]:
                continue
            candidates = [
                _similarity(state, entry, other) for other in state.choices[entry] if other not in state.pairs
            ]
            candidates += [_similarity(state, other, name) for other in entries]
            if own >= max(candidates) - SAME:
                return state.assignment(name, entry, SIMILARITY)
    return None


def by_size(state: MatchState, left: Sequence[DumpArray]) -> Assignment | None:
    """The one tensor that is left for an entry, or the first of several if their order is plain or does not matter."""
    complete = len(state.open_tensors()) <= len(left)
    for entry in left:
        if not (names := _narrowed(state, entry)) or (_copied(state, entry) and not complete):
            continue
        candidates = [other for other in left if names[0] in _narrowed(state, other)]
        first = state.read(names[0], entry, state.expected[names[0]])
        alike = all(np.array_equal(state.read(names[0], other, first), first, equal_nan=True) for other in candidates)
        numbered = all(other.order is not None for other in candidates) and len(candidates) == len(names)
        distinct = [name for name in names if state.model.copies.get(name) not in names]
        if (alike and len(candidates) >= len(distinct)) or numbered:
            return state.assignment(names[0], min(candidates, key=lambda other: other.order or 0), SIZE)
    return None


def refuse_ambiguous(state: MatchState, optional: Set[DumpArray]) -> None:
    """To leave out an entry that may be a wrong tensor would pass the device."""
    left = state.free_entries(but=optional)
    if unsure := [entry for entry in left if _narrowed(state, entry) and not _copied(state, entry)]:
        raise Ambiguous(unsure, _narrowed(state, unsure[0]))


def _similarity(state: MatchState, entry: DumpArray, name: str) -> float:
    spec, expected, cpu_copy = state.model.specs[name], np.asarray(state.expected[name]), state.cpu_copy(entry, name)
    at, read = probes(spec.size), [spec.read(cpu_copy, decoding).ravel() for decoding in spec.decodings(cpu_copy)]
    best = max(correlation(values[at], expected.flat[at]) for values in read)
    if best < RELATED and any(distance(np.sort(values), np.sort(expected, axis=None)) < SAME for values in read):
        return 1.0
    return best


def _narrowed(state: MatchState, entry: DumpArray) -> list[str]:
    """The open tensors that an entry may be. Its shape, its type, its number and the outputs narrow them down."""
    specs, position = state.model.specs, state.model.position
    names = [name for name in state.choices[entry] if name not in state.pairs]
    names = [name for name in names if specs[name].has_shape_of(entry)] or names
    if entry.complete:  # and so in the tensor's own type
        names = [name for name in names if (specs[name].dtype.itemsize == 1) == (entry.values is None)] or names
    if entry.order is not None:
        known = [(p.entry.order, position[name]) for name, p in state.pairs.items() if p.entry.order is not None]
        before = max(((order, at) for order, at in known if order < entry.order), default=(0, -1))[1]
        after = min(((order, at) for order, at in known if order > entry.order), default=(0, len(position)))[1]
        return [name for name in names if before < position[name] < after] or names
    outputs = [name for name in names if name in state.model.graph.outputs]
    alone = outputs and sum(other not in state.used for other in state.candidates[outputs[0]]) == 1
    return outputs if alone else names


def _copied(state: MatchState, entry: DumpArray) -> str | None:
    """The tensor whose values the entry repeats, in any order: drivers add copies and transposes of their own."""
    for name, spec in state.model.specs.items():
        if (name in state.pairs or name in state.model.graph.inputs) and spec.holds(entry):
            known = np.sort(state.values[name], axis=None)
            read = (np.sort(spec.read(entry, decoding), axis=None) for decoding in spec.decodings(entry))
            if known.size == spec.size and known[0] != known[-1] and any(distance(v, known) < SAME for v in read):
                return name
    return None
