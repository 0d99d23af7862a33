"""The command `workbench sweep`."""

import argparse
import re
from typing import Any

from .._core.errors import WorkbenchError
from .._io.paths import as_path
from .._sweep.api import sweep
from .._sweep.result import Sweep, load

OWN = (
    "ops",
    "dtypes",
    "cases",
    "seed",
    "like",
    "inputs",
    "precision",
    "accept",
    "max_probes",
    "python",
    "via",
    "timeout",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments that only this command has."""
    parser.add_argument("device", help="a name from 'workbench devices'")
    for flag, text in ("--ops", "only these operators, such as Conv"), ("--dtypes", "only these types, such as qdq"):
        parser.add_argument(flag, action="extend", nargs="+", metavar="NAME", help=text)
    parser.add_argument("--cases", type=int, metavar="N", help="the number of cases for each operator")
    parser.add_argument("--seed", type=int, metavar="N", help="the same seed gives the same cases")
    parser.add_argument("--like", metavar="MODEL", help="draw from this model's own layers")
    parser.add_argument("--inputs", action="extend", nargs="+", metavar="FILE", help="a real sample for --like")
    parser.add_argument(
        "--accept", type=lambda text: text.split("=", 1), action="append", metavar="OP[=CAUSE]", help="a known fault"
    )
    parser.add_argument("--max-probes", type=int, metavar="N", help="the further cases to spend on each finding")
    parser.add_argument("--beside", metavar="FILE", help="a saved sweep, to show what changed since")
    parser.add_argument("--export", metavar="FOLDER", help="write each fault's smallest case into a subfolder")
    parser.add_argument("--html", metavar="FILE", help="write the report")
    parser.add_argument("--save", metavar="FILE", help="write the sweep for workbench.load and --beside")


def run(arguments: argparse.Namespace, device_options: dict[str, Any]) -> Sweep:
    """Run the sweep, print it, and write its files. One that an error stopped is returned as far as it got."""
    earlier = load(arguments.beside) if arguments.beside else None
    given = {name: value for name in OWN if (value := getattr(arguments, name)) is not None}
    try:
        result = sweep(arguments.device, **given, **device_options)
    except WorkbenchError as error:
        if (result := error.partial) is None:
            raise
    print(result)
    if earlier:
        changes = result.changes(earlier)
        print(f"\nSince {arguments.beside}:\n{'Nothing changed.' if changes.empty else changes.to_string(index=False)}")
    if arguments.save:
        result.save(arguments.save)
    if arguments.html:
        result.to_html(arguments.html, beside=earlier)
    for number, finding in enumerate(result.findings, 1) if arguments.export else ():
        if finding.fails:
            name = re.sub(r"[^a-z0-9]+", "_", finding.places[0].subject.lower())
            print(f"Wrote {finding.export(as_path(arguments.export) / f'test_{number}_{name}')}")
    return result
