"""What a sweep found, as plain data: all that its views show, and all that is stored."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

Level: TypeAlias = Literal["fault", "imprecise", "disputed", "open"]
LEVELS: tuple[Level, ...] = ("fault", "imprecise", "disputed", "open")
# A cell has one letter for each of its cases.
LETTERS = {
    "right": "r",
    "imprecise": "i",
    "wrong": "w",
    "crash": "c",
    "hang": "h",
    "not supported": "n",
    "open": "o",
    "disputed": "d",
    "not checked": "u",
}
WRONG = "wch"


@dataclass(frozen=True)
class SweepPlace:
    """One operator or pattern in which a finding shows. `ops` are those of its smallest case."""

    subject: str
    ops: tuple[str, ...]
    condition: str
    cases: int
    dtypes: tuple[str, ...]


@dataclass(frozen=True)
class SweepFindingData:
    """One finding. `smallest` describes its smallest case, which is of the first place. `files` are its export."""

    severity: Level
    cause: str
    condition: str
    evidence: str
    places: tuple[SweepPlace, ...]
    smallest: str
    accepted: bool = False
    files: Mapping[str, bytes] = field(default_factory=dict, repr=False, compare=False)

    @property
    def ops(self) -> tuple[str, ...]:
        """The operators that it shows in."""
        return tuple(dict.fromkeys(op for place in self.places for op in place.ops))

    @property
    def cases(self) -> int:
        """The number of the sweep's cases that show it."""
        return sum(place.cases for place in self.places)

    @property
    def fails(self) -> bool:
        """Whether it makes the sweep fail: it is a fault, and not accepted."""
        return self.severity == "fault" and not self.accepted


@dataclass(frozen=True)
class Cell:
    """The cases of one operator or pattern in one type.

    `outcomes` has a letter for each case, and `digest` identifies those cases. `refusal` is the device's first one.
    """

    subject: str
    dtype: str
    outcomes: str
    digest: str = ""
    refusal: str = ""
    is_pattern: bool = False

    def count(self, *outcomes: str) -> int:
        return sum(self.outcomes.count(LETTERS[outcome]) for outcome in outcomes)

    @property
    def status(self) -> str:
        if self.count("wrong", "crash", "hang"):
            return "wrong"
        return next((word for word in ("imprecise", "right", "not supported") if self.count(word)), "not checked")


@dataclass(frozen=True)
class SweepData:
    """A whole sweep. `like` names the model that its cases were drawn from. `partial` says why it was not finished."""

    device: str
    runtime: str
    simulator: bool
    precision: str
    seed: int
    cells: tuple[Cell, ...]
    findings: tuple[SweepFindingData, ...]
    like: str = ""
    notes: tuple[str, ...] = ()
    partial: str = ""
    created: str = ""
    versions: tuple[str, ...] = ()

    def count(self, *outcomes: str) -> int:
        return sum(cell.count(*outcomes) for cell in self.cells)

    @property
    def fails(self) -> bool:
        return any(finding.fails for finding in self.findings)

    @property
    def is_unfinished(self) -> bool:
        """Whether it was stopped, or no case was checked."""
        return bool(self.partial) or not self.count("right", "imprecise", "wrong")

    @property
    def ok(self) -> bool:
        return not self.fails and not self.is_unfinished
