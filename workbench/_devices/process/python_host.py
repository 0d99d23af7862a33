"""What the devices that run in the agent have in common."""

import inspect
import json
import os
import shlex
import sys
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import ModelProto

from ..._core.errors import Unavailable, WorkbenchError
from ..._core.values import Value, Values
from ..._logs.log import DeviceInfo
from ..._model.dtype_bridge import DtypeBridge
from ..._model.program import Program
from ..base import Compile, Run
from . import agent, remote_shell
from .child import Child, ChildDevice

# Takes the current folder off the path, where a user's onnxruntime.py would shadow the runtime, and reads the agent.
BOOTSTRAP = "import sys; sys.path[:] = filter(None, sys.path); exec(sys.stdin.buffer.read({size}))"


@dataclass(frozen=True, kw_only=True)
class HostedDevice(ChildDevice):
    python: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.python, str | os.PathLike | None):
            raise WorkbenchError(f"python= is the path of an interpreter, not {self.python!r}.")

    @property
    def start_advice(self) -> str:
        return "Pass an interpreter's path as python=."

    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """The runtime for the agent to open, and its arguments."""

    @abstractmethod
    def origin(self, program: Program, facts: dict[str, Any]) -> DeviceInfo:
        """What the agent's facts about the runtime and the compiled program mean."""

    @property
    @abstractmethod
    def advice(self) -> str:
        """How to get the runtime."""

    def program_options(self, program: Program, facts: dict[str, Any]) -> dict[str, str]:
        """Options of the runtime that hold for one program."""
        return {}

    def without_weights(self, program: Program) -> ModelProto:
        """The form in which the runtime takes a model that is too large for one file, with its weights beside it."""
        return program.with_placeholders()

    def portable_options(self, origin: DeviceInfo) -> dict[str, str]:
        """The options with which a script of the user's own gets the same device."""
        return self.settings().get("options", {})

    def check_output(self, printed: str) -> None:
        """Raise if what the runtime printed during a run tells of a failure that it did not return."""

    def files(self) -> dict[str, str]:
        """The options that are paths where the agent runs. Those that end in _file must be readable."""
        return {}

    @contextmanager
    def open(self) -> Iterator[Compile]:
        with self.connect() as connection:
            yield connection.compile

    @contextmanager
    def connect(self) -> Iterator["Connection"]:
        source = inspect.getsource(agent).encode()
        arguments = ["-B", "-c", BOOTSTRAP.format(size=len(source))]
        if self.via:
            python = remote_shell.quote_path(os.fspath(self.python or "python3"))
            command = remote_shell.remote(self.via, f"exec {python} {shlex.join(arguments)}")
        else:
            command = [os.path.expanduser(self.python or sys.executable), *arguments]
        try:
            with self.start(command, source) as child:
                yield Connection(self, child)
        except Unavailable as error:
            cause, _, output = str(error).partition("\n")
            raise Unavailable(f"{cause} {self.advice}\n{output}".strip()) from None


class Connection:
    """`facts` are what the agent says of its runtime."""

    def __init__(self, device: HostedDevice, child: Child) -> None:
        self._device, self._child = device, child
        opening = device.settings() | {"timeout": device.timeout, "files": device.files()}
        self.facts, _ = self._request("loading its runtime", "open", opening, {})
        self._sent: set[str] = set()

    def _request(self, doing: str, verb: str, facts: Any, values: Values) -> tuple[Any, dict[str, Any]]:
        text, reply = self._child.request(doing, verb, json.dumps(facts), values)
        try:
            return json.loads(text), reply
        except ValueError as error:
            raise WorkbenchError(f"{self._device.name!r} sent a garbled reply while {doing}: {error}.") from error

    def compile(self, program: Program) -> Run:
        """The work is done at the first run: older runtimes need a feed to tell where their nodes are."""
        model = self._device.without_weights(program) if program.is_big else program.copy_skeleton()
        bridge, origin = DtypeBridge(model.graph), None

        def run(feed: Values) -> tuple[dict[str, Value], DeviceInfo]:
            nonlocal origin
            feed = bridge.feed(feed)
            origin = origin or self._compile(program, model, feed)
            _, results = self._request(f"running the model {program.label}", "run", {"label": program.label}, feed)
            self._device.check_output(self._child.printed())
            return bridge.results(results.values()), origin

        return run

    def _compile(self, program: Program, model: ModelProto, feed: Values) -> DeviceInfo:
        doing = f"compiling the model {program.label}"
        options = self._device.program_options(program, self.facts)
        self._request(doing, "store", {}, {"skeleton": _serialized(model)})
        keys = [f"{'array' if program.is_big else 'weight'}/{name}" for name in program.weights]
        for key, (name, weight) in zip(keys, program.weights.items(), strict=True):
            if key not in self._sent:
                self._request(doing, "store", {}, {key: weight if program.is_big else _as_model(name, weight)})
                self._sent.add(key)
        parts, arrays = ([], list(program.weights)) if program.is_big else (keys, [])
        request = {"label": program.label, "parts": ["skeleton", *parts], "arrays": arrays, "options": options}
        facts, _ = self._request(doing, "compile", request, feed)
        return self._device.origin(program, self.facts | facts)


def _as_model(name: str, weight: np.ndarray) -> np.ndarray:
    return _serialized(Program(ModelProto(), {name: weight}).complete())


def _serialized(model: ModelProto) -> np.ndarray:
    return np.frombuffer(model.SerializeToString(), np.uint8)
