"""Computes other right results, where a format leaves one open and its own tests or kernels differ from the CPU."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from onnx import NodeProto

from .._core.values import Value, Values
from .._model import ops
from .._model.regions import Region
from .._model.tags import LAYER, tag
from .corrections import casts_float_to_sub_byte, with_attributes
from .interpreter import Interpreter, NodeHook
from .tflite_resize import BILINEAR, NEAREST, Positions, as_in_xnnpack, in_fixed_point, in_float32, is_resize, resized

OPERATORS = ("AveragePool", "Cast", "CastLike")


def other_results(cpu: Interpreter, region: Region, inputs: Values) -> Iterator[dict[str, Value]]:
    """Yield the region's outputs in each other reading that concerns one of its nodes."""
    return (cpu.run(region.nodes, inputs, region.outputs, run) for run in other_readings(cpu, region))


def other_readings(cpu: Interpreter, region: Region) -> Iterator[NodeHook]:
    """Yield a way to run the region's nodes for each such reading."""
    if region.has(OPERATORS) or any(is_resize(node, NEAREST) for node in region.nodes):
        yield partial(_as_in_onnx, cpu)
    if any(is_resize(node, BILINEAR) for node in region.nodes):
        yield partial(_as_in_litert, cpu, None)
        yield partial(_as_in_litert, cpu, as_in_xnnpack)


def _as_in_onnx(cpu: Interpreter, node: NodeProto, arguments: Values) -> dict[str, Value]:
    """Run a node as ONNX's node tests have it. A TFLite resize breaks its ties as ONNX Runtime does."""
    if is_resize(node, NEAREST):
        return cpu.run_node(with_attributes(node), arguments)  # the copy has no tags
    other = {} if node.domain else _cast(cpu, node, arguments) or _pool(cpu, node, arguments)
    return other or cpu.run_node(node, arguments)


def _as_in_litert(
    cpu: Interpreter, positions: Positions | None, node: NodeProto, arguments: Values
) -> dict[str, Value]:
    """Run a node. A bilinear resize gets these positions, or else those of LiteRT's own kernel for its type."""
    if not is_resize(node, BILINEAR):
        return cpu.run_node(node, arguments)
    return resized(node, arguments, positions or (in_fixed_point if _gives_signed_codes(cpu, node) else in_float32))


def _gives_signed_codes(cpu: Interpreter, node: NodeProto) -> bool:
    """Tell whether a TFLite operator gives int8 or int16. The kernel for uint8 computes in floats."""
    quantizers = (n for n in cpu.graph.nodes if n.op_type == "QuantizeLinear" and tag(n, LAYER) == node.name)
    return any(np.asarray(cpu.constant(n.input[2])).dtype.kind == "i" for n in quantizers)


def _cast(cpu: Interpreter, node: NodeProto, arguments: Values) -> dict[str, Value]:
    """Cast as NumPy does. A float beyond an integer of 4 or 2 bits is undefined, and ONNX Runtime wraps it."""
    if not casts_float_to_sub_byte(node, arguments):
        return {}
    ((name, own),) = cpu.run_node(node, arguments).items()
    return {name: np.asarray(arguments[node.input[0]], np.float32).astype(np.asarray(own).dtype)}


def _pool(cpu: Interpreter, node: NodeProto, arguments: Values) -> dict[str, Value]:
    """Divide a window that ceil_mode lets overhang by the whole kernel. ONNX Runtime and PyTorch count what is inside.

    ONNX's tests do that with count_include_pad and no pads. They have no such window with pads.
    """
    is_open = ops.attribute(node, "ceil_mode") and ops.attribute(node, "count_include_pad")
    is_padded = any(ops.attribute(node, "pads", ())) or ops.attribute(node, "auto_pad", b"").startswith(b"SAME")
    if node.op_type != "AveragePool" or not is_open or is_padded:
        return {}
    x, (own,) = np.asarray(arguments[node.input[0]]), cpu.run_node(node, arguments).values()
    window = (np.array(ops.attribute(node, "kernel_shape")) - 1) * ops.attribute(node, "dilations", 1) + 1
    beyond = ((np.array(np.shape(own)[2:]) - 1) * ops.attribute(node, "strides", 1) + window - x.shape[2:]).clip(0)
    padded = np.pad(x, [(0, 0), (0, 0), *((0, count) for count in beyond)])
    return cpu.run_node(with_attributes(node, ceil_mode=None), {node.input[0]: padded})
