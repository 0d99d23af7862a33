"""Writes the page of a run, and beside it the report of each job."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import quote

from .._core.errors import WorkbenchError
from .._core.status import RANK
from .._io.paths import PathLike, as_path, write_file
from .changes import KINDS, JobChange
from .jobs import Failure, Outcome, RunJob
from .rows import banner_of, row_of, verdict_of

LONGEST_NAME = 80


@dataclass(frozen=True)
class Entry:
    """A job, with the baseline's outcome of it and what changed since."""

    job: RunJob
    old: Outcome | None = None
    changes: Sequence[JobChange] = ()

    @cached_property
    def row(self) -> dict[str, Any]:
        """The job's columns, for the table and for the page."""
        return row_of(self.job.outcome)

    @property
    def before(self) -> str:
        """The baseline's verdict, or "" if it lacks the job."""
        return "" if self.old is None else verdict_of(self.old)

    @property
    def details(self) -> str:
        """The sentences on all of its changes."""
        return " ".join(change.sentence for change in self.changes)


def write_page(path: PathLike, entries: Sequence[Entry], has_baseline: bool) -> Path:
    """Write the page. The jobs that got worse come first, and then the others, the worst first."""
    from .._report import html

    path = as_path(path)
    folder = path.parent / f"{path.stem}-reports"
    try:
        folder.mkdir(exist_ok=True)
    except OSError as error:
        raise WorkbenchError(f"Cannot make {folder}: {error.strerror}. Choose a page in a writable folder.") from error
    rows = sorted((_row(entry, folder, number) for number, entry in enumerate(entries, 1)), key=_order)
    context = {
        "rows": rows,
        "tone": max((row["tone"] for row in rows), key=RANK.__getitem__),
        "verdicts": Counter(row["verdict"] for row in rows),
        "kinds": Counter(row["changes"][0].kind for row in rows if row["changes"]),
    }
    return write_file(
        path, [html.rendered("run.jinja", {**context, "has_baseline": has_baseline, "page": True}).encode()]
    )


def _row(entry: Entry, folder: Path, number: int) -> dict[str, Any]:
    label, link = str(entry.job.label), ""
    outcome: Any = entry.job.outcome
    if not isinstance(outcome, Failure):
        name = f"{number}-{re.sub(r'[^A-Za-z0-9]+', '-', label)[-LONGEST_NAME:]}.html"
        outcome.to_html(folder / name, beside=entry.old if entry.changes and type(entry.old) is type(outcome) else None)
        link = quote(f"{folder.name}/{name}", errors="surrogateescape")
    tone, sentence = banner_of(outcome)
    own = {"label": label, "link": link, "tone": tone, "sentence": sentence, "changes": entry.changes}
    return {"created": "", "runtime": "", **entry.row, **own, "before": entry.before}


def _order(row: dict[str, Any]) -> tuple[int, int]:
    return KINDS.index(row["changes"][0].kind) if row["changes"] else len(KINDS), -RANK[row["tone"]]
