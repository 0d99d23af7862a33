"""Sorts the failing cases of one subject into faults, each with its smallest case and its condition."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ..._core.values import joined, shape_of
from ..cases.specimen import DATA, OPSET, TYPE
from ..cases.values import NONFINITE
from .conditions import Condition, learn
from .explore import CaseExplorer, Cures, fails_alike
from .number_formats import format_cause
from .second_look import LOST_TAIL
from .trial import FAILURES, CaseTrial

# The most failing cases of one subject that are shrunk, for each outcome. Further ones join the last fault.
MOST_SHRUNK = {"wrong": 6, "crash": 2, "hang": 1, "imprecise": 2, "disputed": 1, "open": 3}
# The share of `max_probes` that a finding gets which does not fail the sweep.
MINOR_SHARE = 0.25
MANY_VALUES = 50
# A condition is put to the test this often at most. With this many failing cases, a few exceptions do not change it.
ROUNDS, ENOUGH_FAILING = 3, 30


@dataclass
class Fault:
    """The failing cases that have one cause. `members` are those of them that the sweep drew."""

    smallest: CaseTrial
    condition: Condition = field(default_factory=lambda: Condition(()))
    members: list[CaseTrial] = field(default_factory=list)
    cures: Cures = field(default_factory=dict)

    def has(self, trial: CaseTrial) -> bool:
        return trial in self.members or (self.may_have(trial) and self.condition.holds(trial.specimen.facts))

    def may_have(self, trial: CaseTrial) -> bool:
        """A fault of a number format shows only in a case that reaches the limit of that format."""
        return format_cause(self.smallest) in (None, format_cause(trial))

    @property
    def needs(self) -> dict[str, object]:
        """The choices of the smallest case that are neither the simplest nor sizes, by their names without an axis."""
        return needs_of(self.smallest)


def needs_of(trial: CaseTrial) -> dict[str, object]:
    needed = ((name, c.value) for name, c in trial.specimen.choices.items() if not (c.is_simplest or c.is_size))
    return {_stem(name): _kind(name, value) for name, value in needed}


def _kind(name: str, value: object) -> object:
    """Return what two values of a choice must share for their faults to be the same."""
    if name == TYPE:
        return "an integer" if "int" in str(value) else value
    return value if isinstance(value, str) and (name != DATA or value == NONFINITE) else True


def find_faults(explorer: CaseExplorer, failing: Sequence[CaseTrial], max_probes: int) -> list[Fault]:
    """Return the faults. Each failing case is a member of one."""
    faults, shrunk = list[Fault](), dict.fromkeys(FAILURES, 0)
    for trial in _in_turn(explorer, failing, faults, max_probes // 2):
        is_minor = _is_minor(trial)
        explorer.probes = probes = round(max_probes * (MINOR_SHARE if is_minor else 1) / 2)
        alike = [fault for fault in faults if fails_alike(fault.smallest, trial)]
        if alike and (shrunk[trial.outcome] >= MOST_SHRUNK[trial.outcome] or trial.outcome == "open"):
            _nearest(alike, trial).members.append(trial)
            continue
        known = [fault for fault in faults if fault in alike or (is_minor and fault.smallest.outcome == "wrong")]
        fault, rest = _explaining(explorer, known, trial)
        if fault is None:
            shrunk[trial.outcome] += 1
            simplified, smallest = _shrunk(explorer, rest, alike)
            if (fault := next((f for f in alike if _is_same(f, smallest)), None)) is None:
                faults.append(fault := Fault(smallest))
                _learn_condition(explorer, fault, simplified, faults[:-1], probes)
        fault.members.append(trial)
    for fault in faults:
        fault.condition = _condition(explorer, fault, [other for other in faults if other is not fault])
    return faults


def _in_turn(
    explorer: CaseExplorer, failing: Sequence[CaseTrial], faults: Sequence[Fault], probes: int
) -> Iterator[CaseTrial]:
    """Yield the failing cases, the worst first. A probe follows if it failed in a way that none of them did.

    A fault hides others in its cases. So as many cases are then drawn again, outside of the conditions found.
    """
    yield from sorted(failing, key=_urgency)
    for trial in [trial for trial in explorer.trials if trial.outcome in FAILURES and not _is_minor(trial)]:
        if not any(fails_alike(fault.smallest, trial) for fault in faults):
            yield trial
    hiding = [fault for fault in faults if not _is_minor(fault.smallest)]
    hidden = sum(len(fault.members) for fault in hiding if not format_cause(fault.smallest))
    further = explorer.draw_outside([fault.condition for fault in hiding], min(hidden, probes))
    yield from sorted((trial for trial in further if trial.outcome in FAILURES), key=_urgency)


def _urgency(trial: CaseTrial) -> tuple[int, bool, int]:
    """The cases that a number format may explain come first, so that no other fault's condition takes them in."""
    return FAILURES.index(trial.outcome), not format_cause(trial), -_wrong_values(trial)


def _shrunk(explorer: CaseExplorer, trial: CaseTrial, known: Sequence[Fault]) -> tuple[CaseTrial, CaseTrial]:
    """Return the case with only the choices that it needs, and then with the least sizes too.

    It keeps each choice that cures a known fault, or it would shrink into a case of that one.
    """
    if _is_widespread(trial) and (bare := explorer.bare(trial)):
        trial = bare
    kept = {name for fault in known for name in _curing(explorer, fault, trial)}
    simplified = explorer.simplified(trial, kept)
    return simplified, explorer.shrunk(simplified, kept)


