"""Sizes the rounding that a tool may do inside a unit. The judge adds it to the unit's noise floor."""

from collections.abc import Sequence

import numpy as np
from onnx import NodeProto

from ..._core import thresholds as t
from ..._core.attention_masks import mask_level
from ..._core.values import Value, Values, distinct, subsample
from ..._model.graph import Rounding
from .activations import may_be_rounded
from .fit import QuantizationFit
from .roundings import Place
from .units import Unit
from .weights import weight_of


def rounding_inside(fit: QuantizationFit, unit: Unit, places: Sequence[Place]) -> Rounding:
    """Return, by node, the step to which the tool may have rounded the tensor at each of the places."""
    found, cpu = _at_ties(fit, unit), fit.cpu

    def note_steps(node: NodeProto, arguments: Values) -> dict[str, Value]:
        values = {**arguments, **(outputs := cpu.run_node(node, arguments))}
        for place in (place for place in places if place.node == node.name):
            if isinstance(x := values.get(place.tensor), np.ndarray) and x.dtype == np.float32:
                found.setdefault(node.name, {})[place.tensor] = _step(fit, unit, place, x)
        return outputs

    if places:
        cpu.run(unit.region.nodes, fit.fitter.inputs(unit.region), (), note_steps)
    return found


def _step(fit: QuantizationFit, unit: Unit, place: Place, x: np.ndarray) -> np.ndarray:
    name, what, span, bits = place.tensor, place.kind.what, _range(x), fit.bits or 16
    if what == "weights" and name in unit.best.weights:
        return unit.best.weights[name].params.spread(x.shape)[0]
    if what == "bias":  # 8 bits, of which a scale that is a power of two may waste one
        return np.asarray(abs(x).max() / np.float32(64))
    if what == "scale":
        ends = (fit.activations[n] for n in (*unit.region.inputs, name) if n in fit.activations)
        return span * np.float32(max(found.doubt for found in ends))
    if what in ("weights", "constant"):
        bits = max(min(bits, fit.scheme.bits), 8)
        span = 2 * abs(x).max(where=np.isfinite(x) & (x > mask_level(x)), initial=0)  # as in a symmetric scheme
    elif what != "inner" and name in fit.activations:
        found, logged = fit.activations[name], fit.fitter.logged(name)
        if distinct(subsample(logged)).size < t.MIN_GRID_LEVELS:  # its grid may be that of a probability
            span = np.maximum(span, 1)
        elif what == "output" and not (found.is_quantized or may_be_rounded(found, logged)):
            span = span * np.float32(t.UNROUNDED_STEP_SHARE)
    return span / np.float32(2**bits - 1)


def _at_ties(fit: QuantizationFit, unit: Unit) -> dict[str, dict[str, np.ndarray]]:
    """Return steps for the weights that tools round in different ways, if one of those can show in the output.

    It may not show on the first sample, so the log is not asked.
    """
    found, bits = {}, max((output.bits for output in unit.best.outputs.values()), default=0)
    for node in unit.region.nodes:
        weight = weight_of(fit.cpu.graph, node)
        if weight and (rounded := unit.best.weights.get(weight.name)) and rounded.bits < bits:
            ties = rounded.ties(values := np.asarray(fit.cpu.constant(weight.name)))
            if ties.any():  # rounding to this step gives an RMS error of one of the weight's own steps
                found[node.name] = {weight.name: rounded.params.spread(values.shape)[0] * np.float32(12**0.5) * ties}
    return found


def _range(x: np.ndarray) -> np.ndarray:
    real = np.isfinite(x) & (x > mask_level(x))
    return np.asarray(x.max(where=real, initial=0) - x.min(where=real, initial=0))
