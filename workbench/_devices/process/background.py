"""Lets a runtime in a child process start, take its weights and run while the caller computes."""

from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from functools import cached_property

from ..._core.profile import DeviceProfile
from ..._core.values import Values
from ..._model.program import Program
from ..base import Compile, Launched, Outputs, Run
from ..declared_profile import declared_profile
from ..kept_variables import KeptVariables
from ..missing_operators import MissingOperators
from .connection import Connection


class InBackground(Launched):
    """A connection that is opened and used on one `thread`, which does its jobs in the order in which they came."""

    def __init__(self, thread: Executor, connect: Callable[[], Connection]) -> None:
        self._thread, self.connection = thread, thread.submit(connect)
        self._weights_sent: Callable[[], None] = lambda: None

    def wait(self) -> None:
        self.connection.result()

    def profile(self) -> DeviceProfile:
        connection = self.connection.result()
        return declared_profile(connection.name, connection.facts.get("profile", {}))

    def takes_tflite(self) -> bool:
        return bool(self.connection.result().facts.get("tflite"))

    def forget(self) -> None:
        self._thread.submit(self.connection.result().forget).result()
        vars(self).pop("_compiler", None)

    def calibrate(self, samples: Iterable[Values]) -> None:
        for feed in samples:
            self.connection.result().request("storing a calibration sample", "sample", {}, feed)

    def send_weights(self, program: Program) -> None:
        connection = self.connection
        self._weights_sent = self._thread.submit(lambda: connection.result().send_weights(program)).result

    def compile(self, program: Program) -> Run:
        self._weights_sent()
        return self._compiler(program)

    def start(self, run: Run, feed: Values) -> Callable[[], Outputs]:
        return self._thread.submit(run, feed).result

    @cached_property
    def _compiler(self) -> Compile:
        connection = self.connection.result()
        compile: Compile = (
            MissingOperators(connection.compile) if connection.facts.get("tflite") else connection.compile
        )
        return KeptVariables(compile) if connection.facts["streams"] else compile
