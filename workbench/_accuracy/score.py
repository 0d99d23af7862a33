"""Measures one sample's shipped outputs against the original's."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from .._core.values import Values, is_float, joined
from .choices import Choices, choices_of
from .original import Original, Truth
from .output_error import CHANNELS, CLASSES, OutputError, holds_labels, with_answers
from .own_metric import Metric, measure_both


@dataclass(frozen=True, eq=False)
class Classes:
    """The classes that both models choose in the main `output`, as [batch, positions]. `used` leaves out padding.

    `choices` and `scores` are there if the output has scores. The scores are kept only for one answer for each item.
    """

    output: str
    original: np.ndarray
    shipped: np.ndarray
    used: np.ndarray
    choices: Choices | None = None
    scores: tuple[np.ndarray, np.ndarray] | None = None


@dataclass(frozen=True, eq=False)
class SampleScore:
    """One sample's errors by output. `own` has each number of the user's metric, for the original and as shipped."""

    index: int
    errors: Mapping[str, OutputError]
    classes: Classes | None
    own: Mapping[str, tuple[float, float]]

    @property
    def weakest(self) -> OutputError:
        """The error of the output with the lowest SQNR. State counts only if there is no other output."""
        measured = [error for error in self.errors.values() if not math.isnan(error.sqnr_db)]
        answers = [error for error in measured if error.parts or error.answers or error.other_shape]
        return min(answers or measured, key=lambda error: error.sqnr_db, default=OutputError())


@dataclass(frozen=True)
class Scorer:
    """Scores samples of one model. With `has_labels`, its first output gives classes if no other is known to."""

    original: Original
    metric: Metric | None = None
    has_labels: bool = False

    def score(self, index: int, feed: Values, outputs: Values, truth: Truth) -> SampleScore:
        """Measure the `outputs` that the truth has too."""
        original, pairs = self.original, self.original.real_pairs(outputs, truth)
        errors, found = original.errors(outputs, truth), list[Classes]()
        first = joined(next(iter(feed.values()), []))
        batch = len(first) if first.ndim > 1 else 1
        for name, (actual, expected) in pairs.items():
            parts, head, choices = truth.parts[name], original.heads[name], None
            if not parts or actual.shape != expected.shape or not expected.size or any(errors[name].sizes):
                continue
            if holds_labels(expected) and name in original.chosen:
                found.append(_of_labels(name, actual, expected, batch))
            if head and errors[name].parts:
                choices = choices_of(actual, expected, head, parts[0].where, original.tokens(name, feed))
            if head and choices and (self.has_labels or not head.may_be_signal):
                found.append(_of_choices(name, choices, actual, expected))
            kind = CHANNELS if head and head.may_be_signal and not self.has_labels else CLASSES
            errors[name] = with_answers(
                errors[name], actual, expected, parts, {kind: choices} if choices else {}, batch
            )
        found.sort(key=lambda classes: classes.choices is None)
        if self.has_labels and not found:
            same = (name for name, (a, b) in pairs.items() if truth.parts[name] and a.shape == b.shape and a.size)
            found += [_assumed(name, *pairs[name], truth.parts[name][0].is_score, batch) for name in same][:1]
        wanted, given = ({name: values[name] for name in pairs} for values in (truth.outputs, outputs))
        own = measure_both(self.metric, wanted, given, index) if self.metric and pairs else {}
        return SampleScore(index, errors, found[0] if found else None, own)


def _of_labels(name: str, actual: np.ndarray, expected: np.ndarray, batch: int) -> Classes:
    shape = (batch if expected.shape[:1] == (batch,) else 1, -1)
    return Classes(name, expected.reshape(shape), actual.reshape(shape), np.ones(expected.shape, bool).reshape(shape))


def _of_choices(name: str, choices: Choices, actual: np.ndarray, expected: np.ndarray) -> Classes:
    shape = (len(choices.used), choices.width)
    scores = (expected.reshape(shape).copy(), actual.reshape(shape).copy()) if choices.used.shape[1] == 1 else None
    return Classes(name, choices.original, choices.shipped, choices.used, choices, scores)


def _assumed(name: str, actual: np.ndarray, expected: np.ndarray, is_score: bool, batch: int) -> Classes:
    """Return the classes of an output that the graph does not show to have any. One score stands for two classes."""
    if is_float(expected.dtype):
        rows = [x.reshape(batch if x.shape[:1] == (batch,) else 1, -1) for x in (actual, expected)]
        actual, expected = (x.argmax(1) if x.shape[1] > 1 else (x > 0.5 * is_score).astype(int) for x in rows)
    return _of_labels(name, actual, expected, batch)
