"""Distributes samples over a `concurrent.futures` pool or a Dask cluster. Workers return statistics, not tensors."""

import os
import threading
import uuid
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import CancelledError, Executor, Future, wait
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from .._capture.options import CompareOptions
from .._capture.request import Request
from .._core.errors import WorkbenchError, ignoring_errors, log_ignored
from .._core.values import Values
from .._inputs.dataset import InputSample
from .._judge.infer_precision import InferredPrecision
from .sample_runner import SampleRunner, open_runner
from .stats import Stats

# Enough samples are under way to keep each worker busy, and no more are read.
QUEUED_PER_WORKER = 2
# A worker that missed the end of a comparison closes its devices once they have been idle for this many seconds.
IDLE_SECONDS = 600


@dataclass(frozen=True)
class WorkerSetup:
    """All that a worker needs before its first sample. It is sent only to workers that ask for it."""

    request: Request
    options: CompareOptions
    first: Values


def check_executor(executor: Any) -> None:
    """Raise unless `executor` is None, a `concurrent.futures.Executor` or a Dask client."""
    if not (executor is None or isinstance(executor, Executor) or hasattr(executor, "get_executor")):
        raise WorkbenchError(
            f"executor= is a concurrent.futures.Executor or a dask.distributed.Client, not {type(executor).__name__}."
        )


def distribute(
    executor: Any, runner: SampleRunner, first: InputSample, items: Iterator[InputSample], so_far: Stats
) -> Generator[tuple[InputSample, Callable[[], Stats]], None, None]:
    """Send samples to workers, and yield each in order with a function that waits for its statistics.

    The caller merges each sample into `so_far` before it asks for the next.
    """
    pool = _Pool(executor, runner, first, so_far)
    queued: deque[tuple[InputSample, Callable[[], Stats]]] = deque()
    try:
        try:
            for item in items:
                queued.append((item, partial(pool.collect, item, pool.send(item))))
                if len(queued) >= QUEUED_PER_WORKER * pool.size:
                    yield queued.popleft()
        except WorkbenchError:
            yield from queued  # the samples before a bad one count
            raise
        yield from queued
    finally:
        pool.close()


class _Pool:
    """The executor as the main process uses it.

    A sample that fails on a worker is run in the main process, where a real error is raised again.
    """

    def __init__(self, executor: Any, runner: SampleRunner, first: InputSample, so_far: Stats) -> None:
        if isinstance(executor, Executor):
            self._executor, self.size = executor, getattr(executor, "_max_workers", os.cpu_count() or 1)
        else:
            self._executor, self.size = executor.get_executor(pure=False), sum(executor.nthreads().values()) or 1
        self._runner, self._so_far, self._token = runner, so_far, uuid.uuid4().hex
        self._setup = WorkerSetup(
            replace(runner.request, samples=None, calibration=None, quantized=None), runner.options, first.feed
        )
        self._sent, self._warned = 0, False
        self._pending: set[Future] = set()

    def send(self, item: InputSample, with_setup: bool = False) -> Future:
        self._sent += 1
        setup = self._setup if with_setup or self._sent <= self.size else None
        return self._submit(_run_sample, self._token, setup, item.index, item.feed, self._so_far.precision.inferred)

    def collect(self, item: InputSample, future: Future) -> Stats:
        self._pending = {other for other in self._pending if not other.done()}
        inferred = self._so_far.precision.inferred
        try:
            stats = future.result() or self.send(item, with_setup=True).result()
            # If the precision was settled while this sample was under way, the worker may have judged it at another.
            if inferred in (None, stats.precision.inferred):
                return stats
        except WorkbenchError as error:
            log_ignored(error, "A worker failed, so its sample is run in this process")
        except (Exception, CancelledError) as error:
            if not self._warned:
                self._warned = True
                warnings.warn(f"executor= failed with {error!r}, so this process takes over its samples.", stacklevel=1)
        return self._runner.run_sample(item.index, item.feed, inferred)

    def close(self) -> None:
        wait([future for future in self._pending if not future.cancel()], timeout=1)
        _release(self._token)
        for _ in range(QUEUED_PER_WORKER * self.size if self._sent else 0):  # no executor can address each worker
            self._submit(_release, self._token)

    def _submit(self, function: Callable[..., Any], *arguments: Any) -> Future:
        try:
            future = self._executor.submit(function, *arguments)
        except Exception as error:  # a pool that is broken or shut down
            future = Future()
            future.set_exception(error)
        self._pending.add(future)
        return future


# The worker's side. An executor keeps nothing between tasks, so open devices wait here, by the comparison's token.
_idle: dict[str, list[tuple[SampleRunner, ExitStack, threading.Timer]]] = {}


def _run_sample(
    token: str, setup: WorkerSetup | None, index: int, feed: Values, inferred: InferredPrecision | None
) -> Stats | None:
    """Run one sample on a worker. Return None if the worker has no open device, and `setup` was not sent."""
    with ExitStack() as stack:
        try:
            runner, devices, timer = _idle.get(token, []).pop()
            timer.cancel()
            stack.push(devices)
        except IndexError:
            if setup is None:
                return None
            runner = stack.enter_context(open_runner(setup.request, setup.options))
            runner.run_sample(0, setup.first)
        stats = runner.run_sample(index, feed, inferred).without_tensors()
        timer = threading.Timer(IDLE_SECONDS, _release, [token])
        timer.daemon = True
        timer.start()
        _idle.setdefault(token, []).append((runner, stack.pop_all(), timer))
    return stats


def _release(token: str) -> None:
    for _, devices, timer in _idle.pop(token, []):
        timer.cancel()
        with ignoring_errors("A worker's device failed to close"):
            devices.close()
