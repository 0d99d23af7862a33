"""Adds to a verdict the places where the model is not what its PyTorch module computes."""

from dataclasses import replace

from .._core.status import RANK
from .._diagnose.export.findings import export_findings
from .._report.schema import FindingData
from .investigation import Investigation


def with_export_findings(found: Investigation) -> Investigation:
    """Add the export's findings, from the first sample and from the one where it is worst."""
    original, verdict, wrong = found.runner.original, found.verdict, dict[str, FindingData]()
    assert verdict and original.module
    graph = original.loss.original.graph if original.loss else original.shipped.graph
    for sample in sorted({0, found.stats.accuracy.worst_export[1]}):
        feed = original.loss.float_feed(found.feeds[sample]) if original.loss else found.feeds[sample]
        for finding in export_findings(graph, original.module, sample, feed):
            wrong.setdefault(finding.layers[0], finding)
    findings = sorted([*wrong.values(), *verdict.findings], key=lambda finding: -RANK[finding.severity])
    notes = () if wrong else ("The export computes what the PyTorch module does.",)
    return replace(found, verdict=replace(verdict, findings=tuple(findings), notes=(*verdict.notes, *notes)))
