"""Writes what a vendor's own runner needs to make a dump on a board."""

import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from onnx import ModelProto, numpy_helper

from ..._core.errors import WorkbenchError, listing
from ..._core.values import Values
from ..._io.array_files import read_bytes
from ..._io.paths import write_file

MODEL, TFLITE, LIST, LAST_LIST = "model.onnx", "model.tflite", "input_list.txt", "input_list_channels_last.txt"
FILES = (MODEL, TFLITE, LIST, LAST_LIST, "test_data_set_*/input_*.pb", "raw_*/*.raw")
OWN_LIST = re.compile(rb":=raw_0/\d+_\w*\.raw\s|\A\n+\Z")  # strings have no raw file, and leave blank lines


def replaced_by_kit(folder: Path) -> list[Path]:
    """Return the files in the folder that a new kit would replace. Raise if they are not from an earlier kit."""
    try:
        taken = [path for pattern in FILES for path in sorted(folder.glob(pattern))]
    except OSError as error:
        raise WorkbenchError(f"Cannot read {folder}: {error.strerror}. Choose another folder.") from error
    if taken and not (folder / LIST in taken and OWN_LIST.search(read_bytes(folder / LIST))):
        names = listing((path.relative_to(folder).as_posix() for path in taken), 3)
        raise WorkbenchError(f"{folder} holds {names}, which the kit would replace. Choose a new folder.")
    return taken


def write_kit(folder: Path, model: ModelProto | bytes, feeds: Iterable[Values]) -> None:
    """Write the model, and each sample as ONNX test data and as raw files.

    Two lists name the raw files for QNN. In the second, 4-D inputs have channels last, as its converter wants them.
    The bytes of a TFLite model are written as such, and its inputs have channels last already.
    """
    lines, last_lines = [], []
    for sample, feed in enumerate(feeds):
        listed, last_listed, files = [], [], {}
        for index, (name, value) in enumerate(feed.items()):
            if isinstance(value, list):
                raise WorkbenchError(f"Input {name!r} is a sequence, which no runner reads. Write only the .onnx file.")
            tensor = numpy_helper.from_array(value, name)
            files[f"test_data_set_{sample}/input_{index}.pb"] = tensor.SerializeToString()
            if value.dtype != object:
                raw = f"raw_{sample}/{index}_{re.sub(r'[^A-Za-z0-9]', '_', name)[:100]}.raw"
                files[raw] = np.ascontiguousarray(value).tobytes()
                listed.append(f"{name}:={raw}")
                if value.ndim == 4 and not isinstance(model, bytes):
                    raw = raw.removesuffix(".raw") + ".channels_last.raw"
                    files[raw] = np.moveaxis(value, 1, -1).tobytes()
                last_listed.append(f"{name}:={raw}")
        lines.append(" ".join(listed) + "\n")
        last_lines.append(" ".join(last_listed) + "\n")
        if not sample:  # a kit is known by its list, even if it is left unfinished
            _write(folder / LIST, lines[0].encode())
        for file, data in files.items():
            _write(folder / file, data)
    _write(folder / LIST, "".join(lines).encode())
    _write(folder / LAST_LIST, "".join(last_lines).encode())
    if isinstance(model, bytes):
        _write(folder / TFLITE, model)
    else:
        _write(folder / MODEL, model.SerializeToString())


def _write(path: Path, data: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise WorkbenchError(f"Cannot make {path.parent}: {error.strerror}. Choose a writable folder.") from error
    write_file(path, [data])
