"""Describes each layer as the model has it: its output's shape, its quantization, its attributes and its weights."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from onnx import AttributeProto, helper

from .._core.values import Values, is_float, joined
from .._golden.interpreter import Interpreter
from .._model.graph import Graph
from .._model.layers import Layer
from .._model.model_format import OperatorFacts
from .._model.op_traits import QUANTIZERS
from .._report.arrays import form

Fact = tuple[str, str]
MOST_VALUES, MOST_WEIGHTS, LONGEST_TEXT = 8, 6, 200
PLAIN = {getattr(AttributeProto, f"{kind}{many}") for kind in ("FLOAT", "INT", "STRING") for many in ("", "S")}


def layer_facts(cpu: Interpreter, layers: Sequence[Layer], golden: Values) -> dict[str, tuple[Fact, ...]]:
    """Return labels and texts for each layer. `golden` has the tensors of one sample."""
    operators = cpu.graph.program.format.operator_facts()
    facts = {}
    for layer in layers:
        attributes, weights = operators.get(layer.name) or _of_nodes(cpu.graph, layer)
        settings = ", ".join(f"{name} = {_written(value)}" for name, value in attributes.items())
        facts[layer.name] = (
            *_of_output(cpu, layer.outputs[0], golden),
            *([("Attributes", settings)] if settings else []),
            *(("Weight", f"{name[-LONGEST_TEXT:]}: {_weight(x)}") for name, x in list(weights.items())[:MOST_WEIGHTS]),
        )
    return facts


def _of_output(cpu: Interpreter, name: str, golden: Values) -> Iterator[Fact]:
    if name not in golden:
        return
    yield "Type and shape", form(value := golden[name])
    if not is_float(joined(value).dtype) and (grid := cpu.quant_params.written(name)):
        along = "" if grid.per_tensor else f", along axis {grid.axis}"
        yield "Scale", f"{_range(grid.scale)}{along}"
        yield "Zero point", _range(grid.zero)


def _of_nodes(graph: Graph, layer: Layer) -> OperatorFacts:
    attributes, weights = dict[str, Any](), {}
    for node in layer.core:
        prefix = "" if node is layer.core[0] else f"{node.op_type}."
        attributes |= {prefix + a.name: helper.get_attribute_value(a) for a in node.attribute if a.type in PLAIN}
        for name in node.input:
            while name in graph.constants and (source := graph.producer.get(name)) and source.op_type in QUANTIZERS:
                name = source.input[0]
            if name in graph.initializers:
                weights[name] = graph.initializers[name]
    return OperatorFacts(attributes, weights)


def _weight(value: np.ndarray) -> str:
    return form(value) + (f" = {_written(value.tolist())}" if value.size <= MOST_VALUES else "")


def _written(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_written, value[:MOST_VALUES]))}{', …' * (len(value) > MOST_VALUES)}]"
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    return f"{value:g}" if isinstance(value, float) else str(value)[:LONGEST_TEXT]


def _range(values: np.ndarray) -> str:
    low, high = float(values.min()), float(values.max())
    return f"{low:g}" if low == high else f"{low:g} to {high:g}"
