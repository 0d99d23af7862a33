"""Reads a quantized convolution or matrix product, in QDQ or QOperator form, and runs it on the integer kernels."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from onnx import NodeProto

from ..._core.values import Values, shape_of
from ..._golden.interpreter import Interpreter
from ..._model import ops
from ..._model.layers import Layer
from ..._model.quant_params import QuantParams
from . import kernels
from .requantize import Requantizer

QOPERATORS = {"QLinearConv": "Conv", "QLinearMatMul": "MatMul"}
BYTES = (np.uint8, np.int8)


@dataclass(frozen=True, eq=False)
class Codes:
    """The name of a quantized tensor, with its scale and zero point."""

    name: str
    grid: QuantParams

    @property
    def zero(self) -> int:
        return int(self.grid.zero.item())


@dataclass(frozen=True, eq=False)
class Product:
    """A quantized convolution or matrix product, y = op(x, w) + bias, with any fused activation.

    `weights` is None unless `w` is constant. `bias` is in real numbers, and `bias_scale` is the scale that it was
    quantized with.
    """

    op: str
    node: NodeProto
    x: Codes
    w: Codes
    y: Codes
    dtype: np.dtype
    weights: np.ndarray | None
    bias: np.ndarray | None
    bias_scale: np.ndarray | None
    activation: NodeProto | None
    bounds: tuple[float, float]

    def kernel(self, requantizer: Requantizer, bias_step: np.ndarray) -> Callable[[Values], np.ndarray]:
        """Pack the weights, and return the function that runs the layer.

        The bias is added in multiples of `bias_step`.
        """
        bias = None if self.bias is None else np.rint(self.bias / bias_step).clip(-(2**31), 2**31 - 1).astype(np.int32)
        requantizer = requantizer.clamped(*self.bounds)
        x, x_zero, w_zero = self.x.name, self.x.zero, self.w.grid.zero
        if self.op == "Conv" and self.weights is not None:
            strides, dilations = (ops.attribute(self.node, name) for name in ("strides", "dilations"))
            conv = kernels.Conv(self.weights, w_zero, bias, strides, dilations, ops.attribute(self.node, "group", 1))
            shape = self.weights.shape
            return lambda given: conv(
                np.asarray(given[x]), x_zero, _pads(self.node, shape_of(given[x]), shape), requantizer
            )
        if self.weights is not None and self.weights.ndim == 2:
            rows = self.weights if ops.attribute(self.node, "transB") else self.weights.T
            dense = kernels.FullyConnected(rows, w_zero, bias)
            return lambda given: dense(np.asarray(given[x]), x_zero, requantizer)
        return lambda given: kernels.matmul(
            np.asarray(given[x]), x_zero, np.asarray(given.get(self.w.name, self.weights)), w_zero, requantizer
        )


def as_product(cpu: Interpreter, layer: Layer, given: Values) -> Product | None:
    """Return the layer as a `Product`, or None if it is none or has a form that the kernels do not take.

    `given` holds the layer's inputs.
    """
    node = layer.core[0]
    op = QOPERATORS.get(node.op_type, node.op_type)
    if op not in ("Conv", "Gemm", "MatMul") or len(layer.outputs) != 1 or len(layer.core) > 2:
        return None
    x, w = (_operand(cpu, node, index) for index in (0, 1))
    grid = cpu.quant_params.written(layer.outputs[0])
    if not x or not w or not grid or not (x.grid.per_tensor and grid.per_tensor) or x.name not in given:
        return None
    weights = np.asarray(cpu.constant(w.name)) if w.name in cpu.graph.constants else None
    operands = (np.asarray(given[x.name]), np.asarray(given.get(w.name, weights)), grid.zero)
    if any(value.dtype not in BYTES or not value.size for value in operands):
        return None
    channel_axis = 0 if op == "Conv" or ops.attribute(node, "transB") else operands[1].ndim - 1
    per_channel = node.op_type in QOPERATORS or w.grid.axis % operands[1].ndim == channel_axis
    plain = (ops.attribute(node, "alpha", 1), ops.attribute(node, "beta", 1), ops.attribute(node, "transA", 0))
    if not (w.grid.per_tensor or per_channel) or plain != (1, 1, 0) or (weights is None and op != "MatMul"):
        return None
    activation = layer.core[1] if len(layer.core) == 2 else None
    if activation and activation.op_type not in ("Relu", "Clip", "LeakyRelu"):
        return None
    bias = bias_scale = None
    at = 8 if node.op_type in QOPERATORS else 2
    if at < len(node.input) and (name := node.input[at]):
        if name not in cpu.graph.constants:
            return None
        bias, bias_scale = _bias(cpu, name, node, x.grid.scale * w.grid.scale)
        if bias.size != 1 and not bias.size == bias.shape[-1] == operands[1].shape[channel_axis]:
            return None
    bounds = _bounds(cpu, activation, grid)
    y = Codes(layer.outputs[0], grid)
    return Product(op, node, x, w, y, grid.zero.dtype, weights, bias, bias_scale, activation, bounds)


def _operand(cpu: Interpreter, node: NodeProto, index: int) -> Codes | None:
    found = cpu.graph.producer.get(node.input[index])
    if cpu.graph.program.format.has_twin and found and found.op_type in ("Transpose", "Reshape"):  # a part of the layer
        found = cpu.graph.producer.get(found.input[0])
    if node.op_type in QOPERATORS:
        source, position = node, 3 * index
    elif found and found.op_type == "DequantizeLinear":
        source, position = found, 0
    else:
        return None
    grid = cpu.quant_params.at(source, position + 1)
    return Codes(source.input[position], grid) if grid and not grid.block else None


def _bias(cpu: Interpreter, name: str, node: NodeProto, step: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the bias in real numbers, and the scale that it was quantized with, if any.

    It is in float64, which holds any int32 times a float32 scale closely enough to give the integer back.
    """
    if node.op_type in QOPERATORS:
        return np.asarray(cpu.constant(name), np.float64) * step, step
    if codes := _operand(cpu, node, 2):
        integers, own = np.asarray(cpu.constant(codes.name), np.float64), codes.grid.scale
        if codes.grid.per_tensor or codes.grid.axis % integers.ndim == integers.ndim - 1:
            return (integers - codes.grid.zero) * (step if np.allclose(own, step, rtol=1e-6, atol=0) else own), own
    return np.asarray(cpu.constant(name), np.float64), None


