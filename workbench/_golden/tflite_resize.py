"""Resizes as LiteRT's own kernels do. They find their positions in float32 or in 10 bits, and not exactly."""

import numpy as np
from onnx import NodeProto

from .._core.values import Value, Values
from .._model import ops
from .._model.tags import OPERATOR, tag

NEAREST, BILINEAR = "RESIZE_NEAREST_NEIGHBOR", "RESIZE_BILINEAR"
ONE = 1 << 10  # in the fixed point of the integer kernels
# TFLite's three ways to place the pixels, and how each rounds to the nearest one.
ROUNDINGS = {b"asymmetric": b"floor", b"half_pixel": b"round_prefer_ceil", b"align_corners": b"round_prefer_ceil"}


def is_resize(node: NodeProto, operator: str) -> bool:
    """Tell whether the node stands for this TFLite operator, with attributes that the operator can have."""
    if node.op_type != "Resize" or tag(node, OPERATOR) != operator or ops.attribute(node, "axes") != [2, 3]:
        return False
    mode, rounding = ops.attribute(node, "mode"), ROUNDINGS.get(ops.attribute(node, "coordinate_transformation_mode"))
    if operator == NEAREST:
        return bool(rounding) and (mode, ops.attribute(node, "nearest_mode")) == (b"nearest", rounding)
    return bool(rounding) and mode == b"linear"


def resized(node: NodeProto, arguments: Values) -> dict[str, Value]:
    """Return the output of such a node. A bilinear one gets that of the int8 and int16 kernels."""
    x, placing = np.asarray(arguments[node.input[0]]), ops.attribute(node, "coordinate_transformation_mode")
    along = _nearest if tag(node, OPERATOR) == NEAREST else _linear
    y = x
    for axis, size in zip((2, 3), np.asarray(arguments[node.input[3]]).tolist(), strict=True):
        corners = placing == b"align_corners" and size > 1
        y = along(y, axis, size, (x.shape[axis] - corners, size - corners), placing)
    return {node.output[0]: np.ascontiguousarray(y, x.dtype)}


def _nearest(x: np.ndarray, axis: int, size: int, ratio: tuple[int, int], placing: bytes) -> np.ndarray:
    step = np.float32(ratio[0]) / np.float32(ratio[1])
    at = (np.arange(size, dtype=np.float32) + np.float32(0.5 * (placing == b"half_pixel"))) * step
    index = np.floor(at.astype(np.float64) + 0.5 * (placing == b"align_corners"))
    return x.take(index.astype(np.int64), axis, mode="clip")


def _linear(x: np.ndarray, axis: int, size: int, ratio: tuple[int, int], placing: bytes) -> np.ndarray:
    step = (ONE * ratio[0] + ratio[1] // 2) // ratio[1]
    at = np.arange(size) * step + (step // 2 - ONE // 2) * (placing == b"half_pixel")
    before, after = (x.take(at // ONE + further, axis, mode="clip").astype(np.float64) for further in (0, 1))
    return before + (after - before) * (at % ONE / ONE).reshape(-1, *[1] * (x.ndim - 1 - axis))
