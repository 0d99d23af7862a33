"""What the views say of one layer: its status in words, and its figures with their units."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property

from .._core.status import ACCUSED
from . import text
from .layer_tensors import LayerTensors
from .schema import FindingData, LayerRow, ResultData

LONGEST_NAME, SHORTENED = 80, 40
GIVEN = "On the inputs that the device gave it"
NOT_THE_DEVICE = {
    "input": "The device computes it rightly, from an input that the host program changed.",
    "output": "The device computes it rightly, and the host program misreads its output.",
    "weights": "It was given other weights than the model's.",
}


class LayerText:
    """The words for the layers of one result."""

    def __init__(self, verdict: ResultData) -> None:
        self._verdict, self._losses = verdict, {loss.name: loss for loss in verdict.losses}
        self.finding_numbers = defaultdict[str, list[int]](list)
        for number, finding in enumerate(verdict.findings):
            for name in finding.layers:
                self.finding_numbers[name].append(number)

    def findings(self, row: LayerRow) -> Sequence[FindingData]:
        """Return the findings that name the layer, the worst first."""
        return [self._verdict.findings[number] for number in self.finding_numbers.get(row.name, ())]

    def accusation(self, row: LayerRow) -> FindingData | None:
        """Return the finding that gave the layer its status, if it is accused."""
        own = (finding for finding in self.findings(row) if finding.tensor)
        return next(own, None) if row.status in ACCUSED else None

    def status(self, row: LayerRow) -> str:
        """Return the status to show. The table of layers calls a disputed layer a fault."""
        return "disputed" if (found := self.accusation(row)) and found.severity == "disputed" else row.status

    def fusion(self, row: LayerRow) -> FindingData | None:
        """Return the finding by which the layer is wrong only without taps, if there is one."""
        return found if (found := self.accusation(row)) and found.tap else None

    def scope(self, sample: int | None = None) -> str:
        """Return the words that say which samples a layer's figures are of: one, or all that were judged."""
        verdict = self._verdict
        if sample is not None or verdict.samples == 1:
            return f"on {verdict.sample_noun} {sample or 0}"
        samples = text.count(verdict.samples, verdict.sample_noun)
        return f"over {verdict.judged_samples} of {samples}" if verdict.judged_samples else f"over all {samples}"

    def standing(self, row: LayerRow, sample: int | None = None) -> str:
        """Return the sentences that explain the layer's status. With a `sample`, the row is of that one alone."""
        if row.status == "unchecked":
            return f"It was not checked: {row.note}."
        others = (found for found in self.findings(row) if _accuses(found))
        other = next(others, None) if sample is not None and row.status == "ok" else None
        elsewhere = f" It fails its check {self.scope(other.sample)}." if other and other.sample != sample else ""
        return self.brief(self._judgement(row) + elsewhere + (f" Note: {row.note}." if row.note else ""))

    def causes(self, row: LayerRow, sample: int | None = None) -> Sequence[FindingData]:
        """Return the findings to show with the row. A sample on which the layer is right has none that accuses it."""
        is_spared = sample is not None and row.status == "ok"
        return [found for found in self.findings(row) if not (is_spared and _accuses(found))]

    def figures(self, row: LayerRow, sample: int | None = None) -> Iterator[tuple[str, str]]:
        """Yield a label and a text for each of the device's errors in the layer."""
        verdict, has_several = self._verdict, self._verdict.samples > 1
        run = f"(tapped run, {self.scope(sample)})" if has_several else "(tapped run)"
        if not math.isnan(row.max_abs):
            cosine = "" if math.isnan(row.cosine) else f", cosine {row.cosine:.6f}"
            error = _error(row, row.max_abs, row.sqnr_db)
            yield "Accumulated device error", f"{error}{cosine}, against {verdict.reference} {run}"
        if not math.isnan(row.local_max_abs):
            error = _error(row, row.local_max_abs, row.local_sqnr_db)
            yield "Local device error", f"{error}{_against_floor(row)} {run}"
        if (fusion := self.fusion(row)) and fusion.sqnr_db is not None:
            sqnr = f"{text.figure(fusion.sqnr_db, '.1f')} dB" + f" {self.scope(fusion.sample)}" * has_several
            yield "Without taps", f"the fused layers' output has an SQNR of {sqnr}"
        if row.off_by_one > 0:
            yield "Off by one step", f"{row.off_by_one:.2%} of the values {run}"
        if row.nonfinite:
            yield "NaN or Inf", f"{text.count(row.nonfinite, 'value')} {run}"

    def facts(self, row: LayerRow) -> Iterator[tuple[str, str]]:
        """Yield a label and a text for each thing that is known of the layer, whatever the sample."""
        if row.resolution < math.inf:
            yield "Resolution", f"a random error of {text.percent(row.resolution)} of its RMS would fail the run"
        if loss := self._losses.get(row.name):
            own, total = (text.figure(x, ".1f") for x in (loss.local_sqnr_db, loss.sqnr_db))
            against = "against the float model" + ", over several samples" * (self._verdict.samples > 1)
            yield "Quantization loss", f"SQNR {own} dB from this layer, and {total} dB with those before it, {against}"
            if not math.isnan(loss.cost):
                yield "Cost", f"{loss.cost:.0%} of the outputs' loss, {self.cost_scope}"
        if row.placement == "cpu":
            yield "Ran on", f"the CPU: {row.reason}" if row.reason else "the CPU"
        yield "Tensor", self.brief(row.output)
        yield from self._verdict.facts.get(row.name, ())

    @property
    def cost_scope(self) -> str:
        """The words that say which sample the layers' costs are of."""
        sample = self._verdict.cost_sample
        return "on the worst sample" if sample is None else self.scope(sample)

    @property
    def original(self) -> str:
        """What the outputs of single samples are measured against."""
        return self._verdict.samples_against or self._verdict.original or self._verdict.reference

    @property
    def of_regressions(self) -> str:
        """The sentences that say which samples count as worse, and whose answers are shown."""
        verdict = self._verdict
        has_labels = any(row.name == "accuracy" and not row.is_own for row in verdict.metrics)
        which = "that {} gets right, and the shipped model wrong" if has_labels else "whose answer is not that of {}"
        counted = f"{len(verdict.regressions):,} of {text.count(verdict.samples, verdict.sample_noun)}"
        several = " Of several answers, the worst is shown." * any(row.position for row in verdict.regressions)
        return f"The {counted} {which.format(verdict.original)}, worst first.{several}"

    def answer(self, number: int | None) -> str:
        """Return a class as text. A token has its own text too."""
        word = self._verdict.words.get(str(number))
        return "" if number is None else str(number) if word is None else f"{word!r} ({number})"

    def run(self, tensor: str, arrays: LayerTensors) -> str:
        """Return the words that say which run and which sample a tensor's arrays are from."""
        # Results of format 1 do not mark the arrays of an untapped run.
        fusions = (found for found in self._verdict.findings if found.tap and found.tensor == tensor)
        untapped = arrays.untapped or (arrays.wrong is not None and any(fusions))
        sample = f", {self.scope(arrays.sample)}" if self._verdict.samples > 1 else ""
        return f"{'run without taps' if untapped else 'tapped run'}{sample}"

    def origin(self, tensor: str, arrays: LayerTensors) -> str:
        """Return the sentences that say where a tensor's arrays are from."""
        return f"These values are from the {self.run(tensor, arrays)}. Golden is that of {self._verdict.reference}."

    def brief(self, sentence: str) -> str:
        """Return the sentence with its very long names shortened."""
        for name in self._long_names:
            sentence = sentence.replace(repr(name)[1:-1], text.short(name, SHORTENED))
            sentence = sentence.replace(name, text.short(name, SHORTENED))
        return sentence

    @cached_property
    def _long_names(self) -> list[str]:
        verdict = self._verdict
        names = {
            verdict.model,
            *self.finding_numbers,
            *(name for row in verdict.rows for name in (row.name, row.output)),
        }
        return sorted((name for name in names if len(name) > LONGEST_NAME), key=lambda name: (-len(name), name))

    def _judgement(self, row: LayerRow) -> str:
        found, is_measured = self.accusation(row), not (math.isnan(row.local_ratio) and math.isnan(row.local_max_abs))
        how = {"fault": "wrong", "imprecise": "imprecise"}.get(row.status, "right")
        if row.status == "ok" and any(finding.side == "model" for finding in self.findings(row)):
            return "The device computes it as the model says, but the exported model differs from its source here."
        if found and found.side == "host":
            return NOT_THE_DEVICE.get(found.cause, "The host program is at fault here.")
        if found and found.severity == "disputed":
            return (
                f"The device and {self._verdict.reference} disagree here, and a second opinion sides with the device."
            )
        if found and found.tap:
            return f"With taps it passes. Without them it is fused with others, and their output is {how}."
        if not is_measured:
            return f"It was not measured on its own. It was judged with other layers, whose common output is {how}."
        if row.status != "ok":
            is_merged = found and len(found.layers) > 1
            return f"{GIVEN}, it is {how}{', alone or with the other layers of its finding' if is_merged else ''}."
        inherited = f" They already differ from {self._verdict.reference}'s." if row.max_abs > row.local_max_abs else ""
        is_among = any(not finding.tensor for finding in self.findings(row))
        whole = " It is among the layers of a finding on the whole run." * is_among
        return f"It is right on the inputs that the device gave it.{inherited}{whole}"


def with_unit(row: LayerRow, error: float) -> str:
    """Return one of a layer's errors as text. That of a quantized layer is in steps."""
    in_steps = not math.isnan(row.off_by_one + error)
    return text.figure(error) + (f" step{'' if error == 1 else 's'}" if in_steps else "")


def _accuses(finding: FindingData) -> bool:
    """Tell whether a finding is about a layer's values on the device, and not about the whole run or the export."""
    return bool(finding.tensor) and finding.side != "model"


def _against_floor(row: LayerRow) -> str:
    """Return the words that give a layer's score, and the scores that would be too much."""
    if not row.local_ratio > 0:
        return ""
    limits = f"; up to {row.ok_ratio:.3g} is rounding, and above {row.fault_ratio:,.0f} is a fault"
    return f", {text.figure(row.local_ratio)} times the noise floor{'' if math.isnan(row.ok_ratio) else limits}"


def _error(row: LayerRow, largest: float, sqnr_db: float) -> str:
    return f"up to {with_unit(row, largest)}, SQNR {text.figure(sqnr_db, '.1f')} dB" if largest else "none"
