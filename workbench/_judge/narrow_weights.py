"""Replays a region as a device would that stores its weights in 16 bits and computes in float32."""

from collections.abc import Container, Iterator
from functools import partial

import numpy as np
from onnx import NodeProto, TensorProto, helper

from .._core.errors import ignoring_errors
from .._core.precision import BFLOAT16, FLOAT16, Precision
from .._core.values import Value, Values, joined, shape_of
from .._golden.interpreter import Interpreter
from .._model import op_traits
from .replay import Replay

TYPES = {FLOAT16: TensorProto.FLOAT16, BFLOAT16: TensorProto.BFLOAT16}


def weights(cpu: Interpreter, node: NodeProto) -> dict[str, int]:
    """Return the float32 constants with which a node computes, and the rank of each."""
    if op_traits.quantizes(node) or node.op_type == "DequantizeLinear" or node.output[0] in cpu.graph.constants:
        return {}
    constants = {name: joined(cpu.constant(name)) for name in node.input if name in cpu.graph.constants}
    return {name: value.ndim for name, value in constants.items() if value.dtype == np.float32}


def replays_with_narrow_weights(replay: Replay, name: str) -> Iterator[tuple[Precision, Value]]:
    """Yield an output for each format, and for each choice of weights that devices round.

    They round the products' weights, or their biases too, or any layer's constants from some rank on.
    """
    ranks = [(node, *found) for node in replay.region.nodes for found in weights(replay.cpu, node).items()]
    choices = dict.fromkeys(
        frozenset(
            (node.name, weight)
            for node, weight, rank in ranks
            if rank >= least_rank and (anywhere or node.op_type in op_traits.COMPUTE_BOUND)
        )
        for anywhere, least_rank in ((False, 2), (False, 0), (True, 2), (True, 1), (True, 0))
    )
    for precision in TYPES:
        for chosen in filter(None, choices):
            rounded = None
            with ignoring_errors("A rounded constant changed an index or a size, so it is no weight"):
                rounded = replay.run(partial(_run_rounded, replay.cpu, precision, chosen))[name]
            if rounded is not None and shape_of(rounded) == shape_of(replay.expected[name]):
                yield precision, rounded


def _run_rounded(
    cpu: Interpreter, precision: Precision, chosen: Container[tuple[str, str]], node: NodeProto, given: Values
) -> dict[str, Value]:
    rounded = {name: _rounded(joined(x), precision) if (node.name, name) in chosen else x for name, x in given.items()}
    return cpu.run_node(node, rounded)


def _rounded(x: np.ndarray, precision: Precision) -> np.ndarray:
    """Round to the format. Masks that are beyond its range stay as they are."""
    rounded = x.astype(helper.tensor_dtype_to_np_dtype(TYPES[precision])).astype(np.float32)
    return np.where(np.isfinite(rounded), rounded, x)
