"""Rounds the 4-bit weights of a model to 8 bits anew, from the float model's."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from onnx import NodeProto, helper

from ..._model import op_traits, ops
from ..._model.graph import Graph
from ..._model.load import graph_of
from ..._model.regions import Region
from ..._model.subgraph import assembled
from .pairing import Pairing

# What a model grows by for each weight beyond its values, at most: longer sizes, an attribute, and a shape.
OVERHEAD_BYTES = 256


@dataclass(frozen=True, eq=False)
class FourBitWeight:
    """One stored 4-bit weight, the nodes that read it, and its `values` in the float model.

    The first of `readers` is a MatMulNBits or a DequantizeLinear. The others look up the same weight as an embedding.
    `layer` is the float model's name of the product.
    """

    graph: Graph
    readers: tuple[NodeProto, ...]
    values: np.ndarray
    layer: str

    @property
    def growth(self) -> int:
        """The bytes that the model grows by when this weight has 8 bits."""
        codes = self.graph.initializers[self._stored[0]]
        return (codes.size if self._is_packed else -(-codes.size // 2)) + OVERHEAD_BYTES

    @cached_property
    def in_8_bits(self) -> tuple[list[NodeProto], dict[str, np.ndarray]]:
        """The readers and their constants, for symmetric codes in the same blocks."""
        (codes, scale), first, stored = self._stored, self.readers[0], self.graph.initializers
        nodes = [NodeProto.FromString(node.SerializeToString()) for node in self.readers]
        block = ops.attribute(first, "block_size", 0)
        if not self._is_packed:
            del nodes[0].input[2:]
            axis = ops.attribute(first, "axis", 1) if stored[scale].size > 1 else None
            return nodes, dict(zip(self._stored, _on_grid(self.values, axis, block, stored[scale]), strict=True))
        rounded, steps = _in_blocks(self.values, block, stored[scale].dtype)
        packed = rounded.view(np.uint8) ^ np.uint8(128)
        constants = {codes: packed, scale: steps.reshape(stored[scale].shape)}
        for node in nodes:
            others = [attribute for attribute in node.attribute if attribute.name != "bits"]
            node.ClearField("attribute")
            node.attribute.extend([*others, helper.make_attribute("bits", 8)])
            node.input[3:4] = [""] if len(node.input) > 4 else []  # the zero point is now the default one
        if len(nodes) > 1:
            constants[shape := f"{codes}/rows"] = np.array([len(packed), -1])
            for table in dict.fromkeys(node.input[0] for node in self.readers[1:]):
                nodes.append(helper.make_node("Reshape", [codes, shape], [table], self.graph.producer[table].name))
        return nodes, constants

    @property
    def _is_packed(self) -> bool:
        return self.readers[0].op_type == "MatMulNBits"

    @property
    def _stored(self) -> tuple[str, str]:
        """The names of the codes and of the scales."""
        codes, scale = self.readers[0].input[self._is_packed :][:2]
        return codes, scale


def has_4_bit_weights(graph: Graph) -> bool:
    return any(_reads_4_bits(graph, node) for node in graph.nodes)


def weights_of(pairing: Pairing) -> Iterator[FourBitWeight]:
    """Yield each 4-bit weight that has a float counterpart, and that no other layer would miss."""
    graph = pairing.cpu.graph
    for region, _, counterpart in pairing.loss.pairs:
        sources = (graph.producer.get(name) for node in region.nodes for name in node.input if name in graph.constants)
        found = [node for node in graph.in_order([*region.nodes, *filter(None, sources)]) if _reads_4_bits(graph, node)]
        if len(found) != 1 or not (known := _float_weight(pairing, found[0], counterpart)):
            continue
        codes, scale = found[0].input[found[0].op_type == "MatMulNBits" :][:2]
        tables = (node.output[0] for node in graph.consumers[codes] if node.op_type == "Reshape")
        gathers = [node for table in tables for node in graph.consumers[table]]
        is_tied = all(node.op_type == "GatherBlockQuantized" and node.input[2] == scale for node in gathers)
        reshapes = len({node.input[0] for node in gathers})
        if is_tied and (len(graph.consumers[codes]), len(graph.consumers[scale])) == (1 + reshapes, 1 + len(gathers)):
            yield FourBitWeight(graph, (found[0], *gathers), *known)


def with_8_bits(graph: Graph, weights: Iterable[FourBitWeight]) -> Graph:
    """Return the model with these weights in 8 bits."""
    nodes, constants, skeleton = list(graph.nodes), dict(graph.initializers), graph.program.skeleton
    for own, values in (weight.in_8_bits for weight in weights):
        constants |= values
        for node in own:
            nodes[graph.position[node.name]] = node
    program = assembled([graph], nodes, constants, graph.inputs.values(), skeleton.graph.output, graph.program.label)
    program.skeleton.graph.value_info.extend(v for v in skeleton.graph.value_info if v.name not in graph.constants)
    program.skeleton.metadata_props.extend(skeleton.metadata_props)
    return graph_of(program, graph.name)


def _reads_4_bits(graph: Graph, node: NodeProto) -> bool:
    stored: Mapping[str, np.ndarray] = graph.initializers
    if node.op_type == "MatMulNBits":
        has_groups = len(node.input) > 4 and node.input[4]
        return ops.attribute(node, "bits", 4) <= 4 and not has_groups and stored.keys() >= set(node.input[1:3])
    is_stored = node.op_type == "DequantizeLinear" and stored.keys() >= set(node.input[:2])
    return is_stored and stored[node.input[0]].dtype.name in ("int4", "uint4")


def _float_weight(pairing: Pairing, node: NodeProto, counterpart: Region) -> tuple[np.ndarray, str] | None:
    """Return the float product's weight, in the order of the node's codes, and that product's name."""
    wide = pairing.loss.original
    products = [other for other in counterpart.nodes if other.op_type in op_traits.CONTRACTIONS]
    if len(products) != 1 or products[0].input[1] not in wide.graph.constants:
        return None
    values = np.asarray(wide.constant(products[0].input[1]))
    if node.op_type == "MatMulNBits":
        values = values if ops.attribute(products[0], "transB", 0) else values.T
        shape = ops.attribute(node, "N"), ops.attribute(node, "K")
    else:
        shape = pairing.cpu.graph.initializers[node.input[0]].shape
    return (values, products[0].name) if values.shape == shape else None


