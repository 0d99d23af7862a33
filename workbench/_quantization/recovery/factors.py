"""Finds a unit that is off by a factor. Rounding gives no such error, so it counts however wide the unit's floor is."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..._core import thresholds as t
from ..._logs.log import Concern
from .fit import QuantizationFit
from .units import Unit

SLOPED = ("LeakyRelu", "PRelu")


class Lines(NamedTuple):
    """For each `used` channel, the line that gives its logged values from their replay, and the energy that varies."""

    slopes: np.ndarray
    offsets: np.ndarray
    energies: np.ndarray
    used: np.ndarray


def wrong_factors(fit: QuantizationFit, unit: Unit) -> Iterator[Concern]:
    """Yield a fault if the output has a factor or, as with another slope of a LeakyRelu, its negative values have."""
    for name in unit.best.outputs if unit.weights or unit.region.has(SLOPED) else ():
        logged, expected, inner = _values(fit, unit, name)
        negative, factor = inner & (expected < 0), _factor(logged[inner], expected[inner])
        if logged.ndim > 1 and fit.scheme.bits >= 8:  # fewer bits round the small weights of all channels to zero
            factor = factor or _common_slope(_lines(unit, logged, expected, inner))
        if unit.weights and factor and _is_typical(factor, logged[inner], expected[inner]):
            yield _of_factor(fit, unit, name, factor)
        elif unit.region.has(SLOPED) and (factor := _factor(logged[negative], expected[negative])):
            text = f"The negative values of {name!r} are {factor:.3g} times the CPU's, as with another slope."
            yield Concern(text, "fault", unit.region.names, "attribute")


def _values(fit: QuantizationFit, unit: Unit, name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return an output as it was logged, its replay, and where no range or Relu has cut it off."""
    logged, expected = unit.best.outputs[name].real(fit.fitter.logged(name)), np.asarray(unit.best.expected[name])
    inner = (logged > logged.min()) & (logged < logged.max()) & (expected > t.MASK) & (expected < np.inf)
    return logged, expected, inner


def _factor(logged: np.ndarray, expected: np.ndarray) -> float:
    """Return the factor that explains most of the error, or 0 if there is none."""
    if logged.size < t.LEAST_VALUES or not expected.any():
        return 0.0
    factor, error = float(logged @ expected / (expected @ expected)), logged - expected
    left = logged - np.float32(factor) * expected
    return factor if abs(factor - 1) > t.LEAST_FACTOR and 2 * (left @ left) < error @ error else 0.0


def _lines(unit: Unit, logged: np.ndarray, expected: np.ndarray, where: np.ndarray) -> Lines:
    axis = 1 if unit.region.has(("Conv", "ConvTranspose")) else -1
    y, x, where = (np.moveaxis(a, axis, 0).reshape(a.shape[axis], -1) for a in (logged, expected, where))
    counts = where.sum(1)
    y, x = np.where(where, y, 0), np.where(where, x, 0)
    mean_y, mean_x = (a.sum(1) / np.maximum(counts, 1) for a in (y, x))
    x = np.where(where, x - mean_x[:, None], 0)
    energies = np.einsum("ij,ij->i", x, x)
    used = (counts >= t.LEAST_VALUES) & (energies > 0)
    slopes = np.einsum("ij,ij->i", y, x)[used] / energies[used]
    return Lines(slopes, mean_y[used] - slopes * mean_x[used], energies[used], used)


def _common_slope(lines: Lines) -> float:
    """Return the factor that all channels agree on, or 0. Each has its own rounded weights, and may keep its bias."""
    if lines.slopes.size < t.MIN_RAW_LEVELS:
        return 0.0
    factor = float(np.average(lines.slopes, weights=lines.energies))
    error = float(np.linalg.norm((lines.slopes - factor) * lines.energies) / lines.energies.sum())
    return factor if abs(factor - 1) > max(t.LEAST_FACTOR, t.CORRELATION_SIGMAS * error) else 0.0


def _is_typical(factor: float, logged: np.ndarray, expected: np.ndarray) -> bool:
    """Tell whether most large values have the factor. An input that is cut off at its range changes only a few."""
    large = abs(expected) > np.median(abs(expected))
    return bool(large.any() and (np.median(logged[large] / expected[large]) - 1) / (factor - 1) > 1 / 2)


def _of_factor(fit: QuantizationFit, unit: Unit, name: str, factor: float) -> Concern:
    names = _sources(fit, unit, factor)
    text = f"{name!r} is {factor:.3g} times the CPU's value on the same inputs."
    if names != unit.region.names:
        text += " Equalization passes a factor on to the next layers, so any of these layers may have brought it."
    return Concern(text, "fault", names, "scale")


def _sources(fit: QuantizationFit, unit: Unit, factor: float) -> tuple[str, ...]:
    """Return the layers that may have brought the factor, in the model's order.

    Equalization hides it in the gains of earlier layers. Their biases tell where it starts: from there on, each product
    has the factor and its bias has not. Two layers remain, since a factor in a product and in its bias gives the same
    values as one in the weights of the next product.
    """
    units = {name: own for own in fit.units for name in own.region.names}
    names, pending = set(unit.region.names), [unit]
    while pending:
        if _bias_lacks(fit, reader := pending.pop(), factor) is False:
            continue
        groups = (own.group for own in fit.equalized if any(units.get(n.name) is reader for n in own.group.readers))
        writers = [node.name for group in groups for node in group.writers if node.name not in names]
        if writers and all(name in units and _bias_lacks(fit, units[name], factor) for name in writers):
            names, pending = set(), []  # it starts before the layers that were met so far
        names.update(writers)
        pending += [units[name] for name in writers if name in units]
    return tuple(node.name for node in fit.cpu.graph.nodes if node.name in names)


def _bias_lacks(fit: QuantizationFit, unit: Unit, factor: float) -> bool | None:
    """Tell whether the unit's product has the factor, and its bias has not. Return None if the log cannot tell."""
    products = [node for node in unit.region.nodes if node.op_type in ("Conv", "Gemm")]
    if len(products) != 1 or len(unit.best.outputs) != 1 or not any(biases := products[0].input[2:]):
        return None
    logged, expected, inner = _values(fit, unit, *unit.best.outputs)
    lines, bias = _lines(unit, logged, expected, inner & (expected > 0)), np.ravel(fit.cpu.constant(biases[0]))
    if bias.size != lines.used.size or lines.slopes.size < t.MIN_RAW_LEVELS or not (bias := bias[lines.used]).any():
        return None
    change = float(lines.offsets @ bias / (bias @ bias))
    error = float(np.std(lines.offsets - change * bias) / np.linalg.norm(bias))
    lacks, has = (abs(change - guess) <= t.CORRELATION_SIGMAS * error for guess in (1 / factor - 1, 0))
    return lacks if lacks != has else None
