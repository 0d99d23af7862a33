"""Exports repros and finds remedies for a live result, by running the model again."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from .._accuracy.bound import MetricBound
from .._accuracy.original import ITSELF
from .._capture.case import Case, Metric
from .._capture.sources import Ability
from .._core.errors import WorkbenchError, log_ignored
from .._core.precision import FLOAT32
from .._devices.base import Device
from .._devices.cpu import CpuDevice
from .._fix.remedy.accuracy import allowed_kinds, combined, for_accuracy, is_narrow
from .._fix.remedy.faults import Compare, for_faults
from .._fix.remedy.goal import Goal
from .._fix.repro import export
from .._fix.repro.reduce import Reducer
from .._inputs.dataset import Dataset
from .._io.paths import PathLike
from .._judge.checks import Mismatch
from .._judge.judge import Judge
from .._logs.log import Log
from .._report.advice import advice
from .._report.schema import FindingData
from .._result.comparison import Comparison
from .._result.finding import Finding
from .._result.remedy import Remedy
from .dataset_loop import JudgedSamples
from .investigation import Investigation

NO_DEVICE = (
    "Compare on the live device or, with a vendor's tool, keep the faulty layers on the CPU or in float with its own "
    "settings, and compare again."
)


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

    def remedy(self, result: Comparison, sqnr_db: Any, metric: Metric | None, at_least: Any, allow: Any) -> Remedy:
        """Return a remedy for the model's loss of accuracy, for the device's faults, or for both.

        It is checked on the whole data set or, if that was an iterator or was not finished, on the samples that
        findings are based on.
        """
        if wrong := next((found for found in result.findings if found.fails and found.side == "model"), None):
            raise WorkbenchError(f"No remedy mends a wrong export. {wrong.evidence} {advice(wrong)}")
        case, profile = replace(self.case, selection=None), self.judged.stats.origin.profile
        if case.samples is None or not case.samples.repeatable or result.partial:
            feeds = [feed for _, feed in sorted(self.judged.feeds.items())]
            case = replace(case, samples=Dataset(case.graph, feeds, None), has_steps=False)
        if at_least is not None:
            case = replace(case, bound=MetricBound.of(metric or case.metric, at_least))
        elif metric is not None:
            raise WorkbenchError("remedy() aims at a metric only with a bound on it. Pass at_least= too.")
        goal, allowed = Goal.of(sqnr_db, case.bound), allowed_kinds(allow, profile)
        has_original = result._verdict.original != ITSELF and is_narrow(case.graph)
        is_model_at_fault = result._verdict.ruined_on_cpu or (result.ok and not result.usable)
        needs_accuracy = is_model_at_fault or at_least is not None or (goal.bound and not result.usable)
        feed, selection = self.judged.feeds[0], self.case.selection
        if sqnr_db is None and not (has_original and needs_accuracy):
            if self.device_case is None:
                raise WorkbenchError(f"{self.why_no_device}, so no remedy can be checked. {NO_DEVICE}")
            case = replace(self.device_case, samples=case.samples, has_steps=case.has_steps, bound=case.bound)
            is_current, case = at_least is None and case.selection is None, replace(case, selection=None)
            return _usable(for_faults(case, profile, feed, result if is_current else self.compare(case), self.compare))
        untapped = isinstance(selection, list | tuple) and not selection
        case = replace(case, source=self.device or CpuDevice(), selection=[] if untapped else None)
        remedy, changed = for_accuracy(case, result, goal, allowed, self.compare)
        if sqnr_db is not None or (remedy.comparison.ok and remedy.comparison.usable):
            return remedy
        changed = replace(changed, selection=None)
        first = self.compare(changed) if untapped else remedy.comparison
        return _usable(combined(remedy, for_faults(changed, profile, feed, first, self.compare)))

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


def _usable(remedy: Remedy) -> Remedy:
    """Return the remedy, or raise if the model is still unusable and the user has not accepted a fault."""
    result = remedy.comparison
    if not result.usable and not any(finding.accepted for finding in result.findings):
        raise WorkbenchError(f"No remedy was found that makes the model usable. This remains.\n{result!r}")
    return remedy
