"""Judges the model's outputs against the noise floor of the whole run."""

import math
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Literal, TypeAlias

from .._core.precision import FLOAT32, Precision
from .._core.thresholds import BISECT_ENERGY_RATIO, DRAWS, DRIFT, FAR_BEYOND, FEW_QUANTIZERS, LEEWAY, TAIL_SHARE
from .._core.values import Value, Values, same_bits
from .._golden.open_readings import other_results
from .._model import op_traits
from .._model.layers import Layer
from .._model.regions import Region, Regions
from .answers import ChangedAnswer, changed_answer
from .chance import beyond_chance, left_to_chance
from .checks import Mismatch, ScoredTensor, TensorCheck
from .noise_floor import NoiseFloor
from .per_layer import LayerChecker
from .replay import Replay
from .score import EQUAL, UNEQUAL, Score

Kind: TypeAlias = Literal["fusion", "state", "amplified", "drift", "refusal", "unexplained"]
WITH_TAPS = ("amplified", "unexplained")  # the kinds of wrong output that the tapped run shows


@dataclass(frozen=True, eq=False)
class OutputMismatch(ScoredTensor):
    """A wrong output of the model that no failed layer explains, and the region that it points to.

    Kinds: `fusion` shows only without taps. `state` shows only on a second run. `amplified` is a small error that later
    layers make large. `drift` is within the noise floor, and counts only if bisection finds a region for it.
    `unexplained` is an error that the checked layers do not account for, so it lies in the unchecked ones.
    `refusal` is a model that runs only with taps: `remark` is the device's error.

    `reproduces` tells whether another value of the output has the same error. Bisection sets `tap` when it has found
    the smallest region, and `is_diffuse` when no short region shows the error. `share` is the part of the output's
    error that taps take away.
    """

    kind: Kind
    reproduces: Callable[[Value], object] = bool
    tap: str = ""
    is_diffuse: bool = False
    share: float = 1.0
    remark: str = ""

    def __add__(self, other: "OutputMismatch") -> "OutputMismatch":
        return other if other.score.order > self.score.order else self


