"""A device that is a Python runtime, built in or plugin, hosted by the agent in a child process."""

import inspect
import os
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ..._core.errors import Unavailable, WorkbenchError
from ..._core.profile import DeviceProfile
from ..._io.temporary import temporary_folder
from ..base import Compile
from . import agent, remote_shell
from .background import InBackground
from .child import Child, ChildDevice
from .connection import Connection
from .shared_folder import SharedFolder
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
    known_profile: DeviceProfile | None = field(default=None, repr=False, compare=False)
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
    def has_host(self) -> bool:
        return self.built_in is None

    @property
    def profile(self) -> DeviceProfile | None:
        return self.known_profile

    @contextmanager
    def open(self) -> Iterator[Compile]:
        with self.launch() as launched:
            launched.wait()
            yield launched.compile

    @contextmanager
    def launch(self) -> Iterator[InBackground]:
        with self._advising(), ExitStack() as stack:
            folder = self._shared_folder(stack)
            thread = stack.enter_context(ThreadPoolExecutor(1))  # its jobs end when the child is closed
            child = stack.enter_context(self.spawn(self._command()))
            launched = InBackground(thread, partial(self._connect, child, folder))
            try:
                yield launched
            except WorkbenchError:
                if launched.connection.done():
                    launched.wait()  # a device that could not be opened is the cause of any later error
                raise

    def start_agent(self) -> AbstractContextManager[Child]:
        return self.start(self._command(), _agent_source())

    def open_in(self, agent: Child) -> Connection:
        """Make the runtime in an agent that is running already, in place of the one that it has."""
        agent.serve(self)
        with self._advising():
            return Connection(self.name, agent, self._opening(), None)

    def _command(self) -> Sequence[str]:
        arguments = ["-B", "-c", BOOTSTRAP.format(size=len(_agent_source()))]
        if self.via:
            python = remote_shell.quote_path(os.fspath(self.python or "python3"))
            return self.command_there(f"exec {python} {shlex.join(arguments)}")
        return [os.path.expanduser(self.python or sys.executable), *arguments]

    def _shared_folder(self, stack: ExitStack) -> SharedFolder | None:
        """Return a temporary folder, if the child is this Python. Another python= may not see this file system."""
        if self.is_in_this_python:
            with suppress(OSError):  # the child's log needs a temporary file too, and its error says so
                return SharedFolder(stack.enter_context(temporary_folder()))
        return None

    def _connect(self, child: Child, folder: SharedFolder | None) -> Connection:
        """Send the agent, and make the runtime in it."""
        child.greet(_agent_source())
        return Connection(self.name, child, self._opening(), folder)

    @contextmanager
    def _advising(self) -> Iterator[None]:
        try:
            yield
        except Unavailable as error:
            cause, _, output = str(error).partition("\n")
            raise Unavailable(f"{cause} {self.advice}\n{output}".strip()) from None

    def _opening(self) -> dict[str, Any]:
        """Return the agent's first request: which runtime to make, and where its code is."""
        opening = {"name": self.name, "entry": self.entry, "options": self.options, "timeout": self.timeout}
        opening |= {"built_in": self.built_in is not None, "sources": {}, "path": []}
        if self.built_in:
            return opening | {"entry": f"{BUILT_IN_PACKAGE}.{self.entry}", "sources": built_in_sources()}
        if self.is_in_this_python:
            return opening | {"path": [os.path.abspath(folder) for folder in sys.path]}
        return opening | {"sources": plugin_sources(self.entry) if self.entry else {}}


def _agent_source() -> bytes:
    return inspect.getsource(agent).encode()
