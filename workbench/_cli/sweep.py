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
    if earlier is not None:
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
