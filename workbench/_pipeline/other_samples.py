"""Runs any sample of a finished comparison again, to show its own verdict and tensors."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import TypeAlias

from .._capture.case import Case
from .._capture.open_source import open_case
from .._capture.sources import Capture
from .._core.errors import WorkbenchError
from .._core.status import ACCUSED, RANK
from .._diagnose.build_result import layer_rows
from .._diagnose.live_tensors import LiveTensors
from .._inputs.dataset import InputSample
from .._judge.checks import TensorCheck
from .._judge.judge import Judge
from .._judge.on_demand import ChecksOnDemand
from .._judge.per_layer import LayerChecker
from .._logs.log import Log
from .._model.layers import Layer
from .._report.one_sample import SampleRun
from .._report.schema import LayerRow, ResultData
from .._stats.run_stats import RunStats
from .dataset_loop import JudgedSamples
from .provenance import inputs_hash
from .sample_runner import SampleRunner

Checks: TypeAlias = Callable[[Layer], dict[str, TensorCheck]]

USED_UP = (
    "The inputs were an iterator, so this sample cannot be run again. Pass a list or a folder to see every sample."
)
CHANGED = (
    "{} has other values now than when it was compared: its array or file has changed, or preprocess= or advance= "
    "gave other values this time. Restore it, or run compare() again."
)
UNRESOLVED = "ok", "unchecked"  # a layer that passes its check, which no error in it would fail


def run_again(case: Case, judged: JudgedSamples, verdict: ResultData, index: int) -> SampleRun:
    """Run the sample with this index, and return what gives each layer's row and tensors on it."""
    is_kept = index in judged.feeds and (isinstance(case.source, Log) or not judged.stats.origin.inputs_normalized)
    if not is_kept and case.samples and not case.samples.repeatable:
        raise WorkbenchError(USED_UP)
    with open_case(case) as opened:
        runner = SampleRunner(opened)
        item = InputSample(index, dict(judged.feeds[index])) if is_kept else _sample(runner, index)
        capture = runner.capture(item)
        if not is_kept:
            _check_unchanged(item, capture, judged.hashes[index])
        checker, checks_of, is_wrong_untapped = _judged(runner.judge, capture, judged.stats, verdict)
    fused = {name for finding in verdict.findings if finding.tap and is_wrong_untapped for name in finding.layers}

    @lru_cache(1)
    def layer_at(position: int) -> tuple[LayerRow, LiveTensors]:
        layer = case.layers[position]
        checks = checks_of(layer)
        (own,), (worst,) = layer_rows([layer], replace(judged.stats, checks=checks)), layer_rows([layer], judged.stats)
        row = _settled(own, worst, verdict.rows[position], layer.name in fused)
        return row, LiveTensors(case.cpu, checker, checks, {})

    return layer_at


def _sample(runner: SampleRunner, index: int) -> InputSample:
    case = runner.case
    if case.samples and not isinstance(case.source, Log) and not case.has_steps:
        return case.samples.at(index)
    for item in runner.source.items():
        if item.index == index:
            return item
        if case.has_steps:  # each step's feed comes from the device's run of the last
            runner.capture(item)
    raise WorkbenchError(f"The inputs no longer hold a sample {index}.")


def _check_unchanged(item: InputSample, capture: Capture, known: str) -> None:
    """Raise unless the sample has the `known` hash. That of the first sample is of its feed as the device took it."""
    if inputs_hash(item.without_carried if item.index else capture.item.feed) != known:
        raise WorkbenchError(CHANGED.format(item.name))


def _judged(judge: Judge, capture: Capture, stats: RunStats, verdict: ResultData) -> tuple[LayerChecker, Checks, bool]:
    """Return the sample's checker, what gives a layer's checks, and whether the sample is wrong without taps.

    All layers are judged at once if that needs an open device: the reference, or the device for further runs.
    """
    index, golden, run = capture.item.index, capture.golden, capture.run
    if judge.reference or any(finding.tap or finding.cause == "state" for finding in verdict.findings):
        found = judge.judge(index, golden, run, stats.precision.inferred)
        is_wrong = any(mismatch.kind in ("fusion", "state") for mismatch in found.output_mismatches.values())
        return found.checker, lambda _: found.checks, is_wrong
    checker = judge.checker(index, golden, run.tensors, run.origin)
    return checker, ChecksOnDemand(checker, judge.regions.between(checker.logged), stats.precision.judged_at).of, False


def _settled(own: LayerRow, worst: LayerRow, final: LayerRow, is_fused: bool) -> LayerRow:
    """Return a layer's `own` row on a sample. What turned its `worst` row into the `final` one counts too."""
    if is_fused or own.status == worst.status in ACCUSED or (own.status, final.status) == UNRESOLVED:
        own = replace(own, status=final.status, note=final.note)
    elif own.status in ACCUSED and worst.status == "fault":
        own = replace(own, status=min(own.status, final.status, key=RANK.__getitem__))
    return replace(own, resolution=final.resolution)
