"""Runs a comparison from end to end: runs the samples, explains the mismatches, and builds the result."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from .._capture.options import CompareOptions
from .._capture.recovered import with_recovered_model
from .._capture.request import Request
from .._core.errors import WorkbenchError
from .._core.interrupts import counting_presses, is_hurried, stop_cell
from .._diagnose.build_result import build_result
from .._diagnose.known_faults import Known, mark_accepted
from .._diagnose.live_tensors import tensors_of_run
from .._report.schema import ResultData
from .._result.comparison import Comparison
from .accuracy import with_accuracy
from .dataset_loop import DatasetRun, capture_sample, run_dataset
from .export import with_export_findings
from .inside import with_inner_layers
from .other_samples import tensors_on_sample
from .progress import progress
from .provenance import described, versions
from .rerun import Rerunner
from .sample_runner import SampleRunner, open_runner
from .steps import with_steps


def run_comparison(
    request: Request, options: CompareOptions, executor: Any, known: Sequence[Known], digest: Callable[[], str]
) -> Comparison:
    """Run all samples, and return the result.

    `known` are the accepted findings, and `digest` gives the model's hash. If an error stops the data set after its
    first sample, the result so far is in that error's `partial`.
    """
    with counting_presses(), progress("Comparing", request.sample_count) as advance:
        runner, dataset_run = _run(request, options, executor, advance)
        verdict = replace(_explained(runner, dataset_run, known), model_hash=digest())
        result = _result(verdict, runner, dataset_run, known)
    if isinstance(stop := dataset_run.stop, KeyboardInterrupt):
        logging.getLogger("workbench").warning("%s The result is partial.", verdict.partial)
        stop_cell()
    if isinstance(stop, WorkbenchError):
        error = WorkbenchError(f"{stop}\nThe {verdict.samples} sample(s) before it are kept in this error's .partial.")
        error.partial = result
        raise error from stop
    return result


def _explained(runner: SampleRunner, dataset_run: DatasetRun, known: Sequence[Known]) -> ResultData:
    """Return the verdict on the samples that ran: the findings with their causes, and the accuracy."""
    request, stats, stop = runner.request, dataset_run.stats, dataset_run.stop
    verdict = build_result(runner.judge, stats, dataset_run.feeds)
    if not stop:
        options = replace(runner.options, layers=None, metric=None, bound=None)
        inner = partial(run_comparison, options=options, executor=None, known=(), digest=str)
        verdict = with_inner_layers(verdict, request, stats, inner)
    verdict = with_export_findings(verdict, runner.original, stats, dataset_run.feeds)
    verdict = with_accuracy(mark_accepted(verdict, known), runner, stats, dataset_run.feeds)
    why = str(stop) or f"It was interrupted{' twice, so causes may be missing' if is_hurried() else ''}."
    return replace(
        with_steps(verdict) if request.has_steps else verdict,
        notes=(*request.notes, *verdict.notes),
        partial=f"Stopped after {verdict.samples} sample(s). {why}" if stop else "",
        inputs=described(dataset_run.feeds[0]),
        versions=versions(),
        pictures=dataset_run.pictures,
        actions=("export", "remedy") if request.target.device else ("export",),
    )


def _result(verdict: ResultData, runner: SampleRunner, dataset_run: DatasetRun, known: Sequence[Known]) -> Comparison:
    """Return the result, which keeps what it needs to run the device again."""
    request, options = runner.request, runner.options
    again = partial(run_comparison, executor=None, known=known, digest=str)
    rerunner = Rerunner(request, options, runner.judge, dataset_run, runner.source.taps, again)
    tensors = tensors_of_run(runner.judge.cpu, dataset_run.stats)
    on_sample = partial(tensors_on_sample, request, options, dataset_run)
    return Comparison(verdict, tensors, request.quantized, rerunner.export, rerunner.remedy, on_sample)


def _run(
    request: Request, options: CompareOptions, executor: Any, advance: Callable[[], None]
) -> tuple[SampleRunner, DatasetRun]:
    """Judge all samples. If the first shows that the device quantized the model, they are judged as that model."""
    with open_runner(request, options) as runner:
        items = runner.source.items()
        first = capture_sample(runner, next(items))
        if not runner.needs_recovery(first):
            dataset_run = run_dataset(runner, first, items, executor, advance)
            runner.investigate(dataset_run.stats, dataset_run.feeds, None if dataset_run.stop else options.max_probes)
            return runner, dataset_run
        capture = partial(capture_sample, runner)
        recovered = with_recovered_model(request, runner.judge.cpu, runner.source, first, items, capture)
    return _run(recovered, replace(options, layers=None), None, advance)
