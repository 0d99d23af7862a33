"""Compares the tokens that a device chooses with the original's, and tells a tie from a real difference."""

from collections.abc import Sequence
from itertools import takewhile

import numpy as np

from .._core.thresholds import TIE_NOISE
from .._core.values import Values, is_float, joined, shape_of
from .._inputs.decoding import last_scores, logits_of
from .._report.schema import SampleRow


def token_columns(actual: Values, expected: Values) -> dict[str, float]:
    """Return one step's columns for `Comparison.samples`, or none if the model has no logits.

    They are those of the first item of the batch whose token differs. `margin` is the original's lead over the device's
    token, and `noise` is the RMS error of a logit.
    """
    name = logits_of(expected)
    if name is None or name not in actual or shape_of(actual[name]) != shape_of(expected[name]):
        return {}
    if not (is_float(joined(actual[name]).dtype) and joined(actual[name]).size and joined(actual[name]).ndim <= 3):
        return {}
    ours, theirs = last_scores(actual[name]), last_scores(expected[name])
    item = int((ours.argmax(1) != theirs.argmax(1)).argmax())
    ours, theirs, finite = ours[item], theirs[item], np.isfinite(ours[item]) & np.isfinite(theirs[item])
    return {
        "token": int(ours.argmax()),
        "original_token": int(theirs.argmax()),
        "margin": float(theirs.max()) - float(theirs[ours.argmax()]),
        "noise": float((ours[finite] - theirs[finite]).std()) if finite.any() else float("nan"),
    }


def first_difference(steps: Sequence[SampleRow], original: str, is_sound: bool) -> str:
    """Return the sentences on the first token that differs; "" if the model has no tokens.

    Only the steps before the first fault tell how large the noise is. Unless the model `is_sound`, none does.
    """
    rows = [row for row in steps if "original_token" in row.metrics]
    first = next((row for row in rows if row.metrics["token"] != row.metrics["original_token"]), None)
    if first is None:
        return f"Every step gives the same token as {original}." if rows else ""
    right = takewhile(lambda row: is_sound and row.status != "fault" and row.sample <= first.sample, rows)
    noise, margin = max((row.metrics["noise"] for row in right), default=0.0), first.metrics["margin"]
    said = (
        f"The first token that differs is at {first.label or f'step {first.sample}'}: {first.metrics['token']:.0f}, "
        f"where {original} gives {first.metrics['original_token']:.0f} by a margin of {margin:.3g}."
    )
    if margin <= TIE_NOISE * noise:
        return f"{said} That lies within the noise of the logits ({noise:.2g} RMS), so it is a tie and no fault."
    return f"{said} That is more than rounding explains."
