"""Keeps the work that was done before an error, Ctrl-C or a notebook's Stop ended a data set."""

import logging
from typing import TypeAlias, TypeVar

from .._core.errors import WorkbenchError
from .._core.interrupts import is_hurried, stop_cell

Stop: TypeAlias = WorkbenchError | KeyboardInterrupt | None
Done = TypeVar("Done")


def why_partial(samples: int, stop: Stop) -> str:
    """Return the sentences that say how far a data set got and why it ended, or "" if it was finished."""
    why = str(stop) or f"It was interrupted{' twice, so causes may be missing' if is_hurried() else ''}."
    return f"Stopped after {samples} sample(s). {why}" if stop else ""


def finished(done: Done, samples: int, stop: Stop) -> Done:
    """Return the result or the log of some samples. After an error, raise that with `done` as its `partial`."""
    if isinstance(stop, KeyboardInterrupt):
        logging.getLogger("workbench").warning("%s The result is partial.", why_partial(samples, stop))
        stop_cell()
    if isinstance(stop, WorkbenchError):
        error = WorkbenchError(f"{stop}\nThe {samples} sample(s) before it are kept in this error's .partial.")
        error.partial = done
        raise error from stop
    return done
