"""Operators that sample a picture between its pixels, or choose among boxes."""

from fractions import Fraction
from typing import Any

import numpy as np

from .. import values
from ..onnx_sketch import FLOAT_TYPES, OnnxSketch, operators

TRANSFORMS = ("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel")
NEAREST_MODES = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
FACTORS = (2.0, 2.0, 3.0, 4.0, 0.5, 0.5, 0.25, 1.5, 0.75, 1.0)
INEXACT_TIE = "a position lies between two pixels, where the rounding of a float decides"
INEXACT_SIZE = "`scales` give no whole size, and `align_corners` may use it with or without its fraction"
ONE_PIXEL = "`align_corners` divides by zero for an output of one pixel"


def resize(s: OnnxSketch) -> None:
    s.data(values.MILD)
    shape = s.shape((4, 4, 4, 4, 3, 5), 200)
    mode = s.pick("`mode`", ["nearest", "linear", "linear", "cubic"] if len(shape) == 4 else ["nearest", "linear"])
    transform = s.attribute("coordinate_transformation_mode", [*TRANSFORMS, *["half_pixel_symmetric"] * (s.opset > 18)])
    factors = [FACTORS[at] for at in s.per_axis("scales", len(shape) - 2, range(len(FACTORS)))]
    shape[2:] = [max(size, int(np.ceil(1 / factor))) for size, factor in zip(shape[2:], factors, strict=True)]
    sizes = [int(size * factor) for size, factor in zip(shape[2:], factors, strict=True)]
    attributes: dict[str, Any] = {"mode": mode, "coordinate_transformation_mode": transform}
    if mode == "nearest":
        attributes["nearest_mode"] = s.attribute("nearest_mode", NEAREST_MODES)
    else:
        attributes["antialias"] = s.attribute("antialias", [1])
    if mode == "cubic":
        attributes["cubic_coeff_a"] = s.attribute("cubic_coeff_a", [-0.5])
        attributes["exclude_outside"] = s.attribute("exclude_outside", [1])
    if has_sizes := s.given("sizes"):
        sizes = [size + s.pick("sizes[more]", [0, 0, 1, 3]) for size in sizes]
    ratios = [
        Fraction(new, old) if has_sizes else Fraction(f) for new, old, f in zip(sizes, shape[2:], factors, strict=True)
    ]
    is_whole = all(ratio * old == new for ratio, old, new in zip(ratios, shape[2:], sizes, strict=True))
    s.notes |= {"an axis is shrunk": min(ratios) < 1, "an axis is enlarged": max(ratios) > 1}
    s.notes |= {
        "the factors are whole numbers": all(r.denominator == 1 for r in ratios),
        "the size is rounded": not is_whole,
    }
    s.leave_open(INEXACT_SIZE, transform == "align_corners" and not is_whole)
    s.leave_open(ONE_PIXEL, transform == "align_corners" and 1 in sizes)
    if mode == "nearest":
        at_half = attributes["nearest_mode"] not in ("floor", "ceil")
        axes = zip(shape[2:], sizes, ratios, strict=True)
        s.leave_open(INEXACT_TIE, any(_has_inexact_tie(transform, *axis, at_half) for axis in axes))
    x, empty = s.input("X", shape), s.constant("nothing", [], np.float32) if s.opset < 13 else ""
    if has_sizes:
        s.apply(x, empty, empty, s.parameter("sizes", shape[:2] + sizes), **attributes)
    else:
        s.apply(x, empty, s.parameter("scales", [1, 1, *factors], np.float32), **attributes)


