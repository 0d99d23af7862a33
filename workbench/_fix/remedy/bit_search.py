"""Orders the 4-bit weights of a model by what 8 bits gain at the outputs, for each byte that they add."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ..._accuracy.layer_costs import LayerCosts
from ..._core.values import Values, joined
from ..._golden.interpreter import Interpreter
from ..._inputs.dataset import InputSample
from ..._model.graph import Graph
from ..._model.regions import Region
from ..._model.types import dimensions
from .eight_bits import FourBitWeight, weights_of, with_8_bits
from .pairing import Pairing

# Each weight takes a run of the float model on each of this many samples. Of a text, only the first tokens are used.
RANKING_SAMPLES, RANKING_TOKENS = 6, 64


class BitRanking:
    """A weight gains the cost of its layers' error alone in the float model, less what 8 bits leave of that."""

    def __init__(self, pairing: Pairing) -> None:
        self._pairing, self._gains = pairing, dict.fromkeys(weights_of(pairing), 0.0)
        self._wide = pairing.cpu.on(with_8_bits(pairing.cpu.graph, self._gains))
        self.samples = 0  # those that were measured for all weights

    def measure(self, samples: Sequence[InputSample], advance: Callable[[], None]) -> None:
        """Measure the gains, unless that is done."""
        for item in samples[self.samples : RANKING_SAMPLES]:
            floats = self._pairing.loss.floats(shortened(self._pairing.cpu.graph, item.feed))
            costs = LayerCosts(self._pairing.original, floats, (), lambda at: [])
            for weight in self._gains:
                self._gains[weight] += sum(self._gain(costs, floats, *pair) for pair in self._readers(weight))
                advance()
            self.samples += 1

    def within(self, room: float) -> list[FourBitWeight]:
        """Return the weights that gain, best first, without those that do not fit in `room` bytes."""
        chosen = []
        for weight in sorted(self._gains, key=lambda weight: -self._gains[weight] / weight.growth):
            if self._gains[weight] > 0 and weight.growth <= room:
                chosen.append(weight)
                room -= weight.growth
        return chosen

    def _readers(self, weight: FourBitWeight) -> Iterator[tuple[Region, str]]:
        graph = self._pairing.cpu.graph
        nodes = {node.name for node in weight.readers}
        nodes |= {
            node.name
            for node in graph.consumers[weight.readers[0].output[0]]
            if weight.readers[0].output[0] in graph.constants
        }
        return (
            (region, name) for region, name, _ in self._pairing.loss.pairs if nodes & {n.name for n in region.nodes}
        )

    def _gain(self, costs: LayerCosts, floats: Values, region: Region, name: str) -> float:
        loss = self._pairing.loss
        inputs, twin = (
            {source: loss.rounded(source, self._pairing.golden, floats) for source in region.inputs},
            loss.twins[name].name,
        )

        def output(cpu: Interpreter) -> np.ndarray:
            nodes = [
                cpu.graph.nodes[cpu.graph.position[node.name]]
                for node in region.nodes
                if node.name in cpu.graph.position
            ]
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
