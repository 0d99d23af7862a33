"""Searches for the 4-bit weights that get 8 bits: those that gain most at the outputs, for each byte that they add."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import numpy as np

from ..._accuracy.layer_costs import LayerCosts
from ..._core.values import Values, joined
from ..._golden.interpreter import Interpreter
from ..._inputs.dataset import InputSample
from ..._model.graph import Graph
from ..._model.regions import Region
from ..._model.types import dimensions
from .eight_bits import FourBitWeight, weights_of, with_8_bits
from .goal import Goal, Outcome
from .pairing import Pairing
from .trial import Trial

# Each weight takes a run of the float model on each of this many samples. Of a text, only the first tokens are used.
RANKING_SAMPLES, RANKING_TOKENS = 6, 64

Weights: TypeAlias = tuple[FourBitWeight, ...]


class BitSearch:
    """A weight gains the cost of its layers' error alone in the float model, less what 8 bits leave of that.

    The model may grow to `budget` bytes. `samples` counts those on which all gains are measured.
    """

    def __init__(self, pairing: Pairing, trial: Trial, budget: float) -> None:
        self._pairing, self._trial, self._graph = pairing, trial, pairing.cpu.graph
        self._gains = dict.fromkeys(weights_of(pairing), 0.0)
        self._wide = pairing.cpu.on(with_8_bits(self._graph, self._gains))
        self._room = budget - self._graph.program.complete().ByteSize() if budget < math.inf else budget
        self._outcomes: dict[tuple[FourBitWeight, ...], Outcome] = {}
        self.samples = 0

    def fewest(self, goal: Goal, samples: Sequence[InputSample], advance: Callable[[], None]) -> Weights:
        """Return the fewest best weights that meet the goal, or else all that fit the budget."""
        for item in samples[self.samples : RANKING_SAMPLES]:
            floats = self._pairing.loss.floats(shortened(self._graph, item.feed))
            costs = LayerCosts(self._pairing.original, floats, (), lambda at: [])
            for weight in self._gains:
                self._gains[weight] += sum(self._gain(costs, floats, *pair) for pair in self._readers(weight))
                advance()
            self.samples += 1
        ranked = self._ranked()
        if goal.is_open or not goal.is_met(self.outcome(ranked)):
            return ranked
        return ranked[: bisect_left(range(len(ranked)), True, key=lambda n: goal.is_met(self.outcome(ranked[:n])))]

    def best_so_far(self, goal: Goal) -> Weights:
        """Return the fewest weights that were seen to meet the goal, or else all that are known to gain and fit."""
        met = (weights for weights, outcome in self._outcomes.items() if goal.is_met(outcome) and not goal.is_open)
        return min(met, key=len, default=self._ranked())

    def outcome(self, weights: Weights) -> Outcome:
        """Return the outcome with these weights in 8 bits. Each set is run once."""
        if weights not in self._outcomes:
            self._outcomes[weights] = self._trial.outcome(with_8_bits(self._graph, weights))
        return self._outcomes[weights]

    def _ranked(self) -> Weights:
        chosen, room = [], self._room
        for weight in sorted(self._gains, key=lambda weight: -self._gains[weight] / weight.growth):
            if self._gains[weight] > 0 and weight.growth <= room:
                chosen.append(weight)
                room -= weight.growth
        return tuple(chosen)

    def _readers(self, weight: FourBitWeight) -> Iterator[tuple[Region, str]]:
        """Yield each region that reads the weight, with its output."""
        first = weight.readers[0].output[0]
        nodes = self._graph.consumers[first] if first in self._graph.constants else weight.readers
        names = {node.name for node in nodes}
        pairs = self._pairing.loss.pairs
        return ((region, name) for region, name, _ in pairs if any(node.name in names for node in region.nodes))

    def _gain(self, costs: LayerCosts, floats: Values, region: Region, name: str) -> float:
        loss, twin = self._pairing.loss, self._pairing.loss.twins[name].name
        inputs = {source: loss.rounded(source, self._pairing.golden, floats) for source in region.inputs}

        def output(cpu: Interpreter) -> np.ndarray:
            nodes = cpu.graph.in_order(node for node in region.nodes if node.name in cpu.graph.position)
            return joined(loss.as_float([name], cpu.run(nodes, inputs, [name]), floats)[twin])

        before, after = output(self._pairing.cpu), output(self._wide)
        error, left = (self._wide.error(name, x, floats[twin]) for x in (before, after))
        return costs.alone({twin: before}) * (1 - left / error) if left < error else 0.0


def shortened(graph: Graph, feed: Values) -> Values:
    """Return the start of a text that has nothing before it, and any other feed as it is."""
    if "input_ids" not in feed or isinstance((dimensions(graph.inputs["input_ids"].type) or [0])[-1], int):
        return feed
    shape = joined(feed["input_ids"]).shape
    cut = {name: x[..., :RANKING_TOKENS] for name, x in feed.items() if isinstance(x, np.ndarray) and x.shape == shape}
    is_whole = all(name in cut or not joined(x).size for name, x in feed.items())
    is_used = all(x.any(-1).all() for name, x in cut.items() if name == "attention_mask")
    return {**feed, **{name: x.copy() for name, x in cut.items()}} if is_whole and is_used else feed
