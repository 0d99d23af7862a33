"""Replays a region as a device would that computes in float32, but rounds some inputs to a narrower format."""

from collections.abc import Callable, Iterable
from typing import TypeAlias

import numpy as np
from onnx import NodeProto

from .._core.errors import ignoring_errors
from .._core.precision import Precision
from .._core.values import Value, Values, joined
from .._golden.interpreter import Interpreter
from .._model import op_traits
from .bounds import FLUSHED
from .replay import Replay

# The inputs to round: pairs of a node's name and a tensor's.
Chosen: TypeAlias = frozenset[tuple[str, str]]


def weights(cpu: Interpreter, node: NodeProto) -> dict[str, int]:
    """Return the float32 constants with which a node computes, and the rank of each."""
    if op_traits.quantizes(node) or node.op_type == "DequantizeLinear" or node.output[0] in cpu.graph.constants:
        return {}
    constants = {name: joined(cpu.constant(name)) for name in node.input if name in cpu.graph.constants}
    return {name: value.ndim for name, value in constants.items() if value.dtype == np.float32}


def weight_choices(replay: Replay) -> Iterable[Chosen]:
    """Return the sets of weights that devices round: those of the products or of all layers, from some rank on."""
    ranks = [(node, *found) for node in replay.region.nodes for found in weights(replay.cpu, node).items()]
    groups = [found for found in ranks if found[0].op_type in op_traits.COMPUTE_BOUND], ranks
    choices = ({(n.name, name) for n, name, rank in group if rank >= least} for group in groups for least in (2, 1, 0))
    return dict.fromkeys(frozenset(chosen) for chosen in choices if chosen)


def operands(replay: Replay, first: int = 0) -> Chosen:
    """Return the operands of the region's products, from position `first` on."""
    products = (node for node in replay.region.nodes if node.op_type in op_traits.CONTRACTIONS)
    return frozenset((node.name, name) for node in products for name in node.input[first:2])


def run_rounded(replay: Replay, name: str, precision: Precision, chosen: Chosen, rounding: Callable = np.rint) -> Value:
    """Return an output with the chosen inputs rounded to the format."""

    def run(node: NodeProto, given: Values) -> dict[str, Value]:
        own = {n: joined(x) for n, x in given.items() if (node.name, n) in chosen and joined(x).dtype == np.float32}
        return replay.cpu.run_node(node, {**given, **{n: _rounded(x, precision, rounding) for n, x in own.items()}})

    with ignoring_errors("A rounded constant changed an index or a size, so it is no weight"):
        return replay.run(run)[name]
    return replay.expected[name]


def _rounded(x: np.ndarray, precision: Precision, rounding: Callable) -> np.ndarray:
    """Round float32 values to the format's bits. Masks that would overflow stay as they are."""
    power = (x.view(np.uint32) & np.float32(np.inf).view(np.uint32)).view(np.float32)  # the exponent's bits alone
    step = np.maximum(power, max(precision.tiny, FLUSHED)) * np.float32(precision.ulp)
    return np.where(np.isfinite(rounded := rounding(x / step) * step), rounded, x)
