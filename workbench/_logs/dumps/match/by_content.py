"""Matches entries to tensors by their values.

One pass over the layers gives each the entry that fits. It cannot match a layer that is very wrong. That entry is then
matched by other evidence, and the pass starts again.
"""

from collections.abc import Mapping, Set

from ...._core.thresholds import VERY_CLOSE_DISTANCE
from ..entry import DumpArray
from .by_consumers import ConsumerVote
from .by_elimination import by_similarity, by_size
from .by_replay import match_by_replay
from .equal_tensors import move_to_reshapes, resolve_equal_tensors
from .other_weights import shows_other_weights
from .state import Assignment, MatchState, Pair

# For each tensor, this many files are tried before all are.
FIRST_TRIED_FILES = 10


def match_by_content(state: MatchState, named: Mapping[str, Pair], optional: Set[DumpArray]) -> dict[str, Pair]:
    """Return the entry of each matched tensor.

    `named` are the pairs that were already matched by name. An `optional` entry is matched only if it fits, or if
    later entries were computed from it.
    """
    if not state.candidates:
        return dict(named)
    golden, vote = state.model.golden, ConsumerVote(state)
    fixed = [Assignment(name, pair, state.read(name, pair.entry, golden[name])) for name, pair in named.items()]
    match_by_replay(state, fixed)
    if shows_other_weights(state, state.free_entries(but=optional)):
        return state.pairs
    while assignment := _next_wrong(state, vote, optional):
        fixed.append(assignment)
        match_by_replay(state, fixed)
    resolve_equal_tensors(state)
    move_to_reshapes(state)
    return state.pairs


def _next_wrong(state: MatchState, vote: ConsumerVote, optional: Set[DumpArray]) -> Assignment | None:
    """Match one entry that does not fit its tensor, by the best evidence that there is."""
    if (left := state.free_entries(but=optional)) and (
        assignment := vote.place(left, FIRST_TRIED_FILES)
        or vote.place(left, len(left))
        or by_similarity(state, left)
        or by_size(state, left)
    ):
        return assignment
    far = [entry for entry in state.free_entries(but=()) if state.from_golden.get(entry, 0) > VERY_CLOSE_DISTANCE]
    return vote.place(state.free_entries(but=()), FIRST_TRIED_FILES) if not optional.isdisjoint(far) else None
