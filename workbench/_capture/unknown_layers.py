"""Carries the golden run past the operators that the CPU cannot compute, such as TFLite's custom ones."""

from collections.abc import Sequence

from .._core.errors import ignoring_errors
from .._core.values import Values
from .._golden.interpreter import Interpreter
from .._logs.read import cast_to_model_types
from .._model.layers import Layer, outputs_of
from .._model.tags import UNKNOWN, tag


def with_device_values(cpu: Interpreter, layers: Sequence[Layer], golden: Values, logged: Values) -> Values:
    """Return the golden values, computed again from what the device gave for those operators."""
    graph = cpu.graph
    if not graph.program.format.has_twin:
        return golden
    inner = {layer: (found for node in layer.nodes for found in graph.unfold(node)) for layer in layers}
    unknown = outputs_of(layer for layer in layers if any(tag(node, UNKNOWN) for node in inner[layer]))
    if not (given := cast_to_model_types(graph, {name: logged[name] for name in unknown if name in logged}, golden)):
        return golden
    changed, later = set(given), []
    for layer in layers:
        if not changed.isdisjoint(layer.inputs):
            changed.update(layer.outputs)
            later.append(layer)
    with ignoring_errors("The CPU cannot go on from the device's values of an unknown operator"):
        nodes, known = [node for layer in later for node in layer.nodes], {**golden, **given}
        start = {name: value for name, value in known.items() if name in given or name not in changed}
        return {**known, **cpu.run(nodes, start, outputs_of(later), log=True), **given}
    return golden
