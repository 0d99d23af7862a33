"""Describes the model, the inputs and the software versions, so that a report's reader can repeat the run."""

import hashlib
import platform
import zlib
from datetime import UTC, datetime
from importlib import metadata
from typing import cast

import numpy as np
import onnx
import onnxruntime
from google.protobuf.message import EncodeError

from .._core.values import Values, joined
from .._model.load import Model, model_path


def model_hash(model: Model) -> str:
    """Return the SHA-256 of the model's file, without any external data."""
    if path := model_path(model):
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    try:
        content = model if isinstance(model, bytes) else cast(onnx.ModelProto, model).SerializeToString()
    except (ValueError, EncodeError):  # over 2 GB, so no file could hold it
        return ""
    return hashlib.sha256(content).hexdigest()


def described(feed: Values) -> tuple[str, ...]:
    """Return a line for each input, with its name, type and shape."""
    shapes = {name: f"list of {len(v)}" if isinstance(v, list) else list(v.shape) for name, v in feed.items()}
    return tuple(f"{name}: {joined(value).dtype} {shapes[name]}" for name, value in feed.items())


def inputs_hash(feed: Values) -> str:
    """Return a checksum of a sample's values."""
    checksum = 0
    for x in (joined(feed[name]) for name in sorted(feed)):
        checksum = zlib.crc32(ascii(x.tolist()).encode() if x.dtype.hasobject else x.tobytes(), checksum)
    return f"{checksum:08x}"


def now() -> str:
    """Return the time in UTC, exact enough to tell two results apart."""
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def versions() -> tuple[str, ...]:
    """Return the versions of Workbench, its main dependencies and Python."""
    return (
        f"workbench {metadata.version('onnx-workbench')}",
        *(f"{module.__name__} {module.__version__}" for module in (onnxruntime, onnx, np)),
        f"Python {platform.python_version()} on {platform.system()} {platform.machine()}",
    )
