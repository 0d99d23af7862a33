"""Divides an output into parts of different meaning, such as a detector's boxes and its scores.

One figure for the whole output would be that of its largest values alone.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from onnx import NodeProto

from .._core.thresholds import CHANNEL_GAP, FEW_VALUES, SMALL_CHANNELS_SHARE
from .._core.values import Values, is_float, joined
from .._golden.interpreter import Interpreter
from .._model import op_traits
from .._model.graph import Graph

MOVES = op_traits.RESHAPES | {"Transpose", "Concat", "Slice", "Split", "Gather"}
PADDING_MASKS = ("attention_mask", "input_mask")


@dataclass(frozen=True)
class Part:
    """Some values of an output. `where` is their mask, or None for all. `is_score` is true after a Sigmoid."""

    label: str
    where: np.ndarray | None = None
    is_score: bool = False


@dataclass(frozen=True)
class Assembly:
    """The last `nodes` before an output, which only move values, and the `sources` whose values they move."""

    output: str
    nodes: tuple[NodeProto, ...]
    sources: tuple[str, ...]

    @classmethod
    def of(cls, graph: Graph, output: str) -> "Assembly":
        nodes, sources, pending = list[NodeProto](), list[str](), [output]
        for name in pending:
            node = graph.producer.get(name)
            if node is None or node.op_type not in MOVES or name in graph.constants:
                sources.append(name)
            else:
                nodes.append(node)
                moved = node.input if node.op_type == "Concat" else node.input[:1]
                pending += [source for source in dict.fromkeys(moved) if source not in pending]
        return cls(output, graph.in_order(nodes), tuple(sources))

    @property
    def reads(self) -> set[str]:
        """The tensors whose values `parts` needs."""
        moved = (name for node in self.nodes for name in node.input if name)
        return {self.output, *(moved if len(self.sources) > 1 else ())}

    def parts(self, cpu: Interpreter, values: Values) -> list[Part]:
        """Return the whole output, then its parts, all without padding. `values` has the tensors of one sample."""
        found, used = self._parts(cpu, values), _unpadded(cpu.graph, values, joined(values[self.output]).shape)
        return found if used is None else [replace(p, where=used if p.where is None else used & p.where) for p in found]

    def _parts(self, cpu: Interpreter, values: Values) -> list[Part]:
        graph, whole = cpu.graph, joined(values[self.output])
        scores = [_is_score(graph, name) for name in self.sources]
        found = [Part("", None, all(scores))]
        if not is_float(whole.dtype) or all(scores):
            return found
        if len(self.sources) == 1 or not values.keys() >= self.reads - graph.constants:
            return [*found, *_small_channels(whole)]
        made = {name for node in self.nodes for name in node.output} - set(self.sources)
        given = {name: values[name] if name in values else cpu.constant(name) for name in self.reads - made}
        given |= {name: np.full(joined(given[name]).shape, at, np.float32) for at, name in enumerate(self.sources)}
        origin = joined(cpu.run(self.nodes, given, [self.output])[self.output])
        return found + [Part(label_of(name), origin == at, scores[at]) for at, name in enumerate(self.sources)]


def label_of(source: str) -> str:
    """Return the label of the part that a tensor becomes."""
    return f"part {source!r}"


def _is_score(graph: Graph, name: str) -> bool:
    while (node := graph.producer.get(name)) and node.op_type in (*op_traits.QUANTIZERS, "Cast"):
        name = node.input[0]
    return node is not None and node.op_type == "Sigmoid"


def _unpadded(graph: Graph, values: Values, shape: tuple[int, ...]) -> np.ndarray | None:
    """Return which values of an output [batch, tokens, …] belong to tokens that the input `attention_mask` keeps."""
    masks = (joined(values[name]) for name in graph.inputs if name.endswith(PADDING_MASKS) and name in values)
    mask = next((x for x in masks if x.shape == shape[:2] and x.any() and not x.all() and x.min() == 0), None)
    return None if mask is None else np.broadcast_to((mask != 0).reshape(*mask.shape, *[1] * (len(shape) - 2)), shape)


def _small_channels(x: np.ndarray) -> Iterator[Part]:
    """Yield the channels along the second or the last axis that are all much smaller than the others."""
    axes = [axis for axis in sorted({1, x.ndim - 1}) if x.ndim > 1 and x.size >= FEW_VALUES * x.shape[axis] > 0]
    size = np.abs(x if x.dtype == np.float64 else x.astype(np.float32, copy=False)) if axes else x
    for axis in axes if axes and size.max() > 1 else ():  # probabilities differ as much, and rightly so
        peaks = size.max(tuple(other for other in range(x.ndim) if other != axis), keepdims=True)
        levels = np.sort(peaks[(peaks > 0) & (peaks < np.inf)])
        gaps = np.flatnonzero(levels[1:] / CHANNEL_GAP > levels[:-1])
        if gaps.size and gaps[-1] + 1 >= SMALL_CHANNELS_SHARE * peaks.size:
            yield Part(f"the small channels along axis {axis}", np.broadcast_to(peaks <= levels[gaps[-1]], x.shape))
