"""Adds to a verdict the places where an export or a conversion changed what the model computes."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from .._core.errors import listing
from .._core.status import RANK
from .._core.values import Values
from .._diagnose.export.findings import NO_SUCH_OUTPUT, check_export
from .._lineage.link import Link
from .._report.schema import FindingData
from .investigation import Investigation


def why_no_step_is_checked(found: Investigation) -> str:
    """Return the reason if the only step quantized the model too, and else ""."""
    lineage = found.runner.original.lineage
    if not lineage or not lineage.ends_quantized or len(found.case.ancestors) > 1:
        return ""
    suffix = found.case.graph.program.format.suffix
    return f"The model is quantized, and golden=(original, 'float{suffix}') did not give its float export"


def with_export_findings(found: Investigation) -> Investigation:
    """Add each step's findings, from the first sample and from the one where the steps together are worst."""
    original, verdict = found.runner.original, found.verdict
    assert verdict and original.lineage
    samples = sorted({0, found.stats.accuracy.worst_export[1]})
    feeds = {at: original.loss.float_feed(found.feeds[at]) if original.loss else found.feeds[at] for at in samples}
    given = {at: [feed for _, feed in original.lineage.feeds(feeds[at])] for at in samples}
    findings, notes, doubts, links = list[FindingData](), list[str](), list[str](), original.lineage.links
    for position, link in reversed(list(enumerate(links))):
        step = _step(link) if link.ancestor.graph or links[1:] else ""
        notes += link.notes
        if not link.keeps_codes:
            notes.append(f"The {step} quantized the model too, so it was not checked. Add its float form to golden=.")
            continue
        wrong, uncompared = _checked(link, {at: given[at][position] for at in samples})
        findings += (replace(finding, step=step) for finding in wrong)
        for reason, sentence in _of_uncompared(link, uncompared):
            (notes if reason == NO_SUCH_OUTPUT or wrong or not verdict.ok else doubts).append(sentence)
        if not wrong and not uncompared:
            notes.append(f"The {step} is right." if step else f"The export computes what {link.ancestor.label} does.")
    findings = sorted([*findings, *verdict.findings], key=lambda finding: -RANK[finding.severity])
    verdict = replace(verdict, notes=(*verdict.notes, *notes), doubts=(*verdict.doubts, *doubts))
    return replace(found, verdict=replace(verdict, findings=tuple(findings)))


def _checked(link: Link, feeds: Mapping[int, Values]) -> tuple[list[FindingData], dict[str, str]]:
    """Return one finding for each wrong node, and the reason for each output that could not be compared."""
    wrong, uncompared = dict[str, FindingData](), dict[str, str]()
    for sample, feed in feeds.items():
        check = check_export(link, sample, feed)
        uncompared |= check.uncompared
        for finding in check.findings:
            wrong.setdefault(finding.layers[0], finding)
    return list(wrong.values()), uncompared


def _step(link: Link) -> str:
    return f"{'conversion' if link.ancestor.graph else 'export'} of {link.ancestor.label} into {link.label}"


def _of_uncompared(link: Link, reasons: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    for reason in dict.fromkeys(reasons.values()):
        names = listing((name for name in reasons if reasons[name] == reason), 3)
        yield reason, f"Output {names} could not be compared with {link.ancestor.label}: {reason}."
