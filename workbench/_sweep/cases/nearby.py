"""The neighbours of a node's attributes: other values that fit the same weights, and that the specification decides."""

from collections.abc import Iterator
from typing import Any

from onnx import NodeProto, defs

from ..._core.values import shape_of
from ..._golden.interpreter import Interpreter
from ..._golden.opsets import opset_of
from ..._model import op_traits, ops
from .onnx_sketch import FREE_ATTRIBUTES

CONVOLUTIONS, POOLS = ("Conv", "ConvTranspose"), ("MaxPool", "AveragePool")


def nearby_attributes(cpu: Interpreter, node: NodeProto) -> list[tuple[str, Any]]:
    """Return pairs of an attribute's name and another value. Some may not fit the shapes of a case."""
    opset = opset_of(cpu.graph.program.skeleton)
    if node.domain or node.op_type in op_traits.QUANTIZERS or not defs.has(node.op_type, opset):
        return []
    schema = defs.get_schema(node.op_type, opset).attributes
    defaults = {name: ops.attribute(NodeProto(attribute=[a.default_value]), name) for name, a in schema.items()}
    own = {name: ops.attribute(node, name, default) for name, default in defaults.items()}
    found = [(name, value) for name in sorted(own.keys() & FREE_ATTRIBUTES.keys()) for value in FREE_ATTRIBUTES[name]]
    if own.get("axis") is not None:
        found += [("axis", own["axis"] + step) for step in (-1, 1)]
    if len(perm := own.get("perm") or []) > 1:
        found += [("perm", (*perm[:-2], perm[-1], perm[-2])), ("perm", (perm[1], perm[0], *perm[2:]))]
    if node.op_type in CONVOLUTIONS and node.input[1] in cpu.graph.constants:
        own["kernel_shape"] = list(shape_of(cpu.constant(node.input[1]))[2:])
    is_window = node.op_type in (*CONVOLUTIONS, *POOLS) and own["kernel_shape"]
    if is_window and own["auto_pad"] == b"NOTSET" and not own.get("output_shape"):
        found += _of_window(node.op_type, own)
    return [(name, value) for name, value in dict.fromkeys(found) if value != _as_option(own[name])]


def _of_window(op: str, own: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Pads stay smaller than the kernel, so that each window has a value of the input."""
    kernel, rank = own["kernel_shape"], len(own["kernel_shape"])
    pads, strides = own["pads"] or [0] * 2 * rank, own["strides"] or [1] * rank
    yield "strides", tuple(stride + 1 for stride in strides)
    yield "strides", (*strides[:-1], strides[-1] - 1 or 2)
    yield "pads", (0,) * 2 * rank
    yield "pads", tuple(min(pad + 1, size - 1) for pad, size in zip(pads, 2 * kernel, strict=True))
    yield "pads", (*[0] * rank, *(min(max(pad, 1), size - 1) for pad, size in zip(pads[rank:], kernel, strict=True)))
    if op in CONVOLUTIONS:
        yield "dilations", tuple(dilation + 1 for dilation in own["dilations"] or [1] * rank)
    if op in POOLS:
        yield "kernel_shape", tuple(size + 1 for size in kernel)
    if op in POOLS and "ceil_mode" in own:
        yield "ceil_mode", 1 - own["ceil_mode"]


def _as_option(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value.decode() if isinstance(value, bytes) else value
