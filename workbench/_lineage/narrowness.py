"""Tells a model that was quantized or narrowed from one that was only converted."""

from typing import NamedTuple

import numpy as np

from .._core.values import subsample
from .._model import op_traits
from .._model.graph import Graph, holds_codes, is_quantized

# A constant of more values than this counts as weights, and so many of them show their format.
WEIGHT_VALUES = 64


class Narrowness(NamedTuple):
    """Which of a model's numbers have few bits. A narrower model compares as greater."""

    quantized_tensors: bool = False
    quantized_weights: bool = False
    halves: bool = False

    @classmethod
    def of(cls, graph: Graph) -> "Narrowness":
        weights = [x for x in graph.initializers.values() if x.size > WEIGHT_VALUES]
        has_codes = any(x.itemsize == 1 and x.dtype != bool for x in weights)
        has_codes = has_codes or holds_codes(graph) or any(map(op_traits.quantizes_within, graph.nodes))
        halves = any(x.dtype.name.endswith("float16") for x in graph.initializers.values())
        return cls(is_quantized(graph), has_codes, halves or (graph.program.format.has_twin and _are_halves(weights)))

    def is_quantized_like(self, other: "Narrowness") -> bool:
        return self[:2] == other[:2]


def _are_halves(weights: list[np.ndarray]) -> bool:
    """Tell whether the weights were stored in float16. A twin holds them in float32. Whole numbers show nothing."""
    some = [subsample(x, WEIGHT_VALUES) for x in weights if x.dtype == np.float32]
    with np.errstate(over="ignore"):
        return all((x.astype(np.float16) == x).all() for x in some) and any((x != x.round()).any() for x in some)
