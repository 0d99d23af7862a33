"""Runs any part of a graph, with a hook around each node."""

import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import TypeAlias, TypeVar

import numpy as np
import onnxruntime as ort
from onnx import NodeProto

from .._core.attention_masks import mask_level, measure_unmasked
from .._core.errors import WorkbenchError
from .._core.memory_budget import MemoryBudget
from .._core.metrics import Metrics, measure
from .._core.values import Value, Values, joined, shape_of
from .._model import ops
from .._model.graph import Graph
from .._model.layers import Layer
from .._model.mask_sources import can_hold_mask
from .._model.quant_params import QuantParamsLookup
from .._model.size_limits import check_sizes
from .crash_guards import check_operands
from .ort_kernels import Kernels

NodeHook: TypeAlias = Callable[[NodeProto, Values], dict[str, Value]]
NodeOrLayer = TypeVar("NodeOrLayer", NodeProto, Layer)

# Of larger computed constants, such as dequantized weights, only the last is kept. A layer's replays all read it.
KEPT_CONSTANT_BYTES = 1 << 20


class Interpreter:
    """Runs a graph's nodes one at a time on ONNX Runtime's CPU kernels."""

    def __init__(self, graph: Graph, prepack: bool = False, budget: MemoryBudget | None = None) -> None:
        self.graph, self.budget = graph, budget or MemoryBudget()
        self._kernels = Kernels(graph, prepack)
        self._constants: dict[str, Value] = dict(graph.initializers)
        self._last_large: dict[str, Value] = {}
        self.room_for_constants = 0.0  # in bytes: worth spending where many samples read the same weights

    @property
    def quant_params(self) -> QuantParamsLookup:
        """The scales and zero points of the graph's tensors."""
        return QuantParamsLookup(self.graph, self.constant)  # if it were kept, a cycle would delay freeing the sessions

    def on(self, graph: Graph) -> "Interpreter":
        """Return an interpreter for another graph of the same opsets, which shares this one's sessions."""
        other = Interpreter(graph, budget=self.budget)
        other._kernels = self._kernels
        return other

    def run(
        self,
        nodes: Sequence[NodeProto],
        given: Values,
        wanted: Collection[str],
        hook: NodeHook | None = None,
        log: bool = False,
    ) -> dict[str, Value]:
        """Compute `wanted` from `given` and the constants. `hook` runs each node in place of `run_node`.

        A given tensor is used even if one of the nodes also computes it. With `log`, the results that exceed the memory
        budget are spilled to disk.
        """
        reads = [self._reads(node) for node in nodes]
        last_reader = {name: at for at, names in enumerate(reads) for name in names}
        live, results, spill = dict(given), dict.fromkeys(wanted), self.budget.spill() if log else None
        with np.errstate(all="ignore"):
            for at, (node, names) in enumerate(zip(nodes, reads, strict=True)):
                arguments = {name: live[name] if name in live else self.constant(name) for name in names}
                for name, value in (hook or self.run_node)(node, arguments).items():
                    if name in last_reader:
                        live.setdefault(name, value)
                    if name in results:
                        results[name] = spill(value) if spill else value
                for name in names:
                    if last_reader[name] == at:
                        live.pop(name, None)
        return {name: value for name, value in results.items() if value is not None}

    def resume(
        self,
        values: Values,
        changed: Values,
        wanted: Iterable[str],
        nodes: Sequence[NodeProto] | None = None,
        hook: NodeHook | None = None,
    ) -> dict[str, Value]:
        """Go on from the `values` of a run in which some tensors have `changed`. Return the `wanted` ones that change.

        Only `nodes` may run, by default all of the graph's. What `values` lacks is computed where it is needed.
        """
        nodes = self.graph.nodes if nodes is None else nodes
        stale = {name for node in self.after(changed, nodes) for name in node.output if name} - changed.keys()
        wanted = [name for name in wanted if name in stale or name in changed]
        needed, todo, given = stale.intersection(wanted), [], dict(changed)
        for node in reversed(nodes):
            if not needed.isdisjoint(node.output):
                todo.append(node)
                for name in (name for name in self._reads(node) if name not in given):
                    if name in values and name not in stale:
                        given[name] = values[name]
                    elif name in stale or name not in self.graph.constants:
                        needed.add(name)
        results = self.run(todo[::-1], given, wanted, hook)
        return {name: changed[name] if name in changed else results[name] for name in wanted}

    def after(self, names: Iterable[str], steps: Iterable[NodeOrLayer]) -> Iterator[NodeOrLayer]:
        """Yield those of the nodes, or of the layers, that depend on the named tensors."""
        changed = set(names)
        for step in steps:
            if not changed.isdisjoint(step.inputs if isinstance(step, Layer) else self._reads(step)):
                changed.update(step.outputs if isinstance(step, Layer) else step.output)
                yield step

    def run_node(self, node: NodeProto, arguments: Values) -> dict[str, Value]:
        """Return the node's outputs by name. `arguments` holds the tensors that it reads."""
        check_sizes([node], arguments)
        try:
            check_operands(node, arguments)
            return self._kernels.run(node, arguments)
        except Exception as error:  # ONNX Runtime's errors share no narrower base class
            raise WorkbenchError(_complaint(node, error)) from error
        finally:
            self.budget.trim()

    def constant(self, name: str) -> Value:
        """Return the value of a constant tensor, and compute it if it is not an initializer."""
        if name in self._constants:
            return self._constants[name]
        if name in self._last_large:
            return self._last_large[name]
        node = self.graph.producer[name]
        value = self.run_node(node, {source: self.constant(source) for source in self.graph.reads[node.name]})[name]
        if (size := joined(value).nbytes) <= max(KEPT_CONSTANT_BYTES, self.room_for_constants):
            self._constants[name] = value
            self.room_for_constants -= size
        else:
            self._last_large = {name: value}
        return value

    def mask_level(self, name: str, value: np.ndarray) -> float:
        """Return the level below which the tensor's values are masks, or -inf if it has none."""
        level = mask_level(value)
        return level if level > -math.inf and can_hold_mask(self.graph, self.constant, name) else -math.inf

    def measure(self, name: str, actual: Value, expected: Value, zero: float = 0.0) -> Metrics:
        """Compare two values of the tensor, leaving out its masks. Values of two shapes give empty metrics."""
        if shape_of(actual) != shape_of(expected):
            return Metrics()
        metrics = measure_unmasked(joined(actual), joined(expected), zero)
        is_data = metrics.left_out and not can_hold_mask(self.graph, self.constant, name)
        return measure(joined(actual), joined(expected), zero) if is_data else metrics

    def error(self, name: str, actual: Value, expected: Value) -> float:
        """Return the energy of the error in a value of the tensor, leaving out its masks.

        It is infinite for another shape or type, and for NaN or Inf on one side.
        """
        if shape_of(actual) != shape_of(expected) or joined(actual).dtype != joined(expected).dtype:
            return math.inf
        metrics = self.measure(name, actual, expected)
        return math.inf if metrics.nonfinite_mismatch else metrics.error_energy

    def _reads(self, node: NodeProto) -> list[str]:
        """Return the tensors that a node reads. It need not be one of the graph's, even if it has the name of one."""
        at = self.graph.position.get(name := node.name)
        return self.graph.reads[name] if at is not None and self.graph.nodes[at] is node else ops.reads(node)


def _complaint(node: NodeProto, error: Exception) -> str:
    if newer := re.search(r"Opset (\d+) .* till opset (\d+)", str(error)):
        return (
            f"The model has opset {newer[1]}, and ONNX Runtime {ort.__version__} runs up to {newer[2]}, so there are "
            "no golden values. Export it with a lower opset (make_model takes opset_imports=), or upgrade onnx."
        )
    return (
        f"The CPU cannot compute node {node.name!r} ({node.op_type}), so there is no golden value. "
        f"Check the node and the inputs that reach it. The error is: {error}"
    )
