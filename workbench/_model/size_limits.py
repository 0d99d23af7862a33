"""Refuses a model that is beyond the limits, before memory is allocated for it or a runtime gets it."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np
from onnx import ModelProto, NodeProto

from .._core import limits
from .._core.errors import WorkbenchError
from .._core.values import Values
from . import op_traits, ops

# ONNX Runtime mistakes a function of such a name for the operator, and aborts the process if it has fewer inputs.
LEAST_INPUTS = {"Add": 2, "Sub": 2, "Mul": 2, "Div": 2, "Gather": 2, "Size": 1, "Squeeze": 1, "Unsqueeze": 1}
SUBJECT = "The model, with its subgraphs and function calls,"


def check_structure(model: ModelProto) -> None:
    """Raise if the model has too many nodes, is nested too deeply, or has a function that cannot be loaded.

    A function's nodes count once for each call, but are visited only once.
    """
    functions = {(f.domain, f.name, f.overload): f for f in model.functions}
    extents: dict[tuple[str, str, str], tuple[int, int]] = {}

    def walk(nodes: Sequence[NodeProto], callers: tuple[object, ...]) -> tuple[int, int]:
        """Return the number of nodes, inner ones included, and the levels of nesting below them."""
        limits.require(len(callers), limits.NESTING, SUBJECT, "levels of nesting")
        limits.require(len(nodes), limits.NODES, SUBJECT, "nodes")
        inner = []
        for node in nodes:
            inner += [walk(body.node, (*callers, None)) for body in ops.subgraphs(node)]
            if (key := (node.domain, node.op_type, node.overload)) in callers:
                raise WorkbenchError(f"The model is invalid: function {node.op_type!r} calls itself. Export it again.")
            if key in functions:
                if len(node.input) < LEAST_INPUTS.get(node.op_type, 0):
                    raise WorkbenchError(
                        f"ONNX Runtime mistakes the model's function {node.op_type!r} for the operator, and cannot "
                        "load it. Rename the function, or inline it with onnx.inliner."
                    )
                extents[key] = extents.get(key) or walk(functions[key].node, (*callers, key))
                inner.append(extents[key])
        count, levels = len(nodes) + sum(n for n, _ in inner), max((below + 1 for _, below in inner), default=0)
        limits.require(len(callers) + levels, limits.NESTING, SUBJECT, "levels of nesting")
        limits.require(count, limits.NODES, SUBJECT, "nodes")
        return count, levels

    walk(model.graph.node, ())
    for key, function in functions.items():  # runtimes read those that are never called too
        walk(function.node, (key,))


def check_sizes(nodes: Iterable[NodeProto], known: Values) -> None:
    """Raise if a node's output would have too many values, as far as the `known` tensors determine its size."""
    for node in nodes:
        if node.op_type in op_traits.SIZE_INPUTS and not node.domain:
            with suppress(ValueError, TypeError, IndexError), np.errstate(all="ignore"):  # the runtime will say why
                count = math.prod(np.ravel(_dimensions(node, known)).clip(1).tolist())
                if count > limits.ELEMENTS:
                    raise WorkbenchError(
                        f"Node {node.name!r} ({node.op_type}) asks for {count:.3g} values, and the limit is "
                        f"{limits.ELEMENTS:,}. Check the inputs that set its size."
                    )


def _dimensions(node: NodeProto, known: Values) -> np.ndarray:
    """Return numbers whose product is the output's size, or less than that if the node's data is not known."""
    op, names = node.op_type, [node.input[at] for at in op_traits.SIZE_INPUTS[node.op_type] if at < len(node.input)]
    if op.startswith("Random"):
        return np.array(ops.attribute(node, "shape", ()), np.float64)
    if op == "Range":
        start, limit, delta = (np.asarray(known.get(name, 0), np.float64) for name in names)
        return (limit - start) / delta
    sizes = np.asarray(known.get(names[-1], ()), np.float64).ravel()
    data = np.array(np.shape(known.get(node.input[0], ())), np.float64)
    if op == "Pad":
        added = sizes.reshape(2, -1).sum(0)
        return data + added if data.size == added.size else added
    if op == "Expand":
        rank = max(data.size, sizes.size)
        return np.maximum(*(np.append(np.ones(rank - x.size), x) for x in (data, sizes)))
    multiplies = op in ("Tile", "OneHot", "Upsample") or (op == "Resize" and len(node.input) < 4)
    return np.array(sizes.prod() * data.prod()) if multiplies else sizes
