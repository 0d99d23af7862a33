"""Adds to a verdict the places where an export or a conversion changed what the model computes."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from .._capture.case import Case
from .._core.errors import listing
from .._core.status import RANK
from .._core.values import Values
from .._diagnose.export.findings import NO_SUCH_OUTPUT, check_export
from .._diagnose.known_faults import mark_accepted
from .._lineage.link import Link
from .._lineage.model import SourceModel
from .._lineage.narrowness import Narrowness
from .._report.schema import FindingData
from .investigation import Investigation


def has_known_source(found: Investigation) -> bool:
    """Tell whether the model was exported or converted from something that is known."""
    return bool(found.case.ancestors) or _was_only_halved(found.case)


def why_no_step_is_checked(found: Investigation) -> str:
    """Return the reason if the only step quantized the model too, and else ""."""
    lineage = found.runner.original.lineage
    if not lineage or not lineage.ends_quantized or len(found.case.ancestors) > 1:
        return ""
    if Narrowness.of(found.case.graph).is_quantized_like(Narrowness()):
        return "golden= is quantized, and the model is not"
    suffix = found.case.graph.program.format.suffix
    return f"The model is quantized, and golden=(original, 'float{suffix}') did not give its float export"


def with_export_findings(found: Investigation) -> Investigation:
    """Add each step's findings, from the first sample and from the one where the steps together are worst."""
    verdict, steps = found.verdict, list(_steps(found))
    assert verdict
    findings, notes, uncertain = list[FindingData](), list[str](), list[str]()
    for link, feeds in steps:
        step = link.step if link.ancestor.graph or steps[1:] else None
        notes += link.notes
        if not link.keeps_codes:
            notes.append(f"The {step} quantized the model too, so it was not checked. Add its float form to golden=.")
            continue
        wrong, uncompared = _checked(link, feeds)
        findings += (replace(finding, step=step) for finding in wrong)
        for reason, sentence in _of_uncompared(link, uncompared):
            (notes if reason == NO_SUCH_OUTPUT else uncertain).append(sentence)
        if not wrong and not uncompared:
            notes.append(f"The {step} is right." if step else f"The export computes what {link.ancestor.label} does.")
    findings = sorted([*findings, *verdict.findings], key=lambda finding: -RANK[finding.severity])
    verdict = replace(verdict, findings=tuple(findings), notes=(*verdict.notes, *notes))
    if mark_accepted(verdict, found.case.accepted).ok:
        return replace(found, verdict=replace(verdict, doubts=(*verdict.doubts, *uncertain)))
    return replace(found, verdict=replace(verdict, notes=(*verdict.notes, *uncertain)))


def _checked(link: Link, feeds: Mapping[int, Values]) -> tuple[list[FindingData], dict[str, str]]:
    """Return the worst finding for each wrong node, and the reason for each output that could not be compared."""
    wrong, uncompared = dict[str, FindingData](), dict[str, str]()
    for sample, feed in feeds.items():
        check = check_export(link, sample, feed)
        uncompared |= check.uncompared
        for finding in check.findings:
            known = wrong.get(finding.layers[0], finding)
            wrong[finding.layers[0]] = max(known, finding, key=lambda one: RANK[one.severity])
    return list(wrong.values()), uncompared


def _steps(found: Investigation) -> Iterator[tuple[Link, dict[int, Values]]]:
    """Yield each step, the oldest first, with the inputs that its model gets for each sample to check."""
    original, first = found.runner.original, found.stats.first
    if lineage := original.lineage:
        feeds = {at: found.feeds[at] for at in sorted({0, found.stats.accuracy.worst_export[1]})}
        floats = {at: original.loss.float_feed(feed) if original.loss else feed for at, feed in feeds.items()}
        given = {at: [feed for _, feed in lineage.feeds(floats[at])] for at in feeds}
        for position, link in reversed(list(enumerate(lineage.links))):
            yield link, {at: given[at][position] for at in feeds}
    if original.loss and first and _was_only_halved(found.case):
        cpu, wide = original.shipped, original.loss.original
        source = SourceModel(wide, "the float model" if wide.graph.name == cpu.graph.name else wide.graph.name)
        yield Link.of(cpu, cpu.graph.name, source, first.golden), {0: found.feeds[0]}


def _was_only_halved(case: Case) -> bool:
    """Tell whether the model differs from its float model by 16-bit floats alone, and not by quantization."""
    if case.original is None or case.quantized:
        return False
    return Narrowness.of(case.graph)._replace(halves=False) == Narrowness.of(case.original)


def _of_uncompared(link: Link, reasons: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    for reason in dict.fromkeys(reasons.values()):
        names = listing((name for name in reasons if reasons[name] == reason), 3)
        yield reason, f"Output {names} could not be compared with {link.ancestor.label}: {reason}."
