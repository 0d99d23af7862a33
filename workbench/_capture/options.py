"""The options of `compare`: its arguments other than the model, the device and the data."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from .._accuracy.bound import MetricBound
from .._core.errors import WorkbenchError, choices
from .._core.precision import PRECISIONS
from .._model.layers import Selection

Metric: TypeAlias = Callable[..., Any]


@dataclass(frozen=True)
class CompareOptions:
    """The checked options that say which layers to judge, and how."""

    layers: Selection = None
    precision: str | None = None
    strict: bool = False
    metric: Metric | None = None
    max_probes: int = 0
    memory: float = math.inf
    bound: MetricBound | None = None

    def __post_init__(self) -> None:
        if self.precision is not None and str(self.precision) not in PRECISIONS:
            raise WorkbenchError(f"Unknown precision {self.precision!r}. {choices(self.precision, PRECISIONS)}")
        if self.metric is not None and not callable(self.metric):
            raise WorkbenchError(f"metric= is a function of expected and actual outputs, not {self.metric!r}.")
        if not isinstance(self.max_probes, int) or self.max_probes < 0:
            raise WorkbenchError(f"max_probes= is a count of compiles, not {self.max_probes!r}.")
