"""Exports repros and finds remedies for a live result, by running the model again."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from .._accuracy.bound import MetricBound
from .._accuracy.original import ITSELF
from .._capture.options import CompareOptions, Metric
from .._capture.request import Request
from .._core.errors import WorkbenchError, log_ignored
from .._core.precision import FLOAT32
from .._fix.remedy.accuracy import allowed_kinds, combined, for_accuracy, is_narrow
from .._fix.remedy.faults import for_faults
from .._fix.remedy.goal import Goal
from .._fix.repro import export
from .._fix.repro.reduce import Reducer
from .._golden.interpreter import Interpreter
from .._inputs.dataset import Dataset
from .._io.paths import PathLike
from .._judge.checks import Mismatch
from .._judge.judge import Judge
from .._model.layers import find_layers
from .._report.advice import advice
from .._report.schema import FindingData
from .._result.comparison import Comparison
from .._result.finding import Finding
from .._result.remedy import Remedy
from .dataset_loop import DatasetRun


@dataclass(frozen=True)
class Rerunner:
    """The model, device and samples of a finished comparison, kept for `export` and `remedy`."""

    request: Request
    options: CompareOptions
    judge: Judge
    dataset_run: DatasetRun
    taps: frozenset[str]
    compare: Callable[..., Comparison]

    def export(self, finding: FindingData, folder: PathLike) -> Path:
        """Write a repro of the finding into `folder`, and return its path."""
        if finding.side == "model":
            raise WorkbenchError(f"No device is at fault here, so there is no repro to send. {advice(finding)}")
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

    def remedy(self, result: Comparison, sqnr_db: Any, metric: Metric | None, at_least: Any, allow: Any) -> Remedy:
        """Return a remedy for the model's loss of accuracy, for the device's faults, or for both.

        It is checked on the whole data set or, if that was an iterator or was not finished, on the samples that
        findings are based on.
        """
        if wrong := next((found for found in result.findings if found.fails and found.side == "model"), None):
            raise WorkbenchError(f"No remedy mends a wrong export. {wrong.evidence} {advice(wrong)}")
        request, options = self.request, replace(self.options, layers=None)
        if request.samples is None or not request.samples.repeatable or result.partial:
            feeds = [feed for _, feed in sorted(self.dataset_run.feeds.items())]
            request = replace(request, samples=Dataset(request.graph, feeds, None), has_steps=False)
        if at_least is not None:
            options = replace(options, bound=MetricBound.of(metric or options.metric, at_least))
        elif metric is not None:
            raise WorkbenchError("remedy() aims at a metric only with a bound on it. Pass at_least= too.")
        goal, allowed = Goal.of(sqnr_db, options.bound), allowed_kinds(allow, request.target.device)

        def compare(changed: Request) -> Comparison:
            return self.compare(changed, options)

        is_current = at_least is None and (self.options.layers is None or request.target.device is None)
        has_original = result._verdict.original != ITSELF and is_narrow(request.graph)
        is_model_at_fault = result._verdict.ruined_on_cpu or (result.ok and not result.usable)
        needs_accuracy = is_model_at_fault or at_least is not None or (goal.bound and not result.usable)
        if sqnr_db is None and not (has_original and needs_accuracy):
            first = result if is_current else compare(request)
            return _usable(for_faults(request, self.judge, self.dataset_run.feeds[0], first, compare))
        untapped = isinstance(self.options.layers, list | tuple) and not self.options.layers
        confirm = partial(self.compare, options=replace(options, layers=[])) if untapped else compare
        remedy, changed = for_accuracy(request, self.judge.cpu, result, goal, allowed, confirm)
        if sqnr_db is not None or (remedy.comparison.ok and remedy.comparison.usable):
            return remedy
        judge = replace(self.judge, cpu=Interpreter(changed.graph), layers=find_layers(changed.graph))
        first = compare(changed) if untapped else remedy.comparison
        moved = for_faults(changed, judge, self.dataset_run.feeds[0], first, compare)
        return _usable(combined(remedy, moved))

    def _first_of_shared_cause(self, finding: FindingData) -> Mismatch:
        """Build a mismatch from the first sample, for a finding that has none stored.

        Layers that are judged at the device's own precision keep no tensors, except those of the first sample.
        """
        first, check = self.dataset_run.stats.first, self.dataset_run.stats.checks.get(finding.tensor)
        if first is None or check is None or check.name not in first.logged:
            raise WorkbenchError("This finding has no tensors to export. Run compare() on its sample alone.")
        floor = first.floor(check.region, FLOAT32)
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


def _usable(remedy: Remedy) -> Remedy:
    """Return the remedy, or raise if the model is still unusable and the user has not accepted a fault."""
    result = remedy.comparison
    if not result.usable and not any(finding.accepted for finding in result.findings):
        raise WorkbenchError(f"No remedy was found that makes the model usable. This remains.\n{result!r}")
    return remedy
