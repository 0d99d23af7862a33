"""Chooses the kind of remedy that a live result needs, and checks that it holds."""

import math
from collections.abc import Collection
from dataclasses import replace
from functools import partial

from .._accuracy.bound import MetricBound
from .._accuracy.original import ITSELF
from .._capture.case import Case
from .._core.errors import WorkbenchError, log_ignored
from .._core.memory_budget import as_bytes
from .._devices.cpu import CpuDevice
from .._fix.remedy.accuracy import allowed_kinds, combined, falls_short, for_accuracy, is_narrow, shortfall_db
from .._fix.remedy.faults import ROUNDS, for_faults
from .._fix.remedy.goal import Goal
from .._inputs.dataset import Dataset
from .._logs.log import Log
from .._report.advice import advice
from .._result.comparison import Comparison
from .._result.remedy import Remedy, Request
from .progress import progress
from .rerun import Rerunner

# With labels and no other goal, a remedy may lose this much of the original's accuracy.
ALLOWED_LOSS = 0.01
# On more samples than this, a remedy for accuracy is confirmed as `evaluate` does: by the outputs of all.
JUDGED_SAMPLES = 16
NO_DEVICE = (
    "Compare on the live device or, with a vendor's tool, keep the faulty layers on the CPU or in float with its own "
    "settings, and compare again."
)
NEEDS_A_LIST = (
    "A remedy is confirmed on all samples, and the inputs were an iterator, which is used up. Pass a list or a folder."
)


def find_remedy(rerunner: Rerunner, result: Comparison, request: Request) -> Remedy:
    """Return a remedy for the model's loss of accuracy, for the device's faults, or for both."""
    if wrong := next((found for found in result.findings if found.fails and found.side == "model"), None):
        raise WorkbenchError(f"No remedy mends a wrong export or conversion. {wrong.evidence} {advice(wrong)}")
    compare, profile, feed = rerunner.compare, rerunner.judged.stats.origin.profile, rerunner.judged.feeds[0]
    has_original = result._verdict.original != ITSELF and is_narrow(rerunner.case.graph)
    case = _with_bound(_on_all_samples(rerunner, result), result, request, has_original)
    budget = math.inf if request.budget is None else as_bytes(request.budget, "budget")
    goal, allowed = Goal.of(request.sqnr_db, case.bound, budget), allowed_kinds(request.allow, profile)
    is_new = case.bound is not rerunner.case.bound
    is_at_fault = result._verdict.ruined_on_cpu or (falls_short(result) and (result.ok or goal.bound))
    if request.sqnr_db is None and request.budget is None and not (has_original and (is_at_fault or is_new)):
        if (given := rerunner.device_case) is None:
            raise WorkbenchError(f"{rerunner.why_no_device}, so no remedy can be checked. {NO_DEVICE}")
        metric, is_current = case.metric, not is_new and given.selection is None and not result.partial
        case = replace(given, samples=case.samples, has_steps=case.has_steps, selection=None)
        case = replace(case, metric=metric, bound=goal.bound)
        return _holding(for_faults(case, profile, feed, result if is_current else compare(case), compare), goal)
    untapped = isinstance(case.selection, list | tuple) and not case.selection
    is_large = result._verdict.samples > JUDGED_SAMPLES and result.ok and not case.has_steps
    case = replace(case, source=rerunner.device or CpuDevice(), selection=[] if untapped else None)
    case = replace(case, judges_worst_only=case.judges_worst_only or is_large)
    is_known = case.metric is rerunner.case.metric and not result.partial
    first = _rebounded(result, case) if is_known else compare(replace(case, reference=None, calibration=None))
    if first.partial:
        raise WorkbenchError(f"No change was tried yet. {first._verdict.partial}")
    remedy, aim = _for_both(rerunner, case, first, goal, allowed), goal
    for _ in range(ROUNDS):  # what is left of a device's error may cost the goal, so the model must make up for it
        if aim.sqnr_db is None or remedy.partial or not (missing := shortfall_db(remedy.comparison, goal, remedy.taps)):
            break
        aim = replace(aim, sqnr_db=aim.sqnr_db + missing)
        try:
            remedy = _for_both(rerunner, case, first, aim, allowed)
        except WorkbenchError as error:
            log_ignored(error, "No remedy reaches a higher aim")
            break
    return _holding(remedy, goal)


