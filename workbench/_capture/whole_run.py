"""Runs a whole model on the CPU at ONNX Runtime's own speed, where no layer's output is needed."""

from collections.abc import Collection

from .._core.errors import ignoring_errors
from .._core.values import Value, Values
from .._devices.base import Run
from .._devices.cpu import CpuSession
from .._golden.interpreter import Interpreter
from .._model.taps import tapped


class WholeRun:
    """A function from a feed to some tensors. A model that one session refuses is run node by node."""

    def __init__(self, cpu: Interpreter, wanted: Collection[str], in_one_session: bool = True) -> None:
        self._cpu, self._wanted = cpu, [name for name in wanted if name in cpu.graph.producer]
        self._run: Run | None = None
        taps = [name for name in self._wanted if name not in cpu.graph.constants]
        with ignoring_errors("One session refuses the model, so it runs node by node"):
            self._run = CpuSession(tapped(cpu.graph, taps, {}), as_written=True).run if in_one_session else None

    def __call__(self, feed: Values) -> dict[str, Value]:
        if self._run:
            with ignoring_errors("ONNX Runtime fails on the whole model, so it runs node by node"):
                return self._run(feed)[0]
        graph = self._cpu.graph
        known = [node for node in graph.nodes if graph.after_unknown.isdisjoint(node.output)]
        nodes = [n for n in known if not graph.constants.issuperset(n.output) or n.output[0] in self._wanted]
        return self._cpu.run(nodes, feed, self._wanted)
