"""Bisects the taps, to find the region of a fault that shows only without them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from .._capture.sources import LiveSource
from .._core.errors import WorkbenchError
from .._core.status import Status
from .._core.thresholds import DRIFTED_SHARE, LONGEST_FUSION
from .._core.values import Value, Values, joined, shape_of
from .._judge.checks import Check, Suspect
from .._judge.end_to_end import Symptom
from .._judge.judge import Judge
from .._judge.noise import inner_quantizers
from .._judge.per_layer import SampleJudge
from .._judge.score import Score
from .._logs.read import conformed
from .._model.layers import Layer
from .._model.regions import Region


class _Spent(Exception):
    """No probe is left."""


class _Spread(Exception):
    """A small loss needs more layers to show than a device fuses."""


def located(
    judge: Judge, source: LiveSource, symptoms: Mapping[str, Symptom], feeds: Mapping[int, Values], probes: int
) -> dict[str, Symptom]:
    """An output that a known region of its kind reaches is explained by that. A drift is the last resort."""
    found, spent = list[Symptom](), 0
    worst_first = sorted(symptoms.values(), key=lambda symptom: symptom.score.order, reverse=True)
    for kind in ("fusion", "state", "drift"):
        for symptom in (symptom for symptom in worst_first if symptom.kind == kind):
            known = {layer for other in found if other.kind == kind for layer in other.region.layers}
            if known.isdisjoint(symptom.region.layers) and not (kind == "drift" and spent):
                search = _Search(judge, source, symptom, feeds[symptom.sample], probes - spent)
                found += search.regions()
                spent += search.spent
    amplified = [symptom for symptom in worst_first if symptom.kind == "amplified"]
    return {f"{symptom.kind} {index}": symptom for index, symptom in enumerate(amplified + found)}


class _Search:
    """A probe is one compile with some of the taps. A tap inside a bad fusion blocks it, and the output comes right."""

    def __init__(self, judge: Judge, source: LiveSource, symptom: Symptom, feed: Values, probes: int) -> None:
        self._judge, self._source, self._symptom, self._feed = judge, source, symptom, feed
        self._golden, self._probes, self.spent = judge.golden(feed), probes, 0
        self._layers = [layer for layer in symptom.region.layers if source.taps.issuperset(layer.outputs)]
        self._window = (0, len(self._layers))  # the untapped layers with which the fault last showed
        self._log: Values | None = None  # that of the window, if it was probed

    def regions(self) -> list[Symptom]:
        """A symptom for each. What is not narrowed down when the probes run out stays as wide as it is."""
        found, end = list[Symptom](), len(self._layers)
        try:
            while end:
                end = self._narrow(end)
                found += self._confirmed(*self._window)
                if end and not self._shows(0, end):
                    break
        except _Spread:
            found = found or [replace(self._symptom, spread=True)]
        except _Spent:
            if not found or self._window[0] < end:
                found += self._unconfirmed(*self._window, known=found)
        return found if found or self._symptom.kind == "drift" else [self._symptom]

    def _narrow(self, end: int) -> int:
        """Closes the window of untapped layers on the last bad region before `end`, and returns where that starts."""
        self._bisect(range(1, end), lambda start: self._shows(start, end), moves_start=True)
        start, reach = self._window[0], 1
        while start + reach < end and not self._shows(start, start + reach):  # regions are short
            reach *= 2
            if reach > LONGEST_FUSION and self._symptom.score.status == "imprecise":
                raise _Spread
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
        """Whether the fault shows with these layers untapped. None if the device refuses that set of taps."""
        if self.spent == self._probes:
            raise _Spent
        self.spent += 1
        untapped = {name for layer in self._layers[start:stop] for name in layer.outputs}
        try:
            log = self._source.probe(self._feed, self._golden, untapped, 2 if self._symptom.kind == "state" else 1)
        except WorkbenchError:
            return None
        log = conformed(self._judge.cpu.graph, log, self._golden)
        if self._symptom.output not in log or not self._symptom.shown_by(log[self._symptom.output]):
            return False
        self._window, self._log = (start, stop), log
        return True

    def _confirmed(self, start: int, stop: int) -> Iterator[Symptom]:
        """The merged regions of the window that are wrong on their own inputs."""
        if self._log is None and not self._shows(start, stop):
            return
        judge, symptom, first = self._judge, self._symptom, self._layers[start]
        logged = {**self._feed, **(self._log or {})}
        sample = SampleJudge(judge.cpu, symptom.sample, self._golden, logged, judge.strict)
        regions = [region for region in judge.regions.between(logged) if first in region.layers]
        checks = list(sample.checks(regions, judge.precision))
        for check in [check for check in checks if check.accused] or checks[:1]:
            trial = sample.trial(check.region, judge.precision)
            suspect = Suspect(trial, check.name, logged[check.name], self._golden[check.name])
            narrowed = replace(symptom, region=check.region, suspect=suspect, tap=first.outputs[0])
            if symptom.kind != "drift":
                yield replace(narrowed, score=Score(self._status(sample, check), symptom.score.ratio))
            elif check.accused or _share_off(suspect.actual, suspect.expected) > DRIFTED_SHARE:
                yield replace(narrowed, kind="fusion", score=Score("imprecise", check.score.ratio))

    def _status(self, sample: SampleJudge, own: Check) -> Status:
        """If every layer of the probe is on its floor, later ones only amplify a change of rounding."""
        if own.score.status == "fault":
            return "fault"
        checks = sample.checks(self._judge.regions.between(sample.logged), self._judge.precision)
        wrong = own.accused or inner_quantizers(own.region) or any(check.accused for check in checks)
        return self._symptom.score.status if wrong else "imprecise"

    def _unconfirmed(self, start: int, stop: int, known: Sequence[Symptom]) -> Iterator[Symptom]:
        if self._symptom.kind != "drift" and not any(self._layers[start] in other.region.layers for other in known):
            yield replace(self._symptom, region=self._region(self._layers[start : stop + 1]))

    def _region(self, layers: Sequence[Layer]) -> Region:
        inside = {name for layer in layers for name in layer.outputs}
        return self._judge.regions.above(sorted(inside), self._source.taps - inside)


def _share_off(actual: Value, expected: Value) -> float:
    """The share of values that are further off than a flipped rounding leaves them: a step, or 1% of their RMS."""
    if shape_of(actual) != shape_of(expected):
        return 1.0
    a, b = (joined(value).astype(np.float64) for value in (actual, expected))
    allowed = 1 if joined(expected).dtype.kind in "iu" else np.sqrt(np.mean(b * b)) / 100
    return float(np.mean(abs(a - b) > allowed))
