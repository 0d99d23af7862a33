"""Runs a data set in memory that does not grow with its size, and keeps the results so far if it ends early."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

from .._accuracy.scoreboard import Harm, Scoreboard
from .._capture.sources import Capture
from .._core.errors import WorkbenchError, log_ignored
from .._core.memory_budget import MemoryBudget, size_of
from .._core.status import ACCUSED
from .._core.thresholds import EARLIER_SAMPLES, FAR_BEYOND
from .._core.values import Values
from .._inputs.dataset import InputSample, naming
from .._report.schema import SampleRow
from .._report.thumbnails import Album
from .._stats.run_stats import RunStats
from .provenance import inputs_hash
from .sample_runner import SampleRunner
from .screening import Screening, screen
from .stopped import Stop
from .workers import distribute, judged, scored, why_no_workers

# A sample's outputs were not repeated if their SQNR is this much higher when its layers are judged.
UNREPEATED_DB = 6.0
# Dequantized weights are kept from one sample to the next, up to this size and an eighth of `memory=`.
KEPT_WEIGHT_BYTES = 1 << 29
# `evaluate` keeps the first sample's tensors in memory up to this size.
KEPT_SAMPLE_BYTES = 1 << 27
# The harm of the few samples whose layers `evaluate` judges, so that they have pictures.
WORST = Harm(math.inf, 0, 0)


@dataclass(frozen=True)
class JudgedSamples:
    """The outcome of running a data set.

    `feeds` holds the first sample and those that findings are based on, and `last` the last one. `stop` is what
    ended the run early, if anything. `pictures` has small pictures of samples, by their index. `board` has the
    accuracy of all samples, and `unrepeated` those whose outputs were better when their layers were judged.
    `hashes` has that of each sample's inputs, so that a later change to them is noticed.
    """

    stats: RunStats
    feeds: dict[int, Values]
    last: Values
    stop: Stop
    pictures: dict[str, str]
    board: Scoreboard
    unrepeated: tuple[int, ...]
    hashes: list[str]


def judge_samples(
    runner: SampleRunner, captured: Capture, items: Iterator[InputSample], executor: Any, advance: Callable[[], None]
) -> JudgedSamples:
    """Run every sample, and merge their statistics in order. An executor does not change the result."""
    first, case, board = captured.item, runner.case, Scoreboard(runner.case.labels, runner.case.bound)
    case.cpu.room_for_constants = 0 if case.sample_count == 1 else min(case.memory / 8, KEPT_WEIGHT_BYTES)
    with naming(first):
        stats = runner.stats_of(captured)
        board.add(stats.score, first.label)
    feeds: dict[int, Values] = {0: first.feed}
    hashes, album = [inputs_hash(first.feed)], Album()
    items = _hashing(items, hashes)
    album.add(0, first.feed, None)
    advance()
    if executor is not None and (unused := why_no_workers(runner)):
        stats.notes, executor = [*stats.notes, unused], None
    screening, workers, unrepeated = Screening(), executor, list[int]()
    if case.judges_worst_only:
        _move_to_disk(captured, stats, case.cpu.budget)
        screening = screen(distribute(scored, executor, runner, captured, items, stats), board, album, advance)
        runner.release_original()
        items, workers, advance = iter(screening.worst), None, lambda: None
    stop, recent = screening.stop, deque([first.feed], EARLIER_SAMPLES)
    try:
        with closing(distribute(judged, workers, runner, captured, items, stats)) as tasks:
            for item, get_stats in tasks:
                with naming(item):
                    later = get_stats()
                    harm = WORST if case.judges_worst_only else board.add(later.score, item.label)
                if later.score.weakest.sqnr_db > board.rows[item.index].sqnr_db + UNREPEATED_DB:
                    unrepeated.append(item.index)
                feed = feeds[item.index] = {**item.feed, **later.inputs}
                _skip_to(stats, item.index)
                stats.merge(later)
                feeds = {index: feeds[index] for index in stats.worst_samples | {0}}
                earlier = stats.earlier | {item.index: tuple(recent)}
                stats.earlier = {index: inputs for index, inputs in earlier.items() if index in feeds}
                is_accused = later.samples[0].status in ACCUSED
                album.add(item.index, feed, (is_accused, harm) if is_accused or harm.share else None)
                recent.append(feed)
                advance()
        if not stop:
            board.check_complete()
    except (WorkbenchError, KeyboardInterrupt) as error:
        stop = stop or error
    _skip_to(stats, len(board.rows))
    if executor is not None and len(stats.samples) == 1 and not stop:
        stats.notes.append("executor= was not used: there is only one sample.")
    fetch_mismatches(runner, stats, feeds)
    return JudgedSamples(stats, feeds, recent[-1], stop, album.pictures, board, tuple(unrepeated), hashes)


def _hashing(items: Iterator[InputSample], hashes: list[str]) -> Iterator[InputSample]:
    for item in items:
        hashes.append(inputs_hash(item.without_carried))
        yield item


def _move_to_disk(captured: Capture, stats: RunStats, budget: MemoryBudget) -> None:
    """Spill the first sample's tensors, in place, if they are large. Only a look at a layer reads them again."""
    assert stats.first
    if sum(map(size_of, captured.golden.values())) > KEPT_SAMPLE_BYTES:
        logs = [captured.golden, captured.run.tensors, stats.first.golden, stats.first.logged, stats.first.right]
        values = {id(value): value for log in logs for value in log.values()}
        stored = dict(zip(values, map(budget.disk(), values.values()), strict=True))
        for log in (log for log in logs if isinstance(log, dict)):
            log.update({name: stored.get(id(value), value) for name, value in log.items()})


def _skip_to(stats: RunStats, index: int) -> None:
    """Give a row to each sample before this one whose layers are not judged."""
    skipped = range(len(stats.samples), index)
    stats.samples += map(SampleRow, skipped)
    stats.failed += [{} for _ in skipped]


def fetch_mismatches(runner: SampleRunner, stats: RunStats, feeds: Mapping[int, Values]) -> None:
    """Run again, in this process, the samples on which a worker found something. Workers send no tensors.

    A far smaller error here does not stand for the worker's.
    """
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
            if name in checks and checks[name].sample == index and checks[name].excess_over(check) <= FAR_BEYOND:
                stats.checks[name] = replace(checks[name], mismatch=check.mismatch)
        for key, found in again.output_mismatches.items():
            if key in outputs and outputs[key].sample == index and outputs[key].excess_over(found) <= FAR_BEYOND:
                stats.output_mismatches[key] = found
