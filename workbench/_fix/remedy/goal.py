"""What a remedy for accuracy aims at, and how near a model comes to it on the CPU."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

from ..._accuracy.bound import MetricBound
from ..._accuracy.original import Original, Truth
from ..._accuracy.output_error import OutputError, summed
from ..._core.errors import WorkbenchError
from ..._golden.interpreter import Interpreter
from ..._inputs.dataset import InputSample
from ..._model.graph import Graph
from .shared_start import SharedStart


@dataclass(frozen=True)
class Goal:
    """A usable model, whose outputs also reach `sqnr_db`. With a `bound`, the user's metric says what is usable.

    `spare_db` is a margin that the search keeps on top, and `least_db` a lowest `Outcome.score_db` beside a bound.
    """

    sqnr_db: float | None = None
    bound: MetricBound | None = None
    spare_db: float = 0.0
    least_db: float = -math.inf

    @classmethod
    def of(cls, sqnr_db: Any, bound: MetricBound | None) -> "Goal":
        if sqnr_db is not None and (not isinstance(sqnr_db, Real) or math.isnan(sqnr_db)):
            raise WorkbenchError(f"sqnr_db= is a number of decibels, not {sqnr_db!r}.")
        return cls(None if sqnr_db is None else float(sqnr_db), bound)

    def is_met(self, outcome: "Outcome") -> bool:
        if self.bound:
            reaches = self.sqnr_db is None or outcome.sqnr_db >= self.sqnr_db + self.spare_db
            return reaches and outcome.score_db >= self.least_db and all(x >= low for _, x, low in outcome.metrics)
        return outcome.score_db >= self.spare_db and not any(error.problem for error in outcome.errors.values())

    def beyond(self, outcome: "Outcome", gap_db: float) -> "Goal":
        """Return the goal that needs a model `gap_db` better than the one with this outcome."""
        least = outcome.score_db + gap_db
        return replace(self, least_db=least) if self.bound else replace(self, spare_db=least)

    def __str__(self) -> str:
        if self.sqnr_db is not None:
            return f"An output SQNR of {self.sqnr_db:g} dB"
        return "The bound on metric=" if self.bound else "A usable model"


@dataclass(frozen=True)
class Outcome:
    """A model's errors by output, and each number of the user's metric with its mean and its bound."""

    errors: Mapping[str, OutputError]
    metrics: Sequence[tuple[str, float, float]]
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
        return min((error.margin_db for error in self.errors.values()), default=math.inf)

    @property
    def score_db(self) -> float:
        """How far the model is above both the limit of what is usable and the target SQNR."""
        return self.margin_db if self.target_db is None else min(self.margin_db, self.sqnr_db - self.target_db)

    def __str__(self) -> str:
        means = "".join(f", and the mean of {name!r} is {mean:.4g}" for name, mean, _ in self.metrics)
        return f"the weakest output has {self.sqnr_db:.1f} dB{means}"


class Trial:
    """Measures variants of the shipped model on some samples, against the original's outputs."""

    def __init__(self, original: Original, samples: Iterable[InputSample], goal: Goal) -> None:
        self._original, self._goal = original, goal
        self.samples = list(samples)
        self._truths: list[Truth] = [original.source_for(item.feed) for item in self.samples]
        self._start = SharedStart([item.feed for item in self.samples])

    def outcome(self, graph: Graph, only: Sequence[int] | None = None) -> Outcome:
        """Run a model that has the shipped model's inputs and outputs, on all samples or `only` at some positions."""
        positions = range(len(self.samples)) if only is None else only
        cpu, bound = interpreter_for(graph, self._original), self._goal.bound
        errors: Mapping[str, OutputError] = {}
        sums: Mapping[str, float] = {}
        margins = []
        for at, outputs in self._start.outputs(cpu, self._truths[0].outputs if self._truths else (), positions):
            item, truth = self.samples[at], self._truths[at]
            own = self._original.errors(outputs, truth)
            errors = summed(errors, own)
            margins.append(min((error.margin_db for error in own.values()), default=math.inf))
            sums = summed(sums, bound.measure(truth.outputs, outputs, item.index)) if bound else sums
        means = list(bound.checked(sums, len(positions))) if bound else []
        return Outcome(errors, means, self._goal.sqnr_db, margins)


def interpreter_for(graph: Graph, original: Original) -> Interpreter:
    """Return an interpreter for a variant. It shares the shipped model's sessions if it has the same opsets."""
    ours, theirs = (list(g.program.skeleton.opset_import) for g in (graph, original.shipped.graph))
    return original.shipped.on(graph) if all(opset in theirs for opset in ours) else Interpreter(graph)
