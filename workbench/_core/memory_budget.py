"""Keeps the tensors of a comparison within a budget, by moving the excess to disk."""

import math
import mmap
import os
import re
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any, TypeVar

import numpy as np

from .errors import WorkbenchError
from .values import Value

Element = TypeVar("Element")

# Four logs are alive at once: the golden one and the device's, of the first sample and of the current one.
LOGS = 4
SEGMENT_BYTES = 1 << 28
ALIGNMENT = 64
# What must be kept of every sample of a data set goes to disk beyond this, so that memory does not grow with its size.
KEPT_BYTES = 1 << 24
UNITS = {"": 0, "K": 1, "M": 2, "G": 3, "T": 4}
UNKNOWN_MACHINE_BYTES = 8 << 30


def budget_bytes(memory: int | str | None) -> int:
    """Return the number of bytes that `memory=` stands for. The default is half of the machine's memory."""
    return _machine_bytes() // 2 if memory is None else as_bytes(memory, "memory")


def as_bytes(size: object, argument: str) -> int:
    """Return the bytes that a number or a text such as "4GB" stands for. `argument` names it for an error."""
    found = re.fullmatch(r"(\d+(?:\.\d*)?) ?(?:([KMGT])(I?))?B?", str(size).strip().upper())
    if not found:
        raise WorkbenchError(f"{argument}= is a number of bytes or a text such as '4GB', not {size!r}.")
    return int(float(found[1]) * (1024 if found[3] else 1000) ** UNITS[found[2] or ""])


def _machine_bytes() -> int:
    try:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    except (AttributeError, ValueError):
        return UNKNOWN_MACHINE_BYTES


def size_of(value: Value) -> int:
    """Return the size of a tensor or a sequence, in bytes."""
    return sum(item.nbytes for item in value) if isinstance(value, list) else value.nbytes


class MemoryBudget:
    """The memory that a comparison's tensors may use, and the mapped files that hold the excess.

    A spilled tensor is a plain array over a mapped file, so its readers need no special code. Reading makes its pages
    resident, and `trim` releases them.
    """

    def __init__(self, total: float = math.inf) -> None:
        self.share = total / LOGS
        self._maps: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()

    def spill(self, room: float = math.inf) -> "SpillStore":
        """Return a store for one log, which spills to disk once `room` or that log's share of the budget is used."""
        return SpillStore(self, min(self.share, room))

    def disk(self) -> "SpillStore":
        """Return a store that spills every tensor to disk."""
        return SpillStore(self, 0)

    @property
    def exceeded(self) -> bool:
        """Whether any spilled tensor is still in use."""
        return bool(self._maps)

    def adopt(self, array: np.ndarray) -> bool:
        """Tell whether the array lies in a file that is mapped read-only. If so, `trim` covers it from now on."""
        base: Any = array
        while isinstance(base, np.ndarray):
            base = base.base
        if mapped := isinstance(base, mmap.mmap) and memoryview(base).readonly:
            self._maps.add(base)
        return mapped

    def trim(self) -> None:
        """Release the resident pages of the mapped files, where the system supports that."""
        for mapped in list(self._maps) if self._maps and hasattr(mmap, "MADV_DONTNEED") else ():
            mapped.madvise(mmap.MADV_DONTNEED)

    def trimming(self, items: Iterable[Element]) -> Iterator[Element]:
        """Yield the items, and call `trim` after each."""
        for item in items:
            yield item
            self.trim()


class SpillStore:
    """A store that returns values unchanged until `room` bytes are used, and as copies on disk after that.

    Its files have no name. Each is deleted with the last array in it, even if the process is killed.
    """

    def __init__(self, budget: MemoryBudget, room: float) -> None:
        self._budget, self._room = budget, room
        self._file: IO[bytes]
        self._map: mmap.mmap | bytes = b""
        self._used = 0
        self._close: Callable[[], object] = lambda: None

    def __call__(self, value: Value) -> Value:
        return [self.array(item) for item in value] if isinstance(value, list) else self.array(value)

    def array(self, array: np.ndarray) -> np.ndarray:
        """Return the array itself if there is room for it, and else an equal array on disk."""
        if array.nbytes <= self._room or array.dtype.hasobject:
            self._room = max(self._room - array.nbytes, 0)
            return array
        try:
            return array if self._budget.adopt(array) else self._written(array)
        except OSError as error:
            raise WorkbenchError(
                f"Cannot spill tensors to {tempfile.gettempdir()}: {error.strerror}. "
                "Set TMPDIR to a folder with more room, raise memory=, or tap fewer layers with layers=."
            ) from error
        finally:
            self._budget.trim()

    def _written(self, array: np.ndarray) -> np.ndarray:
        if self._used + array.nbytes > len(self._map):
            self._open(max(array.nbytes, SEGMENT_BYTES))
        self._file.seek(self._used)
        self._file.write(np.ravel(array).view(np.uint8).data)  # through the map, a full disk would be a crash
        self._file.flush()
        stored = np.ndarray(array.shape, array.dtype, self._map, self._used)
        self._used += array.nbytes + -array.nbytes % ALIGNMENT
        self._budget.adopt(stored)
        return stored

    def _open(self, size: int) -> None:
        self._close()  # a map holds its file open by itself
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._close = weakref.finalize(self, self._file.close)
        self._file.truncate(size)
        self._map, self._used = mmap.mmap(self._file.fileno(), size, access=mmap.ACCESS_READ), 0
