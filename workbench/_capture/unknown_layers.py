"""Computes the golden values again from what the device gave for the nodes that the CPU cannot compute."""

from collections.abc import Sequence

import numpy as np

from .._core.values import Values, is_float, joined, same_bits
from .._golden.interpreter import Interpreter
from .._golden.unknown_nodes import past_unknown_nodes, uncomputable
from .._logs.read import cast_to_model_types
from .._model.layers import Layer, outputs_of


def with_device_values(cpu: Interpreter, layers: Sequence[Layer], golden: Values, logged: Values) -> Values:
    """Return the golden values with the device's in place of the guesses, and with all that follows from those."""
    graph = cpu.graph
    if not graph.unknown:
        return golden
    held = logged.keys() & golden.keys()
    given = {name: logged[name] for name in uncomputable(graph, held) if name in held}
    # A guess has the right type only if the model declares it. But float64 is what NumPy makes of any float.
    doubles = {name for name, x in given.items() if joined(x).dtype == np.float64}
    typed = (n for n in given if n in graph.types or (n in doubles and is_float(joined(golden[n]).dtype)))
    given |= cast_to_model_types(graph, {name: given[name] for name in typed}, golden)
    if all(same_bits(value, golden[name]) for name, value in given.items()):
        return golden
    later = [layer for layer in layers if not graph.after_unknown.isdisjoint(layer.outputs)]
    nodes, names = graph.in_order(node for layer in later for node in layer.nodes), outputs_of(later)
    start = {name: golden[name] for name in golden.keys() - set(names)}
    return {**golden, **cpu.run(nodes, start, names, past_unknown_nodes(cpu, given), log=True)}
