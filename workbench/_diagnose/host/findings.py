"""One finding for each slip of the host, in place of the findings of the layers that it makes look wrong."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ..._core.errors import ignoring_errors
from ..._core.thresholds import PROOF_RESIDUE
from ..._core.values import Values, is_blank, joined
from ..._judge.checks import TensorCheck
from ..._judge.judge import Judge
from ..._report.input_pictures import input_pictures
from ..._report.schema import OTHER_INPUT, FindingData
from ..._stats.run_stats import RunStats
from ..places.rearrangements import is_copy
from .inputs import InputProof, OtherInput
from .outputs import output_slip

IN_DOUBT = " A fault in one of these merged layers could do the same: log them all to be sure."
NOT_RULED_OUT = "Another input than the given one could do the same: log the input or the first layer to be sure."


class HostSlips:
    """Looks for the host's slips. `explained` are the tensors whose errors those account for."""

    def __init__(self, judge: Judge, stats: RunStats, feeds: Mapping[int, Values], golden: Callable[[int], Values]):
        self._graph, self._stats, self._feeds, self._golden = judge.cpu.graph, stats, feeds, golden
        self._proofs: dict[tuple[str, str], InputProof] = {}
        self._suspected: dict[str, tuple[str, tuple[str, ...]]] = {}
        self._open: set[str] = set()  # the tensors for which another input is neither found nor ruled out
        self.explained: set[str] = set()

    def known(self) -> Iterator[FindingData]:
        """Yield the slips that need no fitted number. They are looked for before any cause of the device."""
        yield from self._of_first_item()
        yield from self._of_outputs()
        yield from self._of_inputs(self._stats.checks, InputProof.known_slip)

    def fitted(self, unknown: Iterable[str]) -> Iterator[FindingData]:
        """Yield the other slips, which may explain the tensors whose cause is `unknown`."""
        yield from self._of_inputs(unknown, InputProof.fitted_slip)

    def with_suspicion(self, finding: FindingData) -> FindingData:
        """Return a device's finding with a hint, if another input may explain it and none was proved."""
        if finding.cause != "unknown" or finding.tensor not in (*self._suspected, *self._open):
            return finding
        words, pictures = self._suspected.get(finding.tensor, ("", ()))
        text = f"It may have had other values than the given ones: {words}." if words else NOT_RULED_OUT
        hints = (*finding.hints, OTHER_INPUT)
        return replace(finding, evidence=f"{finding.evidence} {text}", hints=hints, pictures=pictures)

    def _suspects(self, names: Iterable[str]) -> list[TensorCheck]:
        """Return the lasting faults that a slip may explain. There are none if Workbench itself fed the device."""
        checks = (self._stats.checks[n] for n in names if n not in self.explained and self._stats.origin.has_host)
        faults = (c for c in checks if c.score.status == "fault" and not c.across_runs)
        return [c for c in faults if c.mismatch and not (self._stats.reference and c.mismatch.matches_cpu)]

    def _of_inputs(
        self, among: Iterable[str], search: Callable[[InputProof], OtherInput | None]
    ) -> Iterator[FindingData]:
        names = list(among)
        for name in self._graph.inputs:
            readers = [check for check in self._suspects(names) if name in check.region.inputs]
            readers = [check for check in readers if not _has_simpler_cause(check)]
            lead = min(readers, key=lambda check: len(check.region.layers), default=None)
            x = self._feeds[lead.sample][name] if lead else None
            if lead is None or not isinstance(x, np.ndarray) or x.dtype.kind in "Oc" or not x.size:
                continue
            proof = self._proofs.setdefault((name, lead.name), InputProof(self._stats, self._feeds, name, lead))
            with (
                ignoring_errors("A fit went beyond what the layers run on, so it proves no slip"),
                np.errstate(all="ignore"),
            ):
                if not (other := search(proof)):
                    self._open |= {lead.name} if _may_be_another_input(lead, proof.readers([name])) else set()
                    continue
                wrong = [lead, *(check for check in proof.readers(other.names) if check.failed)]
                pictures = input_pictures(x, other.values)
                if other.is_proved:
                    text = f"The device {_computes(wrong)} rightly, on other values than the given ones: {other.words}."
                    yield replace(self._finding(wrong, "input", text), pictures=pictures)
                else:
                    self._suspected |= {check.name: (other.words, pictures) for check in wrong}

    def _of_outputs(self) -> Iterator[FindingData]:
        slips = {}
        for check in self._suspects(name for name in self._graph.outputs if name in self._stats.checks):
            if (
                check.mismatch
                and not self._was_read_by_device(check.name)
                and (slip := output_slip(check.mismatch, self._golden(check.sample)))
            ):
                slips[check] = slip
        # One output that copies another, which is right, may as well be a layer that was skipped.
        holders = {check.name for check in slips}
        swapped = [check for check, (_, names) in slips.items() if len(names) > 1 and holders.issuperset(names)]
        alone = [check for check, (_, names) in slips.items() if len(names) == 1]
        for group in filter(None, [swapped, alone]):
            words = "; ".join(slips[check][0] for check in group)
            yield self._finding(group, "output", f"The device {_computes(group)} rightly, and is misread: {words}.")

    def _was_read_by_device(self, name: str) -> bool:
        """Tell whether later layers computed from the tensor as it is logged, so that the device itself held that."""
        readers = [check for check in self._stats.checks.values() if name in check.region.inputs]
        return any(check.score.status == "ok" and check.accumulated.error_share > PROOF_RESIDUE for check in readers)

    def _of_first_item(self) -> Iterator[FindingData]:
        """Yield a finding if each output, and each wrong tensor, holds the first item of its batch and nothing more."""
        wrong, first = self._suspects(self._stats.checks), self._stats.first
        if not wrong or first is None:
            return
        logged = (joined(first.logged[name]) for name in self._stats.checks if name in first.logged)
        for check in wrong:
            assert check.mismatch
            actual, expected = joined(check.mismatch.actual), joined(check.mismatch.expected)
            if actual.shape != expected.shape or actual.ndim < 2 or len(actual) < 2 or not is_blank(actual[1:]):
                return
            if not is_copy(actual[0], expected[0], actual[1]):
                return
        if all(is_blank(x[1:]) for x in logged if x.ndim > 1 and len(x) == len(actual)):
            text = f"Only the first item of the batch of {len(actual)} is computed, and the others are never written."
            inputs = ", ".join(map(repr, self._graph.inputs))
            yield self._finding(wrong, "input", f"{text} The device may have been told that {inputs} holds one item.")

    def _finding(self, checks: Sequence[TensorCheck], cause: str, text: str) -> FindingData:
        self.explained.update(check.name for check in checks)
        layers = tuple(dict.fromkeys(name for check in checks for name in check.region.names))
        text += IN_DOUBT if len(checks[0].region.layers) > 1 else ""
        return FindingData(layers, "fault", cause, text, checks[0].sample, checks[0].name, side="host")


def _computes(checks: Sequence[TensorCheck]) -> str:
    """Return a verb that is as sure as the proof: among merged layers, a device's fault can look like a slip."""
    return "seems to compute" if len(checks[0].region.layers) > 1 else "computes"


def _may_be_another_input(lead: TensorCheck, readers: Sequence[TensorCheck]) -> bool:
    """Tell whether all that is known of an input is the output of merged layers, and most of that is wrong."""
    assert lead.mismatch
    if len(lead.region.layers) == 1 or not lead.local.size or not all(check.failed for check in readers):
        return False
    return bool(lead.mismatch.floor.wrong(lead.name, lead.mismatch.actual).mean() > 1 / 2)


def _has_simpler_cause(check: TensorCheck) -> bool:
    """Tell whether the output holds one value throughout, as many faults give, or has overflowed."""
    return check.blank or check.local.nonfinite_mismatch > 0
