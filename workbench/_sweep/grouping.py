"""Joins the findings of different operators that have one cause, and marks those that the user accepts."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from .._core.errors import WorkbenchError, choices
from .._report.schema import CAUSES
from .._report.text import count
from .cases.specimen import DATA, OPSET, TYPE
from .cases.values import NONFINITE
from .schema import LEVELS, SweepFindingData
from .subject_run import Found, SubjectResult

# If this many operators fail on one kind of input with nothing else needed, the device handles that input wrongly.
MANY_OPERATORS = 4
OWN_CAUSES = ("crash", "hang", "type")


def grouped(results: Sequence[SubjectResult]) -> list[SweepFindingData]:
    """Return the findings, the worst first.

    Two are one if they have a cause that is the same in any operator. In operators of one family, they are also one if
    their smallest cases need the same choices.
    """
    every = [found for result in results for found in result.found]
    of_an_input = Counter(map(_input_alone, every))
    groups: dict[Hashable, list[Found]] = defaultdict(list)
    for found in every:
        is_common = (kind := _input_alone(found)) and of_an_input[kind] >= MANY_OPERATORS
        groups[found.data.severity, kind if is_common else _key(found)].append(found)
    findings = sorted(map(_joined, groups.values()), key=lambda finding: LEVELS.index(finding.severity))
    for op, cases in sum((result.inherited for result in results), Counter[str]()).items():
        at = next(at for at, finding in enumerate(findings) if op in finding.ops and finding.severity in LEVELS[:2])
        also = f" {op} is off alone too in {count(cases, 'failing case')} of patterns."
        findings[at] = replace(findings[at], evidence=findings[at].evidence + also)
    return findings


def _key(found: Found) -> Hashable:
    cause, condition = found.cause, found.data.condition
    if cause.shared:
        return cause
    if (needs := {name: x for name, x in found.needs.items() if name != OPSET}).keys() - {TYPE, DATA}:
        return found.family, tuple(sorted(needs.items())), cause.name == "crash"
    is_alone = not found.needs and cause.name == "unknown" and not condition.startswith("when")
    return found.data.places[0].subject if is_alone else found.family, cause.name, condition


def _input_alone(found: Found) -> Hashable:
    """Return a key if the finding needs only a type that is no float, or only NaN and infinities. Else return None."""
    is_type = found.needs.keys() == {TYPE} and "float" not in str(found.needs[TYPE])
    is_alone = (is_type or found.needs == {DATA: NONFINITE}) and not found.cause.shared
    return (*found.needs.values(), found.cause.name == "crash") if is_alone else None


def _joined(group: Sequence[Found]) -> SweepFindingData:
    """The place with the most cases comes first, and gives the smallest case."""
    first, *others = sorted((found.data for found in group), key=lambda data: -data.cases)
    places = tuple(data.places[0] for data in (first, *others))
    if not others:
        return first
    condition = Counter(place.condition for place in places).most_common(1)[0][0]
    subjects = ", ".join(dict.fromkeys(place.subject for place in places if place.subject != places[0].subject))
    also = f" It also shows in {subjects}." if subjects else ""
    return replace(first, places=places, condition=condition, evidence=first.evidence + also)


def known_findings(accept: Any, names: Iterable[str]) -> list[tuple[str, str, str]]:
    """Return each entry of `accept=` as an operator, a cause and a condition. An empty one stands for any."""
    entries = (
        [] if accept is None else accept if isinstance(accept, Iterable) and not isinstance(accept, str) else [accept]
    )
    known, names = [], list(names)
    for entry in entries:
        if isinstance(entry, SweepFindingData):
            is_fault = entry.severity == "fault"
            known += [(place.subject, entry.cause, place.condition) for place in entry.places if is_fault]
            continue
        parts = (entry,) if isinstance(entry, str) else tuple(entry) if isinstance(entry, tuple | list) else ()
        if not 0 < len(parts) < 4 or not all(isinstance(part, str) for part in parts):
            raise WorkbenchError(
                f"accept= is a list of operators, (operator, cause) pairs or a sweep's findings, and holds {entry!r}."
            )
        op, cause, condition = (*parts, "", "")[:3]
        if op not in names:
            raise WorkbenchError(f"accept= names no operator {op!r}. {choices(op, names)}")
        if cause and cause not in (causes := (*CAUSES, *OWN_CAUSES)):
            raise WorkbenchError(f"accept= names no cause {cause!r}. {choices(cause, causes)}")
        known.append((op, cause, condition))
    return known


def with_accepted(
    findings: Sequence[SweepFindingData], known: Sequence[tuple[str, str, str]]
) -> tuple[list[SweepFindingData], list[str]]:
    """Mark the findings that are known in all their places. Return them, and a note for each entry that found none."""
    marked, used = [], set[tuple[str, str, str]]()
    for finding in findings:
        matches = [
            {
                (op, cause, condition)
                for op, cause, condition in known
                if op in (place.subject, *place.ops)
                and cause in ("", finding.cause)
                and condition in ("", place.condition, finding.condition)
            }
            for place in finding.places
        ]
        used.update(*matches)
        marked.append(replace(finding, accepted=finding.severity == "fault" and all(matches)))
    gone = (entry for entry in dict.fromkeys(known) if entry not in used)
    notes = [f"accept= expects {cause or 'a finding'} in {op}, which was not found." for op, cause, _ in gone]
    return sorted(marked, key=lambda finding: not finding.fails), notes
