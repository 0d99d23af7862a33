"""The chain of exports and conversions that led to a model."""

from collections.abc import Iterator, Sequence

import numpy as np

from .._core.values import Values
from .._golden.interpreter import Interpreter
from .._model.graph import Graph
from .ancestor import Ancestor
from .link import Link, keeps_codes
from .model import SourceModel


class Lineage:
    """The `ancestors` of the model that `cpu` runs, oldest first. The first sample pairs their inputs and outputs."""

    def __init__(self, cpu: Interpreter, ancestors: Sequence[Ancestor | Graph]) -> None:
        names = [cpu.graph.name, *(one.name for one in ancestors if isinstance(one, Graph))]

        def made(at: int, graph: Graph) -> SourceModel:
            unnamed = f"golden[{at}]" if len(ancestors) > 1 else "the original"
            return SourceModel(_interpreter(cpu, graph), graph.name if names.count(graph.name) == 1 else unnamed)

        self._cpu, self.links = cpu, list[Link]()  # the newest step comes first
        self._ancestors = [made(at, one) if isinstance(one, Graph) else one for at, one in enumerate(ancestors)]
        self.label = self._ancestors[0].label
        self.ends_quantized = not keeps_codes(cpu, self._ancestors[-1])

    def outputs(self, values: Values) -> dict[str, np.ndarray]:
        """Return the oldest ancestor's outputs as the model has them. `values` has the model's inputs and outputs."""
        self.links = self.links or list(self._linked(values))
        *_, (oldest, feed) = self.feeds(values)
        given = oldest.ancestor.outputs(oldest.feed(feed))
        for link in reversed(self.links):
            given = link.as_own(given, values if link is self.links[0] else {})
        return given

    def feeds(self, feed: Values) -> Iterator[tuple[Link, Values]]:
        """Yield each step, with the inputs of the model that it made."""
        feed = {name: feed[name] for name in self._cpu.graph.inputs}
        for link in self.links:
            yield link, feed
            feed = link.feed(feed)

    def _linked(self, values: Values) -> Iterator[Link]:
        cpu, label = self._cpu, self._cpu.graph.name
        for ancestor in reversed(self._ancestors):
            yield (link := Link.of(cpu, label, ancestor, values))
            if isinstance(ancestor, SourceModel) and ancestor is not self._ancestors[0]:
                cpu, label, feed = ancestor.cpu, ancestor.label, link.feed(values)
                values = {**feed, **ancestor.outputs(feed)}


def _interpreter(cpu: Interpreter, graph: Graph) -> Interpreter:
    """Return an interpreter for the graph, which shares the sessions of `cpu` if its operators mean the same."""
    own, theirs = cpu.graph.program.skeleton, graph.program.skeleton
    is_plain = not (theirs.functions or graph.containers or cpu.graph.containers or graph.program.format.has_twin)
    is_same = is_plain and all(opset in own.opset_import for opset in theirs.opset_import)
    return cpu.on(graph) if is_same and not cpu.graph.program.format.has_twin else Interpreter(graph)
