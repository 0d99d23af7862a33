"""The command `workbench summary`."""

import argparse

from .._report.text import printable
from .._runs.jobs import read_jobs
from .._runs.page import write_page
from .._runs.rows import has_fault, is_unfinished
from .._runs.summary import entries_of


def run(arguments: argparse.Namespace) -> tuple[bool, bool]:
    """Print a line for each job. Return whether any has a fault, and whether any is unfinished."""
    entries = entries_of(read_jobs(arguments.results), arguments.baseline)
    if arguments.html is not None:
        write_page(arguments.html, entries, arguments.baseline is not None)
    for entry in entries:
        words = " ".join(filter(None, [entry.row.get("error", "").rpartition("\n")[2], entry.details]))
        print(printable(f"{entry.row['verdict']:13} {entry.job.label}  {words}".rstrip()))
    outcomes = [entry.job.outcome for entry in entries]
    return any(map(has_fault, outcomes)), any(map(is_unfinished, outcomes))
