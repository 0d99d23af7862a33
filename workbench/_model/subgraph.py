"""Makes new programs out of a graph's nodes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from onnx import ModelProto, NodeProto, ValueInfoProto, helper, numpy_helper

from .._core.values import Values
from . import ops
from .graph import Graph
from .load import graph_of
from .program import Program
from .toposort import put_in_order
from .types import type_of
from .weights import is_weight


def part(graph: Graph, feed: Values, outputs: Values, label: str, sized: bool = True) -> Program:
    """Return the program that computes the tensors of `outputs` from those of `feed`. The values give the types."""
    inputs, results = (
        [helper.make_value_info(name, graph.containers.get(name) or type_of(x, exact)) for name, x in values.items()]
        for values, exact in ((feed, sized), (outputs, False))
    )
    declared = {v.name: v for v in graph.program.skeleton.graph.output if not v.type.HasField("tensor_type")}
    results = [declared.get(info.name, info) for info in results]  # a value does not tell a map from a tensor
    program = assembled([graph], graph.nodes, graph.initializers, inputs, results, label)
    return replace(program, format=graph.program.format)


def rebuilt(graph: Graph, nodes: Sequence[NodeProto], constants: Mapping[str, np.ndarray]) -> Graph:
    """Return the graph with these nodes and constants between its own inputs and outputs."""
    ends = graph.inputs.values(), graph.program.skeleton.graph.output
    return graph_of(assembled([graph], nodes, constants, *ends, graph.program.label), graph.name)


def assembled(
    origins: Sequence[Graph],
    nodes: Sequence[NodeProto],
    constants: Mapping[str, np.ndarray],
    inputs: Iterable[ValueInfoProto],
    outputs: Iterable[ValueInfoProto],
    label: str,
) -> Program:
    """Return a program of the nodes that `outputs` need. If two nodes write one tensor, the later one is used."""
    sources = [origin.program.skeleton for origin in origins]
    opsets = {opset.domain: opset for source in reversed(sources) for opset in source.opset_import}
    functions = {(f.domain, f.name, f.overload): f for source in sources for f in source.functions}
    model = ModelProto(ir_version=max(4, *(source.ir_version for source in sources)))
    model.opset_import.extend(opsets.values())
    model.functions.extend(functions.values())
    model.graph.name = sources[0].graph.name or "model"
    model.graph.input.extend(inputs)
    model.graph.output.extend(outputs)
    writer = {name: index for index, node in enumerate(nodes) for name in node.output}
    given = {info.name for info in model.graph.input}
    seen, needed, weights = set(given), set[int](), {}
    pending = [info.name for info in model.graph.output]
    while pending:
        if (name := pending.pop()) in seen:
            continue
        seen.add(name)
        if name in writer:
            needed.add(writer[name])
            pending += ops.reads(nodes[writer[name]])
        elif is_weight(constants[name]):
            weights[name] = constants[name]
        else:
            model.graph.initializer.append(numpy_helper.from_array(constants[name], name))
    for index in sorted(needed):
        model.graph.node.append(nodes[index])
        own = model.graph.node[-1].output
        own[:] = [
            name if not name or (writer[name] == index and name not in given) else f"{name}/unused" for name in own
        ]
    put_in_order(model.graph, seen - writer.keys() | given)
    return Program(model, weights, label)
