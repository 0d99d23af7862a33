"""A device that is a Python runtime, built in or plugin, hosted by the agent in a child process."""

import inspect
import os
import shlex
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from ..._core.errors import Unavailable, WorkbenchError
from ..._core.values import Values
from ..base import Compile
from ..missing_operators import MissingOperators
from . import agent, remote_shell
from .child import Child, ChildDevice
from .connection import Connection
from .sources import BUILT_IN_PACKAGE, built_in_sources, plugin_sources

# Takes the current folder off the path, where a user's onnxruntime.py would shadow the runtime, and reads the agent.
BOOTSTRAP = "import sys; sys.path[:] = filter(None, sys.path); exec(sys.stdin.buffer.read({size}))"


@dataclass(frozen=True, kw_only=True)
class HostedDevice(ChildDevice):
    """The runtime that `entry` names, as `module:factory`, made with `options`.

    An empty `entry` is looked up by the device's name in the child's interpreter. `built_in` is the caller's own
    instance of a built-in runtime. A plugin has none, because its code never runs in the caller's process.
    """

    entry: str
    options: Mapping[str, Any] = field(default_factory=dict)
    python: str | os.PathLike[str] | None = None
    built_in: Any = field(default=None, repr=False, compare=False)
    calibration: Iterable[Values] = field(default=(), repr=False, compare=False)
    advice: str = field(default="Install what it needs, or pass python= with an interpreter that has that.", repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.python, str | os.PathLike | None):
            raise WorkbenchError(f"python= is the path of an interpreter, not {self.python!r}.")

    @property
    def start_advice(self) -> str:
        return "Pass an interpreter's path as python=."

    @property
    def is_in_this_python(self) -> bool:
        return self.python is None and self.via is None

    @property
    def dumps(self) -> bool:
        return getattr(self.built_in, "dumps", False)

    @property
    def quantizes(self) -> bool:
        return getattr(self.built_in, "quantizes", False)

    def calibrated(self, samples: Iterable[Values]) -> "HostedDevice":
        return replace(self, calibration=samples)

    @contextmanager
    def open(self) -> Iterator[Compile]:
        with self.connect() as connection:
            for feed in self.calibration:
                connection.request("storing a calibration sample", "sample", {}, feed)
            yield MissingOperators(connection.compile) if connection.facts.get("tflite") else connection.compile

    @contextmanager
    def connect(self) -> Iterator[Connection]:
        """Start the agent, and make the runtime in it."""
        try:
            with self.start_agent() as child:
                yield Connection(self.name, child, self._opening())
        except Unavailable as error:
            cause, _, output = str(error).partition("\n")
            raise Unavailable(f"{cause} {self.advice}\n{output}".strip()) from None

    def start_agent(self) -> AbstractContextManager[Child]:
        source = inspect.getsource(agent).encode()
        arguments = ["-B", "-c", BOOTSTRAP.format(size=len(source))]
        if self.via:
            python = remote_shell.quote_path(os.fspath(self.python or "python3"))
            return self.start_there(f"exec {python} {shlex.join(arguments)}", source)
        return self.start([os.path.expanduser(self.python or sys.executable), *arguments], source)

    def _opening(self) -> dict[str, Any]:
        """Return the agent's first request: which runtime to make, and where its code is."""
        opening = {"name": self.name, "entry": self.entry, "options": self.options, "timeout": self.timeout}
        opening |= {"built_in": self.built_in is not None, "sources": {}, "path": []}
        if self.built_in:
            return opening | {"entry": f"{BUILT_IN_PACKAGE}.{self.entry}", "sources": built_in_sources()}
        if self.is_in_this_python:
            return opening | {"path": [os.path.abspath(folder) for folder in sys.path]}
        return opening | {"sources": plugin_sources(self.entry) if self.entry else {}}
