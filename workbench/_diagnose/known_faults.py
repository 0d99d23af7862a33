"""Marks the findings that the user has listed in `accept=`."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TypeAlias

from .._core.errors import WorkbenchError, choices
from .._model.graph import Graph
from .._report.schema import CAUSES, ResultData

Known: TypeAlias = tuple[str, str]


def known_faults(accept: Iterable[Known] | None, graph: Graph) -> list[Known]:
    """Return the (layer, cause) pairs of `accept=`. They are validated here, before any work is done."""
    pairs = list(accept) if isinstance(accept, Iterable) else [] if accept is None else [accept]
    for pair in pairs:
        if not (isinstance(pair, tuple | list) and len(pair) == 2 and all(isinstance(part, str) for part in pair)):
            raise WorkbenchError(f"accept= is a list of (layer, cause) pairs, and holds {pair!r}.")
        if pair[0] not in graph.position:
            raise WorkbenchError(f"accept= names no layer {pair[0]!r}. {choices(pair[0], graph.position)}")
        if pair[1] not in CAUSES:
            raise WorkbenchError(f"accept= names no cause {pair[1]!r}. {choices(pair[1], CAUSES)}")
    return [(layer, cause) for layer, cause in pairs]


def mark_accepted(verdict: ResultData, known: Sequence[Known]) -> ResultData:
    """Return the result with the known faults marked as accepted, and a note for each one that was not found."""
    found = [{(layer, finding.cause) for layer in finding.layers} for finding in verdict.findings]
    findings = [
        replace(f, accepted=not pairs.isdisjoint(known)) for f, pairs in zip(verdict.findings, found, strict=True)
    ]
    missing = [pair for pair in known if not any(pair in pairs for pairs in found)]
    notes = [f"accept= expects {cause} at {layer!r}, which was not found." for layer, cause in missing]
    return replace(verdict, findings=tuple(sorted(findings, key=lambda f: not f.fails)), notes=(*verdict.notes, *notes))
