"""Operators that slide a window: convolutions and pools."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import defs

from ..onnx_sketch import OnnxSketch, operators
from ..sketch import ROOM
from ..specimen import OPSET

SPATIAL_RANKS = (2, 2, 2, 2, 1, 3)
NEGATIVE_PADS = "`auto_pad` asks for a negative padding"
DROPS_LAST_WINDOW = 22  # the first opset that says what becomes of a window which starts in the padding
# The most products in a convolution, and the most elements in a pool's input, which onnx.reference loops over.
WORK, POOL_ROOM = 400_000, 1500


@dataclass(frozen=True)
class Window:
    """A window's attributes. `pads` are zeros with `auto_pad`."""

    kernel: list[int]
    strides: list[int]
    dilations: list[int]
    pads: list[int]
    auto_pad: str | None

    @property
    def spans(self) -> list[int]:
        return [(k - 1) * d + 1 for k, d in zip(self.kernel, self.dilations, strict=True)]

    @property
    def is_same(self) -> bool:
        return str(self.auto_pad).startswith("SAME")

    @property
    def attributes(self) -> dict[str, Any]:
        dilations, pads = self.dilations if max(self.dilations) > 1 else None, None if self.auto_pad else self.pads
        own = {"kernel_shape": self.kernel, "strides": self.strides, "dilations": dilations, "pads": pads}
        return own | {"auto_pad": self.auto_pad}


def window(s: OnnxSketch, op: str, rank: int) -> Window:
    """Choose a window. Its pads are smaller than its kernel."""
    kernel = s.per_axis("kernel_shape", rank, [1, 2, 3, 3, 3] + [4, 5, 7] * (rank < 3))
    strides = s.per_axis("strides", rank, [1, 2, 2, 2, 3] if "Pool" in op else [1, 1, 1, 2, 2, 3])
    dilations = s.per_axis("dilations", rank, [1, 1, 1, 1, 2, 3]) if s.has("dilations", op) else [1] * rank
    auto_pad = s.pick("`auto_pad`", [None] * 7 + ["SAME_UPPER", "SAME_LOWER", "VALID"])
    pads = [0] * (2 * rank)
    if not auto_pad:
        start = s.per_axis("pads", rank, [0, 1, 1, 2, 3])
        end = [s.pick("pads[end]", [0, 1, 2])] * rank if s.flag("pads[uneven]", 3) else start
        pads = [min(pad, size - 1) for pad, size in zip(start + end, kernel * 2, strict=True)]
    s.notes |= {"`dilations`": tuple(dilations), "`pads`": tuple(pads)}
    return Window(kernel, strides, dilations, pads, auto_pad)


