"""Cuts a graph into layers: the units that are tapped and judged."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import TypeAlias

from onnx import NodeProto

from .._core.errors import WorkbenchError, choices
from . import op_traits
from .graph import Graph
from .tags import ADDED, CORE, LAYER, OPERATOR, tag

Selection: TypeAlias = str | Iterable[str | int] | slice | None


@dataclass(frozen=True, eq=False)
class Layer:
    """A node or, in a QDQ model, a whole DequantizeLinear → op → QuantizeLinear unit.

    `core` is the operator and the nodes fused to it. `nodes` adds the quantizers. Neither includes nodes that compute
    constants. In the twin of a TFLite model, a layer is all the nodes of one operator, and `tflite_op` is its name.
    """

    core: tuple[NodeProto, ...]
    nodes: tuple[NodeProto, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    tflite_op: str = ""

    @property
    def name(self) -> str:
        return self.core[0].name

    @property
    def op(self) -> str:
        return self.core[0].op_type

    @property
    def shown_op(self) -> str:
        """The operator as the user's model names it."""
        return self.tflite_op or self.op

    @property
    def named_nodes(self) -> tuple[NodeProto, ...]:
        """The nodes of `core` that the user's model has too."""
        return self.core[:1] if self.tflite_op else self.core


def find_layers(graph: Graph) -> list[Layer]:
    """Return the graph's layers, in execution order."""
    if graph.program.format.has_twin:
        return _operators(graph)
    layers = []
    absorbed: set[str] = set()
    for node in graph.nodes:
        shown = any(name in graph.outputs for name in node.output)
        hidden = node.op_type == "DequantizeLinear" and bool(graph.consumers[node.output[0]])
        hidden = hidden or graph.constants.issuperset(filter(None, node.output))
        if node.name not in absorbed and (shown or not hidden):
            layers.append(_layer(graph, node))
            absorbed.update(member.name for member in layers[-1].nodes)
    return sorted(layers, key=lambda layer: graph.position[layer.core[-1].name])


def select(layers: Sequence[Layer], selection: Selection) -> list[Layer]:
    """Return the layers that `selection` chooses by name, by output name or by position. None chooses all."""
    if selection is None:
        return list(layers)
    if isinstance(selection, slice):
        try:
            return list(layers[selection])
        except (TypeError, ValueError) as error:
            raise WorkbenchError(f"layers={selection} is no range of positions. Pass names as a list.") from error
    by_name = {name: layer for layer in layers for name in layer.outputs}
    by_name |= {node.name: layer for layer in layers for node in layer.core}
    chosen = set()
    for key in selection if isinstance(selection, Iterable) and not isinstance(selection, str) else [selection]:
        if isinstance(key, Integral) and not isinstance(key, bool):
            if not -len(layers) <= int(key) < len(layers):
                raise WorkbenchError(f"There is no layer {key}. Choose from 0 to {len(layers) - 1}.")
            chosen.add(layers[int(key)])
        elif isinstance(key, str) and key in by_name:
            chosen.add(by_name[key])
        else:
            raise WorkbenchError(f"There is no layer {key!r}. {choices(key, (layer.name for layer in layers))}")
    return [layer for layer in layers if layer in chosen]


def outputs_of(layers: Iterable[Layer]) -> list[str]:
    """Return the names of these layers' outputs."""
    return [name for layer in layers for name in layer.outputs]


def _operators(graph: Graph) -> list[Layer]:
    """Return a layer for each operator of the model behind a twin, except those that compute constants."""
    own, groups = graph.program.format.own_tensors(), defaultdict(list)
    for node in graph.nodes:
        groups[tag(node, LAYER)].append(node)
    layers = []
    for name, group in groups.items():
        outputs = tuple(output for node in group for output in node.output if output in own)
        if graph.constants.issuperset(outputs) and not any(output in graph.outputs for output in outputs):
            continue
        is_constant = graph.constants.issuperset(outputs)
        nodes = [node for node in group if is_constant or node.output[0] not in graph.constants or node.name == name]
        main = next((node for node in nodes if node.name == name), nodes[-1])
        core = (main, *(node for node in nodes if tag(node, CORE) and node is not main))
        layers.append(Layer(core, tuple(nodes), _inputs(graph, nodes), outputs, tag(main, OPERATOR)))
    return layers


def _inputs(graph: Graph, nodes: Sequence[NodeProto]) -> tuple[str, ...]:
    inner = {name for node in nodes for name in node.output}
    read = dict.fromkeys(name for node in nodes for name in graph.reads[node.name])
    return tuple(name for name in read if name not in inner and name not in graph.constants)


def _layer(graph: Graph, main: NodeProto) -> Layer:
    sources = _dequantizers(graph, main)
    quantized = main.op_type != "QuantizeLinear" and any(
        name in graph.producer and graph.producer[name].op_type == "DequantizeLinear"
        for name in graph.reads[main.name]
        if name not in graph.constants
    )
    quantized = quantized or any(tag(node, ADDED) for node in _quantizers(graph, main.output[0]))
    core = _with_epilogue(graph, main) if quantized else [main]
    sinks, outputs = [], []
    for index, name in enumerate(core[-1].output):
        if quantized and (quantizers := _quantizers(graph, name)):
            sinks += quantizers
            outputs += [node.output[0] for node in quantizers]
        elif name and (index == 0 or graph.consumers[name] or name in graph.outputs):
            outputs.append(name)
    nodes = graph.in_order([*sources, *core, *sinks])
    return Layer(tuple(core), nodes, _inputs(graph, nodes), tuple(outputs or filter(None, main.output)))


def _dequantizers(graph: Graph, node: NodeProto) -> list[NodeProto]:
    """Return the DequantizeLinear nodes before `node` that are not layers of their own."""
    found = []
    for name in graph.reads[node.name]:
        source = graph.producer.get(name)
        if source and source.op_type == "DequantizeLinear" and name not in graph.constants:
            found += [] if name in graph.outputs else [source, *_dequantizers(graph, source)]
    return found


def _quantizers(graph: Graph, name: str) -> list[NodeProto]:
    """Return the readers of a tensor if all of them quantize it with constant parameters, and else []."""
    readers = graph.consumers.get(name, [])
    static = all(n.op_type == "QuantizeLinear" and _only_variable(graph, n, name) for n in readers)
    return readers if static and name not in graph.outputs else []


def _with_epilogue(graph: Graph, main: NodeProto) -> list[NodeProto]:
    """Return the operator, and any bias and activation nodes between it and its quantizer."""
    core = [main]
    while len(core[-1].output) == 1 and (name := core[-1].output[0]) not in graph.outputs:
        if _quantizers(graph, name):
            return core
        readers = graph.consumers[name]
        if (
            len(readers) != 1
            or readers[0].op_type not in op_traits.EPILOGUES
            or not _only_variable(graph, readers[0], name)
        ):
            break
        core += readers
    return [main]


def _only_variable(graph: Graph, node: NodeProto, name: str) -> bool:
    return all(other == name or other in graph.constants for other in graph.reads[node.name])
