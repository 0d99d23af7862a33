"""Recovers the input that a model's first layers must have had, by least squares on their outputs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..._core import thresholds as t
from ..._core.interrupts import is_hurried
from ..._core.values import is_float, joined, shape_of
from ..._judge.checks import Mismatch
from ..._model.quant_params import integer_range
from ..causes.fault_injector import FaultInjector
from .affine import AffineLayers, affine_layers

# Conjugate gradients take this many steps a round. The search ends when a round gains little, after this many rounds,
# or when this share of the error's energy is left.
STEPS, MAX_ROUNDS, SOLVED = 25, 8, 1e-6
# Layers with more values than this are not solved: each step runs them twice.
MAX_VALUES = 1 << 23


@dataclass(frozen=True)
class RecoveredInput:
    """An input on which the layers give the device's outputs.

    It `is_proved` if they have so many more outputs than inputs that a wrong kernel would leave no such input.
    """

    values: np.ndarray
    is_proved: bool


@dataclass(frozen=True)
class _Equations:
    layers: AffineLayers
    actual: np.ndarray

    def missed(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return by how much each output misses the device's, and which count. A clipped one is only a bound."""
        miss = self.actual - self.layers(x, with_offsets=True)
        is_beyond = ((self.actual == self.actual.min()) & (miss > 0)) | (
            (self.actual == self.actual.max()) & (miss < 0)
        )
        counts = ~(is_beyond & self.layers.clips)
        return miss * counts, counts


def recovered_input(readers: Sequence[Mismatch], name: str) -> RecoveredInput | None:
    """Return the input that explains the wrong outputs of these layers, if they are affine and there is one."""
    given, systems = joined(readers[0].replay.inputs[name]), []
    if given.dtype == bool:
        return None
    for reader in readers:
        actual = joined(reader.actual)
        is_solvable = shape_of(reader.actual) == shape_of(reader.expected) and given.size < MAX_VALUES > actual.size
        if not is_solvable or not (layers := affine_layers(FaultInjector(reader), name)):
            return None
        systems.append(_Equations(layers, actual.astype(np.float32)))
    x = given.astype(np.float32)
    error = left = _energy(systems, x)
    for _ in range(MAX_ROUNDS):
        if not left > SOLVED * error or is_hurried():
            break
        before, left = left, _energy(systems, x := _improved(systems, x))
        if not left < t.FIT_GAIN * before:
            break
    counts = [np.count_nonzero(system.missed(x)[1]) for system in systems]
    noise = sum(count * reader.floor.rms(reader.name) ** 2 for count, reader in zip(counts, readers, strict=True))
    spare = 1 - given.size / max(sum(counts), 1)  # the share of a random error that no input explains

    def is_explained(whole: float) -> bool:
        return left < t.PROOF_RESIDUE * whole and left <= max(t.NOISY_PROOF_RESIDUE * whole, noise)

    values = x if is_float(given.dtype) else x.round().clip(*integer_range(given.dtype))
    return RecoveredInput(values, is_explained(spare * error)) if is_explained(error) else None


def _energy(systems: Sequence[_Equations], x: np.ndarray) -> float:
    return sum(_square(system.missed(x)[0]) for system in systems)


def _improved(systems: Sequence[_Equations], x: np.ndarray) -> np.ndarray:
    """Take some steps of conjugate gradients on the normal equations."""
    misses, masks = zip(*(system.missed(x) for system in systems), strict=True)
    direction, last = np.zeros_like(x), np.inf
    for _ in range(STEPS):
        slope = sum(system.layers.transposed(miss) for system, miss in zip(systems, misses, strict=True))
        if not (now := _square(np.asarray(slope))) > 0:
            break
        direction, last = slope + now / last * direction, now
        moves = [system.layers(direction) * mask for system, mask in zip(systems, masks, strict=True)]
        step = now / (sum(map(_square, moves)) or np.inf)
        x, misses = x + step * direction, tuple(miss - step * move for miss, move in zip(misses, moves, strict=True))
    return x


def _square(x: np.ndarray) -> float:
    return float(np.einsum("i,i", x.ravel(), x.ravel(), dtype=np.float64))
