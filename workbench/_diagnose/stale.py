"""Recognizes a tensor that holds the values of an earlier sample."""

from collections.abc import Callable

import numpy as np

from .._core.values import Values, joined, shape_of
from .._judge.checks import Mismatch
from .causes.search import Diagnosis
from .host.outputs import is_copy


def stale_values(mismatch: Mismatch, earlier: dict[str, Callable[[], Values]]) -> Diagnosis | None:
    """Return the cause `state` if the wrong values are an earlier sample's. `earlier` gives their golden runs."""
    actual, expected = joined(mismatch.actual), joined(mismatch.expected)
    if not earlier or shape_of(mismatch.actual) != shape_of(mismatch.expected) or actual.dtype.kind in "Oc":
        return None
    wrong = mismatch.floor.wrong(mismatch.name, mismatch.actual)
    for words, golden in earlier.items():
        old = joined(golden()[mismatch.name])
        if old.shape == actual.shape and is_copy(actual[wrong], old[wrong], expected[wrong]):
            share = "it holds" if np.mean(wrong | (old == expected)) > 0.5 else "a part of it holds"
            return Diagnosis("state", "fault", f"{share} the values of {words}, so a buffer is stale")
    return None
