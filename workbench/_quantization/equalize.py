"""Cross-layer equalization: evens out the channels of two convolutions in a row, so that one scale suits them all.

A channel of the first is divided by a factor, and the second's weights for it are multiplied by that factor. The float
model's outputs stay the same.
"""

from collections.abc import Iterator

import numpy as np
from onnx import NodeProto

from .._model import ops
from .._model.graph import Graph
from .._model.load import load_graph
from .fold import folded

# Equalizing one pair of layers disturbs the next. The factors of a chain of three settle within this many rounds.
EQUALIZING_ROUNDS = 8

# For these, f(s * x) = s * f(x) for each channel and any positive s.
SCALE_FREE = ("Relu", "LeakyRelu", "PRelu", "MaxPool", "AveragePool", "GlobalAveragePool", "Identity")


def equalized(original: Graph) -> Graph | None:
    """Return the float model with its pairs of convolutions equalized, or None if it has no such pair."""
    model = folded(original)
    graph = load_graph(model)
    if not (pairs := list(_pairs(graph))):
        return None
    names = {name for pair in pairs for conv in pair for name in conv.input[1:] if name}
    weights = {name: graph.initializers[name].astype(np.float64) for name in names}
    for _ in range(EQUALIZING_ROUNDS):
        for first, second in pairs:
            _equalize(first, second, weights)
    for tensor in model.graph.initializer:
        if tensor.name in weights:
            tensor.raw_data = weights[tensor.name].astype(graph.initializers[tensor.name].dtype).tobytes()
    return load_graph(model)


def _pairs(graph: Graph) -> Iterator[tuple[NodeProto, NodeProto]]:
    def owns_weights(node: NodeProto) -> bool:
        own = (name in graph.initializers and len(graph.consumers[name]) == 1 for name in node.input[1:] if name)
        return node.op_type == "Conv" and all(own)

    for first in filter(owns_weights, graph.nodes):
        name = first.output[0]
        while len(readers := graph.consumers[name]) == 1 and name not in graph.outputs and readers[0].input[0] == name:
            if owns_weights(readers[0]):
                yield first, readers[0]
            if readers[0].op_type not in SCALE_FREE:
                break
            name = readers[0].output[0]


def _equalize(first: NodeProto, second: NodeProto, weights: dict[str, np.ndarray]) -> None:
    """Give each channel the same largest weight in both convolutions, in place."""
    writing, reading, groups = weights[first.input[1]], weights[second.input[1]], ops.attribute(second, "group", 1)
    writing = writing.reshape(len(writing), -1)
    reading = reading.reshape(groups, len(reading) // groups, reading.shape[1], -1)
    written, read = np.abs(writing).max(1), np.abs(reading).max((1, 3)).ravel()
    factors = np.sqrt(np.divide(written, read, out=np.ones_like(read), where=(written > 0) & (read > 0)))
    writing /= factors[:, None]
    reading *= factors.reshape(groups, 1, -1, 1)
    for bias in filter(None, first.input[2:]):
        weights[bias] /= factors
