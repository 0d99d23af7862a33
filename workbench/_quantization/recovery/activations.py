"""Tells how a log holds each float tensor: as floats, dequantized, or as the tool's raw integers."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Literal

import ml_dtypes
import numpy as np

from ..._core import thresholds as t
from ..._core.attention_masks import mask_level
from ..._core.grids import ANY_16_BITS, find_grid, fit_scale, fits_format, is_whole
from ..._core.memory_budget import MemoryBudget
from ..._core.values import Values, distinct, is_float, subsample
from ..._logs.encodings import Encoding
from ..._model.quant_params import QuantParams, integer_range

# A dequantized value is this share of a step from the grid of the tool's file at most.
GRID_TOLERANCE = 0.2
# Rounding moves a value by half a step. A tool that rounds inside the layer too adds a little.
ROUNDED_STEPS = 0.75
# A raw tensor's scale is fitted to this many of its values.
FITTED_VALUES = 1 << 15
# Repeated values are dropped after each group of this many samples.
POOLED_SAMPLES = 64

HALVES = (np.float16, ml_dtypes.bfloat16)


@dataclass(frozen=True)
class Activation:
    """One logged tensor. If it is quantized, real = (integer - zero) * scale, and its integers have `dtype`.

    A `raw` tensor's scale and zero point, and a `dequantized` one's zero point, are only guesses until it is `settled`.
    Then a raw tensor's values may still be off by the share `doubt`, if its scale was fitted to an inexact replay.
    An `unrounded` tensor is quantized on the device, and the log has its values from before that.
    A `fused` one lies inside a unit and is not quantized. It has the grid of its own range, to count its errors in.
    """

    form: Literal["float32", "float16", "dequantized", "raw", "unrounded", "fused"]
    scale: float = 1.0
    zero: int = 0
    dtype: np.dtype = np.dtype(np.uint8)  # noqa: RUF009
    settled: bool = False
    doubt: float = 0.0

    @property
    def is_quantized(self) -> bool:
        return self.form in ("dequantized", "raw", "unrounded")

    @property
    def is_in_steps(self) -> bool:
        return self.is_quantized or self.form == "fused"

    @property
    def bits(self) -> int:
        return 8 * self.dtype.itemsize if self.is_in_steps else 16 if self.form == "float16" else 32

    @property
    def type_name(self) -> str:
        """The name of the device's type. Only raw integers show whether they have a sign."""
        return self.dtype.name if self.form == "raw" else f"int{self.bits}" if self.is_quantized else self.form

    @property
    def params(self) -> QuantParams:
        return QuantParams(np.array(self.scale, np.float32), np.array(self.zero, self.dtype))

    def real(self, logged: np.ndarray) -> np.ndarray:
        """Return the real values that the device had."""
        if self.form == "unrounded":
            return self.params.rounded(logged)
        return self.params.dequantize(logged) if self.form == "raw" else logged.astype(np.float32, copy=False)

    def integers(self, logged: np.ndarray) -> np.ndarray:
        """Return the quantized values that the device had."""
        return logged.astype(self.dtype) if self.form == "raw" else self.params.quantize(self.real(logged))


