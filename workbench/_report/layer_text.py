"""What the views say of one layer: its status in words, and its figures with their units."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property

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
        return next(own, None) if row.status in ("fault", "imprecise") else None

    def status(self, row: LayerRow) -> str:
        """Return the status to show. The table of layers calls a disputed layer a fault."""
        return "disputed" if (found := self.accusation(row)) and found.severity == "disputed" else row.status

    def fusion(self, row: LayerRow) -> FindingData | None:
        """Return the finding by which the layer is wrong only without taps, if there is one."""
        return found if (found := self.accusation(row)) and found.tap else None

    def standing(self, row: LayerRow) -> str:
        """Return the sentences that explain the layer's status."""
        if row.status == "unchecked":
            return f"It was not checked: {row.note}."
        return self.brief(self._judgement(row) + (f" Note: {row.note}." if row.note else ""))

    def facts(self, row: LayerRow) -> Iterator[tuple[str, str]]:
        """Yield a label and a text for each thing that is known of the layer."""
        if not math.isnan(row.max_abs):
            cosine = "" if math.isnan(row.cosine) else f", cosine {row.cosine:.6f}"
            yield "Accumulated device error", f"{_error(row, row.max_abs, row.sqnr_db)}{cosine} (tapped run)"
        if not math.isnan(row.local_max_abs):
            times = _against_floor(row)
            yield "Local device error", f"{_error(row, row.local_max_abs, row.local_sqnr_db)}{times} (tapped run)"
        if row.resolution < math.inf:
            yield "Resolution", f"a random error of {text.percent(row.resolution)} of its RMS would fail the run"
        if (fusion := self.fusion(row)) and fusion.sqnr_db is not None:
            yield "Without taps", f"the fused layers' output has an SQNR of {text.figure(fusion.sqnr_db, '.1f')} dB"
        if loss := self._losses.get(row.name):
            own, total = (text.figure(x, ".1f") for x in (loss.local_sqnr_db, loss.sqnr_db))
            yield "Quantization loss", f"SQNR {own} dB from this layer, and {total} dB with the layers before it"
        if row.off_by_one > 0:
            yield "Off by one step", f"{row.off_by_one:.2%} of the values"
        if row.nonfinite:
            yield "NaN or Inf", text.count(row.nonfinite, "value")
        if row.placement == "cpu":
            yield "Ran on", f"the CPU: {row.reason}" if row.reason else "the CPU"
        yield "Tensor", self.brief(row.output)
        yield from self._verdict.facts.get(row.name, ())

    def origin(self, tensor: str, arrays: LayerTensors) -> str:
        """Return the sentence that says which run and which sample a tensor's arrays are from."""
        # Results of format 1 do not mark the arrays of an untapped run.
        untapped = arrays.untapped or any(found.tap and found.tensor == tensor for found in self._verdict.findings)
        sample = f", on {self._verdict.sample_noun} {arrays.sample}" if self._verdict.samples > 1 else ""
        return f"These values are from the {'run without taps' if untapped else 'tapped run'}{sample}."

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
        found, is_measured = self.accusation(row), not math.isnan(row.local_ratio)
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
        whole = " It is among the layers of a finding on the whole run." if self.findings(row) else ""
        return f"It is right on the inputs that the device gave it.{inherited}{whole}"


def with_unit(row: LayerRow, error: float) -> str:
    """Return one of a layer's errors as text. That of a quantized layer is in steps."""
    in_steps = not math.isnan(row.off_by_one + error)
    return text.figure(error) + (f" step{'' if error == 1 else 's'}" if in_steps else "")


def _against_floor(row: LayerRow) -> str:
    """Return the words that give a layer's score, and the scores that would be too much."""
    if not row.local_ratio > 0:
        return ""
    limits = f"; up to {row.ok_ratio:.3g} is rounding, and above {row.fault_ratio:,.0f} is a fault"
    return f", {text.figure(row.local_ratio)} times the noise floor{'' if math.isnan(row.ok_ratio) else limits}"


def _error(row: LayerRow, largest: float, sqnr_db: float) -> str:
    return f"up to {with_unit(row, largest)}, SQNR {text.figure(sqnr_db, '.1f')} dB" if largest else "none"
