"""Matches entries to tensors by what they hold.

A sweep gives each layer the entry that fits. It stalls at a layer that is grossly wrong. That entry is then placed by
other evidence, and the sweep starts again.
"""

from collections.abc import Mapping, Set

from ..entry import Entry
from .by_consumers import Followers
from .by_elimination import by_likeness, by_size
from .by_replay import sweep
from .equal_tensors import settle_twins, slide_to_copies
from .state import Board, Pair, Placement

FIRST_GUESSES = 10  # entries tried for a tensor before all are


def match_by_content(board: Board, named: Mapping[str, Pair], optional: Set[Entry]) -> dict[str, Pair]:
    """`named` are the pairs that names have settled. An `optional` entry is matched only if it fits."""
    if not board.rivals:
        return dict(named)
    golden, followers = board.replay.golden, Followers(board)
    fixed = [Placement(name, pair, board.read(name, pair.entry, golden[name])) for name, pair in named.items()]
    sweep(board, fixed)
    while (left := board.free_entries(but=optional)) and (
        placement := followers.place(left, FIRST_GUESSES)
        or followers.place(left, len(left))
        or by_likeness(board, left)
        or by_size(board, left)
    ):
        fixed.append(placement)
        sweep(board, fixed)
    settle_twins(board)
    slide_to_copies(board)
    return board.pairs
