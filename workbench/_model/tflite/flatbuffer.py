"""Reads and checks a .tflite file."""

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any

import numpy as np

from ..._core.errors import WorkbenchError
from .sizes import MeteredBytes, check_tables, check_vectors
from .tensors import Tensor, integers, read_tensor, with_blocks

IDENTIFIER = b"TFL3"
CUSTOM = 32  # the code of each custom operator
NO_LITERT = 'A .tflite model is read with the package ai-edge-litert. Install it, or the extra "litert" of Workbench.'
# A compiler replaces the layers that its chip runs by one custom operator.
COMPILED = {"ethos-u": "Vela", "edgetpu-custom-op": "the Edge TPU compiler", "vsi-npu": "VeriSilicon's compiler"}
COMPILED |= {"NeutronGraph": "NXP's Neutron converter", "DISPATCH_OP": "LiteRT's compiler for NPUs"}


@dataclass(frozen=True, eq=False)
class Operator:
    """An operator of a subgraph. `name` is the builtin's, such as CONV_2D, or the custom code."""

    name: str
    code: int  # of the schema's BuiltinOperator
    inputs: tuple[Tensor | None, ...]  # None stands for an optional input that is left out
    outputs: tuple[Tensor, ...]
    intermediates: tuple[Tensor, ...]
    options: Any

    @property
    def is_custom(self) -> bool:
        return self.code == CUSTOM

    def input(self, position: int) -> Tensor | None:
        """Return an input, or None if the operator does not have it."""
        return self.inputs[position] if position < len(self.inputs) else None

    def option(self, name: str, default: Any = 0) -> Any:
        """Return an option by the schema's name for it. LiteRT takes zeros where the file has no options."""
        return getattr(self.options, name, default)


@dataclass(frozen=True, eq=False)
class Subgraph:
    """A subgraph. Its operators are in execution order, and its tensors have unique names."""

    tensors: tuple[Tensor, ...]
    operators: tuple[Operator, ...]
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]


@dataclass(frozen=True, eq=False)
class TfliteModel:
    """A .tflite file: its bytes, the schema's `ModelT`, and the same subgraphs in a checked form.

    A model that was changed after it was read has no bytes.
    """

    content: bytes
    stored: Any
    subgraphs: tuple[Subgraph, ...]

    def __reduce__(self) -> tuple[Any, tuple]:
        return read_tflite, (self.content, "The model")

    @property
    def main(self) -> Subgraph:
        return self.subgraphs[0]


def is_tflite(head: bytes) -> bool:
    """Tell whether a file that starts with these bytes is a TFLite model."""
    return head[4:8] == IDENTIFIER


def schema() -> ModuleType:
    """Return LiteRT's classes for the flatbuffer."""
    try:
        from ai_edge_litert import schema_py_generated
    except ImportError as error:
        raise WorkbenchError(NO_LITERT) from error
    return schema_py_generated


