"""The loss in each channel of a tensor. One figure for a tensor hides small channels beside large ones."""

import math
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from ..._core.thresholds import LEAST_VALUES
from ..._ext import loops

# A Concat's axis, and where its inputs meet along it.
Seams: TypeAlias = tuple[int, np.ndarray]


@dataclass(frozen=True, eq=False)
class Channels:
    """The signal, noise and range of each channel along `axis`. `+` merges samples.

    Each sum is over `values` values. `low` and `high` have one row for before quantization, and one for after.
    """

    axis: int
    seams: np.ndarray
    values: int
    signal: np.ndarray
    noise: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, actual: np.ndarray, expected: np.ndarray, axis: int | None, seams: Seams | None) -> "Channels | None":
        """Measure each channel of `actual` against `expected`, or return None if there is no channel axis.

        Without `axis`, a Concat's axis is used if one of its inputs became all zeros, and else the likeliest axis.
        """

        def along(axis: int) -> "Channels":
            others = tuple(a for a in range(expected.ndim) if a != axis)
            low, high = (np.stack([end(x, others) for x in (expected, actual)]) for end in (np.min, np.max))
            cuts = seams[1] if seams and seams[0] == axis else np.zeros(0, int)
            sums = _energy(expected, axis), _energy(actual - expected, axis)
            return cls(axis, cuts, expected.size // expected.shape[axis], *sums, low, high)

        if axis is None and seams and (found := along(seams[0]))._in_lost_part().any():
            return found
        axis = _likeliest_axis(expected) if axis is None else axis
        return along(axis) if axis is not None and axis < expected.ndim else None

    def __add__(self, other: "Channels") -> "Channels":
        if other.signal.shape != self.signal.shape:  # the axis is a length that varies between samples
            return self
        return replace(
            self,
            values=self.values + other.values,
            signal=self.signal + other.signal,
            noise=self.noise + other.noise,
            low=np.minimum(self.low, other.low),
            high=np.maximum(self.high, other.high),
        )

    @property
    def collapsed(self) -> int:
        """How many channels vary before quantization and not after it."""
        before, after = self.high > self.low
        return int(np.count_nonzero(self._in_lost_part() | (before & ~after & (self.values >= LEAST_VALUES))))

    @property
    def worst(self) -> tuple[int, float]:
        """The index and the SQNR of the worst channel whose values vary, or (-1, NaN) if there is none."""
        varying = ((self.high[0] > self.low[0]) & (self.values >= LEAST_VALUES)) | self._in_lost_part()
        if not varying.any():
            return -1, math.nan
        with np.errstate(all="ignore"):
            sqnr = 10 * np.log10(self.signal / self.noise)
        index = int(np.flatnonzero(varying)[sqnr[varying].argmin()])
        return index, float(sqnr[index])

    def _in_lost_part(self) -> np.ndarray:
        """Return which channels are in a part that varied and is now all zeros.

        A part is one input of a Concat, or else the whole tensor.
        """
        lost = np.zeros(self.signal.size, bool)
        for part in np.split(np.arange(lost.size), self.seams):
            low, high = self.low[:, part], self.high[:, part]
            lost[part] = part.size and high[0].max() > low[0].min() and not (low[1].any() or high[1].any())
        return lost


def _likeliest_axis(x: np.ndarray) -> int | None:
    """Guess the channel axis: the second or the last, whichever has enough values and the more uneven channels."""

    def merit(axis: int) -> tuple[bool, float]:
        energy = _energy(x, axis)
        return x.size >= LEAST_VALUES * x.shape[axis], np.log(energy + energy.max() * 1e-12 + 1e-300).std()

    square = x.ndim > 3 and x.shape[-1] == x.shape[-2]  # an image, channels first
    axes = [a for a in dict.fromkeys([1] if square else [1, x.ndim - 1]) if 0 < a < x.ndim and x.shape[a] > 1]
    return max(axes, key=merit, default=None)


def _energy(x: np.ndarray, axis: int) -> np.ndarray:
    energy = np.zeros(x.shape[axis])
    cube = np.ascontiguousarray(x, np.float32).reshape(math.prod(x.shape[:axis]), x.shape[axis], -1)
    loops.channel_sums(cube, energy, energy.copy())
    return energy
