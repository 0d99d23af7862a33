"""Tries what else a tool may have done in a unit that no scheme reproduces. A guess counts if the log confirms it."""

import math
from collections.abc import Sequence
from statistics import median_low

import numpy as np
from onnx import NodeProto

from ..._core import thresholds as t
from ..._core.attention_masks import mask_level
from ..._core.profile import WeightScheme
from ..._core.values import Value, Values, subsample
from ..._golden.interpreter import Interpreter, NodeHook
from ..._logs.dumps.match.similarity import correlation
from .activations import Activation, own_range_grids
from .units import MIN_SCHEME_VALUES, Attempt, Unit, UnitFitter
from .weights import weight_of

# A unit's bias is fitted to its log in this many rounds, if each channel has this many values.
BIAS_FIT_ROUNDS, MIN_VALUES_PER_BIAS = 3, 4
# One scheme of each size of step, from fine to coarse.
TYPICAL = [
    WeightScheme(16, by_channel=False),
    *(WeightScheme(bits, "asymmetric", by_channel) for bits in (8, 4) for by_channel in (True, False)),
]


def guess_input_grids(fitter: UnitFitter, units: list[Unit]) -> None:
    """Quantize an input whose quantized form is not logged to its own range, if that reproduces its first reader."""
    for name in (name for name in fitter.float_inputs if not fitter.activations[name].is_quantized):
        readers = [index for index, unit in enumerate(units) if name in unit.region.inputs]
        if not readers or units[readers[0]].is_reproduced:
            continue
        plain = fitter.activations[name]
        for guess in (*own_range_grids(fitter.in_all_samples(name)), plain):
            fitter.activations[name] = guess
            if guess is not plain and fitter.fit(units[readers[0]].region).best.error <= 1:
                for index in readers:
                    units[index] = fitter.fit(units[index].region)
                break


def guess_masked_grids(cpu: Interpreter, fitter: UnitFitter, unit: Unit) -> dict[str, Activation]:
    """Return the grid of attention scores that were quantized together with their mask, if the log shows that.

    One step is then wider than most scores. That ruins the attention, but it is the tool's choice and not a fault.
    """
    sums = [node.output[0] for node in unit.region.nodes if node.op_type == "Add"]
    sums = [name for name in sums if not fitter.activations.get(name, Activation("float32")).is_quantized]
    values = cpu.run(unit.region.nodes, fitter.inputs(unit.region), sums) if sums else {}
    for name, scores in ((name, np.asarray(value)) for name, value in values.items()):
        if scores.dtype == np.float32 and mask_level(scores) > -np.inf:
            least, best = np.inf, None
            for grid in own_range_grids([scores.clip(t.QUANTIZED_MASK)]):
                if least > 1 and (error := _attempt(fitter, unit, _rounding(cpu, name, grid)).error) < least:
                    least, best = error, grid
            if best and least * t.SCHEME_GAIN < unit.best.error:
                return {name: best}
    return {}


