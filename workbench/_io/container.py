"""The container behind stored logs and results: a JSON header, then aligned raw arrays. See docs/formats.md."""

import json
import math
import stat
import struct
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from .._core import limits
from .._core.errors import WorkbenchError
from .._core.values import Value, Values
from .paths import PathLike, as_path, mapped, write_file

MAGIC = b"\x89WBENCH\n"
PREFIX = struct.Struct("<8s8sIIQ")  # magic, kind, version, the header's CRC-32, the header's length
ALIGNMENT = 64


def save(path: PathLike, kind: str, version: int, content: Any, tables: Sequence[Values] = ()) -> Path:
    """Store `content` as JSON, with any number of name → value tables."""
    chunks: list[Any] = []
    size = 0

    def describe(value: Value) -> Any:
        nonlocal size
        if isinstance(value, list):
            return [describe(item) for item in value]
        if value.dtype == object:
            return {"type": "STRING", "shape": value.shape, "strings": value.ravel().tolist()}
        data = np.ravel(value).view(np.uint8)
        name = TensorProto.DataType.Name(helper.np_dtype_to_tensor_dtype(value.dtype))
        entry = {"type": name, "shape": value.shape, "offset": size, "crc32": zlib.crc32(data.data)}
        chunks.extend([data, bytes(-data.size % ALIGNMENT)])
        size += data.size + len(chunks[-1])
        return entry

    index = [{name: describe(value) for name, value in table.items()} for table in tables]
    header = json.dumps({"content": content, "tables": index, "data_size": size}).encode()
    header += b" " * (-(PREFIX.size + len(header)) % ALIGNMENT)
    prefix = PREFIX.pack(MAGIC, kind.encode(), version, zlib.crc32(header), len(header))
    return write_file(path, [prefix, header, *chunks])


def load(path: PathLike, kind: str, version: int) -> tuple[Any, list[Values], int]:
    """Return a stored file's content, tables and format version. Arrays stay on disk, mapped, until they are read."""
    path = as_path(path)
    with reading(path):
        prefix = _prefix(path)
        if not prefix.startswith(MAGIC):
            raise WorkbenchError(f"{path} is not a Workbench {kind}. Pass a file that its save() method wrote.")
        _, found, stored, checksum, length = PREFIX.unpack(prefix)
        if (found := found.rstrip(b"\0").decode()) != kind:
            raise WorkbenchError(f"{path} holds a {found}, not a {kind}. read_log() opens logs, and load() results.")
        if stored > version:
            raise WorkbenchError(f"{path} has format version {stored}, and {version} is known. Upgrade Workbench.")
        rest = mapped(path)[PREFIX.size :]
        limits.require(min(length, rest.size), limits.HEADER_BYTES, path, "bytes of header")
        if zlib.crc32(rest[:length].data) != checksum:
            raise ValueError("its header fails its checksum")
        header, data = json.loads(rest[:length].tobytes()), rest[length:]
        if data.size != header["data_size"]:
            raise ValueError(f"it holds {data.size} bytes of arrays, not {header['data_size']}")
        return header["content"], [_StoredTable(path, {**index}, data) for index in header["tables"]], stored


def is_stored(path: Path) -> bool:
    """Tell whether the file starts like a stored Workbench log or result."""
    with reading(path):
        return _prefix(path).startswith(MAGIC)


def kind_of(path: Path) -> str:
    """Return what a stored file says that it holds, or "" for any other file."""
    with reading(path):
        prefix = _prefix(path)
        return PREFIX.unpack(prefix)[1].rstrip(b"\0").decode() if prefix.startswith(MAGIC) else ""


def _prefix(path: Path) -> bytes:
    if not stat.S_ISREG(path.stat().st_mode):  # a pipe would block
        return b""
    with open(path, "rb") as file:
        return file.read(PREFIX.size)


@contextmanager
def reading(path: PathLike) -> Iterator[None]:
    """Turn whatever goes wrong while a stored file is decoded into an error that names the file."""
    try:
        yield
    except OSError as error:
        raise WorkbenchError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError, struct.error) as error:
        raise WorkbenchError(f"{path} is damaged or cut short: {error}. Copy or save it again.") from error


class _StoredTable(Mapping[str, Value]):
    def __init__(self, path: PathLike, index: dict[str, Any], data: np.ndarray) -> None:
        self._path, self._index, self._data = path, index, data

    def __iter__(self) -> Iterator[str]:
        return iter(self._index)

    def __len__(self) -> int:
        return len(self._index)

    def __contains__(self, name: object) -> bool:
        return name in self._index

    def __getitem__(self, name: str) -> Value:
        entry = self._index[name]
        with reading(self._path):
            return [self._array(name, e) for e in entry] if isinstance(entry, list) else self._array(name, entry)

    def _array(self, name: str, entry: dict[str, Any]) -> np.ndarray:
        if entry["type"] == "STRING":
            return np.array(entry["strings"], object).reshape(entry["shape"])
        dtype = helper.tensor_dtype_to_np_dtype(TensorProto.DataType.Value(entry["type"]))
        limits.require(math.prod(map(int, entry["shape"])), limits.ELEMENTS, self._path, "values in one array")
        if dtype.hasobject or min(entry["offset"], *entry["shape"], 0) < 0:
            raise ValueError(f"tensor {name!r} has a type or a size that cannot be")
        array = np.ndarray(entry["shape"], dtype, self._data, entry["offset"])
        if zlib.crc32(array.ravel().view(np.uint8).data) != entry["crc32"]:
            raise ValueError(f"tensor {name!r} fails its checksum")
        return array
