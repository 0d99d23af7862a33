"""The error of one output against the original's, and the rules by which it is ruined."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from .._core import thresholds as t
from .._core.attention_masks import mask_level
from .._core.metrics import Metrics, measure
from .._core.values import is_classes, is_float
from .parts import Part

Summed = TypeVar("Summed", bound=Any)


def summed(first: Mapping[str, Summed], second: Mapping[str, Summed]) -> dict[str, Summed]:
    """Return the entries of both mappings, with those of one name added up."""
    return {**first, **{name: first[name] + value if name in first else value for name, value in second.items()}}


@dataclass(frozen=True)
class PartError:
    """The error of one part of an output. `total` is the sum of the original's values. `+` merges samples."""

    metrics: Metrics
    total: float
    is_score: bool

    def __add__(self, other: "PartError") -> "PartError":
        return PartError(self.metrics + other.metrics, self.total + other.total, self.is_score)

    @property
    def allowed_error(self) -> float:
        """The largest energy of the error at which the part is still usable."""
        count, energy = self.metrics.size - self.metrics.left_out, self.metrics.expected_energy
        if count < t.FEW_VALUES:
            return energy / 10 ** (t.USABLE_SPREAD_DB / 10)
        spread = max(energy - self.total * (self.total / count), t.LEAST_SPREAD * energy)
        least_db = t.USABLE_SCORES_DB if self.is_score else t.USABLE_DB
        return min(energy / 10 ** (least_db / 10), spread / 10 ** (t.USABLE_SPREAD_DB / 10))

    @property
    def margin_db(self) -> float:
        """How far the part is above the limit of what is usable. It is negative if the part is ruined."""
        error, allowed, largest = self.metrics.error_energy, self.allowed_error, self.metrics.max_abs
        if self.metrics.nonfinite_mismatch or error == math.inf:
            return -math.inf
        if not error:
            return math.inf
        margin = 10 * (math.log10(allowed) - math.log10(error)) if allowed else -math.inf
        if self.is_score or not allowed:
            return max(margin, 20 * math.log10(t.HARMLESS_SCORE_ERROR / largest))
        return margin


@dataclass(frozen=True)
class OutputError:
    """The error of one output. `+` merges samples.

    Of `choices` classes or labels, `changed` are not the original's. `telling` leaves out those that are the background
    label on both sides. `sizes` counts the original's values and the shipped ones, where their number depends on data.
    """

    metrics: Metrics = field(default_factory=Metrics)
    parts: Mapping[str, PartError] = field(default_factory=dict)
    choices: int = 0
    telling: int = 0
    changed: int = 0
    sizes: tuple[int, int] = (0, 0)
    other_shape: str = ""

    def __add__(self, other: "OutputError") -> "OutputError":
        return OutputError(
            self.metrics + other.metrics,
            summed(self.parts, other.parts),
            self.choices + other.choices,
            self.telling + other.telling,
            self.changed + other.changed,
            (self.sizes[0] + other.sizes[0], self.sizes[1] + other.sizes[1]),
            self.other_shape or other.other_shape,
        )

    @property
    def top1(self) -> float:
        return 1 - self.changed / self.choices if self.choices else math.nan

    @property
    def sqnr_db(self) -> float:
        if self.other_shape:
            return -math.inf
        return self.metrics.sqnr_db if self.metrics.size or self.sizes[0] == self.sizes[1] else math.nan

    @property
    def margin_db(self) -> float:
        """How far the weakest part is above the limit of what is usable."""
        return min((part.margin_db for part in self.parts.values()), default=math.inf)

    @property
    def weakest_part_db(self) -> float:
        return min((part.metrics.sqnr_db for part in self.parts.values()), default=math.nan)

    @property
    def problem(self) -> str:
        """The words that say how the output is ruined, to follow its name; "" if it is usable."""
        if self.other_shape:
            return self.other_shape
        if any(part.metrics.nonfinite_mismatch for part in self.parts.values()):
            has_more = self.metrics.actual_nan + self.metrics.actual_inf
            return "holds NaN or Inf" if has_more else "has numbers where the original has NaN or Inf"
        if max(self.sizes) > 2 * min(self.sizes) and max(self.sizes) - min(self.sizes) >= t.LEAST_CHANGED:
            return f"has {self.sizes[1]:,} values in place of {self.sizes[0]:,}"
        if self.margin_db < 0:
            label = "" if self.parts[""].margin_db < 0 else min(self.parts, key=lambda at: self.parts[at].margin_db)
            sqnr_db = self.parts[label].metrics.sqnr_db
            said = f"has an SQNR of {sqnr_db:.1f} dB" + (f" in {label}" if label else "")
            return said if sqnr_db < t.USABLE_DB else f"{said}, but its error is as large as the spread of its values"
        if self.changed >= t.LEAST_CHANGED and 2 * self.changed > self.telling:
            return f"gives another class or label in {self.changed:,} of {self.telling:,} cases"
        return ""


