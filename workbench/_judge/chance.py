"""Finds the tensors on which two correct devices may differ, and checks what can still be checked of them."""

from collections.abc import Callable, Iterable

import numpy as np
from onnx import NodeProto

from .._core.thresholds import CHANCE_ERROR_RATIO, LEAST_VALUES
from .._core.values import Value, Values, is_float, joined, shape_of
from .._golden.interpreter import Interpreter
from .._model import ops
from .._model.layers import Layer
from .._model.tflite.tags import UNKNOWN, tag
from .replay import Replay


def unspecified(cpu: Interpreter, nodes: Iterable[NodeProto]) -> str:
    """Return the reason why two correct devices may differ on these nodes, or "" if there is none."""
    for node in nodes:
        if cpu.graph.is_random(node):
            return next(
                filter(None, (tag(inner, UNKNOWN) for inner in cpu.graph.unfold(node))), f"{node.op_type} is random"
            )
        if node.op_type == "TopK" and not ops.attribute(node, "sorted", 1):
            return "an unsorted TopK has no defined order"
        scale = node.input[1] if node.op_type in ("QuantizeLinear", "DequantizeLinear") else None
        if scale in cpu.graph.constants and not np.isfinite(joined(cpu.constant(scale))).all():
            return "a quantizer's scale is Inf or NaN, as after calibrating on a mask"
    return ""


def left_to_chance(cpu: Interpreter, layers: Iterable[Layer], golden: Values) -> set[str]:
    """Return the tensors that depend on such nodes. Noise that is multiplied by zero goes no further."""
    found = set[str]()
    for layer in layers:
        if unspecified(cpu, layer.nodes):
            found.update(layer.outputs)
        elif not found.isdisjoint(layer.inputs):
            factors = set(layer.nodes[0].input) - found if layer.op == "Mul" and len(layer.nodes) == 1 else ()
            if all(joined(golden[name] if name in golden else cpu.constant(name)).any() for name in factors):
                found.update(layer.outputs)
    return found


def beyond_chance(replay: Replay, name: str, tapped: Value, golden: Values) -> Callable[[Value], bool]:
    """Return a test of whether a value of a random output is mostly NaN, or much further off than other draws are."""
    expected, graph = joined(replay.expected[name]), replay.cpu.graph
    sizes = (joined(golden.get(n.output[0], expected)).size for n in replay.region.nodes if graph.is_random(n))
    if not is_float(expected.dtype) or min(expected.size, *sizes, LEAST_VALUES) < LEAST_VALUES:
        return lambda value: False
    draws = [joined(value).astype(np.float64) for value in (replay.expected[name], tapped, replay.run()[name])]
    comparable = len({x.shape for x in draws}) == 1 and name not in replay.discontinuous_outputs

    def is_wrong(value: Value) -> bool:
        if not all(np.isfinite(x).all() for x in draws):
            return False
        if 2 * np.count_nonzero(~np.isfinite(joined(value))) > joined(value).size:
            return True
        if not comparable or shape_of(value) != shape_of(tapped):
            return False
        spread = max(np.mean(abs(x - draws[0])) for x in draws[1:])
        return bool(np.median(abs(joined(value) - draws[0])) > CHANCE_ERROR_RATIO * spread > 0)

    return is_wrong
