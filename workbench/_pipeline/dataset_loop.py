"""Runs a data set in memory that does not grow with its size, and keeps the results so far if it ends early."""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from .._capture.sources import Capture
from .._core.errors import WorkbenchError, log_ignored
from .._core.thresholds import EARLIER_SAMPLES
from .._core.values import Values
from .._inputs.dataset import InputSample
from .._report.thumbnails import thumbnail
from .sample_runner import SampleRunner
from .stats import Stats
from .workers import distribute

PICTURES = 500  # of any samples, and as many more of samples that are not ok


@dataclass(frozen=True)
class DatasetRun:
    """The outcome of running a data set.

    `feeds` holds the first sample and those that findings are based on. `stop` is what ended the run early, if
    anything. `pictures` has small pictures of samples, by their index.
    """

    stats: Stats
    feeds: dict[int, Values]
    stop: WorkbenchError | KeyboardInterrupt | None
    pictures: dict[str, str]


def run_dataset(
    runner: SampleRunner, captured: Capture, items: Iterator[InputSample], executor: Any, advance: Callable[[], None]
) -> DatasetRun:
    """Run every sample, and merge their statistics in order. An executor does not change the result."""
    first = captured.item
    stats = _labelled(first, partial(runner.judge_capture, captured))
    feeds: dict[int, Values] = {0: first.feed}
    advance()
    tasks: Generator[tuple[InputSample, Callable[[], Stats]], None, None]
    if executor is None or runner.request.target.device is None:  # a log is in this process already
        tasks = ((item, partial(runner.run_sample, item.index, item.feed, stats.precision.inferred)) for item in items)
    else:
        tasks = distribute(executor, runner, first, items, stats)
    stop, recent = None, deque([first.feed], EARLIER_SAMPLES)
    pictures = {"0": thumbnail(first.feed)}
    try:
        with closing(tasks):
            for item, get_stats in tasks:
                later = _labelled(item, get_stats)
                feeds[item.index] = item.feed
                stats.merge(later)
                feeds = {index: feeds[index] for index in stats.worst_samples | {0}}
                earlier = stats.earlier | {item.index: tuple(recent)}
                stats.earlier = {index: inputs for index, inputs in earlier.items() if index in feeds}
                if len(pictures) < PICTURES * (1 if later.samples[0].status == "ok" else 2):
                    pictures[str(item.index)] = thumbnail(item.feed)
                recent.append(item.feed)
                advance()
    except (WorkbenchError, KeyboardInterrupt) as error:
        stop = error
    _fetch_mismatches(runner, stats, feeds)
    return DatasetRun(stats, feeds, stop, {index: picture for index, picture in pictures.items() if picture})


def capture_sample(runner: SampleRunner, item: InputSample) -> Capture:
    with _naming(item):
        return runner.capture(item)


def _labelled(item: InputSample, get_stats: Callable[[], Stats]) -> Stats:
    """Return a sample's statistics, with its label in its row."""
    with _naming(item):
        stats = get_stats()
    return replace(stats, samples=[replace(row, label=item.label) for row in stats.samples])


@contextmanager
def _naming(item: InputSample) -> Iterator[None]:
    """Put the sample's name into an error, unless it is the first and has no label."""
    try:
        yield
    except WorkbenchError as error:
        if item.index or item.label:
            raise WorkbenchError(f"{item.name}: {error}") from error
        raise


def _fetch_mismatches(runner: SampleRunner, stats: Stats, feeds: dict[int, Values]) -> None:
    """Run again, in this process, the samples on which a worker found something. Workers send no tensors."""
    checks = {name: check for name, check in stats.checks.items() if check.failed and not check.mismatch}
    outputs = {
        key: found for key, found in stats.output_mismatches.items() if not found.mismatch and found.kind != "refusal"
    }
    for index in sorted({check.sample for check in checks.values()} | {found.sample for found in outputs.values()}):
        try:
            again = runner.run_sample(index, feeds[index], stats.precision.inferred)
        except WorkbenchError as error:
            log_ignored(error, "A worker's sample cannot be run again, so its findings have no cause")
            return
        for name, check in again.checks.items():
            if name in checks and checks[name].sample == index:
                stats.checks[name] = replace(checks[name], mismatch=check.mismatch)
        for key, found in again.output_mismatches.items():
            if key in outputs and outputs[key].sample == index:
                stats.output_mismatches[key] = found
