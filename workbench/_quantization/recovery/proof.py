"""Tells whether the device quantized a float model. Tensors on grids do not prove that: faulty layers round too."""

import math
from collections.abc import Collection, Iterator, Mapping

import numpy as np
from onnx import NodeProto

from ..._core import thresholds as t
from ..._core.grids import is_power_of_two
from ..._core.values import Values
from ..._golden.interpreter import Interpreter
from ..._logs.log import Concern, DeviceInfo
from ..._model import op_traits
from ..._model.graph import is_quantized
from ..._model.regions import Regions
from .activations import Activation, is_raw, shown_grid
from .detect import GRID_VOTERS, comparable, is_float_tensor, pair, printing_error, reads_codes
from .fit import QuantizationFit, fit_log
from .weight_vote import WeightVote

UNPROVED = (
    "Tensors lie on grids, as if the device had quantized the model, but too few layers are reproduced to prove that. "
    "Faulty layers could look the same. Log more layers, or pass the quantized model."
)
UNKNOWN_WEIGHTS = (
    "No known scheme gives the weights that the tool used, so a fault that is as small as their rounding would pass. "
    "Log more layers, or pass encodings= or the quantized model."
)


def is_quantized_by_device(
    cpu: Interpreter, regions: Regions, logged: Values, golden: Values, origin: DeviceInfo
) -> bool | None:
    """Tell whether a float model's log is to be judged as that of a quantized one. `doubts` says if that is proved.

    One rounded tensor among others is not enough: that is a finding about its layer. The answer is None if several
    tensors lie on grids, and this sample does not show why. A weak input uses too little of each range for that.
    """
    graph = cpu.graph
    computed = [name for name in comparable([logged], golden) if name in graph.producer]
    if not computed or is_quantized(graph) or (any(map(_is_dynamic_range, graph.nodes)) and not _is_stated(origin)):
        return False

    def grid_of(name: str) -> Activation | None:
        return shown_grid(*pair(logged, golden, name), printing_error(origin))

    def is_copy(name: str) -> bool:
        node = graph.producer[name]
        return node.op_type in op_traits.EXACT and any(grid_of(source) for source in node.input if source in computed)

    voters = computed[:: len(computed) // GRID_VOTERS + 1]
    grids = {name: grid for name in voters if (grid := grid_of(name))}
    if not origin.is_dump and all(name in graph.outputs and _is_raw_float(logged, golden, name) for name in grids):
        grids = {}  # a program that gets codes in its float outputs has not dequantized them
    known = {name: golden[name] for name in graph.inputs} | dict(logged)
    if reads_codes(graph, logged, golden):
        products = (unit for unit in fit_log(cpu, [known], golden, origin).units if unit.weights)
        if _are_most([unit.errors.get(None, np.inf) > t.SCHEME_GAIN for unit in products]):
            return True
    if not grids:
        units = [region for region in regions.between(known) if set(computed).issuperset(region.outputs)]
        return WeightVote(cpu, units, known, golden, origin.profile.weights).shows_quantization()
    own = (name for name in grids if not is_copy(name))
    if len(grids) < len(voters) and not (next(own, None) and next(own, None)):
        return False
    is_calibrated = _are_calibrated(grids, logged)
    if _is_stated(origin) or (is_calibrated and len(grids) >= t.QUANTIZED_SHARE * len(voters) and _differ(grids)):
        return True
    fit = fit_log(cpu, [known], golden, origin)
    return bool(fit.fitter.proved) or (is_calibrated and not _are_faults(fit, grids)) or None


def doubts(fit: QuantizationFit, origin: DeviceInfo, knows_the_weights: bool) -> Iterator[Concern]:
    """Yield a doubt unless the log proves that the device quantized the model, and how it rounded the weights."""
    has_inner = any(name not in fit.cpu.graph.outputs for unit in fit.units for name in unit.region.outputs)
    is_reproduced = has_inner and 2 * sum(unit.is_reproduced for unit in fit.units) > len(fit.units)
    is_shown = (not fit.bits or _has_grids_throughout(fit) or _has_grids_at_products(fit)) and (
        fit.fitter.proved or is_reproduced
    )
    if not (is_shown or (_is_stated(origin) and (has_inner or fit.fitter.proved))):
        yield Concern(UNPROVED)
    elif not knows_the_weights and fit.scheme.bits <= 8 and any(u.weights and u.best.error > 1 for u in fit.units):
        yield Concern(UNKNOWN_WEIGHTS)


def _is_dynamic_range(node: NodeProto) -> bool:
    """Tell whether the model itself has a product round its whole input. Each run puts its output on another grid."""
    return op_traits.quantizes_within(node) and node.op_type != "MatMulNBits"


def _is_stated(origin: DeviceInfo) -> bool:
    profile = origin.profile
    return bool(profile.quantizes or profile.dumps or profile.weights or origin.encodings)


def _is_raw_float(logged: Values, golden: Values, name: str) -> bool:
    return is_float_tensor(logged[name]) and is_raw(*pair(logged, golden, name))


def _are_calibrated(grids: Mapping[str, Activation], logged: Values) -> bool:
    """Tell whether most grids are such as calibration gives: their steps suit the values, and are no round decimals."""

    def is_calibrated(name: str, grid: Activation) -> bool:
        x = np.asarray(logged[name])
        steps = (max(float(x.max()), 0) - min(float(x.min()), 0)) / grid.scale
        is_decimal = _is_near(grid.scale, float(f"{grid.scale:.2g}"))
        return grid.form == "raw" or (
            steps >= t.CALIBRATED_STEPS[grid.bits] and (is_power_of_two(grid.scale) or not is_decimal)
        )

    return 2 * sum(is_calibrated(*item) for item in grids.items()) >= len(grids)


def _differ(grids: Mapping[str, Activation]) -> bool:
    """Tell whether the tensors have scales of their own, and do not all share one."""
    first, *others = grids.values()
    return not others or any(other.form == "raw" or not _is_near(other.scale, first.scale) for other in others)


def _are_faults(fit: QuantizationFit, grids: Mapping[str, Activation]) -> bool:
    """Tell whether the rest of the log is that of a float device: it keeps float weights, or most layers in float."""
    if not any(found.is_quantized and found.form != "unrounded" for found in fit.activations.values()):
        return True
    if _has_grids_throughout(fit):
        return not _differ(grids) and _are_most([unit.best.error <= 1 for unit in fit.units if unit.weights])
    return _are_most([unit.is_reproduced for unit in fit.units if unit.has_float_outputs])


def _has_grids_throughout(fit: QuantizationFit) -> bool:
    """Tell whether most tensors are quantized, of those that are large enough to show it and not inside a unit."""
    names = (name for unit in fit.units for name in unit.best.outputs)
    forms = [fit.activations[name] for name in names if fit.fitter.logged(name).size >= t.MIN_GRID_LEVELS]
    forms = [found for found in forms if found.form != "fused"]
    return sum(found.is_quantized for found in forms) >= t.QUANTIZED_SHARE * len(forms)


def _has_grids_at_products(fit: QuantizationFit) -> bool:
    """Tell whether the inputs of most products are quantized. Some tools keep all other tensors in float."""
    inputs = [fit.activations.get(name) for unit in fit.units if unit.weights for name in unit.region.inputs]
    return sum(bool(found and found.is_quantized) for found in inputs) >= t.QUANTIZED_SHARE * len(inputs) > 0


def _are_most(flags: Collection[bool]) -> bool:
    return 2 * sum(flags) >= len(flags) > 0


def _is_near(a: float, b: float) -> bool:
    return math.isclose(a, b, rel_tol=t.SAME_SCALE)
