"""Writes the flatbuffers that a device runs: a model with taps, and a part of it."""

from collections.abc import Container, Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np

from ..._core.errors import WorkbenchError, choices, listing
from .flatbuffer import IDENTIFIER, Subgraph, TfliteModel, schema, signatures, stored_name
from .tensors import COMPLEX, Tensor, integers

CALLERS = ("CALL_ONCE", "IF", "WHILE", "STABLEHLO_")  # operators that may run other subgraphs
ALIGNMENT = 16  # the schema asks this of buffers, and its Python classes leave it out

Shape = Sequence[int | str] | None  # a text stands for a size that is not fixed


def edited(model: TfliteModel, inputs: Mapping[str, Shape], outputs: Sequence[str], cut: Mapping[str, str]) -> bytes:
    """Return the flatbuffer that computes `outputs` from `inputs`.

    An input whose shape is fixed gets that shape. `cut` maps some inputs to the tensors that they stand in for:
    those are still computed, but their readers read the input.
    """
    main, stored = model.main, model.stored.subgraphs[0]
    index = {tensor.name: at for at, tensor in enumerate(main.tensors)}
    own_inputs, own_outputs = ([*dict.fromkeys(t.name for t in ends)] for ends in (main.inputs, main.outputs))
    is_whole = [*inputs] == own_inputs and {*outputs} >= {*own_outputs}
    has_own_names = all(stored_name(stored.tensors[index[name]]) == name for name in (*own_inputs, *own_outputs))
    if is_whole and has_own_names and model.content and [*outputs] == [tensor.name for tensor in main.outputs]:
        return model.content
    graph = copy(stored)
    graph.tensors = [named(source, tensor.name) for source, tensor in zip(stored.tensors, main.tensors, strict=True)]
    for name, source in cut.items():
        index[name] = len(graph.tensors)
        graph.tensors.append(named(graph.tensors[index[source]], name))
    for name, shape in inputs.items():
        tensor = graph.tensors[index[name]]
        if not is_whole and shape is not None and all(isinstance(size, int) for size in shape):
            tensor.shape, tensor.shapeSignature = [*shape[:-1]] if tensor.type == COMPLEX else [*shape], None
    graph.inputs, graph.outputs = ([index[name] for name in ends] for ends in (inputs, outputs))
    kept = range(len(main.operators)) if is_whole else _needed(main, {*inputs}, outputs)
    graph.operators = [copy(stored.operators[at]) for at in kept]
    stand_ins = {index[source]: index[name] for name, source in cut.items()}
    for operator in graph.operators:
        operator.inputs = [stand_ins.get(at, at) for at in integers(operator.inputs)]
    calls = any(main.operators[at].name.startswith(CALLERS) for at in kept)
    return packed(model, [graph, *(model.stored.subgraphs[1:] if calls else ())], keeps_metadata=is_whole)


def of_signature(model: TfliteModel, key: str) -> bytes:
    """Return a flatbuffer whose only entry point is the signature with this name."""
    known = signatures(model)
    if not isinstance(key, str) or key not in known:
        way_out = choices(key, known) if known else "It has none, so leave signature= out."
        raise WorkbenchError(f"The model has no signature {key!r}. {way_out}")
    graph, others = model.stored.subgraphs[known[key]], model.stored.subgraphs[1:]
    calls = any(operator.name.startswith(CALLERS) for operator in model.subgraphs[known[key]].operators)
    unused = schema().SubGraphT(tensors=[], operators=[])  # it keeps the numbers of the subgraphs after it
    others = [unused if at in known.values() else other for at, other in enumerate(others, 1) if calls]
    return packed(model, [graph, *others], keeps_metadata=False)


def without_operators(model: TfliteModel, names: Container[str]) -> TfliteModel:
    """Return the model with constant zeros in place of the outputs of these operators."""
    stored, graph = copy(model.stored), copy(model.stored.subgraphs[0])
    stored.buffers, graph.tensors, graph.operators = [*stored.buffers], [*graph.tensors], []
    for operator, source in zip(model.main.operators, model.stored.subgraphs[0].operators, strict=True):
        if operator.name not in names:
            graph.operators.append(source)
            continue
        for tensor, at in zip(operator.outputs, integers(source.outputs), strict=True):
            graph.tensors[at] = copy(graph.tensors[at])
            graph.tensors[at].buffer = len(stored.buffers)
            stored.buffers.append(schema().BufferT(_zeros(tensor)))
    stored.subgraphs = [graph, *stored.subgraphs[1:]]
    operators = tuple(operator for operator in model.main.operators if operator.name not in names)
    return TfliteModel(b"", stored, (replace(model.main, operators=operators), *model.subgraphs[1:]))


