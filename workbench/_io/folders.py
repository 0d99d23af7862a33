"""Lists the files in a user's folder."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from .._core import limits
from .._core.errors import WorkbenchError


def files_in(root: Path, most: int, follows_links: bool = False) -> list[Path]:
    """Return the files in a folder and its subfolders, in no order, or raise if it has over `most` entries.

    Hidden files, such as the ._ files that macOS makes, are skipped.
    """
    files = []
    try:
        for count, item in enumerate(_walk(root, 0, {root.resolve()} if follows_links else None), 1):
            limits.require(count, most, root, "files")
            if not item.is_dir():
                files.append(Path(item.path))
    except OSError as error:
        raise WorkbenchError(f"Cannot read {error.filename}: {error.strerror}. Check the folder.") from error
    return files


def by_number(path: Path) -> str:
    """Return a sort key that puts file 2 before file 10."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), str(path))


def _walk(folder: Path, depth: int, seen: set[Path] | None) -> Iterator[os.DirEntry[str]]:
    """Yield the entries below a folder that are not hidden.

    With `seen`, a link to a folder is followed, unless that folder overlaps with one of those: it would be read twice.
    """
    limits.require(depth, limits.FOLDER_DEPTH, folder, "levels of folders above it")
    with os.scandir(folder) as items:
        for item in items:
            if not item.name.startswith("."):
                yield item
                if item.is_dir(follow_symlinks=False) or (seen and item.is_dir() and _is_new(Path(item.path), seen)):
                    yield from _walk(Path(item.path), depth + 1, seen)


def _is_new(link: Path, seen: set[Path]) -> bool:
    target = link.resolve()
    if any(target.is_relative_to(other) or other.is_relative_to(target) for other in seen):
        return False
    seen.add(target)
    return True
