"""Adds taps to a model whose golden values are not at hand."""

from collections.abc import Sequence

from .._core.values import Values
from .._inputs.random_inputs import seeded_feed
from .._model.graph import Graph
from .._model.program import Program
from .._model.taps import tapped
from .._model.types import type_of
from .interpreter import Interpreter
from .unknown_nodes import past_unknown_nodes


def with_inferred_taps(graph: Graph, names: Sequence[str], feed: Values | None) -> Program:
    """Return the program with these taps. A run on the CPU finds the types and ranks that ONNX cannot infer."""
    types = dict(graph.types)
    if untyped := set(names).difference(types, graph.outputs, graph.after_unknown):
        cpu, feed = Interpreter(graph), seeded_feed(graph) if feed is None else feed
        values = cpu.run(graph.nodes, feed, untyped, past_unknown_nodes(cpu))
        types |= {name: type_of(value) for name, value in values.items()}
    return tapped(graph, names, types)
