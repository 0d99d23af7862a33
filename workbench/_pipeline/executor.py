"""The `executor=` argument: a `concurrent.futures` pool or a Dask cluster, whose failures never end a run."""

import os
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Executor, Future, wait
from contextlib import contextmanager
from typing import Any

from .._core.errors import WorkbenchError, log_ignored


def check_executor(executor: Any) -> None:
    """Raise unless `executor` is None, a `concurrent.futures.Executor` or a Dask client."""
    if not (executor is None or isinstance(executor, Executor) or hasattr(executor, "get_executor")):
        raise WorkbenchError(
            f"executor= is a concurrent.futures.Executor or a dask.distributed.Client, not {type(executor).__name__}."
        )


class Workers:
    """An executor with `size` workers. `jobs` is the word for what they do."""

    def __init__(self, executor: Any, jobs: str) -> None:
        if isinstance(executor, Executor):
            self._executor, self.size = executor, getattr(executor, "_max_workers", os.cpu_count() or 1)
        else:
            self._executor, self.size = executor.get_executor(pure=False), sum(executor.nthreads().values()) or 1
        self._jobs, self._warned = jobs, False
        self._pending: set[Future] = set()

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future:
        """Start a job. If the pool is broken or shut down, the future holds that error."""
        try:
            future = self._executor.submit(function, *arguments)
        except Exception as error:
            future = Future()
            future.set_exception(error)
        self._pending = {other for other in self._pending if not other.done()} | {future}
        return future

    @contextmanager
    def taking_over(self) -> Iterator[None]:
        """Leave the block if a job has failed. The caller then does it, so that a real error is raised there."""
        try:
            yield
        except WorkbenchError as error:
            log_ignored(error, "A worker failed, so its job is done in this process")
        except (Exception, CancelledError) as error:  # a pool may raise anything
            if not self._warned:
                self._warned = True
                text = f"executor= failed with {error!r}, so this process takes over its {self._jobs}."
                warnings.warn(text, stacklevel=1)

    def cancel(self) -> None:
        """Cancel the jobs that have not started, and wait a moment for the others."""
        wait([future for future in self._pending if not future.cancel()], timeout=1)
