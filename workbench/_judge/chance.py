"""Finds the tensors on which two correct devices may differ, and checks what can still be checked of them."""

from collections.abc import Callable, Iterable

import numpy as np
from onnx import NodeProto

from .._core.thresholds import CHANCE_ERROR_RATIO, LEAST_VALUES
from .._core.values import Value, Values, is_float, joined, shape_of
from .._golden.interpreter import Interpreter
from .._model import ops
from .._model.layers import Layer
from .._model.tags import UNKNOWN, tag
from .replay import Replay


def unspecified(cpu: Interpreter, nodes: Iterable[NodeProto]) -> str:
    """Return the reason why two correct devices may differ on these nodes, or "" if there is none."""
    for node in nodes:
        if cpu.graph.is_random(node):
            unknown = (tag(inner, UNKNOWN) for inner in cpu.graph.unfold(node))
            return next(filter(None, unknown), f"{node.op_type} is random")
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
        is_product = layer.op == "Mul" and len(layer.nodes) == 1
        factors = (golden[n] if n in golden else cpu.constant(n) for n in layer.nodes[0].input if n not in found)
        is_reached = not found.isdisjoint(layer.inputs) and (not is_product or all(joined(x).any() for x in factors))
        if is_reached or unspecified(cpu, layer.nodes):
            found.update(layer.outputs)
    return found


def is_lost(value: Value, *right: Value) -> bool:
    """Tell whether a value is mostly NaN or Inf, while the `right` ones hold none. No random numbers explain that."""
    if not is_float((x := joined(value)).dtype) or x.size < LEAST_VALUES:
        return False
    return bool(np.isfinite(x).mean() < 0.5) and all(np.isfinite(joined(other)).all() for other in right)


def beyond_chance(replay: Replay, name: str, tapped: Value, golden: Values) -> Callable[[Value], bool]:
    """Return a test of whether a value of a random output is lost, or much further off than other draws are."""
    expected, cpu = joined(replay.expected[name]), replay.cpu
    sources = [joined(golden.get(n.output[0], expected)) for n in replay.region.nodes if cpu.graph.is_random(n)]
    if not is_float(expected.dtype) or min(x.size for x in (expected, *sources)) < LEAST_VALUES:
        return lambda value: False
    draws = replay.expected[name], tapped, replay.run()[name]
    is_smooth = len(set(map(shape_of, draws))) == 1 and name not in replay.discontinuous_outputs
    limit = is_smooth and CHANCE_ERROR_RATIO * max(cpu.measure(name, x, draws[0]).mean_abs for x in draws)

    def is_wrong(value: Value) -> bool:
        is_far = limit and shape_of(value) == shape_of(tapped) and np.median(abs(joined(value) - expected)) > limit
        return bool(is_far) or is_lost(value, *draws)

    return is_wrong
