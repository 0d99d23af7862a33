"""Judges the model's outputs against the noise floor of the whole run."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Literal, TypeAlias

from .._core.attention_masks import measure_unmasked
from .._core.metrics import Metrics
from .._core.precision import FLOAT32, Precision
from .._core.thresholds import (
    AMPLIFIED,
    AMPLIFIED_SHARE,
    BISECT_ENERGY_RATIO,
    DEEP_MODEL_LAYERS,
    DRIFT,
    FEW_QUANTIZERS,
    TAIL_SHARE,
    UNTAPPED_ERROR_RATIO,
)
from .._core.values import Value, Values, joined, same_bits, shape_of
from .._model import op_traits
from .._model.layers import Layer
from .._model.regions import Region, Regions
from .chance import beyond_chance, left_to_chance
from .checks import Mismatch
from .noise_floor import ALL_DRAWS, NoiseFloor
from .per_layer import LayerChecker
from .replay import Replay
from .score import UNEQUAL, Score

Kind: TypeAlias = Literal["fusion", "state", "amplified", "drift", "refusal"]


@dataclass(frozen=True)
class OutputMismatch:
    """A wrong output of the model that no failed layer explains, and the region that it points to.

    Kinds: `fusion` shows only without taps. `state` shows only on a second run. `amplified` is a small error that later
    layers make large. `drift` is within the noise floor, and counts only if bisection finds a region for it.
    `refusal` is a model that runs only with taps: `remark` is the device's error.

    `reproduces` tells whether another value of the output has the same error. Bisection sets `tap` when it has found
    the smallest region, and `is_diffuse` when no short region shows the error. `share` is the part of the output's
    error that taps take away. `across_runs` is as in a `TensorCheck`.
    """

    kind: Kind
    region: Region
    name: str
    sample: int
    score: Score
    metrics: Metrics
    mismatch: Mismatch | None
    reproduces: Callable[[Value], object] = bool
    tap: str = ""
    is_diffuse: bool = False
    share: float = 1.0
    remark: str = ""
    across_runs: tuple[str, str] | None = None

    @property
    def key(self) -> str:
        """The key under which only the worst mismatch is kept. Each output may have a bad fusion of its own."""
        return f"fusion at {self.name}" if self.kind == "fusion" else self.kind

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
        for name, region in self.skipped.items():
            floor = self._on_golden(region)
            is_wrong = beyond_chance(floor.replay, name, self._checker.logged[name], self._checker.golden)
            if name in first and is_wrong(first[name]):
                yield self._output_mismatch("fusion", name, UNEQUAL, first[name], is_wrong, floor)
        for name in (name for name in self._above if name in first):
            tapped, expected = self._checker.logged[name], self._floor.replay.expected[name]
            strict = self._checker.strict
            worse = partial(_worse, self._floor, name, tapped, strict and same_bits(tapped, self._checker.right[name]))
            drifted = partial(_drifted, expected, tapped)
            if not self._near(name, first[name], tapped) and (score := worse(first[name])):
                if strict or not self._is_unrounded(name, first[name]):
                    reproduces = worse if score.status == "fault" else _most_of(worse, expected, tapped, first[name])
                    found = self._output_mismatch("fusion", name, score, first[name], reproduces)
                    yield replace(found, share=1 - _error_ratio(tapped, first[name], expected))
            elif 0 < sum(map(op_traits.quantizes, self._above[name].nodes)) <= FEW_QUANTIZERS and drifted(first[name]):
                yield self._output_mismatch("drift", name, Score("ok", 0.0), first[name], drifted)
            if second is None or name not in second:
                continue
            worse = partial(_worse, self._floor, name, first[name], strict and same_bits(first[name], expected))
            if score := worse(second[name]):
                yield self._output_mismatch("state", name, score, second[name], worse)

    def refusal(self, error: str) -> OutputMismatch:
        """Return the mismatch of a model that the device runs only with taps."""
        region = self._regions.above(self._checker.cpu.graph.outputs)
        return OutputMismatch("refusal", region, "", self._checker.index, UNEQUAL, Metrics(), None, remark=error)

    def is_only_tapped(self, region: Region, shipped: Values) -> bool:
        """Tell whether the region's error makes an output wrong with taps, while all after it are right as shipped."""
        after = [name for name, above in (self._above | self.skipped).items() if region.layers[-1] in above.layers]
        if not after or not self._above.keys() >= set(after) or not shipped.keys() >= set(after):
            return False
        logged, expected = self._checker.logged, self._floor.replay.expected
        cured = [n for n in after if _error_ratio(shipped[n], logged[n], expected[n]) < 1 / BISECT_ENERGY_RATIO]
        if not any(self._floor.score_capped(name, logged[name]).status != "ok" for name in cured):
            return False
        return all(self._floor.score_capped(name, shipped[name]).status == "ok" for name in after)

    def amplified(self, logged: Sequence[Region], failed: Collection[Region]) -> Iterator[OutputMismatch]:
        """Yield the outputs that are far off their floor although every layer before them is within its own."""
        for name, above in self._above.items():
            members, actual = set(above.layers), self._checker.logged[name]
            path = [region for region in logged if region.layers[-1] in members]
            if any(region in failed for region in path) or self._near(name, actual, leeway=AMPLIFIED):
                continue
            if self._far(name, actual, max_draws=1) and (score := self._far(name, actual, max_draws=ALL_DRAWS)):
                first = self._first_to_matter(name, path, score)
                if any(node.op_type not in op_traits.EXACT for later in path[first + 1 :] for node in later.nodes):
                    floor, own = self._checker.floor(path[first], self._floor.precision), path[first].outputs[0]
                    mismatch = Mismatch(floor, own, self._checker.logged[own], self._checker.golden[own])
                    found = self._output_mismatch("amplified", name, score, actual)
                    yield replace(found, region=path[first], mismatch=mismatch)

    def _on_golden(self, region: Region) -> NoiseFloor:
        checker = self._checker
        inputs = {name: checker.golden[name] for name in region.inputs}
        replay = Replay.of(checker.cpu, region, inputs, checker.golden, is_golden=True)
        floor, reference = NoiseFloor(replay, self._precision, checker.habits, whole_run=True), checker.reference
        return floor.with_expected({**reference.logged, **reference.shipped}) if reference else floor

    def _near(self, name: str, actual: Value, cleared: Value | None = None, leeway: float = 1) -> bool:
        """Tell whether the noise of the last layers alone explains the output. That saves a noisy run of all layers."""
        if same_bits(actual, self._floor.replay.expected[name]) or (cleared is not None and same_bits(actual, cleared)):
            return True
        return not self._checker.strict and self._tail is not None and self._tail.clears(name, actual, leeway)

    def _is_unrounded(self, name: str, actual: Value) -> bool:
        floor = None if self._checker.reference else self._floor.precise()
        return floor is not None and floor.score_capped(name, actual, max_draws=1).status == "ok"

    @cached_property
    def _tail(self) -> NoiseFloor | None:
        whole = self._floor.replay.region
        if len(whole.layers) < DEEP_MODEL_LAYERS or any(map(op_traits.quantizes, whole.nodes)):
            return None
        early = whole.layers[: -int(TAIL_SHARE * len(whole.layers))]
        known = {name for layer in early for name in layer.outputs}
        return self._smoothed(self._on_golden(self._regions.above(whole.outputs, known)))

    @cached_property
    def _smooth(self) -> NoiseFloor:
        return self._smoothed(self._floor)

    def _smoothed(self, floor: NoiseFloor) -> NoiseFloor:
        """Return the floor without the CPU's own error in the tails of Sigmoids.

        That error changes irregularly with the input, and would be taken for the effect of the noise.
        """
        has_tails = floor.precision is FLOAT32 and floor.replay.region.has({"Sigmoid"})
        precise = floor.precise() if has_tails else None
        return precise.with_expected(floor.replay.expected) if precise else floor

    def _far(self, name: str, actual: Value, max_draws: int) -> Score | None:
        score = self._smooth.score(name, actual, max_draws)
        return score if score.status != "ok" and score.ratio > AMPLIFIED * self._floor.precision.band.ok else None

    def _first_to_matter(self, name: str, path: Sequence[Region], final: Score) -> int:
        """Return the index in `path` of the first region whose error makes the output wrong.

        It is found by bisection: the CPU continues from the device's tensors at that point, and from the golden ones.
        """

        def spoiled(count: int) -> bool:
            known = {tensor for region in path[: count + 1] for tensor in region.outputs} - {name}
            rest, cpu = self._regions.above([name], known), self._smooth.replay.cpu
            sides = self._checker.logged, self._checker.golden
            theirs, ours = (cpu.run(rest.nodes, {n: side[n] for n in rest.inputs}, [name]) for side in sides)
            score = self._smooth.with_expected(ours).score(name, theirs[name], max_draws=1)
            return score.ratio >= final.ratio * AMPLIFIED_SHARE

        return bisect_left(range(len(path)), True, key=spoiled)

    def _output_mismatch(
        self, kind: Kind, name: str, score: Score, value: Value, test: Callable = bool, floor: NoiseFloor | None = None
    ) -> OutputMismatch:
        floor, region = floor or self._floor, self._above.get(name) or self.skipped[name]
        golden = floor.replay.expected[name]
        metrics, mismatch = _measured(value, golden) or Metrics(), Mismatch(floor, name, value, golden)
        return OutputMismatch(kind, region, name, self._checker.index, score, metrics, mismatch, test)


