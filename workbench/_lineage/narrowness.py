"""Tells a model that was quantized or narrowed from one that was only converted."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from .._core.values import is_float, subsample
from .._model import op_traits
from .._model.graph import Graph, holds_codes, is_quantized

# A constant of more values than this counts as weights, and so many of them show their format.
WEIGHT_VALUES = 64
# Float weights were rounded if a channel's take so many evenly spaced values, each within this share of a step.
FEWEST_LEVELS, MOST_LEVELS, OFF_GRID = 3, 1024, 0.02


class Narrowness(NamedTuple):
    """Which of a model's numbers have few bits. A narrower model compares as greater."""

    quantized_tensors: bool = False
    quantized_weights: bool = False
    rounded_weights: bool = False  # they are floats, as in a simulation of quantized ones
    halves: bool = False

    @classmethod
    def of(cls, graph: Graph) -> "Narrowness":
        """Return the graph's narrowness. Its weights are read only the first time."""
        if graph not in _measured:
            _measured[graph] = cls._measure(graph)
        return _measured[graph]

    @classmethod
    def _measure(cls, graph: Graph) -> "Narrowness":
        weights = [x for x in graph.initializers.values() if x.size > WEIGHT_VALUES]
        has_codes = any(x.itemsize == 1 and x.dtype != bool for x in weights)
        has_codes = has_codes or holds_codes(graph) or any(map(op_traits.quantizes_within, graph.nodes))
        halves = any(x.dtype.name.endswith("float16") for x in graph.initializers.values())
        halves = halves or (graph.program.format.has_twin and _are_halves(weights))
        read = {name for node in graph.nodes if node.op_type in op_traits.CONTRACTIONS for name in node.input[:2]}
        rounded = [_is_rounded(x) for name, x in graph.initializers.items() if name in read and x.ndim > 1]
        return cls(is_quantized(graph), has_codes, 2 * sum(rounded) > len(rounded), halves)

    def is_quantized_like(self, other: "Narrowness") -> bool:
        return self[:2] == other[:2]


_measured: WeakKeyDictionary[Graph, Narrowness] = WeakKeyDictionary()


def _is_rounded(weights: np.ndarray) -> bool:
    """Tell whether float weights lie on a grid: all of them, or the first channel along the first or the last axis."""
    for some in (weights, weights[0], weights[..., 0]) if is_float(weights.dtype) and weights.size else ():
        values = np.unique(subsample(some, MOST_LEVELS))
        if some.size >= 4 * FEWEST_LEVELS and values.size >= FEWEST_LEVELS and np.isfinite(values).all():
            steps = (values - values[0]) / np.diff(values).min()
            if steps[-1] < MOST_LEVELS and np.abs(steps - steps.round()).max() < OFF_GRID:
                return True
    return False


def _are_halves(weights: list[np.ndarray]) -> bool:
    """Tell whether the weights were stored in float16. A twin holds them in float32. Whole numbers show nothing."""
    some = [subsample(x, WEIGHT_VALUES) for x in weights if x.dtype == np.float32]
    with np.errstate(over="ignore"):
        return all((x.astype(np.float16) == x).all() for x in some) and any((x != x.round()).any() for x in some)
