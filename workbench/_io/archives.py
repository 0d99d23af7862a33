"""Unpacks a .zip or .tar archive into a temporary folder, within the limits."""

import os
import re
import shutil
import stat
import tarfile
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from .._core import limits
from .._core.errors import WorkbenchError
from .array_files import decoding, zip_member
from .temporary import temporary_folder

SUFFIX = re.compile(r"\.(zip|tar|tar\.(gz|bz2|xz)|tgz|tbz2|txz)$", re.IGNORECASE)
NAME_BYTES = 1 << 16  # of the headers in which a tar file keeps a long name
END_BYTES = 1 << 24  # of the zeros that end a tar file


class _Member(NamedTuple):
    name: str
    size: int
    open: Callable[[], Any] | None  # None for a folder, a link or a device


class _BoundedHeader(tarfile.TarInfo):
    def _proc_member(self, archive: tarfile.TarFile) -> Any:  # tarfile's hook for subclasses
        if self.size < 0 or (self.size > NAME_BYTES and self.type in b"LKxXg"):  # tarfile reads those whole
            raise ValueError(f"a header claims {self.size:,} bytes")
        return super()._proc_member(archive)  # type: ignore[misc]


def is_archive(path: Path) -> bool:
    """Tell whether the path is a file with the suffix of an archive that `unpacked` opens."""
    return SUFFIX.search(path.name) is not None and os.path.isfile(path)


@contextmanager
def unpacked(path: Path) -> Iterator[Path]:
    """Give a folder with the archive's regular files, and remove it afterwards. Errors name the archive instead."""
    with ExitStack() as stack:
        try:
            root = stack.enter_context(temporary_folder())
        except OSError as error:
            raise WorkbenchError(f"Cannot unpack {path}: {error.strerror}. Set TMPDIR to a writable folder.") from error
        folder = root / (SUFFIX.sub("", path.name).strip(".") or "dump")  # the name may be part of a format's paths
        folder.mkdir()
        try:
            _unpack(path, folder)
            yield folder
        except WorkbenchError as error:
            raise in_archive(error, folder, path) from error.__cause__


def in_archive(error: WorkbenchError, folder: Path, archive: Path) -> WorkbenchError:
    """Return the error with the archive's path in place of the folder that it was unpacked into."""
    return type(error)(str(error).replace(str(folder), str(archive)))


def _unpack(path: Path, folder: Path) -> None:
    with decoding(path, "archive", "Copy it again, or unpack it and pass the folder"):
        if path.suffix.lower() == ".zip":
            with zipfile.ZipFile(path) as zipped:
                _write(_listed(_zip_members(zipped), path), folder)
        else:
            with tarfile.open(path, tarinfo=_BoundedHeader) as tarred:
                _write(_listed(_tar_members(tarred), path), folder)


def _zip_members(archive: zipfile.ZipFile) -> Iterator[_Member]:
    for item in archive.infolist():
        regular = not item.filename.endswith(("/", "\\")) and stat.S_IFMT(item.external_attr >> 16) in (0, stat.S_IFREG)
        yield _Member(item.filename, item.file_size, partial(zip_member, archive, item) if regular else None)


def _tar_members(archive: tarfile.TarFile) -> Iterator[_Member]:
    for item in archive:
        yield _Member(item.name, item.size, partial(archive.extractfile, item) if item.isfile() else None)
    stream: Any = archive.fileobj
    if not (end := stream.read(END_BYTES)) or end.strip(b"\0"):  # tarfile takes a cut or a bad header for the end
        raise ValueError("it does not end as a tar file does")


def _listed(members: Iterator[_Member], path: Path) -> list[_Member]:
    """Return all members, or raise at the first that is past a limit or leads out of the archive."""
    listed, size = [], 0
    for member in members:
        parts = [part for part in re.split(r"[/\\]", member.name) if part not in ("", ".")]
        if ".." in parts or any(Path(part).drive for part in parts):
            raise WorkbenchError(f"{path} holds {member.name!r}, which lies outside it. Pack the dump's folder again.")
        listed.append(member._replace(name="/".join(parts)))
        size += member.size
        limits.require(len(listed), limits.FILES, path, "files")
        limits.require(size, limits.FILE_BYTES, path, "bytes unpacked")
        limits.require(len(parts) - 1, limits.FOLDER_DEPTH, path, "levels of folders")
    return listed


def _write(members: Sequence[_Member], folder: Path) -> None:
    for member in members:
        if member.open is None:
            continue
        target = folder / member.name
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            with member.open() as source, target.open("xb") as file:
                shutil.copyfileobj(source, file)
        except FileExistsError as error:
            raise WorkbenchError(f"{target} is in the archive twice. Pack the dump's folder again.") from error
        except OSError as error:
            if error.errno is None:  # the archive is damaged
                raise
            raise WorkbenchError(
                f"Cannot unpack {target}: {error.strerror}. Unpack it, and pass the folder."
            ) from error
