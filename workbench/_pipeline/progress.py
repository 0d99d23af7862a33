"""A progress bar in a notebook or on a terminal. Short work shows none, and neither does a pipe."""

import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

DELAY, INTERVAL = 1.5, 0.2  # seconds
CELLS = 20


@contextmanager
def progress(label: str, total: int | None) -> Iterator[Callable[[], None]]:
    """Yields a function to call after each sample. A thread draws, so that one long compile shows life too."""
    screen, done, finished = _screen(), 0, threading.Event()

    def advance() -> None:
        nonlocal done
        done += 1

    def draw(show: Callable[[str], None]) -> None:
        start = time.monotonic()
        if not finished.wait(DELAY):
            show(_line(label, done, total, time.monotonic() - start))
            while not finished.wait(INTERVAL):
                show(_line(label, done, total, time.monotonic() - start))
            show("")

    if screen is None:
        yield advance
        return
    thread = threading.Thread(target=draw, args=[screen], daemon=True)
    thread.start()
    try:
        yield advance
    finally:
        finished.set()
        thread.join()


def _line(label: str, done: int, total: int | None, seconds: float) -> str:
    if total and total > 1 and done:
        filled = CELLS * min(done, total) // total
        bar = "#" * filled
        count = f"{done}/{total} samples, {_clock(seconds)}, {_clock(seconds * max(total - done, 0) / done)} left"
    else:
        bar = "-" * abs(int(seconds / INTERVAL) % (2 * CELLS - 6) - (CELLS - 3)) + "###"
        count = f"{done} done, {_clock(seconds)}" if done else _clock(seconds)
    return f"{label} [{bar:-<{CELLS}}] {count}"


def _clock(seconds: float) -> str:
    return f"{int(seconds) // 60}:{int(seconds) % 60:02}"


def _screen() -> Callable[[str], None] | None:
    """A function that replaces the line on show."""
    ipython = sys.modules.get("IPython")
    if ipython and hasattr(ipython.get_ipython(), "kernel"):
        return _Cell().show
    return _on_terminal if sys.stderr and sys.stderr.isatty() else None


def _on_terminal(line: str) -> None:
    width = shutil.get_terminal_size().columns - 1
    print(f"\r{line:{width}.{width}}\r", end="", file=sys.stderr, flush=True)


class _Cell:
    """One output of the running cell, updated in place."""

    def __init__(self) -> None:
        self._handle: Any = None

    def show(self, line: str) -> None:
        bundle = {"text/plain": line} if line else {}
        if self._handle:
            self._handle.update(bundle, raw=True)
        else:
            self._handle = sys.modules["IPython.display"].display(bundle, raw=True, display_id=True)
