"""Runs a data set in memory that does not grow with its size, and keeps the results so far if it ends early."""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from .._capture.sources import Capture
from .._core.errors import WorkbenchError, log_ignored
from .._core.thresholds import EARLIER_SAMPLES
from .._core.values import Values
from .._inputs.dataset import InputSample, naming
from .._report.thumbnails import thumbnail
from .._stats.run_stats import RunStats
from .sample_runner import SampleRunner
from .stopped import Stop
from .workers import distribute, why_no_workers

PICTURES = 500  # of any samples, and as many more of samples that are not ok


@dataclass(frozen=True)
class JudgedSamples:
    """The outcome of running a data set.

    `feeds` holds the first sample and those that findings are based on, and `last` the last one. `stop` is what
    ended the run early, if anything. `pictures` has small pictures of samples, by their index.
    """

    stats: RunStats
    feeds: dict[int, Values]
    last: Values
    stop: Stop
    pictures: dict[str, str]


def judge_samples(
    runner: SampleRunner, captured: Capture, items: Iterator[InputSample], executor: Any, advance: Callable[[], None]
) -> JudgedSamples:
    """Run every sample, and merge their statistics in order. An executor does not change the result."""
    first = captured.item
    with naming(first):
        stats = runner.stats_of(captured)
    feeds: dict[int, Values] = {0: first.feed}
    advance()

    def here(item: InputSample) -> RunStats:
        return runner.stats_of(runner.capture(item), stats.precision.inferred)

    tasks: Generator[tuple[InputSample, Callable[[], RunStats]], None, None]
    if executor is None or (unused := why_no_workers(runner)):
        stats.notes += [] if executor is None else [unused]
        tasks = ((item, partial(here, item)) for item in items)
    else:
        tasks = distribute(executor, runner, captured, items, stats)
    stop, recent = None, deque([first.feed], EARLIER_SAMPLES)
    pictures = {"0": thumbnail(first.feed)}
    try:
        with closing(tasks):
            for item, get_stats in tasks:
                with naming(item):
                    later = get_stats()
                feed = feeds[item.index] = {**item.feed, **later.inputs}
                stats.merge(later)
                feeds = {index: feeds[index] for index in stats.worst_samples | {0}}
                earlier = stats.earlier | {item.index: tuple(recent)}
                stats.earlier = {index: inputs for index, inputs in earlier.items() if index in feeds}
                if len(pictures) < PICTURES * (1 if later.samples[0].status == "ok" else 2):
                    pictures[str(item.index)] = thumbnail(feed)
                recent.append(feed)
                advance()
    except (WorkbenchError, KeyboardInterrupt) as error:
        stop = error
    if executor is not None and len(stats.samples) == 1 and not stop:
        stats.notes.append("executor= was not used: there is only one sample.")
    _fetch_mismatches(runner, stats, feeds)
    return JudgedSamples(
        stats, feeds, recent[-1], stop, {index: picture for index, picture in pictures.items() if picture}
    )


def _fetch_mismatches(runner: SampleRunner, stats: RunStats, feeds: dict[int, Values]) -> None:
    """Run again, in this process, the samples on which a worker found something. Workers send no tensors."""
    checks = {name: check for name, check in stats.checks.items() if check.failed and not check.mismatch}
    outputs = {
        key: found for key, found in stats.output_mismatches.items() if not found.mismatch and found.kind != "refusal"
    }
    for index in sorted({check.sample for check in checks.values()} | {found.sample for found in outputs.values()}):
        try:
            again = runner.stats_of(runner.capture(InputSample(index, dict(feeds[index]))), stats.precision.inferred)
        except WorkbenchError as error:
            log_ignored(error, "A worker's sample cannot be run again, so its findings have no cause")
            return
        for name, check in again.checks.items():
            if name in checks and checks[name].sample == index:
                stats.checks[name] = replace(checks[name], mismatch=check.mismatch)
        for key, found in again.output_mismatches.items():
            if key in outputs and outputs[key].sample == index:
                stats.output_mismatches[key] = found
