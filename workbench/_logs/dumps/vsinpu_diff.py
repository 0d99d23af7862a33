"""Compares VSINPU's npu_res files with their expected_res files, with no model."""

from typing import TYPE_CHECKING, Any

import numpy as np

from ..._core.errors import WorkbenchError
from ..._core.metrics import measure
from ..._io.paths import PathLike, as_path
from .entry import DumpArray
from .scan import scan

if TYPE_CHECKING:
    import pandas as pd


def diff(folder: PathLike) -> "pd.DataFrame":
    """Return a row for each `npu_res{i}.txt` in the folder: how far it is from `expected_res{i}.txt`.

    These are accumulated errors, in the order of the files. It takes the model, and `compare`, to find a faulty layer.
    """
    import pandas as pd

    rows = [_row(entry, entry.cpu_copy) for entry in scan(as_path(folder)) if entry.cpu_copy]
    if not rows:
        raise WorkbenchError(f"{folder} has no pair of npu_res0.txt and expected_res0.txt. Pass the folder with both.")
    return pd.DataFrame(rows)


def _row(entry: DumpArray, cpu_copy: DumpArray) -> dict[str, Any]:
    actual, expected = _values(entry, cpu_copy)
    if actual.size != expected.size or not actual.size:
        raise WorkbenchError(
            f"{entry.label} holds {actual.size:,} values and {cpu_copy.label} {expected.size:,}, so one is truncated "
            "or they are from different runs. Copy both again."
        )
    metrics = measure(actual, expected)
    tops = {f"{side}_top5": _top(values) for side, values in (("npu", actual), ("expected", expected))}
    names = ("size", "differing", "max_abs", "mean_abs", "cosine", "sqnr_db")
    figures = {name: getattr(metrics, name) for name in names}
    return {"file": entry.label, **figures, **tops}


def _values(entry: DumpArray, cpu_copy: DumpArray) -> tuple[np.ndarray, np.ndarray]:
    if entry.values is not None and cpu_copy.values is not None:
        return entry.values, cpu_copy.values
    if entry.raw is None or cpu_copy.raw is None:
        raise WorkbenchError(
            f"Of {entry.label} and {cpu_copy.label}, one holds bytes and one does not. Copy both again."
        )
    size = max(entry.raw.size - entry.slack, cpu_copy.raw.size - cpu_copy.slack, min(entry.raw.size, cpu_copy.raw.size))
    codes = min(np.uint8, np.int8, key=lambda dtype: np.asarray(cpu_copy.raw).view(dtype).std())  # the files do not say
    return entry.raw[:size].view(codes).astype(np.float64), cpu_copy.raw[:size].view(codes).astype(np.float64)


def _top(values: np.ndarray) -> list[int]:
    return [int(index) for index in np.argsort(-values, kind="stable")[:5]]
