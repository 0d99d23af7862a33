"""Keeps a command from writing over what it reads."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from .._core.errors import WorkbenchError
from .._inputs.images import is_picture
from .._io.paths import PathLike, as_path
from .._logs.dumps.scan import is_dump, scan
from .._logs.encodings import holds_encodings
from .._model.load import model_files


def refuse_overwriting(
    outputs: Iterable[PathLike], models: Sequence[str], data: Sequence[str], others: Sequence[str]
) -> None:
    """Raise if one of `outputs` is a file that the command reads, or if two of them are one file.

    `data` are inputs, logs and dumps, or their folders. `others` are arguments that may name a file.
    """
    outputs = list(outputs)
    paths = Counter(as_path(path).resolve() for path in outputs)
    if twice := [path for path, count in paths.items() if count > 1 and not path.is_char_device()]:
        raise WorkbenchError(f"{twice[0]} is named for two outputs, and would keep only one. Choose two files.")
    if not (taken := [path for path in map(as_path, outputs) if path.is_file()]):
        return
    named = [str(file) for model in models for file in model_files(model)]
    named += map(os.path.expanduser, (*data, *others))
    files = {_identity(file) for file in named if os.path.isfile(file)}
    folders = [path.resolve() for path in map(as_path, data) if path.is_dir()]
    for path in taken:
        inside = any((path.parent.resolve() / path.name).is_relative_to(folder) for folder in folders)
        if _identity(path) in files or (inside and _holds_data(path)):
            raise WorkbenchError(f"{path} is read by this command, which would write over it. Choose another output.")


def _identity(path: PathLike) -> tuple[int, int]:
    """Return the file's device and inode, which are the same under each of its names."""
    status = os.stat(path)
    return status.st_dev, status.st_ino


def _holds_data(path: Path) -> bool:
    """Tell whether the file is a picture or a part of a dump. An earlier report in a folder of data is neither."""
    if is_picture(path) or holds_encodings(path):
        return True
    return is_dump(path) and any(entry.size or entry.unread for entry in scan(path))
