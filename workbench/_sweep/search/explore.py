"""Runs the neighbours of a failing case: smaller ones, and ones that differ in a single choice."""

import random
from collections import Counter
from collections.abc import Container, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, TypeAlias

from ..._core.interrupts import is_hurried
from ..cases.choices import Choice
from ..cases.specimen import DATA, TYPE, Specimen, SweepSubject
from ..cases.stream import redrawn
from .conditions import Condition
from .trial import CaseTrial, Tester

# What a probe costs, if the device does not survive it. A hang costs a whole timeout.
COSTS = {"crash": 2, "hang": 25}
# These sizes lie on both sides of the usual widths of vectors.
TRIED_SIZES = (2, 16, 65)
MOST_OPTIONS = 4
# A relative of a case keeps this share of its choices. So many are drawn to find one that is worth a run.
KEPT_SHARE, DRAWS_FOR_A_PROBE = 0.6, 3

# Right cases, by the one choice and its value in which each differs from a failing case.
Cures: TypeAlias = Mapping[tuple[str, Hashable], CaseTrial]


@dataclass
class CaseExplorer:
    """Runs further cases of one subject, while `probes` last. `trials` has all that were run, and `stream` more."""

    subject: SweepSubject
    tester: Tester
    trials: list[CaseTrial]
    stream: Iterator[Specimen]
    probes: int = 0
    _known: dict[tuple, CaseTrial] = field(default_factory=dict)

    def changed(self, trial: CaseTrial, changes: Mapping[str, Any]) -> CaseTrial | None:
        """Run the trial's case with these choices changed. Return None if there is no such case, or no probe left."""
        if self.probes <= 0 or is_hurried():
            return None
        return self._run(redrawn(self.subject, trial.specimen.seed, trial.specimen.chosen | dict(changes)))

    def simplified(self, trial: CaseTrial, kept: Container[str] = ()) -> CaseTrial:
        """Return a case of the same sizes that fails in the same way, with only the choices that the failure needs.

        The choices that are `kept` stay. A case that is not small needs no luck with its values to fail.
        """
        return self._with_simplest(trial, [name for name in _complicated(trial, sizes=False) if name not in kept])

    def shrunk(self, trial: CaseTrial, kept: Container[str] = ()) -> CaseTrial:
        """Return the smallest case found that fails in the same way as a `simplified` one."""
        if (smaller := self._with_simplest(trial, _complicated(trial, sizes=True))) is not trial:
            trial = self.simplified(smaller, kept)  # a choice may have become needless
        for name in (name for name in _complicated(trial, sizes=False) if name not in kept):
            trial = self._with_earlier_option(trial, name)
        for name in _complicated(trial, sizes=True):
            trial = self._with_least_size(trial, name)
        return trial

    def bare(self, trial: CaseTrial) -> CaseTrial | None:
        """Return the simplest case of this type and this kind of data, if it fails in the same way."""
        others = {name: c.options[0] for name, c in trial.specimen.choices.items() if name not in (TYPE, DATA)}
        return self._failing(trial, others)

    def vary(self, simplified: CaseTrial, smallest: CaseTrial, probes: int) -> Cures:
        """Run cases that differ in one size from the smallest, or in one other choice from the simplified one.

        The choices that the fault needs come first. Return those of the second kind that are right.
        """
        own = [(smallest, name, c) for name, c in smallest.specimen.choices.items() if c.is_size]
        own += [(simplified, name, c) for name, c in simplified.specimen.choices.items() if not c.is_size]
        changes = [(c.is_simplest, at, trial, name, x) for trial, name, c in own for at, x in enumerate(_others(c))]
        self.probes, cures = probes, {}
        for _, _, trial, name, value in sorted(changes, key=lambda change: change[:2]):
            other = self.changed(trial, {name: value})
            if other and other.outcome == "right" and name != DATA and not trial.specimen.choices[name].is_size:
                cures[name, value] = other
        return cures

    def draw_outside(self, conditions: Sequence[Condition], probes: int) -> list[CaseTrial]:
        """Run the next cases of the stream that meet none of the conditions."""
        drawn = islice(self.stream, DRAWS_FOR_A_PROBE * probes)
        outside = (specimen for specimen in drawn if not any(c.holds(specimen.facts) for c in conditions))
        self.probes, found = probes, []
        while self.probes > 0 and not is_hurried() and (trial := self._run(next(outside, None))):
            found.append(trial)
        return found

    def put_to_test(self, condition: Condition, failing: Sequence[CaseTrial], probes: int) -> bool:
        """Run relatives of the failing cases that meet the condition, or all of it but one clause.

        Return whether the condition foretold each outcome.
        """
        rng, self.probes = random.Random(len(self.trials)), probes
        is_true, tested = True, Counter[tuple[int, ...]]()
        for _ in range(DRAWS_FOR_A_PROBE * probes):
            if self.probes <= 0 or is_hurried():
                break
            parent = rng.choice(failing)
            kept = {name: x for name, x in parent.specimen.chosen.items() if rng.random() < KEPT_SHARE}
            if (specimen := redrawn(self.subject, rng.getrandbits(32), kept, rng)) is None:
                continue
            unmet = tuple(at for at, clause in enumerate(condition.clauses) if not clause.holds(specimen.facts))
            if len(unmet) < 2 and tested[unmet] <= probes / (len(condition.clauses) + 1):
                tested[unmet] += 1
                trial = self._run(specimen)
                is_true &= not trial or not (fails_alike(trial, parent) if unmet else trial.outcome == "right")
        return is_true

    def _with_simplest(self, trial: CaseTrial, names: list[str]) -> CaseTrial:
        """Set runs of these choices to their simplest. A run that the failure needs is halved."""
        pending = [names]
        while pending:
            choices = trial.specimen.choices
            names = [name for name in pending.pop() if name in choices and not choices[name].is_simplest]
            if smaller := names and self._failing(trial, {name: choices[name].options[0] for name in names}):
                trial = smaller
            elif len(names) > 1:
                pending += names[len(names) // 2 :], names[: len(names) // 2]
        return trial

    def _with_earlier_option(self, trial: CaseTrial, name: str) -> CaseTrial:
        choice = trial.specimen.choices.get(name)
        if choice and isinstance(choice.value, int) and choice.value in choice.options:
            earlier = choice.options[1 : choice.options.index(choice.value)][:2]
            return next(filter(None, (self._failing(trial, {name: value}) for value in earlier)), trial)
        return trial

    def _with_least_size(self, trial: CaseTrial, name: str) -> CaseTrial:
        """Grow the size from its least until the case fails, and bisect below that. Odd sizes show tails."""
        if name not in trial.specimen.choices:
            return trial
        low = trial.specimen.choices[name].options[0]
        while name in trial.specimen.choices and (high := trial.specimen.choices[name].value) - low > 1:
            middle = min(2 * low + 1, (low + high) // 2)
            smaller = self._failing(trial, {name: middle})
            if smaller and name in smaller.specimen.choices and smaller.specimen.choices[name].value < high:
                trial = smaller
            elif self.probes > 0:
                low = middle
            else:
                break
        return trial

    def _failing(self, trial: CaseTrial, changes: Mapping[str, Any]) -> CaseTrial | None:
        other = self.changed(trial, changes)
        return other if other and fails_alike(other, trial) else None

    def _run(self, specimen: Specimen | None) -> CaseTrial | None:
        if specimen is None:
            return None
        if (key := (specimen.seed, *specimen.chosen.items())) not in self._known:
            self._known[key] = trial = self.tester.run(specimen)
            self.trials.append(trial)
            self.probes -= COSTS.get(trial.outcome, 1)
        return self._known[key]


def fails_alike(a: CaseTrial, b: CaseTrial) -> bool:
    return a.outcome == b.outcome and (a.outcome != "open" or a.remark == b.remark)


def _complicated(trial: CaseTrial, sizes: bool) -> list[str]:
    return [name for name, c in trial.specimen.choices.items() if not c.is_simplest and c.is_size == sizes]


def _others(choice: Choice) -> Iterator[Any]:
    """Yield some other values for a choice."""
    if choice.is_size:
        near = () if choice.is_simplest else (choice.value + 1, 2 * choice.value - 2)
        sizes = dict.fromkeys((*near, *TRIED_SIZES))
        yield from (size for size in sizes if size != choice.value and choice.options[0] <= size <= choice.options[-1])
    else:
        yield from [option for option in choice.options if option != choice.value][:MOST_OPTIONS]
