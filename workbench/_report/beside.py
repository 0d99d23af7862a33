"""What two results that are shown side by side are called, and how they differ."""

from collections.abc import Sequence
from dataclasses import dataclass

from .._core.status import RANK
from . import text
from .layer_text import LayerText
from .schema import ResultData

ABSENT = "absent"  # the status of a layer that only the other result has


@dataclass(frozen=True)
class StatusChange:
    """A layer whose status is not the same in both results."""

    name: str
    statuses: tuple[str, str]


def labels(verdicts: Sequence[ResultData]) -> list[str]:
    """Return a label for each result that tells it from the other."""
    found = [f"{text.short(one.model, 40)} on {text.device_label(one)}" for one in verdicts]
    return found if len(set(found)) == len(found) else [f"{label} #{at}" for at, label in enumerate(found, 1)]


def worse(verdicts: Sequence[ResultData]) -> int:
    """Return the position of the result with the worst verdict."""
    return max(range(len(verdicts)), key=lambda at: (RANK[text.tone(verdicts[at])], not verdicts[at].ok))


def changes(first: ResultData, second: ResultData) -> list[StatusChange]:
    """Return the layers whose status differs, the worst first. One that a result lacks counts only if it is accused."""
    ours, theirs = _statuses(first), _statuses(second)
    found = (StatusChange(name, (ours.get(name, ABSENT), theirs.get(name, ABSENT))) for name in ours | theirs)
    differing = (change for change in found if len(set(change.statuses)) > 1)
    return sorted((c for c in differing if ABSENT not in c.statuses or _rank(c) > RANK["ok"]), key=_rank, reverse=True)


def have_same_inputs(first: ResultData, second: ResultData) -> bool:
    """Tell whether the first samples are equal. A result of an older release does not say, and counts as equal."""
    return not (first.inputs_hash and second.inputs_hash) or first.inputs_hash == second.inputs_hash


def _statuses(verdict: ResultData) -> dict[str, str]:
    words = LayerText(verdict)
    return {row.name: words.status(row) for row in verdict.rows}


def _rank(change: StatusChange) -> int:
    return max(RANK.get(status, 0) for status in change.statuses)
