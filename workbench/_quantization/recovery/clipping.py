"""Tells a range that calibration chose from one that a fault has cut, as an added Relu does."""

from collections.abc import Iterator, Mapping

import numpy as np

from ..._core import thresholds as t
from ..._core.attention_masks import measure_unmasked
from ..._core.errors import ignoring_errors
from ..._core.values import Values, is_float, joined, shape_of
from ..._golden.interpreter import Interpreter
from ..._model import op_traits
from .activations import Activation
from .units import Unit


def wrongly_clipped(
    cpu: Interpreter, unit: Unit, activations: Mapping[str, Activation], golden: Values
) -> Iterator[str]:
    """Yield the unit's outputs whose range cuts off many values that later layers need.

    Tools do cut off what the next layers discard anyway: before a Relu, a HardSwish, a MaxPool or a Softmax.
    """
    for name in (name for name in unit.best.outputs if activations[name].is_quantized):
        found, expected = activations[name], np.asarray(unit.best.expected[name])
        low, high = found.params.real_range
        beyond = (expected < low - found.scale) | (expected > high + found.scale)
        if np.mean(beyond & (expected > t.MASK)) > t.MAX_CLIPPED_SHARE and name in golden:
            with ignoring_errors("The layers after a clipped tensor cannot be replayed, so its range is accepted"):
                if _matters(cpu, name, np.asarray(golden[name]).clip(low, high), golden):
                    yield name


def _matters(cpu: Interpreter, name: str, clipped: np.ndarray, golden: Values) -> bool:
    """Tell whether clipping the tensor changes what reaches the next products, or the model's outputs."""
    graph = cpu.graph
    products = [node for node in graph.nodes if node.op_type in op_traits.COMPUTE_BOUND]
    others = [node for node in graph.nodes if node.op_type not in op_traits.COMPUTE_BOUND]
    ends = {*graph.outputs, *(read for node in products for read in graph.reads[node.name])} & golden.keys()
    after = cpu.resume(golden, {name: clipped}, ends, others)
    pairs = ((joined(value), joined(golden[end])) for end, value in after.items())
    return any(
        shape_of(a) != shape_of(b) or (is_float(b.dtype) and measure_unmasked(a, b).error_share > t.CLIPPING_MATTERS)
        for a, b in pairs
    )
