"""Adds taps to a model whose golden values are not at hand."""

from collections.abc import Sequence

from .._core.values import Values
from .._inputs.random_inputs import seeded_feed
from .._model.graph import Graph
from .._model.program import Program
from .._model.taps import tapped
from .._model.types import inferred_types, type_of
from .interpreter import Interpreter


def with_inferred_taps(graph: Graph, names: Sequence[str], feed: Values | None) -> Program:
    """Return the program with these taps. A run on the CPU finds the types and ranks that ONNX cannot infer."""
    types = inferred_types(graph.program)
    if unknown := [name for name in names if name not in types and name not in graph.outputs]:
        values = Interpreter(graph).run(graph.nodes, seeded_feed(graph) if feed is None else feed, unknown)
        types |= {name: type_of(value) for name, value in values.items()}
    return tapped(graph, names, types)
