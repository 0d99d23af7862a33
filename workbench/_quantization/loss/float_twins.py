"""Finds, for each tensor of a quantized model, the tensor of the float model that it stands for."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from onnx import NodeProto

from ..._core.errors import WorkbenchError, listing
from ..._core.metrics import measure
from ..._core.values import Values, is_float, joined
from ..._golden.interpreter import Interpreter
from ..._model import op_traits
from ..._model.layers import Layer, find_layers
from ..._model.quant_params import QuantParams, integer_range

FOLDABLE = ("BatchNormalization", "Relu", "Clip")
FLOAT_OPS = {"QGemm": "Gemm", "HardSigmoid": "Sigmoid", "Resize": "Upsample"}
# Where the suffix starts that a quantizer has added to a name.
SUFFIX = re.compile(r"[_/.](?:(?:de)?quant|d?q(?:dq)?(?![a-z])|u?int\d)", re.IGNORECASE)
# What a remedy adds to the names of the tensors that it keeps in float.
KEPT_FLOAT = "/float"


@dataclass(frozen=True, eq=False)
class Twin:
    """The float model's tensor that a tensor of the quantized model stands for.

    `name` is the float tensor's name. `grid` is the quantized tensor's scale and zero point, or None if it has none.
    """

    name: str
    grid: QuantParams | None

    def dequantize(self, value: np.ndarray) -> np.ndarray:
        """Return the real values of the quantized model's tensor."""
        return self.grid.dequantize(value) if self.grid else value


def match_inputs(quantized: Interpreter, original: Interpreter) -> dict[str, Twin]:
    """Return the twin of each input, matched by name or, if the quantizer has renamed the inputs, in order."""
    own, theirs = quantized.graph.inputs, original.graph.inputs
    if len(own) != len(theirs):
        raise WorkbenchError(
            f"golden= takes {listing(theirs)}, and the model {listing(own)}. Pass the float model that it came from."
        )
    twins = {}
    for name, twin in zip(own, own if own.keys() == theirs.keys() else theirs, strict=True):
        same = own[name].type.tensor_type.elem_type == theirs[twin].type.tensor_type.elem_type
        twins[name] = Twin(twin, None if same else quantized.quant_params.read(name))
    return twins


