"""Finds the variables that change from one step to the next, and writes the file that takes their values as inputs.

TFLite has two kinds: resources, which operators read and assign, and the tensors that a recurrent operator changes.
"""

from collections import Counter
from collections.abc import Collection
from copy import copy
from typing import Any

import numpy as np

from .edit import named, packed
from .flatbuffer import Operator, TfliteModel, read_tflite, schema
from .tensors import Tensor

BEFORE = "/before"  # after a tensor's name: the input that gives it the value which the last step left


def has_variables(model: TfliteModel) -> bool:
    """Tell whether a run of the model may change the next one."""
    operands = (t for graph in model.subgraphs for operator in graph.operators for t in operator.inputs if t)
    return any(tensor.is_variable or tensor.is_resource for tensor in operands)


def resource_of(handle: Operator) -> object:
    """Return what all handles of one resource have in common."""
    return handle.option("container"), handle.option("sharedName")


def changing(model: TfliteModel) -> dict[object, bool]:
    """Return the resources and the tensors that a step may change, and whether the twin can follow each.

    It cannot follow a change inside another subgraph, nor a tensor that several operators share.
    """
    first = {op.option("initSubgraphIndex") for op in model.main.operators if op.name == "CALL_ONCE"}
    resources = {resource_of(op) for op in model.main.operators if op.name == "VAR_HANDLE"}
    found: dict[object, bool] = {}
    for graph in (graph for at, graph in enumerate(model.subgraphs) if at not in first):
        handles = {
            tensor: [resource_of(op)] for op in graph.operators if op.name == "VAR_HANDLE" for tensor in op.outputs
        }
        for operator in (op for op in graph.operators if op.name == "ASSIGN_VARIABLE" and op.input(0)):
            found |= dict.fromkeys(handles.get(operator.inputs[0], resources), graph is model.main)  # type: ignore[arg-type]
    users = Counter(t for op in model.main.operators for t in op.inputs if t and t.is_variable)
    inner = (t for graph in model.subgraphs[1:] for t in graph.tensors if t.is_variable)
    return found | dict.fromkeys(inner, False) | {tensor: count == 1 for tensor, count in users.items()}


def zeros(tensor: Tensor) -> np.ndarray:
    """Return the value that a recurrent operator's state has before the first step."""
    return np.full(tensor.shape, tensor.zero if tensor.is_quantized else 0, tensor.dtype)


def with_inputs_for(model: TfliteModel, inputs: Collection[str]) -> TfliteModel:
    """Return the model with these further inputs. Each sets a variable just before that is first read."""
    stored, graph, main = copy(model.stored), copy(model.stored.subgraphs[0]), model.main
    stored.buffers, stored.operatorCodes, stored.subgraphs = [*stored.buffers], [*stored.operatorCodes], [graph]
    stored.subgraphs += model.stored.subgraphs[1:]
    graph.tensors = [named(source, tensor.name) for source, tensor in zip(graph.tensors, main.tensors, strict=True)]
    index, sources, graph.operators = {t.name: at for at, t in enumerate(main.tensors)}, graph.operators, []
    for name in inputs:
        index[name] = len(graph.tensors)
        graph.tensors.append(named(graph.tensors[index[name.removesuffix(BEFORE)]], name))
        graph.tensors[-1].isVariable, graph.tensors[-1].buffer = False, 0
    graph.inputs = [*(index[tensor.name] for tensor in main.inputs), *(index[name] for name in inputs)]
    for operator, source in zip(main.operators, sources, strict=True):
        for tensor in (t for t in (*operator.inputs, *operator.outputs) if t and t.name + BEFORE in inputs):
            given = index[tensor.name + BEFORE]
            if tensor.is_variable:
                _add(stored, "RESHAPE", [given, _sizes(stored, tensor)], [index[tensor.name]])
            elif tensor in operator.outputs:
                _add(stored, "ASSIGN_VARIABLE", [source.inputs[0], given], [])
        graph.operators.append(source)
    return read_tflite(packed(TfliteModel(model.content, stored, ()), stored.subgraphs, True), "The model")


def _add(stored: Any, name: str, inputs: list[int], outputs: list[int]) -> None:
    code = getattr(schema().BuiltinOperator, name)
    stored.subgraphs[0].operators.append(schema().OperatorT(len(stored.operatorCodes), inputs, outputs))
    stored.operatorCodes.append(schema().OperatorCodeT(min(code, 127), None, 1, code))


def _sizes(stored: Any, tensor: Tensor) -> int:
    """Add a constant that holds the tensor's shape, and return its index."""
    tensors, kind = stored.subgraphs[0].tensors, schema().TensorType.INT32
    tensors.append(schema().TensorT([len(tensor.shape)], kind, len(stored.buffers), f"{tensor.name}{BEFORE}/shape"))
    stored.buffers.append(schema().BufferT(np.array(tensor.shape, np.int32).view(np.uint8)))
    return len(tensors) - 1
