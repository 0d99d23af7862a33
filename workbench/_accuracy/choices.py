"""The classes that both models choose on one sample, and how far apart their distributions are."""

from dataclasses import dataclass

import numpy as np

from .answers import Answers, of_leads
from .heads import Head
from .variation import Variation

# Rows are taken this many values at a time, so that they stay in the cache. More than one such block is computed in
# float32, which leaves an error of about 1e-7 in a row's KL divergence.
BLOCK = 1 << 18
LEAST_PROBABILITY, LOWEST_LOGIT = 1e-30, -1e30
RANKS = 5


@dataclass(frozen=True, eq=False)
class Choices:
    """Each array is [batch, positions]. `used` leaves out padding.

    `lead` is the original's best score over its second. `in_top5` tells whether the shipped model has the original's
    class among its first five. `surprise` has, for both models, the negative log-probability of each next token, and
    NaN where there is none.
    """

    width: int
    used: np.ndarray
    original: np.ndarray
    shipped: np.ndarray
    lead: np.ndarray
    in_top5: np.ndarray
    kl: np.ndarray
    surprise: tuple[np.ndarray, np.ndarray] | None
    scores: Variation

    @property
    def changed(self) -> np.ndarray:
        return (self.original != self.shipped) & self.used

    @property
    def answers(self) -> Answers:
        leads = np.where(self.lead > 0, self.lead, np.nan)
        return of_leads("token" if self.surprise else "answer", self.changed[self.used], leads[self.used], self.scores)


def choices_of(
    actual: np.ndarray, expected: np.ndarray, head: Head, used: np.ndarray | None, tokens: np.ndarray | None
) -> Choices | None:
    """Return the choices in two values of an output, or None if it has no axis of classes.

    `used` masks the output. `tokens` are the ids of the text, if the output scores each one's successor.
    """
    if (axis := head.axis_in(expected.shape)) is None:
        return None
    width, batch = expected.shape[axis], len(expected) if axis else 1
    ours, theirs = (np.moveaxis(x, axis, -1).reshape(-1, width) for x in (actual, expected))
    used = np.ones((batch, len(ours) // batch), bool) if used is None else used.take(0, axis).reshape(batch, -1)
    is_text = tokens is not None and tokens.shape == used.shape and 0 <= tokens.min() <= tokens.max() < width
    following = np.roll(tokens, -1, 1).ravel() if tokens is not None and is_text else np.zeros(len(ours), int)
    step, dtype = max(BLOCK // width, 1), np.float64 if ours.size <= BLOCK else np.float32
    with np.errstate(all="ignore"):
        blocks = [
            _compared(
                _logits(ours[at : at + step], head, dtype),
                _logits(theirs[at : at + step], head, dtype),
                following[at : at + step],
            )
            for at in range(0, len(ours), step)
        ]
        some = _logits(theirs[:: len(theirs) * width // BLOCK | 1], head, dtype)
    *columns, before, after = (np.concatenate(column).reshape(used.shape) for column in zip(*blocks, strict=True))
    has_next = used & np.roll(used, -1, 1) & (np.arange(used.shape[1]) < used.shape[1] - 1)
    surprise = (np.where(has_next, before, np.nan), np.where(has_next, after, np.nan)) if is_text else None
    original, shipped, lead, in_top5, kl = columns
    variation = Variation.of(np.where(some > LOWEST_LOGIT, some, 0))
    return Choices(width, used, original, shipped, lead, in_top5, kl, surprise, variation)


def _logits(scores: np.ndarray, head: Head, dtype: type) -> np.ndarray:
    """Return a copy of the scores as logits. A class that is ruled out gets a finite one."""
    if head.is_probability:
        return np.log(np.maximum(scores, LEAST_PROBABILITY, dtype=dtype))
    return np.maximum(scores, LOWEST_LOGIT, dtype=dtype)


def _compared(ours: np.ndarray, theirs: np.ndarray, following: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the columns of `Choices` for some rows of logits, which are overwritten."""
    rows, original, shipped = np.arange(len(ours)), theirs.argmax(1), ours.argmax(1)
    ours -= ours[rows, shipped, None]
    theirs -= theirs[rows, original, None]
    own, in_top5 = ours[rows, original, None], original == shipped
    if not in_top5.all():
        others = ours[~in_top5]
        is_earlier = np.arange(ours.shape[1]) < original[~in_top5, None]
        in_top5[~in_top5] = np.where(is_earlier, others >= own[~in_top5], others > own[~in_top5]).sum(1) < RANKS
    weights = np.exp(theirs)
    total = weights.sum(1)
    log_theirs, log_ours = np.log(total, dtype=np.float64), np.log(np.exp(ours).sum(1), dtype=np.float64)
    before, after = log_theirs - theirs[rows, following], log_ours - ours[rows, following]
    kl = np.maximum((weights * (theirs - ours)).sum(1) / total + log_ours - log_theirs, 0)
    theirs[rows, original] = -np.inf
    return original, shipped, -theirs.max(1), in_top5, kl, before, after
