"""Bisects the taps, to find the region of a fault that shows only without them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from .._capture.sources import LiveSource
from .._core.errors import WorkbenchError, log_ignored
from .._core.status import Status
from .._core.thresholds import DRIFTED_SHARE, LONGEST_FUSION
from .._core.values import Value, Values, joined, shape_of
from .._judge.checks import Mismatch, TensorCheck
from .._judge.end_to_end import OutputMismatch
from .._judge.judge import Judge
from .._judge.noise import inner_quantizers
from .._judge.per_layer import LayerChecker
from .._judge.score import Score
from .._logs.read import cast_to_model_types
from .._model.layers import Layer
from .._model.regions import Region


class _OutOfProbes(Exception):
    """No probe is left."""


class _Diffuse(Exception):
    """A small loss needs more layers to show than a device fuses."""


def bisect_taps(
    judge: Judge,
    source: LiveSource,
    output_mismatches: Mapping[str, OutputMismatch],
    feeds: Mapping[int, Values],
    probes: int,
) -> dict[str, OutputMismatch]:
    """An output that a known region of its kind reaches is explained by that. A drift is the last resort."""
    found, spent = list[OutputMismatch](), 0
    worst_first = sorted(
        output_mismatches.values(), key=lambda output_mismatch: output_mismatch.score.order, reverse=True
    )
    for kind in ("fusion", "state", "drift"):
        for output_mismatch in (output_mismatch for output_mismatch in worst_first if output_mismatch.kind == kind):
            known = {layer for other in found if other.kind == kind for layer in other.region.layers}
            if known.isdisjoint(output_mismatch.region.layers) and not (kind == "drift" and spent):
                search = _Search(judge, source, output_mismatch, feeds[output_mismatch.sample], probes - spent)
                found += search.regions()
                spent += search.spent
    amplified = [output_mismatch for output_mismatch in worst_first if output_mismatch.kind == "amplified"]
    return {
        f"{output_mismatch.kind} {index}": output_mismatch for index, output_mismatch in enumerate(amplified + found)
    }


class _Search:
    """A probe is one compile with some of the taps. A tap inside a bad fusion blocks it, and the output comes right."""

    def __init__(
        self, judge: Judge, source: LiveSource, output_mismatch: OutputMismatch, feed: Values, probes: int
    ) -> None:
        self._judge, self._source, self._output_mismatch, self._feed = judge, source, output_mismatch, feed
        self._golden, self._probes, self.spent = judge.golden(feed), probes, 0
        self._layers = [layer for layer in output_mismatch.region.layers if source.taps.issuperset(layer.outputs)]
        self._window = (0, len(self._layers))  # the untapped layers with which the fault last showed
        self._log: Values | None = None  # that of the window, if it was probed

    def regions(self) -> list[OutputMismatch]:
        """A symptom for each. What is not narrowed down when the probes run out stays as wide as it is."""
        found, end = list[OutputMismatch](), len(self._layers)
        try:
            while end:
                end = self._narrow(end)
                found += self._confirmed(*self._window)
                if end and not self._shows(0, end):
                    break
        except _Diffuse:
            found = found or [replace(self._output_mismatch, is_diffuse=True)]
        except _OutOfProbes:
            if not found or self._window[0] < end:
                found += self._unconfirmed(*self._window, known=found)
        return found if found or self._output_mismatch.kind == "drift" else [self._output_mismatch]

    def _narrow(self, end: int) -> int:
        """Closes the window of untapped layers on the last bad region before `end`, and returns where that starts."""
        self._bisect(range(1, end), lambda start: self._shows(start, end), moves_start=True)
        start, reach = self._window[0], 1
        while start + reach < end and not self._shows(start, start + reach):  # regions are short
            reach *= 2
            if reach > LONGEST_FUSION and self._output_mismatch.score.status == "imprecise":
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
        """Whether the fault shows with these layers untapped. None if the device refuses that set of taps."""
        if self.spent == self._probes:
            raise _OutOfProbes
        self.spent += 1
        untapped = {name for layer in self._layers[start:stop] for name in layer.outputs}
        try:
            log = self._source.probe(
                self._feed, self._golden, untapped, 2 if self._output_mismatch.kind == "state" else 1
            )
        except WorkbenchError as error:
            log_ignored(error, "The device refused a probe, so that set of taps is skipped")
            return None
        log = cast_to_model_types(self._judge.cpu.graph, log, self._golden)
        if self._output_mismatch.output not in log or not self._output_mismatch.reproduces(
            log[self._output_mismatch.output]
        ):
            return False
        self._window, self._log = (start, stop), log
        return True

    def _confirmed(self, start: int, stop: int) -> Iterator[OutputMismatch]:
        """The merged regions of the window that are wrong on their own inputs."""
        if self._log is None and not self._shows(start, stop):
            return
        judge, output_mismatch, first = self._judge, self._output_mismatch, self._layers[start]
        logged = {**self._feed, **(self._log or {})}
        sample = LayerChecker(judge.cpu, output_mismatch.sample, self._golden, logged, judge.strict)
        regions = [region for region in judge.regions.between(logged) if first in region.layers]
        checks = list(sample.checks(regions, judge.precision))
        for check in [check for check in checks if check.failed] or checks[:1]:
            floor = sample.floor(check.region, judge.precision)
            mismatch = Mismatch(floor, check.name, logged[check.name], self._golden[check.name])
            narrowed = replace(output_mismatch, region=check.region, mismatch=mismatch, tap=first.outputs[0])
            if output_mismatch.kind != "drift":
                yield replace(narrowed, score=Score(self._status(sample, check), output_mismatch.score.ratio))
            elif check.failed or _share_off(mismatch.actual, mismatch.expected) > DRIFTED_SHARE:
                yield replace(narrowed, kind="fusion", score=Score("imprecise", check.score.ratio))

    def _status(self, sample: LayerChecker, own: TensorCheck) -> Status:
        """If every layer of the probe is on its floor, later ones only amplify a change of rounding."""
        if own.score.status == "fault":
            return "fault"
        checks = sample.checks(self._judge.regions.between(sample.logged), self._judge.precision)
        wrong = own.failed or inner_quantizers(own.region) or any(check.failed for check in checks)
        return self._output_mismatch.score.status if wrong else "imprecise"

    def _unconfirmed(self, start: int, stop: int, known: Sequence[OutputMismatch]) -> Iterator[OutputMismatch]:
        if self._output_mismatch.kind != "drift" and not any(
            self._layers[start] in other.region.layers for other in known
        ):
            yield replace(self._output_mismatch, region=self._region(self._layers[start : stop + 1]))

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
