"""Makes layer outputs into graph outputs."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

import numpy as np
from onnx import GraphProto, TypeProto, ValueInfoProto, helper

from .._core.values import Values
from . import ops
from .graph import Graph
from .program import Program
from .types import type_of

GIVEN = "/given"


def can_tap(graph: Graph, name: str, kind: TypeProto) -> bool:
    """Tell whether the value can be tapped. Sequences and optionals cannot, because some runtimes refuse that."""
    return kind.WhichOneof("value") in ("tensor_type", None) and name not in graph.containers


def tapped(graph: Graph, names: Iterable[str], types: Mapping[str, TypeProto]) -> Program:
    """Return the program with these tensors added to its outputs. Those that `types` lacks get no type."""
    model = graph.program.copy_skeleton()
    taps = [n for n in names if n not in graph.outputs and can_tap(graph, n, types.get(n, TypeProto()))]
    model.graph.output.extend(ValueInfoProto(name=name, type=types.get(name)) for name in taps)
    return replace(graph.program, skeleton=model, label="with taps") if taps else graph.program


def tapped_like(graph: Graph, names: Collection[str], values: Values) -> Program:
    """Return the program with these taps, whose types are taken from `values`, unless those may be guesses."""
    types = {name: type_of(values[name]) for name in names if name not in graph.after_unknown}
    return tapped(graph, names, graph.types | types if graph.unknown else types)


def cut(graph: Graph, types: Mapping[str, TypeProto]) -> Program:
    """Return the program cut at these tensors.

    Each becomes an output under its own name. Its readers get a new input instead, whose name has the suffix `GIVEN`.
    """
    model = graph.program.copy_skeleton()
    fed = {name: name + GIVEN for name in types if graph.consumers[name]}
    redirect(model.graph, fed)
    model.graph.ClearField("output")
    model.graph.ClearField("value_info")
    model.graph.output.extend(helper.make_value_info(name, kind) for name, kind in types.items())
    model.graph.input.extend(helper.make_value_info(given, types[name]) for name, given in fed.items())
    return replace(graph.program, skeleton=model, label="cut into its layers")


def redirect(body: GraphProto, sources: Mapping[str, str]) -> None:
    """Make the nodes, and those in their subgraphs, read `sources[name]` instead of `name`, in place."""
    for node in body.node:
        node.input[:] = [sources.get(name, name) for name in node.input]
        for inner in ops.subgraphs(node):
            own = {info.name for info in inner.input} | {tensor.name for tensor in inner.initializer}
            own |= {name for member in inner.node for name in member.output}
            redirect(inner, {name: source for name, source in sources.items() if name not in own})


def with_static_shapes(program: Program, feed: Values) -> Program:
    """Return the program for inputs of exactly these shapes. NPUs take no node that has a symbolic dimension."""
    model = program.copy_skeleton()
    for info in model.graph.input:
        if isinstance(value := feed.get(info.name), np.ndarray):
            info.type.CopyFrom(type_of(value, sized=True))
    declared = {info.name: info.type for info in model.graph.value_info}
    for info in model.graph.output:  # a tap's free dimensions would hide a shape that the runtime cannot infer
        own, stated = info.type.tensor_type.shape, declared.get(info.name, info.type).tensor_type.shape
        if len(own.dim) == len(stated.dim) > 0 and not any(dim.WhichOneof("value") for dim in own.dim):
            own.CopyFrom(stated)
    return replace(program, skeleton=model)
