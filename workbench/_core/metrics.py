"""Measures how far one tensor is from another, in sums that can be merged over samples."""

import math
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from .._ext import loops
from .values import HALVES, is_exotic


@dataclass(frozen=True)
class Metrics:
    """The sums that describe the difference between two tensors. `+` merges them.

    Pairs that are masked or not finite are counted in `left_out`, and add to no sum. A NaN or Inf on one side alone
    gives the worst value of each figure, so that it never reads as a match.
    """

    size: int = 0
    left_out: int = 0
    differing: int = 0
    max_abs: float = 0.0
    worst_index: int = 0
    abs_error: float = 0.0
    error_energy: float = 0.0
    actual_energy: float = 0.0
    expected_energy: float = 0.0
    dot: float = 0.0
    one_above: int = 0
    one_below: int = 0
    actual_nan: int = 0
    expected_nan: int = 0
    actual_inf: int = 0
    expected_inf: int = 0
    nonfinite_mismatch: int = 0

    def __add__(self, other: "Metrics") -> "Metrics":
        worse = other if other.max_abs > self.max_abs else self
        sums = {name: value + vars(other)[name] for name, value in vars(self).items()}
        sums.update(max_abs=worse.max_abs, worst_index=worse.worst_index)
        return Metrics(**sums)

    def of_actual_alone(self) -> "Metrics":
        """Return the metrics of the actual tensor against itself. They are valid only if nothing was left out."""
        energy = self.actual_energy
        return Metrics(self.size, actual_energy=energy, expected_energy=energy, dot=energy)

    @property
    def largest(self) -> float:
        """The largest error. `max_abs` is that of the finite pairs."""
        return math.inf if self.nonfinite_mismatch else self.max_abs

    @property
    def mean_abs(self) -> float:
        return math.inf if self.nonfinite_mismatch else self.abs_error / max(self.size - self.left_out, 1)

    @property
    def cosine(self) -> float:
        if self.nonfinite_mismatch:
            return -1.0
        norms = math.sqrt(self.actual_energy) * math.sqrt(self.expected_energy)
        return float(np.clip(self.dot / norms, -1, 1)) if norms else float(not self.differing)

    @property
    def expected_rms(self) -> float:
        return math.sqrt(self.expected_energy / max(self.size - self.left_out, 1))

    @property
    def actual_rms(self) -> float:
        return math.sqrt(self.actual_energy / max(self.size - self.left_out, 1))

    @property
    def error_share(self) -> float:
        """The RMS of the error divided by the RMS of the expected values; 0 if those are all zero."""
        return math.sqrt(self.error_energy / self.expected_energy) if self.expected_energy else 0.0

    @property
    def sqnr_db(self) -> float:
        if not self.error_energy and not self.nonfinite_mismatch:
            return math.inf
        if not self.expected_energy or self.nonfinite_mismatch:
            return -math.inf
        return 10 * (math.log10(self.expected_energy) - math.log10(self.error_energy))


def measure(actual: np.ndarray, expected: np.ndarray, zero: float = 0.0, mask: float = -math.inf) -> Metrics:
    """Compare two arrays of one shape and dtype. `zero` is a quantizer's zero point; floats below `mask` are masks."""
    if actual.shape != expected.shape or actual.dtype != expected.dtype:
        raise ValueError(f"cannot measure {actual.dtype}{actual.shape} against {expected.dtype}{expected.shape}")
    if actual.dtype.kind in "OUST":
        unequal = np.ravel(actual != expected).astype(np.float32)  # floats, so that no string is off by one
        return measure(unequal, np.zeros_like(unequal))
    a, b = _numbers(actual), _numbers(expected)
    if a.dtype not in HALVES:
        sums = loops.measure(a, b, zero, mask)
    elif zero:
        sums = loops.measure(a.astype(np.float32), b.astype(np.float32), zero, mask)
    else:
        sums = loops.measure_half(a.view(np.uint16), b.view(np.uint16), a.dtype != np.float16, mask)
    if actual.dtype.kind == "c":  # both parts count as elements, but the index is into the array as given
        sums["worst_index"] //= 2
    return Metrics(size=a.size, **sums)


def _numbers(x: np.ndarray) -> np.ndarray:
    """Return the array flattened, in a type that the compiled loops take."""
    x = x.ravel()
    if not (x.flags.aligned and x.dtype.isnative):
        x = x.astype(x.dtype.newbyteorder("="))
    if x.dtype.kind == "b":
        return x.view(np.uint8)
    if x.dtype.kind == "c":
        return x.view(x.real.dtype)
    if is_exotic(x.dtype) and x.dtype != ml_dtypes.bfloat16:
        return x.astype(np.int8 if "int" in x.dtype.name else np.float32)
    return x
