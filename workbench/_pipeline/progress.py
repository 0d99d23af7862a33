"""A progress bar in a notebook or on a terminal. Short work shows none, and neither does a pipe."""

import io
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

from .._core.interrupts import presses
from .._core.notebook import notebook_shell

DELAY, INTERVAL = 1.5, 0.2  # seconds
WITH_TOTAL = "{desc} |{bar:20}| {n}/{total} samples, {elapsed}, {remaining} left"
WITHOUT_TOTAL = "{desc}: {n} done, {elapsed}"
STOPPING = "Stopping, and explaining the samples so far (Stop again skips that)", "Stopping"


class _Bar(tqdm):
    monitor_interval = 0  # tqdm's monitor thread would outlive the bar


_Bar.set_lock(threading.RLock())  # tqdm's own lock would fix the start method of multiprocessing


@contextmanager
def progress(label: str, total: int | None, unit: str = "samples") -> Iterator[Callable[[], None]]:
    """Show a bar, and yield the function to call after each sample."""
    if (screen := _screen()) is None:
        yield lambda: None
        return
    form = WITH_TOTAL.replace("samples", unit) if total and total > 1 else WITHOUT_TOTAL
    done, finished = 0, threading.Event()
    timing: dict[str, Any] = {"delay": DELAY, "miniters": 0, "smoothing": 0}
    with _Bar(desc=label, total=total, file=screen, leave=False, bar_format=form, position=0, **timing) as bar:

        def advance() -> None:
            nonlocal done
            done += 1

        def draw() -> None:
            while not finished.wait(INTERVAL):
                if presses():
                    bar.set_description_str(STOPPING[presses() > 1], refresh=False)
                bar.update(done - bar.n)

        thread = threading.Thread(target=draw, daemon=True)  # so that the clock runs during one long compile too
        thread.start()
        try:
            yield advance
        finally:
            finished.set()
            thread.join()


def _screen() -> Any:
    """Return the file to draw on, or None if nobody would see a bar."""
    if notebook_shell():
        return _Cell()
    return sys.stderr if sys.stderr and sys.stderr.isatty() else None


class _Cell(io.TextIOBase):
    """A file that shows its last line as one output of the running cell. tqdm's notebook bar needs ipywidgets."""

    encoding = "utf-8"
    _handle: Any = None

    def write(self, text: str) -> int:
        bundle = {"text/plain": text.strip()} if text.strip() else {}
        if self._handle:
            self._handle.update(bundle, raw=True)
        elif bundle:
            self._handle = sys.modules["IPython.display"].display(bundle, raw=True, display_id=True)
        return len(text)
