"""Reads the array files that other tools write. The sizes in a header are checked against the file's real size."""

import base64
import io
import json
import math
import os
import re
import stat
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, TypeAlias

import ml_dtypes
import numpy as np
import safetensors
from numpy.lib import format as npy
from onnx import TensorProto, numpy_helper

from .._core import limits
from .._core.errors import WorkbenchError

Arrays: TypeAlias = dict[str, np.ndarray]

SAFETENSORS_TYPES: dict[str, Any] = {
    **{f"{kind.upper()}{8 * width}": f"<{kind}{width}" for kind in "iu" for width in (1, 2, 4, 8)},
    **{"F16": "<f2", "F32": "<f4", "F64": "<f8", "BOOL": "?", "BF16": ml_dtypes.bfloat16},
    **{"F8_E4M3": ml_dtypes.float8_e4m3fn, "F8_E5M2": ml_dtypes.float8_e5m2},
}
ARCHIVES = (".zip", ".tar", ".tgz", ".gz", ".bz2", ".xz", ".zst", ".7z", ".rar")
HEAD_BYTES = 4096


class _Surplus(ValueError):
    """The error for a file that holds more than its header says, and so is not truncated."""


def refuse_archive(path: Path) -> None:
    """Raise if the path has the suffix of an archive, such as .zip."""
    if path.suffix.lower() in ARCHIVES:
        raise WorkbenchError(f"{path} is an archive. Unpack it, and pass what it holds.")


def is_numpy(data: bytes) -> bool:
    """Tell whether the bytes start like an .npy file, or like an archive of such files."""
    return data.startswith(npy.MAGIC_PREFIX) or re.match(rb"(?s)PK\x03\x04.{26}[^\0]*?\.npy", data) is not None


def read_head(path: Path) -> bytes:
    """Return the first bytes of a file, which tell its kind. One that cannot be read has none."""
    if not os.path.isfile(path):  # a pipe would block
        return b""
    try:
        with path.open("rb") as file:
            return file.read(HEAD_BYTES)
    except OSError:
        return b""


def read_bytes(path: Path, most: int = limits.FILE_BYTES) -> bytes:
    """Return the content of a regular file, or raise if it cannot be read or is over the size limit."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise WorkbenchError(f"{path} is not a regular file. Pass a file's path.")
        limits.require(status.st_size, most, path, "bytes")
        return path.read_bytes()
    except OSError as error:
        raise WorkbenchError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except MemoryError as error:
        raise WorkbenchError(f"{path} does not fit in memory. Pass a smaller part of it.") from error


@contextmanager
def decoding(path: Path, kind: str, remedy: str = "Copy it again") -> Iterator[None]:
    """Turn any error in the block into one that names the file and its `kind`, and ends with `remedy`."""
    try:
        yield
    except WorkbenchError:
        raise
    except _Surplus as error:
        raise WorkbenchError(f"{path} is too long for a {kind}: {error}. {remedy}.") from error
    except Exception as error:  # zipfile, protobuf, json and NumPy's header parser share no narrower base class
        raise WorkbenchError(f"{path} is truncated, or else not a whole {kind}: {error!s:.200}. {remedy}.") from error


def read_numpy(path: Path) -> np.ndarray | Arrays:
    """Return the array in an .npy file, or the arrays in an .npz file by name."""
    data = read_bytes(path)
    with decoding(path, ".npy or .npz file of plain arrays", "Save it again with numpy.savez"):
        if not data.startswith(b"PK"):
            return _npy(data, path)
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            members = archive.infolist()
            limits.require(len(members), limits.FILES, path, "arrays")
            limits.require(sum(member.file_size for member in members), limits.FILE_BYTES, path, "bytes unpacked")
            return {member.filename.removesuffix(".npy"): _npy(_unpacked(archive, member), path) for member in members}


def read_safetensors(path: Path) -> Arrays:
    """Return the arrays in a safetensors file, sorted by name."""
    with decoding(path, "safetensors file"):
        items = dict(safetensors.deserialize(read_bytes(path)))  # its reader for NumPy has no float8
        limits.require(len(items), limits.FILES, path, "arrays")
        for name, item in items.items():
            limits.require(math.prod(item["shape"]), limits.ELEMENTS, path, "values in one array")
            if item["dtype"] not in SAFETENSORS_TYPES:
                raise WorkbenchError(f"{path} holds {name!r} of the type {item['dtype']}. Save it as float32.")
        return {
            name: np.frombuffer(item["data"], SAFETENSORS_TYPES[item["dtype"]]).reshape(item["shape"])
            for name, item in sorted(items.items())
        }


def read_tensorproto(path: Path) -> tuple[str, np.ndarray]:
    """Return the name, which may be empty, and the value of the ONNX tensor in a file."""
    data = read_bytes(path)
    with decoding(path, "ONNX tensor"):
        tensor = TensorProto.FromString(data)
        if tensor.data_location == TensorProto.EXTERNAL:
            raise ValueError("its values are in another file")
        if not 0 <= math.prod(tensor.dims) <= 4 * len(data):  # the narrowest type has two bits
            raise ValueError(f"it is too short for the shape {list(tensor.dims)}")
        return str(tensor.name), numpy_helper.to_array(tensor)


def read_polygraphy(path: Path) -> dict[str, list[Arrays]]:
    """Return each runner's samples from a file of Polygraphy's --save-outputs.

    The samples in a file of --save-inputs are returned under an empty name.
    """
    data = read_bytes(path)

    def sample(items: dict[str, Any]) -> Arrays:
        return {name: _npy(base64.b64decode(item.get("values", item)["array"]), path) for name, item in items.items()}

    with decoding(path, "JSON file of Polygraphy's"):
        content = json.loads(data)
        if isinstance(content, list):
            return {"": [sample(feed) for feed in content]}
        return {str(runner): [sample(run["outputs"]) for run in runs] for runner, runs in content["lst"]}


def zip_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> IO[bytes]:
    """Open a member of a zip file, if it is stored or deflated."""
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # others unpack without a bound
        raise ValueError("it is compressed in another way than by deflate")
    return archive.open(member)


def _unpacked(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    with zip_member(archive, member) as file:
        return b"".join(iter(lambda: file.read(1 << 24), b""))


def _npy(data: bytes, path: Path) -> np.ndarray:
    file = io.BytesIO(data)
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, fortran, dtype = read_header(file)
    if dtype.hasobject:
        raise ValueError("it holds Python objects, and pickles are never opened")
    limits.require(math.prod(shape), limits.ELEMENTS, path, "values in one array")
    body, needed = memoryview(data)[file.tell() :], math.prod(shape) * dtype.itemsize
    if len(body) > needed:
        raise _Surplus(f"an array of shape {list(shape)} takes {needed:,} bytes, and it has {len(body):,}")
    if len(body) != needed:
        raise ValueError(f"an array of shape {list(shape)} has {len(body):,} of its {needed:,} bytes")
    return np.require(np.frombuffer(body, dtype).reshape(shape, order="F" if fortran else "C"), requirements="A")
