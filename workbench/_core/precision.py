"""The float formats that a device may compute in, each with the scores that it allows."""

import math
from dataclasses import dataclass, replace

from .errors import WorkbenchError, choices
from .status import Status
from .thresholds import BAND_AT_7_BITS, BAND_AT_10_BITS, BAND_AT_23_BITS, PRINTED_FAULT


@dataclass(frozen=True)
class Band:
    """The two limits on a score: it is `ok` up to the first, a `fault` above the second, and `imprecise` in between."""

    ok: float
    fault: float

    def status(self, ratio: float) -> Status:
        """Return the status of a layer that has this score."""
        return "ok" if ratio <= self.ok else "imprecise" if ratio <= self.fault else "fault"

    def over(self, widening: float) -> "Band":
        """Return the band for a noise floor that is `widening` times wider, because values were printed as text.

        The error that counts as a fault stays the same size, as long as the printed digits can show it.
        """
        fault = max(self.fault / widening, PRINTED_FAULT)
        return Band(min(self.ok, fault / 4), fault)


@dataclass(frozen=True)
class Precision:
    """A float format, with the band of scores that it allows.

    `bits` is the number of fraction bits. `tiny` is the smallest normal number: hardware may flush smaller ones to
    zero.
    """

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


def precision_named(name: object) -> Precision | None:
    """Return the precision that a `precision=` argument names, or None if it is None."""
    if name is not None and str(name) not in PRECISIONS:
        raise WorkbenchError(f"Unknown precision {name!r}. {choices(name, PRECISIONS)}")
    return PRECISIONS.get(str(name))


def printed(relative: float = 0.0, absolute: float = 0.0) -> Precision:
    """Return the precision of float32 values that were printed as text with these largest rounding errors.

    The RMS error of rounded digits is a fifth of the largest. The error that counts as a fault stays the same size.
    """
    if not relative and not absolute:
        return FLOAT32
    bits = min(FLOAT32.bits, round(-math.log2(max(relative / 5, FLOAT32.ulp))))
    return replace(FLOAT32, bits=bits, band=FLOAT32.band.over(2 ** (FLOAT32.bits - bits)), absolute=absolute)
