"""Spreads samples over a `concurrent.futures` pool or a Dask cluster. Workers return statistics, and no tensor."""

import gc
import os
import threading
import uuid
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Executor, Future, wait
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from .._capture.options import Settings
from .._capture.request import Job
from .._core.errors import WorkbenchError
from .._core.values import Values
from .._inputs.dataset import Item
from .._judge.run_stats import Tally
from .sample_runner import Examiner, examining

# Enough samples are under way to keep each worker busy, and no more are read.
QUEUED_PER_WORKER = 2
# A worker that missed the end of a comparison closes its devices once they have been idle for this many seconds.
IDLE_SECONDS = 600


@dataclass(frozen=True)
class Brief:
    """All that a worker needs before its first sample. It is sent only to workers that ask for it."""

    job: Job
    settings: Settings
    first: Values


def check_executor(executor: Any) -> None:
    if not (executor is None or isinstance(executor, Executor) or hasattr(executor, "get_executor")):
        raise WorkbenchError(
            f"executor= is a concurrent.futures.Executor or a dask.distributed.Client, not {type(executor).__name__}."
        )


def spread(
    executor: Any, examiner: Examiner, first: Item, items: Iterator[Item]
) -> Iterator[tuple[Item, Callable[[], Tally]]]:
    """Each item in order, with a function that waits for its tally."""
    gc.collect()  # a forked worker would hang on freeing a session whose threads it does not have
    crew = _Crew(executor, examiner, first)
    queued: deque[tuple[Item, Callable[[], Tally]]] = deque()
    try:
        try:
            for item in items:
                queued.append((item, partial(crew.collect, item, crew.send(item))))
                if len(queued) >= QUEUED_PER_WORKER * crew.size:
                    yield queued.popleft()
        except WorkbenchError:
            yield from queued  # the samples before a bad one count
            raise
        yield from queued
    finally:
        crew.dismiss()


class _Crew:
    """The coordinator's side. What a worker fails at is done here, where a real error shows again."""

    def __init__(self, executor: Any, examiner: Examiner, first: Item) -> None:
        if isinstance(executor, Executor):
            self._executor, self.size = executor, getattr(executor, "_max_workers", os.cpu_count() or 1)
        else:
            self._executor, self.size = executor.get_executor(pure=False), sum(executor.nthreads().values()) or 1
        self._examiner, self._token = examiner, uuid.uuid4().hex
        self._brief = Brief(
            replace(examiner.job, samples=None, calibration=None, quantized=None), examiner.settings, first.feed
        )
        self._sent, self._warned = 0, False
        self._pending: set[Future] = set()

    def send(self, item: Item, briefed: bool = False) -> Future:
        self._sent += 1
        brief = self._brief if briefed or self._sent <= self.size else None
        return self._submit(_examine, self._token, brief, item.index, item.feed)

    def collect(self, item: Item, future: Future) -> Tally:
        self._pending = {other for other in self._pending if not other.done()}
        try:
            return future.result() or self.send(item, briefed=True).result()
        except WorkbenchError:
            pass
        except (Exception, CancelledError) as error:
            if not self._warned:
                self._warned = True
                warnings.warn(f"executor= failed with {error!r}, so this process takes over its samples.", stacklevel=1)
        return self._examiner.examine(item.index, item.feed)

    def dismiss(self) -> None:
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


# The worker's side. An executor keeps nothing between tasks, so open devices wait here, by comparison.
_idle: dict[str, list[tuple[Examiner, ExitStack, threading.Timer]]] = {}


def _examine(token: str, brief: Brief | None, index: int, feed: Values) -> Tally | None:
    """None asks for the brief."""
    with ExitStack() as stack:
        try:
            examiner, devices, timer = _idle.get(token, []).pop()
            timer.cancel()
            stack.push(devices)
        except IndexError:
            if brief is None:
                return None
            examiner = stack.enter_context(examining(brief.job, brief.settings))
            examiner.examine(0, brief.first)
        tally = examiner.examine(index, feed).without_tensors()
        timer = threading.Timer(IDLE_SECONDS, _release, [token])
        timer.daemon = True
        timer.start()
        _idle.setdefault(token, []).append((examiner, stack.pop_all(), timer))
    return tally


def _release(token: str) -> None:
    for _, devices, timer in _idle.pop(token, []):
        timer.cancel()
        with suppress(WorkbenchError):
            devices.close()
