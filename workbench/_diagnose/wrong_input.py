"""Recognizes a dump that may have been made from another input.

A dump does not say which input it was made from, and a wrong one looks like a fault of the first layer.
"""

from collections.abc import Iterable
from dataclasses import replace

from .._report.schema import OTHER_INPUT, FindingData
from .._stats.run_stats import RunStats
from . import evidence
from .merge import joined_with


def merge_input_findings(found: list[FindingData], stats: RunStats, inputs: Iterable[str]) -> list[FindingData]:
    """Merge the findings of an input's readers, if all of them are wrong. The new finding says to check the input.

    Only findings with the first one's cause, or with none, are merged.
    """
    first: set[str] = set()
    for name in inputs:
        readers = [check for check in stats.checks.values() if name in check.region.inputs]
        readers = [check for check in readers if not check.region.has({"Shape", "Size"}) or check.failed]
        first.update([check.name for check in readers] if all(check.failed for check in readers) else ())
    order = list(stats.checks)
    group = [finding for finding in found if finding.tensor in first and finding.severity != "imprecise"]
    group = [finding for finding in group if finding.cause not in ("input", "output")]
    if not group:
        return found
    lead, *others = sorted(group, key=lambda finding: order.index(finding.tensor))
    others = [finding for finding in others if finding.cause in (lead.cause, "unknown")]
    text = f"{lead.evidence} {evidence.MAYBE_OTHER_INPUT}"
    merged = replace(joined_with(lead, others), evidence=text, hints=tuple(dict.fromkeys((*lead.hints, OTHER_INPUT))))
    return [merged if finding is lead else finding for finding in found if finding not in others]
