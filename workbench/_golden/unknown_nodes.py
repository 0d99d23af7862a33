"""Carries a golden run past the nodes that nothing can compute, such as a vendor's custom operators.

It goes on from the device's values. Until the next tensor that the device gave, it has only guesses. They give later
steps a type and a shape to work with, and no layer is ever judged on them: all these layers are `unchecked`.
"""

from collections.abc import Collection, Iterator

import numpy as np
from onnx import NodeProto, TypeProto, helper

from .._core import limits
from .._core.errors import WorkbenchError, ignoring_errors
from .._core.values import Value, Values
from .._model.graph import Graph
from .._model.types import dimensions
from .interpreter import Interpreter, NodeHook

AFTER_UNKNOWN = (
    "It comes after an operator that the CPU cannot compute, so check the type and the shape of what the device gave "
    "for that one."
)


def uncomputable(graph: Graph, logged: Collection[str]) -> Iterator[str]:
    """Yield the outputs of the unknown nodes, and what follows from them up to and with the next `logged` tensors."""
    guessed = set[str]()
    for node in graph.nodes if graph.unknown else ():
        if node.name in graph.unknown or not guessed.isdisjoint(graph.reads[node.name]):
            guessed.update(name for name in node.output if name and name not in logged)
            yield from filter(None, node.output)


def past_unknown_nodes(cpu: Interpreter, logged: Values | None = None) -> NodeHook | None:
    """Return a hook that takes each `uncomputable` tensor from `logged`, or else guesses it. Most models need none."""
    graph, given = cpu.graph, logged or {}
    lost = set(uncomputable(graph, given))

    def run(node: NodeProto, arguments: Values) -> dict[str, Value]:
        if not lost.isdisjoint(node.output):
            return {name: given.get(name, guess) for name, guess in _guesses(cpu, node, arguments).items()}
        try:
            return cpu.run_node(node, arguments)
        except WorkbenchError as error:
            if graph.after_unknown.isdisjoint(node.output):
                raise
            raise WorkbenchError(f"{error} {AFTER_UNKNOWN}") from error

    return run if lost else None


def _guesses(cpu: Interpreter, node: NodeProto, arguments: Values) -> dict[str, Value]:
    with ignoring_errors("A node's outputs are guessed, since it is unknown or reads a guess"):
        return cpu.run_node(node, arguments)
    like = next((x for x in arguments.values() if isinstance(x, np.ndarray)), np.zeros((), np.float32))
    return {name: _zeros(name, cpu.graph.types.get(name, TypeProto()), like) for name in node.output if name}


def _zeros(name: str, kind: TypeProto, like: np.ndarray) -> np.ndarray:
    """Return zeros of the declared type and shape. What is not declared is taken from `like`."""
    element, dims = kind.tensor_type.elem_type, dimensions(kind)
    sizes = like.shape if dims is None or len(dims) == like.ndim else (1,) * len(dims)
    shape = [d if isinstance(d, int) else size for d, size in zip(dims or sizes, sizes, strict=True)]
    limits.require(int(np.prod(shape, dtype=np.float64)), limits.ELEMENTS, f"Tensor {name!r}", "values")
    return np.zeros(shape, helper.tensor_dtype_to_np_dtype(element) if element else like.dtype)
