"""The statistics of some samples, in a form that can be merged."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from .._accuracy.output_error import summed
from .._accuracy.score import SampleScore
from .._accuracy.tally import Tally
from .._core.status import Status
from .._core.values import Values
from .._judge.answers import ChangedAnswer
from .._judge.checks import Mismatch, TensorCheck
from .._judge.end_to_end import OutputMismatch
from .._judge.infer_precision import RunPrecision
from .._judge.per_layer import LayerChecker
from .._logs.log import DeviceInfo
from .._quantization.loss.analysis import LayerLoss
from .._report.schema import FindingData, SampleRow


@dataclass
class RunStats:
    """The statistics of some samples. Only `samples` and `failed` grow with their number.

    `failed` has, for each sample, the status of the tensors that are off their floor.
    `reference` names what took the CPU's place, if anything. `first` holds the tensors of sample 0.
    `earlier` holds, for each of the worst samples, the inputs of the few before it.
    With `has_steps`, a fault is kept as it was at the step where it started, and not where it was worst.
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

    def merge(self, later: "RunStats") -> None:
        """Add the statistics of later samples, in place."""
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
                self.checks[name] = replace(first, accumulated=merged.accumulated, local=merged.local)
        for key, found in outputs.items() if self.has_steps else ():
            if self.output_mismatches[key].score.status == found.score.status:
                self.output_mismatches[key] = found

    def copy(self) -> "RunStats":
        """Return a copy whose checks can be changed."""
        failed = [dict(statuses) for statuses in self.failed]
        return replace(self, checks=dict(self.checks), output_mismatches=dict(self.output_mismatches), failed=failed)

    @property
    def worst_samples(self) -> set[int]:
        """The samples on which a failed layer, a wrong output, the accuracy or the export was at its worst."""
        of_layers = {check.sample for check in self.checks.values() if check.failed}
        of_outputs = {found.sample for found in self.output_mismatches.values()}
        return of_layers | of_outputs | {self.accuracy.worst[1], self.accuracy.worst_export[1]}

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
