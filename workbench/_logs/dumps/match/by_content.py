"""Matches entries to tensors by what they hold.

A sweep gives each layer the entry that fits. It stalls at a layer that is grossly wrong. That entry is then placed by
other evidence, and the sweep starts again.
"""

from collections.abc import Mapping, Set

from ..entry import DumpArray
from .by_consumers import ConsumerVote
from .by_elimination import by_similarity, by_size
from .by_replay import match_by_replay
from .equal_tensors import move_to_reshapes, resolve_equal_tensors
from .state import Assignment, MatchState, Pair

FIRST_GUESSES = 10  # entries tried for a tensor before all are


def match_by_content(state: MatchState, named: Mapping[str, Pair], optional: Set[DumpArray]) -> dict[str, Pair]:
    """`named` are the pairs that names have settled. An `optional` entry is matched only if it fits."""
    if not state.candidates:
        return dict(named)
    golden, vote = state.model.golden, ConsumerVote(state)
    fixed = [Assignment(name, pair, state.read(name, pair.entry, golden[name])) for name, pair in named.items()]
    match_by_replay(state, fixed)
    while (left := state.free_entries(but=optional)) and (
        assignment := vote.place(left, FIRST_GUESSES)
        or vote.place(left, len(left))
        or by_similarity(state, left)
        or by_size(state, left)
    ):
        fixed.append(assignment)
        match_by_replay(state, fixed)
    resolve_equal_tensors(state)
    move_to_reshapes(state)
    return state.pairs
