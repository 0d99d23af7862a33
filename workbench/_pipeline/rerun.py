"""Exports repros and finds remedies for a live result, by running the model again."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from .._capture.options import CompareOptions
from .._capture.request import Request
from .._core.errors import WorkbenchError, log_ignored
from .._core.precision import FLOAT32
from .._fix.remedy.remedy import for_faults, for_sqnr
from .._fix.repro import export
from .._fix.repro.reduce import Reducer
from .._inputs.dataset import Dataset
from .._io.paths import PathLike
from .._judge.checks import Mismatch
from .._judge.judge import Judge
from .._report.schema import FindingData
from .._result.comparison import Comparison, Remedy
from .._result.finding import Finding
from .dataset_loop import DatasetRun


@dataclass(frozen=True)
class Rerunner:
    """The model, device and samples of a finished comparison, kept for `export` and `remedy`."""

    request: Request
    options: CompareOptions
    judge: Judge
    dataset_run: DatasetRun
    taps: frozenset[str]
    compare: Callable[[Request, CompareOptions], Comparison]

    def export(self, finding: FindingData, folder: PathLike) -> Path:
        """Write a repro of the finding into `folder`, and return its path."""
        path, stats, device = export.writable(folder), self.dataset_run.stats, self.request.target.device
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
        golden = first.golden if first else self.judge.golden(self.dataset_run.feeds[finding.sample])
        reducer = Reducer(self.judge, mismatch, golden, self.taps, finding.cause, stats.earlier.get(finding.sample, ()))
        if device is None:
            return export.write(path, reducer.as_logged(), finding, device, stats.origin)
        with device.open() as compile:
            return export.write(path, reducer.smallest(compile), finding, device, stats.origin)

    def remedy(self, result: Comparison, sqnr_db: float | None) -> Remedy:
        """Return a remedy for the faults or, with `sqnr_db`, for quantization loss.

        It is checked on the whole data set or, if that was an iterator or was not finished, on the samples that
        findings are based on.
        """
        samples = self.request.samples
        if samples is None or not samples.repeatable or result.partial:
            samples = Dataset(self.request.graph, [feed for _, feed in sorted(self.dataset_run.feeds.items())], None)
        request = replace(self.request, samples=samples)

        def compare(changed: Request) -> Comparison:
            return self.compare(changed, replace(self.options, layers=None))

        if sqnr_db is not None:
            return for_sqnr(request, self.judge, samples, sqnr_db, compare)
        fully_tapped = result if self.options.layers is None or request.target.device is None else compare(request)
        return for_faults(request, self.judge, self.dataset_run.feeds[0], fully_tapped, compare)

    def _first_of_shared_cause(self, finding: FindingData) -> Mismatch:
        """Build a mismatch from the first sample, for a finding that has none stored.

        Layers that are judged at the device's own precision keep no tensors, except those of the first sample.
        """
        first, check = self.dataset_run.stats.first, self.dataset_run.stats.checks.get(finding.tensor)
        if first is None or check is None or check.name not in first.logged:
            raise WorkbenchError("This finding has no tensors to export. Run compare() on its sample alone.")
        floor = first.expected_floor(check.region, FLOAT32)
        return Mismatch(floor, check.name, first.logged[check.name], first.right[check.name])

    def _narrowed(self, finding: FindingData, mismatch: Mismatch) -> Finding | None:
        """Run again with all taps, and return the finding for fewer layers, if there is one.

        This finds the faulty layer when layers= merged it with others.
        """
        if self.options.layers is None or len(mismatch.replay.region.layers) == 1:
            return None
        if any(target and target.device is None for target in (self.request.target, self.request.reference)):
            return None
        request = replace(
            self.request, samples=Dataset(self.request.graph, [self.dataset_run.feeds[finding.sample]], None)
        )
        try:
            found = self.compare(request, replace(self.options, layers=None)).findings
        except WorkbenchError as error:
            log_ignored(error, "The device cannot run with all taps, so the merged layers are exported")
            return None
        return next((f for f in found if f.severity == finding.severity and set(f.layers) < set(finding.layers)), None)
