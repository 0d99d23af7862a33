"""A model while it is drawn, in ONNX or in TFLite: its tensors and its nodes."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..._core.values import is_float
from . import values
from .choices import Chooser
from .specimen import DATA, NOT_FINITE, OVERFLOW, QDQ, TYPE

# The most elements in a tensor. Larger ones cost time, and reach no further code in most kernels.
ROOM = 6000
# How often each type is drawn. A device has the most kernels for float32.
TYPE_WEIGHTS = {"float32": 5, "float16": 2, QDQ: 3}
RANKS = (2, 1, 3, 4, 4, 5)


@dataclass
class SketchNode:
    """One node. An input that is left out has no name."""

    op: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any] = field(default_factory=dict)


class CaseSketch:
    """Collects the tensors and the nodes of one case. A QDQ case is drawn in float32, and quantized afterwards."""

    def __init__(self, chooser: Chooser, types: Sequence[str]) -> None:
        self.chooser, self.pick, self.flag, self.size = chooser, chooser.pick, chooser.flag, chooser.size
        self.type = self.pick(TYPE, [name for name in types for _ in range(TYPE_WEIGHTS.get(name, 1))])
        self.dtype = values.dtype_of("float32" if self.type == QDQ else self.type)
        self.is_float = is_float(self.dtype)
        self.tensors: dict[str, np.ndarray] = {}
        self.constants: set[str] = set()
        self.steps: list[SketchNode] = []
        self.shown: list[str] = []  # outputs of the model that a node reads too
        self.notes: dict[str, Any] = {}  # further facts for conditions
        self.left_open, self._kind, self._limit = "", "", int(np.iinfo(np.uint64).max)

    def data(self, kinds: Sequence[str] = values.FLOATS, terms: int = 1, power: int = 1, has_nan: bool = False) -> str:
        """Choose the kind of the inputs' values, and return it.

        An integer result adds up `terms` products of `power` inputs each. `has_nan` tells that the result for NaN and
        infinite inputs is specified.
        """
        if self.type == QDQ:
            kinds = [kind for kind in kinds if kind in (values.NORMAL, values.NEGATIVE)]
        elif self.dtype.kind in "iu" and kinds is values.FOR_FUNCTIONS:
            kinds = values.FOR_INTEGER_FUNCTIONS
        elif not self.is_float:
            may_overflow = (terms, power) != (1, 1)  # then the limits give an open result, which tells little
            kinds = [*values.INTEGERS, *[values.LIMITS] * 2 * (not may_overflow)][: 1 if self.type == "bool" else None]
        elif has_nan and kinds in (values.FLOATS, values.FOR_FUNCTIONS):
            kinds = [*kinds, *[values.NONFINITE] * 3]
        self._kind = self.pick(DATA, kinds)
        if self.dtype.kind in "iu" and (terms, power) != (1, 1):
            self._limit = max(int((np.iinfo(self.dtype).max // terms) ** (1 / power) * 0.99), 1)
            self.leave_open(OVERFLOW, self._kind == values.LIMITS or terms > np.iinfo(self.dtype).max)
        self.leave_open(NOT_FINITE, self._kind == values.NONFINITE and not has_nan)
        return self._kind

    def leave_open(self, reason: str, when: object = True) -> None:
        """Note that the specification does not decide this case's result."""
        self.left_open = self.left_open or (reason if when else "")

    def rng(self, name: str) -> np.random.Generator:
        """Return the random numbers for one tensor. They do not depend on the case's other choices."""
        return np.random.default_rng([self.chooser.seed, zlib.crc32(name.encode())])

    def input(self, name: str, shape: Sequence[int], domain: values.Domain | None = None, dtype: Any = None) -> str:
        """Add an input of the model, with the chosen kind of values."""
        kind, dtype = self._kind or self.data(), np.dtype(self.dtype if dtype is None else dtype)
        return self.add(name, values.filled(self.rng(name), shape, dtype, kind, domain, self._limit))

    def operand(self, name: str, shape: Sequence[int], domain: values.Domain | None = None) -> str:
        """Add an input like `input`, or a constant with such values."""
        self.input(name, shape, domain)
        return self.add(name, self.tensors[name], self.flag(f"`{name}` is a constant", 3))

    def weights(self, name: str, shape: Sequence[int], scale: float = 1, domain: values.Domain | None = None) -> str:
        """Add normal values, which are a constant in most cases."""
        if not self.is_float:
            return self.operand(name, shape)
        x = self.rng(name).standard_normal(shape) * scale
        return self.parameter(name, domain(x) if domain else x, self.dtype)

    def parameter(self, name: str, value: Any, dtype: Any = np.int64) -> str:
        """Add these values as a constant or, in some cases, as an input. None leaves the operand out."""
        if value is None:
            return ""
        is_fed = self.type != QDQ and self.flag(f"`{name}` is an input of the model", 8)
        return self.add(name, np.array(value).astype(dtype), not is_fed)

    def constant(self, name: str, value: Any, dtype: Any = None) -> str:
        """Add a constant, by default in the case's type."""
        return self.add(name, np.array(value).astype(self.dtype if dtype is None else dtype), True)

    def add(self, name: str, value: np.ndarray, is_constant: bool = False) -> str:
        self.tensors[name] = value
        self.constants |= {name} if is_constant else set()
        return name

    def given(self, name: str, one_in: int = 2) -> bool:
        """Choose whether an optional operand is there."""
        return self.flag(f"`{name}` is given", one_in)

    def node(self, op: str, *inputs: str, **attributes: Any) -> str:
        """Add a node with one output, and return that. An attribute that is None is left out."""
        return self.nodes(op, 1, *inputs, **attributes)[0]

    def nodes(self, op: str, count: int, *inputs: str, **attributes: Any) -> list[str]:
        """Add a node with `count` outputs, and return them."""
        read = list(inputs)
        while read and not read[-1]:
            read.pop()
        stem = f"{op.rpartition('.')[2].lower()}{len(self.steps)}"
        outputs = [f"{stem}_out{at or ''}" for at in range(count)]
        self.steps.append(SketchNode(op, read, outputs, {key: x for key, x in attributes.items() if x is not None}))
        return outputs

    @property
    def outputs(self) -> list[str]:
        read = {name for step in self.steps for name in step.inputs}
        return [name for step in self.steps for name in step.outputs if name not in read or name in self.shown]

    def shape(self, ranks: Sequence[int] = RANKS, room: int = ROOM, least: int = 1) -> list[int]:
        """Choose the shape of the first input. The axes are named from the last, which a lower rank keeps."""
        rank = self.pick("the rank", ranks)
        return self.chooser.sizes([f"size[{axis}]" for axis in range(-rank, 0)], room, [least] * rank)

    def axis(self, rank: int, name: str = "`axis`") -> int:
        """Choose an axis. The simplest is the last."""
        return self.pick(name, [-1, *range(rank), *range(-rank, -1)])

    def axes(self, rank: int) -> list[int]:
        """Choose some of the axes, in any order and with any sign."""
        first, mask = self.axis(rank, "axes[first]"), self.pick("axes[others]", [0, 0, 0, 1, 2, 3, 5, 6, 15])
        others = [axis for axis in range(rank) if mask >> axis & 1 and axis != first % rank]
        return sorted([first, *(axis - rank * (first < 0) for axis in others)], reverse=self.flag("axes[down]", 5))

    def permutation(self, rank: int, name: str = "perm") -> list[int]:
        left = list(range(rank))
        return [left.pop(self.pick(f"{name}[{at}]", range(len(left)))) for at in range(rank)]

    def per_axis(self, name: str, rank: int, options: Sequence[int]) -> list[int]:
        """Choose a value for all axes and, in some cases, another for one of them."""
        found = [self.pick(f"{name}[all]", options)] * rank
        if rank > 1 and (axis := self.pick(f"{name}[axis]", [None] * rank + [*range(rank)])) is not None:
            found[axis] = self.pick(f"{name}[other]", options)
        return found

    def broadcast(self, name: str, shape: Sequence[int]) -> list[int]:
        """Choose the shape of an operand that broadcasts to this one."""
        found = self.broadcast_shape(f"the broadcast of `{name}`", shape)
        self.notes[f"`{name}` is broadcast"] = found != list(shape)
        return found

    def broadcast_shape(self, choice: str, shape: Sequence[int]) -> list[int]:
        """Make the choice of that name: a shape that broadcasts to this one."""
        rank, last = len(shape), len(shape) - 1
        forms = {
            "none": list(shape),
            "a scalar": [],
            "one element": [1] * rank,
            "a vector": list(shape[-1:]),
            "by channel": [size if axis == 1 else 1 for axis, size in enumerate(shape)][rank > 2 :],
            "along the last axis": [1 if axis == last else size for axis, size in enumerate(shape)],
            "along the first axis": [1 if axis == 0 else size for axis, size in enumerate(shape)],
            "along inner axes": [size if axis in (0, last) else 1 for axis, size in enumerate(shape)],
        }
        return forms[self.pick(choice, ["none", *forms])]

    def pair(self, ranks: Sequence[int] = (*RANKS, 0)) -> tuple[list[int], list[int]]:
        """Choose the shapes of the operands A and B, which broadcast to each other."""
        shape = self.shape(ranks)
        found = self.broadcast("A", shape) if self.flag("A[broadcast]", 4) else shape, self.broadcast("B", shape)
        self.notes["an operand is broadcast"] = found[0] != found[1]
        return found
