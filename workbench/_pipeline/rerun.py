"""Exports repros for a live result, by running the model again."""

from dataclasses import dataclass, replace
from pathlib import Path

from .._capture.case import Case
from .._capture.sources import Ability
from .._core.errors import WorkbenchError, log_ignored
from .._core.precision import FLOAT32
from .._devices.base import Device
from .._fix.remedy.faults import Compare
from .._fix.repro import export
from .._fix.repro.reduce import Reducer
from .._inputs.dataset import Dataset
from .._io.paths import PathLike
from .._judge.checks import Mismatch
from .._judge.judge import Judge
from .._logs.log import Log
from .._report.advice import advice
from .._report.schema import FindingData
from .._result.finding import Finding
from .dataset_loop import JudgedSamples
from .investigation import Investigation


@dataclass(frozen=True)
class Rerunner:
    """The case and the samples of a finished comparison, kept for `export` and `remedy`.

    `device_case` is the case as the user gave it, if its device can run other models. Otherwise `why_no_device` says
    why it cannot.
    """

    case: Case
    judge: Judge
    judged: JudgedSamples
    taps: frozenset[str]
    device_case: Case | None
    why_no_device: str
    compare: Compare

    @classmethod
    def of(cls, found: Investigation, compare: Compare) -> "Rerunner":
        """Keep what is needed of an investigation, and none of its open devices."""
        runner, judged = found.runner, replace(found.judged, stats=found.stats)
        judge, why = replace(runner.judge, reference=None), runner.source.lacks.get(Ability.OTHER_PROGRAMS, "")
        return cls(found.case, judge, judged, runner.source.taps, found.given, why, compare)

    @property
    def device(self) -> Device | None:
        """The device that runs the judged model, and other models in the same way."""
        return self.case.source if self.device_case and isinstance(self.case.source, Device) else None

    def export(self, finding: FindingData, folder: PathLike) -> Path:
        """Write a repro of the finding into `folder`, and return its path."""
        if finding.side == "model":
            raise WorkbenchError(f"No device is at fault here, so there is no repro to send. {advice(finding)}")
        path, stats, device = export.writable(folder), self.judged.stats, self.device
        mismatch = stats.mismatch_of(finding)
        if (
            mismatch is None
            and finding.cause == "fusion"
            and "refusal" in {m.kind for m in stats.output_mismatches.values()}
        ):
            raise WorkbenchError(
                "The model as shipped does not run, so it is its own repro. Send it with the evidence."
            )
        if mismatch is None:
            mismatch, finding = self._first_of_shared_cause(finding), replace(finding, sample=0)
        elif narrower := self._narrowed(finding, mismatch):
            return narrower.export(path)
        first = None if finding.sample else stats.first
        golden = first.golden if first else self.judge.golden(self.judged.feeds[finding.sample])
        reducer = Reducer(self.judge, mismatch, golden, self.taps, finding.cause, stats.earlier.get(finding.sample, ()))
        if device is None or finding.cause == "unsupported":
            return export.write(path, reducer.as_logged(), finding, device, stats.origin)
        with device.open() as compile:
            return export.write(path, reducer.smallest(compile), finding, device, stats.origin)

    def _first_of_shared_cause(self, finding: FindingData) -> Mismatch:
        """Build a mismatch from the first sample, for a finding that has none stored.

        Layers that are judged at the device's own precision keep no tensors, except those of the first sample.
        """
        first, check = self.judged.stats.first, self.judged.stats.checks.get(finding.tensor)
        if first is None or check is None or check.name not in first.logged:
            raise WorkbenchError("This finding has no tensors to export. Run compare() on its sample alone.")
        floor = first.floor(check.region, FLOAT32)
        return Mismatch(floor, check.name, first.logged[check.name], first.right[check.name])

    def _narrowed(self, finding: FindingData, mismatch: Mismatch) -> Finding | None:
        """Run again with all taps, and return the finding for fewer layers, if there is one.

        This finds the faulty layer when layers= merged it with others.
        """
        if self.case.selection is None or len(mismatch.replay.region.layers) == 1:
            return None
        if self.device is None or isinstance(self.case.reference, Log):
            return None
        sample = Dataset(self.case.graph, [self.judged.feeds[finding.sample]], None)
        try:
            found = self.compare(replace(self.case, samples=sample, selection=None)).findings
        except WorkbenchError as error:
            log_ignored(error, "The device cannot run with all taps, so the merged layers are exported")
            return None
        return next((f for f in found if f.severity == finding.severity and set(f.layers) < set(finding.layers)), None)
