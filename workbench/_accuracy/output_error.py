"""The error of one output against the original's, and the rules by which it is ruined."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from .._core import thresholds as t
from .._core.attention_masks import mask_level
from .._core.metrics import Metrics, measure
from .answers import Answers, of_detections, of_labels
from .choices import Choices
from .parts import Part
from .variation import Variation

Summed = TypeVar("Summed", bound=Any)
CLASSES, CHANNELS, LABELS, DETECTIONS = "classes", "channels", "labels", "detections"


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
    def count(self) -> int:
        return self.metrics.size - self.metrics.left_out

    @property
    def spread(self) -> float:
        """The energy of the original's values about their mean. A single value has its own."""
        energy = self.metrics.expected_energy
        return (
            energy if self.count < 2 else max(energy - self.total * (self.total / self.count), t.LEAST_SPREAD * energy)
        )

    @property
    def is_quiet(self) -> bool:
        """Whether the error is too small to change a clear answer."""
        if self.is_score:
            return self.metrics.max_abs <= t.QUIET_SCORE_ERROR
        return self.metrics.error_energy <= self.spread / 10 ** (t.QUIET_DB / 10)

    @property
    def allowed_error(self) -> float:
        """The largest energy of the error at which the part is still usable."""
        energy = self.metrics.expected_energy
        if self.count < t.FEW_VALUES:
            return energy / 10 ** (t.USABLE_SPREAD_DB / 10)
        least_db = t.USABLE_SCORES_DB if self.is_score else t.USABLE_DB
        return min(energy / 10 ** (least_db / 10), self.spread / 10 ** (t.USABLE_SPREAD_DB / 10))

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

    `answers` are by kind: CLASSES, LABELS, DETECTIONS, or CHANNELS for those that may be no classes at all. `rows`
    counts the batch items of an output that has no answers, and `ruined_rows` those that are ruined on their own.
    `sizes` counts the original's values and the shipped ones, where their number depends on data.
    """

    metrics: Metrics = field(default_factory=Metrics)
    parts: Mapping[str, PartError] = field(default_factory=dict)
    answers: Mapping[str, Answers] = field(default_factory=dict)
    original: Variation = field(default_factory=Variation)
    shipped: Variation = field(default_factory=Variation)
    rows: int = 0
    ruined_rows: int = 0
    sizes: tuple[int, int] = (0, 0)
    other_shape: str = ""

    def __add__(self, other: "OutputError") -> "OutputError":
        return OutputError(
            self.metrics + other.metrics,
            summed(self.parts, other.parts),
            summed(self.answers, other.answers),
            self.original + other.original,
            self.shipped + other.shipped,
            self.rows + other.rows,
            self.ruined_rows + other.ruined_rows,
            (self.sizes[0] + other.sizes[0], self.sizes[1] + other.sizes[1]),
            self.other_shape or other.other_shape,
        )

    @property
    def top1(self) -> float:
        """The share of classes or labels that are the original's."""
        found = self.answers.get(CLASSES) or self.answers.get(LABELS)
        return 1 - found.changed / found.count if found and found.count else math.nan

    @property
    def changed(self) -> int:
        """The number of answers that changed and of rows that are ruined."""
        return self.ruined_rows + sum(found.changed for kind, found in self.answers.items() if kind != CHANNELS)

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
        changes = [found.problem or found.mostly_changed * (kind != CHANNELS) for kind, found in self.answers.items()]
        if any(changes):
            return next(filter(None, changes))
        limit = t.MOST_CHANGED if self.metrics.size >= t.FEW_VALUES * self.rows else 0.5  # few may be small by chance
        if self.ruined_rows >= t.LEAST_CHANGED and self.ruined_rows > limit * self.rows:
            return f"is ruined for {self.ruined_rows:,} of {self.rows:,} inputs"
        if variation := self._lost_variation:
            if not self.shipped.variance > t.EQUAL_SAMPLES * self.original.variance:
                return "is the same for every input"
            return "has an error as large as its differences between inputs" * (variation > t.VARIED_SAMPLES)
        return ""

    def doubt(self, hides_error: bool) -> str:
        """Return the words that say why an output with no `problem` is not known to be usable; "" if it is.

        With `hides_error`, its labels are chosen from scores whose error may be large.
        """
        is_quiet = all(part.is_quiet for part in self.parts.values()) and not (hides_error and LABELS in self.answers)
        for kind, found in self.answers.items():
            changed, clear = found.clear
            is_steady = is_quiet and not changed and not (kind == CLASSES and 2 * found.changed > found.count)
            if kind != CHANNELS and not found.are_enough and not is_steady:
                return f"changes {changed:,} of {clear:,} clear {found.noun}s, and these are too few to tell"
        if not is_quiet and not self.answers and self.parts[""].count < t.FEW_VALUES:
            return "has too few values to tell"
        if self.ruined_rows > t.MOST_CHANGED * self.rows and self.metrics.size >= t.FEW_VALUES * self.rows:
            return f"is ruined for {self.ruined_rows:,} of {self.rows:,} inputs, and these are too few to tell"
        return "differs less between these inputs than its error" if self._lost_variation else ""

    @property
    def _lost_variation(self) -> float:
        """The share of the energy that varies between samples, if the error is about as large as that; else 0."""
        whole = self.parts.get("")
        if not whole or whole.is_score or self.original.pairs < t.FEW_VALUES or not whole.metrics.expected_energy:
            return 0.0
        varying = self.original.variance * whole.count
        share = varying / whole.metrics.expected_energy
        is_lost = whole.metrics.error_energy > varying / 10 ** (t.USABLE_SPREAD_DB / 10)
        return share if is_lost and share > t.EQUAL_SAMPLES else 0.0


