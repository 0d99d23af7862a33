"""Goes through a data set in flat memory, and keeps what was done if that ends early."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from .._capture.request import Job
from .._core.errors import WorkbenchError
from .._core.values import Values
from .._inputs.dataset import Item
from .._judge.run_stats import Tally
from .._logs.log import Log
from .sample_runner import Examiner
from .workers import spread


@dataclass(frozen=True)
class Outcome:
    """`feeds` are those of the samples that findings rest on. `stop` is what ended the work early, if anything."""

    tally: Tally
    feeds: dict[int, Values]
    stop: WorkbenchError | KeyboardInterrupt | None


def expected_samples(job: Job) -> int | None:
    if isinstance(job.device, Log):
        return len(job.device.samples)
    return job.samples.total if job.samples else 1


def stream(examiner: Examiner, items: Iterable[Item], executor: Any, advance: Callable[[], None]) -> Outcome:
    items = iter(items)
    first = next(items)
    tally = _labelled(first, partial(examiner.examine, 0, first.feed))
    feeds: dict[int, Values] = {0: first.feed}
    advance()
    local = executor is None or isinstance(examiner.job.device, Log)  # a log is in this process already
    jobs = _in_turn(examiner, items) if local else spread(executor, examiner, first, items)
    stop = None
    try:
        with closing(jobs):  # type: ignore[type-var]
            for item, examined in jobs:
                later = _labelled(item, examined)
                feeds[item.index] = item.feed
                tally.absorb(later)
                feeds = {index: feeds[index] for index in tally.telling | {0}}
                advance()
    except (WorkbenchError, KeyboardInterrupt) as error:
        stop = error
    _fetch_suspects(examiner, tally, feeds)
    return Outcome(tally, feeds, stop)


def _in_turn(examiner: Examiner, items: Iterator[Item]) -> Iterator[tuple[Item, Callable[[], Tally]]]:
    return ((item, partial(examiner.examine, item.index, item.feed)) for item in items)


def _labelled(item: Item, examined: Callable[[], Tally]) -> Tally:
    try:
        tally = examined()
    except WorkbenchError as error:
        if item.index or item.label:
            raise WorkbenchError(f"{item.name}: {error}") from error
        raise
    return replace(tally, samples=[replace(row, label=item.label) for row in tally.samples])


def _fetch_suspects(examiner: Examiner, tally: Tally, feeds: dict[int, Values]) -> None:
    """Workers send no tensors, so the samples on which they accused a layer are run again here."""
    checks = {name: check for name, check in tally.checks.items() if check.accused and not check.suspect}
    symptoms = {kind: symptom for kind, symptom in tally.symptoms.items() if not symptom.suspect}
    for index in sorted({check.sample for check in checks.values()} | {found.sample for found in symptoms.values()}):
        try:
            again = examiner.examine(index, feeds[index])
        except WorkbenchError:
            return  # the accusations stand, without a cause
        for name, check in again.checks.items():
            if name in checks and checks[name].sample == index:
                tally.checks[name] = replace(checks[name], suspect=check.suspect)
        tally.symptoms |= {k: s for k, s in again.symptoms.items() if k in symptoms and symptoms[k].sample == index}
