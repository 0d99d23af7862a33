"""Runs a comparison from end to end."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from .._capture.case import Case
from .._capture.open_source import open_case
from .._capture.sources import Ability
from .._core.interrupts import counting_presses
from .._devices.session import Session
from .._diagnose.live_tensors import tensors_of_run
from .._report.schema import ResultData
from .._result.comparison import Comparison
from .checks import run_checks
from .dataset_loop import fetch_mismatches, judge_samples
from .investigation import Investigation
from .other_samples import run_again
from .prepare import prepare
from .progress import progress
from .remedy import find_remedy
from .rerun import Rerunner
from .stopped import finished
from .verdict import final_verdict


def run_comparison(case: Case, executor: Any = None, model_hash: Callable[[], str] = str) -> Comparison:
    """Compare on a newly opened device. If an error stops the data set, the result so far is in its `partial`."""
    return _run(case, executor=executor, model_hash=model_hash)


def _run(
    case: Case,
    session: Session | None = None,
    reference_session: Session | None = None,
    executor: Any = None,
    model_hash: Callable[[], str] = str,
) -> Comparison:
    with (
        counting_presses(),
        progress("Comparing", case.sample_count) as advance,
        open_case(case, session, reference_session) as opened,
    ):
        prepared = prepare(opened)
        judged = judge_samples(prepared.runner, prepared.first, prepared.rest, executor, advance)
        found = _investigated(Investigation.of(prepared, judged, _run))
        verdict = final_verdict(found, model_hash())
    return finished(_result(verdict, found), verdict.samples, judged.stop)


def _investigated(start: Investigation) -> Investigation:
    """Run the checks. If they excuse every fault, run them on the far worse faults of other samples too."""
    found = run_checks(start)
    if found.verdict and found.verdict.ok and (start.stats.grosser_checks or start.stats.grosser_outputs):
        fetch_mismatches(start.runner, stats := start.stats.with_grosser(), start.feeds)
        again = run_checks(replace(start, stats=stats))
        return found if again.verdict and again.verdict.ok else again
    return found


def _result(verdict: ResultData, found: Investigation) -> Comparison:
    """Return the result, which keeps what it needs to run the device again."""
    case, rerunner = found.case, Rerunner.of(found, run_comparison)
    verdict = replace(verdict, actions=("export", "remedy") if rerunner.device_case else ("export",))
    again = partial(run_again, case, rerunner.judged, verdict)
    untapped = Ability.UNTAPPED not in found.runner.source.lacks
    scores = {name: replace(pair, untapped=untapped) for name, pair in found.judged.board.scores.items()}
    tensors = tensors_of_run(case.cpu, found.stats, scores)
    return Comparison(verdict, tensors, case.quantized, rerunner.export, partial(find_remedy, rerunner), again)