def _zeros(tensor: Tensor) -> np.ndarray:
    if tensor.dtype is None or tensor.dtype.kind == "O":
        raise WorkbenchError(f"The device lacks the operator that gives {tensor.name!r}, and zeros cannot stand in.")
    return np.full(tensor.shape, tensor.zero if tensor.is_quantized else 0, tensor.dtype).ravel().view(np.uint8)


def named(stored: Any, name: str) -> Any:
    """Return a copy of the schema's tensor with this name."""
    tensor = copy(stored)
    tensor.name = name
    return tensor


def _needed(main: Subgraph, given: set[str], outputs: Sequence[str]) -> list[int]:
    """Return the positions of the operators that the outputs need.

    One that reads a resource, such as a variable, needs those that used it before, and the model's initializer.
    """
    wanted, needed = {*outputs} - given, []
    for at, operator in reversed(list(enumerate(main.operators))):
        reads: list[Tensor] = [tensor for tensor in operator.inputs if tensor]
        touched = [*operator.outputs, *(tensor for tensor in reads if tensor.is_resource or tensor.is_variable)]
        is_initializer = operator.name == "CALL_ONCE" and any(t.is_resource and t.name in wanted for t in main.tensors)
        if is_initializer or any(tensor.name in wanted for tensor in touched):
            needed.append(at)
            wanted |= {tensor.name for tensor in reads} - given
    if missing := [tensor.name for tensor in main.inputs if tensor.name in wanted]:
        raise WorkbenchError(
            f"This part of the model cannot run alone: through a resource, it reads {listing(missing)}."
        )
    return needed[::-1]


def packed(model: TfliteModel, graphs: Sequence[Any], keeps_metadata: bool) -> bytes:
    """Return a flatbuffer of these subgraphs, with only the tensors, buffers and operator codes that they use."""
    import flatbuffers

    buffers, codes = {0: 0}, dict[int, int]()
    new = schema().ModelT()
    new.version, new.description = model.stored.version, model.stored.description
    new.subgraphs = [_renumbered(graph, buffers, codes) for graph in graphs]
    new.metadata = [copy(entry) for entry in model.stored.metadata or () if keeps_metadata]
    for entry in new.metadata:
        entry.buffer = buffers.setdefault(entry.buffer, len(buffers))
    new.buffers = [_AlignedBuffer(model.stored.buffers[at]) for at in buffers]
    new.operatorCodes = [model.stored.operatorCodes[at] for at in codes]
    builder = flatbuffers.Builder(len(model.content) if keeps_metadata else 1024)
    builder.Finish(new.Pack(builder), IDENTIFIER)
    return bytes(builder.Output())


def _renumbered(source: Any, buffers: dict[int, int], codes: dict[int, int]) -> Any:
    """Return a copy of the subgraph with its tensors numbered anew. Add what it uses to `buffers` and `codes`."""
    graph, tensors = copy(source), dict[int, int]()

    def renumber(vector: Any) -> list[int]:
        return [-1 if at == -1 else tensors.setdefault(at, len(tensors)) for at in integers(vector)]

    graph.inputs, graph.operators = renumber(source.inputs), [copy(operator) for operator in source.operators or ()]
    for operator in graph.operators:
        operator.opcodeIndex = codes.setdefault(operator.opcodeIndex, len(codes))
        operator.inputs, operator.outputs = renumber(operator.inputs), renumber(operator.outputs)
        operator.intermediates = renumber(operator.intermediates) or None
    graph.outputs = renumber(source.outputs)
    graph.tensors = [copy(source.tensors[at]) for at in tensors]
    for tensor in graph.tensors:  # scales by block or by several axes are tensors too, which no operator lists
        if hasattr(getattr(tensor.quantization, "details", None), "scales"):
            tensor.quantization = copy(tensor.quantization)
            details = tensor.quantization.details = copy(tensor.quantization.details)
            details.scales, details.zeroPoints = renumber([details.scales, details.zeroPoints])
    graph.tensors += [copy(source.tensors[at]) for at in [*tensors][len(graph.tensors) :]]
    for tensor in graph.tensors:
        tensor.buffer = buffers.setdefault(tensor.buffer, len(buffers))
    return graph


class _AlignedBuffer:
    """A buffer whose values start at a multiple of `ALIGNMENT`, as vector instructions need."""

    def __init__(self, stored: Any) -> None:
        self._stored = stored

    def Pack(self, builder: Any) -> int:
        if self._stored.data is not None:
            builder.Prep(ALIGNMENT, len(self._stored.data))
        return int(self._stored.Pack(builder))