def nearest_scheme(fitter: UnitFitter, units: Sequence[Unit]) -> WeightScheme:
    """Return the scheme whose rounding moves the units' outputs about as far as they are from their float replay."""
    voters = [unit for unit in units if unit.weights and unit.errors.get(None, 0) > 1]
    voters = voters[:: len(voters) // t.PRECISION_VOTERS + 1]
    plain = [fitter.attempt(unit.region, unit.weights, None) for unit in voters]
    errors = [attempt.error * _share_beside_gain(fitter, attempt) for attempt in plain]

    def misfit(scheme: WeightScheme) -> float:
        attempts = (fitter.attempt(unit.region, unit.weights, scheme) for unit in voters)
        ratios = [error / fitter.distance(*pair) for error, *pair in zip(errors, plain, attempts, strict=True)]
        return abs(math.log(median_low(ratios)))

    schemes = [scheme for scheme in TYPICAL if scheme.bits > 4 or len(voters) >= t.MIN_UNITS_FOR_4_BITS]
    return min([*fitter.declared, *schemes], key=misfit) if voters else (*fitter.declared, TYPICAL[1])[0]


def has_another_bias(cpu: Interpreter, fitter: UnitFitter, unit: Unit) -> bool:
    """Tell whether the unit's scheme reproduces it with another bias, which rounding does not explain.

    It then rounds nowhere else, and needs no wider floor. A tool that corrects biases brings them nearer to float.
    """
    products = [node for node in unit.region.nodes if weight_of(cpu.graph, node)]
    if len(products) != 1 or len(unit.best.outputs) != 1 or unit.best.scheme is None:
        return False
    ((name, found),), product = unit.best.outputs.items(), products[0]
    plain, logged = fitter.attempt(unit.region, unit.weights, None), fitter.logged(name)
    axis = 1 if product.op_type.startswith("Conv") else logged.ndim - 1
    if plain.error < t.SCHEME_GAIN * fitter.distance(unit.best, plain) or logged.ndim < 2 or not found.is_quantized:
        return False
    others = tuple(other for other in range(logged.ndim) if other != axis)
    if logged.size < MIN_VALUES_PER_BIAS * logged.shape[axis]:
        return False
    offsets, attempt = np.zeros_like(logged.sum(others, np.float32, keepdims=True)), unit.best
    for _ in range(BIAS_FIT_ROUNDS):  # Gauss-Newton, through the layers after the product
        found = attempt.outputs[name]
        moved = _attempt(fitter, unit, _adding(cpu, product, offsets + np.float32(found.scale)))
        here, there = (np.asarray(source.expected[name]).clip(*found.params.real_range) for source in (attempt, moved))
        slope, error = (there - here) / found.scale, found.real(logged) - here
        offsets += (slope * error).sum(others, keepdims=True) / ((slope * slope).sum(others, keepdims=True) + 1)
        attempt = _attempt(fitter, unit, _adding(cpu, product, offsets))
    return attempt.error <= 1 or attempt.error * t.SCHEME_GAIN < fitter.distance(unit.best, plain)


def fits_but_for_bias(fitter: UnitFitter, unit: Unit) -> bool:
    """Tell whether only an offset of each channel and the output's rounding part a convolution from its replay."""
    for name, found in unit.best.outputs.items():
        logged, expected = found.real(fitter.logged(name)), np.asarray(unit.best.expected[name])
        if not (found.is_in_steps and unit.region.has(("Conv",))) or logged[:, :1].size < t.LEAST_VALUES:
            return False
        inner, others = (logged > logged.min()) & (logged < logged.max()), (0, *range(2, logged.ndim))
        error = np.where(inner, logged - expected, 0) / found.scale
        error -= error.sum(others, keepdims=True) / np.maximum(inner.sum(others, keepdims=True), 1)
        if np.square(error, where=inner, out=np.zeros_like(error)).sum() > t.ROUNDED_ENERGY * inner.sum():
            return False
    return True


def shows_its_scheme(fitter: UnitFitter, unit: Unit) -> bool:
    """Tell whether the unit's float outputs hold the rounding errors of its scheme, perhaps beside another error.

    The log is fitted as a sum of the replays with rounded and with float weights. The second must have a small part.
    """
    if not unit.has_float_outputs or unit.best.scheme not in (*fitter.proved, *fitter.declared):
        return False
    if unit.is_reproduced:
        return True
    plain = fitter.attempt(unit.region, unit.weights, None)
    sides = [(plain.expected[name], unit.best.expected[name], fitter.logged(name)) for name in unit.best.outputs]
    rows = np.hstack([np.empty((3, 0)), *(np.array([subsample(np.asarray(x)) for x in side]) for side in sides)])
    rows = rows[:, np.isfinite(rows).all(0)]
    if rows.shape[1] < MIN_SCHEME_VALUES:
        return False
    in_float, in_scheme = np.linalg.lstsq(rows[:2].T, rows[2])[0]
    return bool(abs(in_float) * t.SCHEME_SHOWN < abs(in_scheme))


def _share_beside_gain(fitter: UnitFitter, attempt: Attempt) -> float:
    """Return the share of the attempt's error that no common factor explains. Rounding gives no such factor."""
    name, found = next(iter(attempt.outputs.items()))
    expected = subsample(np.asarray(attempt.expected[name]))
    return math.sqrt(1 - min(correlation(subsample(found.real(fitter.logged(name))) - expected, expected), 0.99) ** 2)


def _attempt(fitter: UnitFitter, unit: Unit, hook: NodeHook) -> Attempt:
    return fitter.attempt(unit.region, unit.weights, unit.best.scheme, hook)


def _rounding(cpu: Interpreter, name: str, grid: Activation) -> NodeHook:
    def run_node(node: NodeProto, arguments: Values) -> dict[str, Value]:
        outputs = cpu.run_node(node, arguments)
        return {name: grid.real(np.asarray(outputs[name]))} if name in outputs else outputs

    return run_node


def _adding(cpu: Interpreter, product: NodeProto, offsets: np.ndarray) -> NodeHook:
    """Return a hook that adds to the product's channels, unless later layers have given the output other axes."""

    def run_node(node: NodeProto, arguments: Values) -> dict[str, Value]:
        outputs = cpu.run_node(node, arguments)
        y = np.asarray(outputs[node.output[0]]) if node is product else None
        fits = (
            y is not None
            and y.ndim == offsets.ndim
            and all(n in (1, m) for n, m in zip(offsets.shape, y.shape, strict=True))
        )
        return {node.output[0]: y + offsets} if y is not None and fits else outputs

    return run_node
