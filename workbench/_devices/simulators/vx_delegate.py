"""Simulates VeriSilicon's NPU as the VX delegate uses it for a TFLite model."""

from onnx import NodeProto

from ..._core.values import Value, Values
from ..._golden.interpreter import Interpreter
from ..._model import op_traits
from ..._model.layers import Layer
from ..._model.tflite.flatbuffer import TfliteModel
from .conv_matmul import as_product
from .simulation import LayerKernel, in_float
from .vsi import integer_kernel
from .vx_support import refusal


class VxDelegate:
    """The rules of the VX delegate: which operators it takes, and how the NPU computes them."""

    def __init__(self, cpu: Interpreter, model: TfliteModel, chip: str) -> None:
        self._cpu, self._chip = cpu, chip
        self._operators = {op.outputs[0].name: op for op in model.main.operators if op.outputs}

    def plan(self, layer: Layer, given: Values) -> LayerKernel:
        """Return how the layer runs: on the integer kernels, in float, or on the CPU."""
        reason = refusal(self._operators[layer.name])
        product = None if reason or "LSTM" in layer.tflite_op else as_product(self._cpu, layer, given)
        if product is None or product.weights is None:
            return LayerKernel(in_float(self._cpu, layer), reason)
        kernel = integer_kernel(product, self._chip)

        def on_codes(node: NodeProto, arguments: Values) -> dict[str, Value]:
            """Run the product on the codes. The nodes around it then only change their layout."""
            first = arguments[node.input[0]]
            if node is product.node:
                return {node.output[0]: kernel({product.x.name: first})[product.y.name]}
            if node is product.activation or node.op_type in op_traits.QUANTIZERS:
                return {node.output[0]: first}
            return self._cpu.run_node(node, arguments)

        return LayerKernel(in_float(self._cpu, layer, on_codes))
