"""Marks the findings that the user has listed in `accept=`."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from numbers import Real

from .._capture.case import Known
from .._core.errors import WorkbenchError, choices, listing
from .._model.graph import Graph
from .._report.schema import CAUSES, FindingData, ResultData


def known_faults(accept: Iterable[Known] | None, graph: Graph) -> list[Known]:
    """Return the entries of `accept=`. They are validated here, before any work is done."""
    entries = list(accept) if isinstance(accept, Iterable) else [] if accept is None else [accept]
    names = {inner.name: None for node in graph.nodes for inner in graph.unfold(node)} if entries else {}
    for entry in entries:
        if not (isinstance(entry, tuple | list) and _is_known(entry)):
            raise WorkbenchError(
                f"accept= is a list of (layer, cause) pairs, each perhaps with a lowest SQNR, and holds {entry!r}."
            )
        if entry[0] not in names:
            raise WorkbenchError(f"accept= names no layer {entry[0]!r}. {choices(entry[0], graph.position)}")
        if entry[1] not in CAUSES:
            raise WorkbenchError(f"accept= names no cause {entry[1]!r}. {choices(entry[1], CAUSES)}")
    return entries


def _is_known(entry: Sequence) -> bool:
    bounds = all(isinstance(bound, Real) and not math.isnan(bound) for bound in entry[2:])
    return len(entry) in (2, 3) and all(isinstance(part, str) for part in entry[:2]) and bounds


def mark_accepted(verdict: ResultData, known: Sequence[Known]) -> ResultData:
    """Return the result with the known faults marked as accepted, and a note for each that is gone, grown or spread."""
    accepted, grown, notes = set[int](), set[int](), []
    for layer, cause, *bound in known:
        found = {at: f for at, f in enumerate(verdict.findings) if layer in f.layers and f.cause == cause}
        notes += [] if found else [f"accept= expects {cause} at {layer!r}, which was not found."]
        listed = {entry[0] for entry in known if entry[1] == cause}
        for at, finding in found.items():
            if bound and (sqnr_db := _sqnr_db(verdict, finding, layer)) < bound[0]:
                grown.add(at)
                notes.append(f"accept= allows {cause} at {layer!r} down to {bound[0]:g} dB. It is at {sqnr_db:.1f} dB.")
            elif others := [place[0] for place in finding.joined if listed.isdisjoint(place)]:
                notes.append(f"accept= allows {cause} at {layer!r}, and not at {listing(others, 3)}.")
            else:
                accepted.add(at)
    findings = [replace(finding, accepted=at in accepted - grown) for at, finding in enumerate(verdict.findings)]
    return replace(verdict, findings=tuple(sorted(findings, key=lambda f: not f.fails)), notes=(*verdict.notes, *notes))


def _sqnr_db(verdict: ResultData, finding: FindingData, layer: str) -> float:
    """Return the finding's SQNR at this layer. Its own is that of the first of its places."""
    later = {name for place in finding.joined[1:] if layer in place for name in place}
    own = [row.local_sqnr_db for row in verdict.rows if row.name in later and not math.isnan(row.local_sqnr_db)]
    if own and layer not in finding.joined[0] and not finding.tap:
        return min(own)
    return -math.inf if finding.sqnr_db is None else finding.sqnr_db
