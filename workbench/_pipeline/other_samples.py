"""Runs any sample of a finished comparison again, to show its tensors."""

from collections.abc import Mapping

from .._capture.case import Case
from .._capture.open_source import open_case
from .._core.errors import WorkbenchError
from .._diagnose.live_tensors import LiveTensors
from .._inputs.dataset import InputSample
from .._logs.log import Log
from .._report.layer_tensors import LayerTensors
from .dataset_loop import JudgedSamples
from .sample_runner import SampleRunner

USED_UP = (
    "The inputs were an iterator, so this sample cannot be run again. Pass a list or a folder to see every sample."
)


def tensors_on_sample(case: Case, judged: JudgedSamples, index: int) -> Mapping[str, LayerTensors]:
    """Return each layer's tensors on the sample with this index."""
    is_kept = index in judged.feeds and (isinstance(case.source, Log) or not judged.stats.origin.inputs_normalized)
    if not is_kept and case.samples and not case.samples.repeatable:
        raise WorkbenchError(USED_UP)
    with open_case(case) as opened:
        runner = SampleRunner(opened)
        capture = runner.capture(InputSample(index, dict(judged.feeds[index])) if is_kept else _sample(runner, index))
        found = runner.judge.judge(index, capture.golden, capture.run, judged.stats.precision.inferred)
    return LiveTensors(runner.judge.cpu, found.checker, found.checks, {})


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
