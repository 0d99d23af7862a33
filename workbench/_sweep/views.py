"""A sweep as text and as HTML."""

from collections import defaultdict

from .._report.text import count, device_label, printable
from .cases.specimen import ALL_TYPES
from .changes import changes
from .schema import LETTERS, Cell, SweepData, SweepFindingData

LISTED_OPS, LISTED_FINDINGS = 6, 40
HEADINGS = {
    "fault": "Faults",
    "imprecise": "Imprecise",
    "disputed": "Could not tell: the two references disagree",
    "open": "Left open by the specification",
}


def word(data: SweepData) -> str:
    return "FAULT" if data.fails else "OK" if data.ok else "INCONCLUSIVE"


def headline(data: SweepData) -> str:
    faults, like = sum(finding.fails for finding in data.findings), f", like {data.like}" * bool(data.like)
    found = (
        count(faults, "fault") if faults else "no fault" if data.count("right", "imprecise") else "no case was checked"
    )
    return f"{found} on {device_label(data)}{like}"


def coverage(data: SweepData) -> str:
    """Say how many cases ran, and how they ended."""
    operators, patterns = (len({c.subject for c in data.cells if c.is_pattern == kind}) for kind in (False, True))
    subjects = count(operators, "operator") + f" and {count(patterns, 'pattern')}" * bool(patterns)
    outcomes = ", ".join(f"{number:,} {outcome}" for outcome in LETTERS if (number := data.count(outcome)))
    return f"{count(data.count(*LETTERS), 'case')} of {subjects}, judged at {data.precision}: {outcomes or 'none ran'}."


def title(finding: SweepFindingData) -> str:
    names = list(dict.fromkeys(place.subject for place in finding.places))
    more = f" and {len(names) - LISTED_OPS} more" if len(names) > LISTED_OPS else ""
    return ", ".join(names[:LISTED_OPS]) + more


def described(finding: SweepFindingData) -> list[str]:
    state = f"{finding.severity}, accepted" if finding.accepted else finding.severity
    cause = "" if finding.cause in ("unknown", finding.severity) else f" ({finding.cause})"
    lines = [f"{state}{cause}: {title(finding)}, {finding.condition}", f"  {' '.join(finding.evidence.split())}"]
    return list(map(printable, lines))


def summary(data: SweepData) -> str:
    """Return the text that `print` shows. Only a fault comes with its evidence."""
    lines = [f"{word(data)}: {headline(data)}", coverage(data), *filter(None, [data.partial]), *data.notes]
    lines = list(map(printable, lines))
    for level, heading in HEADINGS.items():
        if own := [finding for finding in data.findings if finding.severity == level]:
            lines += ["", f"{heading}:"]
            lines += [line for f in own[:LISTED_FINDINGS] for line in described(f)[: 1 + (level == "fault")]]
            lines += [f"and {len(own) - LISTED_FINDINGS} more, in .findings"] * (len(own) > LISTED_FINDINGS)
    return "\n".join(lines)


def table(data: SweepData) -> dict[str, dict[str, Cell]]:
    """Return the cells by their operator and type. The patterns come last."""
    rows: dict[str, dict[str, Cell]] = defaultdict(dict)
    for cell in sorted(data.cells, key=lambda cell: (cell.is_pattern, cell.subject.lower())):
        rows[cell.subject][cell.dtype] = cell
    return dict(rows)


def types_of(data: SweepData) -> list[str]:
    return [dtype for dtype in ALL_TYPES if any(cell.dtype == dtype for cell in data.cells)]


def html(data: SweepData, earlier: SweepData | None, page: bool) -> str:
    """Return the whole report, or what a notebook's cell shows."""
    from .._report import html as pages

    context = {"page": page, "data": data, "earlier": earlier, "changes": changes(earlier, data) if earlier else []}
    context |= {"rows": table(data), "old_rows": table(earlier) if earlier else {}, "types": types_of(data)}
    words = {function.__name__: function for function in (word, headline, coverage, title, device_label)}
    return pages.rendered("sweep.jinja", {**context, **words, "headings": HEADINGS, "letters": LETTERS})
