"""The float formats that a device may compute in, each with the scores that it allows."""

import math
from dataclasses import dataclass, replace

from .status import Status
from .thresholds import BAND_AT_7_BITS, BAND_AT_10_BITS, BAND_AT_23_BITS, PRINTED_FAULT


@dataclass(frozen=True)
class Band:
    """A score is `ok` up to the first figure, a `fault` above the second, and `imprecise` in between."""

    ok: float
    fault: float

    def status(self, ratio: float) -> Status:
        return "ok" if ratio <= self.ok else "imprecise" if ratio <= self.fault else "fault"

    def over(self, widening: float) -> "Band":
        """For a floor that printing has made so many times wider. A fault stays as large, where that can be seen."""
        fault = max(self.fault / widening, PRINTED_FAULT)
        return Band(min(self.ok, fault / 4), fault)


@dataclass(frozen=True)
class Precision:
    """`bits` of fraction, and the smallest normal number: hardware may flush what is below it to zero."""

    name: str
    bits: int
    tiny: float
    band: Band
    absolute: float = 0.0  # the error of a value that was printed with fixed decimals

    def __reduce__(self) -> str | tuple:
        """Keep each standard format one object when it comes back from a worker: they are compared with `is`."""
        return self.name.upper() if PRECISIONS.get(self.name) is self else (Precision, tuple(vars(self).values()))

    @property
    def ulp(self) -> float:
        return 2.0**-self.bits


FLOAT32 = Precision("float32", 23, 2.0**-126, Band(*BAND_AT_23_BITS))
TF32 = Precision("tf32", 10, 2.0**-126, Band(*BAND_AT_10_BITS))
FLOAT16 = Precision("float16", 10, 2.0**-14, Band(*BAND_AT_10_BITS))
BFLOAT16 = Precision("bfloat16", 7, 2.0**-126, Band(*BAND_AT_7_BITS))
PRECISIONS = {precision.name: precision for precision in (FLOAT32, TF32, FLOAT16, BFLOAT16)}


def printed(relative: float = 0.0, absolute: float = 0.0) -> Precision:
    """float32 as text holds it. The RMS error of rounded digits is a fifth of the largest. A fault stays as large."""
    if not relative and not absolute:
        return FLOAT32
    bits = min(FLOAT32.bits, round(-math.log2(max(relative / 5, FLOAT32.ulp))))
    return replace(FLOAT32, bits=bits, band=FLOAT32.band.over(2 ** (FLOAT32.bits - bits)), absolute=absolute)
