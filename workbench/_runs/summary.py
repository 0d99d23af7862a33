"""Several results side by side."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from .._core.errors import WorkbenchError, choices
from .._io.paths import PathLike
from .._result.comparison import Comparison
from .changes import changes
from .jobs import Failure, RunJob, read_jobs
from .page import Entry, write_page

if TYPE_CHECKING:
    import pandas as pd

NOT_RUN = Failure("The baseline has this job, and this run does not.", "NOT RUN")


def summary(
    results: Any, column: str | None = None, *, baseline: Any = None, html: PathLike | None = None
) -> "pd.DataFrame":
    """Return a table with a row for each result, labelled by its key in a dict, by its file or else by its device.

    Args:
        results: a list or a dict of results, sweeps, and the exceptions of jobs that failed. Each may also be a saved
            file or an `.error` file with a message. A folder stands for all such files in it.
        column: a column of `Comparison.layers`. The table then has that column of each result, by layer.
        baseline: an earlier run, in the same forms. The table then says what changed since.
        html: the file for a page of the whole run. The reports that it links to go into a folder beside it.
    """
    import pandas as pd

    jobs = read_jobs(results)
    entries = entries_of(jobs, baseline)
    if column is not None:
        table = _by_layer(jobs, column)
    else:
        rows = [entry.row | ({} if baseline is None else _since(entry)) for entry in entries]
        table = pd.DataFrame(rows, [entry.job.label for entry in entries])
        table = table.fillna(dict.fromkeys(("layer", "cause", "model", "runtime", "created", "error"), ""))
    if html is not None:
        write_page(html, entries, baseline is not None)
    return table


def entries_of(jobs: Sequence[RunJob], baseline: Any) -> list[Entry]:
    """Return the rows of a summary. `baseline` is that argument of `summary`."""
    return list(map(Entry, jobs)) if baseline is None else _paired(jobs, read_jobs(baseline))


def _paired(jobs: Sequence[RunJob], baseline: Sequence[RunJob]) -> list[Entry]:
    """Return each job with the baseline's outcome of it, and then the baseline's jobs that did not run."""
    old, keys, labels = {job.key: job.outcome for job in baseline}, {j.key for j in jobs}, {j.label for j in jobs}
    lost = [
        RunJob(job.key if job.label in labels else job.label, job.key, NOT_RUN)
        for job in baseline
        if job.key not in keys
    ]
    return [Entry(job, old.get(job.key), changes(old.get(job.key), job.outcome)) for job in (*jobs, *lost)]


def _since(entry: Entry) -> dict[str, str]:
    return {
        "baseline": entry.before,
        "change": entry.changes[0].kind if entry.changes else "",
        "details": entry.details,
    }


def _by_layer(jobs: Sequence[RunJob], column: str) -> "pd.DataFrame":
    import pandas as pd

    tables = {job.label: job.outcome.layers.set_index("name") for job in jobs if isinstance(job.outcome, Comparison)}
    if others := [job for job in jobs if job.label not in tables]:
        raise WorkbenchError(f"{others[0].label!r} is a sweep or an error, and has no layers. Leave column= out.")
    if column not in (known := list(next(iter(tables.values())).columns)):
        raise WorkbenchError(f"The layers have no column {column!r}. {choices(column, known)}")
    return pd.concat({label: table[column] for label, table in tables.items()}, axis=1, sort=False)
