"""What some samples have shown, in a form that merges."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TypeVar

from .._logs.log import Origin
from .._quantization.loss.analysis import LayerLoss
from .._report.schema import FindingData, SampleRow
from .checks import Check, Suspect
from .end_to_end import Symptom
from .per_layer import SampleJudge

Mergeable = TypeVar("Mergeable", Check, Symptom, LayerLoss)


@dataclass
class Tally:
    """Its size does not grow with the samples, but for their rows. `first` holds the tensors of sample 0."""

    origin: Origin
    samples: list[SampleRow]
    checks: dict[str, Check]
    symptoms: dict[str, Symptom]
    losses: dict[str, LayerLoss]
    notes: list[str]
    first: SampleJudge | None = None

    def absorb(self, later: "Tally") -> None:
        self.samples += later.samples
        _merge(self.checks, later.checks)
        _merge(self.symptoms, later.symptoms)
        _merge(self.losses, later.losses)
        self.notes += [note for note in later.notes if note not in self.notes]

    @property
    def telling(self) -> set[int]:
        """The samples on which something was at its worst."""
        return {c.sample for c in self.checks.values() if c.accused} | {s.sample for s in self.symptoms.values()}

    def without_tensors(self) -> "Tally":
        checks = {name: replace(check, suspect=None) for name, check in self.checks.items()}
        symptoms = {kind: replace(found, suspect=None, shown_by=bool) for kind, found in self.symptoms.items()}
        return replace(self, checks=checks, symptoms=symptoms, first=None)

    def suspect_of(self, finding: FindingData) -> Suspect | None:
        for symptom in self.symptoms.values():
            if symptom.region.names == finding.layers and (symptom.kind == finding.cause or finding.cause == "unknown"):
                return symptom.suspect
        return self.checks[finding.tensor].suspect if finding.tensor in self.checks else None


def _merge(known: dict[str, Mergeable], later: Mapping[str, Mergeable]) -> None:
    for name, value in later.items():
        known[name] = known[name] + value if name in known else value