def _worse(floor: NoiseFloor, name: str, before: Value, exact: bool, value: Value) -> Score | None:
    """Return the output's score if it is clearly worse than `before`. With `exact`, any changed bit is worse."""
    if same_bits(value, before) or same_bits(value, floor.replay.expected[name]):
        return None
    if exact:
        return Score("fault", floor.score(name, value, max_draws=1).ratio)
    for max_draws in (1, ALL_DRAWS):
        score = floor.score_capped(name, value, max_draws)
        if score.status in ("ok", "unchecked"):
            return None
        if score.ratio <= UNTAPPED_ERROR_RATIO * floor.score(name, before, max_draws=1).ratio:
            return None
    return score


def _most_of(worse: Callable[[Value], object], expected: Value, tapped: Value, shipped: Value) -> Callable:
    """Return the test of whether a probe's output reproduces a small error.

    If the error is not much larger than the tapped run's, only a probe that has most of it can be recognized.
    """
    then, whole = _measured(tapped, expected), _measured(shipped, expected)
    if not (then and whole) or whole.error_energy > BISECT_ENERGY_RATIO * then.error_energy:
        return worse

    def has_most(value: Value) -> bool:
        now = _measured(value, expected)
        return not (now and 2 * now.error_energy < whole.error_energy) and bool(worse(value))

    return has_most


def _error_ratio(value: Value, other: Value, expected: Value) -> float:
    """Return the energy of the value's error over that of the other's, and at most 1."""
    ours, theirs = (_measured(x, expected) for x in (value, other))
    if ours is None or ours.nonfinite_mismatch:
        return 1.0
    if theirs is None or theirs.nonfinite_mismatch:
        return 0.0
    return ours.error_energy / theirs.error_energy if ours.error_energy < theirs.error_energy else 1.0


def _drifted(expected: Value, before: Value, value: Value) -> bool:
    now, then = _measured(value, expected), _measured(before, expected)
    least = DRIFT * FLOAT32.ulp**2
    return bool(now and then and now.error_energy > max(DRIFT * then.error_energy, least * now.expected_energy))


def _measured(value: Value, expected: Value) -> Metrics | None:
    return measure_unmasked(joined(value), joined(expected)) if shape_of(value) == shape_of(expected) else None
