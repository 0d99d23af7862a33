"""Resizes as LiteRT's own kernels do. They find their positions in float32 or in 10 bits, and not exactly."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from onnx import NodeProto

from .._core.values import Value, Values
from .._model import ops
from .._model.tags import OPERATOR, tag

# From an axis's new size, the two lengths whose ratio is its step, and whether pixels lie at their centres.
Positions: TypeAlias = Callable[[int, int, int, bool], np.ndarray]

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


def in_float32(size: int, source: int, target: int, centres: bool) -> np.ndarray:
    """Return the positions of LiteRT's own kernels for floats and uint8."""
    half = np.float32(centres / 2)
    return (np.arange(size, dtype=np.float32) + half) * (np.float32(source) / np.float32(target)) - half


def in_fixed_point(size: int, source: int, target: int, centres: bool) -> np.ndarray:
    """Return the positions of LiteRT's own bilinear kernels for int8 and int16. Their error grows along the axis."""
    step = (ONE * source + target // 2) // target
    return (np.arange(size) * step + (step // 2 - ONE // 2) * centres) / ONE


def as_in_xnnpack(size: int, source: int, target: int, centres: bool) -> np.ndarray:
    """Return the positions of XNNPACK, which adds its offset last."""
    step, half = np.float32(source) / np.float32(target), np.float32(centres / 2)
    return np.arange(size, dtype=np.float32) * step + (half * step - half)


def resized(node: NodeProto, arguments: Values, positions: Positions = in_float32) -> dict[str, Value]:
    """Return the output of a node for which `is_resize` holds."""
    y = x = np.asarray(arguments[node.input[0]])
    placing = ops.attribute(node, "coordinate_transformation_mode")
    for axis, size in zip((2, 3), np.asarray(arguments[node.input[3]]).tolist(), strict=True):
        corners, centres = placing == b"align_corners" and size > 1, placing == b"half_pixel"
        at = positions(size, x.shape[axis] - corners, size - corners, centres).astype(np.float64)
        y = (
            _taken(y, at + (corners or centres) / 2, axis)
            if tag(node, OPERATOR) == NEAREST
            else _interpolated(y, at, axis)
        )
    return {node.output[0]: np.ascontiguousarray(y, x.dtype)}


def _taken(x: np.ndarray, at: np.ndarray, axis: int) -> np.ndarray:
    return x.take(np.floor(at).astype(np.int64), axis, mode="clip")


def _interpolated(x: np.ndarray, at: np.ndarray, axis: int) -> np.ndarray:
    before, after = (_taken(x, at + further, axis).astype(np.float64) for further in (0, 1))
    return before + (after - before) * (at % 1).reshape(-1, *[1] * (x.ndim - 1 - axis))
