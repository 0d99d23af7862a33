"""Estimates how long the CPU takes for a layer, so that a search can keep to a budget and still repeat exactly."""

from .._core.values import Values, joined
from . import op_traits
from .graph import Graph
from .layers import Layer

# Work is counted in values written. A call costs as much as this many values, and this many products as much as one.
CALL_WORK, PRODUCTS_PER_VALUE = 40_000, 64


def work_of(graph: Graph, layer: Layer, values: Values) -> int:
    """Return the work of one run of the layer: about its nanoseconds. `values` has its inputs and outputs."""
    output, weights = joined(values[layer.outputs[0]]), 0
    for node in (node for node in layer.core if node.op_type in op_traits.COMPUTE_BOUND and len(node.input) > 1):
        name = node.input[1]
        while name not in values and name not in graph.initializers and graph.producer[name].input:
            name = graph.producer[name].input[0]
        weights += joined(values[name] if name in values else graph.initializers.get(name, output)).size
    channels = output.shape[1 if "Conv" in layer.op and not graph.has_channels_last else -1] if output.ndim > 1 else 1
    products = output.size * weights // max(channels, 1)
    return len(layer.nodes) * (CALL_WORK + output.size) + products // PRODUCTS_PER_VALUE + weights // 4
