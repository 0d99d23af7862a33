"""Finds a unit that is off by a factor. Rounding gives no such error, so it counts however wide the unit's floor is."""

from collections.abc import Iterator

import numpy as np

from ..._core import thresholds as t
from ..._logs.log import Concern
from .fit import QuantizationFit
from .units import Unit

SLOPED = ("LeakyRelu", "PRelu")


def wrong_factors(fit: QuantizationFit, unit: Unit) -> Iterator[Concern]:
    """Yield a fault if the output has a factor or, as with another slope of a LeakyRelu, its negative values have."""
    for name, found in unit.best.outputs.items() if unit.weights or unit.region.has(SLOPED) else ():
        logged, expected = found.real(fit.fitter.logged(name)), np.asarray(unit.best.expected[name])
        inner = (logged > logged.min()) & (logged < logged.max()) & (expected > t.MASK) & (expected < np.inf)
        axis, negative = 1 if unit.region.has(("Conv", "ConvTranspose")) else -1, inner & (expected < 0)
        factor = _factor(logged[inner], expected[inner])
        if logged.ndim > 1 and fit.scheme.bits >= 8:  # fewer bits round the small weights of all channels to zero
            factor = factor or _factor_of_channels(*(np.moveaxis(x, axis, 0) for x in (logged, expected, inner)))
        if unit.weights and factor:
            yield _of_factor(fit, unit, name, factor)
        elif unit.region.has(SLOPED) and (factor := _factor(logged[negative], expected[negative])):
            text = f"The negative values of {name!r} are {factor:.3g} times the CPU's, as with another slope."
            yield Concern(text, "fault", unit.region.names, "attribute")


def _factor_of_channels(logged: np.ndarray, expected: np.ndarray, where: np.ndarray) -> float:
    """Return the factor that all channels agree on, or 0. Each has its own rounded weights, and may keep its bias."""
    where = where.reshape(len(where), -1)
    counts = np.maximum(where.sum(1, keepdims=True), 1)
    ours, theirs = (np.where(where, x.reshape(where.shape), 0) for x in (logged, expected))
    theirs = np.where(where, theirs - theirs.sum(1, keepdims=True) / counts, 0)
    energies = np.einsum("ij,ij->i", theirs, theirs)
    if np.count_nonzero(used := (counts[:, 0] >= t.LEAST_VALUES) & (energies > 0)) < t.MIN_RAW_LEVELS:
        return 0.0
    factors = np.einsum("ij,ij->i", ours, theirs)[used] / energies[used]
    factor = float(np.average(factors, weights=energies[used]))
    error = float(np.linalg.norm((factors - factor) * energies[used]) / energies[used].sum())
    return factor if abs(factor - 1) > max(t.LEAST_FACTOR, t.CORRELATION_SIGMAS * error) else 0.0


def _factor(logged: np.ndarray, expected: np.ndarray) -> float:
    """Return the factor that explains most of the error, or 0 if there is none."""
    if logged.size < t.LEAST_VALUES or not expected.any():
        return 0.0
    factor, error = float(logged @ expected / (expected @ expected)), logged - expected
    left = logged - np.float32(factor) * expected
    return factor if abs(factor - 1) > t.LEAST_FACTOR and 2 * (left @ left) < error @ error else 0.0


def _of_factor(fit: QuantizationFit, unit: Unit, name: str, factor: float) -> Concern:
    """Equalization passes a factor on to the layers that read a tensor, so all that come before may have it."""
    names = list(unit.region.names)
    for own in reversed(fit.equalized):
        if any(node.name in names for node in own.group.readers):
            names += [node.name for node in own.group.writers if node.name not in names]
    text = f"{name!r} is {factor:.3g} times the CPU's value on the same inputs."
    if len(names) > len(unit.region.names):
        text += " These layers were equalized, so any of them may have brought that factor."
    return Concern(text, "fault", tuple(names), "scale")
