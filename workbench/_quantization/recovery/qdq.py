"""Writes the recovered quantization into the float model, as QuantizeLinear and DequantizeLinear nodes."""

from collections.abc import Container, Mapping
from dataclasses import replace

import numpy as np
from onnx import GraphProto, NodeProto, helper

from ..._golden.interpreter import Interpreter
from ..._model.graph import Graph, Rounding
from ..._model.quant_params import QuantParams
from ..._model.subgraph import rebuilt
from ..._model.tags import ADDED
from ..._model.taps import redirect
from ..schemes import BIAS_STEPS
from .activations import Activation
from .weights import Rounded, weight_of


def integer_name(graph: Graph, name: str) -> str:
    """Return the name of a tensor's quantized form. It keeps its own, unless it is an input or an output."""
    return f"{name}/quantized" if name in graph.inputs or name in graph.outputs else name


def with_quantizers(
    cpu: Interpreter,
    activations: Mapping[str, Activation],
    weights: Mapping[str, Rounded],
    rounding: Rounding,
    float_biases: Container[str] = (),
) -> Graph:
    """Return the QDQ model. Its nodes keep their names, and `rounding` is given in its tensors' names.

    The nodes in `float_biases` add their bias in float, and not in 32-bit integers.
    """
    graph, writer = cpu.graph, _Writer(dict(cpu.graph.initializers))
    body = GraphProto(node=graph.nodes)
    written = {name: f"{name}/unrounded" for name in activations if name not in graph.inputs}
    read = {name: f"{name}/dequantized" for name in (*activations, *weights) if name not in graph.outputs}
    for name, weight in weights.items():
        writer.constant(name, weight.integers, weight.params)
    for name in graph.inputs.keys() & activations.keys():
        writer.pair(name, integer_name(graph, name), read.get(name, name), activations[name].params)
        if name not in graph.position:  # a finding about the quantized input then has the user's name for it
            writer.nodes[-2].name = name
    for original, node in zip(graph.nodes, body.node, strict=True):
        own = weights.get(found.name) if (found := weight_of(graph, original)) else None
        has_integer_bias = node.name not in float_biases and set(node.input[2:]).isdisjoint(rounding.get(node.name, ()))
        if own and has_integer_bias and not own.params.block and node.input[0] in activations:
            writer.bias(cpu, node, activations[node.input[0]].scale * own.params.scale)
    redirect(body, read)
    for node in body.node:
        outputs = list(node.output)
        node.output[:] = [written.get(name, name) for name in outputs]
        writer.nodes.append(node)
        for name in (name for name in outputs if name in written):
            writer.pair(written[name], integer_name(graph, name), read.get(name, name), activations[name].params)
    renamed = {
        node: {
            (written if name in graph.nodes[graph.position[node]].output else read).get(name, name): step
            for name, step in steps.items()
        }
        for node, steps in rounding.items()
    }
    # The log holds an output once. Its dequantizer is not checked more finely than its integers are.
    for name in activations.keys() & set(graph.outputs):
        renamed[f"{name}/DequantizeLinear"] = {name: np.asarray(activations[name].scale, np.float32)}
    return replace(rebuilt(graph, writer.nodes, writer.constants), rounding=renamed)


class _Writer:
    def __init__(self, constants: dict[str, np.ndarray]) -> None:
        self.nodes, self.constants = list[NodeProto](), constants

    def pair(self, source: str, integers: str, target: str, params: QuantParams) -> None:
        self._node("QuantizeLinear", source, integers, integers, params)
        self._node("DequantizeLinear", integers, target, integers, params)

    def constant(self, name: str, integers: np.ndarray, params: QuantParams) -> None:
        self.constants[f"{name}/quantized"] = integers
        self._node("DequantizeLinear", f"{name}/quantized", f"{name}/dequantized", name, params)

    def bias(self, cpu: Interpreter, node: NodeProto, scale: np.ndarray) -> None:
        """Give the node its bias in 32-bit integers, as hardware adds it, if those can hold it."""
        if len(node.input) < 3 or node.input[2] not in cpu.graph.constants:
            return
        values, scale = np.asarray(cpu.constant(node.input[2])), np.asarray(scale, np.float32)
        with np.errstate(all="ignore"):
            if values.ndim == 1 and scale.size in (1, values.size) and (abs(values / scale) < BIAS_STEPS).all():
                name, params = f"{node.name}/bias", QuantParams(scale, np.zeros(scale.shape, np.int32), 0)
                self.constant(name, np.rint(values / scale).astype(np.int32), params)
                node.input[2] = f"{name}/dequantized"

    def _node(self, op: str, source: str, target: str, owner: str, params: QuantParams) -> None:
        names = [f"{owner}/scale", f"{owner}/zero_point"]
        self.constants |= {names[0]: np.asarray(params.scale, np.float32), names[1]: np.asarray(params.zero)}
        name = f"{owner.removesuffix('/quantized')}/{op}"
        self.nodes.append(helper.make_node(op, [source, *names], [target], name, **params.attributes))
        self.nodes[-1].metadata_props.add(key=ADDED, value="true")
