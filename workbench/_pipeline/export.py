"""Adds to a verdict the places where the model is not what its PyTorch module computes."""

from collections.abc import Mapping
from dataclasses import replace

from .._accuracy.original import MODULE, Original
from .._core.status import RANK
from .._core.values import Values
from .._diagnose.export.findings import export_findings
from .._report.schema import FindingData, ResultData
from .stats import Stats

NO_FLOAT_MODEL = (
    "The model is quantized, so its export was not checked, and counts as part of the quantization. To tell them "
    "apart, pass the float export too: golden=(module, 'float.onnx')."
)


def with_export_findings(
    verdict: ResultData, original: Original, stats: Stats, feeds: Mapping[int, Values]
) -> ResultData:
    """Return the verdict with the export's findings, from the first sample and from the one where it is worst."""
    if original.module is None:
        return verdict
    if original.label == MODULE:
        return replace(verdict, notes=(*verdict.notes, NO_FLOAT_MODEL))
    graph, found = original.loss.original.graph if original.loss else original.shipped.graph, dict[str, FindingData]()
    for sample in sorted({0, stats.accuracy.worst_export[1]}):
        feed = original.loss.float_feed(feeds[sample]) if original.loss else feeds[sample]
        for finding in export_findings(graph, original.module, sample, feed):
            found.setdefault(finding.layers[0], finding)
    findings = sorted([*found.values(), *verdict.findings], key=lambda finding: -RANK[finding.severity])
    notes = () if found else ("The export computes what the PyTorch module does.",)
    return replace(verdict, findings=tuple(findings), notes=(*verdict.notes, *notes))
