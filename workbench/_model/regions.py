"""Merges the layers between logged tensors, so that a partial log can be judged."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass

from onnx import NodeProto

from . import op_traits
from .graph import Graph
from .layers import Layer
from .tags import ADDED, tag


@dataclass(frozen=True, eq=False)
class Region:
    """Layers, in execution order, that compute `outputs` from known `inputs` alone."""

    layers: tuple[Layer, ...]
    nodes: tuple[NodeProto, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the nodes other than quantizers, with the main operator first."""
        core = [node for layer in self.layers for node in layer.named_nodes]
        core = [node for node in core if not tag(node, ADDED)] or core
        main = next((node for node in core if node.op_type in op_traits.COMPUTE_BOUND), core[0])
        return (main.name, *(node.name for node in core if node is not main))

    @property
    def is_elementwise(self) -> bool:
        """Whether no node adds up many values: all are in `op_traits.NO_ACCUMULATION`."""
        return all(node.op_type in op_traits.NO_ACCUMULATION for node in self.nodes)

    def has(self, kinds: Container[str]) -> bool:
        """Tell whether any node is one of these operators."""
        return any(node.op_type in kinds for node in self.nodes)


class Regions:
    """Finds the regions of one graph."""

    def __init__(self, graph: Graph, layers: Sequence[Layer]) -> None:
        self._graph = graph
        self._position = {layer: index for index, layer in enumerate(layers)}
        self._source = {name: layer for layer in layers for name in layer.outputs}

    def between(self, logged: Container[str]) -> list[Region]:
        """Return a region for each layer that has a logged output."""
        outputs = ([name for name in layer.outputs if name in logged] for layer in self._position)
        return [self.above(names, logged) for names in outputs if names]

    def above(self, outputs: Iterable[str], known: Container[str] = ()) -> Region:
        """Return the region that computes `outputs` from the nearest `known` tensors or graph inputs."""
        outputs = tuple(name for name in outputs if name in self._source)
        pending = [self._source[name] for name in outputs]
        members = set(pending)
        inputs: dict[str, None] = {}
        while pending:
            for name in pending.pop().inputs:
                if name in known or name not in self._source:
                    inputs[name] = None
                elif self._source[name] not in members:
                    members.add(self._source[name])
                    pending.append(self._source[name])
        layers = tuple(sorted(members, key=self._position.__getitem__))
        nodes = self._graph.in_order(node for layer in layers for node in layer.nodes)
        return Region(layers, nodes, tuple(inputs), outputs)
