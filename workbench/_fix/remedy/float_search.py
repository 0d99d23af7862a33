"""Searches for a small set of layers to keep in float, so that a model reaches a goal."""

from bisect import bisect_left
from collections.abc import Collection, Sequence
from functools import cache

from ..._core.thresholds import FIRST_RANKED, RANKING_SAMPLES
from ..._model import op_traits
from .goal import Goal, Outcome, Trial
from .mixed_precision import Unit
from .pairing import Pairing
from .ranking import Ranking


class FloatSearch:
    """The search for layers to keep in float. Those in `start` are kept in any case."""

    def __init__(self, pairing: Pairing, trial: Trial, start: frozenset[Unit]) -> None:
        self._pairing, self._trial, self._start = pairing, trial, start
        self._ranking = Ranking(pairing, start, [item.feed for item in trial.samples[:RANKING_SAMPLES]])
        self.outcome = cache(self._outcome)

    def fewest(self, goal: Goal) -> frozenset[Unit]:
        """Return a small set of units with which the goal is met or, if there is none, the largest that is allowed.

        Units are added by what they gain at the outputs until the goal is met. Those that are not needed are dropped.
        """

        def meets(moves: Sequence[frozenset[Unit]]) -> bool:
            return goal.is_met(self.outcome(self._start.union(*moves)))

        if meets([]):
            return self._start
        count, moves = FIRST_RANKED, self._moves(FIRST_RANKED)
        while not meets(moves):
            if count >= len(self._pairing.loss.pairs):
                return self._start.union(*moves)
            moves = self._moves(count := 2 * count)
        moves = moves[: bisect_left(range(len(moves)), True, 1, key=lambda size: meets(moves[:size]))]
        kept = self._start.union(*moves)
        singles = (self._pairing.grouped([unit]) for move in moves[::-1] for unit in self.in_order(move))
        for units in dict.fromkeys([*moves[-2::-1], *singles]):
            if (fewer := kept - units | self._start) != kept and goal.is_met(self.outcome(fewer)):
                kept = fewer
        return kept

    def in_order(self, units: Collection[Unit]) -> list[Unit]:
        return [unit for unit in self._pairing.mixer.units if unit in units]

    def _moves(self, count: int) -> list[frozenset[Unit]]:
        """Return the ranked moves. One product stays as it is: a model that is all float is not a remedy."""
        moves, units = self._ranking.moves(count), self._pairing.mixer.units
        products = {unit for unit in units if unit.narrow.has(op_traits.COMPUTE_BOUND)}
        needed = (products if len(products) > 1 else set(units)) - self._start
        ordered = [unit for move in moves for unit in self.in_order(move) if unit in needed]
        return [move - {ordered[-1]} for move in moves] if needed and len(ordered) == len(needed) else moves

    def _outcome(self, kept: frozenset[Unit]) -> Outcome:
        return self._trial.outcome(self._pairing.mixed(kept))
