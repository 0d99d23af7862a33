"""Sweeps one operator or pattern: runs its cases, and turns the failing ones into findings."""

import math
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice, takewhile

from .._core.errors import ignoring_errors
from .._core.thresholds import FAR_BEYOND
from .._model import op_traits
from .._report.text import count
from .cases.parts import layer_alone
from .cases.specimen import NEARBY, Specimen, SweepSubject
from .cases.stream import cases_of
from .repro import described, files_of
from .schema import LETTERS, Cell, Level, SweepFindingData, SweepPlace
from .search.causes import Cause, cause_of, difference
from .search.explore import CaseExplorer, fails_alike
from .search.faults import Fault, find_faults
from .search.number_formats import format_cause
from .search.trial import FAILURES, CaseTrial, Tester

LEVEL_OF: dict[str, Level] = {"imprecise": "imprecise", "disputed": "disputed", "open": "open"}
# A subject is left after this many cases have ended like this. Each costs a timeout, or a new process.
MOST_DEATHS = {"hang": 2, "crash": 30}
REFUSAL_LENGTH = 300
NOT_AGAIN = "it did not show again in a new process, so it comes by chance or from an earlier model"
OTHER_VALUES = "another run gave other wrong values, as when a kernel reads memory that was never written"


@dataclass(frozen=True)
class Found:
    """A finding in one subject, with what decides whether it is the same as one in another."""

    data: SweepFindingData
    cause: Cause
    family: str
    needs: dict[str, object]


@dataclass
class SubjectResult:
    """`inherited` counts a pattern's failing cases in which an operator fails alone too, by that operator."""

    cells: list[Cell] = field(default_factory=list)
    found: list[Found] = field(default_factory=list)
    inherited: Counter[str] = field(default_factory=Counter)
    note: str = ""


