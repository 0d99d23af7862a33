"""The scales and zero points of quantized tensors."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from onnx import NodeProto, TensorProto, helper

from .._core.values import Value
from . import op_traits, ops
from .graph import Graph


@dataclass(frozen=True, eq=False)
class QuantParams:
    """A scale and a zero point: real value = (quantized value - zero) * scale.

    Both are scalars, or have one value for each index along `axis`. With a `block`, they have the tensor's own rank,
    and one value for each `block` values along `axis`, as with ONNX's `block_size`. `limits` are the lowest and the
    highest quantized value, if those are not the limits of its type.
    """

    scale: np.ndarray
    zero: np.ndarray
    axis: int = 1
    block: int = 0
    limits: tuple[int, int] | None = None

    @classmethod
    def of(cls, node: NodeProto, scale: np.ndarray, zero: np.ndarray) -> "QuantParams":
        """Return the parameters with the node's axis and block size."""
        return cls(scale, zero, ops.attribute(node, "axis", 1), ops.attribute(node, "block_size", 0))

    @property
    def attributes(self) -> dict[str, Any]:
        """The attributes of a QuantizeLinear or DequantizeLinear node with these parameters."""
        return ({"axis": self.axis} if self.scale.ndim else {}) | ({"block_size": self.block} if self.block else {})

    @property
    def per_tensor(self) -> bool:
        return self.scale.size == self.zero.size == 1

    @property
    def real_range(self) -> np.ndarray:
        """The lowest and the highest real value. It is defined only if the parameters are `per_tensor`."""
        return self.dequantize(np.array(self.limits or integer_range(self.zero.dtype)))

    def dequantize(self, codes: np.ndarray) -> np.ndarray:
        """Return the real values that the quantized values stand for, as float32."""
        scale, zero = self.spread(codes.shape)
        real = np.asarray(np.subtract(codes, zero, dtype=np.float32, casting="unsafe"))
        real *= scale
        return real

    def steps(self, real: np.ndarray) -> np.ndarray:
        """Return the quantized values before they are rounded and clamped."""
        scale, zero = self.spread(real.shape)
        return np.asarray(real / scale + zero)

    def quantize(
        self, real: np.ndarray, dtype: np.dtype | None = None, rounding: Callable[[np.ndarray], np.ndarray] = np.rint
    ) -> np.ndarray:
        """Return the quantized values, rounded and clamped. Their type is `dtype`, or else that of the zero point."""
        (scale, zero), dtype = self.spread(real.shape), self.zero.dtype if dtype is None else dtype
        codes = np.asarray(real / scale)
        codes = np.rint(codes, out=codes) if rounding is np.rint else np.asarray(rounding(codes))
        codes += zero
        return codes.clip(*self.limits or integer_range(dtype), out=codes).astype(dtype)

    def rounded(self, real: np.ndarray) -> np.ndarray:
        """Return the nearest real values that can be quantized exactly."""
        return self.dequantize(self.quantize(real))

    def spread(self, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        """Return the scale and the zero point as float32 arrays that broadcast to a tensor of this shape."""

        def spread(part: np.ndarray) -> np.ndarray:
            if part.size == 1:
                return part.reshape(())
            if self.block:
                return part.take(np.arange(shape[self.axis]) // self.block, self.axis)
            return part.reshape([-1] + [1] * (len(shape) - 1 - self.axis % len(shape)))

        return spread(self.scale.astype(np.float32)), spread(self.zero.astype(np.float32))


def integer_range(dtype: np.dtype) -> tuple[int, int]:
    """Return the lowest and the highest value of an integer type."""
    info = ml_dtypes.iinfo(dtype)
    return int(info.min), int(info.max)


class QuantParamsLookup:
    """Finds the constant scales and zero points of a graph's tensors. `constant` gives a constant's value."""

    def __init__(self, graph: Graph, constant: Callable[[str], Value]) -> None:
        self._graph, self._constant = graph, constant

    def at(self, node: NodeProto, position: int) -> QuantParams | None:
        """Return the parameters whose scale is the node's input at `position`. Return None if it is not constant."""
        names = [name for name in node.input[position : position + 2] if name]
        if not names or not self._graph.constants.issuperset(names):
            return None
        scale, *zero = (np.asarray(self._constant(name)) for name in names)
        return QuantParams.of(node, scale, zero[0] if zero else np.zeros((), self._code_type(node)))

    def _code_type(self, node: NodeProto) -> np.dtype:
        """Return the integer type for a node without a zero point: what a QuantizeLinear writes, or others read."""
        graph, name = self._graph, node.input[0]
        if node.op_type == "QuantizeLinear":
            return helper.tensor_dtype_to_np_dtype(ops.attribute(node, "output_dtype") or TensorProto.UINT8)
        while (
            name not in graph.constants and (source := graph.producer.get(name)) and source.op_type in op_traits.EXACT
        ):
            name = source.input[0]
        if name in graph.inputs:
            return helper.tensor_dtype_to_np_dtype(graph.inputs[name].type.tensor_type.elem_type or TensorProto.UINT8)
        if grid := self.written(name):
            return grid.zero.dtype
        return np.asarray(self._constant(name)).dtype if name in graph.constants else np.dtype(np.uint8)

    def written(self, name: str) -> QuantParams | None:
        """Return the parameters that a tensor was quantized with, looking through operators that never round."""
        source = name
        while (node := self._graph.producer.get(source)) and node.op_type in op_traits.EXACT - {"Shape", "Size"}:
            source = node.input[0]
        if node is None or not op_traits.quantizes(node) or node.op_type == "DynamicQuantizeLinear":
            return None
        found = self.at(node, op_traits.OUTPUT_SCALE.get(node.op_type, len(node.input) - 2))
        return None if found and found.block and source != name else found  # the blocks may have moved

    def mean_zero(self, name: str) -> float:
        """Return the zero point that a tensor was quantized with, averaged over its channels; 0 if it has none."""
        grid = self.written(name)
        return float(grid.zero.astype(np.float64).mean()) if grid else 0.0

    def read(self, name: str) -> QuantParams | None:
        """Return the parameters that the model reads a tensor with. In a correct model they equal `written`."""
        for node in self._graph.consumers[name]:
            if node.op_type == "DequantizeLinear" or (node.op_type.startswith("Q") and op_traits.quantizes(node)):
                return self.at(node, list(node.input).index(name) + 1)
        return self.written(name)
