"""The bound for each class of operator: how far from its replay a correct kernel can be."""

import math
from dataclasses import dataclass

from .._core.precision import FLOAT32, Band, Precision
from .._core.thresholds import FAULT_IN_ARITHMETIC, FAULT_IN_FUNCTIONS, SHORT_SUM
from .._core.values import joined
from .._model import op_traits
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


def bound_of(replay: Replay, name: str, precision: Precision, whole_run: bool) -> Bound:
    """Return the bound of one output. Only a single node has a class: merged nodes keep the widest band."""
    region, band, growth = replay.region, precision.band, 1.0
    absolute, node = FLUSHED + precision.absolute, replay.single_node
    if whole_run and region.has(op_traits.ABSOLUTE_ERROR):
        absolute += FLOAT32.ulp  # the CPU's own error there, unless later layers amplify it
    elif node and node.op_type in op_traits.ABSOLUTE_ERROR:
        absolute += precision.ulp / 2
    if precision.name == FLOAT32.name and not whole_run:
        # The roundings of a sum's K steps add up like √K. If its terms are equal, they can all go one way.
        growth = max(math.sqrt(replay.terms / SHORT_SUM) * FLOAT32.ulp / precision.ulp, 1)
        fault = max(FAULT_IN_FUNCTIONS if node else FLOAT32.band.fault, replay.terms / 2)
        if replay.terms > SHORT_SUM and replay.has_equal_products:
            growth, fault = max(replay.terms / 2 / FLOAT32.band.ok * FLOAT32.ulp / precision.ulp, 1), 4 * fault
        elif node and node.op_type in ARITHMETIC:
            fault = FAULT_IN_ARITHMETIC
        band = band.over(growth * FLOAT32.band.fault / fault)
    return Bound(precision, band, growth, absolute, replay.cpu.mask_level(name, joined(replay.expected[name])))
