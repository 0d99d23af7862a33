"""Goes through a dump's files, and gives each to its format's reader."""

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

from ..._core import limits
from ..._core.errors import WorkbenchError
from ..._io.archives import in_archive, is_archive, unpacked
from ..._io.container import is_stored
from ..._io.folders import by_number, files_in
from ..encodings import holds_encodings, read_encodings
from .entry import DumpArray
from .formats import FORMATS, Reader
from .rknn import snapshot_entries
from .tool_folders import tool_entries

LabelTest: TypeAlias = Callable[[str], bool]

SAMPLE_FOLDER = re.compile(r"(?:^|.*/)(?:Result|test_data_set)_(\d+)/", re.IGNORECASE)
SKIPPED = "mapping= leaves it out"


def is_dump(path: Path) -> bool:
    """Tell whether the path is a folder, or a file in a known dump format."""
    return os.path.isdir(path) or (not is_stored(path) and _format_of(path) is not None)


def scan(root: Path, skipped: LabelTest = lambda _: False, mapped: LabelTest = lambda _: False) -> list[DumpArray]:
    """Return the entries of a folder, an archive or one file. A skipped or unknown file gets an empty entry.

    A file that the user has `mapped` is read, even if it is no part of its tool's dump.
    """
    if is_archive(root):
        with unpacked(root) as folder:
            entries = _scan(folder, skipped, mapped)
        return [replace(e, problem=e.problem and in_archive(e.problem, folder, root)) for e in entries]
    return _scan(root, skipped, mapped)


def _scan(root: Path, skipped: LabelTest, mapped: LabelTest) -> list[DumpArray]:
    blanks = {path: _blank(path, root, skipped) for path in _files(root)}
    blanks |= dict(snapshot_entries(blanks))
    blanks |= {path: e for path, e in tool_entries(blanks) if not (e.unread and mapped(e.label))}
    entries: list[DumpArray] = []
    for path, entry in blanks.items():
        entries += _read(path, entry)
        limits.require(len(entries), limits.FILES, root, "tensors")
    return entries


def _read(path: Path, entry: DumpArray) -> Iterable[DumpArray]:
    if not entry.unread and holds_encodings(path):
        try:
            return [replace(entry, encodings=read_encodings(path))]
        except WorkbenchError as error:  # the dump can be judged without it
            return [replace(entry, encodings={}, problem=error)]
    if entry.unread or not (known := _format_of(path)):
        return [entry]
    reader, found = known
    return reader(path, entry, found)


def _blank(path: Path, root: Path, skipped: LabelTest) -> DumpArray:
    """Return an entry with what the file's path says, and no values."""
    label = path.name if path == root else path.relative_to(root).as_posix()
    folder = SAMPLE_FOLDER.match(label)
    name = label[folder.end() if folder else 0 :].removesuffix(path.suffix)
    return DumpArray(label, name, sample=int(folder[1]) if folder else 0, unread=SKIPPED if skipped(label) else "")


def _format_of(path: Path) -> tuple[Reader, re.Match[str]] | None:
    whole = Path(os.path.abspath(path)).as_posix()
    matches = ((reader, re.search(f"{pattern}$", whole, re.IGNORECASE)) for pattern, reader in FORMATS.items())
    return next(((reader, found) for reader, found in matches if found), None)


def _files(root: Path) -> list[Path]:
    if not os.path.isdir(root):
        return [root]
    files = [path for path in files_in(root, limits.FILES) if os.path.isfile(path)]
    limits.require(sum(map(os.path.getsize, files)), limits.DUMP_BYTES, root, "bytes")
    return sorted(files, key=by_number)
