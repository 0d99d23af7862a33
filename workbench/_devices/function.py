"""A user's function as a device."""

import copy
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

from .._core.errors import BadOutputs, WorkbenchError, listing
from .._core.values import Value, Values, checked_value
from .._logs.log import DeviceInfo
from .._model.program import Program
from .base import Compile, Device


@dataclass(frozen=True)
class FunctionDevice(Device):
    """A device that calls `function(model, feed)`, which returns the model's outputs by name.

    The model is a `ModelProto` or, for a TFLite model, the bytes of a flatbuffer.
    """

    name: str
    function: Callable[[Any, dict[str, Any]], Mapping[str, Any]]

    @property
    def has_host(self) -> bool:
        return True

    def open(self) -> AbstractContextManager[Compile]:
        return nullcontext(lambda program: partial(self._run, program))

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
