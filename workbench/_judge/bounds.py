"""The bound for each class of operator: how far from its replay a correct kernel can be."""

import math
from dataclasses import dataclass

import numpy as np

from .._core.precision import FLOAT32, Band, Precision
from .._core.profile import DeviceProfile
from .._core.thresholds import FAULT_IN_ARITHMETIC, FAULT_IN_FUNCTIONS, SHORT_SUM
from .._core.values import joined
from .._ext import loops
from .._model import op_traits
from .noise import as_real
from .replay import Replay

# Hardware may flush subnormal operands and products to zero. All their sums together stay below this.
FLUSHED = FLOAT32.tiny / FLOAT32.ulp
ARITHMETIC = op_traits.EXACT | op_traits.CONTRACTIONS | {"Add", "Sub", "Mul", "Sum"}


@dataclass(frozen=True)
class Bound:
    """An element's floor is `growth` times its noise and one rounding, plus `absolute`. Masks lie below `mask`."""

    precision: Precision
    band: Band
    growth: float
    absolute: float
    mask: float

    def error_and_floor(self, actual: np.ndarray, expected: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return two flat arrays: each element's error, and its floor."""
        a, b = as_real(actual), as_real(expected)
        error, floor = np.empty_like(b), np.empty_like(b)
        limits = self.precision.ulp / 2, self.growth, self.absolute, self.precision.tiny, self.mask
        loops.error_and_floor(a, b, np.require(np.broadcast_to(noise, b.shape), b.dtype, "C"), *limits, error, floor)
        return error, floor


def bound_of(replay: Replay, name: str, precision: Precision, whole_run: bool, profile: DeviceProfile) -> Bound:
    """Return the bound of one output. Only a single node has a class: merged nodes keep the widest band."""
    band, growth, op = precision.band, 1.0, replay.single_node.op_type if replay.single_node else ""
    # In a whole run this is the CPU's own error in the tail of a function, unless later layers amplify it.
    in_run = FLOAT32.ulp * replay.region.has(op_traits.ABSOLUTE_ERROR)
    absolute = in_run if whole_run else precision.ulp / 2 * (op in op_traits.ABSOLUTE_ERROR)
    if precision.name == FLOAT32.name and not whole_run:
        # The roundings of a sum's K steps add up like √K. If its terms are equal, they can all go one way.
        roundings = math.sqrt(replay.terms / SHORT_SUM)
        fault = max(FAULT_IN_FUNCTIONS if op else FLOAT32.band.fault, replay.terms / 2)
        if roundings > 1 and replay.has_equal_products:
            roundings, fault = replay.terms / 2 / FLOAT32.band.ok, 4 * fault
        elif op in ARITHMETIC:
            fault = FAULT_IN_ARITHMETIC
        growth = max(roundings * FLOAT32.ulp / precision.ulp, 1)
        band = band.over(growth * FLOAT32.band.fault / (fault * profile.leeway.get(op, 1)))
    mask = replay.cpu.mask_level(name, joined(replay.expected[name]))
    return Bound(precision, band, growth, FLUSHED + precision.absolute + absolute, mask)
