"""Runs the nodes that a backend takes on that backend, and the rest of the graph on the CPU."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from onnx import AttributeProto, NodeProto, helper

from ..._core.errors import WorkbenchError
from ..._core.values import Value, Values, is_exotic
from ..._golden.interpreter import Interpreter
from ..._model import op_traits
from ..._model.known_operators import domain_of

# Takes a description of the action (for error messages), the verb and its values. Returns the reply's text and values.
Request: TypeAlias = Callable[[str, str, dict[str, Any]], tuple[str, dict[str, Any]]]

ATTRIBUTE_TYPES = {
    **dict.fromkeys((AttributeProto.INT, AttributeProto.INTS), np.int64),
    **dict.fromkeys((AttributeProto.FLOAT, AttributeProto.FLOATS), np.float32),
    AttributeProto.STRING: np.uint8,
}
MOST_PARTS = 256  # as in nodes.h
# An integer input this short may be a shape, so a kernel is kept only while it stays the same.
SHAPE_LENGTH = 8


def text(string: str | bytes) -> np.ndarray:
    """Return the string as an array of bytes, which is how the runner receives text."""
    return np.frombuffer(string.encode() if isinstance(string, str) else string, np.uint8)


@dataclass
class Backend:
    """A connection to an open runner. Each constant is sent once, however many programs use it."""

    request: Request
    _constants: dict[str, int] = field(default_factory=dict)

    def constant(self, name: str, value: Value) -> int:
        """Send the constant unless it was sent before, and return the number under which the runner stores it."""
        if name not in self._constants:
            self._constants[name] = _number(self.request(f"receiving {name!r}", "store", {"": value})[0])
        return self._constants[name]

    def forget(self) -> None:
        """Send constants anew from now on, because another model's may have the same names."""
        self._constants.clear()


@dataclass(frozen=True)
class _Kernel:
    signature: Hashable
    slot: np.ndarray | None = None
    shapes: dict[str, tuple[np.dtype, tuple[int, ...]]] = field(default_factory=dict)


