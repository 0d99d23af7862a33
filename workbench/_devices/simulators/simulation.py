"""Runs a graph layer by layer as an NPU would, with the layers that it refuses on the CPU."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from ..._core.errors import WorkbenchError
from ..._core.values import Value, Values
from ..._golden.interpreter import Interpreter, NodeHook
from ..._model.layers import Layer, find_layers

Kernel = Callable[[Values], dict[str, Value]]


@dataclass(frozen=True)
class LayerKernel:
    """The function that runs a layer and, if the NPU leaves the layer to the CPU, the reason."""

    run: Kernel
    refusal: str | None = None


class Npu(Protocol):
    """The rules of one NPU: which layers it takes, and how it computes them."""

    def plan(self, layer: Layer, given: Values) -> LayerKernel:
        """Return how the layer runs. `given` holds its inputs on the first run, for their types and shapes."""


def in_float(cpu: Interpreter, layer: Layer, hook: NodeHook | None = None) -> Kernel:
    """Return a function that runs the layer's nodes on the CPU's kernels, or through `hook`."""
    return partial(cpu.run, layer.nodes, wanted=layer.outputs, hook=hook)


class Simulation:
    """A graph on a simulated NPU. Each layer is planned, and its weights are packed, only once."""

    def __init__(self, npu: Npu, cpu: Interpreter) -> None:
        self._npu, self._cpu, self._layers = npu, cpu, find_layers(cpu.graph)
        self._last_reader = {name: layer for layer in self._layers for name in layer.inputs}
        self.plans: dict[str, LayerKernel] = {}

    def run(self, feed: Values, outputs: Sequence[str]) -> dict[str, Value]:
        """Run all layers on one feed, and return the tensors named in `outputs`."""
        live, kept = dict(feed), set(outputs)
        for layer in self._layers:
            given = {name: live[name] for name in layer.inputs}
            try:
                if layer.name not in self.plans:
                    self.plans[layer.name] = self._npu.plan(layer, given)
                live |= self.plans[layer.name].run(given)
            except (ValueError, TypeError) as error:
                raise WorkbenchError(f"Cannot simulate {layer.op} {layer.name!r}. {error} Check the node.") from error
            for name in layer.inputs:
                if self._last_reader[name] is layer and name not in kept:
                    del live[name]
        return {name: live[name] if name in live else self._cpu.constant(name) for name in outputs}