def output_error(
    actual: np.ndarray, expected: np.ndarray, parts: Sequence[Part], is_selected: bool = False
) -> OutputError:
    """Measure one sample's output and parts. With `is_selected`, near ties may change its items' order and number."""
    sizes = (expected.size, actual.size) if is_selected else (0, 0)
    if actual.shape != expected.shape:
        shapes = f"has the shape {list(actual.shape)} in place of {list(expected.shape)}"
        return OutputError(sizes=sizes, other_shape="" if is_selected else shapes)
    if not expected.size:
        return OutputError()
    if holds_labels(expected):
        answers = {LABELS: of_labels(actual, expected, is_selected)} if parts else {}
        return OutputError(measure(actual.astype(expected.dtype), expected), answers=answers)
    actual, expected = _as_numbers(actual, expected)
    metrics = measure(actual, expected, 0, mask := mask_level(expected))
    if is_selected and expected.ndim:
        axis = int(np.argmax(expected.shape))
        actual, expected = np.sort(actual, axis), np.sort(expected, axis)
    whole = None if is_selected else metrics
    return OutputError(
        metrics, {part.label: _of_part(actual, expected, part, mask, whole) for part in parts}, sizes=sizes
    )


def with_answers(
    error: OutputError,
    actual: np.ndarray,
    expected: np.ndarray,
    parts: Sequence[Part],
    choices: Mapping[str, Choices],
    batch: int,
) -> OutputError:
    """Add what the numbers of one sample's output mean. `choices` is by kind, and `batch` is that of the inputs."""
    if not error.parts or any(error.sizes):
        return error
    actual, expected = _as_numbers(actual, expected)
    answers = {kind: found.answers for kind, found in choices.items()}
    for part in (part for part in parts if part.is_score):
        where = ... if part.where is None else part.where
        answers = summed(answers, {DETECTIONS: of_detections(actual[where], expected[where])})
    if error.metrics.left_out or parts[0].where is not None:
        counted = np.isfinite(expected) & (expected >= mask_level(expected))
        counted &= True if parts[0].where is None else parts[0].where
        actual, expected = np.where(counted, actual, 0), np.where(counted, expected, 0)
    actual, expected = (x if x.ndim and len(x) == batch else x[None] for x in (actual, expected))
    error = replace(error, answers=answers, original=Variation.of(expected), shipped=Variation.of(actual))
    if answers.keys() - {CHANNELS}:
        return error
    with np.errstate(all="ignore"):
        signal, noise = (
            np.square(x.reshape(len(x), -1), dtype=np.float64).sum(1) for x in (expected, actual - expected)
        )
    least_db = t.USABLE_DB if expected[0].size >= t.FEW_VALUES else t.USABLE_SPREAD_DB
    is_ruined = (signal > 0) & ~(noise <= signal / 10 ** (least_db / 10))
    return replace(error, rows=len(signal), ruined_rows=int(np.count_nonzero(is_ruined)))


def holds_labels(x: np.ndarray) -> bool:
    """Tell whether values name things. Integers of 8 and 16 bits are measurements, such as pixels."""
    return x.dtype.kind in "bO" or (x.dtype.kind in "iu" and x.itemsize > 2)


def _as_numbers(actual: np.ndarray, expected: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    actual, expected = (np.abs(x) if x.dtype.kind == "c" else x for x in (actual, expected))
    dtype = np.float64 if expected.itemsize > 4 else np.float32
    return actual.astype(dtype, copy=False), expected.astype(dtype, copy=False)


def _of_part(actual: np.ndarray, expected: np.ndarray, part: Part, mask: float, whole: Metrics | None) -> PartError:
    if part.where is not None:
        actual, expected = actual[part.where], expected[part.where]
    metrics = whole if whole and part.where is None else measure(actual, expected, 0, mask)
    counted = np.isfinite(expected) & (expected >= mask) if metrics.left_out else True
    return PartError(metrics, float(expected.sum(dtype=np.float64, where=counted)), part.is_score)
