"""An ONNX or TFLite model that another model was made from."""

from collections.abc import Sequence

import numpy as np
from onnx import NodeProto

from .._core.errors import WorkbenchError, listing
from .._core.precision import BFLOAT16, FLOAT16, FLOAT32, Precision
from .._core.values import Values, same_bits
from .._golden.interpreter import Interpreter
from .._model.graph import Graph
from .._model.tags import CORE, LAYER, OPERATOR, tag
from .ancestor import Operation, Trace, record

OF_SHAPE = ("Shape", "Size")


class SourceModel:
    """Runs the model node by node. The first sample's trace is kept, since the check of the conversion reads it too."""

    noun = "original"

    def __init__(self, cpu: Interpreter, label: str) -> None:
        self.cpu, self.graph, self.label = cpu, cpu.graph, label
        self._first: tuple[Values, Trace] | None = None
        self._outputs = [name for name in self.graph.outputs if name not in self.graph.after_unknown]

    @property
    def precision(self) -> Precision:
        stored = {x.dtype.name for x in self.graph.initializers.values()}
        return BFLOAT16 if "bfloat16" in stored else FLOAT16 if "float16" in stored else FLOAT32

    def outputs(self, feed: Values) -> dict[str, np.ndarray]:
        if self._first is None or self._kept(feed):
            self._first = self._first or (feed, self.trace(feed))
            return {name: value for name, (_, value) in self._first[1].outputs.items()}
        values = self._run(feed, self._outputs)
        return {name: x for name in self._outputs if isinstance(x := values[name], np.ndarray)}

    def trace(self, feed: Values) -> Trace:
        if kept := self._kept(feed):
            self._first = None  # a second trace shows whether the model is random
            return kept
        graph, operations, latest = self.graph, list[Operation](), dict[str, Operation]()
        names = list(dict.fromkeys([*data_tensors(graph), *self._outputs]))
        values = self._run(feed, names)
        for name in (name for name in names if isinstance(values.get(name), np.ndarray)):
            node = graph.producer.get(name)
            sources = tuple(dict.fromkeys(latest[n] for n in graph.reads[node.name] if n in latest)) if node else ()
            op, layer = shown(graph, node) if node else ("input", name)
            latest[name] = record(operations, (op, layer, "", name), np.asarray(values[name]), sources)
        return Trace(operations, {n: (latest[n], np.asarray(values[n])) for n in self._outputs if n in latest})

    def describe(self, operations: Sequence[Operation]) -> str:
        first = operations[0]
        others = list(dict.fromkeys(op.module for op in operations if op.module != first.module))
        return f"{first.function} {first.module!r}{f' with {listing(others, 3)}' if others else ''} of {self.label}"

    def _kept(self, feed: Values) -> Trace | None:
        is_same = self._first and all(same_bits(self._first[0][name], value) for name, value in feed.items())
        return self._first[1] if self._first and is_same else None

    def _run(self, feed: Values, names: Sequence[str]) -> Values:
        graph = self.graph
        left_out = graph.constants | graph.after_unknown
        nodes = [node for node in graph.nodes if not left_out.issuperset(filter(None, node.output))]
        try:
            constants = {name: self.cpu.constant(name) for name in names if name in graph.constants}
            return {**feed, **constants, **self.cpu.run(nodes, feed, names)}
        except WorkbenchError as error:
            raise WorkbenchError(f"golden= does not run on the model's inputs. {error}") from error


def data_tensors(graph: Graph) -> list[str]:
    """Return the tensors that depend on the inputs' values, and not only on their shapes, in order."""
    found = dict.fromkeys(graph.inputs)
    for node in graph.nodes:
        if node.op_type not in OF_SHAPE and not found.keys().isdisjoint(graph.reads[node.name]):
            found |= dict.fromkeys(filter(None, node.output))
    return list(found)


def shown(graph: Graph, node: NodeProto) -> tuple[str, str]:
    """Return a node's operator and name as the user's file has them. A node of a twin is part of a TFLite operator."""
    if (layer := tag(node, LAYER)) not in graph.position:
        return node.op_type, node.name
    return tag(graph.nodes[graph.position[layer]], OPERATOR) or node.op_type, layer


def is_glue(node: NodeProto) -> bool:
    """Tell whether a node of a twin only changes the layout or the number format inside a TFLite operator."""
    return bool(tag(node, LAYER)) and not tag(node, CORE) and not tag(node, OPERATOR)
