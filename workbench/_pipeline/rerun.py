"""What a live result can still do, since it knows its model, device and samples."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from .._capture.options import Settings
from .._capture.request import Job
from .._core.errors import WorkbenchError
from .._core.precision import FLOAT32
from .._fix.remedy.remedy import for_faults, for_sqnr
from .._fix.repro import export
from .._fix.repro.reduce import Reducer
from .._inputs.dataset import Samples
from .._io.paths import PathLike
from .._judge.checks import Suspect
from .._judge.judge import Judge
from .._logs.log import Log
from .._report.schema import FindingData
from .._result.comparison import Comparison, Remedy
from .._result.finding import Finding
from .dataset_loop import Outcome


@dataclass(frozen=True)
class Followup:
    job: Job
    settings: Settings
    judge: Judge
    outcome: Outcome
    taps: frozenset[str]
    compare: Callable[[Job, Settings], Comparison]

    def export(self, finding: FindingData, folder: PathLike) -> Path:
        path, tally, device = export.writable(folder), self.outcome.tally, self.job.device
        suspect = tally.suspect_of(finding)
        if suspect is None:
            suspect, finding = self._first_of_habit(finding), replace(finding, sample=0)
        elif narrower := self._pinned(finding, suspect):
            return narrower.export(path)
        first = None if finding.sample else tally.first
        golden = first.golden if first else self.judge.golden(self.outcome.feeds[finding.sample])
        reducer = Reducer(self.judge, suspect, golden, self.taps, runs=2 if finding.cause == "state" else 1)
        if isinstance(device, Log):
            return export.write(path, reducer.as_logged(), finding, device, tally.origin)
        with device.open() as compile:
            return export.write(path, reducer.smallest(compile), finding, device, tally.origin)

    def remedy(self, result: Comparison, sqnr_db: float | None) -> Remedy:
        """It is checked on the whole data set or, if that was an iterator, on the samples that findings rest on."""
        samples = self.job.samples
        if samples is None or not samples.repeatable or result.partial:
            samples = Samples(self.job.graph, [feed for _, feed in sorted(self.outcome.feeds.items())], None)
        job = replace(self.job, samples=samples)

        def compare(changed: Job) -> Comparison:
            return self.compare(changed, replace(self.settings, layers=None))

        if sqnr_db is not None:
            return for_sqnr(job, self.judge, samples, sqnr_db, compare)
        pinned = result if self.settings.layers is None or isinstance(job.device, Log) else compare(job)
        return for_faults(job, self.judge, self.outcome.feeds[0], pinned, compare)

    def _first_of_habit(self, finding: FindingData) -> Suspect:
        """Layers that are judged at the device's own precision keep no tensors, but for those of the first sample."""
        first, check = self.outcome.tally.first, self.outcome.tally.checks.get(finding.tensor)
        if first is None or check is None or check.name not in first.logged:
            raise WorkbenchError("This finding has no tensors to export. Run compare() on its sample alone.")
        trial = first.standard_trial(check.region, FLOAT32)
        return Suspect(trial, check.name, first.logged[check.name], first.right[check.name])

    def _pinned(self, finding: FindingData, suspect: Suspect) -> Finding | None:
        """Where layers= merged the fault's layer with others, a run with all taps tells which one it is."""
        if self.settings.layers is None or len(suspect.trial.region.layers) == 1:
            return None
        if isinstance(self.job.device, Log) or isinstance(self.job.reference, Log):
            return None
        job = replace(self.job, samples=Samples(self.job.graph, [self.outcome.feeds[finding.sample]], None))
        try:
            found = self.compare(job, replace(self.settings, layers=None)).findings
        except WorkbenchError:  # the taps crash the device, so the merged layers are exported
            return None
        return next((f for f in found if f.severity == finding.severity and set(f.layers) < set(finding.layers)), None)
