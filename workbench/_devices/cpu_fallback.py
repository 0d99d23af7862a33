"""A device with some layers kept on the CPU: the model runs in parts."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import groupby

from .._core.profile import DeviceProfile
from .._core.values import Value, Values
from .._golden.interpreter import Interpreter
from .._logs.log import DeviceInfo
from .._logs.read import cast_to_model_types
from .._model.layers import find_layers
from .._model.load import graph_of
from .._model.program import Program
from .._model.subgraph import part
from .base import Compile, Device, Run

REASON = "It is kept on the CPU, as a remedy."
UNREAD = "No output of the model depends on it."


@dataclass(frozen=True)
class SplitDevice(Device):
    """A device that runs the `kept` layers on the CPU, and all others on `inner`."""

    name: str
    inner: Device
    kept: frozenset[str]
    declared: DeviceProfile | None = None  # the profile of `inner`, if that is a plugin

    @property
    def static_shapes(self) -> bool:
        return self.inner.static_shapes

    @property
    def has_host(self) -> bool:
        return self.inner.has_host

    @property
    def profile(self) -> DeviceProfile | None:
        return self.inner.profile or self.declared

    @contextmanager
    def open(self) -> Iterator[Compile]:
        with self.inner.open() as compile:
            yield lambda program: Stages(self, dict.fromkeys(self.kept, REASON), compile, program).run


class Stages:
    """One program in parts. `kept` says, for each layer that runs on the CPU, why it does."""

    def __init__(self, device: Device, kept: Mapping[str, str], compile: Compile, program: Program) -> None:
        self._device, self._kept, self._compile, self._label = device, kept, compile, program.label
        self._cpu = Interpreter(graph_of(program))
        by_place = groupby(find_layers(self._cpu.graph), lambda layer: layer.name in kept)
        self._stages = [(kept, list(layers)) for kept, layers in by_place]
        self._runs: dict[int, tuple[Run, dict[str, Value]]] = {}

    def run(self, feed: Values) -> tuple[dict[str, Value], DeviceInfo]:
        graph, values = self._cpu.graph, dict(feed)
        origin, placement, reasons = DeviceInfo(self._device.name), dict[str, str](), dict[str, str]()
        for index, (kept, layers) in enumerate(self._stages):
            made = [name for layer in layers for name in layer.outputs]
            later = {name for _, rest in self._stages[index + 1 :] for layer in rest for name in layer.inputs}
            wanted = [name for name in made if name in later or name in graph.outputs]
            given = {name: values[name] for layer in layers for name in layer.inputs if name not in made}
            nodes = graph.in_order(node for layer in layers for node in layer.nodes)
            if kept or not wanted:
                values |= self._cpu.run(nodes, given, wanted)
                placement |= {layer.name: "cpu" for layer in layers}
                reasons |= {layer.name: self._kept.get(layer.name, UNREAD) for layer in layers}
                continue
            if index not in self._runs:
                like, label = self._cpu.run(nodes, given, wanted), f"{self._label}, part {index}"
                self._runs[index] = self._compile(part(graph, given, like, label, self._device.static_shapes)), like
            run, like = self._runs[index]
            outputs, origin = run(given)
            values |= cast_to_model_types(graph, outputs, like)
            placement |= origin.placement
            reasons |= origin.reasons
        outputs = {name: values[name] for name in graph.outputs if name in values}
        return outputs, replace(origin, placement=placement, reasons=reasons)
