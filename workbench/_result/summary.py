"""Several results side by side."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from .._core.errors import WorkbenchError, choices
from .._report import text
from .._report.schema import ResultData
from .comparison import Comparison

if TYPE_CHECKING:
    import pandas as pd


def summary(results: Iterable[Comparison] | Mapping[Any, Comparison], column: str | None = None) -> "pd.DataFrame":
    """Return a table with a row for each result, labelled by its key in a dict or else by its device.

    With `column`, a column of `Comparison.layers`, the table has a row for each layer and that column from each result.
    """
    import pandas as pd

    labelled = _labelled(results)
    if column is None:
        return pd.DataFrame([_row(result._verdict) for result in labelled.values()], list(labelled))
    tables = {label: result.layers.set_index("name") for label, result in labelled.items()}
    if column not in (known := list(next(iter(tables.values())).columns)):
        raise WorkbenchError(f"The layers have no column {column!r}. {choices(column, known)}")
    return pd.concat({label: table[column] for label, table in tables.items()}, axis=1, sort=False)


def _labelled(results: Any) -> dict[Any, Comparison]:
    given = results.values() if isinstance(results, Mapping) else results
    listed = list(given) if isinstance(given, Iterable) else []
    if not listed or not all(isinstance(result, Comparison) for result in listed):
        raise WorkbenchError("summary() takes a list or a dict of what compare() or load() returns, with at least one.")
    if isinstance(results, Mapping):
        return dict(results)
    labelled, seen = {}, Counter[str]()
    for result in listed:
        seen[label := text.device_label(result._verdict)] += 1
        labelled[label if seen[label] == 1 else f"{label} #{seen[label]}"] = result
    return labelled


def _row(verdict: ResultData) -> dict[str, Any]:
    import pandas as pd

    worst = verdict.findings[0] if verdict.findings else None
    status = Counter(row.status for row in verdict.rows)
    samples = pd.DataFrame(map(vars, verdict.sample_rows), columns=["cosine", "sqnr_db", "top1"])
    accuracy = pd.DataFrame(map(vars, verdict.accuracy), columns=["sqnr_db", "top1"])
    return {
        "verdict": text.word(verdict),
        "layer": worst.layers[0] if worst else "",
        "cause": worst.cause if worst else "",
        **{name: status[name] for name in ("fault", "imprecise", "unchecked")},
        "on_cpu": sum(row.placement == "cpu" for row in verdict.rows),
        "cosine": samples.cosine.min(),
        "sqnr_db": samples.sqnr_db.min(),
        "top1": samples.top1.mean(),
        **{key: getattr(verdict, key) for key in ("samples", "precision", "simulator", "model", "runtime")},
        "usable": verdict.usable,
        "original_sqnr_db": accuracy.sqnr_db.min(),
        "original_top1": accuracy.top1.min(),
    }
