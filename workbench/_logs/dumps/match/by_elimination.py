"""Matches the wrong files that no later file confirms: by similarity, or to the only tensor of their size."""

from collections.abc import Sequence, Set

import numpy as np

from ...._core.thresholds import RELATED_CORRELATION, SAME_DISTANCE
from ..entry import DumpArray
from .extra_files import is_refuted
from .similarity import correlation, distance, probes
from .state import SIMILARITY, SIZE, Ambiguous, Assignment, MatchState


def by_similarity(state: MatchState, left: Sequence[DumpArray]) -> Assignment | None:
    """Match an entry to the tensor that it is clearly most similar to. This finds scaled, noisy or reordered values."""
    position = state.model.position
    for name in state.open_tensors():
        entries = state.candidates_among(name, left)
        for entry in entries:
            if (own := likeness(state, entry, name)) < RELATED_CORRELATION:
                continue
            if (copied := _copied(state, entry)) and position.get(copied, -1) > position[name]:
                continue
            others = [other for other in state.choices[entry] if other not in state.pairs]
            similarities = [likeness(state, entry, other) for other in others]
            similarities += [likeness(state, other, name) for other in entries]
            if own >= max(similarities) - SAME_DISTANCE and not _is_ruled_out(state, entry, name):
                return state.assignment(name, entry, SIMILARITY)
    return None


def by_size(state: MatchState, left: Sequence[DumpArray]) -> Assignment | None:
    """Match an entry to the only tensor of its size, or to the first if their order is known or does not matter."""
    complete = len(state.open_tensors()) <= len(left)
    possible = {entry: _possible_tensors(state, entry) for entry in left if not _is_extra(state, entry)}
    for entry, names in possible.items():
        if (_copied(state, entry) and not complete) or _is_ruled_out(state, entry, names[0]):
            continue
        entries = [other for other in possible if names[0] in possible[other]]
        first = state.read(names[0], entry, state.expected[names[0]])
        alike = all(np.array_equal(state.read(names[0], other, first), first, equal_nan=True) for other in entries)
        numbered = all(other.order is not None for other in entries) and len(entries) == len(names)
        distinct = [name for name in names if state.model.copies.get(name) not in names]
        if (alike and len(entries) >= len(distinct)) or numbered:
            return state.assignment(names[0], min(entries, key=lambda other: other.order or 0), SIZE)
    return None


def refuse_ambiguous(state: MatchState, optional: Set[DumpArray]) -> None:
    """Raise if an unmatched entry may be a wrong tensor. Leaving it out would let a faulty device pass."""
    left = state.free_entries(but=optional)
    if unsure := [entry for entry in left if not _is_extra(state, entry) and not _copied(state, entry)]:
        raise Ambiguous(unsure, _possible_tensors(state, unsure[0]))


def likeness(state: MatchState, entry: DumpArray, name: str) -> float:
    """Return the entry's correlation with the tensor's replay, or 1 if it has the same values in another order."""
    spec, expected, cpu_copy = state.model.specs[name], np.asarray(state.expected[name]), state.cpu_copy(entry, name)
    at, read = probes(spec.size), [spec.read(cpu_copy, decoding).ravel() for decoding in spec.decodings(cpu_copy)]
    best = max(correlation(values[at], expected.flat[at]) for values in read)
    if best < RELATED_CORRELATION and any(
        distance(np.sort(values), np.sort(expected, axis=None)) < SAME_DISTANCE for values in read
    ):
        return 1.0
    return best


def _is_extra(state: MatchState, entry: DumpArray) -> bool:
    """Tell whether the entry is none of the unmatched tensors. The last are the hardest to rule out, so go first."""
    return all(_is_ruled_out(state, entry, name) for name in reversed(_possible_tensors(state, entry)))


def _is_ruled_out(state: MatchState, entry: DumpArray, name: str) -> bool:
    """Tell whether later tensors refute the match, and the entry's number does not prove it."""
    return is_refuted(state, name, entry) and not _fills_the_gap(state, entry, name)


def _fills_the_gap(state: MatchState, entry: DumpArray, name: str) -> bool:
    """Tell whether the entry is numbered in this tensor's place, in a dump that has an entry for every tensor.

    An entry that is more like a matched tensor next to that place is a partial result of that one, or a copy.
    """
    position = state.model.position
    if entry.order is None or len(position.keys() - state.pairs.keys()) > len(state.choices.keys() - state.used):
        return False
    before, after = _numbered_around(state, entry.order)
    around = (other for other in state.choices[entry] if position[other] in (before, after))
    like = max((likeness(state, entry, other) for other in around), default=0.0)
    return before < position[name] < after and like <= max(likeness(state, entry, name), RELATED_CORRELATION)


def _numbered_around(state: MatchState, order: int) -> tuple[int, int]:
    """Return the positions of the matched tensors whose entries are numbered just before and after this number."""
    position = state.model.position
    known = [(p.entry.order, position[name]) for name, p in state.pairs.items() if p.entry.order is not None]
    before = max(((other, at) for other, at in known if other < order), default=(0, -1))[1]
    return before, min(((other, at) for other, at in known if other > order), default=(0, len(position)))[1]


def _possible_tensors(state: MatchState, entry: DumpArray) -> list[str]:
    """Return the unmatched tensors that an entry may be, by its shape, its type, its number and the model's outputs."""
    specs, position = state.model.specs, state.model.position
    names = [name for name in state.choices[entry] if name not in state.pairs]
    names = [name for name in names if specs[name].has_shape_of(entry)] or names
    if entry.complete:  # and so in the tensor's own type
        names = [name for name in names if (specs[name].dtype.itemsize == 1) == (entry.values is None)] or names
    if entry.order is not None:
        before, after = _numbered_around(state, entry.order)
        return [name for name in names if before < position[name] < after] or names
    outputs = [name for name in names if name in state.model.graph.outputs]
    alone = outputs and sum(other not in state.used for other in state.candidates[outputs[0]]) == 1
    return outputs if alone else names


def _copied(state: MatchState, entry: DumpArray) -> str | None:
    """Return the tensor whose values the entry repeats, in any order. Drivers add their own copies and transposes."""
    for name, spec in state.model.specs.items():
        if (name in state.pairs or name in state.model.graph.inputs) and spec.holds(entry):
            known = np.sort(state.values[name], axis=None)
            read = (np.sort(spec.read(entry, decoding), axis=None) for decoding in spec.decodings(entry))
            if (
                known.size == spec.size
                and known[0] != known[-1]
                and any(distance(v, known) < SAME_DISTANCE for v in read)
            ):
                return name
    return None
