"""The statistics of some samples, in a form that can be merged."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TypeVar

from .._accuracy.output_error import summed
from .._accuracy.score import SampleScore
from .._accuracy.tally import Tally
from .._core.status import Status
from .._core.thresholds import FAR_BEYOND
from .._core.values import Values
from .._judge.answers import ChangedAnswer
from .._judge.checks import Mismatch, ScoredTensor, TensorCheck
from .._judge.end_to_end import OutputMismatch
from .._judge.infer_precision import RunPrecision
from .._judge.per_layer import LayerChecker
from .._logs.log import DeviceInfo, new_concerns
from .._quantization.loss.analysis import LayerLoss
from .._report.schema import FindingData, SampleRow

Scored = TypeVar("Scored", bound=ScoredTensor)


@dataclass
class RunStats:
    """The statistics of some samples. Only `samples` and `failed` grow with their number.

    `failed` has, for each sample, the status of the tensors that are off their floor.
    `reference` names what took the CPU's place, if anything. `first` holds the tensors of sample 0.
    `earlier` holds, for each of the worst samples, the inputs of the few before it.
    With `has_steps`, a fault is kept as it was at the step where it started, and not where it was worst.
    `grosser_checks` and `grosser_outputs` hold the faults of other samples that are far worse than the one that is
    kept. A cause that excuses that one says nothing of them.
    """

    origin: DeviceInfo
    precision: RunPrecision
    samples: list[SampleRow]
    failed: list[dict[str, Status]]
    checks: dict[str, TensorCheck]
    output_mismatches: dict[str, OutputMismatch]
    losses: dict[str, LayerLoss]
    notes: list[str]
    unspecified_outputs: tuple[str, ...]
    reference: str | None
    score: SampleScore  # of the first of these samples
    accuracy: Tally
    has_steps: bool
    inputs: Values  # those of the first of these samples that the device's tool changed
    changed_answer: ChangedAnswer | None
    resolutions: Mapping[str, float] = field(default_factory=dict)  # by layer, once all samples are merged
    first: LayerChecker | None = None
    earlier: dict[int, tuple[Values, ...]] = field(default_factory=dict)
    grosser_checks: Mapping[str, TensorCheck] = field(default_factory=dict)
    grosser_outputs: Mapping[str, OutputMismatch] = field(default_factory=dict)

    def merge(self, later: "RunStats") -> None:
        """Add the statistics of later samples, in place."""
        if new := new_concerns(self.origin.concerns, later.origin.concerns):
            self.origin = replace(self.origin, concerns=(*self.origin.concerns, *new))
        self.precision += later.precision
        self.samples += later.samples
        self.failed += later.failed
        self.changed_answer = self.changed_answer or later.changed_answer
        self.accuracy += later.accuracy
        checks, outputs = self.checks, self.output_mismatches
        self.checks = summed(checks, later.checks)
        self.output_mismatches = summed(outputs, later.output_mismatches)
        self.losses = summed(self.losses, later.losses)
        self.notes += [note for note in later.notes if note not in self.notes]
        for name, first in checks.items() if self.has_steps else ():
            if first.failed and (merged := self.checks[name]).score.status == first.score.status:
                self.checks[name] = replace(_with_sums(first, merged), only_tapped=merged.only_tapped)
        for key, found in outputs.items() if self.has_steps else ():
            if self.output_mismatches[key].score.status == found.score.status:
                self.output_mismatches[key] = found
        self.grosser_checks = _grosser(self.checks, self.grosser_checks, checks, later.checks)
        self.grosser_outputs = _grosser(self.output_mismatches, self.grosser_outputs, outputs, later.output_mismatches)

    def with_grosser(self) -> "RunStats":
        """Return a copy with the grosser faults in place of those that were kept."""
        stats = replace(self.copy(), grosser_checks={}, grosser_outputs={})
        stats.checks |= {name: _with_sums(check, self.checks[name]) for name, check in self.grosser_checks.items()}
        stats.output_mismatches |= self.grosser_outputs
        return stats

    def copy(self) -> "RunStats":
        """Return a copy whose checks can be changed."""
        failed = [dict(statuses) for statuses in self.failed]
        return replace(self, checks=dict(self.checks), output_mismatches=dict(self.output_mismatches), failed=failed)

    @property
    def worst_samples(self) -> set[int]:
        """The samples on which a failed layer, a wrong output, the accuracy or the export was at its worst."""
        of_layers = {check.sample for check in self.checks.values() if check.failed}
        of_outputs = {found.sample for found in self.output_mismatches.values()}
        grosser = {found.sample for found in (*self.grosser_checks.values(), *self.grosser_outputs.values())}
        return of_layers | of_outputs | grosser | {self.accuracy.worst[1], self.accuracy.worst_export[1]}

    def without_tensors(self) -> "RunStats":
        """Return a copy that is small enough for a worker to send."""
        checks = {name: replace(check, mismatch=None) for name, check in self.checks.items()}
        outputs = {key: replace(found, mismatch=None, reproduces=bool) for key, found in self.output_mismatches.items()}
        return replace(self, checks=checks, output_mismatches=outputs, first=None)

    def mismatch_of(self, finding: FindingData) -> Mismatch | None:
        """Return the tensors behind a finding, if they were kept."""
        for found in self.output_mismatches.values():
            causes = found.kind, "unknown", "flaky", "state", "output"
            if set(found.region.names) == set(finding.layers) and finding.cause in causes:
                return found.mismatch
        return self.checks[finding.tensor].mismatch if finding.tensor in self.checks else None


def _with_sums(check: TensorCheck, merged: TensorCheck) -> TensorCheck:
    return replace(check, accumulated=merged.accumulated, local=merged.local)


def _grosser(kept: Mapping[str, Scored], *candidates: Mapping[str, Scored]) -> dict[str, Scored]:
    """Return, for each entry of `kept`, the candidate that exceeds it most, if that is far."""
    found: dict[str, Scored] = {}
    for key, own in kept.items():
        if own.score.status != "fault":  # it has the worst status of all samples, so no candidate is a fault
            continue
        far = [one[key] for one in candidates if key in one and one[key].excess_over(own) > FAR_BEYOND]
        found |= {key: max(far, key=lambda other: other.excess_over(own))} if far else {}
    return found