def _in_blocks(rows: np.ndarray, block: int, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """Return int8 codes as [rows, blocks, block], and their steps as [rows, blocks]. The last block is padded."""
    blocks = np.pad(rows.astype(np.float32), [(0, 0), (0, -rows.shape[1] % block)]).reshape(len(rows), -1, block)
    steps = (np.abs(blocks).max(2) / 127).astype(dtype)
    blocks /= np.where(steps > 0, steps, 1).astype(np.float32)[..., None]
    return np.ascontiguousarray(np.rint(blocks, out=blocks).clip(-127, 127), np.int8), np.ascontiguousarray(steps)


def _on_grid(values: np.ndarray, axis: int | None, block: int, like: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return int8 codes and their scales, for a DequantizeLinear whose scales are `like` these."""
    moved = values if axis is None else np.moveaxis(values, axis, -1 if block else 0)
    rows = moved.reshape((-1, moved.shape[-1]) if block and axis is not None else (like.size, -1))
    codes, steps = _in_blocks(rows, block or rows.shape[1], like.dtype)
    codes = codes.reshape(len(rows), -1)[:, : rows.shape[1]].reshape(moved.shape)
    if axis is not None:
        codes = np.moveaxis(codes, -1 if block else 0, axis)
        steps = np.moveaxis(steps.reshape(*moved.shape[:-1], -1), -1, axis) if block else steps
    return np.ascontiguousarray(codes), np.ascontiguousarray(steps).reshape(like.shape)
