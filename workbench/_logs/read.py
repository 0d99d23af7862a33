"""Reads a log from a stored file or a dict, and checks that it belongs to the model."""

from collections.abc import Container, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from .._core.errors import WorkbenchError, listing
from .._core.values import Value, Values, checked_value, is_float
from .._io.paths import PathLike
from .._model.graph import Graph
from .._model.load import with_variables_as_inputs
from .log import Concern, DeviceInfo, Log, Sample, load_log


def read(source: PathLike | Mapping[str, Any], graph: Graph) -> Log:
    """Return a `Log`, a saved log or a dict of arrays as a log. Raise if it does not belong to the model."""
    if isinstance(source, Log):
        log = source
    elif isinstance(source, Mapping):
        log = _from_arrays(source, graph)
    else:
        log = load_log(source)
    graph = with_variables_as_inputs(graph) if graph.program.format.are_steps(log.inputs) else graph
    if not any(name in graph.producer for name in log):
        raise WorkbenchError(
            f"The log holds no tensor that {graph.name} computes, so nothing can be checked: it has "
            f"{listing(log, 3) or 'none'}, and the model has {listing(graph.producer, 3)}. "
            "Key the log by tensor name, and pass the model that it was made from."
        )
    if log.origin.placement and (strangers := [name for name in log if name not in graph.consumers]):
        raise WorkbenchError(
            f"The log was recorded from another model: {graph.name} has no tensor {listing(strangers, 3)}. Pass that "
            "model. If a simulator quantized it, workbench.quantize() returns it."
        )
    return log


def with_sample_doubts(log: Log, graph: Graph) -> Log:
    """Return the log with a doubt if some of its samples lack an output that others have."""
    held = [outputs_in(sample.tensors, graph) for sample in log.samples]
    every = set[str]().union(*held)
    if not (short := [at for at, own in enumerate(held) if own != every]):
        return log
    names = listing((name for name in graph.outputs if name in every - held[short[0]]), 3)
    doubt = Concern(f"The model's output {names} was not checked on sample {listing(short, 3)}. Log it there too.")
    concerns = tuple(dict.fromkeys((*log.origin.concerns, doubt)))
    return Log(log.samples, replace(log.origin, concerns=concerns), log._matches)


def outputs_in(tensors: Container[str], graph: Graph) -> set[str]:
    """Return the model's outputs that are among the tensors, as they are or as their integers."""
    last = {name: graph.producer[name] for name in graph.outputs if name in graph.producer}
    codes = {name: node.input[0] for name, node in last.items() if node.op_type == "DequantizeLinear"}
    return {name for name in last if name in tensors or codes.get(name, name) in tensors}


def with_model_shapes(tensors: Values, origin: DeviceInfo, golden: Values) -> tuple[Values, DeviceInfo]:
    """Give their shapes to buffers that are flat or lack the batch axis, if the log may hold such, and note that."""
    shaped: dict[str, Value] = {}
    for name in (name for name in tensors if name in golden) if origin.shapes_assumed else ():
        x, like = tensors[name], golden[name]
        if (
            isinstance(x, np.ndarray)
            and isinstance(like, np.ndarray)
            and x.size == like.size > 1
            and x.ndim < like.ndim
        ):
            shaped |= {name: x.reshape(like.shape)} if x.ndim == 1 or x.shape == like.shape[1:] else {}
    if not shaped:
        return tensors, origin
    note = f"The log holds {listing(shaped, 3)} flat or with no batch axis, so those shapes were not checked."
    return {**tensors, **shaped}, replace(origin, notes=(*origin.notes, note))


def cast_to_model_types(graph: Graph, log: Values, golden: Values) -> dict[str, Value]:
    """Return the layer outputs that a log holds, in the model's types and in execution order."""
    return {
        name: _cast_to_model_type(name, log[name], golden[name])
        for name in golden
        if name in log and name in graph.producer
    }


def _cast_to_model_type(name: str, logged: Value, golden: Value) -> Value:
    """Return a logged value in the model's own type. A runtime or a dump may have stored it in another."""
    if isinstance(logged, list) and isinstance(golden, list):
        like = np.empty(0, golden[0].dtype) if golden else None
        return logged if like is None else [np.asarray(_cast_to_model_type(name, item, like)) for item in logged]
    if isinstance(golden, list):
        raise WorkbenchError(f"The log holds a tensor for the sequence {name!r}. Pass a list of arrays.")
    try:
        array = np.asarray(logged)
        if array.dtype.kind == "c" and golden.dtype.kind == "f":  # the twin of a TFLite model has pairs of floats
            array = np.stack([array.real, array.imag], -1)
        if array.dtype == np.uint8 and "float8" in golden.dtype.name:  # how ONNX Runtime returns float8
            array = array.view(golden.dtype)
        with np.errstate(all="ignore"):
            cast = array.astype(golden.dtype, copy=False)
    except (ValueError, TypeError) as error:
        raise WorkbenchError(f"Logged tensor {name!r} is not an array of {golden.dtype}: {error}") from error
    if cast is not array and not (is_float(array.dtype) and is_float(golden.dtype)) and (cast != array).any():
        if {array.dtype.name, golden.dtype.name} == {"int8", "uint8"} and np.array_equal(cast, golden):
            raise WorkbenchError(
                f"Logged tensor {name!r} holds the right bytes with the wrong sign: the host program reads "
                f"{golden.dtype} as {array.dtype}, and those values do not fit the model's type."
            )
        raise WorkbenchError(
            f"Logged tensor {name!r} holds {array.dtype} values that do not fit the model's {golden.dtype}. "
            "Log the raw values, neither dequantized nor converted."
        )
    return cast.reshape(golden.shape) if cast.size == golden.size == 1 else cast


def _from_arrays(arrays: Mapping[str, Any], graph: Graph) -> Log:
    order = {tensor: index for index, tensor in enumerate(graph.producer)}
    keys = sorted(arrays, key=lambda key: order.get(key, len(order)))
    values = {key: checked_value(key, value) for key in keys if (value := arrays[key]) is not None}
    inputs = {key: values.pop(key) for key in graph.inputs if key in values}
    return Log([Sample(inputs, values)], DeviceInfo("log", shapes_assumed=True))
