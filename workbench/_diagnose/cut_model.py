"""Finds the faulty layer on a device that takes no taps, by cutting the model into parts with one output each."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from .._capture.sources import Source
from .._core.errors import ignoring_errors
from .._core.thresholds import LEEWAY, NARROW_SQNR_DB
from .._core.values import Values
from .._judge.checks import TensorCheck
from .._judge.expectation import Expectation, ReferenceExpectation
from .._judge.judge import Judge
from .._judge.per_layer import LayerChecker
from .._judge.score import Score
from .._logs.read import cast_to_model_types
from .._model.regions import Region
from .._model.taps import can_tap
from .._model.types import type_of
from .._stats.run_stats import RunStats
from .cost import with_error

# A model is cut at the best of about this many tensors.
CUT_CANDIDATES = 32


def merged_faults(stats: RunStats) -> list[TensorCheck]:
    """Return the lasting faults of merged layers."""
    faults = (c for c in stats.checks.values() if c.mismatch and c.score.status == "fault" and not c.across_runs)
    return [check for check in faults if len(check.region.layers) > 1]


def narrow_by_cutting(
    judge: Judge, source: Source, stats: RunStats, feeds: Mapping[int, Values], probes: int
) -> tuple[RunStats, int]:
    """Return the statistics with each fault of merged layers replaced by those of fewer, and the compiles spent.

    A gross fault stays beside parts that are far too slight to explain it.
    """
    stats, spent, culprits, parts = stats.copy(), 0, set[str](), list[TensorCheck]()
    for check in merged_faults(stats):
        search, found = _CutSearch(judge, source, stats, check, feeds[check.sample], probes - spent), []
        with ignoring_errors("The device refused a part of the model, so its layers stay merged"):
            found = list(search.faults(culprits))
        spent += search.spent
        parts += found
        if found or search.is_cleared:
            stats.checks[check.name] = replace(check, score=Score("ok", math.nan), mismatch=None)
            stats.checks |= {own.name: own for own in found}
            stats.checks |= {check.name: check} if search.is_far_beyond(parts) else {}
            stats.failed[check.sample] |= {own.name: own.score.status for own in found}
    return stats, spent


class _CutSearch:
    """The bisection of one merged region. Each part gets golden inputs, so that only its own error shows."""

    def __init__(
        self, judge: Judge, source: Source, stats: RunStats, check: TensorCheck, feed: Values, probes: int
    ) -> None:
        self._judge, self._source, self._stats, self._check = judge, source, stats, check
        self._golden, self._probes, self.spent = judge.golden(feed), probes, 0
        self.is_cleared = False  # whether faults that were found before are all that is wrong in the region

    def faults(self, culprits: set[str]) -> Iterator[TensorCheck]:
        """Yield the smallest wrong parts. `culprits` are the outputs of those found so far, and get the new ones."""
        whole, name = self._check.region, self._check.name
        inner = {tensor for layer in whole.layers for tensor in layer.outputs}
        wrong: TensorCheck | None = self._check
        if culprits & inner:
            wrong = self._tried(self._judge.regions.above([name], {*whole.inputs, *culprits}))
            self.is_cleared = wrong is None
        while wrong and (smallest := self._narrowed(wrong)) is not self._check:
            yield smallest
            if smallest.name == name or self.spent >= self._probes:
                return
            culprits.update(self._tensors(smallest.region))
            wrong = self._tried(self._judge.regions.above([name], {*whole.inputs, *culprits}))

    def is_far_beyond(self, parts: Sequence[TensorCheck]) -> bool:
        """Tell whether the region's error is gross, and more than all its layers would give if they were like `parts`.

        The probes may have run out before the worst layer, or a cut may have prevented its fault.
        """
        cpu, golden, whole, name = self._judge.cpu, self._golden, self._check, self._check.name
        inside = [part.mismatch for part in parts if part.mismatch and part.region.layers[-1] in whole.region.layers]
        if inside and (not whole.metrics.size or whole.metrics.sqnr_db < NARROW_SQNR_DB):
            assert whole.mismatch
            with ignoring_errors("The CPU cannot go on from a wrong part, so that explains the merged layers' error"):
                starts = ({part.name: with_error(golden[part.name], part)} for part in inside)
                ends = ({**golden, **start, **cpu.resume(golden, start, [name])}[name] for start in starts)
                each = sum(cpu.error(name, end, golden[name]) for end in ends) / len(inside)
                error = whole.mismatch.replay.error(name, whole.mismatch.actual)
                return error > LEEWAY**2 * each * len(whole.region.layers)
        return False

    def _narrowed(self, wrong: TensorCheck) -> TensorCheck:
        """Return the smallest part that was seen to be wrong. A half is taken to be wrong if the other is right."""
        region, assumed = wrong.region, list[Region]()
        while self.spent < self._probes - 1 and (head := self._head(region)):
            if found := self._tried(head):
                wrong, region, assumed = found, head, []
            else:
                cleared = self._tensors(head)
                assumed.append(region := self._judge.regions.above(region.outputs[:1], {*region.inputs, *cleared}))
        # A cut prevents a fusion, so the last half may be right too.
        confirmed = (self._tried(part) for part in reversed(assumed) if self.spent < self._probes)
        return next(filter(None, confirmed), wrong)

    def _head(self, region: Region) -> Region | None:
        """Return a part with one output and about half of the region's layers, or None if it cannot be cut."""
        ends = [layer.outputs[0] for layer in region.layers[:-1] if self._is_tensor(layer.outputs[0])]
        parts = (self._judge.regions.above([name], region.inputs) for name in ends[:: len(ends) // CUT_CANDIDATES + 1])
        return min(parts, key=lambda part: abs(2 * len(part.layers) - len(region.layers)), default=None)

    def _tensors(self, region: Region) -> set[str]:
        return {name for layer in region.layers for name in layer.outputs if self._is_tensor(name)}

    def _is_tensor(self, name: str) -> bool:
        return can_tap(self._judge.cpu.graph, name, type_of(self._golden[name]))

    def _tried(self, region: Region) -> TensorCheck | None:
        """Compile and run the part, and return its check if that fails."""
        self.spent += 1
        judge, stats, name = self._judge, self._stats, region.outputs[0]
        feed = {tensor: self._golden[tensor] for tensor in region.inputs}
        like, expectation = {name: self._golden[name]}, Expectation(self._golden)
        logged = feed | cast_to_model_types(judge.cpu.graph, self._source.run_part(feed, like)[0], self._golden)
        if judge.reference:
            run = judge.reference.run_part(feed, like)
            expectation = ReferenceExpectation(run.logged, run)
        sample, profile = self._check.sample, stats.origin.profile
        checker = LayerChecker(judge.cpu, sample, self._golden, logged, judge.strict, profile, expectation)
        (check,) = checker.checks([replace(region, outputs=(name,))], stats.precision.judged_at)
        return check if check.score.status == "fault" else None
