"""Orders the layers of a quantized or float16 model by what keeping them in float gains at the outputs."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice

from ..._accuracy.layer_costs import LayerCosts, by_cost
from ..._core.values import Values
from ..._model import op_traits
from .mixed_precision import Unit
from .pairing import Pairing

LARGEST_COST = 1e30  # stands for NaN or Inf, so that costs can be added


class Ranking:
    """The ranking on some `feeds`, with the units of `start` in float already.

    A layer's cost has two parts. That of its weights goes when the layer is in float. That of rounding its output goes
    only when the layers that read the output are in float too.
    """

    def __init__(self, pairing: Pairing, start: frozenset[Unit], feeds: Sequence[Values]) -> None:
        self._pairing, self._start = pairing, start
        self._unit = {unit.narrow: unit for unit in pairing.mixer.units}
        self._readers = defaultdict[str, list[Unit]](list)
        for unit in pairing.mixer.units:
            for name in unit.narrow.inputs:
                self._readers[pairing.loss.twins[name].name].append(unit)
        self._found: list[tuple[int, float]] = []
        self._rest = self._by_cost(feeds)

    def moves(self, count: int) -> list[frozenset[Unit]]:
        """Return sets of units to put in float one after another, from the `count` costliest layers.

        Each is the one that gains most for each unit that it adds. If `count` takes in all layers, so do the sets.
        """
        self._found += islice(self._rest, max(count - len(self._found), 0))
        gains = defaultdict[frozenset[Unit], float](float)
        for position, cost in self._found[:count]:
            for units, share in self._parts(position):
                gains[self._pairing.grouped(units) - self._start] += min(cost, LARGEST_COST) * share
        moves, rest = list[frozenset[Unit]](), _without(gains, frozenset())
        while rest:
            moves.append(max(rest, key=lambda move: sum(x for part, x in rest.items() if part <= move) / len(move)))
            rest = _without(rest, moves[-1])
        if count >= len(self._pairing.loss.pairs):
            taken = self._start.union(*moves)
            moves += [frozenset([unit]) for unit in self._pairing.mixer.units if unit not in taken]
        return moves

    def _by_cost(self, feeds: Sequence[Values]) -> Iterator[tuple[int, float]]:
        pairing = self._pairing
        cpu = pairing.cpu.on(pairing.mixed(self._start))
        kept = {name for unit in self._start for name in unit.narrow.outputs}
        names = [name for _, name, _ in pairing.loss.pairs if name in cpu.graph.producer and name not in kept]
        runs = ((cpu.run(cpu.graph.nodes, feed, names), pairing.loss.floats(feed)) for feed in feeds)
        yield from by_cost([LayerCosts(pairing.original, golden, floats) for golden, floats in runs])

    def _parts(self, position: int) -> Iterator[tuple[set[Unit], float]]:
        """Yield the units that take away each part of a layer's cost, with that part's share."""
        region, name, _ = self._pairing.loss.pairs[position]
        own, loss = {self._unit[region]} if region in self._unit else set(), self._pairing.losses.get(name)
        share = loss.rounding / loss.local.error_energy if loss and loss.local.error_energy else math.nan
        if math.isnan(share):
            share = 0.0 if region.has(op_traits.COMPUTE_BOUND) else 0.5
        yield own, max(1 - share, 0)
        yield own | self._reading(self._pairing.loss.twins[name].name), min(share, 1)

    def _reading(self, twin: str) -> set[Unit]:
        """Return the units that read a tensor. One that only moves it rounds it again, so its readers count too."""
        found = set(self._readers[twin])
        for unit in self._readers[twin]:
            if all(node.op_type in op_traits.EXACT for region in unit.wide for node in region.nodes):
                found.update(*(self._reading(name) for region in unit.wide for name in region.outputs))
        return found


def _without(gains: dict[frozenset[Unit], float], taken: frozenset[Unit]) -> dict[frozenset[Unit], float]:
    """Return the gains that remain once these units are in float, by the units that each still needs."""
    rest = defaultdict[frozenset[Unit], float](float)
    for units, gain in gains.items():
        if gain and units - taken:
            rest[units - taken] += gain
    return rest
