"""What some samples have shown, in a form that merges."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TypeVar

from .._logs.log import DeviceInfo
from .._quantization.loss.analysis import LayerLoss
from .._report.schema import FindingData, SampleRow
from .checks import Mismatch, TensorCheck
from .end_to_end import OutputMismatch
from .per_layer import LayerChecker

Mergeable = TypeVar("Mergeable", TensorCheck, OutputMismatch, LayerLoss)


@dataclass
class RunStats:
    """Its size does not grow with the samples, but for their rows. `first` holds the tensors of sample 0."""

    origin: DeviceInfo
    samples: list[SampleRow]
    checks: dict[str, TensorCheck]
    output_mismatches: dict[str, OutputMismatch]
    losses: dict[str, LayerLoss]
    notes: list[str]
    first: LayerChecker | None = None

    def merge(self, later: "RunStats") -> None:
        self.samples += later.samples
        _merge(self.checks, later.checks)
        _merge(self.output_mismatches, later.output_mismatches)
        _merge(self.losses, later.losses)
        self.notes += [note for note in later.notes if note not in self.notes]

    @property
    def worst_samples(self) -> set[int]:
        """The samples on which something was at its worst."""
        return {c.sample for c in self.checks.values() if c.failed} | {
            s.sample for s in self.output_mismatches.values()
        }

    def without_tensors(self) -> "RunStats":
        checks = {name: replace(check, mismatch=None) for name, check in self.checks.items()}
        output_mismatches = {
            kind: replace(found, mismatch=None, reproduces=bool) for kind, found in self.output_mismatches.items()
        }
        return replace(self, checks=checks, output_mismatches=output_mismatches, first=None)

    def mismatch_of(self, finding: FindingData) -> Mismatch | None:
        for output_mismatch in self.output_mismatches.values():
            if output_mismatch.region.names == finding.layers and (
                output_mismatch.kind == finding.cause or finding.cause == "unknown"
            ):
                return output_mismatch.mismatch
        return self.checks[finding.tensor].mismatch if finding.tensor in self.checks else None


def _merge(known: dict[str, Mergeable], later: Mapping[str, Mergeable]) -> None:
    for name, value in later.items():
        known[name] = known[name] + value if name in known else value
