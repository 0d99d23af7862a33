"""Tells the names that Rockchip's toolkit 2.5.0 gives to convolutional layers, and to a plain chain of dense layers."""

import math
from collections.abc import Collection, Iterator
from itertools import pairwise
from typing import NamedTuple

from onnx import NodeProto

from .._core.errors import WorkbenchError, listing
from .._model.graph import Graph
from .._model.types import dimensions
from .rknn_graph import FOLDED, is_folded

ACTIVATIONS = ("Relu", "LeakyRelu", "Clip", "Sigmoid", "Tanh")
OTHERS = ("HardSwish", "HardSigmoid", "MaxPool", "AveragePool", "GlobalAveragePool")
KEPT = (*ACTIVATIONS, *OTHERS, "Conv", "ConvTranspose", "BatchNormalization", "Add", "Mul", "Concat", "Resize")
GATES = ("Sigmoid", "HardSigmoid")


class Suffixes(NamedTuple):
    """The names in one dense layer. `{product}` is the output of its product, and `{own}` that of the node itself."""

    bias: str
    activation: str
    activation_after_bias: str


# The toolkit turns a dense layer into a convolution between transposes, and then moves those past its other nodes.
FIRST_OF_ROWS = Suffixes("{own}-rs", "{own}-rs", "{own}-rs")
LATER_OF_ROWS = Suffixes("{product}_mm_tp_sw", "{product}_mm_tp_sw", "{own}_tp-rs")
ONE_ROW = Suffixes("{product}_rs_sw", "{product}_rs_sw", "{own}_tp_rs")
ONE_ROW_GEMM = Suffixes("", "{own}-rs", "")


class Dense(NamedTuple):
    product: NodeProto
    bias: NodeProto | None
    activation: NodeProto | None

    @property
    def output(self) -> str:
        return (self.activation or self.bias or self.product).output[0]


def usual_names(graph: Graph, nodes: Collection[str], is_quantized: bool) -> list[str]:
    """Return the toolkit's tensors for these nodes, or raise if only the toolkit can tell one of them."""
    known = {node.name: name for node in graph.nodes if (name := _own_name(graph, node))} | dict(_dense_names(graph))
    wanted = [node.name for node in graph.nodes if node.name in nodes and node.op_type != "Flatten"]
    if unknown := [name for name in wanted if name not in known]:
        raise WorkbenchError(
            f"Rockchip's toolkit renames {listing(unknown, 3)}, and refuses any other name. Run its "
            'hybrid_quantization_step1, and pass the graph that it writes: settings("rknn", "NAME.model").'
        )
    names = dict.fromkeys(known[name] for name in wanted)
    return [f"{name}_int8" if is_quantized and name in graph.outputs else name for name in names]


def _own_name(graph: Graph, node: NodeProto) -> str:
    """Return the output of a node among convolutions, or that of the node which it is fused with. Else return ""."""
    variables = [name for name in graph.reads[node.name] if name not in graph.constants]
    sources = {graph.producer[name].op_type for name in variables if name in graph.producer}
    if node.op_type not in KEPT or any(len(_shape(graph, name)) != 4 for name in (*variables, node.output[0])):
        return ""
    if sources & {"Reshape", "Transpose", "MatMul", "Erf"}:
        return ""
    reader = _only_reader(graph, node)
    is_affine = node.op_type in FOLDED and len(variables) == 1
    is_affine &= not is_folded(graph, node) or (node.op_type == "Mul" and node.output[0] not in graph.outputs)
    if is_affine or any(_is_shortcut(graph, other) for other in (node, reader) if other):  # it may fold these too
        return ""
    is_gate = reader and reader.op_type == "Mul" and node.op_type in GATES and node.input[0] in reader.input
    if reader and (is_gate or is_folded(graph, reader)):
        return _own_name(graph, reader)
    return "" if reader and reader.op_type in ("MatMul", "Transpose", "Div", "Erf") else node.output[0]


def _is_shortcut(graph: Graph, node: NodeProto) -> bool:
    """Tell whether the node adds a convolution's input to its output."""
    sources = (graph.producer[name] for name in node.input if name in graph.producer)
    return node.op_type == "Add" and any(conv.op_type == "Conv" and conv.input[0] in node.input for conv in sources)


def _dense_names(graph: Graph) -> Iterator[tuple[str, str]]:
    """Yield each node of a dense layer with its name. Those after a product are known only in one plain chain."""
    products = [node for node in graph.nodes if node.op_type in ("MatMul", "Gemm")]
    layers = [_dense(graph, node) for node in products if node.input[1] in graph.constants]
    is_chain = len(layers) == len(products) and len({node.op_type for node in products}) == 1
    is_chain &= all(graph.consumers[one.output] == [other.product] for one, other in pairwise(layers))
    is_chain &= not any(layer.output in graph.outputs for layer in layers[:-1])
    for at, (product, bias, activation) in enumerate(layers):
        if not (reader := _only_reader(graph, product)) or not is_folded(graph, reader):
            yield product.name, f"{product.output[0]}_mm"
        is_last = at == len(layers) - 1
        suffixes = _suffixes(graph, product, is_first=not at and not is_last)
        if not is_chain or not suffixes or (is_last and graph.consumers[layers[at].output]):
            continue
        after_bias = "" if is_last else suffixes.activation_after_bias
        forms = [(product, bias, suffixes.bias), (bias, bias, suffixes.bias)]
        for node, own, form in (*forms, (activation, activation, after_bias if bias else suffixes.activation)):
            if node and own and form:
                yield node.name, form.format(product=product.output[0], own=own.output[0])


def _suffixes(graph: Graph, product: NodeProto, is_first: bool) -> Suffixes | None:
    shape = _shape(graph, product.input[0])
    if len(shape) not in (2, 3) or not all(shape):
        return None
    if math.prod(shape[:-1]) > 1:
        return None if product.op_type == "Gemm" else FIRST_OF_ROWS if is_first else LATER_OF_ROWS
    return ONE_ROW_GEMM if product.op_type == "Gemm" else ONE_ROW if len(shape) == 2 else None


def _dense(graph: Graph, product: NodeProto) -> Dense:
    reader = _only_reader(graph, product)
    bias = reader if reader and reader.op_type == "Add" and is_folded(graph, reader) else None
    reader = _only_reader(graph, bias) if bias else reader
    return Dense(product, bias, reader if reader and reader.op_type in (*ACTIVATIONS, "Softmax") else None)


def _only_reader(graph: Graph, node: NodeProto) -> NodeProto | None:
    readers = graph.consumers[node.output[0]]
    return readers[0] if len(readers) == 1 and node.output[0] not in graph.outputs else None


def _shape(graph: Graph, name: str) -> list[int]:
    """Return the tensor's sizes, with 0 for a free one. There are none if its rank is unknown."""
    kind = graph.inputs[name].type if name in graph.inputs else graph.types.get(name)
    return [size if isinstance(size, int) else 0 for size in (dimensions(kind) if kind else None) or ()]
