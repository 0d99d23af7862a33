"""Goes through a data set in flat memory, and keeps what was done if that ends early."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from .._capture.request import Request
from .._core.errors import WorkbenchError, log_ignored
from .._core.values import Values
from .._inputs.dataset import InputSample
from .._judge.run_stats import RunStats
from .._logs.log import Log
from .sample_runner import SampleRunner
from .workers import distribute


@dataclass(frozen=True)
class DatasetRun:
    """`feeds` are those of the samples that findings rest on. `stop` is what ended the work early, if anything."""

    stats: RunStats
    feeds: dict[int, Values]
    stop: WorkbenchError | KeyboardInterrupt | None


def expected_samples(request: Request) -> int | None:
    if isinstance(request.device, Log):
        return len(request.device.samples)
    return request.samples.total if request.samples else 1


def run_dataset(
    runner: SampleRunner, items: Iterable[InputSample], executor: Any, advance: Callable[[], None]
) -> DatasetRun:
    items = iter(items)
    first = next(items)
    stats = _labelled(first, partial(runner.run_sample, 0, first.feed))
    feeds: dict[int, Values] = {0: first.feed}
    advance()
    local = executor is None or isinstance(runner.request.device, Log)  # a log is in this process already
    tasks = _in_turn(runner, items) if local else distribute(executor, runner, first, items)
    stop = None
    try:
        with closing(tasks):  # type: ignore[type-var]
            for item, get_stats in tasks:
                later = _labelled(item, get_stats)
                feeds[item.index] = item.feed
                stats.merge(later)
                feeds = {index: feeds[index] for index in stats.worst_samples | {0}}
                advance()
    except (WorkbenchError, KeyboardInterrupt) as error:
        stop = error
    _fetch_mismatches(runner, stats, feeds)
    return DatasetRun(stats, feeds, stop)


def _in_turn(
    runner: SampleRunner, items: Iterator[InputSample]
) -> Iterator[tuple[InputSample, Callable[[], RunStats]]]:
    return ((item, partial(runner.run_sample, item.index, item.feed)) for item in items)


def _labelled(item: InputSample, get_stats: Callable[[], RunStats]) -> RunStats:
    try:
        stats = get_stats()
    except WorkbenchError as error:
        if item.index or item.label:
            raise WorkbenchError(f"{item.name}: {error}") from error
        raise
    return replace(stats, samples=[replace(row, label=item.label) for row in stats.samples])


def _fetch_mismatches(runner: SampleRunner, stats: RunStats, feeds: dict[int, Values]) -> None:
    """Workers send no tensors, so the samples on which they accused a layer are run again here."""
    checks = {name: check for name, check in stats.checks.items() if check.failed and not check.mismatch}
    output_mismatches = {
        kind: output_mismatch
        for kind, output_mismatch in stats.output_mismatches.items()
        if not output_mismatch.mismatch
    }
    for index in sorted(
        {check.sample for check in checks.values()} | {found.sample for found in output_mismatches.values()}
    ):
        try:
            again = runner.run_sample(index, feeds[index])
        except WorkbenchError as error:
            log_ignored(error, "A worker's sample cannot be run again, so its findings have no cause")
            return  # the accusations stand, without a cause
        for name, check in again.checks.items():
            if name in checks and checks[name].sample == index:
                stats.checks[name] = replace(checks[name], mismatch=check.mismatch)
        stats.output_mismatches |= {
            k: s
            for k, s in again.output_mismatches.items()
            if k in output_mismatches and output_mismatches[k].sample == index
        }
