"""Gives a node to ONNX Runtime in another form, where its kernel lacks the node's own form or computes it wrongly."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from onnx import NodeProto, TensorProto, helper

from .._core.values import Value, Values, is_float
from .._model import op_traits, ops

Run: TypeAlias = Callable[[NodeProto, Values], dict[str, Value]]

SUB_BYTE_INTEGERS = ("int2", "uint2", "int4", "uint4")


def corrected(node: NodeProto, feed: Values, run: Run) -> dict[str, Value]:
    """Return the node's outputs as ONNX specifies them. `run` computes a node with ONNX Runtime."""
    correction = None if node.domain else CORRECTIONS.get(node.op_type)
    return correction(node, feed, run) if correction else run(node, feed)


def casts_float_to_sub_byte(node: NodeProto, feed: Values) -> bool:
    """Tell whether the node is a Cast or a CastLike from floats to integers of under 8 bits."""
    if node.op_type not in ("Cast", "CastLike") or not is_float(np.asarray(feed[node.input[0]]).dtype):
        return False
    if node.op_type == "CastLike":
        return np.asarray(feed[node.input[1]]).dtype.name in SUB_BYTE_INTEGERS
    return TensorProto.DataType.Name(ops.attribute(node, "to")).lower() in SUB_BYTE_INTEGERS


def with_attributes(node: NodeProto, **changes: object) -> NodeProto:
    """Return a copy of the node with these attributes. None takes one away."""
    changed = helper.make_node(node.op_type, node.input, node.output, node.name, **changes)  # type: ignore[arg-type]
    changed.attribute.extend(attribute for attribute in node.attribute if attribute.name not in changes)
    return changed


def _with_ties_to_even(node: NodeProto, feed: Values, run: Run) -> dict[str, Value]:
    """ONNX rounds to the nearest even integer of 4 or 2 bits. ONNX Runtime rounds ties away from zero."""
    if not casts_float_to_sub_byte(node, feed):
        return run(node, feed)
    x = np.asarray(feed[node.input[0]])
    return run(node, {**feed, node.input[0]: np.asarray(np.rint(x.astype(np.float64)), x.dtype)})


def _with_explicit_pads(node: NodeProto, feed: Values, run: Run) -> dict[str, Value]:
    """With auto_pad=SAME, ONNX Runtime's pools leave the dilations out of the pads, and its Conv refuses them."""
    mode = ops.attribute(node, "auto_pad")
    if mode not in (b"SAME_UPPER", b"SAME_LOWER") or max(dilations := ops.attribute(node, "dilations") or [1]) == 1:
        return run(node, feed)
    sizes, strides = np.array(np.shape(feed[node.input[0]])[2:]), np.array(ops.attribute(node, "strides", 1))
    kernel = ops.attribute(node, "kernel_shape") or np.shape(feed[node.input[WEIGHTS.get(node.op_type, 1)]])[2:]
    total = ((sizes - 1) // strides * strides + (np.array(kernel) - 1) * dilations + 1 - sizes).clip(0)
    before = total // 2 if mode == b"SAME_UPPER" else total - total // 2
    pads = [*before.tolist(), *(total - before).tolist()]
    return run(with_attributes(node, auto_pad=None, ceil_mode=None, pads=pads), feed)


def _with_time_first(node: NodeProto, feed: Values, run: Run) -> dict[str, Value]:
    """ONNX Runtime's recurrent kernels lack layout=1, in which the batch is the first axis."""
    if ops.attribute(node, "layout") != 1:
        return run(node, feed)
    moved = {n: np.ascontiguousarray(np.swapaxes(feed[n], 0, 1)) for n in (node.input[0], *node.input[5:7]) if n}
    results = run(with_attributes(node, layout=None), {**feed, **moved})
    return {name: np.ascontiguousarray(np.moveaxis(np.asarray(y), -2, 0)) for name, y in results.items()}


def _with_exact_integers(node: NodeProto, feed: Values, run: Run) -> dict[str, Value]:
    """ONNX Runtime reduces int64 in float64, which holds only 53 bits."""
    results, x = run(node, feed), np.asarray(feed[node.input[0]])
    ((name, rough),) = results.items()
    if x.dtype != np.int64 or max(abs(np.asarray(y, np.float64)).max(initial=0) for y in (x, rough)) * x.size < 2**53:
        return results
    if node.op_type == "Einsum":
        exact = np.einsum(ops.attribute(node, "equation").decode(), *(feed[operand] for operand in node.input))
    else:
        axes = tuple(np.ravel(feed[node.input[1]]) if any(node.input[1:]) else ops.attribute(node, "axes", ()))
        over = axes or (() if ops.attribute(node, "noop_with_empty_axes") else None)
        terms = abs(x) if node.op_type == "ReduceL1" else x * x if node.op_type == "ReduceSumSquare" else x
        exact = terms.prod(over) if node.op_type == "ReduceProd" else terms.sum(over)
    return {name: np.array(exact, np.int64).reshape(np.shape(rough))}


WEIGHTS = {"QLinearConv": 3}
CORRECTIONS = {
    **dict.fromkeys(("Cast", "CastLike"), _with_ties_to_even),
    **dict.fromkeys(op_traits.SLIDING_WINDOW - {"ConvTranspose"} | {"QLinearConv"}, _with_explicit_pads),
    **dict.fromkeys(op_traits.RECURRENT, _with_time_first),
    **dict.fromkeys(("Einsum", "ReduceL1", "ReduceProd", "ReduceSum", "ReduceSumSquare"), _with_exact_integers),
}
