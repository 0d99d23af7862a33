"""A user's function as a device."""

import base64
import copy
import pickle
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from onnx import ModelProto

from .._core.errors import BadOutputs, WorkbenchError, listing
from .._core.values import Value, Values, checked_value
from .._logs.log import DeviceInfo
from .._model.program import Program
from .base import Compile, Device, Launched
from .process.python_host import HostedDevice


class SentFunction:
    """The runtime that calls a user's function in a child process."""

    def __init__(self, pickled: str) -> None:
        self._function = pickle.loads(base64.b64decode(pickled))

    def compile(self, model: ModelProto) -> Callable[[Values], Any]:
        return lambda feed: self._function(copy.deepcopy(model), feed)


@dataclass(frozen=True)
class FunctionDevice(Device):
    """A device that calls `function(model, feed)`, which returns the model's outputs by name.

    The model is a `ModelProto` or, for a TFLite model, the bytes of a flatbuffer. With a `timeout`, a copy of the
    function runs in a child process, and always gets a `ModelProto`.
    """

    name: str
    function: Callable[[Any, dict[str, Any]], Mapping[str, Any]]
    timeout: float | None = None

    @property
    def has_host(self) -> bool:
        return True

    def open(self) -> AbstractContextManager[Compile]:
        in_child = self._in_child
        return in_child.open() if in_child else nullcontext(lambda program: partial(self._run, program))

    def launch(self) -> AbstractContextManager[Launched]:  # type: ignore[override]
        return self._in_child.launch() if self._in_child else super().launch()

    @cached_property
    def _in_child(self) -> HostedDevice | None:
        if self.timeout is None:
            return None
        import cloudpickle  # pickle alone cannot send a function that a notebook or a script defines

        try:
            options = {"pickled": base64.b64encode(cloudpickle.dumps(self.function)).decode()}
        except Exception as error:  # an object may raise anything when it is pickled
            raise WorkbenchError(
                f"With timeout=, {self.name!r} is copied into a child process, and that failed: {error}. Let the "
                "function open its runtime itself, or leave timeout= out."
            ) from error
        entry = f"{__name__}:{SentFunction.__name__}"
        return HostedDevice(name=self.name, entry=entry, options=options, timeout=self.timeout)

    def _run(self, program: Program, feed: Values) -> tuple[dict[str, Value], DeviceInfo]:
        # Inputs and outputs are copied, because the function may edit what it gets and reuse what it returns.
        model = program.exported()
        try:
            outputs = self.function(model, copy.deepcopy(dict(feed)))
        except Exception as error:
            raise WorkbenchError(f"{self.name!r} raised {error!r} while running the model {program.label}.") from error
        names = [info.name for info in program.skeleton.graph.output]
        if not isinstance(outputs, Mapping) or not any(name in outputs for name in names):
            got = f"the keys [{listing(outputs, 3)}]" if isinstance(outputs, Mapping) else type(outputs).__name__
            raise BadOutputs(
                f"{self.name!r} returned {got}. Return a dict of the graph's outputs by name: {listing(names, 3)}."
            )
        values = {name: checked_value(name, outputs[name]) for name in names if name in outputs}
        return copy.deepcopy(values), DeviceInfo(self.name)
