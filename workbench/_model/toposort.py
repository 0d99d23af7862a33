"""Gives a graph's nodes unique names, and an order of execution."""

import heapq
from collections import defaultdict

from onnx import GraphProto

from .._core.errors import WorkbenchError, listing
from . import ops


def put_in_order(graph: GraphProto, given: set[str]) -> None:
    """Name and sort the nodes, in place. `given` are the tensors that no node writes."""
    _name_nodes(graph)
    _sort(graph, given)


def _name_nodes(graph: GraphProto) -> None:
    """Give a new name to each node whose name is empty or is used by an earlier node."""
    taken, seen = {node.name for node in graph.node}, {""}
    for index, node in enumerate(graph.node):
        if node.name in seen:
            name = f"{node.name or node.op_type}_{index}"
            while name in taken:
                name += "_"
            node.name = name
            taken.add(name)
        seen.add(node.name)
        for body in ops.subgraphs(node):
            _name_nodes(body)


def _sort(graph: GraphProto, given: set[str]) -> None:
    """Put the nodes in execution order, keeping their present order where possible."""
    nodes = list(graph.node)
    made = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    if twice := [n for i, node in enumerate(nodes) for n in node.output if n and (made[n] != i or n in given)]:
        raise WorkbenchError(f"The model is invalid: two sources write {listing(twice)}. Export it again.")
    needs = [ops.reads(node) for node in nodes]
    used = {v.name for v in graph.output}.union(*needs)
    if missing := sorted(used - given - set(made)):
        raise WorkbenchError(f"The model is invalid: nothing produces {listing(missing)}. Export it again.")
    waiting = [{name for name in names if name in made} for names in needs]
    readers = defaultdict(list)
    for index, names in enumerate(waiting):
        for name in names:
            readers[name].append(index)
    ready, order = [index for index, names in enumerate(waiting) if not names], []
    while ready:
        order.append(heapq.heappop(ready))
        for name in nodes[order[-1]].output:
            for index in readers.pop(name, ()):
                waiting[index].remove(name)
                if not waiting[index]:
                    heapq.heappush(ready, index)
    if stuck := [node.name for node, names in zip(nodes, waiting, strict=True) if names]:
        raise WorkbenchError(f"The model is invalid: a cycle blocks {listing(stuck)}. Export it again.")
    rank = {nodes[index].name: place for place, index in enumerate(order)}
    graph.node.sort(key=lambda node: rank[node.name])
