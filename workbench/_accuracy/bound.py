"""The user's own measure of a working model: bounds on the means of metrics."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, TypeAlias

from .._core.errors import WorkbenchError, choices

Limit: TypeAlias = float | Mapping[str, float] | None
BUILT_IN = ("accuracy", "agreement", "kl", "perplexity")


@dataclass(frozen=True)
class MetricBound:
    """The user's `at_least=` and `at_most=`, by metric. The key None stands for every number that `metric=` gives."""

    lowest: Mapping[str | None, float]
    highest: Mapping[str | None, float]

    @classmethod
    def of(cls, has_metric: bool, at_least: Any, at_most: Any) -> "MetricBound | None":
        """Return the checked bound, or None if the user set none."""
        bound = cls(_checked("at_least", at_least, has_metric), _checked("at_most", at_most, has_metric))
        return bound if bound.lowest or bound.highest else None

    def limits(self, name: str, is_own: bool) -> tuple[float, float]:
        """Return the lowest and the highest mean that a metric may have. `is_own` is true for one of `metric=`."""
        rest = None if is_own else name
        low, high = self.lowest.get(rest, -math.inf), self.highest.get(rest, math.inf)
        return self.lowest.get(name, low), self.highest.get(name, high)

    def check(self, measured: Collection[str]) -> None:
        """Raise if a bound is on a metric that is not among those `measured`."""
        for name in (name for name in (*self.lowest, *self.highest) if name is not None and name not in measured):
            if name == "accuracy":
                raise WorkbenchError("A bound on 'accuracy' needs the right classes. Pass labels=.")
            known = choices(name, measured) if measured else "Pass a function as metric=."
            raise WorkbenchError(f"The model or metric= gives no {name!r} to bound. {known}")

    def check_own(self, own: Collection[str]) -> None:
        """Raise if a bound is on all numbers of `metric=`, and it gave none. `own` are their names."""
        if not own and None in (*self.lowest, *self.highest):
            raise WorkbenchError("metric= gave no number on any sample, so its bound was not checked. Return a number.")


def _checked(argument: str, limit: Any, has_metric: bool) -> dict[str | None, float]:
    if limit is None:
        return {}
    limits = dict(limit) if isinstance(limit, Mapping) else {None: limit}
    if not limits or not all(isinstance(x, Real) and not math.isnan(x) for x in limits.values()):
        raise WorkbenchError(f"{argument}= is a number, or a dict of numbers by the metrics' names, not {limit!r}.")
    if not has_metric and not set(limits) <= set(BUILT_IN):
        raise WorkbenchError(
            f"{argument}= is a bound on the mean of metric=. Pass that function too, or a dict with bounds on "
            f"{', '.join(BUILT_IN)}."
        )
    return {name: float(x) for name, x in limits.items()}
