"""What a remedy for accuracy aims at, and how near a model comes to it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

from ..._accuracy.bound import MetricBound
from ..._accuracy.layer_costs import ALLOWED_KL
from ..._accuracy.output_error import OutputError
from ..._core.errors import WorkbenchError
from ..._report.schema import MetricRow


@dataclass(frozen=True)
class Goal:
    """A usable model, whose outputs also reach `sqnr_db`. With a `bound`, the metrics say what is usable.

    The model may have `budget` bytes. With `is_open`, the goal is the best model of that size. `spare_db` is a margin
    that the search keeps on top, and `least_db` a lowest `Outcome.score_db` beside a bound.
    """

    sqnr_db: float | None = None
    bound: MetricBound | None = None
    budget: float = math.inf
    is_open: bool = False
    spare_db: float = 0.0
    least_db: float = -math.inf

    @classmethod
    def of(cls, sqnr_db: Any, bound: MetricBound | None, budget: float) -> "Goal":
        if sqnr_db is not None and (not isinstance(sqnr_db, Real) or math.isnan(sqnr_db)):
            raise WorkbenchError(f"sqnr_db= is a number of decibels, not {sqnr_db!r}.")
        is_open = sqnr_db is None and bound is None and budget < math.inf
        return cls(None if sqnr_db is None else float(sqnr_db), bound, budget, is_open)

    def is_met(self, outcome: "Outcome") -> bool:
        if self.bound:
            reaches = self.sqnr_db is None or outcome.sqnr_db >= self.sqnr_db + self.spare_db
            return reaches and outcome.score_db >= self.least_db and all(map(self._holds, outcome.metrics))
        return outcome.score_db >= self.spare_db and not any(error.problem for error in outcome.errors.values())

    def _holds(self, row: MetricRow) -> bool:
        """A search that keeps a margin also keeps the metric's own scatter clear of the bound, for other samples."""
        ends = [row.original + x for x in (row.low, row.high) if self.spare_db and math.isfinite(row.original + x)]
        return all(row.at_least <= mean <= row.at_most for mean in (row.mean, *ends))

    def beyond(self, outcome: "Outcome", gap_db: float) -> "Goal":
        """Return the goal that needs a model `gap_db` better than the one with this outcome."""
        least = outcome.score_db + gap_db
        return replace(self, least_db=least) if self.bound else replace(self, spare_db=least)

    def __str__(self) -> str:
        size = f" in {self.budget:,.0f} bytes" if self.budget < math.inf else ""
        if self.sqnr_db is not None:
            return f"An output SQNR of {self.sqnr_db:g} dB{size}"
        return ("The bound on the metric" if self.bound else "A usable model") + size


@dataclass(frozen=True)
class Outcome:
    """A model's errors by output, and the metrics that have a bound. `kl` is NaN unless the samples are texts."""

    errors: Mapping[str, OutputError]
    metrics: Sequence[MetricRow]
    kl: float
    target_db: float | None
    sample_margins_db: Sequence[float]

    @property
    def sqnr_db(self) -> float:
        """The SQNR of the weakest output that holds numbers. One whose order may change is compared sorted."""
        numeric = (error for error in self.errors.values() if error.parts)
        return min((e.weakest_part_db if any(e.sizes) else e.sqnr_db for e in numeric), default=math.inf)

    @property
    def margin_db(self) -> float:
        """How far the model is above the limit of what is usable."""
        if not math.isnan(self.kl):
            return 10 * math.log10(ALLOWED_KL / self.kl) if self.kl else math.inf
        return min((error.margin_db for error in self.errors.values()), default=math.inf)

    @property
    def score_db(self) -> float:
        """How far the model is above both the limit of what is usable and the target SQNR."""
        return self.margin_db if self.target_db is None else min(self.margin_db, self.sqnr_db - self.target_db)

    def __str__(self) -> str:
        means = "".join(f", and the mean of {row.name!r} is about {row.mean:.4g}" for row in self.metrics)
        return f"the weakest output has {self.sqnr_db:.1f} dB{means}"
