"""The interface of what a model was made from, and the record of its run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from .._core.precision import Precision
from .._core.values import Values, same_bits
from .._model.graph import Graph


@dataclass(frozen=True, eq=False)
class Operation:
    """One result of a torch function or of a node. No later in-place operator changes its `value`.

    `module` is the path of the innermost submodule that was running, and `kind` is its class. For a model, `module` is
    the node's name, `function` its operator, and `tensor` the name of its output.
    """

    index: int
    function: str
    module: str
    kind: str
    tensor: str
    value: np.ndarray
    sources: tuple["Operation", ...]


@dataclass(frozen=True)
class Trace:
    """The operations in order. `outputs` has the one for each output, with its value in the output's shape."""

    operations: Sequence[Operation]
    outputs: Mapping[str, tuple[Operation, np.ndarray]]

    def repeats(self, operation: Operation) -> bool:
        """Tell whether this run gave the same value as an operation of another run did."""
        same_place = self.operations[operation.index : operation.index + 1]
        return any(same_bits(own.value, operation.value) for own in same_place)


def record(
    operations: list[Operation], place: tuple[str, str, str, str], value: np.ndarray, sources: tuple[Operation, ...]
) -> Operation:
    """Append a result, with its function, module, kind and tensor. One that only reshapes a source is that source."""
    for source in (op for op in sources if (op.value.dtype, op.value.size) == (value.dtype, value.size)):
        if same_bits(source.value.flat[-8:], value.flat[-8:]) and same_bits(source.value.ravel(), value.ravel()):
            return source
    operations.append(Operation(len(operations), *place, value, sources))
    return operations[-1]


class Ancestor(Protocol):
    """A module or a model that another model was made from. `label` names it in a result, and `noun` in a finding."""

    @property
    def label(self) -> str: ...

    @property
    def noun(self) -> str: ...

    @property
    def graph(self) -> Graph | None:
        """The model. A module has none, and so states neither its inputs nor its outputs."""

    @property
    def precision(self) -> Precision:
        """The format in which it computes."""

    def outputs(self, feed: Values) -> dict[str, np.ndarray]:
        """Return the outputs by its own names. A module takes the values of `feed` in order."""

    def trace(self, feed: Values) -> Trace:
        """Return all that it computes from these inputs."""

    def describe(self, operations: Sequence[Operation]) -> str:
        """Return the words for some of its steps, of which the first is the main one."""