def _for_both(rerunner: Rerunner, case: Case, first: Comparison, goal: Goal, allowed: Collection[str]) -> Remedy:
    """Return a remedy for the model's accuracy, joined with one for the faults that the device has on that model."""
    compare, profile, feed = rerunner.compare, rerunner.judged.stats.origin.profile, rerunner.judged.feeds[0]
    remedy, changed = for_accuracy(case, first, goal, allowed, compare, partial(progress, "Trying changes", None))
    if remedy.partial or (remedy.comparison.ok and (goal.is_open or remedy.comparison.usable is not False)):
        return remedy
    tapped = replace(changed, selection=None)
    first = remedy.comparison if changed.selection is None else compare(tapped)
    return combined(remedy, for_faults(tapped, profile, feed, first, compare))


def _on_all_samples(rerunner: Rerunner, result: Comparison) -> Case:
    """Return the case with samples that can be read again, or raise."""
    case, kept = rerunner.case, rerunner.judged.feeds
    if case.samples is not None and case.samples.repeatable and not (case.has_steps and isinstance(case.source, Log)):
        return case
    if isinstance(case.source, Log) and case.graph.inputs.keys() <= case.source.samples[0].inputs.keys():
        feeds = [sample.inputs for sample in case.source.samples]
    elif len(kept) == result._verdict.samples and not result.partial:
        feeds = [feed for _, feed in sorted(kept.items())]
    else:
        raise WorkbenchError(NEEDS_A_LIST)
    return replace(case, samples=Dataset(case.graph, feeds, None), has_steps=False)


def _with_bound(case: Case, result: Comparison, request: Request, has_original: bool) -> Case:
    """Return the case with the request's metric and bounds. With none, labels set a bound on a lost accuracy."""
    metric = case.metric if request.metric is None else request.metric
    if bound := MetricBound.of(metric is not None, request.at_least, request.at_most):
        return replace(case, metric=metric, bound=bound)
    if request.metric is not None:
        raise WorkbenchError("remedy() aims at a metric only with a bound on it. Pass at_least= or at_most= too.")
    is_free = (
        case.labels and has_original and result.ok and (case.bound, request.sqnr_db, request.budget) == (None,) * 3
    )
    lost = (row for row in result._verdict.metrics if row.name == "accuracy" and row.difference < -ALLOWED_LOSS)
    if is_free and (row := next(lost, None)):
        return replace(case, bound=MetricBound({"accuracy": row.original - ALLOWED_LOSS - 1e-9}, {}))
    return case


def _rebounded(result: Comparison, case: Case) -> Comparison:
    """Return the result as it would be with the case's bounds."""
    if not case.bound:
        return result
    verdict = result._verdict
    case.bound.check([row.name for row in verdict.metrics])
    limits = ((row, case.bound.limits(row.name, row.is_own)) for row in verdict.metrics)
    metrics = tuple(replace(row, at_least=low, at_most=high) for row, (low, high) in limits)
    return Comparison(replace(verdict, metrics=metrics, ruined_on_cpu=False), result._tensors)


def _holding(remedy: Remedy, goal: Goal) -> Remedy:
    """Return the remedy, or raise if it misses the goal. A fault that the user accepts may leave a model unusable."""
    result = remedy.comparison
    is_excused = goal.is_open or (goal.bound is None and any(finding.accepted for finding in result.findings))
    is_short = goal.sqnr_db is not None and shortfall_db(result, goal, remedy.taps) is not None
    if not remedy.partial and (is_short or (result.usable is False and not is_excused)):
        aim = "makes the model usable" if goal.sqnr_db is None else f"reaches {goal.sqnr_db:g} dB"
        raise WorkbenchError(f"No remedy was found that {aim}. This remains.\n{result!r}")
    return remedy
