"""The list that users get from `Comparison.findings`."""

from .._report import text
from .finding import Finding

LISTED = 20


class Findings(list[Finding]):
    """A list of findings, which prints as text and shows in a notebook as cards."""

    def __repr__(self) -> str:
        lines = [line for finding in self[:LISTED] for line in text.described(finding, finding._verdict)]
        lines += [f"- and {len(self) - LISTED} more"] if len(self) > LISTED else []
        return "\n".join(map(text.printable, lines)) or "[]"

    def _repr_html_(self) -> str | None:
        from .._report import html

        return html.findings(self[0]._verdict, self[0]._tensors, self[:LISTED], len(self)) if self else None
