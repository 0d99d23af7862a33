"""Runs any sample of a finished comparison again, to show its own verdict and tensors."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from .._capture.case import Case
from .._capture.open_source import open_case
from .._capture.sources import Capture
from .._core.errors import WorkbenchError
from .._core.status import ACCUSED, RANK
from .._diagnose.build_result import layer_rows
from .._diagnose.live_tensors import LiveTensors
from .._inputs.dataset import InputSample
from .._judge.judge import SampleVerdict
from .._logs.log import Log
from .._model.layers import Layer
from .._report.one_sample import SampleRun
from .._report.schema import LayerRow, ResultData
from .._stats.run_stats import RunStats
from .dataset_loop import JudgedSamples
from .provenance import inputs_hash
from .sample_runner import SampleRunner

USED_UP = (
    "The inputs were an iterator, so this sample cannot be run again. Pass a list or a folder to see every sample."
)
CHANGED = (
    "{} has other values now than when it was compared: its array or file has changed, or preprocess= is random. "
    "Restore it, or run compare() again."
)
UNRESOLVED = "ok", "unchecked"  # a layer that passes its check, which no error in it would fail


def run_again(case: Case, judged: JudgedSamples, verdict: ResultData, index: int) -> SampleRun:
    """Return each layer's row and tensors on the sample with this index."""
    is_kept = index in judged.feeds and (isinstance(case.source, Log) or not judged.stats.origin.inputs_normalized)
    if not is_kept and case.samples and not case.samples.repeatable:
        raise WorkbenchError(USED_UP)
    with open_case(case) as opened:
        runner = SampleRunner(opened)
        item = InputSample(index, dict(judged.feeds[index])) if is_kept else _sample(runner, index)
        capture = runner.capture(item)
        if not is_kept and not case.has_steps:  # steps keep their first inputs, and the device makes the later ones
            _check_unchanged(item, capture, judged.hashes[index])
        found = runner.judge.judge(index, capture.golden, capture.run, judged.stats.precision.inferred)
    row = partial(_row, case.layers, judged.stats, verdict, found)
    return SampleRun(row, LiveTensors(runner.judge.cpu, found.checker, found.checks, {}))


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
    if inputs_hash(item.feed if item.index else capture.item.feed) != known:
        raise WorkbenchError(CHANGED.format(item.name))


def _row(layers: Sequence[Layer], stats: RunStats, verdict: ResultData, found: SampleVerdict, index: int) -> LayerRow:
    """Return a layer's row on one sample. As in the verdict, a finding can make its status milder or worse."""
    (own,), (worst,) = (layer_rows([layers[index]], one) for one in (replace(stats, checks=found.checks), stats))
    final, is_fused = verdict.rows[index], any(f.tap and own.name in f.layers for f in verdict.findings)
    is_fused &= any(mismatch.kind in ("fusion", "state") for mismatch in found.output_mismatches.values())
    if is_fused or own.status == worst.status in ACCUSED or (own.status, final.status) == UNRESOLVED:
        own = replace(own, status=final.status, note=final.note)
    elif own.status in ACCUSED and worst.status == "fault":
        own = replace(own, status=min(own.status, final.status, key=RANK.__getitem__))
    return replace(own, resolution=final.resolution)
