"""Keeps golden integer products exact on x86 CPUs without VNNI, where int8 kernels saturate pair sums at 16 bits."""

from collections.abc import Callable

import numpy as np
from onnx import NodeProto

from .._core.values import Value, Values

# For each operator: the positions of its integer operands, each with its zero point, and of the output's zero point.
OPERANDS: dict[str, tuple[dict[int, int], int | None]] = {
    "MatMulInteger": ({0: 2, 1: 3}, None),
    "ConvInteger": ({0: 2, 1: 3}, None),
    "QLinearMatMul": ({0: 2, 3: 5}, 7),
    "QLinearConv": ({0: 2, 3: 5}, 7),
    "QGemm": ({0: 2, 3: 5}, 8),
    "MatMulIntegerToFloat": ({0: 4, 1: 5}, None),
    "DynamicQuantizeMatMul": ({1: 3}, None),
    "DynamicQuantizeLSTM": ({1: 9, 2: 11}, None),
}


def without_saturation(
    node: NodeProto, feed: Values, run: Callable[[NodeProto, Values], dict[str, Value]]
) -> dict[str, Value]:
    """Run the node with int8 operands and their zero points moved up by 128: the uint8 kernels are exact."""
    if node.op_type not in OPERANDS:
        return run(node, feed)
    operands, output_zero = OPERANDS[node.op_type]
    given = {position: np.asarray(feed[name]) for position, name in enumerate(node.input) if name}
    for data, zero in operands.items():
        given.setdefault(zero, np.zeros((), given[data].dtype))
    signed = [position for position, value in given.items() if value.dtype == np.int8]
    unsigned = NodeProto(op_type=node.op_type, domain=node.domain, output=node.output, attribute=node.attribute)
    unsigned.input.extend(f"in{position}" if position in given else "" for position in range(max(given) + 1))
    results = run(unsigned, {f"in{p}": _flip(v, np.uint8) if p in signed else v for p, v in given.items()})
    return {name: _flip(value, np.int8) for name, value in results.items()} if output_zero in signed else results


def _flip(value: Value, dtype: type) -> np.ndarray:
    return np.asarray(np.asarray(value).view(np.uint8) ^ np.uint8(128)).view(dtype)