@dataclass
class SubjectRun:
    """`faulty` is what `faulty_ops` gave for the single operators. `max_probes` is for each finding."""

    subject: SweepSubject
    tester: Tester
    max_probes: int
    faulty: Mapping[str, float]
    trials: list[CaseTrial] = field(default_factory=list)
    _stream: Iterator[Specimen] = field(default_factory=lambda: iter(()))
    _deaths: Counter[str] = field(default_factory=Counter)
    _smallest: list[CaseTrial] = field(default_factory=list)  # of the findings that are faults
    _excused: set[CaseTrial] = field(default_factory=set)  # wrong cases whose cause is a choice of design

    def run(self, seed: int, cases: int, advance: Callable[[], None]) -> None:
        """Run the cases."""
        self._stream = takewhile(lambda _: not self._has_died_often, cases_of(self.subject, seed))
        for trial in self.tester.run_all(islice(self._stream, cases)):
            self.trials.append(trial)
            self._deaths[trial.outcome] += 1
            advance()

    def result(self, may_probe: bool = True) -> SubjectResult:
        """Explain the cases that were run. Without `may_probe`, the device is not used again."""
        result, failing = SubjectResult(), []
        for trial in (trial for trial in self.trials if trial.outcome in FAILURES):
            if op := may_probe and self._failing_alone(trial):
                result.inherited[op] += 1
            else:
                failing.append(trial)
        right = [trial for trial in self.trials if trial.outcome == "right"]
        explorer = CaseExplorer(self.subject, self.tester, right + failing, self._stream)
        for fault in find_faults(explorer, failing, self.max_probes * may_probe):
            if op := may_probe and self._failing_alone(fault.smallest):
                result.inherited[op] += len(fault.members)
            else:
                result.found.append(self._found(fault, explorer.trials, may_probe))
        result.cells = list(self._cells())
        if self._has_died_often:
            result.note = (
                f"{self.subject.name} was left after {count(len(self.trials), 'case')}: the device kept dying."
            )
        elif not self.trials and may_probe:
            result.note = f"{self.subject.name} was left out: the CPU cannot compute its cases."
        return result

    @property
    def _has_died_often(self) -> bool:
        return any(self._deaths[outcome] >= most for outcome, most in MOST_DEATHS.items())

    def _failing_alone(self, trial: CaseTrial) -> str:
        """Return an operator of a pattern that is known to fail, and that does so on its own inputs in this case."""
        layers = trial.specimen.layers if self.subject.is_pattern and trial.outcome != "hang" else []
        rank, wrong = FAILURES.index(trial.outcome), FAILURES.index("wrong")
        known = {op: reach if rank <= wrong else math.inf for op, reach in self.faulty.items()}
        for layer in (layer for layer in layers if known.get(layer.shown_op)):
            with ignoring_errors("A layer of a pattern cannot run alone"):
                alone = self.tester.run(layer_alone(trial.specimen, layer))
                if alone.outcome in FAILURES[: max(rank, wrong) + 1] and _explains(alone, trial, known[layer.shown_op]):
                    return layer.shown_op
        return ""

    def _cells(self) -> Iterator[Cell]:
        for dtype in self.subject.types:
            if trials := [trial for trial in self.trials if trial.specimen.dtype == dtype]:
                outcomes = "".join(
                    LETTERS["imprecise" if trial in self._excused else trial.outcome] for trial in trials
                )
                digest = zlib.crc32(repr([(t.specimen.seed, t.specimen.chosen) for t in trials]).encode())
                probed = {LETTERS[t.outcome] for t in self._smallest if t.specimen.dtype == dtype}
                outcomes += "".join(sorted(probed - {*outcomes}))  # a fault that only a probe showed in this type
                refusal = next((trial.remark for trial in trials if trial.outcome == "not supported"), "")
                refusal = " ".join(refusal.partition("Its last output:")[0].split())[-REFUSAL_LENGTH:]
                yield Cell(self.subject.name, dtype, outcomes, f"{digest:08x}", refusal, self.subject.is_pattern)

    def _found(self, fault: Fault, tried: Sequence[CaseTrial], may_probe: bool) -> Found:
        smallest, level = fault.smallest, LEVEL_OF.get(fault.smallest.outcome, "fault")
        cause = cause_of(smallest, [t for t in tried if fails_alike(t, smallest) and fault.has(t)])
        if cause.by_design and level == "fault":
            level = "imprecise"
            self._excused.update(trial for trial in fault.members if trial.outcome == "wrong")
        if level == "fault" and may_probe and self.max_probes and smallest.outcome != "hang":
            cause = self._by_chance(smallest) or cause
        self._smallest += [smallest] * (level == "fault")
        condition = f"when {smallest.remark}" if level == "open" else str(fault.condition)
        types = tuple(dict.fromkeys(t.specimen.dtype for t in (smallest, *fault.members)))
        place = SweepPlace(self.subject.name, self._ops(smallest), condition, len(fault.members), types)
        clauses = [
            f"In the smallest case, {difference(smallest).rstrip('.')}",
            cause.clause[:1].upper() + cause.clause[1:],
            f"In that case, {NEARBY}" if smallest.specimen.chosen.get(NEARBY) else "",
        ]
        text = " ".join(f"{clause.rstrip('.')}." for clause in (*clauses, self._tally(fault)) if clause)
        data = SweepFindingData(level, cause.name, place.condition, text, (place,), described(smallest.specimen))
        data = replace(data, files=files_of(smallest, data, self.tester.session.device, self.tester.origin))
        return Found(data, cause, self.subject.family, fault.needs)

    def _by_chance(self, smallest: CaseTrial) -> Cause | None:
        """Run the case again, and return the cause `flaky` if it does not give the same result."""
        run = self.tester.run if format_cause(smallest) else self.tester.run_anew  # that is found in many operators
        if not fails_alike(again := run(smallest.specimen), smallest):
            return Cause("flaky", NOT_AGAIN, shared=True)
        if (first := smallest.mismatch) and first.name in again.outputs:
            floor = first.floor.with_expected({first.name: first.actual})
            if floor.score(first.name, again.outputs[first.name]).status == "fault":
                return Cause("flaky", OTHER_VALUES)
        return None

    def _ops(self, smallest: CaseTrial) -> tuple[str, ...]:
        if not self.subject.is_pattern:
            return self.subject.ops[:1]
        ops = [layer.tflite_op or node.op_type for layer in smallest.specimen.layers for node in layer.named_nodes]
        return tuple(dict.fromkeys([op for op in ops if op not in op_traits.QUANTIZERS] or self.subject.ops))

    def _tally(self, fault: Fault) -> str:
        """Say how well the condition fits the drawn cases."""
        if fault.smallest.outcome == "open":
            return ""
        inside = sum(fault.condition.holds(trial.specimen.facts) for trial in fault.members)
        right = sum(t.outcome == "right" and fault.condition.holds(t.specimen.facts) for t in self.trials)
        text = f"It shows in {inside} of the {count(inside + right, 'case')} of {self.subject.name} with this condition"
        return text + (f", and in {outside} without it" if (outside := len(fault.members) - inside) else "")


def _explains(alone: CaseTrial, pattern: CaseTrial, reach: float) -> bool:
    """Tell whether a pattern's error is at most `reach` times what its layer's own error leaves in that output."""
    if reach == math.inf or (mismatch := pattern.mismatch) is None:
        return reach == math.inf
    case, name = pattern.specimen, mismatch.name
    carried = case.cpu.resume(case.golden, alone.outputs, [name]).get(name, case.golden[name])
    return mismatch.replay.error(name, mismatch.actual) <= reach**2 * mismatch.replay.error(name, carried)


def faulty_ops(results: Sequence[SubjectResult]) -> dict[str, float]:
    """Return the operators that have a finding of their own which the specification decides.

    Each comes with the multiple of its own error that it can explain in a pattern's wrong case. A fault explains any,
    and a small error none. A choice of design does not fail the sweep, so it must not hide a much larger error.
    """
    faulty: dict[str, float] = {}
    for found in (found for result in results for found in result.found):
        reach = math.inf if found.data.severity == "fault" else FAR_BEYOND * found.cause.by_design
        for op in found.data.ops if found.data.severity in ("fault", "imprecise") else ():
            faulty[op] = max(faulty.get(op, 0), reach)
    return faulty
