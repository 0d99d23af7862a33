"""Bisects the taps, to find the region of a fault that shows only without them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from .._capture.sources import Source
from .._capture.tap_fallback import has_hung
from .._core.errors import WorkbenchError, log_ignored
from .._core.status import Status
from .._core.thresholds import DRIFTED_RMS_DIVISOR, DRIFTED_SHARE
from .._core.values import Value, Values, joined, same_bits, shape_of
from .._judge.checks import Mismatch, TensorCheck
from .._judge.end_to_end import WITH_TAPS, OutputMismatch
from .._judge.judge import Judge
from .._judge.per_layer import LayerChecker
from .._judge.replay import inner_quantizers
from .._judge.score import Score
from .._logs.read import cast_to_model_types
from .._model.layers import Layer
from .._model.regions import Region
from .._stats.run_stats import RunStats
from .host.outputs import output_slip

# An error that no stretch of this many layers shows comes from the whole model.
LONGEST_FUSION = 64


class _OutOfProbes(Exception):
    """No probe is left, or the device hangs."""


class _Diffuse(Exception):
    """A small error shows only with more untapped layers than a device fuses."""


class _Flaky(Exception):
    """Two runs of one probe disagree."""


def hidden_faults(stats: RunStats) -> list[OutputMismatch]:
    """Return the wrong outputs of the untapped model whose region a bisection can find."""
    outputs = (found for found in stats.output_mismatches.values() if found.kind not in WITH_TAPS)
    return [
        o for o in outputs if o.kind == "refusal" or (o.mismatch and not o.across_runs and not _is_misread(o, stats))
    ]


def bisect_taps(
    judge: Judge, source: Source, stats: RunStats, feeds: Mapping[int, Values], probes: int
) -> dict[str, OutputMismatch]:
    """Find the region behind each wrong output of the untapped model, in at most `probes` compiles.

    An output is skipped if a region of its kind that was already found feeds it. A `drift` is searched for only if
    nothing else was. An error that showed on a worker and not in this process cannot be narrowed down.
    """
    found, spent, hidden = list[OutputMismatch](), 0, hidden_faults(stats)
    worst_first = sorted(stats.output_mismatches.values(), key=lambda output: output.score.order, reverse=True)
    for kind in ("refusal", "fusion", "state", "drift"):
        for output in (output for output in worst_first if output.kind == kind):
            known = {layer for other in found if other.kind == kind for layer in other.region.layers}
            if kind == "refusal":
                found += _RefusalSearch(judge, source, stats, output, feeds[output.sample], probes).regions()
            elif output not in hidden:
                found += [] if kind == "drift" else [output]
            elif known.isdisjoint(output.region.layers) and not (kind == "drift" and spent):
                search = _TapSearch(judge, source, stats, output, feeds[output.sample], probes - spent)
                found += search.regions()
                spent += search.spent
    with_taps = [output for output in worst_first if output.kind in WITH_TAPS]
    return {f"{output.kind} {index}": output for index, output in enumerate(with_taps + found)}


def _is_misread(output: OutputMismatch, stats: RunStats) -> bool:
    return stats.origin.has_host and bool(
        output.mismatch and output_slip(output.mismatch, output.mismatch.replay.expected)
    )


class _TapSearch:
    """The bisection for one wrong output.

    A probe is one compile with some of the taps. A tap inside a bad fusion prevents it, and the output is then right.
    """

    def __init__(
        self, judge: Judge, source: Source, stats: RunStats, output: OutputMismatch, feed: Values, probes: int
    ) -> None:
        self._judge, self._source, self._output, self._feed = judge, source, output, feed
        self._precision, self._origin = stats.precision.judged_at, stats.origin
        self._golden, self._probes, self.spent = judge.golden(feed), probes, 0
        self._layers = [layer for layer in output.region.layers if source.taps.issuperset(layer.outputs)]
        self._window = (0, len(self._layers))  # the untapped layers with which the fault last showed
        self._log: Values | None = None  # that of the window, if it was probed

    def regions(self) -> list[OutputMismatch]:
        """Return a mismatch for each bad region. If the probes run out, the last region is as wide as it was then."""
        found, end = list[OutputMismatch](), len(self._layers)
        try:
            while end:
                end = self._narrow(end)
                found += self._confirmed(*self._window)
                if end and not self._shows(0, end):
                    break
        except _Flaky:
            return [replace(self._output, across_runs=("flaky", "it is wrong on only some runs of one input"))]
        except _Diffuse:
            found = found or [replace(self._output, is_diffuse=True)]
        except _OutOfProbes:
            if not found or self._window[0] < end:
                found += self._unconfirmed(*self._window, known=found)
        return found if found or self._output.kind == "drift" else [self._output]

    def _narrow(self, end: int) -> int:
        """Narrow the window of untapped layers to the last bad region before `end`, and return where that starts."""
        self._bisect(range(1, end), lambda start: self._shows(start, end), moves_start=True)
        start, reach = self._window[0], 1
        while start + reach < end and not self._shows(start, start + reach):  # regions are short
            reach *= 2
            if reach > LONGEST_FUSION and self._output.score.status == "imprecise":
                raise _Diffuse
        stops = range(start + reach // 2 + 1, min(start + reach, end))
        self._bisect(stops, lambda stop: self._shows(start, stop), moves_start=False)
        return start

    def _bisect(self, cuts: Sequence[int], shows: Callable[[int], bool | None], moves_start: bool) -> None:
        cuts = list(cuts)
        while cuts:
            middle = len(cuts) // 2
            if (shown := shows(cuts[middle])) is None:
                del cuts[middle]
            else:
                cuts = cuts[middle + 1 :] if shown == moves_start else cuts[:middle]

    def _shows(self, start: int, stop: int) -> bool | None:
        """Tell whether the fault shows with these layers untapped. Return None if the device refuses the taps."""
        try:
            logs = self._probe(start, stop, 1 if self._output.kind == "drift" else 2)
        except WorkbenchError as error:
            log_ignored(error, "The device refused a probe, so that set of taps is skipped")
            return None
        name, logs = self._output.name, [cast_to_model_types(self._judge.cpu.graph, log, self._golden) for log in logs]
        shown = name in logs[-1] and bool(self._output.reproduces(logs[-1][name]))
        for log in logs[:-1] if self._output.kind == "fusion" and name in logs[-1] else ():
            if not same_bits(log[name], logs[-1][name]) and shown != bool(self._output.reproduces(log[name])):
                raise _Flaky
        if shown:
            self._window, self._log = (start, stop), logs[-1]
        return shown

    def _probe(self, start: int, stop: int, runs: int) -> list[Values]:
        if self.spent == self._probes:
            raise _OutOfProbes
        self.spent += 1
        untapped = {name for layer in self._layers[start:stop] for name in layer.outputs}
        try:
            return self._source.probe(self._feed, self._golden, untapped, runs)
        except WorkbenchError as error:
            if has_hung(error):
                raise _OutOfProbes from error
            raise

    def _confirmed(self, start: int, stop: int) -> Iterator[OutputMismatch]:
        """Yield the merged regions of the window that are wrong on their own inputs."""
        if self._log is None and not self._shows(start, stop):
            return
        judge, output, first = self._judge, self._output, self._layers[start]
        checker = judge.checker(output.sample, self._golden, self._log or {}, self._origin)
        logged = checker.logged
        regions = [region for region in judge.regions.between(logged) if first in region.layers]
        checks = list(checker.checks(regions, self._precision))
        for check in [check for check in checks if check.failed] or checks[:1]:
            floor = checker.floor(check.region, self._precision)
            mismatch = Mismatch(floor, check.name, logged[check.name], checker.right[check.name])
            narrowed = replace(output, region=check.region, mismatch=mismatch, tap=first.outputs[0])
            if output.kind != "drift":
                yield replace(narrowed, score=Score(self._status(checker, check), output.score.ratio))
            elif check.failed or _share_off(mismatch.actual, mismatch.expected) > DRIFTED_SHARE:
                yield replace(narrowed, kind="fusion", score=Score("imprecise", check.score.ratio))

    def _status(self, checker: LayerChecker, own: TensorCheck) -> Status:
        """Return the status of a region that was found.

        If every layer of the probe is within its floor, later layers only amplify a change of rounding: `imprecise`.
        """
        if own.score.status == "fault":
            return "fault"
        checks = checker.checks(self._judge.regions.between(checker.logged), self._precision)
        wrong = own.score.status != "ok" or inner_quantizers(own.region) or any(check.failed for check in checks)
        return self._output.score.status if wrong else "imprecise"

    def _unconfirmed(self, start: int, stop: int, known: Sequence[OutputMismatch]) -> Iterator[OutputMismatch]:
        if self._output.kind != "drift" and not any(self._layers[start] in other.region.layers for other in known):
            yield replace(self._output, region=self._region(self._layers[start : stop + 1]))

    def _region(self, layers: Sequence[Layer]) -> Region:
        inside = {name for layer in layers for name in layer.outputs}
        return self._judge.regions.above(sorted(inside), self._source.taps - inside)


class _RefusalSearch(_TapSearch):
    """The bisection for a model that fails to compile or to run without taps."""

    def _shows(self, start: int, stop: int) -> bool:
        try:
            self._probe(start, stop, 1)
        except WorkbenchError as error:
            log_ignored(error, "The device refused a probe, as it refuses the model as shipped")
            self._window = start, stop
            return True
        return False

    def _confirmed(self, start: int, stop: int) -> Iterator[OutputMismatch]:
        first, untapped = self._layers[start], self._layers[start:stop]
        inside = {name for layer in untapped for name in layer.outputs}
        readers = [layer for layer in self._layers[stop:] if not inside.isdisjoint(layer.inputs)]
        yield replace(self._output, region=self._region([*untapped, *readers[:1]]), tap=first.outputs[0])


def _share_off(actual: Value, expected: Value) -> float:
    """Return the share of values whose error is more than a flipped rounding gives: a step, or 1% of their RMS."""
    if shape_of(actual) != shape_of(expected):
        return 1.0
    a, b = (joined(value).astype(np.float64) for value in (actual, expected))
    allowed = 1 if joined(expected).dtype.kind in "iu" else np.sqrt(np.mean(b * b)) / DRIFTED_RMS_DIVISOR
    return float(np.mean(abs(a - b) > allowed))