@contextmanager
def refusing_damage(subject: object, where: str = "") -> Iterator[None]:
    """Turn the errors that come from following a wrong offset, index or size into one that says so."""
    try:
        yield
    except (struct.error, ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
        raise WorkbenchError(
            f"{subject} is a damaged or truncated TFLite model{where}. Copy it again, or convert it again. "
            f"The reader says: {error}"
        ) from error


def read_tflite(content: bytes, subject: object) -> TfliteModel:
    """Return the model in these bytes. `subject` names it in messages."""
    with refusing_damage(subject):
        metered = np.frombuffer(content, np.uint8).view(MeteredBytes)
        root = schema().Model.GetRootAs(metered, 0)
        check_tables(root, len(content), subject)
        stored = schema().ModelT.InitFromObj(root)
        check_vectors(stored.subgraphs, metered)
        _take_in_outer_data(stored, content)
        names = _operator_names(stored)
        model = TfliteModel(content, stored, tuple(_subgraph(stored, graph, names) for graph in stored.subgraphs))
        for entry in stored.metadata or ():
            if entry.buffer >= len(stored.buffers):
                raise ValueError("its metadata lies in a buffer that it does not have")
        if any(subgraph >= len(model.subgraphs) for subgraph in signatures(model).values()):
            raise ValueError("a signature names a subgraph that it does not have")
        if not model.main.outputs:
            raise ValueError("it has no outputs")
    if compiled := [operator.name for operator in model.main.operators if operator.name in COMPILED]:
        raise WorkbenchError(
            f"{subject} was already compiled by {COMPILED[compiled[0]]}, which has merged its layers into the operator "
            f"{compiled[0]!r}. Pass the original .tflite file, from before that step."
        )
    return model


def signatures(model: TfliteModel) -> dict[str, int]:
    """Return the subgraph of each of the file's entry points, by its name."""
    listed = model.stored.signatureDefs or ()
    return {(found.signatureKey or b"").decode(errors="replace"): found.subgraphIndex for found in listed}


def stored_name(stored: Any) -> str:
    """Return the name that the file gives a tensor."""
    return (stored.name or b"").decode(errors="replace")


def _take_in_outer_data(stored: Any, content: bytes) -> None:
    """Move into the model's objects what newer converters put after the flatbuffer: weights and large options."""
    stored.buffers = stored.buffers or [schema().BufferT()]
    for buffer in stored.buffers:
        if buffer.offset > 1:
            buffer.data, buffer.offset, buffer.size = np.frombuffer(content, "u1", buffer.size, buffer.offset), 0, 0
    for operator in (operator for graph in stored.subgraphs for operator in graph.operators or ()):
        if (start := operator.largeCustomOptionsOffset) > 1:
            operator.customOptions = np.frombuffer(content, "u1", operator.largeCustomOptionsSize, start)
            operator.largeCustomOptionsOffset = operator.largeCustomOptionsSize = 0


def _operator_names(stored: Any) -> list[tuple[str, int]]:
    """Return the name and the number of each operator code."""
    builtins = {number: name for name, number in vars(schema().BuiltinOperator).items() if name.isupper()}
    numbers = [max(code.builtinCode, code.deprecatedBuiltinCode) for code in stored.operatorCodes or ()]
    return [
        (code.customCode.decode(errors="replace") if n == CUSTOM else builtins.get(n, f"BUILTIN_{n}"), n)
        for n, code in zip(numbers, stored.operatorCodes or (), strict=True)
    ]


def _subgraph(model: Any, graph: Any, operator_names: Sequence[tuple[str, int]]) -> Subgraph:
    tensors: dict[int, Tensor] = {}
    written = {index for operator in graph.operators or () for index in integers(operator.outputs)}
    given = {*integers(graph.inputs), *written}
    for index, name in _unique_names(graph).items():
        stored = graph.tensors[index]
        content = model.buffers[stored.buffer].data if stored.buffer and index not in given else None
        tensor = read_tensor(stored, name, content if content is not None and len(content) else None)
        tensors[index] = replace(tensor, data=None) if index in given else tensor
    tensors |= {index: with_blocks(tensor, graph.tensors[index], tensors) for index, tensor in tensors.items()}

    def look_up(vector: Any) -> tuple[Tensor, ...]:
        return tuple(tensors[index] for index in integers(vector))

    operators = tuple(
        Operator(
            operator_names[operator.opcodeIndex][0],
            operator_names[operator.opcodeIndex][1],
            tuple(None if index == -1 else tensors[index] for index in integers(operator.inputs)),
            look_up(operator.outputs),
            look_up(operator.intermediates),
            operator.builtinOptions or operator.builtinOptions2,
        )
        for operator in graph.operators or ()
    )
    ordered = tuple(tensors[index] for index in range(len(tensors)))
    return Subgraph(ordered, operators, look_up(graph.inputs), look_up(graph.outputs))


def _unique_names(graph: Any) -> dict[int, str]:
    """Name each tensor. One with no name, or with another's, gets its index added. Inputs and outputs choose first."""
    names = dict(enumerate(map(stored_name, graph.tensors or ())))
    taken, seen, found = set(names.values()), {""}, {}
    for index in dict.fromkeys([*integers(graph.inputs), *integers(graph.outputs), *names]):
        if (name := names[index]) in seen:
            name = f"{name or 'tensor'}_{index}"
            while name in taken:
                name += "_"
        seen.add(name)
        taken.add(name)
        found[index] = name
    return found