class Matcher:
    """Finds the twins of a quantized model's tensors.

    `values` and `floats` are the two models' tensors on one sample.
    """

    def __init__(self, quantized: Interpreter, original: Interpreter, values: Values, floats: Values) -> None:
        self._quantized, self._original, self._values, self._floats = quantized, original, values, floats
        self._twins, self._float_layers = match_inputs(quantized, original), find_layers(original.graph)

    def match(self, layers: Sequence[Layer]) -> dict[str, Twin]:
        """Return the twins of the inputs, and of each layer output that has one."""
        for layer in layers:
            for index, name in enumerate(layer.outputs):
                if twin := self._twin(layer, index, name):
                    self._twins[name] = twin
        return self._twins

    def _twin(self, layer: Layer, index: int, name: str) -> Twin | None:
        value = self._values[name]
        if isinstance(value, list):
            return None
        grid = None if is_float(value.dtype) else self._quantized.quant_params.read(name)
        if grid is None and not is_float(value.dtype):
            same = name in self._floats and joined(self._floats[name]).dtype == value.dtype
            return Twin(name, None) if same else None
        real = grid.dequantize(value) if grid else value
        # Exporters number their tensors, so a name counts only where the structure does not contradict it.
        placed = [found for found in self._by_structure(layer, index) if self._fits(found, real)]
        named = [found for found in self._by_name(name, grid is not None) if self._fits(found, real)]
        if named and (not placed or any(named[0] in self._chain(found) for found in placed)):
            return Twin(self._through_folded(named[0], layer, grid), grid)
        options = [self._through_folded(found, layer, grid) for found in placed]
        best = max(options, key=lambda found: measure(real, self._like(found, real)).sqnr_db, default=None)
        return Twin(best, grid) if best else None

    def _fits(self, name: str, real: np.ndarray) -> bool:
        value = self._floats.get(name)
        return isinstance(value, np.ndarray) and is_float(value.dtype) and value.shape == real.shape

    def _like(self, name: str, real: np.ndarray) -> np.ndarray:
        return np.asarray(self._floats[name], real.dtype)

    def _by_name(self, name: str, quantized: bool) -> Iterator[str]:
        """Yield the names that the twin may have.

        Quantizers keep the float name before the QuantizeLinear or after the DequantizeLinear, or add a suffix to it.
        """
        graph = self._quantized.graph
        if graph.producer[name].op_type == "QuantizeLinear":
            yield graph.producer[name].input[0]
        yield from (node.output[0] for node in graph.consumers[name] if node.op_type == "DequantizeLinear")
        yield from (name, name.removesuffix(KEPT_FLOAT))
        if quantized:
            yield from (name[: cut.start()] for cut in reversed(list(SUFFIX.finditer(name))))

    def _by_structure(self, layer: Layer, index: int) -> Iterator[str]:
        """Yield the outputs of the float nodes that have the layer's operator and read the twins of its inputs."""
        if not layer.inputs or not self._twins.keys() >= set(layer.inputs):
            return
        sources = [self._twins[name].name for name in layer.inputs]
        readers = self._original.graph.consumers[sources[0]]
        added_cast = layer.op == "Cast" and all(node.op_type != "Cast" for node in readers)
        if added_cast or layer.op in ("QuantizeLinear", "DequantizeLinear"):
            yield sources[0]
            return
        if layer.tflite_op and self._original.graph.program.format.has_twin:
            alike = (other for other in self._float_layers if other.tflite_op == layer.tflite_op)
            yield from (
                name for it in alike if set(sources) <= set(it.inputs) for name in it.outputs[index : index + 1]
            )
            return
        op = layer.op.removeprefix("QLinear")
        for node in readers:
            if node.op_type in (op, FLOAT_OPS.get(op)) and set(sources) <= set(node.input):
                fused = [member.op_type for member in layer.core[1:]]
                for name in node.output[index : index + 1]:
                    while (after := self._only_reader(name)) and after.op_type in fused:
                        if after.op_type == "Mul":  # the layer's Mul may be a DPU's factor, not this node
                            yield name
                        fused.remove(after.op_type)
                        name = after.output[0]
                    yield name

    def _chain(self, name: str) -> Iterator[str]:
        """Yield the tensor, and the outputs of the normalization, bias and activation nodes that follow it."""
        yield name
        if (node := self._only_reader(name)) and node.op_type in (*FOLDABLE, *op_traits.EPILOGUES):
            yield from self._chain(node.output[0])

    def _through_folded(self, name: str, layer: Layer, grid: QuantParams | None) -> str:
        """Return the float tensor after any following nodes that the quantizer has folded into the layer.

        A normalization is folded into the weights, and an activation into the output's range. An activation that the
        quantizer lost counts too, so that its absence is this layer's loss and not the next one's.
        """
        graph = self._quantized.graph
        while (node := self._only_reader(name)) and node.op_type in FOLDABLE and layer.op != "DequantizeLinear":
            if node.op_type == "BatchNormalization":
                gone = layer.op in op_traits.COMPUTE_BOUND and all(
                    other.op_type != node.op_type for other in graph.nodes
                )
            else:
                gone = grid is not None and grid.per_tensor and self._spans_no_more(grid, node, layer)
                gone = gone or (grid is not None and not self._has_activation(layer))
            if not gone:
                break
            name = node.output[0]
        return name

    def _has_activation(self, layer: Layer) -> bool:
        """Tell whether a node that can clip follows the layer, perhaps after quantizers and moves."""
        graph, pending = self._quantized.graph, list(layer.outputs)
        for name in pending:
            for node in graph.consumers[name]:
                if node.op_type in op_traits.CLIPPING or not graph.is_plain(node):
                    return True
                if node.op_type in op_traits.EXACT | op_traits.QUANTIZERS:
                    pending += [output for output in node.output if output and output not in pending]
        return False

    def _spans_no_more(self, grid: QuantParams, activation: NodeProto, layer: Layer) -> bool:
        """Tell whether the activation leaves the grid's whole range unchanged."""
        if not self._original.graph.constants.issuperset(filter(None, activation.input[1:])):
            return False
        ends = grid.dequantize(np.array(integer_range(joined(self._values[layer.outputs[0]]).dtype)))
        given = {activation.input[0]: ends.astype(joined(self._floats[activation.input[0]]).dtype)}
        (after,) = self._original.run([activation], given, activation.output).values()
        return bool(np.abs(np.asarray(after) - ends).max() <= grid.scale.item())

    def _only_reader(self, name: str) -> NodeProto | None:
        readers = self._original.graph.consumers.get(name, ())
        return readers[0] if len(readers) == 1 and name not in self._original.graph.outputs else None
