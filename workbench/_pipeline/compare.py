"""A comparison from end to end: stream the samples, explain what they showed, and hand it over."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from .._capture.options import Settings
from .._capture.request import Job
from .._core.errors import WorkbenchError
from .._diagnose.build_result import explain
from .._diagnose.known_faults import Known, accepting
from .._diagnose.live_tensors import Exhibits
from .._result.comparison import Comparison
from .dataset_loop import expected_samples, stream
from .progress import progress
from .provenance import described, versions
from .rerun import Followup
from .sample_runner import examining


def comparison(
    job: Job, settings: Settings, executor: Any, known: Sequence[Known], digest: Callable[[], str]
) -> Comparison:
    with progress("Comparing", expected_samples(job)) as advance, examining(job, settings) as examiner:
        outcome = stream(examiner, examiner.source.items(), executor, advance)
        examiner.locate(outcome.tally, outcome.feeds, 0 if outcome.stop else settings.max_probes)
    judge, tally, stop = examiner.judge, outcome.tally, outcome.stop
    verdict = accepting(explain(judge, tally, outcome.feeds), known)
    if examiner.loss:
        verdict = examiner.loss.added_to(verdict, tally.losses)
    verdict = replace(
        verdict,
        notes=(*job.notes, *verdict.notes),
        partial=f"Stopped after {verdict.samples} sample(s). {str(stop) or 'It was interrupted.'}" if stop else "",
        model_hash=digest(),
        inputs=described(outcome.feeds[0]),
        versions=versions(),
    )
    again = partial(comparison, executor=None, known=known, digest=str)
    later = Followup(job, settings, judge, outcome, examiner.source.taps, again)
    result = Comparison(verdict, Exhibits(judge.cpu, tally), job.quantized, later.export, later.remedy)
    if isinstance(stop, WorkbenchError):
        error = WorkbenchError(f"{stop}\nThe {verdict.samples} sample(s) before it are kept in this error's .partial.")
        error.partial = result
        raise error from stop
    return result
