"""The user's own measure of a working model: a metric, and the lowest mean that it may have."""

import inspect
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, TypeAlias

from .._core.errors import WorkbenchError, choices
from .._core.values import Values

AtLeast: TypeAlias = float | Mapping[str, float] | None


@dataclass(frozen=True)
class MetricBound:
    """The user's `metric=` and `at_least=`. The key None of `lowest` stands for every number that the metric gives."""

    metric: Callable[..., Any]
    lowest: Mapping[str | None, float]

    @classmethod
    def of(cls, metric: Callable[..., Any] | None, at_least: Any) -> "MetricBound | None":
        """Return the checked bound, or None if the user set none."""
        if at_least is None:
            return None
        lowest = dict(at_least) if isinstance(at_least, Mapping) else {None: at_least}
        if not lowest or not all(isinstance(x, Real) and not math.isnan(x) for x in lowest.values()):
            raise WorkbenchError(
                f"at_least= is a number, or a dict of numbers by the metric's names, not {at_least!r}."
            )
        if not callable(metric):
            raise WorkbenchError("at_least= is a bound on the mean of metric=. Pass that function too.")
        return cls(metric, lowest)

    def measure(self, expected: Values, actual: Values, index: int) -> dict[str, float]:
        """Return the metric's bounded numbers for one sample."""
        try:
            wants_index = "sample" in inspect.signature(self.metric).parameters
            result = self.metric(dict(expected), dict(actual), **({"sample": index} if wants_index else {}))
            named = result if isinstance(result, Mapping) else {"metric": result}
            numbers = {str(name): float(value) for name, value in named.items()}
        except Exception as error:
            raise WorkbenchError(
                f"metric= raised {error!r}. It gets the original's and the shipped outputs, as two dicts by name, and "
                "returns a number or a dict of numbers."
            ) from error
        if missing := [name for name in self.lowest if name is not None and name not in numbers]:
            raise WorkbenchError(f"metric= gives no {missing[0]!r} for at_least=. {choices(missing[0], numbers)}")
        return {name: value for name, value in numbers.items() if name in self.lowest or None in self.lowest}

    def checked(self, sums: Mapping[str, float], samples: int) -> Iterator[tuple[str, float, float]]:
        """Yield each number's name, its mean over the samples, and its bound."""
        for name, total in sums.items():
            yield name, total / samples, float(self.lowest[name if name in self.lowest else None])
