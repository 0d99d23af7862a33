"""The summary: the verdict, the accuracy and what to do first, then the notes and what it covers."""

import math
from collections import Counter
from typing import Protocol

import numpy as np

from .._core.errors import listing
from .accuracy import accuracy_line
from .advice import advice, next_steps
from .layer_tensors import LayerTensors
from .schema import FindingData, LayerRow, ResultData

SHOWN_FINDINGS = 5
ENDINGS = {
    True: ".",
    False: ", but the model does not work as shipped.",
    None: ", but it is not known whether the model works.",
}
SLIPS = {"input": "is fed wrongly by", "output": "is read wrongly by"}


class OnDevice(Protocol):
    """What a comparison and a sweep both say of their device."""

    @property
    def device(self) -> str: ...

    @property
    def simulator(self) -> bool: ...


def device_label(verdict: OnDevice) -> str:
    """Return the device's name, marked if it is a simulator."""
    return verdict.device + (" (simulator)" if verdict.simulator else "")


def word(verdict: ResultData) -> str:
    """Return the verdict in a word: the worst severity, or else how far it passes. A partial result is marked."""
    passing = "UNUSABLE" if verdict.usable is False else "INCONCLUSIVE" if verdict.doubts else "OK"
    found = passing if verdict.ok else verdict.findings[0].severity.upper()
    return found + (" (partial)" if verdict.partial else "")


def tone(verdict: ResultData) -> str:
    """Return the status whose colour the banner has."""
    if not verdict.ok:
        return verdict.findings[0].severity
    is_clear = not (verdict.partial or verdict.ruined_on_cpu or verdict.doubts or verdict.usable is None)
    return "fault" if verdict.usable is False else "ok" if is_clear else "imprecise"


def headline(verdict: ResultData) -> str:
    """Return the sentence that says whether the model matches and, if not, where it is wrong."""
    run = f"{verdict.model} on {device_label(verdict)}"
    if verdict.ok:
        kinds = Counter("accepted" if finding.accepted else "imprecise" for finding in verdict.findings)
        rest = " and ".join(count(number, f"{kind} finding") for kind, number in kinds.items())
        new = "new " if kinds["accepted"] else ""
        right = f"{run} has no {new}fault, and {rest}" if verdict.findings else f"{run} matches {verdict.reference}"
        if verdict.usable is not False and verdict.doubts:
            return f"{run} shows no {new}fault{f' and has {rest}' if rest else ''}, but this run cannot rule one out."
        return right + ENDINGS[verdict.usable]
    worst, others = verdict.findings[0], sum(finding.fails for finding in verdict.findings) - 1
    more = f", and there {'is' if others == 1 else 'are'} {count(others, 'more finding')}" if others else ""
    if worst.side == "host":
        slip = SLIPS.get(worst.cause, f"gets wrong weights {place(worst)} from")
        return f"{run} {slip} the host program{more}."
    if worst.side == "model":
        sides = {finding.side for finding in verdict.findings if finding.fails}
        right = f" The run on {device_label(verdict)} matches {verdict.reference}." if sides == {"model"} else ""
        wrong = f"The {worst.step} is wrong" if worst.step else f"{verdict.model} was exported wrongly"
        return f"{wrong} {place(worst)}{more}.{right}"
    if worst.cause == "unsupported":
        return f"{run} cannot run {listing(worst.layers, 2)}{more}."
    verb = "is wrong" if worst.severity == "fault" else f"disagrees with {verdict.reference}"
    return f"{run} {verb} {place(worst)}" + (f", and in {count(others, 'more place')}." if others else ".")


def place(finding: FindingData) -> str:
    """Return the phrase that says where a finding is, such as "at 'conv2'"."""
    if finding.tap:
        return f"at {listing(finding.layers, 2)}, when fused"
    if finding.cause == "flaky" and not finding.tensor:
        return "on some runs"
    if finding.cause in ("fusion", "state") and len(finding.layers) > 1:
        return "as shipped" if finding.cause == "fusion" else "on its second run"
    return f"at {listing(finding.layers, 2)}"


def coverage(verdict: ResultData) -> str:
    """Return the sentence that says how many layers and samples were checked."""
    status = Counter(row.status for row in verdict.rows)
    checked = len(verdict.rows) - status["unchecked"]
    later = checked - verdict.direct
    counts = ", ".join(f"{status[name]} {name}" for name in ("ok", "imprecise", "fault") if status[name])
    samples = count(verdict.samples, verdict.sample_noun)
    samples = f"{verdict.judged_samples} of {samples}" if verdict.judged_samples else samples
    return (
        f"{checked} of {count(len(verdict.rows), 'layer')} checked on {samples} "
        f"{f'in {verdict.number_format}' if verdict.number_format else f'at {verdict.precision}'}: {counts}."
        + (f" {verdict.direct} directly, and {later} only through later layers." if later and verdict.direct else "")
    )