class EndToEndChecker:
    """Checks one sample's model outputs for errors that the checks of single layers do not show."""

    def __init__(self, checker: LayerChecker, layers: Sequence[Layer], regions: Regions, precision: Precision) -> None:
        self._checker, self._regions, self._precision = checker, regions, precision
        above = {name: regions.above([name]) for name in checker.cpu.graph.outputs if name in checker.logged}
        random = left_to_chance(checker.cpu, layers, checker.golden)
        self._above = {name: region for name, region in above.items() if region.layers and name not in random}
        self.skipped = {name: region for name, region in above.items() if name in random}
        self._floor = self._on_golden(regions.above(self._above))

    def shipped(self, first: Values, second: Values | None = None) -> Iterator[OutputMismatch]:
        """Yield the errors of the model as shipped: those that taps hide, and those that only its second run has."""
        for name in (name for name in self.skipped if name in first):
            replay = self._on_golden(self.skipped[name]).replay
            is_wrong = beyond_chance(replay, name, self._checker.logged[name], self._checker.golden)
            if is_wrong(first[name]):
                yield self._found("fusion", name, first[name], UNEQUAL, is_wrong)
        for name in (name for name in self._above if name in first):
            if not same_bits(first[name], self._checker.logged[name]):
                yield from self._hidden_by_taps(name, first[name])
            exact = self._checker.strict and same_bits(first[name], self._floor.replay.expected[name])
            worse = partial(_worse, self._floor, name, first[name], exact)
            if second and name in second and (score := worse(second[name])):
                yield self._found("state", name, second[name], score, worse)

    def changed_answer(self, runs: Sequence[Values], draws: int) -> ChangedAnswer | None:
        """Return a class or a token that is clearly another than the expected one, in the first run that has it."""
        values = ((name, next(run[name] for run in runs if name in run)) for name in self._above)
        return next(
            filter(None, (changed_answer(self._floor, *pair, self._checker.index, draws) for pair in values)), None
        )

    def is_only_tapped(self, region: Region, shipped: Values) -> bool:
        """Tell whether the region's error makes an output wrong with taps, while all after it are right as shipped."""
        after = [name for name, above in (self._above | self.skipped).items() if region.layers[-1] in above.layers]
        if not all(name in self._above and name in shipped for name in after):
            return False
        logged, error = self._checker.logged, self._floor.replay.error
        cured = (n for n in after if BISECT_ENERGY_RATIO * error(n, shipped[n]) < error(n, logged[n]))
        accepts = self._floor.accepts
        return not all(accepts(n, logged[n]) for n in cured) and all(accepts(n, shipped[n]) for n in after)

    def amplified(self, checks: Collection[TensorCheck]) -> Iterator[OutputMismatch]:
        """Yield the outputs that are far off their floor although no layer before them has failed."""
        for name, above in self._above.items():
            members, actual = set(above.layers), self._checker.logged[name]
            path = [check for check in checks if check.region.layers[-1] in members]
            far = partial(_beyond, name, actual, lambda: FAR_BEYOND * self._floor.precision.band.ok)
            unchecked = [check for check in path if check.score.status == "unchecked"]
            if any(check.failed for check in path) or (unchecked and not self._checker.expectation.is_cpu):
                continue
            if not (score := far(self._tail, DRAWS[:2]) and far(self._smooth)):
                continue
            whole = self._smooth.replay
            others = other_results(whole.cpu, whole.region, whole.inputs) if self._checker.expectation.is_cpu else ()
            if not all(far(self._smooth.with_expected(other)) for other in others):
                continue
            if unchecked:
                yield replace(self._found("unexplained", name, actual, score), region=unchecked[0].region)
            else:
                region, *later = self._from_first_to_matter(name, [*dict.fromkeys(c.region for c in path)], score)
                if any(node.op_type not in op_traits.EXACT for other in later for node in other.nodes):
                    floor, own = self._checker.floor(region, self._floor.precision), region.outputs[0]
                    mismatch = Mismatch(floor, own, self._checker.logged[own], self._checker.right[own])
                    yield replace(self._found("amplified", name, actual, score), region=region, mismatch=mismatch)

    def _hidden_by_taps(self, name: str, value: Value) -> Iterator[OutputMismatch]:
        """Yield the untapped output if it is worse than the tapped one: off its floor, or with a `drift` within it."""
        checker, floor, tapped = self._checker, self._floor, self._checker.logged[name]
        exact = checker.strict and same_bits(tapped, checker.right[name])
        worse, error = partial(_worse, floor, name, tapped, exact), partial(floor.replay.error, name)
        then, now = error(tapped), error(value)
        if (checker.strict or not self._tail.accepts(name, value, DRAWS[1])) and (score := worse(value)):
            precise = None if checker.strict or not checker.expectation.is_cpu else floor.precise()
            if not (precise and precise.accepts(name, value, max_draws=1)):
                # If a small error is not much larger than the tapped run's, only a probe with most of it is recognized.
                least = now / 2 if score.status != "fault" and now <= BISECT_ENERGY_RATIO * then else 0
                found = self._found("fusion", name, value, score, lambda other: error(other) >= least and worse(other))
                yield replace(found, share=1 - then / now if then < now else 0)
        elif 0 < sum(map(op_traits.quantizes, self._above[name].nodes)) <= FEW_QUANTIZERS:
            rounding = FLOAT32.ulp**2 * checker.cpu.measure(name, value, floor.replay.expected[name]).expected_energy
            if now > (limit := DRIFT * max(then, rounding)):
                yield self._found("drift", name, value, EQUAL, lambda other: error(other) > limit)

    def _on_golden(self, region: Region) -> NoiseFloor:
        checker = self._checker
        replay = checker.expectation.of_whole_run(Replay.of(checker.cpu, region, checker.golden, checker.golden))
        return NoiseFloor(replay, self._precision, checker.profile, whole_run=True)

    @cached_property
    def _tail(self) -> NoiseFloor:
        """The floor of the last layers alone. An output that is within it needs no noisy run of all layers."""
        whole = self._floor.replay.region
        early = whole.layers[: -math.ceil(TAIL_SHARE * len(whole.layers))]
        known = {name for layer in early for name in layer.outputs}
        return _smoothed(self._on_golden(self._regions.above(whole.outputs, known)))

    @cached_property
    def _smooth(self) -> NoiseFloor:
        return _smoothed(self._floor)

    def _from_first_to_matter(self, name: str, path: Sequence[Region], final: Score) -> Sequence[Region]:
        """Return the regions of `path` from the first one whose error makes the output wrong.

        It is found by bisection: the CPU continues from the device's tensors at that point, and from the golden ones.
        """

        def spoiled(count: int) -> bool:
            known = {tensor for region in path[: count + 1] for tensor in region.outputs} - {name}
            rest, cpu = self._regions.above([name], known), self._smooth.replay.cpu
            sides = self._checker.logged, self._checker.right
            theirs, ours = (cpu.run(rest.nodes, {n: side[n] for n in rest.inputs}, [name]) for side in sides)
            return LEEWAY * self._smooth.with_expected(ours).score(name, theirs[name], 1).ratio >= final.ratio

        return path[bisect_left(range(len(path) - 1), True, key=spoiled) :]

    def _found(self, kind: Kind, name: str, value: Value, score: Score, reproduces: Callable = bool) -> OutputMismatch:
        floor = self._floor if name in self._above else self._on_golden(self.skipped[name])
        mismatch = Mismatch(floor, name, value, floor.replay.expected[name])
        region, metrics = self._regions.above([name]), self._checker.cpu.measure(name, value, mismatch.expected)
        index = self._checker.index
        return OutputMismatch(region, name, index, score, kind, reproduces, metrics=metrics, mismatch=mismatch)


def _smoothed(floor: NoiseFloor) -> NoiseFloor:
    """Return the floor without the CPU's own error in the tails of Sigmoids.

    That error changes irregularly with the input, and would be taken for the effect of the noise.
    """
    precise = floor.precise() if floor.precision is FLOAT32 and floor.replay.region.has({"Sigmoid"}) else None
    return precise.with_expected(floor.replay.expected) if precise else floor


def _beyond(name: str, value: Value, limit: Callable, floor: NoiseFloor, draws: Sequence[int] = DRAWS) -> Score | None:
    """Return the output's score if it fails, and exceeds `limit()`, with each of these numbers of draws."""
    for max_draws in draws:
        score = floor.score_capped(name, value, max_draws)
        if score.status in ("ok", "unchecked") or score.ratio <= limit():
            return None
    return score


def _worse(floor: NoiseFloor, name: str, before: Value, exact: bool, value: Value) -> Score | None:
    """Return the output's score if it is clearly worse than `before`. With `exact`, any changed bit is worse."""
    if same_bits(value, before) or same_bits(value, floor.replay.expected[name]):
        return None
    if exact:
        return Score("fault", floor.score(name, value, max_draws=1).ratio)
    return _beyond(name, value, lambda: LEEWAY * floor.score(name, before, max_draws=1).ratio, floor)
