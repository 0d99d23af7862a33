"""Makes a model of the body of an If, a Loop, a Scan or a local function, with the inputs that it had."""

from collections.abc import Callable, Iterator

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, helper, inliner, numpy_helper, shape_inference

from .._core.errors import WorkbenchError
from .._core.values import Values
from . import op_traits, ops
from .graph import Graph
from .types import type_of


def body_model(graph: Graph, node: NodeProto, values: Values) -> ModelProto:
    """Return the body that runs on these `values` of the node's inputs and of the outer tensors that it reads.

    The outputs of a branch or a function are the node's own, in their order.
    """
    if not all(isinstance(value, np.ndarray) for value in values.values()):
        raise WorkbenchError(f"{node.name!r} reads a sequence.")
    if node.op_type not in op_traits.CONTROL and any(ops.subgraphs(node)):
        raise WorkbenchError(f"{node.name!r} does more than run its subgraph.")
    if node.op_type == "Scan" and len(node.input) != len(ops.attribute(node, "body").input):
        raise WorkbenchError(f"{node.name!r} is a Scan of opset 8, which has a batch axis.")
    if node.op_type == "If":
        body = ops.attribute(node, "then_branch" if np.asarray(values[node.input[0]]).all() else "else_branch")
    else:
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        body = ops.attribute(node, "body") or GraphProto(name=node.op_type, node=[node], output=outputs)
    source = graph.program.skeleton
    model = ModelProto(ir_version=max(source.ir_version, 8), opset_import=source.opset_import, graph=body)
    model.functions.extend(source.functions)
    wrapper = helper.make_node("If", [], [], body=body)
    for name in ops.reads(wrapper):
        if name in graph.constants:
            model.graph.initializer.append(numpy_helper.from_array(np.asarray(values[name]), name))
        else:
            model.graph.input.append(helper.make_value_info(name, type_of(values[name], sized=True)))
    first = _first_inputs(node, values)
    for info in model.graph.input:
        if info.name in first:
            info.type.CopyFrom(type_of(first[info.name]))
    try:
        return shape_inference.infer_shapes(inliner.inline_local_functions(model) if model.functions else model)
    except (RuntimeError, shape_inference.InferenceError) as error:
        raise WorkbenchError(f"The body of {node.name!r} is no model on its own: {error}") from error


def body_feeds(graph: Graph, node: NodeProto, values: Values, run: Callable[[Values], list]) -> Iterator[Values]:
    """Yield the body's inputs for each iteration. `run` computes its outputs, in their order, from such a feed."""
    body = ops.attribute(node, "body") if node.op_type in ("Loop", "Scan") else None
    outer = {name: value for name, value in values.items() if name not in graph.constants}
    feed, step = _first_inputs(node, values), 0
    if body is None:
        yield outer
        return
    names = [info.name for info in body.input]
    while _goes_on(node, values, feed, names, step):
        yield outer | feed
        outputs, step = run(outer | feed), step + 1
        if node.op_type == "Loop":
            feed = dict(zip(names, [np.array(step), *outputs], strict=False))
        else:
            states = len(names) - ops.attribute(node, "num_scan_inputs")
            feed = dict(zip(names, [*outputs[:states], *_slices(node, values, step)], strict=False))


def _first_inputs(node: NodeProto, values: Values) -> dict[str, np.ndarray]:
    if node.op_type not in ("Loop", "Scan"):
        return {}
    names = [info.name for info in ops.attribute(node, "body").input]
    given = [np.asarray(values[name]) if name else np.array(True) for name in node.input]
    if node.op_type == "Loop":
        return dict(zip(names, [np.array(0), *given[1:]], strict=False))
    return dict(
        zip(names, [*given[: -ops.attribute(node, "num_scan_inputs")], *_slices(node, values, 0)], strict=False)
    )


def _goes_on(node: NodeProto, values: Values, feed: Values, names: list[str], step: int) -> bool:
    if node.op_type == "Scan":
        return len(feed) == len(names)
    within = not node.input[0] or step < np.asarray(values[node.input[0]]).item()
    return within and (not node.input[1] or bool(np.asarray(feed[names[1]]).all()))


def _slices(node: NodeProto, values: Values, step: int) -> list[np.ndarray]:
    """Return one step's slice of each of a Scan's sequences, or nothing after their end."""
    count = ops.attribute(node, "num_scan_inputs")
    axes, reverse = (ops.attribute(node, f"scan_input_{name}") or [0] * count for name in ("axes", "directions"))
    rows = [np.moveaxis(np.asarray(values[n]), axis, 0) for n, axis in zip(node.input[-count:], axes, strict=True)]
    return [np.array(x[-1 - step if back else step]) for x, back in zip(rows, reverse, strict=True) if step < len(x)]
