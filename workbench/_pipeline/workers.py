"""Distributes samples over a `concurrent.futures` pool or a Dask cluster. Workers return statistics, not tensors."""

import threading
import uuid
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, TypeVar

from .._accuracy.score import SampleScore
from .._capture.case import Case
from .._capture.open_source import open_case
from .._capture.sources import Ability, Capture, DeviceRun
from .._core.errors import WorkbenchError, ignoring_errors
from .._devices.base import Device
from .._inputs.dataset import InputSample, naming
from .._inputs.labels import Labels
from .._judge.infer_precision import InferredPrecision
from .._logs.log import Log, Sample
from .._stats.run_stats import RunStats
from .executor import Workers
from .sample_runner import SampleRunner

# Enough samples are under way to keep each worker busy, and no more are read.
QUEUED_PER_WORKER = 2
# A worker that missed the end of a comparison closes its devices once they have been idle for this many seconds.
IDLE_SECONDS = 600

Done = TypeVar("Done", RunStats, SampleScore)
# What is done with a sample, given its run if that was made elsewhere, and the precision that earlier samples showed.
Work = Callable[[SampleRunner, InputSample, DeviceRun | None, InferredPrecision | None], Done]


def judged(
    runner: SampleRunner, item: InputSample, run: DeviceRun | None, inferred: InferredPrecision | None
) -> RunStats:
    return runner.stats_of(runner.capture(item, run), inferred)


def scored(runner: SampleRunner, item: InputSample, run: DeviceRun | None, _: InferredPrecision | None) -> SampleScore:
    return runner.score(item, run)


@dataclass(frozen=True)
class WorkerSetup:
    """All that a worker needs before its first sample. It is sent only to workers that ask for it."""

    case: Case
    first: InputSample


def why_no_workers(runner: SampleRunner) -> str:
    """Return the note that says why the executor cannot be used, or "" if it can."""
    opened = runner.opened
    if opened.reference_session and opened.reference and Ability.OTHER_PROGRAMS in opened.reference.lacks:
        return "executor= was not used: on each worker, the tool of reference= would compile the model anew."
    if Ability.REPEAT in runner.source.lacks and isinstance(runner.case.source, Device):
        return f"executor= was not used. {runner.source.lacks[Ability.REPEAT]}."
    return ""


def distribute(
    work: Work[Done],
    executor: Any,
    runner: SampleRunner,
    first: Capture,
    items: Iterator[InputSample],
    so_far: RunStats,
) -> Generator[tuple[InputSample, Callable[[], Done]], None, None]:
    """Yield each sample in order, with a function that waits for its result. With no executor, that does the work.

    The caller merges each sample into `so_far` before it asks for the next.
    """
    if executor is None:
        yield from ((item, partial(work, runner, item, None, so_far.precision.inferred)) for item in items)
        return
    pool = _Pool(work, executor, runner, first, so_far)
    queued: deque[tuple[InputSample, Callable[[], Done]]] = deque()
    try:
        try:
            for item in items:
                queued.append((item, pool.start(item)))
                if len(queued) >= QUEUED_PER_WORKER * pool.size:
                    yield queued.popleft()
        except WorkbenchError:
            yield from queued  # the samples before a bad one count
            raise
        yield from queued
    finally:
        pool.close()


class _Pool(Generic[Done]):
    """The executor as the main process uses it.

    A worker opens the device itself if that would compute as it does here. Otherwise the sample is run or read here,
    and the worker judges it. A sample that fails on a worker is judged here, where a real error is raised again.
    """

    def __init__(self, work: Work[Done], executor: Any, runner: SampleRunner, first: Capture, so_far: RunStats) -> None:
        self._work: Work[Done] = work
        self._workers = Workers(executor, "samples")
        self.size = self._workers.size
        self._runner, self._so_far, self._token = runner, so_far, uuid.uuid4().hex
        case = replace(runner.case, samples=None, calibration=None, quantized=None, notes=())
        case = replace(case, labels=case.labels and Labels([]))  # they are looked up here
        if not runner.can_probe:
            origin = replace(first.run.origin, notes=())
            case = replace(case, source=Log([Sample(first.item.feed, first.run.tensors)], origin))
        self._setup = WorkerSetup(case, first.item)
        self._sent = 0

    def start(self, item: InputSample) -> Callable[[], Done]:
        """Send the sample, and return a function that waits for its statistics."""
        with naming(item):
            run = None if self._runner.can_probe else self._runner.source.run_sample(item, None)
        return partial(self._collect, item, run, self._send(item, run))

    def _send(self, item: InputSample, run: DeviceRun | None, with_setup: bool = False) -> Future:
        self._sent += 1
        setup = self._setup if with_setup or self._sent <= self.size else None
        return self._workers.submit(
            _run_sample, self._work, self._token, setup, item, run, self._so_far.precision.inferred
        )

    def _collect(self, item: InputSample, run: DeviceRun | None, future: Future) -> Done:
        inferred = self._so_far.precision.inferred
        with self._workers.taking_over():
            stats = future.result() or self._send(item, run, with_setup=True).result()
            # If the precision was settled while this sample was under way, the worker may have judged it at another.
            if not isinstance(stats, RunStats) or inferred in (None, stats.precision.inferred):
                return stats
        return self._work(self._runner, item, run, inferred)

    def close(self) -> None:
        self._workers.cancel()
        _release(self._token)
        for _ in range(QUEUED_PER_WORKER * self.size if self._sent else 0):  # no executor can address each worker
            self._workers.submit(_release, self._token)


# The worker's side. An executor keeps nothing between tasks, so open devices wait here, by the comparison's token.
_idle: dict[str, list[tuple[SampleRunner, ExitStack, threading.Timer]]] = {}


def _run_sample(
    work: Work,
    token: str,
    setup: WorkerSetup | None,
    item: InputSample,
    run: DeviceRun | None,
    inferred: InferredPrecision | None,
) -> RunStats | SampleScore | None:
    """Run one sample on a worker. Return None if the worker has no open device, and `setup` was not sent."""
    with ExitStack() as stack:
        try:
            runner, devices, timer = _idle.get(token, []).pop()
            timer.cancel()
            stack.push(devices)
        except IndexError:
            if setup is None:
                return None
            runner = SampleRunner(stack.enter_context(open_case(replace(setup.case))))  # threads share no interpreter
            runner.stats_of(runner.capture(setup.first))
        runner.source.notes = runner.source.notes if run is None else []
        done = work(runner, item, run, inferred)
        timer = threading.Timer(IDLE_SECONDS, _release, [token])
        timer.daemon = True
        timer.start()
        _idle.setdefault(token, []).append((runner, stack.pop_all(), timer))
    return done.without_tensors() if isinstance(done, RunStats) else done


def _release(token: str) -> None:
    for _, devices, timer in _idle.pop(token, []):
        timer.cancel()
        with ignoring_errors("A worker's device failed to close"):
            devices.close()
