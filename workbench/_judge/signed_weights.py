"""Replays a product as hardware does that holds weights in int8 with no zero point, such as Qualcomm's HTP.

A uint8 weight less its zero point may not fit int8. Such hardware gives each output channel that has one a coarser
scale, and rounds that channel's weights again.
"""

from collections.abc import Iterator

import numpy as np

from .._core.values import Values
from .._model.quant_params import integer_range
from .._quantization.recovery.weights import weight_of
from .replay import Replay

CLAUSE = "the device holds weights as int8 with no zero point, so it rounds again each channel whose weights do not fit"


def with_signed_weights(replay: Replay) -> Values:
    """Return the region's outputs with its weights rounded so, or {} if that changes none of them."""
    changed = dict(_rounded_again(replay))
    return replay.cpu.run(replay.region.nodes, {**replay.inputs, **changed}, replay.region.outputs) if changed else {}


def _rounded_again(replay: Replay) -> Iterator[tuple[str, np.ndarray]]:
    cpu, (low, high) = replay.cpu, integer_range(np.dtype(np.int8))
    for name, axis, _ in filter(None, (weight_of(cpu.graph, node) for node in replay.region.nodes)):
        source = cpu.graph.producer.get(name)
        params = cpu.quant_params.at(source, 1) if source and source.op_type == "DequantizeLinear" else None
        if (
            params
            and params.per_tensor
            and params.zero.itemsize == 1
            and (real := np.asarray(cpu.constant(name))).ndim > 1
        ):
            steps, others = np.rint(real / params.scale), tuple(np.delete(np.arange(real.ndim), axis))
            factor = np.maximum(steps / low, steps / high).max(others, keepdims=True, initial=1)
            if (factor > 1).any():
                yield name, (np.rint(steps / factor) * factor * params.scale).astype(real.dtype)
