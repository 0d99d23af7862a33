"""What one region should give for one set of inputs, computed on the CPU."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from onnx import NodeProto

from .._core.errors import ignoring_errors
from .._core.memory_budget import SpillStore
from .._core.thresholds import LEAST_VALUES
from .._core.values import Value, Values, is_float, joined, subsample
from .._golden.interpreter import Interpreter, NodeHook
from .._golden.precise import IMPROVED, PreciseInterpreter
from .._model import op_traits, ops
from .._model.regions import Region
from .noise import inner_quantizers, is_step


@dataclass(frozen=True, eq=False)
class Replay:
    """A region, its inputs, and its outputs on the CPU.

    `computed` is the CPU's result on `inputs`. The device is compared with `expected`, which is the same unless
    `with_expected` has replaced it. `golden` holds the same outputs on the model's own inputs.
    """

    cpu: Interpreter
    region: Region
    inputs: Values
    dtypes: Mapping[str, np.dtype]
    shapes: Mapping[str, tuple[int, ...]]
    golden: Values
    computed: Values
    expected: Values

    @classmethod
    def of(cls, cpu: Interpreter, region: Region, inputs: Values, golden: Values, is_golden: bool = False) -> "Replay":
        """Run the region on `inputs`. With `is_golden` they are the golden ones, and no run is needed."""
        names = {name for layer in region.layers for name in (*layer.inputs, *layer.outputs)}
        own = {name: golden[name] for name in region.outputs}
        computed = own if is_golden else cpu.run(region.nodes, inputs, region.outputs)
        arrays = {name: joined(golden[name]) for name in names}
        dtypes, shapes = {n: x.dtype for n, x in arrays.items()}, {n: x.shape for n, x in arrays.items()}
        return cls(cpu, region, inputs, dtypes, shapes, own, computed, computed)

    def run(self, hook: NodeHook | None = None) -> dict[str, Value]:
        """Compute the outputs again. `hook` runs each node, and may change it."""
        return self.cpu.run(self.region.nodes, self.inputs, self.region.outputs, hook)

    def with_expected(self, expected: Values) -> "Replay":
        """Return a copy that expects these values for some outputs."""
        return replace(self, expected={name: expected.get(name, value) for name, value in self.expected.items()})

    def precise(self) -> "Replay | None":
        """Replay the region on the `PreciseInterpreter`. Return None if that changes nothing, or cannot be done."""
        if not self.has_float16 and not self.region.has(IMPROVED):
            return None
        cpu = PreciseInterpreter(self.cpu)
        with ignoring_errors("A region cannot run in wider types"), np.errstate(over="ignore"):
            computed = cpu.run(self.region.nodes, self.inputs, self.region.outputs)
            if not any(isinstance(value, list) for value in computed.values()):
                expected = {name: joined(x).astype(self.dtypes[name]) for name, x in computed.items()}
                return replace(self, cpu=cpu, computed=computed, expected=expected)
        return None

    def spilled(self, spill: SpillStore) -> "Replay":
        """Return a copy whose outputs are kept in `spill`."""
        golden, computed = ({name: spill(x) for name, x in values.items()} for values in (self.golden, self.computed))
        same = self.expected is self.computed
        expected = computed if same else {name: spill(x) for name, x in self.expected.items()}
        return replace(self, golden=golden, computed=computed, expected=expected)

    def in_steps(self, name: str) -> bool:
        """Tell whether the output is a quantized tensor, whose errors are counted in steps."""
        dtype = joined(self.expected[name]).dtype
        return dtype.itemsize <= 2 and "int" in dtype.name and any(map(op_traits.quantizes, self.region.nodes))

    def step_size(self, name: str) -> float:
        """Return the distance between the values that a quantized or dequantized output can take, or else 0."""
        graph = self.cpu.graph
        if self.in_steps(name):
            return 1.0
        while (node := graph.producer.get(name)) and node.op_type in op_traits.EXACT:
            name = node.input[0]
        if node and node.op_type == "DequantizeLinear" and node.input[1] in graph.constants:
            return float(np.max(np.abs(joined(self.cpu.constant(node.input[1])))))
        return 0.0

    @cached_property
    def has_float16(self) -> bool:
        return np.dtype(np.float16) in self.dtypes.values()

    @cached_property
    def single_node(self) -> NodeProto | None:
        """The only node that rounds, if the region is one layer whose other nodes only move or clip values."""
        first, *others = [n for n in self.region.nodes if n.op_type not in op_traits.EXACT] or self.region.nodes[:1]
        return first if len(self.region.layers) == 1 and not others and self.cpu.graph.is_plain(first) else None

    @cached_property
    def terms(self) -> int:
        """The length of the longest sum in the region's float layers."""

        def shape_of(name: str) -> tuple[int, ...]:
            return self.shapes[name] if name in self.shapes else self._tensor(name).shape

        plain = (layer.nodes[0] for layer in self.region.layers if len(layer.nodes) == 1 and layer.inputs)
        nodes = [self.single_node] if self.single_node else plain
        sums = (node for node in nodes if node.input and node.op_type not in op_traits.NO_ACCUMULATION)
        return max((ops.terms(node, shape_of) for node in sums if self.cpu.graph.is_plain(node)), default=1)

    @cached_property
    def has_equal_products(self) -> bool:
        """Whether the region is one product whose operands each have only a few different values."""
        if not self.single_node or self.single_node.op_type not in op_traits.CONTRACTIONS:
            return False
        operands = map(self._tensor, reversed(self.single_node.input[:2]))  # weights first: they need no run
        return all(np.unique(subsample(x)).size < LEAST_VALUES for x in operands)

    def _tensor(self, name: str) -> np.ndarray:
        """Return any tensor that the region reads or computes."""
        if name in self.cpu.graph.constants:
            return joined(self.cpu.constant(name))
        return joined(
            (self.inputs if name in self.inputs else self.cpu.run(self.region.nodes, self.inputs, [name]))[name]
        )

    @cached_property
    def is_pointwise(self) -> bool:
        """Whether the region is one smooth elementwise node on floats. Its floor is derived, and not drawn."""
        smooth = self.single_node and self.single_node.op_type in op_traits.POINTWISE - op_traits.QUANTIZERS
        return (
            bool(smooth)
            and len(self.region.nodes) == 1
            and not self.requantizes
            and all(map(is_float, self.dtypes.values()))
        )

    @cached_property
    def requantizes(self) -> bool:
        """Whether the region rounds to integers at a place that is not logged."""
        return bool(inner_quantizers(self.region)) or any(
            node.name in self.cpu.graph.rounding for node in self.region.nodes
        )

    @cached_property
    def discontinuous_outputs(self) -> set[str]:
        """The tensors that come from a discontinuous operator or a quantizer. Small noise can make them jump."""
        graph, found = self.cpu.graph, set[str]()
        for node in self.region.nodes:
            jumps = (is_step(n) or op_traits.quantizes(n) or op_traits.quantizes_within(n) for n in graph.unfold(node))
            if not found.isdisjoint(graph.reads[node.name]) or any(jumps):
                found.update(node.output)
        return found