def shown_grid(logged: np.ndarray, golden: np.ndarray, printed: tuple[float, float]) -> Activation | None:
    """Return the form and the scale of a logged tensor that is certainly rounded, where the model's is not."""
    some = subsample(logged)
    if distinct(some).size < min(t.MIN_GRID_LEVELS, max(some.size // 2, t.MIN_RAW_LEVELS)):
        return None
    if is_raw(logged, golden):
        return Activation("raw")
    grid, exact = find_grid(some, printed), subsample(golden)
    if grid and grid.certain and not fits_format(exact, np.float16) and find_grid(exact) is None:
        return Activation("dequantized", grid.scale, dtype=np.dtype(f"uint{grid.bits}"))
    return None


def explaining_grid(logged: np.ndarray, expected: np.ndarray) -> Activation | None:
    """Return the finest 8-bit grid that rounds and cuts `expected` to a tensor whose few values show no grid alone."""
    levels = distinct(subsample(logged))
    if levels.size > 2**8 or not np.isfinite(levels).all() or np.allclose(logged, expected, t.FLOAT32_FIT, 0):
        return None
    low, high = _range([logged])
    if low == high:
        is_small = abs(expected).max() < t.LEAST_STEP
        return Activation("dequantized", 2 * t.LEAST_STEP, 128, settled=True) if is_small else None
    scales = (high - low) / np.arange(255, 0 if levels.size > 1 else 254, -1)  # any one value fits a coarse grid
    codes = np.rint(exact := levels / scales[:, None])
    are_whole = (abs(exact - codes) <= t.FLOAT32_FIT * 2**8).all(1)
    are_distinct = np.diff(codes).all(1)  # one code cannot stand for two values
    for scale in map(float, scales[are_whole & are_distinct]):
        found = Activation("dequantized", scale, min(round(-low / scale), 255))
        found = with_saturated_end(found, [logged], [expected])
        steps = abs(expected.clip(*found.params.real_range) - logged) / scale
        if steps.max() <= ROUNDED_STEPS and np.mean(steps > 1 / 2) <= t.BIASED_SHARE:
            return found
    return None


def may_be_rounded(found: Activation, logged: np.ndarray) -> bool:
    """Tell whether a float tensor may lie on a grid that cannot be seen: in float16, or with too few values."""
    return found.form == "float16" or distinct(subsample(logged)).size < t.MIN_GRID_LEVELS


def is_raw(logged: np.ndarray, golden: np.ndarray) -> bool:
    """Tell whether the log holds integers of at most 16 bits, where the model computes fractions."""
    if not is_whole(logged, ANY_16_BITS):
        return False
    if not is_float(logged.dtype):
        return not np.array_equal(logged, golden)
    some = subsample(logged)
    if any(abs(some).max() > 2 / ml_dtypes.finfo(half).eps and fits_format(some, half) for half in HALVES):
        return False  # large 16-bit floats are whole, and leave gaps that integers do not
    near = np.allclose(some, subsample(golden), rtol=t.RAW_TOLERANCE, atol=1)
    return bool(logged.min() < logged.max()) and not near and not is_whole(golden)


def in_all_samples(samples: Iterable[Values], name: str, budget: MemoryBudget) -> Iterator[np.ndarray]:
    """Yield one tensor of each sample. If the samples lie on disk, each leaves the memory before the next is read."""
    return budget.trimming(np.asarray(sample[name]) for sample in samples)


def classify(
    logged: Iterable[np.ndarray], golden: np.ndarray, printed: tuple[float, float], may_be_raw: bool = True
) -> Activation:
    """Tell the form of one tensor from all its samples."""
    first = next(samples := iter(logged))
    values = first if (second := next(samples, None)) is None else _pooled(chain([first, second], samples))
    if may_be_raw and is_raw(first, golden) and is_whole(values):
        stated = first.dtype if first.dtype.kind in "iu" and first.itemsize <= 2 else None
        return Activation("raw", dtype=stated or _narrowest(values))
    if grid := find_grid(values, printed):
        low, high = (round(float(end) / grid.scale) for end in (min(values.min(), 0), max(values.max(), 0)))
        zero, top = 2 ** (grid.bits - 1), 2**grid.bits - 1
        zero = zero if low < 0 and low + zero >= 0 and high + zero <= top else -low
        return Activation("dequantized", grid.scale, zero, np.dtype(f"uint{grid.bits}"), settled=high - low == top)
    return Activation("float16" if fits_format(subsample(values), np.float16) else "float32")


def _pooled(samples: Iterator[np.ndarray]) -> np.ndarray:
    """Return the ends of each sample and some of its values, until they are too many for any 16-bit format."""
    parts = []
    for x in samples:
        parts.append(np.append([x.min(), x.max()], subsample(x)))
        if len(parts) > POOLED_SAMPLES:
            parts = [distinct(np.concatenate(parts))]
            if parts[0].size > 2**16:
                break
    return np.concatenate(parts)


def with_encoding(found: Activation, encoding: Encoding, logged: np.ndarray) -> Activation | None:
    """Return the tensor with the scale and the zero point of the tool's file, unless its values rule those out."""
    if len(encoding.scale) != 1 or encoding.scale[0] <= 0 or encoding.high - encoding.low >= 2**16:
        return None
    scale, zero = encoding.scale[0], encoding.zero[0]
    bits = 8 if encoding.high - encoding.low < 2**8 else 16
    lowest = -(2 ** (bits - 1)) if encoding.low < 0 else 0
    if found.form == "raw":  # the log may have the other sign than the file
        own = found.dtype if found.dtype.itemsize == bits // 8 else np.dtype(f"{'i' if lowest else 'u'}{bits // 8}")
        return Activation("raw", scale, zero - lowest + integer_range(own)[0], own, settled=True)
    stated = Activation("dequantized", scale, zero - lowest, np.dtype(f"uint{bits}"), settled=True)
    some = subsample(logged).astype(np.float32)
    off_grid = abs(stated.params.rounded(some) - some).max() > GRID_TOLERANCE * scale
    return None if off_grid or not 0 <= stated.zero < 2**bits else stated


def fitted(found: Activation, logged: np.ndarray, expected: np.ndarray) -> Activation:
    """Fit a raw tensor's scale and zero point to its replay. Its range may hold an attention mask, or clamp it."""
    q, y = (x.reshape(-1)[:: x.size // FITTED_VALUES | 1].astype(np.float64) for x in (logged, expected))
    q, y = q[y < np.inf], y[y < np.inf]
    data = y > mask_level(y)
    if not data.all():
        with_masks = _line(found, q, y := y.clip(t.QUANTIZED_MASK))
        if np.mean(abs(with_masks.real(q) - y) > with_masks.scale) < t.MAX_CLIPPED_SHARE:
            return with_masks
    data &= np.isfinite(y)
    inner = data & (q > q.min(initial=np.inf)) & (q < q.max(initial=-np.inf))  # the ends of the range may be clipped
    kept = inner if distinct(q[inner]).size >= t.MIN_RAW_LEVELS else data
    zeros = q[y == 0]  # as after a Relu
    is_zero_shown = zeros.size >= t.LEAST_VALUES and 2 * np.count_nonzero(zeros == np.median(zeros)) > zeros.size
    return _line(found, q[kept], y[kept], int(np.median(zeros)) if is_zero_shown else None)


def _line(found: Activation, q: np.ndarray, y: np.ndarray, known_zero: int | None = None) -> Activation:
    """Return the tensor with the scale and the zero point that take the integers `q` nearest to `y`."""
    low, high = integer_range(found.dtype)
    if not y.size or not (q.std() and y.std()):  # one value: the zero point if that is 0, and else the top of the range
        zero = int(q[0]) if q.size and not y.any() else low if y.sum() >= 0 else high
        return replace(found, scale=float(abs(y).max(initial=0) / abs(q - zero).max(initial=1)) or 1, zero=zero)
    scale, offset = fit_scale(q, y)
    zero = int(np.clip(np.rint(-offset / scale), low, high)) if known_zero is None else known_zero
    if np.corrcoef(q, y)[0, 1] > t.RELATED_COSINE:  # with a whole zero point, the line through it is the better fit
        # The rounding error is in `q`, so `q` is fitted to `y`. The other way gives a scale that is a little too
        # small, and each layer passes that on to the next.
        scale = (y @ y) / abs((q - zero) @ y)
    return replace(found, scale=float(scale), zero=zero)


def with_saturated_end(found: Activation, logged: Iterable[np.ndarray], expected: Iterable[np.ndarray]) -> Activation:
    """Choose the zero point that puts the end of the range where the replay goes beyond the logged values.

    The samples need not reach both ends. Where they reach neither, any zero point that holds them gives the same.
    """
    (low, high), below, above = _range(logged), 0, 0
    for y in expected:
        below += int(np.count_nonzero(y < low - found.scale))
        above += int(np.count_nonzero(y > high + found.scale))
    if below == above == 0:
        return found
    top = integer_range(found.dtype)[1]
    return replace(found, zero=round(-low / found.scale) if below >= above else top - round(high / found.scale))


def own_range_grids(samples: Iterable[np.ndarray]) -> list[Activation]:
    """Return the 8-bit grids that calibrating on these samples would give: asymmetric, and symmetric."""
    low, high = _range(samples)
    if not 0 < high - low < np.inf:
        return []
    peak, step = max(high, -low), (high - low) / 255
    symmetric = [(scale, 128) for scale in (peak / 127, peak / 127.5, 2 ** np.ceil(np.log2(peak / 127)))]
    grids = [(step, round(-low / step)), *symmetric]
    return [Activation("unrounded", float(scale), zero, settled=True) for scale, zero in grids]


def _range(samples: Iterable[np.ndarray]) -> tuple[float, float]:
    """Return the lowest and the highest value of all samples. The range includes zero."""
    low = high = 0.0
    for x in samples:
        low, high = min(float(x.min()), low), max(float(x.max()), high)
    return low, high


def _narrowest(integers: np.ndarray) -> np.dtype:
    types = map(np.dtype, ("u1", "i1", "u2"))
    return next((dtype for dtype in types if is_whole(integers, integer_range(dtype))), np.dtype("i2"))
