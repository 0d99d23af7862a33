"""Temporary folders that do not stay for good when their process is killed.

Each folder has a file that its process keeps locked. The system ends that lock with the process, however it ends. So a
later process can tell which folders are no longer used, and remove them.
"""

import os
import platform
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

PREFIX, LOCK = "workbench-", ".lock"


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """Give a new folder, and remove it afterwards. First remove those that killed processes have left behind."""
    for other in Path(tempfile.gettempdir()).glob(f"{PREFIX}*"):
        with suppress(OSError):  # it is in use, or it is not one of these folders
            if _is_abandoned(other):
                _remove(other)
    folder = Path(tempfile.mkdtemp(prefix=PREFIX))
    try:
        with open(folder / LOCK, "xb", buffering=0) as lock:
            with suppress(OSError):  # where nothing can be locked, the file stays empty and no other process removes it
                _lock(lock)
                lock.write(_owner())
            yield folder
    finally:
        with suppress(OSError):
            _remove(folder)


def _is_abandoned(folder: Path) -> bool:
    """Tell whether this user made the folder on this machine. Raise OSError if a process still uses it."""
    status, owner = folder.lstat(), _owner()
    if not stat.S_ISDIR(status.st_mode) or (sys.platform != "win32" and status.st_uid != os.geteuid()):
        return False
    if (folder / LOCK).lstat().st_size != len(owner):  # an empty one may be about to be locked
        return False
    with open(folder / LOCK, "r+b") as lock:
        _lock(lock)
        return lock.read() == owner


def _owner() -> bytes:
    """Return the content of a lock file. Machines may share a folder and yet not see each other's locks."""
    user = os.environ.get("USERNAME") if sys.platform == "win32" else os.geteuid()
    return f"A temporary folder of Workbench, for user {user!a} on {platform.node()!a}".encode()


def _lock(file: IO[bytes]) -> None:
    """Lock the file until it is closed, or raise OSError if it is locked already."""
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _remove(folder: Path) -> None:
    """Remove the folder. Its lock file goes last, so that a later process can go on if this one is killed."""
    for path in folder.iterdir():
        if path.name != LOCK:
            shutil.rmtree(path) if stat.S_ISDIR(path.lstat().st_mode) else path.unlink()
    shutil.rmtree(folder)
