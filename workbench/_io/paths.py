"""Checks the paths that users pass, and writes files without risk to their old content."""

import os
import shutil
import sys
import tempfile
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from .._core.errors import WorkbenchError

PathLike: TypeAlias = str | os.PathLike[str]


def as_path(path: PathLike) -> Path:
    """Return the argument as a path, or raise if the system cannot look it up. The file need not exist.

    Without this check, `Path.is_file` and similar methods would raise later.
    """
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise WorkbenchError(f"{path!r:.60} is not a path. Pass a file's name as a string or a pathlib.Path.")
    found = Path(os.path.expanduser(path))
    try:
        with suppress(FileNotFoundError, NotADirectoryError):
            found.stat()
    except OSError as error:
        raise WorkbenchError(f"Cannot reach {found}: {error.strerror}. Check the path and its folders.") from error
    return found


def mapped(path: PathLike) -> np.ndarray:
    """Return a file's bytes as a read-only array that stays on disk until it is read.

    Windows lets nobody replace a file while it is mapped. So there the array is that of a temporary copy.
    """
    if sys.platform != "win32":
        return np.asarray(np.memmap(path, np.uint8, "r"))
    with open(path, "rb") as file, tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(file, copy)
        copy.flush()
        return np.asarray(np.memmap(copy, np.uint8, "r"))


def write_file(path: PathLike, chunks: Iterable[Any]) -> Path:
    """Write buffers to a file, and return its path. The old content stays until the new content is complete."""
    path = as_path(path)
    target = Path(os.path.realpath(path))
    draft = target.parent / f".{uuid.uuid4().hex}.part"
    try:
        if path.exists() and not path.is_file():  # a pipe or a terminal must not be replaced
            with path.open("wb") as file:
                file.writelines(chunks)
            return path
        with draft.open("wb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
        return path
    except OSError as error:
        raise WorkbenchError(f"Cannot write {path}: {error.strerror}. Choose a file in a writable folder.") from error
    finally:
        if os.path.exists(draft):
            draft.unlink()
