"""Tells from the graph which tensors can hold an attention mask."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
from onnx import NodeProto, numpy_helper

from .._core.thresholds import MASK
from .._core.values import Value, joined
from . import op_traits, ops
from .graph import Graph

PASSING = op_traits.NO_ACCUMULATION | op_traits.QUANTIZERS
# The other inputs of these operators are indices, sizes or limits, and never become values of the output.
FIRST_INPUT_ONLY = (op_traits.MOVEMENT | op_traits.QUANTIZERS | {"Clip"}) - {"Where", "Concat", "SequenceConstruct"}
READERS = ("Softmax", "LogSoftmax", "Attention", "MultiHeadAttention")


def can_hold_mask(graph: Graph, constant: Callable[[str], Value], name: str) -> bool:
    """Tell whether a mask can reach the tensor: from a huge constant, or from an input on its way to a Softmax.

    A mask goes through elementwise layers and moves only. Very negative results of products and sums are data.
    """
    for source in _reached(name, lambda tensor: _passed_on(graph, tensor)):
        if source in graph.constants:
            if _is_huge(joined(constant(source))):
                return True
        elif source in graph.inputs:
            later = _reached(name, lambda tensor: _passed_to(graph, tensor))
            if any(node.op_type in READERS for tensor in later for node in graph.consumers[tensor]):
                return True
        elif _may_make_mask(graph, graph.producer[source], source):
            return True
    return False


def _reached(start: str, neighbours: Callable[[str], Iterable[str]]) -> Iterator[str]:
    seen, pending = {"", start}, [start]
    while pending:
        yield (name := pending.pop())
        pending += (found := [other for other in neighbours(name) if other not in seen])
        seen.update(found)


def _passed_on(graph: Graph, name: str) -> list[str]:
    node = graph.producer.get(name)
    if node is None or name in graph.constants or node.op_type not in PASSING:
        return []
    if node.op_type == "Pad":
        return [node.input[0], *node.input[2:3]]
    return node.input[: 1 if node.op_type in FIRST_INPUT_ONLY else None]


def _passed_to(graph: Graph, name: str) -> list[str]:
    return [output for node in graph.consumers[name] if node.op_type in PASSING for output in node.output]


def _may_make_mask(graph: Graph, node: NodeProto, output: str) -> bool:
    """Tell whether the node fills its output with a huge value, takes log(0), or has a body that may do either."""
    if node.op_type == "Attention" and output in node.output[3:]:  # the scores, to which it adds its own mask
        return True
    if node.op_type == "ConstantOfShape" and (fill := ops.attribute(node, "value")):
        return _is_huge(numpy_helper.to_array(fill))
    return node.op_type in ("Log", "LogSoftmax") or not graph.is_plain(node)


def _is_huge(x: np.ndarray) -> bool:
    return x.dtype.kind not in "OUSc" and bool((abs(x.astype(np.float32, copy=False)) > -MASK).any())
