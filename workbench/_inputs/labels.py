"""The right classes of a data set, as `labels=` gives them."""

import math
import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from .._core.errors import WorkbenchError
from .._core.values import as_tensor
from .._io import array_files
from .._io.paths import as_path
from .._io.text_files import utf8

FORMS = "labels= has the number of each sample's class, in order: as a list, an array, an .npy file or a text file."


class Labels:
    """Hands out the labels in order. A sample takes an array of its own, or one label for each item of its batch."""

    def __init__(self, given: Any) -> None:
        given = _read(given) if isinstance(given, str | os.PathLike) else given
        if not isinstance(given, Iterable) or isinstance(given, Mapping | set) or getattr(given, "ndim", 1) == 0:
            raise WorkbenchError(f"{FORMS} This is {type(given).__name__}.")
        self._labels, self._starts = list(given), [0]

    def of_sample(self, index: int, shape: tuple[int, ...], width: float) -> np.ndarray:
        """Return the labels of a sample whose answers have this shape, among `width` classes.

        Samples must first be asked for in order.
        """
        start = self._starts[index]
        is_whole = self._numbers(start, 1).size == math.prod(shape)
        found = self._numbers(start, count := 1 if is_whole else shape[0])
        if found.size != math.prod(shape):
            raise WorkbenchError(f"labels= has {found.size} label(s) here, and the model gives {math.prod(shape)}.")
        if found.max() >= width:
            raise WorkbenchError(
                f"labels= has the class {found.max()}, and the model's classes go from 0 to {width - 1}. Count them "
                "from 0, and mark those to leave out with -1."
            )
        self._starts[index + 1 : index + 2] = [start + count]
        return found.reshape(shape)

    def check_used_up(self) -> None:
        """Raise if labels are left after the last sample: they may then be those of other samples."""
        if (used := self._starts[-1]) < len(self._labels):
            raise WorkbenchError(
                f"labels= has {len(self._labels):,} labels, and the inputs take {used:,}. Pass as many."
            )

    def _numbers(self, start: int, count: int) -> np.ndarray:
        if start + count > len(self._labels):
            raise WorkbenchError(f"labels= has only {len(self._labels):,} label(s). Pass one for each sample.")
        try:
            found = np.array([as_tensor(label) for label in self._labels[start : start + count]], np.float64)
        except (ValueError, TypeError) as error:
            raise WorkbenchError(f"{FORMS} It holds {self._labels[start]!r:.40}.") from error
        if not np.all(np.isfinite(found) & (found == np.rint(found))):
            raise WorkbenchError(f"{FORMS} It holds {self._labels[start]!r:.40}.")
        return found.astype(np.int64)


def _read(given: Any) -> Any:
    path = as_path(given)
    if array_files.is_numpy(data := array_files.read_bytes(path)):
        return array_files.read_numpy(path)
    return utf8(data, path).decode(errors="replace").strip().splitlines()
