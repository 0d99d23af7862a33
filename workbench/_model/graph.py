"""A loaded model, with the look-ups that every stage needs."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeAlias

import numpy as np
from onnx import FunctionProto, NodeProto, TypeProto, ValueInfoProto

from . import op_traits, ops
from .known_operators import is_known
from .program import Program
from .tags import UNKNOWN, tag
from .types import inferred_types, is_container

# By node name: the step to which a device may have rounded each of that node's operands and outputs.
Rounding: TypeAlias = Mapping[str, Mapping[str, np.ndarray]]


@dataclass(frozen=True, eq=False)
class Graph:
    """A model's graph and constants. Its nodes are in execution order and have unique names.

    Only a model that was recovered from a log has `rounding`: what is not known of the device's quantization.
    """

    name: str
    program: Program
    initializers: Mapping[str, np.ndarray]
    rounding: Rounding = field(default_factory=dict)
    unnamed: frozenset[str] = frozenset()  # the nodes that have no name of their own in the file

    def __reduce__(self) -> tuple[type, tuple]:
        """Pickle the fields only: the cached nodes would reach a worker as copies, apart from the model."""
        return Graph, (self.name, self.program, self.initializers, self.rounding, self.unnamed)

    @cached_property
    def nodes(self) -> list[NodeProto]:
        return list(self.program.skeleton.graph.node)

    @cached_property
    def position(self) -> dict[str, int]:
        """The index of each node in execution order, by node name."""
        return {node.name: index for index, node in enumerate(self.nodes)}

    @cached_property
    def inputs(self) -> dict[str, ValueInfoProto]:
        """The inputs to feed. Old exporters list weights as inputs too: those are constants."""
        return {v.name: v for v in self.program.skeleton.graph.input if v.name not in self.initializers}

    @cached_property
    def outputs(self) -> list[str]:
        return list(dict.fromkeys(v.name for v in self.program.skeleton.graph.output))

    @cached_property
    def reads(self) -> dict[str, list[str]]:
        """The tensors that each node reads, by node name."""
        return {node.name: ops.reads(node) for node in self.nodes}

    @cached_property
    def producer(self) -> dict[str, NodeProto]:
        """The node that writes each tensor, by tensor name."""
        return {name: node for node in self.nodes for name in node.output if name}

    @cached_property
    def consumers(self) -> dict[str, list[NodeProto]]:
        """The nodes that read each tensor, by tensor name."""
        found: dict[str, list[NodeProto]] = {name: [] for name in (*self.inputs, *self.initializers, *self.producer)}
        for node in self.nodes:
            for name in self.reads[node.name]:
                found[name].append(node)
        return found

    @cached_property
    def constants(self) -> frozenset[str]:
        """The tensors that are the same on every run."""
        known = set(self.initializers)
        for node in self.nodes:
            if known.issuperset(self.reads[node.name]) and not self.is_random(node):
                known.update(node.output)
        return frozenset(known - {""})

    @cached_property
    def containers(self) -> dict[str, TypeProto]:
        """The types of the graph's sequences and optionals, by name.

        Their values do not show the type: a value may be empty, and a filled optional arrives as a plain tensor.
        """
        made = (inner.op_type in op_traits.MAYBE_EMPTY for node in self.nodes for inner in self.unfold(node))
        if not any(made) and not any(is_container(info.type) for info in self.inputs.values()):
            return {}
        return {name: kind for name, kind in self.types.items() if is_container(kind)}

    @cached_property
    def types(self) -> dict[str, TypeProto]:
        """The types that the model declares, or that follow from it without a run."""
        return inferred_types(self.program)

    @cached_property
    def unknown(self) -> dict[str, str]:
        """For each node that the CPU cannot compute, by its name: the reason."""
        reasons = ((node.name, self._why_unknown(inner)) for node in self.nodes for inner in self.unfold(node))
        return {name: reason for name, reason in reasons if reason}

    @cached_property
    def after_unknown(self) -> frozenset[str]:
        """The outputs of those nodes, and the tensors that depend on them."""
        found = set[str]()
        for node in self.nodes if self.unknown else ():
            if node.name in self.unknown or not found.isdisjoint(self.reads[node.name]):
                found.update(filter(None, node.output))
        return frozenset(found)

    @property
    def has_channels_last(self) -> bool:
        """Whether the model's pictures and feature maps are NHWC, as in TFLite, and not NCHW, as in ONNX."""
        return self.program.format.channels_last

    def in_order(self, nodes: Iterable[NodeProto]) -> tuple[NodeProto, ...]:
        """Return these nodes in execution order, without repeats."""
        return tuple(self.nodes[index] for index in sorted({self.position[node.name] for node in nodes}))

    def unfold(self, node: NodeProto) -> Iterator[NodeProto]:
        """Yield the node, and every node inside its subgraphs or its function."""
        yield node
        bodies = [body.node for body in ops.subgraphs(node)]
        if function := self._functions.get((node.domain, node.op_type, node.overload)):
            bodies.append(function.node)
        for body in bodies:
            for inner in body:
                yield from self.unfold(inner)

    def is_plain(self, node: NodeProto) -> bool:
        """Tell whether the node is an operator with no body of other nodes."""
        return all(inner is node for inner in self.unfold(node))

    def is_random(self, node: NodeProto) -> bool:
        """Tell whether the node, or one inside it, draws random numbers. An unknown one may."""
        return node.name in self._random

    @cached_property
    def _random(self) -> frozenset[str]:
        pairs = ((node.name, inner) for node in self.nodes for inner in self.unfold(node))
        drawing = (name for name, inner in pairs if inner.op_type in op_traits.RANDOM or self._trains(inner))
        return frozenset((*drawing, *self.unknown))

    @cached_property
    def _functions(self) -> dict[tuple[str, str, str], FunctionProto]:
        return {(f.domain, f.name, f.overload): f for f in self.program.skeleton.functions}

    def _why_unknown(self, node: NodeProto) -> str:
        if is_known(node) or (node.domain, node.op_type, node.overload) in self._functions:
            return tag(node, UNKNOWN) if self.program.format.has_twin else ""
        return f"the CPU cannot compute the operator {'.'.join(filter(None, (node.domain, node.op_type)))}"

    def _trains(self, node: NodeProto) -> bool:
        if node.op_type != "Dropout" or len(node.input) < 3 or not node.input[2]:
            return False
        ratio, mode = map(self.initializers.get, node.input[1:3])
        return all(value is None or value.any() for value in (ratio, mode))


def holds_codes(graph: Graph) -> bool:
    """Tell whether any tensor or any weight is quantized."""
    return any(op_traits.quantizes(n) or n.op_type in ("DequantizeLinear", "MatMulNBits") for n in graph.nodes)


def is_quantized(graph: Graph) -> bool:
    """Tell whether any tensor other than a weight is quantized."""
    coded = (node for node in graph.nodes if op_traits.quantizes(node) or node.op_type == "DequantizeLinear")
    return any(node.output[0] not in graph.constants for node in coded)
