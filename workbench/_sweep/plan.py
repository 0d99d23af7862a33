"""Settles what a sweep runs: which operators and patterns, in which types, and how many cases of each."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

from .._core.errors import WorkbenchError, choices, listing
from .cases.specimen import ALL_TYPES, DEFAULT_TYPES, SweepSubject

# The default cases are shared among the subjects by their weights. Few subjects get more each, up to a limit.
DEFAULT_CASES, LEAST_FOR_A_WEIGHT, MOST_FOR_A_WEIGHT, MOST_FOR_ONE = 6000, 15, 100, 400
CASES_LIKE_A_MODEL = 1000  # those are far larger


@dataclass(frozen=True)
class Task:
    subject: SweepSubject
    cases: int


def whole_number(value: Any, name: str, least: int) -> int:
    """Return the argument as an int, or raise."""
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise WorkbenchError(f"{name}= is a whole number of at least {least}, not {value!r}.")
    return int(value)


def names_in(value: Any, name: str) -> list[str] | None:
    """Return an argument that is a name or several as a list."""
    if value is None:
        return None
    listed = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not listed or not all(isinstance(item, str) for item in listed):
        raise WorkbenchError(f"{name}= is a list of names, with at least one, not {value!r:.80}.")
    return listed


def known_names(subjects: Sequence[SweepSubject]) -> list[str]:
    return list(dict.fromkeys(name for subject in subjects for name in (subject.name, *subject.ops)))


def tasks_for(
    subjects: Sequence[SweepSubject], ops: list[str] | None, dtypes: list[str] | None, cases: int | None
) -> list[Task]:
    """Return the tasks. `ops` chooses a pattern by its name, or by naming all of its operators."""
    for op in (op for op in ops or () if op not in known_names(subjects)):
        raise WorkbenchError(f"The sweep has no operator {op!r}. {choices(op, known_names(subjects))}")
    for dtype in (dtype for dtype in dtypes or () if dtype not in ALL_TYPES):
        raise WorkbenchError(f"The sweep has no type {dtype!r}. Choose from {listing(ALL_TYPES, len(ALL_TYPES))}.")
    named = [
        s for s in subjects if not ops or s.name in ops or (all if s.is_pattern else any)(op in ops for op in s.ops)
    ]
    typed = (replace(s, types=tuple(t for t in s.types if t in (dtypes or _usual(s)))) for s in named)
    if not (chosen := [subject for subject in typed if subject.types]):
        offered = listing(dict.fromkeys(dtype for subject in named for dtype in subject.types), len(ALL_TYPES))
        raise WorkbenchError(f"None of these operators has the types {listing(dtypes or ())}. Choose from {offered}.")
    total = CASES_LIKE_A_MODEL if chosen[0].is_from_model else DEFAULT_CASES
    share = min(max(total // sum(subject.weight for subject in chosen), LEAST_FOR_A_WEIGHT), MOST_FOR_A_WEIGHT)
    return [Task(subject, cases or min(share * subject.weight, MOST_FOR_ONE)) for subject in chosen]


def _usual(subject: SweepSubject) -> Sequence[str]:
    """A subject that has none of the default types, such as one layer of a model, keeps its own."""
    return DEFAULT_TYPES if set(subject.types) & set(DEFAULT_TYPES) and not subject.is_from_model else subject.types
