"""Calls the user's `metric=`."""

import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from .._core.errors import WorkbenchError, ignoring_errors
from .._core.values import Values

Metric: TypeAlias = Callable[..., Any]


def knows_the_sample(metric: Metric) -> bool:
    """Tell whether the function asks for the sample's index, with which it can look up a label."""
    return "sample" in inspect.signature(metric).parameters


def measure_both(metric: Metric, expected: Values, actual: Values, index: int) -> dict[str, tuple[float, float]]:
    """Return each of the metric's numbers for the original's outputs, and for the shipped ones.

    The first is NaN if the function fails on equal outputs, as one that divides by their difference does.
    """
    original = dict[str, float]()
    shipped = _numbers(metric, expected, actual, index)
    with ignoring_errors("metric= has no value for the original"), np.errstate(all="ignore"):
        original = _numbers(metric, expected, expected, index)
    return {name: (original.get(name, math.nan), value) for name, value in shipped.items()}


def _numbers(metric: Metric, expected: Values, actual: Values, index: int) -> dict[str, float]:
    try:
        result = metric(dict(expected), dict(actual), **({"sample": index} if knows_the_sample(metric) else {}))
        named = result if isinstance(result, Mapping) else {"metric": result}
        return {str(name): float(value) for name, value in named.items()}
    except Exception as error:
        raise WorkbenchError(
            f"metric= raised {error!r}. It gets the original's and the shipped outputs, as two dicts by name, and "
            "returns a number or a dict of numbers."
        ) from error
