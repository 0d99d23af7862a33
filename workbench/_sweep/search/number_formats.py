"""Causes that are the same in any operator, and that show in what a failing case needs."""

import numpy as np

from ..._core.values import joined
from ..cases import values
from ..cases.qdq import FULL_RANGE
from ..cases.specimen import DATA
from .trial import CaseTrial

BEYOND_24_BITS = "precision", "it needs an integer beyond 24 bits, which float32 cannot hold"
BEYOND_32_BITS = "precision", "it needs an integer beyond 32 bits"
SATURATING = "saturation", "it needs weights of 8 bits, and not 7, as when sums of two products are clamped to 16 bits"


def format_cause(smallest: CaseTrial) -> tuple[str, str] | None:
    """Return a cause and its clause, if a case that cannot be made simpler still has large integers or weights."""
    if smallest.outcome != "wrong":
        return None
    specimen = smallest.specimen
    if specimen.chosen.get(FULL_RANGE):
        return SATURATING
    if specimen.dtype.removeprefix("u") not in ("int32", "int64"):
        return None
    data = (joined(x) for x in (*specimen.golden.values(), *specimen.cpu.graph.initializers.values()))
    own = (abs(x.astype(np.float64)) for x in data if x.dtype == specimen.dtype)
    is_large = specimen.chosen.get(DATA) in (values.LARGE, values.LIMITS)
    peak = max((x.max(initial=0) for x in own), default=0) * is_large
    return BEYOND_32_BITS if peak > 2**32 else BEYOND_24_BITS if peak > 2**24 else None
