"""Generates valid random inputs, for users who pass none."""

import math
from collections.abc import Container, Iterator

import numpy as np
from onnx import NodeProto, TypeProto, helper

from .._core.errors import WorkbenchError
from .._core.values import Value, is_float
from .._model import op_traits, ops
from .._model.graph import Graph
from .._model.types import dimensions

FREE_DIMENSION = 64  # survives the five halvings of a usual CNN
MOST_VALUES = 1 << 28  # 2 GB while they are drawn
MOST_AXES = 32
SEEDED = "No inputs were given, so seeded random ones were used. Real inputs reach faults that these may not."


def seeded_feed(graph: Graph, but: Container[str] = (), seed: int = 0) -> dict[str, Value]:
    """Return random values for the model's inputs, `but` for some. They are the same on every call."""
    rng = np.random.default_rng(seed)
    kinds = {name: _unwrapped(info.type) for name, info in graph.inputs.items() if name not in but}
    shapes, total = {name: _shape(name, kind) for name, (kind, _) in kinds.items()}, 0
    for name, shape in shapes.items():
        total += math.prod(max(size, 1) for size in shape) * (kinds[name][1] or 1)
        if total > MOST_VALUES or len(shape) > MOST_AXES:
            raise WorkbenchError(
                f"With input {name!r} of shape {shape}, the inputs are too large to make up values for. Pass inputs=."
            )
    feed: dict[str, Value] = {}
    for name, (kind, length) in kinds.items():
        dtype = helper.tensor_dtype_to_np_dtype(kind.tensor_type.elem_type)
        tensors = [_tensor(graph, name, shapes[name], dtype, rng) for _ in range(length or 1)]
        feed[name] = tensors if length else tensors[0]
    return feed


def _unwrapped(kind: TypeProto) -> tuple[TypeProto, int | None]:
    """Return the tensor type inside an optional or a sequence and, for a sequence, the length to generate."""
    kind = kind.optional_type.elem_type if kind.HasField("optional_type") else kind
    return (kind.sequence_type.elem_type, 2) if kind.HasField("sequence_type") else (kind, None)


def _shape(name: str, kind: TypeProto) -> list[int]:
    if (dims := dimensions(kind)) is None or kind.tensor_type.elem_type not in helper.get_all_tensor_dtypes():
        raise WorkbenchError(f"Input {name!r} has no declared shape and type to make up values from. Pass inputs=.")
    return [d if isinstance(d, int) else 1 if axis == 0 else FREE_DIMENSION for axis, d in enumerate(dims)]


def _tensor(graph: Graph, name: str, shape: list[int], dtype: np.dtype, rng: np.random.Generator) -> np.ndarray:
    uses = list(_uses(graph, name))
    tables = [_rows(graph, node) for node, position in uses if (node.op_type, position) == ("Gather", 1)]
    values: np.ndarray
    if dtype.kind == "O":
        values = rng.choice(list("abc"), shape)
    elif tables:
        values = rng.integers(0, min(tables), shape)
    elif "mask" in name.lower():
        values = np.ones(shape)
    elif is_float(dtype):
        positive = any(node.op_type in ("Log", "Sqrt", "Pow") for node, _ in uses)
        values = rng.uniform(0.1, 1, shape) if positive else rng.standard_normal(shape)
    elif dtype.itemsize == 1:
        values = rng.integers(0, 2 if dtype.kind == "b" else 256, shape)
    else:
        values = np.ones(shape)  # valid as a length, a divisor or an index
    return np.asarray(values).astype(dtype)


def _uses(graph: Graph, name: str) -> Iterator[tuple[NodeProto, int]]:
    """Yield each node that computes on an input, with the position at which it reads it.

    Nodes that only move or cast the values are followed to their readers.
    """
    pending, seen = [name], {name}
    while pending:
        name = pending.pop()
        for node in graph.consumers[name]:
            if node.op_type in (op_traits.MOVEMENT | {"Cast"}) - {"Shape", "Size"} and node.input[:1] == [name]:
                pending += [output for output in node.output if output and output not in seen]
                seen.update(node.output)
            elif name in node.input:
                yield node, list(node.input).index(name)


def _rows(graph: Graph, gather: NodeProto) -> int:
    table = graph.initializers.get(gather.input[0])
    axis = ops.attribute(gather, "axis", 0)
    return max(table.shape[axis], 1) if table is not None and axis in range(-table.ndim, table.ndim) else 1