def _curing(explorer: CaseExplorer, fault: Fault, trial: CaseTrial) -> Iterator[str]:
    """Yield the choices of the case with which the fault does not show."""
    names = {name for name, _ in fault.cures}
    for name, choice in trial.specimen.choices.items():
        if name in names and not choice.is_simplest:
            other = fault.cures.get((name, choice.value)) or explorer.changed(fault.smallest, {name: choice.value})
            yield from [name] * bool(other and other.outcome == "right")


def _is_widespread(trial: CaseTrial) -> bool:
    """Tell whether the failure may be one of those that show in many operators, and so gets few probes in each."""
    return trial.outcome == "open" or trial.remark == LOST_TAIL or format_cause(trial) is not None


def _is_minor(trial: CaseTrial) -> bool:
    return FAILURES.index(trial.outcome) > FAILURES.index("wrong")


def _wrong_values(trial: CaseTrial) -> int:
    """Count the values that differ, up to a limit. A case with many needs no luck to fail, so it shrinks truly."""
    if (mismatch := trial.mismatch) is None or shape_of(mismatch.actual) != shape_of(mismatch.expected):
        return 0
    return min(int(mismatch.floor.wrong(mismatch.name, mismatch.actual).sum()), MANY_VALUES)


def size_of(trial: CaseTrial) -> int:
    return sum(joined(value).size for value in trial.specimen.golden.values())


def _explaining(explorer: CaseExplorer, faults: Sequence[Fault], trial: CaseTrial) -> tuple[Fault | None, CaseTrial]:
    """Return the known fault that explains the case. If none does, return the case without what those faults need.

    Outside of a fault's condition, a case is explained if it has what the fault needs, and is right without that.
    """
    faults = [fault for fault in faults if fault.may_have(trial)]
    if fault := next((fault for fault in faults if fault.condition.holds(trial.specimen.facts)), None):
        return fault, trial
    for fault in faults:
        needs = {name: value for name, value in fault.needs.items() if name != OPSET}
        if (causes := needs.keys() - {TYPE}) and needs.items() <= needs_of(trial).items():
            choices = trial.specimen.choices
            other = explorer.changed(trial, {n: c.options[0] for n, c in choices.items() if _stem(n) in causes})
            if other and other.outcome == "right":
                return fault, trial
            trial = other if other and fails_alike(other, trial) else trial
    return None, trial


def _is_same(fault: Fault, smallest: CaseTrial) -> bool:
    """Tell whether another smallest case shows the same fault: it needs the same choices, with any values."""
    ours, theirs = ({**needs_of(trial), OPSET: True} for trial in (fault.smallest, smallest))
    if (known := format_cause(smallest)) or format_cause(fault.smallest):
        return known == format_cause(fault.smallest)
    is_part = (ours.items() <= theirs.items() or theirs.items() <= ours.items()) and min(len(ours), len(theirs)) > 1
    return ours == theirs or is_part or fault.condition.holds(smallest.specimen.facts)


def _nearest(faults: Sequence[Fault], trial: CaseTrial) -> Fault:
    def unmet(fault: Fault) -> int:
        return sum(not clause.holds(trial.specimen.facts) for clause in fault.condition.clauses)

    return min(reversed(faults), key=unmet)


def _learn_condition(
    explorer: CaseExplorer, fault: Fault, simplified: CaseTrial, others: Sequence[Fault], probes: int
) -> None:
    """Give the fault a condition, and learn it again for as long as further cases contradict it."""
    smallest = fault.smallest
    fault.cures = explorer.vary(simplified, smallest, 0 if _is_widespread(smallest) else probes // 2)
    fault.condition = _condition(explorer, fault, others)
    for _ in range(0 if _is_minor(smallest) or _is_widespread(smallest) else ROUNDS):
        failing = [t for t in _failing(explorer, fault, others) if fault.condition.holds(t.specimen.facts)]
        is_true = explorer.put_to_test(fault.condition, failing, probes // ROUNDS)
        earlier, fault.condition = fault.condition, _condition(explorer, fault, others)
        if str(fault.condition) == str(earlier) and (is_true or len(failing) > ENOUGH_FAILING):
            break


def _failing(explorer: CaseExplorer, fault: Fault, others: Sequence[Fault]) -> list[CaseTrial]:
    """Return the cases that fail as the fault's smallest does, except those of the other faults."""
    others = [other for other in others if fails_alike(other.smallest, fault.smallest)]
    own = (fault.smallest, *fault.members)
    alike = (trial for trial in explorer.trials if fails_alike(trial, fault.smallest) and fault.may_have(trial))
    return [trial for trial in alike if trial in own or not any(other.has(trial) for other in others)]


def _condition(explorer: CaseExplorer, fault: Fault, others: Sequence[Fault]) -> Condition:
    """Learn a fault's condition from all cases that were run."""
    smallest, failing = fault.smallest, [trial.specimen.facts for trial in _failing(explorer, fault, others)]
    comparable = (t for t in explorer.trials if smallest.outcome == "open" or not t.specimen.left_open)
    right = [trial.specimen.facts for trial in comparable if trial.outcome == "right"]
    cured = [trial.specimen.facts for trial in fault.cures.values()]
    anchor, needs = smallest.specimen.facts, needs_of(smallest)
    if _is_widespread(smallest):  # its few probes cannot tell other facts from chance
        anchor = {name: value for name, value in anchor.items() if _stem(name) in needs}
    return learn(anchor, failing, right, needs, cured)


def _stem(name: str) -> str:
    return name.partition("[")[0].strip("`")
