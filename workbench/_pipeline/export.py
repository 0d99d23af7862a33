"""Adds to a verdict the places where the model is not what its PyTorch module computes."""

from collections.abc import Mapping
from dataclasses import replace

from .._core.errors import listing
from .._core.status import RANK
from .._diagnose.export.findings import check_export
from .._report.schema import FindingData
from .investigation import Investigation

MATCHES = "The export computes what the PyTorch module does."


def with_export_findings(found: Investigation) -> Investigation:
    """Add the export's findings, from the first sample and from the one where it is worst."""
    original, verdict, wrong = found.runner.original, found.verdict, dict[str, FindingData]()
    assert verdict and original.module
    graph = original.loss.original.graph if original.loss else original.shipped.graph
    uncompared = dict[str, str]()
    for sample in sorted({0, found.stats.accuracy.worst_export[1]}):
        feed = original.loss.float_feed(found.feeds[sample]) if original.loss else found.feeds[sample]
        check = check_export(graph, original.module, sample, feed)
        uncompared |= check.uncompared
        for finding in check.findings:
            wrong.setdefault(finding.layers[0], finding)
    findings = sorted([*wrong.values(), *verdict.findings], key=lambda finding: -RANK[finding.severity])
    notes = _of_uncompared(uncompared) or ([] if wrong else [MATCHES])
    return replace(found, verdict=replace(verdict, findings=tuple(findings), notes=(*verdict.notes, *notes)))


def _of_uncompared(reasons: Mapping[str, str]) -> list[str]:
    names = {reason: listing((name for name in reasons if reasons[name] == reason), 3) for reason in reasons.values()}
    return [f"Output {names[reason]} could not be compared with the PyTorch module: {reason}." for reason in names]
