"""Cross-layer equalization: evens out the channels of two convolutions in a row, so that one scale suits them all.

A channel of the first is divided by a factor, and the second's weights for it are multiplied by that factor. The float
model's outputs stay the same.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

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
# Vendors' tools equalize through these too. All operands of an Add then have the same factors.
ALSO_SCALE_FREE = ("Add", "Pad", "Resize", "ReduceMean", "Flatten", "Reshape")


@dataclass(frozen=True, eq=False)
class ChannelGroup:
    """Tensors whose channels can have any factors, if the products that write them and those that read them agree."""

    tensors: frozenset[str]
    writers: tuple[NodeProto, ...]
    readers: tuple[NodeProto, ...]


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


def channel_groups(graph: Graph) -> Iterator[ChannelGroup]:
    """Yield the groups of the graph, in the order of their first writers."""
    seen: set[str] = set()
    for name in (node.output[0] for node in graph.nodes if _owns_weights(graph, node)):
        tensors, pending, is_closed = set[str](), [] if name in seen else [name], name not in seen
        while pending:
            tensors.add(tensor := pending.pop())
            is_closed &= tensor in graph.producer and tensor not in graph.outputs and tensor not in graph.constants
            for node in filter(None, (graph.producer.get(tensor), *graph.consumers[tensor])):
                linked = (*node.input[: 1 + (node.op_type == "Add")], node.output[0])
                if node.op_type in (*SCALE_FREE, *ALSO_SCALE_FREE) and tensor in linked:
                    pending += [other for other in linked if other not in tensors]
                else:
                    is_closed &= _owns_weights(graph, node)
        seen |= tensors
        if is_closed:
            writers = graph.in_order(graph.producer[name] for name in tensors)
            readers = graph.in_order(node for name in tensors for node in graph.consumers[name])
            ends = (tuple(node for node in nodes if _owns_weights(graph, node)) for nodes in (writers, readers))
            yield ChannelGroup(frozenset(tensors), *ends)


def rescale(
    writers: Sequence[NodeProto], readers: Sequence[NodeProto], gains: np.ndarray, weights: dict[str, np.ndarray]
) -> None:
    """Multiply the channels between these products by the gains, and change the readers to undo that, in place."""
    for node in writers:
        _by_output(node, weights)[...] *= gains.reshape(-1, *[1] * (weights[node.input[1]].ndim - 1))
        for bias in filter(None, node.input[2:]):
            weights[bias] = (weights[bias] * gains).astype(weights[bias].dtype)
    for node in readers:
        reading, groups = _by_output(node, weights), ops.attribute(node, "group", 1)
        by_input = np.repeat(gains.reshape(groups, -1), len(reading) // groups, 0)
        reading /= by_input.reshape(*by_input.shape, *[1] * (reading.ndim - 2))


def _by_output(node: NodeProto, weights: dict[str, np.ndarray]) -> np.ndarray:
    """Return a view of the weights that has the output channels first, and then the input channels."""
    values = weights[node.input[1]]
    return values.T if node.op_type == "Gemm" and not ops.attribute(node, "transB") else values


def _owns_weights(graph: Graph, node: NodeProto) -> bool:
    own = (name in graph.initializers and len(graph.consumers[name]) == 1 for name in node.input[1:] if name)
    return node.op_type in ("Conv", "Gemm") and not ops.attribute(node, "transA") and all(own)


def _pairs(graph: Graph) -> Iterator[tuple[NodeProto, NodeProto]]:
    def owns_weights(node: NodeProto) -> bool:
        return node.op_type == "Conv" and _owns_weights(graph, node)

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
    rescale([first], [second], 1 / factors, weights)
