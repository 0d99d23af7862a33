"""Searches for a small set of layers to keep in float, so that a model reaches a goal."""

import math
from bisect import bisect_left
from collections.abc import Collection
from typing import TypeAlias

from ..._core.thresholds import WORTHWHILE_DB
from ..._model import op_traits
from .goal import Goal, Outcome
from .mixed_precision import PairedRegions
from .pairing import Pairing
from .ranking import Measure, Ranking, size
from .trial import Trial

# This many of the worst samples rank the layers.
RANKING_SAMPLES = 2
# The search starts with this many of the costliest layers, and doubles that number until they are enough.
FIRST_RANKED = 8
# If estimates ask for more layers than this, the gains of some sets of layers are measured.
FEW_LAYERS = 3

Moves: TypeAlias = list[frozenset[PairedRegions]]


class FloatSearch:
    """The search for layers to keep in float. Those in `start` are kept in any case.

    `plain` is the outcome with no layer in float.
    """

    def __init__(self, pairing: Pairing, trial: Trial, start: frozenset[PairedRegions], plain: Outcome) -> None:
        self._pairing, self._trial, self._start = pairing, trial, start
        self._outcomes = {frozenset[PairedRegions](): plain}
        self._scores: dict[frozenset[PairedRegions], float] = {}
        worst = sorted(range(len(trial.samples)), key=self.outcome(start).sample_margins_db.__getitem__)
        self._few = worst[:RANKING_SAMPLES]
        self._ranking = Ranking(pairing, start, [trial.samples[at].feed for at in self._few])

    def fewest(self, goal: Goal) -> frozenset[PairedRegions]:
        """Return a small set of units with which the goal is met or, if there is none, the largest that is allowed.

        Units are added by what they cost at the outputs until the goal is met, and again by what they are measured to
        gain. Of the smaller set, those that are not needed are dropped.
        """
        if self._meets(goal, []):
            return self._start
        count, moves = FIRST_RANKED, self._moves(FIRST_RANKED)
        while not self._meets(goal, moves):
            if count >= len(self._pairing.loss.pairs):
                return self._start.union(*moves)
            moves = self._moves(count := 2 * count)
        moves = self._shortest(goal, moves)
        if self._trial.is_costly:
            return self._without_idle(goal, moves)
        # While a model is ruined in two places, mending one of them shows no gain.
        if (most := sum(map(size, moves))) > FEW_LAYERS and 0 < self.outcome(self._start).margin_db < math.inf:
            others = self._moves(count, self._gain)
            others = [move for at, move in enumerate(others) if sum(map(size, others[: at + 1])) < most]
            moves = self._shortest(goal, others) if self._meets(goal, others) else moves
        return self._pruned(goal, moves)

    def best_so_far(self, goal: Goal) -> frozenset[PairedRegions]:
        """Return the smallest set that was run and meets the goal or, if none does, the one that comes nearest."""
        met = [kept for kept, outcome in self._outcomes.items() if goal.is_met(outcome)]
        return min(met, key=size) if met else max(self._outcomes, key=lambda kept: self._outcomes[kept].score_db)

    def outcome(self, kept: frozenset[PairedRegions]) -> Outcome:
        """Return the outcome with these units in float. Each set is run once."""
        if kept not in self._outcomes:
            self._outcomes[kept] = self._trial.outcome(self._pairing.mixed(kept))
        return self._outcomes[kept]

    def _meets(self, goal: Goal, moves: Moves) -> bool:
        return goal.is_met(self.outcome(self._start.union(*moves)))

    def _shortest(self, goal: Goal, moves: Moves) -> Moves:
        """Return the fewest first moves that meet the goal. All of them do."""
        return moves[: bisect_left(range(len(moves)), True, 1, key=lambda count: self._meets(goal, moves[:count]))]

    def _pruned(self, goal: Goal, moves: Moves) -> frozenset[PairedRegions]:
        kept, grouped = self._start.union(*moves), self._pairing.grouped
        singles = (grouped([unit]) for move in moves[::-1] for unit in self._in_order(move))
        for units in dict.fromkeys([*moves[-2::-1], *singles]):
            fewer = grouped(kept - units) | self._start
            kept = fewer if fewer < kept and goal.is_met(self.outcome(fewer)) else kept
        return kept

    def _without_idle(self, goal: Goal, moves: Moves) -> frozenset[PairedRegions]:
        """Drop only the moves that gain next to nothing. A metric that jumps would let others go by chance."""
        kept = every = self._start.union(*moves)
        for move in moves[-2::-1]:
            fewer = self._pairing.grouped(kept - move) | self._start
            kept = fewer if self._score_on_few(fewer) > self._score_on_few(every) - WORTHWHILE_DB else kept
        return kept if goal.is_met(self.outcome(kept)) else every

    def _gain(self, units: frozenset[PairedRegions]) -> float:
        """Return the share of the outputs' error that goes when these units are in float, on the ranking's samples."""
        before, after = self._score_on_few(self._start), self._score_on_few(self._start | units)
        return 1 - 10 ** (min(before - after, 0) / 10)

    def _score_on_few(self, kept: frozenset[PairedRegions]) -> float:
        if kept not in self._scores:
            self._scores[kept] = self._trial.outcome(self._pairing.mixed(kept), self._few).score_db
        return self._scores[kept]

    def _in_order(self, units: Collection[PairedRegions]) -> list[PairedRegions]:
        return [unit for unit in self._pairing.mixer.units if unit in units]

    def _moves(self, count: int, measure: Measure | None = None) -> Moves:
        """Return the ranked moves. One product stays as it is: a model that is all float is not a remedy."""
        moves, units = self._ranking.moves(count, measure), self._pairing.mixer.units
        products = {unit for unit in units if unit.narrow.has(op_traits.COMPUTE_BOUND)}
        needed = (products if len(products) > 1 else set(units)) - self._start
        ordered = [unit for move in moves for unit in self._in_order(move) if unit in needed]
        return [move - {ordered[-1]} for move in moves] if needed and len(ordered) == len(needed) else moves
