"""Reads the attributes, subgraphs and inputs of a node."""

from collections.abc import Iterator
from typing import Any

from onnx import GraphProto, NodeProto, helper


def attribute(node: NodeProto, name: str, default: Any = None) -> Any:
    """Return the value of the node's attribute, or `default` if it is not set."""
    return next((helper.get_attribute_value(found) for found in node.attribute if found.name == name), default)


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    """Yield the graphs in the node's attributes."""
    for found in node.attribute:
        if found.HasField("g"):
            yield found.g
        yield from found.graphs


def reads(node: NodeProto) -> list[str]:
    """Return the names of the node's inputs, then those of the outer tensors that its subgraphs use."""
    names = list(node.input)
    for body in subgraphs(node):
        own = {v.name for v in body.input} | {t.name for t in body.initializer}
        own |= {name for inner in body.node for name in inner.output}
        used = [name for inner in body.node for name in reads(inner)] + [v.name for v in body.output]
        names += [name for name in used if name not in own]
    return [name for name in dict.fromkeys(names) if name]
