"""Turns what users pass as `inputs` into checked feeds."""

import math
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from onnx import TensorProto, TypeProto, helper

from .._core.errors import WorkbenchError, choices, listing
from .._core.values import Value, as_tensor, from_protobuf
from .._io import array_files
from .._io.array_files import Arrays
from .._io.paths import as_path
from .._model.graph import Graph
from .._model.types import dimensions
from .real_inputs import quantized_if_real

Complete: TypeAlias = Callable[[Any], Any]
RAW = (".raw", ".bin")
FORMS = (
    "Inputs are .npy, .npz, .pb or .safetensors files, Polygraphy's .json, pictures, or folders. "
    "A .raw or .bin file will do for a model with one input of a fixed shape. preprocess= gets any other file."
)
READ = (".npy", ".npz", ".pb", ".safetensors", ".json")


def may_hold_several(item: Any) -> bool:
    """Tell whether the item is the path of a file that may hold several samples: Polygraphy's JSON."""
    return isinstance(item, str | os.PathLike) and Path(item).suffix == ".json"


def is_foreign(item: Any) -> bool:
    """Tell whether the item is the path of a file that does not state its arrays in a format that is read here."""
    return isinstance(item, str | os.PathLike) and Path(item).suffix.lower() not in READ


def is_in_order(graph: Graph, item: Any) -> bool:
    """Tell whether the item is a tuple with an array for each of several inputs, as PyTorch's exporters take it."""
    return isinstance(item, tuple) and len(item) == len(graph.inputs) > 1 and all(hasattr(x, "shape") for x in item)


def read_samples(graph: Graph, path: Path) -> list[np.ndarray | Arrays]:
    """Return the samples in a file. Only Polygraphy's files hold more than one."""
    if may_hold_several(path):
        return [sample for samples in array_files.read_polygraphy(path).values() for sample in samples]
    if path.suffix == ".safetensors":
        return [array_files.read_safetensors(path)]
    if path.suffix == ".pb":
        return [array_files.read_tensorproto(path)[1]]
    if path.suffix.lower() in (".npy", ".npz") or array_files.is_numpy(data := array_files.read_bytes(path)):
        return [array_files.read_numpy(path)]
    if path.suffix.lower() in RAW:
        return [_from_bytes(graph, path, data)]
    array_files.refuse_archive(path)
    raise WorkbenchError(f"{path} is in no known format. {FORMS}")


def _from_bytes(graph: Graph, path: Path, data: bytes) -> np.ndarray:
    """Read a file of raw values, in the type and the shape of the model's only input."""
    kind = next(iter(graph.inputs.values())).type if len(graph.inputs) == 1 else TypeProto()
    dims, element = dimensions(kind), kind.tensor_type.elem_type
    shape = [size for size in dims or () if isinstance(size, int)]
    if dims is None or len(shape) < len(dims) or element in (TensorProto.UNDEFINED, TensorProto.STRING):
        raise WorkbenchError(f"{path} states no type or shape, and the model does not settle them. {FORMS}")
    dtype = helper.tensor_dtype_to_np_dtype(element)
    if len(data) != (needed := math.prod(shape) * dtype.itemsize):
        problem = "truncated, or of another type or shape" if len(data) < needed else "too long"
        raise WorkbenchError(
            f"{path} is {problem}: it holds {len(data):,} bytes, and input {listing(graph.inputs)} takes {needed:,}, "
            f"as {dtype} in shape {shape}. {FORMS}"
        )
    return np.frombuffer(data, dtype).reshape(shape)


def feeds(graph: Graph, item: Any, complete: Complete | None = None) -> list[dict[str, Value]]:
    """Return the feeds for one sample, or for each sample in a file, checked against the model's inputs."""
    samples = read_samples(graph, as_path(item)) if isinstance(item, str | os.PathLike) else [item]
    if not samples:
        raise WorkbenchError(f"{item} holds no sample. Pass at least one.")
    return [_feed(graph, complete(sample) if complete else sample) for sample in samples]


def _feed(graph: Graph, sample: Any) -> dict[str, Value]:
    if isinstance(sample, Mapping) and list(sample) == ["arr_0"] and "arr_0" not in graph.inputs:
        sample = sample["arr_0"]  # numpy.savez(file, array)
    if is_in_order(graph, sample):
        sample = dict(zip(graph.inputs, sample, strict=True))
    if not isinstance(sample, Mapping):
        if len(graph.inputs) != 1:
            raise WorkbenchError(f"The model takes {listing(graph.inputs)}. Pass a dict with an array for each.")
        sample = dict.fromkeys(graph.inputs, sample)
    for name in sample:
        if name in graph.initializers:
            raise WorkbenchError(f"{name!r} has a value in the model, and counts as a weight. Leave it out of inputs=.")
        if name not in graph.inputs:
            raise WorkbenchError(f"The model has no input {name!r}. {choices(name, graph.inputs)}")
    optionals = {name: None for name, info in graph.inputs.items() if info.type.HasField("optional_type")}
    sample = optionals | {name: from_protobuf(value) for name, value in sample.items()}
    if missing := [name for name in graph.inputs if name not in sample]:
        raise WorkbenchError(f"The inputs lack {listing(missing)}. Pass an array for each of {listing(graph.inputs)}.")
    sample = {name: quantized_if_real(graph, name, value) for name, value in sample.items()}
    return {name: _value(name, info.type, sample[name]) for name, info in graph.inputs.items()}


def _value(name: str, kind: TypeProto, given: Any) -> Value:
    if kind.HasField("optional_type"):
        return [] if given is None else _value(name, kind.optional_type.elem_type, given)
    if kind.HasField("sequence_type") and isinstance(given, Iterable):
        return [_tensor(name, kind.sequence_type.elem_type, item) for item in given]
    return _tensor(name, kind, given)


def _tensor(name: str, kind: TypeProto, given: Any) -> np.ndarray:
    if not kind.tensor_type.elem_type:
        raise WorkbenchError(f"Input {name!r} is declared as {kind.WhichOneof('value')}. Pass tensors or their lists.")
    dtype = helper.tensor_dtype_to_np_dtype(kind.tensor_type.elem_type)
    try:
        array = as_tensor(given)
        if not hasattr(given, "dtype") and np.can_cast(array.dtype, dtype, "same_kind"):
            array = np.array(given, dtype)  # Python's numbers have no width
    except (ValueError, TypeError, OverflowError, RuntimeError) as error:
        raise WorkbenchError(f"Input {name!r} is not an array of {dtype}: {error}") from error
    if array.dtype != dtype:
        wanted = "str" if dtype.kind == "O" else dtype.name
        raise WorkbenchError(f"Input {name!r} has dtype {array.dtype}, not {wanted}. Use .astype({wanted!r}).")
    dims = dimensions(kind)
    if dims is not None and (
        len(dims) != array.ndim or any(isinstance(d, int) and d != n for d, n in zip(dims, array.shape, strict=True))
    ):
        raise WorkbenchError(
            f"Input {name!r} has shape {list(array.shape)}, not [{', '.join(map(str, dims))}]. "
            "Reshape or transpose it to fit."
        )
    return array.copy()  # the caller may reuse its buffers
