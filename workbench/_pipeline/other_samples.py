"""Runs any sample of a finished comparison again, to show its tensors."""

from collections.abc import Mapping

from .._capture.options import CompareOptions
from .._capture.request import Request
from .._core.errors import WorkbenchError
from .._diagnose.live_tensors import LiveTensors
from .._inputs.dataset import InputSample
from .._report.layer_tensors import LayerTensors
from .dataset_loop import DatasetRun
from .sample_runner import SampleRunner, open_runner

USED_UP = (
    "The inputs were an iterator, so this sample cannot be run again. Pass a list or a folder to see every sample."
)


def tensors_on_sample(
    request: Request, options: CompareOptions, done: DatasetRun, index: int
) -> Mapping[str, LayerTensors]:
    """Return each layer's tensors on the sample with this index."""
    if index not in done.feeds and request.samples and not request.samples.repeatable:
        raise WorkbenchError(USED_UP)
    with open_runner(request, options) as runner:
        capture = runner.capture(_sample(runner, done, index))
        found = runner.judged(index, capture.item.feed, capture.golden, capture.run, done.stats.precision.inferred)
    return LiveTensors(runner.judge.cpu, found.checker, found.checks, {})


def _sample(runner: SampleRunner, done: DatasetRun, index: int) -> InputSample:
    request = runner.request
    if index in done.feeds:
        return InputSample(index, dict(done.feeds[index]))
    if request.samples and request.target.device and not request.has_steps:
        return request.samples.at(index)
    for item in runner.source.items():
        if item.index == index:
            return item
        if request.has_steps:  # each step's feed comes from the device's run of the last
            runner.capture(item)
    raise WorkbenchError(f"The inputs no longer hold a sample {index}.")
