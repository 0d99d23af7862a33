"""Decides which layers the VSINPU provider takes.

Each layer is checked as ONNX Runtime would present it: with fixed shapes, and with QDQ units whole.
"""

from dataclasses import replace

import numpy as np
from onnx import NodeProto

from ..._core.values import Values, joined
from ..._golden.interpreter import Interpreter
from ..._model import op_traits
from ..._model.layers import Layer
from .vsi_support import Operand, refusal


class Partition:
    """The split of one graph's layers between the NPU and the CPU."""

    def __init__(self, cpu: Interpreter) -> None:
        self._cpu, graph = cpu, cpu.graph
        self._folded = set(graph.constants)  # constant once the inputs' shapes are fixed
        self._unsized: set[str] = set()  # of a shape that depends on data even then
        for node in graph.nodes:
            reads = graph.reads[node.name]
            if not self._unsized.isdisjoint(reads):
                self._unsized.update(node.output)
            elif (self._folded.issuperset(reads) and not graph.is_random(node)) or node.op_type in ("Shape", "Size"):
                self._folded.update(node.output)
            elif node.op_type in op_traits.SIZED_BY_DATA:
                self._unsized.update(node.output)

    def refusal(self, layer: Layer, given: Values, is_product: bool) -> str | None:
        """Return the reason why the layer stays on the CPU, or None if the NPU takes it."""
        if self._folded.issuperset(layer.outputs):
            return "It only computes constants and shapes, which ONNX Runtime folds on the CPU."
        inner = [name for node in layer.nodes for name in node.output if name]
        if is_product:  # no limit looks at a product's output, so it is not computed for this
            values = {**given, **dict.fromkeys(inner, np.zeros(1, np.float32))}
        else:
            values = {**given, **self._cpu.run(layer.nodes, given, inner)}
        graph = self._cpu.graph
        quantizers = [node for node in layer.nodes if node.op_type == "QuantizeLinear"]
        unit = {} if layer.op == "QuantizeLinear" else {node.input[0]: node for node in quantizers}
        for node in layer.core:
            own = (name if unit and name not in layer.inputs else "" for name in node.input)
            sources = map(graph.producer.get, own)
            inputs = [self._operand(values, name, source) for name, source in zip(node.input, sources, strict=True)]
            outputs = [self._operand(values, name, unit.get(name)) for name in node.output]
            if reason := refusal(node, inputs, outputs):
                return reason
        return None

    def _operand(self, values: Values, name: str, neighbour: NodeProto | None) -> Operand | None:
        """Return the tensor as an operand or, if `neighbour` quantizes or dequantizes it, its quantized form."""
        if not name:
            return None
        if neighbour is None or neighbour.op_type not in ("QuantizeLinear", "DequantizeLinear"):
            return self._plain(values, name)
        codes = self._plain(values, neighbour.output[0] if neighbour.input[0] == name else neighbour.input[0])
        grid = self._cpu.quant_params.at(neighbour, 1)
        if grid is None or grid.block:
            return replace(codes, constant_scale=False)
        return replace(codes, scale=grid.scale, zero_point=grid.zero)

    def _plain(self, values: Values, name: str) -> Operand:
        value = joined(values[name] if name in values else self._cpu.constant(name))
        shape = (-1,) * value.ndim if name in self._unsized else value.shape
        return Operand(value.dtype, shape, value if name in self._folded else None)
