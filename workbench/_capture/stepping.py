"""Runs a model with state on a live device, where each step is fed from the device's own outputs."""

from collections.abc import Iterator

from .._core.values import Values
from .._golden.interpreter import Interpreter
from .._inputs.dataset import InputSample
from .._inputs.steps import Run, Steps
from .._logs.log import DeviceInfo, Sample
from .._logs.read import cast_to_model_types
from .._model.graph import Graph
from .live_source import LiveSource
from .sources import DeviceRun


def on_cpu(graph: Graph) -> Run:
    """Return a function that gives the model's outputs on the CPU."""
    cpu = Interpreter(graph)
    return lambda feed: cpu.run(graph.nodes, feed, graph.outputs)


class SteppingSource(LiveSource):
    """A live source whose samples are steps. Each is run before the next one is asked for."""

    _outputs: Values

    def items(self) -> Iterator[InputSample]:
        assert isinstance(self._inputs, Steps)
        return self._inputs.following(lambda _: self._outputs)

    def run_sample(self, index: int, feed: Values, golden: Values) -> DeviceRun:
        run = super().run_sample(index, feed, golden)
        self._outputs = cast_to_model_types(self._graph, run.outputs(self._graph), golden)
        return run

    def record(self) -> Iterator[tuple[Sample, DeviceInfo]]:
        for item in self.items():
            tensors, origin = self.run_tapped(item.feed)
            self._outputs = DeviceRun(tensors, origin).outputs(self._graph)
            yield Sample(item.feed, tensors), origin
