"""Measures variants of the shipped model on the CPU, against the original's outputs."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from ..._accuracy.original import Original, Truth
from ..._accuracy.score import Scorer
from ..._accuracy.scoreboard import Scoreboard
from ..._capture.case import Case
from ..._capture.whole_run import WholeRun
from ..._core.memory_budget import size_of
from ..._core.values import Values
from ..._golden.interpreter import Interpreter
from ..._inputs.dataset import InputSample
from ..._model.graph import Graph
from ..._report.schema import MetricRow, ResultData
from .goal import Goal, Outcome
from .shared_start import SharedStart

# The original's outputs are kept for no more samples than fit in this many bytes, and for at least one.
KEPT_BYTES = 1 << 27
# The other samples are not run if the first few show over this many times the loss that a bound allows.
HOPELESS_LOSS = 3.0


class Trial:
    """Runs each variant on a few `samples`. If it may then meet the bounds on the metrics, `others` are run too.

    `first` is the verdict of the given model on all samples. A metric of a variant is estimated from it: it keeps the
    same share of that model's loss as it does on the samples that are run.
    `advance` is called for each variant.
    """

    def __init__(
        self,
        original: Original,
        samples: Sequence[InputSample],
        others: Sequence[InputSample],
        case: Case,
        first: ResultData,
        goal: Goal,
    ) -> None:
        self._original, self._case, self._first, self._goal, self._others = original, case, first, goal, others
        self._scorer = Scorer(original, case.metric if goal.bound else None, case.labels is not None)
        self._truths = list(self._kept(samples, original.values))
        self.samples = samples[: len(self._truths)]
        self._start = SharedStart([item.feed for item in self.samples])
        self.advance: Callable[[], None] = lambda: None

    def outcome(self, graph: Graph, only: Sequence[int] | None = None) -> Outcome:
        """Run a model that has the shipped model's inputs and outputs, on all samples or `only` at some positions."""
        cpu = interpreter_for(graph, self._original)
        board, margins = Scoreboard(self._case.labels, self._goal.bound), []
        wanted, positions = self._truths[0].outputs if self._truths else (), range(len(self.samples))
        for at, outputs in self._start.outputs(cpu, wanted, positions if only is None else only):
            item = self.samples[at]
            board.add(score := self._scorer.score(item.index, item.feed, outputs, self._truths[at]))
            margins.append(min((error.margin_db for error in score.errors.values()), default=math.inf))
        means = {row.name: row.mean for row in board.metrics(is_rough=True)}
        kl = means["kl"] if any(row.kind == "tokens" for row in self._first.accuracy) and "kl" in means else math.nan
        outcome = Outcome(board.errors, self._estimated(board), kl, self._goal.sqnr_db, margins)
        is_hopeful = all(_scaled(row, 1 / HOPELESS_LOSS).is_met for row in outcome.metrics)
        if only is None and self._others and is_hopeful and graph is not self._case.graph:
            run = WholeRun(cpu, wanted)
            for item, truth in zip(self._others, self._other_truths, strict=False):
                board.add(self._scorer.score(item.index, item.feed, run(item.feed), truth))
            outcome = replace(outcome, metrics=self._estimated(board))
        self.advance()
        return outcome

    @property
    def is_costly(self) -> bool:
        """Whether a whole outcome takes more samples than one with `only`."""
        return bool(self._others)

    def _estimated(self, board: Scoreboard) -> list[MetricRow]:
        """Return the bounded metrics as they would be on all samples."""
        whole, found = {row.name: row for row in self._first.metrics}, []
        for row in (row for row in board.metrics(is_rough=True) if row.is_bounded):
            known, given = whole[row.name], [self._first.sample_rows[own.sample] for own in board.rows]
            values = [
                own.top1 if row.name == "agreement" and not row.is_own else own.metrics.get(row.name, math.nan)
                for own in given
            ]
            lost = sum(values) / len(values) - row.original
            share = known.difference / lost if lost and 0 < known.difference / lost < 1 else 1.0
            estimate = _scaled(replace(row, original=known.original, mean=known.original + row.difference), share)
            found.append(estimate if math.isfinite(estimate.mean) else row)
        return found

    @cached_property
    def _other_truths(self) -> list[Truth]:
        original = self._original
        run = WholeRun(original.cpu, original.reads, original.loss is not None)
        return list(self._kept(self._others, lambda feed: {**(feed := original.feed(feed)), **run(feed)}))

    def _kept(self, samples: Iterable[InputSample], values_for: Callable[[Values], Mapping]) -> Iterator[Truth]:
        original, room = self._original, KEPT_BYTES
        unread = () if self._scorer.metric else original.states
        for item in samples:
            truth = original.truth(values_for(item.feed))
            yield (truth := Truth({name: x for name, x in truth.outputs.items() if name not in unread}, truth.parts))
            if (room := room - sum(map(size_of, truth.outputs.values()))) < 0:
                return


def _scaled(row: MetricRow, share: float) -> MetricRow:
    """Return the metric of a model that loses only this share as much."""
    scaled = replace(row, mean=row.original + share * row.difference, low=share * row.low, high=share * row.high)
    return scaled if math.isfinite(row.difference) else row


def interpreter_for(graph: Graph, original: Original) -> Interpreter:
    """Return an interpreter for a variant. It shares the shipped model's sessions if it has the same opsets."""
    ours, theirs = (list(g.program.skeleton.opset_import) for g in (graph, original.shipped.graph))
    return original.shipped.on(graph) if all(opset in theirs for opset in ours) else Interpreter(graph)