def _bounds(cpu: Interpreter, activation: NodeProto | None, grid: QuantParams) -> tuple[float, float]:
    """Return the lowest and highest quantized values that a fused Relu or Clip lets through."""
    if activation is None or activation.op_type == "LeakyRelu":
        return -np.inf, np.inf
    ends = {activation.input[0]: np.array([-3e38, 3e38], grid.scale.dtype)}
    (real,) = cpu.run([activation], ends, activation.output).values()
    with np.errstate(over="ignore"):
        low, high = grid.quantize(np.asarray(real), grid.zero.dtype)
    return float(low), float(high)


def _pads(node: NodeProto, x: tuple[int, ...], weights: tuple[int, ...]) -> list[int] | None:
    mode = ops.attribute(node, "auto_pad", b"NOTSET")
    if not mode.startswith(b"SAME"):
        return None if mode == b"VALID" else ops.attribute(node, "pads")
    size, kernel = np.array(x[2:]), np.array(weights[2:])
    stride, dilation = (np.array(ops.attribute(node, name, 1)) for name in ("strides", "dilations"))
    total = np.maximum((-(-size // stride) - 1) * stride + (kernel - 1) * dilation + 1 - size, 0)
    first = total // 2 if mode == b"SAME_UPPER" else total - total // 2
    return [*first, *(total - first)]
