"""Finds the normalizations that a model spells out in single operators. Their nodes work only in one precision."""

from collections.abc import Iterator

from onnx import NodeProto

from .._model.graph import Graph

SUMS = ("ReduceMean", "ReduceSum")
SUMS_OF_SQUARES = ("ReduceSumSquare", "ReduceL2")
# The operators between the sum and the division: the epsilon, the root, its inverse and changes of type.
AFTER_SUM = ("Add", "Max", "Clip", "Sqrt", "Pow", "Reciprocal", "Div", "Mul", "Cast", "Identity", "Expand", "Unsqueeze")
COPIES = ("Cast", "Identity")


def norm_groups(graph: Graph) -> Iterator[list[NodeProto]]:
    """Yield the nodes of each RMSNorm, LayerNorm or L2 norm, from the square or the mean to the division."""
    for node in graph.nodes:
        if (squaring := _squaring(graph, node)) is not None and (dividing := _dividing(graph, node)):
            yield [*squaring, node, *dividing]


def _squaring(graph: Graph, total: NodeProto) -> list[NodeProto] | None:
    """Return the nodes that centre and square the input of a sum, or None if it is no sum of squares."""
    if total.op_type in SUMS_OF_SQUARES:
        return []
    square = _source(graph, total) if total.op_type in SUMS else None
    if square is None or square.op_type not in ("Pow", "Mul") or len(_variables(graph, square)) != 1:
        return None
    centre = _source(graph, square)
    mean = graph.producer.get(centre.input[1]) if centre and centre.op_type == "Sub" else None
    return [mean, centre, square] if mean and centre and mean.op_type in SUMS else [square]


def _dividing(graph: Graph, total: NodeProto) -> list[NodeProto]:
    """Return the nodes from a sum to the one that divides the data by it, or [] if none does."""
    chain = [total]
    while len(readers := graph.consumers[chain[-1].output[0]]) == 1 and readers[0].op_type in AFTER_SUM:
        chain.append(readers[0])
        if readers[0].op_type in ("Div", "Mul") and len(_variables(graph, readers[0])) == 2:
            return chain[1:]
    return []


def _source(graph: Graph, node: NodeProto) -> NodeProto | None:
    source = graph.producer.get(node.input[0])
    return _source(graph, source) if source and source.op_type in COPIES else source


def _variables(graph: Graph, node: NodeProto) -> set[str]:
    return set(graph.reads[node.name]) - graph.constants