def image(s: OnnxSketch, w: Window, channels: dict[str, int], room: int, is_padded: bool = True) -> list[int]:
    """Choose the batch size, a size for each of `channels` from its least, and spatial sizes that hold the window."""
    rank, batch = len(w.kernel), s.pick("the batch size", [1, 1, 1, 2, 3])
    padding = [span - 1 if w.is_same else w.pads[at] + w.pads[at + rank] for at, span in enumerate(w.spans)]
    least = [max(span - pad * is_padded, 1) for span, pad in zip(w.spans, padding, strict=True)]
    names = [*channels, *(f"size[{axis}]" for axis in range(-rank, 0))]
    found = s.chooser.sizes(names, room // batch, [*channels.values(), *least])
    return [batch, *found]


def convolution_shapes(s: OnnxSketch, op: str, rank: int) -> tuple[list[int], list[int], dict[str, Any]]:
    """Choose a convolution. Return the shapes of its input and its weights, and its attributes."""
    w, group = window(s, op, rank), s.pick("`group`", [1, 1, 1, 1, 2, 2, 3, 4, 8, 17])
    is_depthwise = group > 1 and s.flag("each group is one input channel")
    names = ["the number of output channels in a group"] + ["the number of input channels in a group"] * (
        not is_depthwise
    )
    room = min(WORK // math.prod(w.kernel), 4 * ROOM) // group
    if op == "ConvTranspose":
        room //= math.prod(w.strides)
    batch, made, *spatial = image(s, w, dict.fromkeys(names, 1), room)
    read = 1 if is_depthwise else spatial.pop(0)
    s.notes |= {"the number of input channels": read * group, "the number of output channels": made * group}
    s.notes["the convolution is depthwise"] = group > 1 and read == 1
    weights = [read * group, made] if op == "ConvTranspose" else [made * group, read]
    attributes = w.attributes | {"group": group}
    if op == "ConvTranspose":
        attributes |= _transposed(s, w, spatial)
    else:
        s.leave_open(NEGATIVE_PADS, _has_negative_pads(w, spatial))
    return [batch, read * group, *spatial], weights + w.kernel, attributes


def _transposed(s: OnnxSketch, w: Window, spatial: list[int]) -> dict[str, Any]:
    s.leave_open(NEGATIVE_PADS, w.is_same and any(map(int.__lt__, w.spans, w.strides)))
    for at, span in enumerate(w.spans):  # the output must have a value left after its pads
        spatial[at] += max(w.pads[at] + w.pads[at + len(spatial)] + 1 - span, 0)
    extra = 0 if w.is_same else s.pick("output_padding[all]", [0, 0, 1, 2])
    s.notes["`output_padding`"] = padding = tuple(min(extra, stride - 1) for stride in w.strides)
    return {"output_padding": padding if any(padding) else None}


def _has_negative_pads(w: Window, spatial: list[int]) -> bool:
    steps = zip(spatial, w.strides, w.spans, strict=True)
    return w.is_same and any((size - 1) // stride * stride + span < size for size, stride, span in steps)


def convolution(s: OnnxSketch, op: str = "") -> str:
    """Add a convolution with its input, and return its output."""
    op = op or s.op
    shape, weights, attributes = convolution_shapes(s, op, s.pick("the number of spatial axes", SPATIAL_RANKS))
    inputs = s.input("X", shape), s.weights("W", weights, math.prod(weights[1:]) ** -0.5)
    bias = s.weights("B", [s.notes["the number of output channels"]]) if s.given("B") else ""
    return s.node(op, *inputs, bias, **attributes)


def pool(s: OnnxSketch) -> None:
    w = window(s, s.op, rank := s.pick("the number of spatial axes", SPATIAL_RANKS))
    shape = image(s, w, {"the number of channels": 1}, POOL_ROOM, is_padded=max(w.dilations) == 1)
    ceil_mode = None if w.auto_pad else s.attribute("ceil_mode", [1, 1])
    if ceil_mode and not s.flag("size[fitting]", 5):  # the attribute acts only if a last window does not fit
        fits = (np.add(shape[2:], w.pads[:rank]) + w.pads[rank:] - w.spans) % w.strides == 0
        shape[2:] = np.add(shape[2:], fits).tolist()
    s.leave_open(NEGATIVE_PADS, _has_negative_pads(w, shape[2:]))
    if ceil_mode:
        reach = np.add(shape[2:], w.pads[:rank])
        rest = reach + w.pads[rank:] - w.spans
        is_outside = bool((-(-rest // w.strides) * w.strides >= reach).any())
        s.notes["a window of `ceil_mode` is beyond the input"] = is_outside
        s.notes["a window of `ceil_mode` is partly beyond the padding"] = bool((rest % w.strides).any())
        if is_outside and (s.op == "LpPool" or defs.onnx_opset_version() < DROPS_LAST_WINDOW):
            ceil_mode = s.notes["`ceil_mode`"] = 0
        elif is_outside:
            s.opset = s.notes[OPSET] = DROPS_LAST_WINDOW
    has_indices = s.op == "MaxPool" and s.type != "qdq" and s.flag("the indices are an output", 6)
    x = s.input("X", shape)
    if has_indices:
        s.leave_open("a window has two largest values", np.unique(s.tensors[x]).size < s.tensors[x].size)
    s.apply(x, outputs=1 + has_indices, ceil_mode=ceil_mode, p=s.attribute("p", [1, 2, 3]), **w.attributes)


def global_pool(s: OnnxSketch) -> None:
    s.apply(s.input("X", s.shape((4, 4, 3, 5))), p=s.attribute("p", [1, 2, 3]))


SUBJECTS = [
    *operators("Conv", convolution, 8, qdq=True),
    *operators("ConvTranspose", convolution, 5, qdq=True),
    *operators("MaxPool AveragePool", pool, 10, qdq=True),
    *operators("LpPool", pool, 2),
    *operators("GlobalAveragePool GlobalMaxPool", global_pool, qdq=True),
    *operators("GlobalLpPool", global_pool),
]
