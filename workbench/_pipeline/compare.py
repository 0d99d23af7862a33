"""Runs a comparison from end to end: runs the samples, explains the mismatches, and builds the result."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from .._capture.options import CompareOptions
from .._capture.request import Request
from .._core.errors import WorkbenchError
from .._diagnose.build_result import build_result
from .._diagnose.known_faults import Known, mark_accepted
from .._diagnose.live_tensors import LiveTensors
from .._result.comparison import Comparison
from .dataset_loop import run_dataset
from .progress import progress
from .provenance import described, versions
from .rerun import Rerunner
from .sample_runner import open_runner


def run_comparison(
    request: Request, options: CompareOptions, executor: Any, known: Sequence[Known], digest: Callable[[], str]
) -> Comparison:
    """Run all samples, and return the result.

    `known` are the accepted findings, and `digest` gives the model's hash. If an error stops the data set after its
    first sample, the result so far is in that error's `partial`.
    """
    with progress("Comparing", request.sample_count) as advance, open_runner(request, options) as runner:
        dataset_run = run_dataset(runner, runner.source.items(), executor, advance)
        runner.bisect(dataset_run.stats, dataset_run.feeds, 0 if dataset_run.stop else options.max_probes)
    judge, stats, stop = runner.judge, dataset_run.stats, dataset_run.stop
    verdict = mark_accepted(build_result(judge, stats, dataset_run.feeds), known)
    if runner.loss:
        verdict = runner.loss.added_to(verdict, stats.losses)
    verdict = replace(
        verdict,
        notes=(*request.notes, *verdict.notes),
        partial=f"Stopped after {verdict.samples} sample(s). {str(stop) or 'It was interrupted.'}" if stop else "",
        model_hash=digest(),
        inputs=described(dataset_run.feeds[0]),
        versions=versions(),
    )
    again = partial(run_comparison, executor=None, known=known, digest=str)
    rerunner = Rerunner(request, options, judge, dataset_run, runner.source.taps, again)
    result = Comparison(verdict, LiveTensors(judge.cpu, stats), request.quantized, rerunner.export, rerunner.remedy)
    if isinstance(stop, WorkbenchError):
        error = WorkbenchError(f"{stop}\nThe {verdict.samples} sample(s) before it are kept in this error's .partial.")
        error.partial = result
        raise error from stop
    return result
