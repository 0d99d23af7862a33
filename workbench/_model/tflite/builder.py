"""Writes the ONNX nodes that stand for one TFLite operator."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike
from onnx import GraphProto, NodeProto, helper

from .. import tags
from .flatbuffer import Operator
from .tensors import Tensor
from .variables import BEFORE, zeros

# The name of an ONNX tensor, or the value of a constant. "" leaves an optional input out.
Operand: TypeAlias = str | np.ndarray | Sequence[int] | float
# By the schema's ActivationFunctionType: the operator, and its other inputs.
FUSED = {1: ("Relu", ()), 2: ("Clip", (-1, 1)), 3: ("Clip", (0, 6)), 4: ("Tanh", ())}


class Unsupported(Exception):
    """The twin cannot compute this form of the operator. The text completes "it has …"."""


@dataclass
class Scope:
    """What the operators of a twin share while a subgraph is translated.

    `prefix` keeps the names of an inner subgraph apart. `translate` gives another subgraph as an ONNX graph that reads
    the given tensors of this one.
    """

    prefix: str
    translate: Callable[[int, Sequence[str]], GraphProto]
    initializers: dict[str, np.ndarray]
    taken: set[str]
    spend: Callable[[int], None]  # counts the characters of the names in each node, and raises past the limit
    folded: dict[Tensor, Tensor] = field(default_factory=dict)  # computed tensors whose values are known
    aliases: dict[Tensor, str] = field(default_factory=dict)  # inputs of an inner subgraph
    handles: dict[Tensor, object] = field(default_factory=dict)  # the variable that a resource tensor stands for
    variables: dict[object, str] = field(default_factory=dict)  # the tensor that holds each variable's value by now
    assigned: set[object] = field(default_factory=set)  # the variables that this run has set by now
    # With steps: the variables that change and whether they can be followed, and the input and first value of each.
    changing: Mapping[object, bool] = field(default_factory=dict)
    carried: dict[object, tuple[Tensor, np.ndarray]] = field(default_factory=dict)

    def carry(self, variable: object, like: Tensor, first: np.ndarray) -> Tensor:
        """Return a new input of the twin, which has the value that the last step left in a variable."""
        before = replace(like, name=like.name + BEFORE, is_variable=False)
        self.carried[variable] = before, first
        self.taken.add(before.name)
        return before

    def name(self, tensor: Tensor) -> str:
        return self.aliases.get(tensor) or self.prefix + tensor.name

    def fresh(self, stem: str) -> str:
        """Return a name that no tensor has."""
        name = f"{stem}#{len(self.taken)}"
        while name in self.taken:
            name += "_"
        self.taken.add(name)
        return name


class Builder:
    """Collects the nodes of one operator.

    A translation reads its inputs in real numbers, and `finish` quantizes its results. With `copies`, the operator
    moves codes as they are, whatever the scales say.
    """

    def __init__(self, scope: Scope, operator: Operator, copies: bool = False) -> None:
        self.scope, self.operator, self.option, self._copies = scope, operator, operator.option, copies
        self.nodes: list[NodeProto] = []
        self._kept: dict[Tensor, str] = {}
        self._layer = scope.name(operator.outputs[0]) if operator.outputs else scope.prefix + operator.name

    @property
    def output(self) -> Tensor:
        return self.operator.outputs[0]

    def has(self, position: int) -> bool:
        """Tell whether the operator has this optional input."""
        return self.operator.input(position) is not None

    def tensor(self, position: int) -> Tensor:
        """Return one of the operator's inputs."""
        if (tensor := self.operator.input(position)) is None:
            raise ValueError(f"input {position} is missing")
        return self.scope.folded.get(tensor, tensor)

    def rank(self, position: int = 0) -> int:
        return len(self.tensor(position).shape)

    def value(self, position: int) -> np.ndarray:
        """Return the value of an input that must be a constant."""
        if (data := self.tensor(position).data) is None:
            raise Unsupported(f"an input {position} that is computed at run time")
        return data

    def raw(self, position: int) -> str:
        """Return an input as it is stored."""
        return self._stored(self.tensor(position))

    def real(self, position: int = 0, order: Sequence[int] | None = None) -> str:
        """Return an input in real numbers, and with its axes in `order`. Without steps, a state is zero."""
        tensor = self.tensor(position)
        if tensor.is_variable and self.scope.changing:
            if not self.scope.changing.get(tensor):
                raise Unsupported("a state that lies in a subgraph, or that other operators share")
            return self.dequantized(self.scope.carry(tensor, tensor, zeros(tensor)), order)
        if tensor.is_variable:
            return self.constant(np.zeros(tensor.shape, np.float32))
        if self._copies and tensor.is_quantized and self.output.is_quantized and not tensor.is_per_channel:
            tensor = self._like_output(tensor)
        return self.dequantized(tensor, order)

    def keep(self, position: int, value: str) -> None:
        """Leave real numbers in the state at this input, for the next step."""
        if (tensor := self.tensor(position)) in self.scope.carried:
            self._kept[tensor] = value

    def reals(self) -> list[str]:
        """Return all inputs in real numbers."""
        return [self.real(position) for position in range(len(self.operator.inputs))]

    def dequantized(self, tensor: Tensor, order: Sequence[int] | None = None) -> str:
        """Return a tensor in real numbers. The axes of a constant are put in `order` at once."""
        if order is not None and tensor.data is not None:
            arrays = ("data", "scale", "zero") if tensor.block else ("data",)
            moved: dict[str, Any] = {key: np.ascontiguousarray(getattr(tensor, key).transpose(order)) for key in arrays}
            name, axis = self.scope.fresh(tensor.name), order.index(tensor.axis)
            return self.dequantized(replace(tensor, name=name, axis=axis, **moved))
        name = self._stored(tensor)
        if tensor.is_quantized:
            name = self.glue("DequantizeLinear", name, *self._grid(tensor), **self._axis(tensor))
        return name if order is None else self.glue("Transpose", name, perm=order)

    def integers(self, position: int) -> Operand:
        """Return an input that holds sizes or indices, in the type that ONNX wants."""
        tensor = self.tensor(position)
        return self.cast(self.raw(position), np.int64) if tensor.data is None else tensor.data.astype(np.int64)

    def vector(self, position: int) -> Operand:
        """Return such an input with one axis."""
        found = self.integers(position)
        return self.glue("Reshape", found, [-1]) if isinstance(found, str) else np.ravel(found)

    def constant(self, value: Operand) -> str:
        """Return the name of an operand. A list holds sizes, and a number gets the type of the operator's results."""
        if isinstance(value, str):
            return value
        name = self.scope.fresh(self._layer)
        dtype = np.int64 if isinstance(value, Sequence) else real_type(self.output) if np.isscalar(value) else None
        self.scope.initializers[name] = np.asarray(value, dtype)
        return name

    def core(self, op: str, *inputs: Operand, **attributes: Any) -> str:
        """Add a node that computes, and return its output. The first such node is the layer's main one."""
        return self.several(op, 1, *inputs, **attributes)[0]

    def several(self, op: str, count: int, *inputs: Operand, **attributes: Any) -> list[str]:
        """Add a node that computes `count` outputs."""
        outputs = self._add(op, count, inputs, attributes)
        self.tag(tags.CORE, "yes")
        return outputs

    def glue(self, op: str, *inputs: Operand, **attributes: Any) -> str:
        """Add a node in which no fault is searched for, such as a change of layout, and return its output."""
        return self._add(op, 1, inputs, attributes)[0]

    def cast(self, name: Operand, dtype: DTypeLike | None) -> str:
        return self.glue("Cast", name, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def tag(self, key: str, value: str) -> None:
        """Tag the node that was added last."""
        self.nodes[-1].metadata_props.add(key=key, value=value)

    def activated(self, name: str, add: Callable[..., str] | None = None) -> str:
        """Apply the operator's fused activation."""
        if not (code := self.option("fusedActivationFunction")):
            return name
        if code not in FUSED:
            raise Unsupported(f"the fused activation {code}")
        op, bounds = FUSED[code]
        return (add or self.core)(op, name, *bounds)

    def rounded(self, name: str, like: Tensor) -> str:
        """Round real numbers to a tensor's grid, if it has one."""
        if not like.is_quantized:
            return name
        return self.glue("DequantizeLinear", self.glue("QuantizeLinear", name, *self._grid(like)), *self._grid(like))

    def finish(self, results: Sequence[str]) -> list[NodeProto]:
        """Return the nodes, with the results quantized and written to the operator's outputs."""
        renamed: dict[str, str] = {}
        written = [*zip(results, self.operator.outputs, strict=True), *((x, t) for t, x in self._kept.items())]
        for name, tensor in written:
            if tensor.dtype is None:
                continue
            if tensor.is_quantized:
                name = self.glue("QuantizeLinear", name, *self._grid(tensor), **self._axis(tensor))
            elif name in renamed or not self._writes(name):
                name = self.glue("Identity", name)
            renamed[name] = self.scope.name(tensor)
        self.scope.variables.update({tensor: tensor.name for tensor in self._kept})
        for node in self.nodes:
            for names in (node.input, node.output):
                names[:] = [renamed.get(name, name) for name in names]
            node.metadata_props.add(key=tags.LAYER, value=self._layer)
        main = next((node for node in self.nodes if tags.tag(node, tags.CORE)), self.nodes[-1])
        main.name = self._layer
        main.metadata_props.add(key=tags.OPERATOR, value=self.operator.name)
        return self.nodes

    def _writes(self, name: str) -> bool:
        return any(name in node.output for node in self.nodes)

    def _add(self, op: str, count: int, inputs: Sequence[Operand], attributes: dict[str, Any]) -> list[str]:
        outputs = [self.scope.fresh(self._layer) for _ in range(count)]
        names = [*map(self.constant, inputs)]
        self.scope.spend(sum(map(len, (*names, *outputs, outputs[0], self._layer))))
        self.nodes.append(helper.make_node(op, names, outputs, outputs[0], **attributes))
        return outputs

    def _stored(self, tensor: Tensor) -> str:
        name = self.scope.name(tensor)
        if tensor.data is not None:
            self.scope.initializers[name] = tensor.data
        return name

    def _like_output(self, tensor: Tensor) -> Tensor:
        same = replace(tensor, scale=self.output.scale, zero=self.output.zero)
        self.scope.aliases[same] = self.scope.name(tensor)
        return same

    def _grid(self, tensor: Tensor) -> tuple[np.ndarray, np.ndarray]:
        return np.asarray(tensor.scale), np.asarray(tensor.zero)

    def _axis(self, tensor: Tensor) -> dict[str, int]:
        if tensor.block:
            return {"axis": tensor.axis, "block_size": tensor.block}
        return {"axis": tensor.axis} if tensor.is_per_channel else {}


def real_type(tensor: Tensor) -> np.dtype:
    """Return the type in which the twin computes a tensor. A complex number is two floats, along a last axis."""
    is_float32 = tensor.is_quantized or tensor.dtype is None or tensor.dtype.kind == "c"
    return np.dtype(np.float32 if is_float32 else tensor.dtype)


Translation: TypeAlias = Callable[[Builder], str | Sequence[str]]
