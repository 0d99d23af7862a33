"""Computes a second right result, where a format leaves one open and its own tests or kernels differ from the CPU."""

import numpy as np
from onnx import NodeProto

from .._core.values import Value, Values
from .._model import ops
from .._model.regions import Region
from .._model.tags import LAYER, tag
from .corrections import casts_float_to_sub_byte, with_attributes
from .interpreter import Interpreter
from .tflite_resize import BILINEAR, NEAREST, is_resize, resized

OPERATORS = ("AveragePool", "Cast", "CastLike", "Resize")


def as_published(cpu: Interpreter, region: Region, inputs: Values) -> dict[str, Value]:
    """Return the region's outputs in the other reading, or {} if that is what `cpu` gives anyway."""
    differing = []

    def run(node: NodeProto, arguments: Values) -> dict[str, Value]:
        if other := other_reading(cpu, node, arguments):
            differing.append(node)
            return other
        return cpu.run_node(node, arguments)

    outputs = cpu.run(region.nodes, inputs, region.outputs, run) if region.has(OPERATORS) else {}
    return outputs if differing else {}


def other_reading(cpu: Interpreter, node: NodeProto, arguments: Values) -> dict[str, Value]:
    """Return the node's outputs in the other reading, or {} if it has none."""
    if node.domain:
        return {}
    return _cast(cpu, node, arguments) or _pool(cpu, node, arguments) or _resize(cpu, node, arguments)


def _resize(cpu: Interpreter, node: NodeProto, arguments: Values) -> dict[str, Value]:
    """Break a TFLite resize's ties as ONNX Runtime does, or step through signed codes as LiteRT's own kernels do."""
    if is_resize(node, NEAREST):
        return cpu.run_node(with_attributes(node), arguments)  # the copy has no tags
    is_signed = is_resize(node, BILINEAR) and _gives_signed_codes(cpu, node)
    return resized(node, arguments) if is_signed else {}


def _gives_signed_codes(cpu: Interpreter, node: NodeProto) -> bool:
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
