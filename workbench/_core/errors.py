"""The errors that users can cause, and helpers that word and log them."""

import difflib
import logging
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any


class WorkbenchError(Exception):
    """Bad input, or a device that cannot run. The message names the cause and the way out."""

    partial: Any = None
    """The `Comparison` or the `Log` of the earlier samples, if the error occurred in the middle of a data set."""

    def _render_traceback_(self) -> list[str]:
        """Make IPython show the message alone. The cause is in the input, and not in these frames."""
        lines = ("".join(c if c.isprintable() else repr(c)[1:-1] for c in line) for line in str(self).splitlines())
        return ["WorkbenchError: " + "\n".join(lines)]


class Unavailable(WorkbenchError):
    """A device's runtime, toolchain or hardware is not there."""


class DeviceLost(WorkbenchError):
    """A device crashed, hung or lost its connection, and answers no further request."""


class DeviceCrashed(DeviceLost):
    """A device's process ended. Unlike a hang, that costs no time, so the device is started again for another try."""


class BadOutputs(WorkbenchError):
    """What a function returned, or a log holds, is not the model's tensors."""


class NothingOnDevice(WorkbenchError):
    """A device handed all of a model back to the CPU."""


def log_ignored(error: Exception, consequence: str) -> None:
    """Log an error that does not end the work, with what happens instead. The logger is "workbench", at DEBUG."""
    logging.getLogger("workbench").debug("%s: %s", consequence, str(error), stacklevel=2)


@contextmanager
def ignoring_errors(consequence: str) -> Iterator[None]:
    """Leave the block at a `WorkbenchError`, and log that error."""
    try:
        yield
    except WorkbenchError as error:
        logging.getLogger("workbench").debug("%s: %s", consequence, str(error), stacklevel=3)


@contextmanager
def naming_lack_of_memory() -> Iterator[None]:
    """Turn a MemoryError into a `WorkbenchError` that says what to do."""
    try:
        yield
    except MemoryError as error:
        raise WorkbenchError(
            f"There is not enough memory ({str(error) or 'an allocation failed'}). "
            "Pass smaller inputs=, fewer layers=, or a lower memory=."
        ) from error


def pip_install(package: str) -> str:
    """Return the command that installs a package here, also where the environment is not activated."""
    return f'"{sys.executable}" -m pip install {package}'


def listing(names: Iterable[object], limit: int = 8) -> str:
    """Return the names, quoted and separated by commas. Those beyond `limit` are only counted."""
    quoted = [repr(name) for name in names]
    return ", ".join(quoted[:limit]) + (f" and {len(quoted) - limit} more" if len(quoted) > limit else "")


def choices(wrong: object, known: Iterable[str]) -> str:
    """Return a sentence that suggests the known name nearest to `wrong`, or else lists the known names."""
    known = list(known)
    near = difflib.get_close_matches(str(wrong), known, n=1)
    return f"Did you mean {near[0]!r}?" if near else f"Choose from {listing(known, 12)}."
