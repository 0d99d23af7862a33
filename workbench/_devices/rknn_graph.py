"""Finds a model's layers in the graph that Rockchip's toolkit rewrote it into. Its settings take only those names."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from onnx import ModelProto, NodeProto

from .._core.errors import WorkbenchError, listing
from .._io.array_files import decoding, read_bytes
from .._io.paths import PathLike, as_path
from .._model import op_traits
from .._model.graph import Graph

# What the toolkit adds to the name of a node that it replaces.
ADDITION = re.compile(r"(#\d+|_2[a-z]+\d*|_tile\d+\w*)$")
CONVERSION = "exDataConvert"
MOVES = ("Reshape", "Transpose", CONVERSION)
FOLDED = ("Add", "Sub", "Mul", "Div", "BatchNormalization")  # into the product before them, if they have constants


def names_in_file(graph: Graph, nodes: Collection[str], path: PathLike, is_quantized: bool) -> list[str]:
    """Return the toolkit's tensors for these nodes, from the `.model` file that hybrid quantization writes first.

    In a quantized model they include the reshapes between those nodes, which would round to 8 bits again.
    """
    path = as_path(path)
    path = path.with_name(path.name.replace(".quantization.cfg", ".model"))
    with decoding(path, "graph of Rockchip's toolkit", "Pass the .model file of hybrid_quantization_step1"):
        rewritten = list(ModelProto.FromString(read_bytes(path)).graph.node)
    made = _by_source(graph, rewritten)
    wanted = [node for node in graph.nodes if node.name in nodes and node.output[0] not in graph.constants]
    computing = (node for node in wanted if node.name in made or node.op_type not in (*op_traits.RESHAPES, *MOVES))
    hosts = {node.name: _host(graph, node, made) for node in computing}
    if lost := [name for name, host in hosts.items() if host is None]:
        raise WorkbenchError(f"{path} has no node for {listing(lost, 3)}. Pass the file that was made from this model.")
    chosen = {name for host in hosts.values() for node in made[str(host)] for name in node.output}
    chosen |= _moves_between(rewritten, chosen, graph) if is_quantized else set()
    names = [name for node in rewritten if node.op_type != CONVERSION for name in node.output if name in chosen]
    outputs = {} if is_quantized else {f"{name}_int8": name for name in graph.outputs}
    return [outputs.get(name, name) for name in names]


def is_folded(graph: Graph, node: NodeProto) -> bool:
    """Tell whether the node only scales or shifts the output of a product, so that it becomes a part of that."""
    variables = [name for name in graph.reads[node.name] if name not in graph.constants]
    if node.op_type not in FOLDED or len(variables) != 1 or not (source := graph.producer.get(variables[0])):
        return False
    is_alone = len(graph.consumers[variables[0]]) == 1 and variables[0] not in graph.outputs
    return is_alone and (source.op_type in op_traits.CONTRACTIONS or is_folded(graph, source))


def _by_source(graph: Graph, rewritten: Sequence[NodeProto]) -> dict[str, list[NodeProto]]:
    """Group the toolkit's nodes by the nodes whose names or outputs they have. An unnamed one goes by its output."""
    sources = {node.output[0]: node.name for node in graph.nodes} | {node.name: node.name for node in graph.nodes}
    made = defaultdict(list)
    for node in rewritten:
        name = node.name
        while name not in sources and ADDITION.search(name):
            name = ADDITION.sub("", name)
        if name in sources:
            made[sources[name]].append(node)
        if node.op_type not in MOVES:
            for output in graph.producer.keys() & {output.removesuffix("_int8") for output in node.output}:
                made[graph.producer[output].name].append(node)
    return dict(made)


def _host(graph: Graph, node: NodeProto, made: Collection[str]) -> str | None:
    """Return the node itself, or the one that it was fused into: a product before it, or the last one of a pattern."""
    while node.name not in made and is_folded(graph, node):
        node = next(graph.producer[name] for name in node.input if name and name not in graph.constants)
    return next((later.name for later in _from(graph, node) if later.name in made), None)


def _from(graph: Graph, start: NodeProto) -> Iterator[NodeProto]:
    """Yield the node, and those that depend on it, in order. A product with weights is never fused into a later one."""
    yield start
    has_weights = start.op_type in op_traits.CONTRACTIONS and start.input[-1] in graph.constants
    reached = set() if has_weights else set(start.output)
    for node in graph.nodes[graph.position[start.name] + 1 :]:
        if not reached.isdisjoint(node.input):
            yield node
            reached.update(node.output)


def _moves_between(rewritten: Sequence[NodeProto], chosen: set[str], graph: Graph) -> set[str]:
    """Return the outputs of moves that lead from one chosen node to another, or to an end of the model."""
    moves = [node for node in rewritten if node.op_type in MOVES and node.input and node.output]
    read = {name for node in rewritten if not chosen.isdisjoint(node.output) for name in node.input}
    after, before = chosen | graph.inputs.keys(), read | set(graph.outputs)
    for node in moves:
        after.update(node.output if node.input[0] in after else ())
    for node in reversed(moves):
        before.update(node.input[:1] if node.output[0] in before else ())
    return after & before
