"""Makes a case of some layers of a larger model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..._core.values import Values, is_float, joined
from ..._golden.interpreter import Interpreter
from ..._model.layers import Layer, find_layers, outputs_of
from ..._model.load import graph_of
from ..._model.subgraph import assembled, part
from ..._model.types import type_of
from .choices import Choice
from .specimen import Specimen


def of_layers(
    cpu: Interpreter,
    layers: Sequence[Layer],
    feed: Values,
    seed: int,
    choices: Mapping[str, Choice],
    facts: dict[str, Any],
) -> Specimen:
    """Return the case in which these layers get this feed. The tensors between them are no outputs."""
    made, read = outputs_of(layers), {name for layer in layers for name in layer.inputs}
    golden = cpu.run(cpu.graph.in_order(node for layer in layers for node in layer.nodes), feed, made)
    outputs = {name: golden[name] for name in made if name not in read}
    program = part(cpu.graph, feed, outputs, "of a case")
    for info in program.skeleton.graph.output:
        info.type.CopyFrom(type_of(outputs[info.name], sized=True))
    graph = graph_of(program)
    return Specimen(cpu.on(graph), find_layers(graph), {**feed, **golden}, seed, choices, facts)


def layers_alone(specimen: Specimen, layers: Sequence[Layer]) -> Specimen:
    """Return the case of some layers of a pattern, on their golden inputs. It keeps the pattern's choices and facts."""
    made = outputs_of(layers)
    feed = {name: specimen.golden[name] for layer in layers for name in layer.inputs if name not in made}
    case = of_layers(specimen.cpu, layers, feed, specimen.seed, specimen.choices, dict(specimen.facts))
    return replace(case, left_open=specimen.left_open)


def layer_alone(specimen: Specimen, layer: Layer) -> Specimen:
    """Return the case of one layer of a pattern, on its golden inputs. A float layer gets its weights dequantized."""
    cpu, feed = specimen.cpu, {name: specimen.golden[name] for name in layer.inputs}
    graph = cpu.graph
    if not graph.program.format.has_twin and all(is_float(joined(x).dtype) for x in feed.values()):
        read = (name for node in layer.nodes for name in graph.reads[node.name] if name in graph.constants)
        constants, own = {name: joined(cpu.constant(name)) for name in read}, graph.program.skeleton.graph
        nodes = [node for node in graph.nodes if constants.keys().isdisjoint(node.output)]
        cpu = cpu.on(
            graph_of(assembled([graph], nodes, {**graph.initializers, **constants}, own.input, own.output, ""))
        )
        layer = next(other for other in find_layers(cpu.graph) if other.name == layer.name)
    return layers_alone(replace(specimen, cpu=cpu), [layer])
