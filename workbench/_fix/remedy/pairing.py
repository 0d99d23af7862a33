"""Matches a quantized or float16 model with its float original, so that their layers can be mixed."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cached_property

import numpy as np
from onnx import shape_inference, version_converter

from ..._accuracy.lost_activation import ACTIVATIONS
from ..._accuracy.norms import norm_groups
from ..._accuracy.original import Original
from ..._core.errors import WorkbenchError
from ..._core.values import Values, joined
from ..._golden.interpreter import Interpreter
from ..._model import op_traits
from ..._model.graph import Graph
from ..._model.layers import find_layers, outputs_of
from ..._model.load import graph_of, load_graph
from ..._quantization.loss.analysis import LossAnalysis
from .mixed_precision import Mixer, PairedRegions

# A tensor stays in float32 if it comes within this factor of float16's largest value, since other inputs go further.
FLOAT16_HEADROOM = 2.0

FLOAT16_MAX = float(np.finfo(np.float16).max)


class Pairing:
    """A quantized or float16 model, matched layer by layer with its float original on one sample."""

    def __init__(self, cpu: Interpreter, original: Graph, feed: Values) -> None:
        self.cpu, layers = cpu, find_layers(cpu.graph)
        self.loss = LossAnalysis(cpu, layers, _at_opset_of(cpu.graph, original))
        self.golden = {**feed, **cpu.run(cpu.graph.nodes, feed, outputs_of(layers))}
        self.floats = self.loss.floats(feed)
        self.losses = self.loss.measure(self.golden, self.floats)
        self.original, wide = Original(cpu, self.loss), self.loss.original.graph
        if not any(name in self.losses for name in cpu.graph.outputs) and not self.original.assemblies:
            raise WorkbenchError("No output of the model has a float counterpart in golden=, so none has an SQNR.")
        self.mixer = Mixer(
            cpu.graph, wide, self.loss.pairs, self.loss.twins, _dtypes(self.golden), _dtypes(self.floats)
        )
        self.readers = defaultdict[str, list[PairedRegions]](list)  # by the float model's name of a tensor
        for unit in self.mixer.units:
            for name in unit.narrow.inputs:
                self.readers[self.loss.twins[name].name].append(unit)
        self._groups = [self.units_of({node.name for node in group}) for group in norm_groups(wide)]

    @cached_property
    def unrounded(self) -> dict[str, str]:
        """The tensors that a float layer may read before they are rounded, by their names in the float model.

        There are some only if the model has a quantized product with a float output already, as NNCF and TensorRT
        write them. Other models are for NPUs whose quantized layers give nothing but codes.
        """
        twins, graph = self.loss.twins, self.cpu.graph
        coded = (unit for unit in self.mixer.units if self._weights(unit) and not self.has_float_weights(unit))
        if all(twins[name].grid for unit in coded for name in unit.narrow.outputs):
            return {}
        return {
            twins[name].name: node.input[0]
            for region, name, counterpart in self.loss.pairs
            if (node := graph.producer[name]).op_type == "QuantizeLinear"
            and region.has(ACTIVATIONS) == counterpart.has(ACTIVATIONS)  # or the quantizer does the clipping
            and twins[name].name not in (twins[source].name for source in region.inputs)
        }

    def has_float_weights(self, unit: PairedRegions) -> bool:
        """Tell whether a product of the unit has weights that are not quantized."""
        sources = (self.cpu.graph.producer.get(name) for name in self._weights(unit))
        return any(node is None or node.op_type != "DequantizeLinear" for node in sources)

    def units_of(self, nodes: Collection[str]) -> set[PairedRegions]:
        """Return the units that hold any of these nodes of the float model."""
        return {unit for unit in self.mixer.units if any(name in nodes for name in unit.names)}

    def grouped(self, units: Iterable[PairedRegions]) -> frozenset[PairedRegions]:
        """Return the units, with the others of each normalization that one of them belongs to.

        A layer that passes quantized values on with no quantizer of its own takes its readers along: they need codes.
        """
        found, twins = set(units), self.loss.twins
        for unit in self.mixer.units if self.unrounded else ():
            if unit in found and unit.is_exact:
                found.update(*(self.readers[twins[name].name] for name in unit.narrow.outputs if not twins[name].grid))
        return frozenset(found.union(*(group for group in self._groups if found & group)))

    def overflowing(self, feeds: Iterable[Values]) -> frozenset[PairedRegions]:
        """Return the units that write or read a float16 tensor whose true values come near float16's largest."""
        halves = {self.loss.twins[n].name for n, x in self.golden.items() if n in self.loss.twins and _is_half(x)}
        large, wide = set[str](), self.loss.original
        for floats in map(self.loss.floats, feeds if halves else ()):
            for name in halves - large:
                x = joined(floats[name])
                if np.abs(x).max(initial=0) * FLOAT16_HEADROOM > FLOAT16_MAX:
                    data = x[np.isfinite(x) & (x >= wide.mask_level(name, x)) & (x > np.finfo(np.float32).min / 2)]
                    large |= {name} if np.abs(data).max(initial=0) * FLOAT16_HEADROOM > FLOAT16_MAX else set()
        touching = (u for u in self.mixer.units if any(large & {*r.inputs, *r.outputs} for r in u.wide))
        return self.grouped(touching)

    def _weights(self, unit: PairedRegions) -> list[str]:
        products = (node for node in unit.narrow.nodes if node.op_type in op_traits.CONTRACTIONS)
        return [name for node in products for name in node.input[:2] if name in self.cpu.graph.constants]

    def mixed(self, kept: Collection[PairedRegions]) -> Graph:
        """Return the model with these units in float."""
        return graph_of(self.mixer.mixed(kept, self.unrounded), self.cpu.graph.name) if kept else self.cpu.graph


def _is_half(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == np.float16


def _dtypes(values: Values) -> dict[str, np.dtype]:
    return {name: joined(value).dtype for name, value in values.items()}


def _at_opset_of(graph: Graph, original: Graph) -> Graph:
    """Return `original` converted to the opset of `graph`.

    Quantizers raise the opset, and the float nodes must keep their meaning in it.
    """
    ours, theirs = ({o.domain: o.version for o in g.program.skeleton.opset_import}.get("") for g in (graph, original))
    if ours == theirs or ours is None or theirs is None:
        return original
    with suppress(RuntimeError, ValueError, version_converter.ConvertError, shape_inference.InferenceError):
        if theirs < ours:  # the converter may hang when it lowers an opset
            return load_graph(version_converter.convert_version(original.program.complete(), ours))
    raise WorkbenchError(f"golden= has opset {theirs}, and the model {ours}. Export both with one opset.")