def _has_inexact_tie(transform: str | None, old: int, new: int, ratio: Fraction, at_half: bool) -> bool:
    """Tell whether a position is exactly where the nearest pixel changes, and a float may not hit it exactly."""
    step, start = 1 / ratio, (1 / ratio - 1) / 2
    if transform == "align_corners":
        step = Fraction(old - 1, max(new - 1, 1))
    if transform in ("align_corners", "asymmetric"):
        start = Fraction(0)
    if transform == "half_pixel_symmetric":
        start += (old - new / ratio) / 2
    if (step.numerator * step.denominator).bit_count() <= 1 and (
        transform != "half_pixel_symmetric" or new == old * ratio
    ):
        return False
    return any(x and (x + Fraction(at_half, 2)).denominator == 1 for x in (start + at * step for at in range(new)))


def grid_sample(s: OnnxSketch) -> None:
    s.data(values.MILD)
    x = s.input("X", shape := s.shape([4], 400))
    points = [shape[0], s.size("the height of `grid`", 5), s.size("the width of `grid`", 9), 2]
    reach = 1.6 if s.flag("some points are outside") else 0.9
    grid = s.add("grid", s.rng("grid").uniform(-reach, reach, points).astype(s.dtype))
    mode = s.attribute("mode", ["nearest", "cubic" if s.opset > 19 else "bicubic"])
    is_padded = s.free_attributes()["padding_mode"] in ("border", "reflection")
    s.leave_open("cubic sampling may pad its position or its pixels", is_padded and "cubic" in str(mode))
    s.apply(x, grid, mode=mode)


def affine_grid(s: OnnxSketch) -> None:
    s.data([values.NORMAL])
    size = s.shape((4, 5), 400, least=2)
    s.apply(s.input("theta", [size[0], len(size) - 2, len(size) - 1]), s.parameter("size", size))


def regions(s: OnnxSketch) -> None:
    s.data(values.MILD)
    x, count = s.input("X", shape := s.shape([4], 600, least=2)), s.size("the number of regions", 4)
    scale = s.attribute("spatial_scale", [0.5])
    corners = np.sort(s.rng("rois").uniform(0, 1, [count, 2, 2]), 1) * [shape[3] - 1, shape[2] - 1] / (scale or 1)
    boxes = s.add("rois", corners.reshape(count, 4).astype(s.dtype))
    s.apply(
        x,
        boxes,
        s.add("batch_indices", s.rng("batch").integers(shape[0], size=count)),
        output_height=s.pick("`output_height`", [1, 2, 3]),
        output_width=s.pick("`output_width`", [1, 2, 5]),
        sampling_ratio=s.attribute("sampling_ratio", [1, 2]),
        spatial_scale=scale,
        coordinate_transformation_mode=s.attribute("coordinate_transformation_mode", ["output_half_pixel"]),
    )


def suppression(s: OnnxSketch) -> None:
    batch, classes = s.pick("the batch size", [1, 2]), s.pick("the number of classes", [1, 3])
    count, rng = s.size("the number of boxes", 65), s.rng("boxes")
    places, extents = rng.uniform(0, 2, [batch, count, 2]), rng.uniform(0.5, 2, [batch, count, 2])
    is_centred = s.free_attributes()["center_point_box"]
    boxes = s.add("boxes", np.concatenate([places, extents if is_centred else places + extents], -1).astype(s.dtype))
    scores = s.add("scores", s.rng("scores").uniform(0.3, 1, [batch, classes, count]).astype(s.dtype))
    s.tensors[scores][..., 0] = 0.99
    most = s.parameter("max_output_boxes_per_class", [s.pick("`max_output_boxes_per_class`", [1, 3, 100])])
    overlap = s.parameter("iou_threshold", [s.pick("`iou_threshold`", [0.5, 0.1])], np.float32)
    s.apply(
        boxes,
        scores,
        most,
        overlap,
        s.parameter("score_threshold", [0.6], np.float32) if s.given("score_threshold") else "",
    )


SUBJECTS = [
    *operators("Resize", resize, 8, FLOAT_TYPES, qdq=True),
    *operators("GridSample", grid_sample, 2, ["float32"]),
    *operators("AffineGrid", affine_grid, types=["float32"]),
    *operators("RoiAlign", regions, types=["float32"]),
    *operators("NonMaxSuppression", suppression),
]
