"""Reads the tensors that a model stores: in its file, beside it, or sparsely."""

import math
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeAlias

import numpy as np
from onnx import AttributeProto, GraphProto, ModelProto, SparseTensorProto, TensorProto, helper, numpy_helper

from .._core import limits
from .._core.errors import WorkbenchError
from .._core.values import is_exotic
from .._io.paths import mapped
from .program import PROTOBUF_LIMIT

Stored: TypeAlias = TensorProto | SparseTensorProto

# Smaller initializers stay in the skeleton, where shape inference can read them.
WEIGHT_BYTES = 4096
MOST_VALUES_PER_BYTE = 4


def is_weight(array: np.ndarray) -> bool:
    """Tell whether the array is kept outside a program's skeleton: it is large, and of a plain NumPy number type."""
    return array.nbytes >= WEIGHT_BYTES and array.dtype.kind in "fiub" and not is_exotic(array.dtype)


class Reader:
    """Reads the stored tensors of the model at `path`. Each file of external data is mapped once."""

    def __init__(self, path: Path | None) -> None:
        self._path, self._embedded_bytes = path, 0
        self._files: dict[Path, np.ndarray] = {}

    def array(self, tensor: TensorProto, raw: np.ndarray | None = None) -> np.ndarray:
        """Return the tensor's value. `raw` is its raw data, if that was read separately."""
        try:
            if isinstance(tensor.name, bytes):
                raise ValueError("its name is not UTF-8")
            if min(tensor.dims, default=0) < 0:
                raise ValueError("it has a negative size")
            dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
            if tensor.data_location == TensorProto.EXTERNAL:
                data = self._external_bytes(tensor)
                if not is_exotic(dtype):
                    return np.require(np.ndarray(tuple(tensor.dims), dtype, data), requirements="A")
                data = data[: math.prod(tensor.dims) * dtype.itemsize]
                tensor = TensorProto(
                    name=tensor.name, data_type=tensor.data_type, dims=tensor.dims, raw_data=data.tobytes()
                )
            elif raw is not None:
                if dtype.kind in "fiub" and not is_exotic(dtype):
                    return raw.view(dtype).reshape(tuple(tensor.dims))
                tensor.raw_data = raw.tobytes()
            if is_exotic(dtype) and math.prod(tensor.dims) > MOST_VALUES_PER_BYTE * tensor.ByteSize():
                raise ValueError("it has too few bytes")  # unpacking would pad them
            return numpy_helper.to_array(tensor)
        except (ValueError, TypeError, KeyError, OSError, RuntimeError) as error:
            raise WorkbenchError(
                f"The data of weight {tensor.name!r} is damaged or truncated ({error}). "
                "Copy the model and its external data again."
            ) from error

    def embedded(self, array: np.ndarray, name: str) -> TensorProto:
        """Return a copy of the array as a tensor, or raise if all copies together exceed protobuf's limit.

        The copies are counted because many tensors may point to the same bytes of a file.
        """
        self._embedded_bytes += array.nbytes
        limits.require(self._embedded_bytes, PROTOBUF_LIMIT, "The model", "bytes in tensors that must be copied")
        return numpy_helper.from_array(array, name)

    def embed_all(self, model: ModelProto) -> None:
        """Copy all external data into the model, in place. A runtime would look for it in the working folder."""
        stored = _in_model(model)
        claimed = sum(abs(math.prod(found.dims)) for found in stored if isinstance(found, SparseTensorProto))
        limits.require(claimed, limits.ELEMENTS, "The model", "values in sparse weights")
        for tensor in _external(stored):
            tensor.CopyFrom(self.embedded(self.array(tensor), tensor.name))

    def _external_bytes(self, tensor: TensorProto) -> np.ndarray:
        info = {entry.key: entry.value for entry in tensor.external_data}
        file = self._file(info["location"], f"Weight {tensor.name!r} is external data in {info['location']!r}")
        if file not in self._files:
            self._files[file] = mapped(file)
        data, offset = self._files[file], int(info.get("offset", 0))
        length = int(info.get("length", data.size - offset))
        if not 0 <= offset <= offset + length <= data.size:
            raise ValueError(f"its file has {data.size:,} bytes, and it claims {length:,} from offset {offset:,}")
        return data[offset : offset + length]

    def _file(self, location: str, subject: str) -> Path:
        if (path := self._path) is None:
            raise WorkbenchError(f"{subject}, and a model in memory has no folder. Pass the model's path.")
        file = (path.parent / location).resolve()
        leaves = os.path.isabs(location) or os.pardir in Path(os.path.normpath(location)).parts
        # A model hub's cache links both the model and its data into one folder of blobs.
        if leaves or not (file.is_relative_to(path.parent.resolve()) or file.parent == path.resolve().parent):
            raise WorkbenchError(f"{subject}, outside the model's folder. Save the model with its data beside it.")
        if not file.is_file():
            raise WorkbenchError(f"{subject}, which is missing. Copy that file into {path.parent}.")
        return file


def dense(sparse: SparseTensorProto) -> np.ndarray:
    """Return a sparse tensor as a dense array."""
    values, indices = map(Reader(None).array, (sparse.values, sparse.indices))
    try:
        array = np.zeros(tuple(sparse.dims), values.dtype)
        array[tuple(indices.T) if indices.ndim == 2 else np.unravel_index(indices, array.shape)] = values
    except (ValueError, TypeError, IndexError) as error:
        raise WorkbenchError(f"Sparse weight {sparse.values.name!r} is damaged ({error}). Export it again.") from error
    return array


def external_locations(model: ModelProto) -> set[str]:
    """Return the names of the files that hold the model's external data."""
    entries = (entry for tensor in _external(_in_model(model)) for entry in tensor.external_data)
    return {os.fsdecode(entry.value) for entry in entries if entry.key == "location"}


def _external(stored: Iterable[Stored]) -> Iterator[TensorProto]:
    for found in stored:
        tensors = (found.values, found.indices) if isinstance(found, SparseTensorProto) else (found,)
        yield from (tensor for tensor in tensors if tensor.data_location == TensorProto.EXTERNAL)


def _in_model(model: ModelProto) -> list[Stored]:
    attributes = [a for f in model.functions for node in f.node for a in node.attribute]
    attributes += [a for f in model.functions for a in f.attribute_proto]
    return [*_in_graph(model.graph), *_in_attributes(attributes)]


def _in_graph(graph: GraphProto) -> Iterator[Stored]:
    yield from graph.initializer
    yield from graph.sparse_initializer
    yield from _in_attributes(attribute for node in graph.node for attribute in node.attribute)


def _in_attributes(attributes: Iterable[AttributeProto]) -> Iterator[Stored]:
    for attribute in attributes:
        for field, value in attribute.ListFields():
            if field.name in ("t", "sparse_tensor", "g"):
                yield from _in_graph(value) if field.name == "g" else [value]
            elif field.name in ("tensors", "sparse_tensors", "graphs"):
                yield from (found for body in value for found in _in_graph(body)) if field.name == "graphs" else value
