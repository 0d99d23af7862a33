"""Brings a float model into the form in which a vendor's tool quantizes it."""

from collections.abc import Container

from onnx import NodeProto, shape_inference, version_converter

from ..._core.errors import WorkbenchError
from ..._golden.interpreter import Interpreter
from ..._model.graph import Graph
from ..._model.load import graph_of
from ..._model.program import Program
from ..._model.subgraph import rebuilt
from ..._model.toposort import put_in_order
from ..fold import fold_into_conv, is_foldable

# The first opsets with a scale for each channel, and with 16-bit integers or scales by block.
OPSET, NEWER_OPSET = 13, 21


def with_folded_norms(cpu: Interpreter, logged: Container[str]) -> Graph:
    """Fold each batch normalization into its convolution, unless the log shows that the tool kept it."""
    graph, weights = cpu.graph, dict(cpu.graph.initializers)
    norms = [node for node in graph.nodes if is_foldable(graph, node) and node.input[0] not in logged]
    if not norms:
        return graph
    nodes = {node.name: NodeProto.FromString(node.SerializeToString()) for node in graph.nodes}
    for norm in norms:
        weights |= fold_into_conv(cpu, nodes[graph.producer[norm.input[0]].name], nodes.pop(norm.name))
    return rebuilt(graph, list(nodes.values()), weights)


def with_opset(graph: Graph, opset: int) -> Graph:
    """Return the graph in this opset, unless it has a later one."""
    if all(found.version >= opset for found in graph.program.skeleton.opset_import if found.domain in ("", "ai.onnx")):
        return graph
    model = graph.program.with_weights_as_inputs()  # the converter would copy them several times
    model.ir_version = max(model.ir_version, 10 if opset > OPSET else 7)
    try:
        model = version_converter.convert_version(model, opset)
    except (RuntimeError, ValueError, version_converter.ConvertError, shape_inference.InferenceError) as error:
        raise WorkbenchError(
            f"The device quantized {graph.name}, and judging that needs opset {opset}, to which ONNX cannot upgrade "
            f"it: {error}. Export it with that opset."
        ) from error
    model.graph.ClearField("input")
    model.graph.input.extend(graph.inputs.values())
    put_in_order(model.graph, {*graph.inputs, *graph.program.weights, *(t.name for t in model.graph.initializer)})
    return graph_of(Program(model, graph.program.weights), graph.name)
