"""Simulates AMD's DPU, following the published source of Vitis AI and Quark. It has not been checked against a DPU."""

import math

import numpy as np
from onnx import NodeProto

from ..._core.errors import WorkbenchError
from ..._core.values import Value, Values, joined
from ..._golden.interpreter import Interpreter
from ..._model import op_traits, ops
from ..._model.layers import Layer
from ..._model.quant_params import QuantParams, integer_range
from ..._quantization.dpu_rules import AVERAGES, MAX_BIAS_SHIFT, MAX_SHIFT, OPS, is_sixth, lowest_bias_shift, window
from . import requantize
from .conv_matmul import BYTES, QOPERATORS, Product, as_product
from .simulation import Kernel, LayerKernel, in_float

# Results are multiples of 2^-30 of a step or coarser, and float64 may miss a tie among them by far less than this.
TIE_SLACK = 2.0**-36
# A float32 average is within this many steps of the exact one. An average that is further from every possible exact
# value was taken over a pooling window that the border cuts.
AVERAGE_SLACK = 2.0**-12
WAY_OUT = "Pass the float model, to have it quantized for the DPU, or quantize it with AMD Quark's XINT8."


class Dpu:
    """The DPU's rules: which layers it takes, and how it computes them."""

    def __init__(self, cpu: Interpreter) -> None:
        self._cpu = cpu

    def plan(self, layer: Layer, given: Values) -> LayerKernel:
        """Return how the layer runs, or raise if the DPU cannot hold its scales."""
        product = as_product(self._cpu, layer, given)
        if not product and (reason := self._refusal(layer, given)):
            return LayerKernel(in_float(self._cpu, layer), reason)
        for name, grid in self._grids(layer):
            _position(layer, name, grid)
        kernel = self._integer(layer, product) if product else None
        return LayerKernel(kernel or in_float(self._cpu, layer, self._step))

    def _refusal(self, layer: Layer, given: Values) -> str | None:
        if layer.op not in (*OPS, "QuantizeLinear", "DequantizeLinear"):
            return f"The DPU has no {layer.op}."
        if layer.op == "DequantizeLinear":
            ends = [joined(value).dtype for value in given.values()]
        else:
            quant_params = [self._cpu.quant_params.written(name) for name in layer.outputs]
            ends = [grid.zero.dtype if grid else np.dtype(np.float32) for grid in quant_params]
        if not ends or any(dtype not in BYTES for dtype in ends):
            return f"The DPU computes in 8 bits, and this {layer.op} is not quantized to them."
        return None

    def _grids(self, layer: Layer) -> list[tuple[str, QuantParams | None]]:
        """Return the names and quantization parameters of the layer's operands and outputs."""
        graph, quant_params = self._cpu.graph, self._cpu.quant_params
        if layer.op in QOPERATORS:
            return [(layer.core[0].input[at], quant_params.at(layer.core[0], at)) for at in (1, 4, 6)]
        sources = (graph.producer.get(name) for node in layer.core for name in node.input)
        nodes = (node for node in (*sources, *layer.nodes) if node and node.op_type in op_traits.QUANTIZERS)
        return [(node.input[min(1, len(node.input) - 1)], quant_params.at(node, 1)) for node in nodes]

    def _integer(self, layer: Layer, product: Product) -> Kernel | None:
        x, w, y = (_position(layer, codes.name, codes.grid) for codes in (product.x, product.w, product.y))
        shift = x + w - y
        bias_shift = 0 if product.bias_scale is None else x + w + round(math.log2(product.bias_scale.max()))
        for what, value, low, high in (
            ("output", shift, 0, MAX_SHIFT),
            ("bias", bias_shift, lowest_bias_shift(shift), MAX_BIAS_SHIFT),
        ):
            if product.op != "MatMul" and not low <= value <= high:
                raise WorkbenchError(
                    f"The scales of {layer.op} {layer.name!r} need a shift of {value} for its {what}, and a DPU "
                    f"shifts by {low} to {high}. {WAY_OUT}"
                )
        leak = 1.0
        if product.activation and product.activation.op_type == "LeakyRelu":
            leak = ops.attribute(product.activation, "alpha", 0.01)
        if abs(leak) > 1 or not (leak * 256).is_integer():
            return None
        requantizer = requantize.dpu(shift, product.y.zero, product.dtype, bias_shift=bias_shift, leak=leak)
        kernel = product.kernel(requantizer, np.ldexp(1.0, bias_shift - x - w))
        return lambda given: {product.y.name: kernel(given)}

    def _step(self, node: NodeProto, arguments: Values) -> dict[str, Value]:
        """Run one node in float, with the DPU's rounding.

        Float arithmetic on power-of-two grids is exact, except for hard sigmoids (which divide by 6) and averages.
        Those are computed more exactly here.
        """
        x = np.asarray(arguments[node.input[0]])
        if node.op_type == "QuantizeLinear" and (grid := self._cpu.quant_params.at(node, 1)):
            steps = np.floor(grid.steps(x.astype(np.float64)) + (0.5 + TIE_SLACK))
            return {node.output[0]: np.asarray(np.clip(steps, *integer_range(grid.zero.dtype))).astype(grid.zero.dtype)}
        if node.op_type == "Mul":
            return {node.output[0]: np.asarray(x * np.asarray(arguments[node.input[1]], x.dtype))}
        if is_sixth(node):
            return {node.output[0]: np.asarray(np.clip(x.astype(np.float64) + 3, 0, 6) / 6)}
        narrow = {n: np.asarray(v, np.float32) if joined(v).dtype == np.float64 else v for n, v in arguments.items()}
        outputs = self._cpu.run_node(node, narrow)
        source = self._cpu.graph.producer.get(node.input[0])
        if node.op_type in AVERAGES and source and source.op_type == "DequantizeLinear":
            mean = np.asarray(outputs[node.output[0]], np.float64)
            step = np.asarray(self._cpu.constant(source.input[1]), np.float64).item()
            unit = step / window(node, x.size, mean.size)
            exact = np.rint(mean / unit) * unit
            return {node.output[0]: np.where(abs(exact - mean) < AVERAGE_SLACK * step, exact, mean)}
        return outputs


def _position(layer: Layer, name: str, grid: QuantParams | None) -> int:
    """Return p for a scale of 2^-p, or raise if a DPU cannot hold the scale or its zero point."""
    if grid is None or grid.block or np.unique(grid.scale).size != 1:
        problem = "is not one constant for the whole tensor"
    elif math.frexp(scale := float(grid.scale.flat[0]))[0] != 0.5:
        problem = f"is {scale:.6g}, not a power of two"
    elif (grid.zero != (128 if grid.zero.dtype == np.uint8 else 0)).any():
        problem = f"comes with the zero point {grid.zero.flat[0]}, not a symmetric one"
    else:
        return -round(math.log2(scale))
    raise WorkbenchError(f"A DPU cannot hold the scale {name!r} of {layer.op} {layer.name!r}: it {problem}. {WAY_OUT}")
