"""Sizes the rounding that may have happened inside a unit which no scheme reproduces."""

import math
from collections.abc import Sequence
from statistics import median_low

import numpy as np
from onnx import NodeProto

from ..._core import thresholds as t
from ..._core.attention_masks import mask_level
from ..._core.profile import WeightScheme
from ..._core.values import Value, Values, subsample
from ..._golden.interpreter import Interpreter
from ..._model import op_traits
from ..._model.graph import Rounding
from .units import Unit, UnitFitter

# One scheme of each size of step, from fine to coarse.
TYPICAL = [
    WeightScheme(16, by_channel=False),
    *(WeightScheme(bits, "asymmetric", by_channel) for bits in (8, 4) for by_channel in (True, False)),
]


def nearest_scheme(fitter: UnitFitter, units: Sequence[Unit]) -> WeightScheme:
    """Return the scheme whose rounding moves the units' outputs about as far as they are from their float replay."""
    voters = [unit for unit in units if unit.weights and unit.errors.get(None, 0) > 1]
    voters = voters[:: len(voters) // t.PRECISION_VOTERS + 1]
    plain = [fitter.attempt(unit.region, unit.weights, None) for unit in voters]

    def misfit(scheme: WeightScheme) -> float:
        attempts = (fitter.attempt(unit.region, unit.weights, scheme) for unit in voters)
        ratios = [own.error / fitter.distance(own, other) for own, other in zip(plain, attempts, strict=True)]
        return abs(math.log(median_low(ratios)))

    schemes = [scheme for scheme in TYPICAL if scheme.bits > 4 or len(voters) >= t.MIN_UNITS_FOR_4_BITS]
    return min([*fitter.declared, *schemes], key=misfit) if voters else (*fitter.declared, TYPICAL[1])[0]


def rounding_inside(
    cpu: Interpreter, fitter: UnitFitter, unit: Unit, bits: int, constant_bits: int, is_scheme_known: bool
) -> Rounding:
    """Return, by node, the step to which the device may have rounded each operand that the log does not show.

    Those are the unit's weights and other constants, and all its tensors but the quantized ones that are logged. If
    the scheme is known, only the weights at a tie of its rounding are in doubt.
    """
    found: dict[str, dict[str, np.ndarray]] = {}
    weights, activations = unit.best.weights, fitter.activations
    computes = any(node.op_type not in op_traits.MOVEMENT for node in unit.region.nodes)

    def note_operands(node: NodeProto, arguments: Values) -> dict[str, Value]:
        outputs = cpu.run_node(node, arguments)
        if node.op_type in op_traits.MOVEMENT and (computes or node is not unit.region.nodes[-1]):
            return outputs
        steps = found.setdefault(node.name, {})
        parameters = node.input[op_traits.FIRST_PARAMETER.get(node.op_type, len(node.input)) :]
        bias = node.input[2:] if node.op_type in op_traits.CONTRACTIONS else ()
        for name, value in {**arguments, **outputs}.items():
            is_known = name in arguments and name in activations and activations[name].is_quantized
            is_inner = name in arguments and name not in unit.region.inputs and name not in cpu.graph.constants
            if name in weights:
                steps[name] = weights[name].params.spread(np.shape(value))[0]
                if is_scheme_known:  # rounding to this step gives an RMS error of one of the weight's own steps
                    steps[name] = steps[name] * np.float32(12**0.5) * weights[name].ties(np.asarray(value))
            elif is_known and activations[name].doubt:
                steps[name] = _range(np.asarray(value)) * np.float32(activations[name].doubt)
            elif _is_data(value) and not (is_known or is_inner or name in (*parameters, *bias)):
                span = _range(np.asarray(value))
                if name in activations and np.unique(subsample(fitter.logged(name))).size < t.MIN_GRID_LEVELS:
                    span = np.maximum(span, 1)  # too few values to show their grid: it may be that of a probability
                steps[name] = span / np.float32(2 ** (constant_bits if name in cpu.graph.constants else bits) - 1)
        return outputs

    cpu.run(unit.region.nodes, fitter.inputs(unit.region), (), note_operands)
    return {node: steps for node, steps in found.items() if steps}


def _is_data(value: Value) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == np.float32 and value.size > 1


def _range(x: np.ndarray) -> np.ndarray:
    real = np.isfinite(x) & (x > mask_level(x))
    return np.asarray(x.max(where=real, initial=0) - x.min(where=real, initial=0))