def output_error(
    name: str, actual: np.ndarray, expected: np.ndarray, parts: Sequence[Part], is_selected: bool = False
) -> OutputError:
    """Measure one sample's output. With `is_selected`, near ties may change the order and the number of its items."""
    sizes = (expected.size, actual.size) if is_selected else (0, 0)
    if actual.shape != expected.shape:
        shapes = f"has the shape {list(actual.shape)} in place of {list(expected.shape)}"
        return OutputError(sizes=sizes, other_shape="" if is_selected else shapes)
    if not expected.size:
        return OutputError()
    if not is_float(expected.dtype) and expected.dtype.kind != "c" and _holds_labels(expected):
        return _of_labels(actual, expected, is_selected)
    actual, expected = _as_numbers(actual), _as_numbers(expected)
    actual, mask = actual.astype(expected.dtype, copy=False), mask_level(expected)
    metrics, choices, changed = measure(actual, expected, 0, mask), 0, 0
    if is_selected and expected.ndim:
        axis = int(np.argmax(expected.shape))
        actual, expected = np.sort(actual, axis), np.sort(expected, axis)
    elif is_classes(expected) or (expected.ndim == 3 and "logits" in name.lower()):
        width = max(expected.shape[1:]) if is_classes(expected) else expected.shape[-1]
        ours, theirs = actual.reshape(-1, width), expected.reshape(-1, width)
        chosen = np.take_along_axis(theirs, ours.argmax(1, keepdims=True), 1)[:, 0]
        choices, changed = len(theirs), int(np.count_nonzero(chosen < theirs.max(1)))
    errors = {part.label: _of_part(actual, expected, part, mask) for part in parts}
    return OutputError(metrics, errors, choices, choices, changed, sizes)


def _holds_labels(x: np.ndarray) -> bool:
    """Tell whether integers name things. Those of 8 and 16 bits are measurements, such as pixels."""
    return x.dtype.kind in "bO" or x.itemsize > 2


def _as_numbers(x: np.ndarray) -> np.ndarray:
    x = np.abs(x) if x.dtype.kind == "c" else x
    return x.astype(np.float64 if x.itemsize > 4 else np.float32, copy=False)


def _of_part(actual: np.ndarray, expected: np.ndarray, part: Part, mask: float) -> PartError:
    if part.where is not None:
        actual, expected = actual[part.where], expected[part.where]
    metrics = measure(actual, expected, 0, mask)
    counted = np.isfinite(expected) & (expected >= mask) if metrics.left_out else True
    return PartError(metrics, float(expected.sum(dtype=np.float64, where=counted)), part.is_score)


def _of_labels(actual: np.ndarray, expected: np.ndarray, is_selected: bool) -> OutputError:
    changed = ~np.isin(expected, actual) if is_selected else actual != expected
    labels, counts = np.unique(expected, return_counts=True)
    has_background = labels.size > 1 and 2 * counts.max() > expected.size
    telling = np.count_nonzero(changed | (expected != labels[counts.argmax()])) if has_background else expected.size
    metrics = measure(actual.astype(expected.dtype), expected)
    return OutputError(metrics, {}, expected.size, int(telling), int(np.count_nonzero(changed)))
