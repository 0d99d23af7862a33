"""Pools and resizes. TFLite has channels last and ONNX has them first, so each lies between two Transposes."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ..builder import Builder, Translation

SAME = 0  # of the schema's Padding. The other is VALID


def channels_first(rank: int) -> list[int]:
    """Return the order of axes that puts the last one second."""
    return [0, rank - 1, *range(1, rank - 1)]


def channels_last(b: Builder, name: str, rank: int) -> str:
    return b.glue("Transpose", name, perm=[0, *range(2, rank), 1])


def positive(sizes: Iterable[int]) -> list[int]:
    """Return strides or sizes as a list. With a zero among them, a kernel would end the process."""
    if min(found := [*sizes]) < 1:
        raise ValueError(f"it has the strides or sizes {found}")
    return found


def padding(b: Builder, kernel: Sequence[int], strides: Sequence[int], dilations: Sequence[int]) -> dict[str, Any]:
    """Return the attribute that pads as the operator does."""
    if b.option("padding") != SAME:
        return {}
    if -1 in b.tensor(0).signature[1:-1] and max(dilations) == 1 < max(strides):
        return {"auto_pad": "SAME_UPPER"}
    size = np.array(b.tensor(0).shape[1:-1])
    total = np.maximum((size - 1) // strides * strides + (np.array(kernel) - 1) * dilations + 1 - size, 0)
    return {"pads": [*(total // 2).tolist(), *(total - total // 2).tolist()]}


def _pool(op: str, b: Builder) -> str:
    kernel = positive([b.option("filterHeight"), b.option("filterWidth")])
    strides = positive([b.option("strideH"), b.option("strideW")])
    sizes = {"kernel_shape": kernel, "strides": strides} | padding(b, kernel, strides, [1, 1])
    x = b.real(0, channels_first(4))
    if op == "LpPool":  # TFLite's takes the mean of the squares, and ONNX's their sum
        y = b.core("Sqrt", b.core("AveragePool", b.glue("Mul", x, x), **sizes))
    else:
        y = b.core(op, x, **sizes)
    return channels_last(b, b.activated(y), 4)


def _resize(mode: str, b: Builder) -> str:
    corners, centres = b.option("alignCorners"), b.option("halfPixelCenters")
    how = {"coordinate_transformation_mode": "align_corners" if corners else "half_pixel" if centres else "asymmetric"}
    if mode == "nearest":
        how["nearest_mode"] = "round_prefer_ceil" if corners or centres else "floor"
    y = b.core("Resize", b.real(0, channels_first(4)), "", "", b.vector(1), axes=[2, 3], mode=mode, **how)
    return channels_last(b, y, 4)


def _local_response_normalization(b: Builder) -> str:
    size = 2 * b.option("radius") + 1
    factors = {"alpha": b.option("alpha") * size, "beta": b.option("beta"), "bias": b.option("bias")}
    return channels_last(b, b.core("LRN", b.real(0, channels_first(4)), size=size, **factors), 4)


def _blocks(op: str, b: Builder) -> str:
    (size,) = positive([b.option("blockSize")])
    return channels_last(b, b.core(op, b.real(0, channels_first(4)), blocksize=size), 4)


TABLE: dict[str, Translation] = {
    "AVERAGE_POOL_2D": partial(_pool, "AveragePool"),
    "MAX_POOL_2D": partial(_pool, "MaxPool"),
    "L2_POOL_2D": partial(_pool, "LpPool"),
    "RESIZE_BILINEAR": partial(_resize, "linear"),
    "RESIZE_NEAREST_NEIGHBOR": partial(_resize, "nearest"),
    "LOCAL_RESPONSE_NORMALIZATION": _local_response_normalization,
    "DEPTH_TO_SPACE": partial(_blocks, "DepthToSpace"),
    "SPACE_TO_DEPTH": partial(_blocks, "SpaceToDepth"),
}
