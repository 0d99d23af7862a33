"""The command `workbench summary`."""

import argparse

from .._report.text import printable
from .._runs.summary import summary

FAILING, UNFINISHED = ("FAULT", "DISPUTED"), ("ERROR", "NOT RUN", "(partial)")


def run(arguments: argparse.Namespace) -> tuple[bool, bool]:
    """Print a line for each job. Return whether any has a fault, and whether any is unfinished."""
    table = summary(arguments.results, baseline=arguments.baseline, html=arguments.html)
    for label, row in table.iterrows():
        words = [str(row.get("error", "")).rpartition("\n")[2], row.get("details", "")]
        print(printable(f"{row.verdict:13} {label}  {' '.join(filter(None, words))}".rstrip()))
    return bool(table.verdict.str.startswith(FAILING).any()), bool(table.verdict.str.endswith(UNFINISHED).any())
