"""The scales and zero points of quantized tensors."""

from collections.abc import Callable
from dataclasses import dataclass

import ml_dtypes
import numpy as np
from onnx import NodeProto, TensorProto, helper

from .._core.values import Value
from . import op_traits, ops
from .graph import Graph


@dataclass(frozen=True, eq=False)
class QuantParams:
    """A scale and a zero point: real value = (quantized value - zero) * scale.

    Both are scalars, or have one value for each index along `axis`.
    """

    scale: np.ndarray
    zero: np.ndarray
    axis: int = 1

    @property
    def per_tensor(self) -> bool:
        return self.scale.size == self.zero.size == 1

    def dequantize(self, codes: np.ndarray) -> np.ndarray:
        """Return the real values that the quantized values stand for, as float32."""
        scale, zero = self._along(codes.ndim)
        return np.asarray((codes.astype(np.float32) - zero) * scale)

    def steps(self, real: np.ndarray) -> np.ndarray:
        """Return the quantized values before they are rounded and clamped."""
        scale, zero = self._along(real.ndim)
        return np.asarray(real / scale + zero)

    def quantize(
        self, real: np.ndarray, dtype: np.dtype, rounding: Callable[[np.ndarray], np.ndarray] = np.rint
    ) -> np.ndarray:
        """Return the quantized values, rounded and clamped to the range of `dtype`."""
        scale, zero = self._along(real.ndim)
        return np.asarray(np.clip(rounding(real / scale) + zero, *integer_range(dtype))).astype(dtype)

    def _along(self, rank: int) -> tuple[np.ndarray, ...]:
        shape = [] if self.per_tensor else [-1] + [1] * (rank - 1 - self.axis % rank)
        return tuple(part.astype(np.float32).reshape(shape) for part in (self.scale, self.zero))


def integer_range(dtype: np.dtype) -> tuple[int, int]:
    """Return the lowest and the highest value of an integer type."""
    info = ml_dtypes.iinfo(dtype)
    return int(info.min), int(info.max)


class QuantParamsLookup:
    """Finds the constant scales and zero points of a graph's tensors. `constant` gives a constant's value."""

    def __init__(self, graph: Graph, constant: Callable[[str], Value]) -> None:
        self._graph, self._constant = graph, constant

    def at(self, node: NodeProto, position: int) -> QuantParams | None:
        """Return the parameters whose scale is the node's input at `position`.

        Return None if they are computed at run time, or are blocked (`block_size`).
        """
        names = [name for name in node.input[position : position + 2] if name]
        if not names or not self._graph.constants.issuperset(names) or ops.attribute(node, "block_size"):
            return None
        scale, *zero = (np.asarray(self._constant(name)) for name in names)
        return QuantParams(
            scale, zero[0] if zero else np.zeros((), self._code_type(node)), ops.attribute(node, "axis", 1)
        )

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
        while (node := self._graph.producer.get(name)) and node.op_type in op_traits.EXACT - {"Shape", "Size"}:
            name = node.input[0]
        if node is None or not op_traits.quantizes(node) or node.op_type == "DynamicQuantizeLinear":
            return None
        return self.at(node, op_traits.OUTPUT_SCALE.get(node.op_type, len(node.input) - 2))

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