class Offload:
    """One program's kernels on a backend.

    `reasons` says why nodes are on the CPU, and `seconds` how long the last run of each kernel took.
    """

    def __init__(self, backend: Backend, cpu: Interpreter) -> None:
        self._backend, self._cpu = backend, cpu
        self._kernels: dict[str, _Kernel] = {}
        self.reasons: dict[str, str] = {}
        self.seconds: dict[str, float] = {}

    def run(self, feed: Values) -> dict[str, Value]:
        """Return the graph's outputs for one feed. Kernels are compiled as they are needed."""
        graph = self._cpu.graph
        nodes = [node for node in graph.nodes if not graph.constants.issuperset(filter(None, node.output))]
        found = {**feed, **self._cpu.run(nodes, feed, graph.outputs, self._step)}
        return {name: found[name] if name in found else self._cpu.constant(name) for name in graph.outputs}

    @property
    def placement(self) -> dict[str, str]:
        """Where each node ran, by name: "device" or "cpu"."""
        taken = {name for name, kernel in self._kernels.items() if kernel.slot is not None}
        return {name: "device" if name in taken else "cpu" for name in self._cpu.graph.position}

    def _step(self, node: NodeProto, arguments: Values) -> dict[str, Value]:
        signature = tuple(_signature(value) for value in arguments.values())
        if node.name not in self._kernels or self._kernels[node.name].signature != signature:
            outputs = self._cpu.run_node(node, arguments)  # for the shapes that the kernel is compiled for
            kernel = self._compile(node, {**arguments, **outputs}, signature)
            self._release(node.name)  # only now, so that a backend can keep its packed weights
            self._kernels[node.name] = kernel
            if kernel.slot is None:
                return outputs
        if (kernel := self._kernels[node.name]).slot is None:
            return self._cpu.run_node(node, arguments)
        given = {f"<{i}": arguments[n] for i, n in enumerate(node.input) if n and n not in self._cpu.graph.constants}
        elapsed, results = self._backend.request(f"running {_label(node)}", "run", {"kernel": kernel.slot, **given})
        outputs = dict(zip(kernel.shapes, results.values(), strict=False))
        if {name: (np.asarray(v).dtype, np.shape(v)) for name, v in outputs.items()} != kernel.shapes:
            raise WorkbenchError(f"The runner's reply for {_label(node)} is garbled. Look for a write out of bounds.")
        self.seconds[node.name] = _number(elapsed) / 1e9
        return outputs

    def _compile(self, node: NodeProto, values: Values, signature: Hashable) -> _Kernel:
        constants = [name for name in node.input if name in self._cpu.graph.constants]
        if obstacle := _obstacle(node, values):
            self.reasons[node.name] = f"The backend API cannot describe it: {obstacle}."
            return _Kernel(signature)
        request, question = self._backend.request, self._describe(node, values, dict.fromkeys(constants, 0))
        if not _number(request(f"looking at {_label(node)}", "takes", question)[0]):
            self.reasons[node.name] = "The backend does not take it."
            return _Kernel(signature)
        self.reasons.pop(node.name, None)
        numbers = {name: self._backend.constant(name, values[name]) for name in constants}
        slot, _ = request(f"compiling {_label(node)}", "compile", self._describe(node, values, numbers))
        shapes = {name: (np.asarray(values[name]).dtype, np.shape(values[name])) for name in node.output if name}
        return _Kernel(signature, np.array(_number(slot), np.uint32), shapes)

    def _describe(self, node: NodeProto, values: Values, constants: dict[str, int]) -> dict[str, Any]:
        opsets = {domain_of(opset.domain): opset.version for opset in self._cpu.graph.program.skeleton.opset_import}
        parts = {"name": text(node.name), "op": text(node.op_type), "domain": text(domain_of(node.domain))}
        parts["opset"] = np.array(opsets.get(domain_of(node.domain), 0), np.int32)
        for mark, names in ("<", node.input), (">", node.output):
            for index, name in enumerate(names):
                kind = helper.np_dtype_to_tensor_dtype(np.asarray(values[name]).dtype) if name else 0
                shape = np.shape(values[name]) if name else ()
                parts[f"{mark}{index}"] = np.array([kind, constants.get(name, -1), *shape], np.int64)
        for attribute in node.attribute:
            value = helper.get_attribute_value(attribute)
            dtype = ATTRIBUTE_TYPES[attribute.type]
            parts[f"@{attribute.name}"] = text(value) if dtype is np.uint8 else np.array(value, dtype, ndmin=1)
        return parts

    def _release(self, name: str) -> None:
        if name in self._kernels and (slot := self._kernels.pop(name).slot) is not None:
            self._backend.request(f"releasing {name!r}", "release", {"kernel": slot})


def _obstacle(node: NodeProto, values: Values) -> str | None:
    """Return the reason why the node cannot be offered to a backend, or None."""
    if node.op_type in op_traits.SIZED_BY_DATA:
        return "its output's shape hangs on data"
    if max(len(node.input), len(node.output), len(node.attribute)) > MOST_PARTS:
        return f"it has over {MOST_PARTS} inputs, outputs or attributes"
    for attribute in node.attribute:
        if attribute.type not in ATTRIBUTE_TYPES:
            return f"its attribute {attribute.name!r} is neither numbers nor a string"
    for name, value in values.items():
        if not isinstance(value, np.ndarray) or value.dtype.kind not in "fiub" or is_exotic(value.dtype):
            return f"{name!r} is not a tensor of a type in workbench_backend.h"
    return None


def _signature(value: Value) -> Hashable:
    if isinstance(value, list):
        return None
    return value.shape, value.tobytes() if value.dtype == np.int64 and value.size <= SHAPE_LENGTH else None


def _label(node: NodeProto) -> str:
    return f"{node.op_type} {node.name!r}"


def _number(reply: str) -> int:
    if not reply.isdecimal() or len(reply) > 19:
        raise WorkbenchError(f"The runner's reply {reply[:40]!r} is garbled. Look for a write out of bounds.")
    return int(reply)
