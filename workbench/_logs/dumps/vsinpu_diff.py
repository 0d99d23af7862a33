"""Sets VSINPU's npu_res files against their expected_res twins, with no model."""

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
    """A row for each `npu_res{i}.txt` in the folder: how far it is from `expected_res{i}.txt`.

    These are accumulated errors, in the order of the files. It takes the model, and `compare`, to find a faulty layer.
    """
    import pandas as pd

    rows = [_row(entry, entry.cpu_copy) for entry in scan(as_path(folder)) if entry.cpu_copy]
    if not rows:
        raise WorkbenchError(f"{folder} has no pair of npu_res0.txt and expected_res0.txt. Pass the folder with both.")
    return pd.DataFrame(rows)


def _row(entry: DumpArray, twin: DumpArray) -> dict[str, Any]:
    actual, expected = _values(entry, twin)
    if actual.size != expected.size or not actual.size:
        raise WorkbenchError(
            f"{entry.label} holds {actual.size:,} values and {twin.label} {expected.size:,}, so one is truncated or "
            "they are from different runs. Copy both again."
        )
    metrics = measure(actual, expected)
    tops = {f"{side}_top5": _top(values) for side, values in (("npu", actual), ("expected", expected))}
    figures = {
        name: getattr(metrics, name) for name in ("size", "differing", "max_abs", "mean_abs", "cosine", "sqnr_db")
    }
    return {"file": entry.label, **figures, **tops}


def _values(entry: DumpArray, twin: DumpArray) -> tuple[np.ndarray, np.ndarray]:
    if entry.values is not None and twin.values is not None:
        return entry.values, twin.values
    if entry.raw is None or twin.raw is None:
        raise WorkbenchError(f"Of {entry.label} and {twin.label}, one holds bytes and one does not. Copy both again.")
    size = max(entry.raw.size - entry.slack, twin.raw.size - twin.slack, min(entry.raw.size, twin.raw.size))
    codes = min(np.uint8, np.int8, key=lambda dtype: np.asarray(twin.raw).view(dtype).std())  # the files do not say
    return entry.raw[:size].view(codes).astype(np.float64), twin.raw[:size].view(codes).astype(np.float64)


def _top(values: np.ndarray) -> list[int]:
    return [int(index) for index in np.argsort(-values, kind="stable")[:5]]
