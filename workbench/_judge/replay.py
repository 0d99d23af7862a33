"""What one region should give for one set of inputs, computed on the CPU."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from onnx import NodeProto, helper

from .._core.errors import ignoring_errors
from .._core.memory_budget import SpillStore
from .._core.thresholds import LEAST_VALUES
from .._core.values import SAMPLED, Value, Values, distinct, is_float, joined, same_bits, subsample
from .._golden.interpreter import Interpreter, NodeHook
from .._golden.precise import IMPROVED, PreciseInterpreter
from .._logs.stream import carried_in
from .._model import op_traits, ops
from .._model.quant_params import integer_range
from .._model.regions import Region


@dataclass(frozen=True, eq=False)
class Replay:
    """A region, its inputs, and its outputs on the CPU.

    `computed` is the CPU's result on `inputs`. The device is compared with `expected`, which is the same unless
    `with_expected` has replaced it.
    """

    cpu: Interpreter
    region: Region
    inputs: Values
    dtypes: Mapping[str, np.dtype]
    shapes: Mapping[str, tuple[int, ...]]
    computed: Values
    expected: Values

    @classmethod
    def of(cls, cpu: Interpreter, region: Region, given: Values, golden: Values) -> "Replay":
        """Run the region on the `given` tensors. If its inputs are the golden ones, no run is needed."""
        inputs = {name: given[name] for name in region.inputs}
        is_golden = all(same_bits(value, golden[name]) for name, value in inputs.items())
        own = {n: golden[n] for n in region.outputs} if is_golden else cpu.run(region.nodes, inputs, region.outputs)
        arrays = {name: joined(golden[name]) for layer in region.layers for name in (*layer.inputs, *layer.outputs)}
        dtypes, shapes = {n: x.dtype for n, x in arrays.items()}, {n: x.shape for n, x in arrays.items()}
        return cls(cpu, region, inputs, dtypes, shapes, own, own)

    def run(self, hook: NodeHook | None = None) -> dict[str, Value]:
        """Compute the outputs again. `hook` runs each node, and may change it."""
        return self.cpu.run(self.region.nodes, self.inputs, self.region.outputs, hook)

    def error(self, name: str, value: Value) -> float:
        """Return the energy of a value's error. It is infinite for another shape, or for NaN or Inf on one side."""
        return self.cpu.error(name, value, self.expected[name])

    def with_expected(self, expected: Values) -> "Replay":
        """Return a copy that expects these values for some outputs."""
        return replace(self, expected={name: expected.get(name, value) for name, value in self.expected.items()})

    def precise(self) -> "Replay | None":
        """Replay the region on the `PreciseInterpreter`. Return None if that changes nothing, or cannot be done."""
        if np.float16 in self.dtypes.values() or self.region.has(IMPROVED):
            with ignoring_errors("A region cannot run in wider types"), np.errstate(over="ignore"):
                computed = (precise := replace(self, cpu=PreciseInterpreter(self.cpu))).run()
                rounded = {n: x.astype(self.dtypes[n]) for n, x in computed.items() if not isinstance(x, list)}
                return replace(precise, computed=computed).with_expected(rounded)
        return None

    def spilled(self, spill: SpillStore) -> "Replay":
        """Return a copy whose outputs are kept in `spill`."""
        computed = {name: spill(x) for name, x in self.computed.items()}
        expected = computed if self.expected is self.computed else {n: spill(x) for n, x in self.expected.items()}
        return replace(self, computed=computed, expected=expected)

    def in_steps(self, name: str) -> bool:
        """Tell whether the output is a quantized tensor, whose errors are counted in steps."""
        return is_codes(self.dtypes[name]) and any(map(op_traits.quantizes, self.region.nodes))

    def step_size(self, name: str) -> float:
        """Return the distance between the values that a quantized or dequantized output can take, or else 0."""
        source = name
        while (node := self.cpu.graph.producer.get(source)) and node.op_type in op_traits.EXACT:
            source = node.input[0]
        if node and node.op_type == "DequantizeLinear" and node.input[1] in self.cpu.graph.constants:
            return float(np.max(np.abs(self.tensor(node.input[1]))))
        return float(self.in_steps(name))

    @cached_property
    def single_node(self) -> NodeProto | None:
        """The only node that rounds, if the region is one layer whose other nodes only move or clip values."""
        first, *others = [n for n in self.region.nodes if n.op_type not in op_traits.EXACT] or self.region.nodes[:1]
        return first if len(self.region.layers) == 1 and not others and self.cpu.graph.is_plain(first) else None

    @cached_property
    def is_pointwise(self) -> bool:
        """Whether the region is one elementwise node. Its floor is derived, and not drawn."""
        return self.single_node is not None and self.single_node.op_type in op_traits.POINTWISE

    @cached_property
    def terms(self) -> int:
        """The length of the longest sum in the region's float layers."""
        plain = (layer.nodes[0] for layer in self.region.layers if len(layer.nodes) == 1)
        nodes = filter(self.cpu.graph.is_plain, [self.single_node] if self.single_node else plain)
        sums = (node for node in nodes if node.input and node.op_type not in op_traits.NO_ACCUMULATION)
        return max((ops.terms(node, lambda n: self.shapes.get(n) or self.tensor(n).shape) for node in sums), default=1)

    @cached_property
    def has_equal_products(self) -> bool:
        """Whether the region is one product whose operands each have only a few different values."""
        if not self.single_node or self.single_node.op_type not in op_traits.CONTRACTIONS:
            return False
        operands = map(self.tensor, reversed(self.single_node.input[:2]))  # weights first: they need no run
        counts = (4 * LEAST_VALUES, SAMPLED)  # a few values decide most cases
        return all(distinct(subsample(x, count)).size < LEAST_VALUES for x in operands for count in counts)

    @cached_property
    def requantizes(self) -> bool:
        """Whether the region rounds to integers at a place that is not logged, in this step or an earlier one."""
        if any(is_codes(x.dtype) and not x.is_logged for x in carried_in(self.inputs).values()):
            return True
        return bool(inner_quantizers(self.region)) or any(n.name in self.cpu.graph.rounding for n in self.region.nodes)

    @cached_property
    def discontinuous_outputs(self) -> set[str]:
        """The tensors that come from a discontinuous operator or a quantizer. Small noise can make them jump."""
        graph, found = self.cpu.graph, set[str]()
        for node in self.region.nodes:
            jumps = (is_step(n) or op_traits.quantizes(n) or op_traits.quantizes_within(n) for n in graph.unfold(node))
            if not found.isdisjoint(graph.reads[node.name]) or any(jumps):
                found.update(node.output)
        return found

    def tensor(self, name: str) -> np.ndarray:
        """Return any tensor that the region reads or computes."""
        if name in self.cpu.graph.constants:
            return joined(self.cpu.constant(name))
        known = self.inputs if name in self.inputs else self.cpu.run(self.region.nodes, self.inputs, [name])
        return joined(known[name])


def is_step(node: NodeProto) -> bool:
    """Tell whether the node is discontinuous, so that a tiny change of its input can make its output jump."""
    if node.op_type == "Cast":
        return not is_float(helper.tensor_dtype_to_np_dtype(ops.attribute(node, "to")))
    return node.op_type in op_traits.DISCONTINUOUS or node.op_type in op_traits.TREES


def inner_quantizers(region: Region) -> set[str]:
    """Return the names of the region's quantizers whose outputs are not logged."""
    unlogged = (node for node in region.nodes if op_traits.quantizes(node) and node.output[0] not in region.outputs)
    return {node.name for node in (*unlogged, *filter(op_traits.quantizes_within, region.nodes))}


def is_codes(dtype: np.dtype) -> bool:
    """Tell whether a quantizer can give this type."""
    return dtype.itemsize <= 2 and "int" in dtype.name


def shifted(codes: np.ndarray, steps: np.ndarray | float) -> np.ndarray:
    """Return quantized values moved by some steps, within the range of their type."""
    return np.asarray(np.clip(codes.astype(np.int32) + steps, *integer_range(codes.dtype))).astype(codes.dtype)