def ruled_out(verdict: ResultData) -> list[str]:
    """Return the sentences that say what a run with no fault rules out, and what it leaves open."""
    if not verdict.ok:
        return []
    if not verdict.direct:
        return list(verdict.doubts)
    if not verdict.resolution_range:
        return [*verdict.doubts, "The pass rules out any changed value in the layers that were checked."]
    typical, worst = map(percent, verdict.resolution_range)
    text = f"The pass rules out a random error above {worst} of a layer's RMS in each layer that was checked"
    return [*verdict.doubts, text + ("." if typical == worst else f", and above {typical} in half of them.")]


def percent(share: float) -> str:
    """Return a share as a percentage with two digits."""
    return f"{np.format_float_positional(100 * share, 2, fractional=False, trim='-')}%"


def described(finding: FindingData, verdict: ResultData) -> list[str]:
    """Return a finding's two lines: where it is with its cause, and its evidence."""
    sample = f", {verdict.sample_noun} {finding.sample}" if verdict.samples > 1 else ""
    severity = ("accepted " if finding.accepted else "") + finding.severity
    return [f"- {severity} {place(finding)} (cause: {finding.cause}{sample})", f"  {finding.evidence}"]


def summary(verdict: ResultData, whole: bool = False) -> str:
    """Return the text summary. Unless it is `whole`, it leaves out the details and all but the first findings."""
    lines = [f"{word(verdict)}: {headline(verdict)}", verdict.partial]
    lines += [" ".join(filter(None, [accuracy_line(verdict), *verdict.loss_remarks[:1]]))]
    lines += [*verdict.reasons, *verdict.loss_remarks[1:], *ruled_out(verdict)]
    lines += [f"What to do: {steps}"] if (steps := next_steps(verdict)) else []
    shown = verdict.findings[: None if whole else SHOWN_FINDINGS]
    for finding in shown:
        lines += described(finding, verdict)
        if not finding.accepted and (whole or finding is shown[0]):
            lines.append(f"  What to do: {advice(finding)}")
    if more := len(verdict.findings) - len(shown):
        lines.append(f"- and {count(more, 'more finding')}")
    notes = [note for note in verdict.notes if whole or note not in verdict.details]
    lines += [f"Note: {note}" for note in notes]
    last = [coverage(verdict), _left_out(verdict)]
    if more := len(verdict.notes) - len(notes):
        last.append(f"See result.details, or --details, for {count(more, 'more note')}.")
    return "\n".join(printable(line) for line in [*lines, " ".join(filter(None, last))] if line)


def _left_out(verdict: ResultData) -> str:
    names = [check.name for check in verdict.checks if not check.ran]
    return f"Not checked: {', '.join(names)}." if names else ""


def no_arrays(row: LayerRow) -> str:
    """Return the sentence that says why the result holds no arrays of a layer."""
    reason = row.note or "they were left out of a saved result, or did not fit in memory"
    return f"This result holds no arrays of {row.name!r}: {reason}."


def coding(arrays: LayerTensors) -> str:
    """Return the sentence that says what a quantized tensor's values stand for, or "" for another tensor."""
    if (arrays.scale, arrays.zero) == (1, 0):
        return ""
    return f"A code stands for (code {'+' if arrays.zero < 0 else '-'} {abs(arrays.zero):g}) * {arrays.scale:g}."


def figure(x: float, spec: str = ".3g", nan: str = "") -> str:
    """Return a number as text. One that was not measured is `nan`."""
    return nan if math.isnan(x) else format(x, spec).replace("inf", "∞")


def short(name: str, length: int) -> str:
    """Shorten a name to `length` characters. The end is kept, because it says the most."""
    name = printable(name)
    return name if len(name) <= length else f"…{name[1 - length :]}"


def printable(line: str) -> str:
    """Escape the characters that are not printable. Names come from the model, and must not control a terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in line)


def moment(created: str) -> str:
    """Return a stored time up to its minutes, or "" for a result that has none."""
    return f"{created[:10]} {created[11:16]} UTC" if created else ""


def count(number: int, noun: str) -> str:
    """Return the number with the noun, in the plural unless the number is 1."""
    return f"{number} {noun}{'' if number == 1 else 's'}"
