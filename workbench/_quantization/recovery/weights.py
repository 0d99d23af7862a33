"""The schemes in which tools quantize weights."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
from onnx import NodeProto

from ..._logs.encodings import Encoding
from ..._model import ops
from ..._model.graph import Graph
from ..._model.quant_params import QuantParams


class Weight(NamedTuple):
    """The constant operand of a product, and its axis of output channels."""

    name: str
    axis: int


class Rounded(NamedTuple):
    """A quantized weight. Its integers are unsigned."""

    integers: np.ndarray
    params: QuantParams
    bits: int

    @classmethod
    def of(cls, values: np.ndarray, params: QuantParams, top: int) -> "Rounded":
        """Quantize the values to integers from 0 to `top`."""
        params = replace(params, zero=params.zero.astype(np.min_scalar_type(top)), limits=(0, top))
        return cls(params.quantize(values), params, top.bit_length())

    @property
    def real(self) -> np.ndarray:
        return self.params.dequantize(self.integers)


@dataclass(frozen=True)
class Scheme:
    """A rule that gives weights their scale. `steps` span all values if it is asymmetric, and else one sign's."""

    bits: int
    form: Literal["symmetric", "asymmetric", "power of two", "from the tool's file"]
    by_channel: bool
    steps: float = 0

    def __str__(self) -> str:
        return f"weights by {'channel' if self.by_channel else 'tensor'} ({self.bits} bits, {self.form})"

    def rounded(self, values: np.ndarray, axis: int) -> Rounded:
        others = tuple(other for other in range(values.ndim) if other != axis or not self.by_channel)
        low, high = np.minimum(values.min(others), 0), np.maximum(values.max(others), 0)
        scale = (high - low if self.form == "asymmetric" else np.maximum(high, -low)) / np.float32(self.steps)
        scale = np.where(scale >= np.finfo(np.float32).tiny, scale, np.float32(1))
        if self.form == "power of two":
            scale = np.exp2(np.ceil(np.log2(scale)))
        zero = np.rint(-low / scale) if self.form == "asymmetric" else np.full_like(scale, 2 ** (self.bits - 1))
        return Rounded.of(values, QuantParams(scale, zero, axis), 2**self.bits - 1)


# 64 and 127 steps are ONNX Runtime's reduce_range.
STEPS: list[tuple[int, Literal["symmetric", "asymmetric", "power of two"], tuple[float, ...]]] = [
    (8, "asymmetric", (255, 127)),
    (8, "symmetric", (127, 127.5, 64)),
    (8, "power of two", (127,)),
    (16, "symmetric", (32767,)),
    (16, "power of two", (32767,)),
    (4, "asymmetric", (15,)),
    (4, "symmetric", (7, 7.5)),
]
SCHEMES = [Scheme(bits, form, by, n) for bits, form, counts in STEPS for n in counts for by in (True, False)]


def from_encoding(values: np.ndarray, axis: int, encoding: Encoding) -> tuple[Scheme, Rounded] | None:
    """Quantize a weight as the tool's file says, if that has one scale, or one for each channel."""
    if len(encoding.scale) not in (1, values.shape[axis]) or min(encoding.scale) <= 0:
        return None
    by_channel, top = len(encoding.scale) > 1, encoding.high - encoding.low
    scale, zero = (np.array(part if by_channel else part[0], np.float32) for part in (encoding.scale, encoding.zero))
    params = QuantParams(scale, np.broadcast_to(zero - encoding.low, scale.shape), axis)
    return Scheme(top.bit_length(), "from the tool's file", by_channel), Rounded.of(values, params, top)


def weight_of(graph: Graph, node: NodeProto) -> Weight | None:
    """Return the weights that a tool would quantize in this node, if it has any."""
    if node.op_type not in ("Conv", "ConvTranspose", "Gemm", "MatMul") or node.domain:
        return None
    if node.input[1] not in graph.constants:
        return Weight(node.input[0], -2) if node.op_type == "MatMul" and node.input[0] in graph.constants else None
    axes = {"Conv": 0, "ConvTranspose": 1, "MatMul": -1, "Gemm": 0 if ops.attribute(node, "transB") else 1}
    return Weight(node.input[1], axes[node.op_type])
