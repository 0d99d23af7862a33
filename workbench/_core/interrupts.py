"""What Stop in a notebook, or Ctrl-C, does to a comparison.

The first press interrupts it. Later ones only shorten the work that remains, so that the samples so far are not lost.
"""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from .notebook import notebook_shell

_STOPPED = "workbench_was_stopped"  # an attribute of the notebook's shell, until the cell ends


class Stopped(KeyboardInterrupt):
    """Stop was pressed, and there is no result. A notebook shows the message alone."""

    def _render_traceback_(self) -> list[str]:
        return [f"KeyboardInterrupt: {self}"]


@contextmanager
def shortening_interrupts() -> Iterator[None]:
    """Replace the deep traceback of a press with a sentence. Where the work was at that moment tells a user nothing."""
    try:
        yield
    except Stopped:
        raise
    except KeyboardInterrupt:
        raise Stopped("The work was stopped before it had a result.") from None


@contextmanager
def counting_presses() -> Iterator[None]:
    """Let only the first press raise KeyboardInterrupt. A program that handles the signal itself is left alone."""
    if getattr(notebook_shell(), _STOPPED, False):
        raise Stopped("Stop was pressed earlier in this cell, so the next comparison was not started.")
    is_ours = threading.current_thread() is threading.main_thread()
    if not is_ours or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    try:
        signal.signal(signal.SIGINT, _Counter())
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


@contextmanager
def deferring_interrupts() -> Iterator[None]:
    """Hold a press back until the end of a short block, which must not be left half done."""
    if threading.current_thread() is not threading.main_thread() or not callable(signal.getsignal(signal.SIGINT)):
        yield
        return
    held: list[int] = []
    handler = signal.signal(signal.SIGINT, lambda number, _: held.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if held:
            signal.raise_signal(signal.SIGINT)


def presses() -> int:
    """Return how often Stop was pressed during this comparison."""
    handler = signal.getsignal(signal.SIGINT)
    return handler.presses if isinstance(handler, _Counter) else 0


def is_hurried() -> bool:
    """Tell whether Stop was pressed again, so that all searches should end."""
    return presses() > 1


def stop_cell() -> None:
    """Keep further comparisons of the running cell, as in a loop, from starting."""
    if shell := notebook_shell():

        def forget(_result: object) -> None:
            setattr(shell, _STOPPED, False)
            shell.events.unregister("post_run_cell", forget)

        setattr(shell, _STOPPED, True)
        shell.events.register("post_run_cell", forget)


class _Counter:
    presses = 0

    def __call__(self, *_: object) -> None:
        self.presses += 1
        if self.presses == 1:
            raise KeyboardInterrupt
