"""The operators and shifts that AMD's DPU has, following the published source of Vitis AI and Quark."""

import math

from onnx import NodeProto

from .._model import ops

AVERAGES = ("AveragePool", "GlobalAveragePool", "ReduceMean")
MOVES = ("Reshape", "Flatten", "Transpose", "Squeeze", "Unsqueeze", "Slice", "Split", "Pad", "Resize", "MaxPool")
OPS = frozenset(
    {"Conv", "ConvTranspose", "Gemm", "MatMul", "Add", "Sub", "Mul", "Concat", "DepthToSpace", "SpaceToDepth"}
    | {"Relu", "Clip", "LeakyRelu", "PRelu", "HardSigmoid", *AVERAGES, *MOVES}
)
MAX_SHIFT, MAX_BIAS_SHIFT = 16, 15


def lowest_bias_shift(shift: int) -> int:
    """Return the lowest bias shift that the DPU allows with this output shift."""
    return min(0, shift - MAX_SHIFT)


def is_sixth(node: NodeProto) -> bool:
    """Tell whether the node is the hard sigmoid relu6(x + 3) / 6."""
    alpha, beta = ops.attribute(node, "alpha", 0.2), ops.attribute(node, "beta", 0.5)
    return node.op_type == "HardSigmoid" and math.isclose(alpha, 1 / 6, rel_tol=1e-4) and beta == 0.5


def window(node: NodeProto, inputs: int, outputs: int) -> int:
    """Return how many values an average is taken over, given the sizes of its input and output."""
    return math.prod(ops.attribute(node, "kernel_shape", [max(inputs // max(outputs, 1), 1)]))
