"""Orders the layers of a quantized or float16 model by what keeping them in float gains at the outputs."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import TypeAlias

from ..._accuracy.layer_costs import LARGEST_COST, LayerCosts, by_cost
from ..._core.values import Values
from ..._model import op_traits
from .mixed_precision import PairedRegions
from .pairing import Pairing

# The gains of this many sets of layers are measured, each with a run.
MEASURED_MOVES = 8
# A set that shows no gain on its own keeps this share of its estimate, since it may still gain beside others.
LEAST_GAIN = 0.01
# A layer that only moves or chooses values counts as this share of a layer in float: it has next to no arithmetic.
EXACT_LAYER_WEIGHT = 0.25

Gains: TypeAlias = dict[frozenset[PairedRegions], float]
Measure: TypeAlias = Callable[[frozenset[PairedRegions]], float]


class Ranking:
    """The ranking on some `feeds`, with the units of `start` in float already.

    A layer's cost has two parts. That of its weights goes when the layer is in float. That of rounding its output goes
    only when the layers that read the output are in float too.
    """

    def __init__(self, pairing: Pairing, start: frozenset[PairedRegions], feeds: Sequence[Values]) -> None:
        self._pairing, self._start, self._total = pairing, start, 0.0
        self._unit = {unit.narrow: unit for unit in pairing.mixer.units}
        self._found: list[tuple[int, float]] = []
        self._rest = self._by_cost(feeds)

    def moves(self, count: int, measure: Measure | None) -> list[frozenset[PairedRegions]]:
        """Return sets of units to put in float one after another, from the `count` costliest layers.

        Each is the one that gains most for each unit that it adds. If `count` takes in all layers, so do the sets.
        Errors can cancel, so a cost only estimates a gain. `measure` gives the share of the outputs' error that some
        units really take away.
        """
        self._found += islice(self._rest, max(count - len(self._found), 0))
        gains = defaultdict[frozenset[PairedRegions], float](float)
        for position, cost in self._found[:count]:
            for units, share in self._parts(position):
                gains[self._pairing.grouped(units) - self._start] += cost * share
        moves, rest = list[frozenset[PairedRegions]](), _without(gains, frozenset())
        rest = self._corrected(rest, measure) if measure and self._total < LARGEST_COST else rest
        while rest:
            moves.append(max(rest, key=lambda move: sum(x for part, x in rest.items() if part <= move) / size(move)))
            rest = _without(rest, moves[-1])
        if count >= len(self._pairing.loss.pairs):
            taken = self._start.union(*moves)
            moves += [frozenset([unit]) for unit in self._pairing.mixer.units if unit not in taken]
        return moves

    def _corrected(self, gains: Gains, measure: Measure) -> Gains:
        """Return the gains, with measured ones in place of the best estimates. No gain becomes zero."""
        best, found = sorted(gains, key=lambda units: -gains[units] / size(units))[:MEASURED_MOVES], dict(gains)
        for units in sorted(best, key=len):
            own = measure(units) * self._total - sum(x for part, x in found.items() if part < units)
            found[units] = max(own, gains[units] * LEAST_GAIN)
        return found

    def _by_cost(self, feeds: Sequence[Values]) -> Iterator[tuple[int, float]]:
        pairing = self._pairing
        cpu = pairing.cpu.on(pairing.mixed(self._start))
        kept = {name for unit in self._start for name in unit.narrow.outputs}
        names = [name for _, name, _ in pairing.loss.pairs if name in cpu.graph.producer and name not in kept]
        runs = ((cpu.run(cpu.graph.nodes, feed, names), pairing.loss.floats(feed)) for feed in feeds)
        samples = [LayerCosts.of_quantization(pairing.original, golden, floats) for golden, floats in runs]
        self._total = sum(sample.between(0, len(sample.tensors)) for sample in samples)
        yield from by_cost(samples)

    def _parts(self, position: int) -> Iterator[tuple[set[PairedRegions], float]]:
        """Yield the units that take away each part of a layer's cost, with that part's share."""
        region, name, _ = self._pairing.loss.pairs[position]
        own, loss = {self._unit[region]} if region in self._unit else set(), self._pairing.losses.get(name)
        share = loss.rounding / loss.local.error_energy if loss and loss.local.error_energy else math.nan
        if math.isnan(share):
            share = 0.0 if region.has(op_traits.COMPUTE_BOUND) else 0.5
        yield own, max(1 - share, 0)
        twin = self._pairing.loss.twins[name].name
        readers = self._reading(twin)
        yield readers if readers and twin in self._pairing.unrounded else own | readers, min(share, 1)

    def _reading(self, twin: str) -> set[PairedRegions]:
        """Return the units that read a tensor. One that only moves it rounds it again, so its readers count too."""
        found = set(self._pairing.readers[twin])
        for unit in self._pairing.readers[twin]:
            if unit.is_exact:
                found.update(*(self._reading(name) for region in unit.wide for name in region.outputs))
        return found


def size(units: frozenset[PairedRegions]) -> float:
    """Return the number of layers, of which those with next to no arithmetic count less."""
    return sum(EXACT_LAYER_WEIGHT if unit.is_exact else 1 for unit in units)


def _without(gains: Gains, taken: frozenset[PairedRegions]) -> Gains:
    """Return the gains that remain once these units are in float, by the units that each still needs."""
    rest = defaultdict[frozenset[PairedRegions], float](float)
    for units, gain in gains.items():
        if gain and units - taken:
            rest[units - taken] += gain
    return rest
