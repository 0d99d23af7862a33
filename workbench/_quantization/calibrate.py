"""Records the values that each float tensor takes on the samples."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from onnx import NodeProto

from .._core.attention_masks import mask_level
from .._core.values import Value, Values
from .._golden.interpreter import Interpreter
from .._model.graph import Graph

# A magnitude's bucket is its float32 exponent and the first 5 bits of its fraction.
BUCKET_SHIFT = 18
MAGNITUDES = ((np.arange(0x7F800000 >> BUCKET_SHIFT, dtype=np.uint32) * 2 + 1) << BUCKET_SHIFT - 1).view(np.float32)


@dataclass(frozen=True, eq=False)
class TensorRange:
    """The range, and optionally the histogram, of one tensor's values. `+` merges two.

    `counts` has the number of values near each of `MAGNITUDES`, if asked for. `shape` is that of the last sample.
    """

    low: float
    high: float
    shape: tuple[int, ...]
    masked: bool
    counts: np.ndarray | int = 0

    @classmethod
    def of(cls, x: np.ndarray, histogram: bool) -> "TensorRange":
        """Return the statistics of one float32 array."""
        counts: np.ndarray | int = 0
        if histogram:
            buckets = (x.ravel().view(np.uint32) & 0x7FFFFFFF) >> BUCKET_SHIFT
            counts = np.bincount(buckets, minlength=MAGNITUDES.size)[: MAGNITUDES.size]
        low = float(x.min(initial=0))
        return cls(low, float(x.max(initial=0)), x.shape, low < mask_level(x), counts)

    def __add__(self, other: "TensorRange") -> "TensorRange":
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)  # these pass NaN on
        return TensorRange(
            float(low), float(high), other.shape, self.masked or other.masked, self.counts + other.counts
        )


def calibrate(graph: Graph, samples: Iterable[Values], histograms: bool) -> dict[str, TensorRange]:
    """Return the statistics of every float32 tensor in the graph, weights included. No tensor is kept."""
    cpu = Interpreter(graph)
    seen: dict[str, TensorRange] = {}

    def note(values: Values) -> None:
        for name, value in values.items():
            if isinstance(value, np.ndarray) and value.dtype == np.float32:
                new = TensorRange.of(value, histograms)
                seen[name] = seen[name] + new if name in seen else new

    def step(node: NodeProto, arguments: Values) -> dict[str, Value]:
        note(outputs := cpu.run_node(node, arguments))
        return outputs

    note(graph.initializers)
    for feed in samples:
        note(feed)
        cpu.run(graph.nodes, feed, (), step)
    return seen
