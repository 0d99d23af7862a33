"""Merges findings that are one fault."""

from collections.abc import Iterable
from dataclasses import replace

from .._core.status import RANK
from .._report.schema import FindingData


def merged(findings: Iterable[FindingData]) -> list[FindingData]:
    """Return one finding for each fault, the most severe first."""
    groups: list[FindingData] = []
    for finding in sorted(findings, key=lambda finding: -RANK[finding.severity]):
        same = next((index for index, other in enumerate(groups) if _same_fault(finding, other)), None)
        if same is None:
            groups.append(finding)
        else:
            groups[same] = joined_with(groups[same], [finding])
    return groups


def joined_with(lead: FindingData, others: Iterable[FindingData]) -> FindingData:
    """Return the finding `lead`, with the layers of the others too."""
    places = tuple(place for finding in (lead, *others) for place in finding.joined or [finding.layers])
    return replace(lead, layers=tuple(dict.fromkeys(name for place in places for name in place)), joined=places)


def is_about_whole_run(finding: FindingData) -> bool:
    """Tell whether the fault is somewhere among the finding's layers, and not in each of them."""
    return not finding.tensor


def _same_fault(a: FindingData, b: FindingData) -> bool:
    """Tell whether two findings are one: a cause shared by many layers, or an unlogged layer with several outputs."""
    if is_about_whole_run(a) or is_about_whole_run(b) or (a.severity, a.cause) != (b.severity, b.cause):
        return False
    if a.side == "host" or a.cause == "weights":  # weights go wrong in one conversion or one load
        return a.cause == "weights" or a.layers == b.layers
    return a.evidence == b.evidence or (not set(a.layers).isdisjoint(b.layers) and a.tap == b.tap)
