"""Places a wrong entry that no later one bears out: by its likeness, or because nothing else is left for it."""

from collections.abc import Sequence, Set

import numpy as np

from ..entry import Entry
from .similarity import RELATED, SAME, correlation, distance, probes
from .state import LIKENESS, SIZE, Ambiguous, Board, Placement


def by_likeness(board: Board, left: Sequence[Entry]) -> Placement | None:
    """The tensor that an entry clearly follows best: one that is scaled, noisy or reordered does."""
    position = board.replay.position
    for name in board.open_tensors():
        entries = board.rivals_among(name, left)
        for entry in entries:
            if (own := _likeness(board, entry, name)) < RELATED:
                continue
            if (copied := _copied(board, entry)) and position.get(copied, -1) > position[name]:
                continue
            rivals = [_likeness(board, entry, other) for other in board.choices[entry] if other not in board.pairs]
            rivals += [_likeness(board, other, name) for other in entries]
            if own >= max(rivals) - SAME:
                return board.placement(name, entry, LIKENESS)
    return None


def by_size(board: Board, left: Sequence[Entry]) -> Placement | None:
    """The one tensor that is left for an entry, or the first of several if their order is plain or does not matter."""
    complete = len(board.open_tensors()) <= len(left)
    for entry in left:
        if not (names := _narrowed(board, entry)) or (_copied(board, entry) and not complete):
            continue
        rivals = [other for other in left if names[0] in _narrowed(board, other)]
        first = board.read(names[0], entry, board.expected[names[0]])
        alike = all(np.array_equal(board.read(names[0], other, first), first, equal_nan=True) for other in rivals)
        numbered = all(other.order is not None for other in rivals) and len(rivals) == len(names)
        distinct = [name for name in names if board.replay.copies.get(name) not in names]
        if (alike and len(rivals) >= len(distinct)) or numbered:
            return board.placement(names[0], min(rivals, key=lambda other: other.order or 0), SIZE)
    return None


def refuse_doubts(board: Board, optional: Set[Entry]) -> None:
    """To leave out an entry that may be a wrong tensor would pass the device."""
    left = board.free_entries(but=optional)
    if unsure := [entry for entry in left if _narrowed(board, entry) and not _copied(board, entry)]:
        raise Ambiguous(unsure, _narrowed(board, unsure[0]))


def _likeness(board: Board, entry: Entry, name: str) -> float:
    slot, expected, guide = board.replay.slots[name], np.asarray(board.expected[name]), board.guide(entry, name)
    at, read = probes(slot.size), [slot.read(guide, reading).ravel() for reading in slot.readings(guide)]
    best = max(correlation(values[at], expected.flat[at]) for values in read)
    if best < RELATED and any(distance(np.sort(values), np.sort(expected, axis=None)) < SAME for values in read):
        return 1.0
    return best


def _narrowed(board: Board, entry: Entry) -> list[str]:
    """The open tensors that an entry may be. Its shape, its type, its number and the outputs narrow them down."""
    slots, position = board.replay.slots, board.replay.position
    names = [name for name in board.choices[entry] if name not in board.pairs]
    names = [name for name in names if slots[name].has_shape_of(entry)] or names
    if entry.complete:  # and so in the tensor's own type
        names = [name for name in names if (slots[name].dtype.itemsize == 1) == (entry.values is None)] or names
    if entry.order is not None:
        known = [(p.entry.order, position[name]) for name, p in board.pairs.items() if p.entry.order is not None]
        before = max(((order, at) for order, at in known if order < entry.order), default=(0, -1))[1]
        after = min(((order, at) for order, at in known if order > entry.order), default=(0, len(position)))[1]
        return [name for name in names if before < position[name] < after] or names
    outputs = [name for name in names if name in board.replay.graph.outputs]
    alone = outputs and sum(other not in board.used for other in board.rivals[outputs[0]]) == 1
    return outputs if alone else names


def _copied(board: Board, entry: Entry) -> str | None:
    """The tensor whose values the entry repeats, in any order: drivers add copies and transposes of their own."""
    for name, slot in board.replay.slots.items():
        if (name in board.pairs or name in board.replay.graph.inputs) and slot.holds(entry):
            known = np.sort(board.values[name], axis=None)
            read = (np.sort(slot.read(entry, reading), axis=None) for reading in slot.readings(entry))
            if known.size == slot.size and known[0] != known[-1] and any(distance(v, known) < SAME for v in read):
                return name
    return None
