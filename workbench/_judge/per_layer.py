"""Judges each region of one sample's log on the device's own inputs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from .._core.errors import ignoring_errors
from .._core.metrics import Metrics
from .._core.precision import Precision
from .._core.profile import DeviceProfile
from .._core.values import Value, Values, is_blank, is_float, joined, same_bits, shape_of
from .._golden.interpreter import Interpreter
from .._model.regions import Region
from .alternatives import Alternatives
from .chance import is_lost, unspecified
from .checks import Mismatch, TensorCheck
from .expectation import Expectation
from .fault_size import Limit, limit_of
from .noise import scale_of
from .noise_floor import ALL_DRAWS, NoiseFloor
from .replay import Replay, shifted
from .score import EQUAL, UNCHECKED, Score
from .signed_weights import CLAUSE, with_signed_weights

NO_REPLAY = "it cannot be replayed on the device's inputs"


@dataclass
class LayerChecker:
    """Checks the regions of one sample.

    `golden` holds the inputs and every layer's output on the CPU. `logged` holds the inputs and the device's tensors.
    `right` holds what those should be: the reference's, or else golden.
    """

    cpu: Interpreter
    index: int
    golden: Values
    logged: Values
    strict: bool
    profile: DeviceProfile
    expectation: Expectation

    def __post_init__(self) -> None:
        self._alternatives = Alternatives(self.cpu, self.golden, self.logged)
        self._accumulated, self._disk = dict[str, Metrics](), self.cpu.budget.disk()
        self.limits: list[Limit] = []
        self.right = self.expectation.tensors

    def floor(self, region: Region, precision: Precision) -> NoiseFloor:
        """Return the region's floor on the device's inputs: around the reference's result, or else the CPU's."""
        replay = Replay.of(self.cpu, region, self.logged, self.golden)
        return NoiseFloor(self.expectation.of_region(replay), precision, self.profile)

    def checks(
        self, regions: Sequence[Region], precision: Precision, with_limits: bool = False
    ) -> Iterator[TensorCheck]:
        """Yield a check for each output of the regions, which must be in execution order.

        `with_limits` adds to `limits` the size of a fault in each.
        """
        for region in self.cpu.budget.trimming(regions):
            is_random, floor = any(map(self.cpu.graph.is_random, region.nodes)), None
            is_spoiled = is_random and any(is_lost(self.logged[name], self.right[name]) for name in region.outputs)
            note = "" if is_spoiled else unspecified(self.cpu, region.nodes)
            with ignoring_errors("A layer cannot be replayed on the device's inputs, so it is unchecked"):
                floor = None if note else self.floor(region, precision)
            for name in region.outputs:
                self._accumulated[name] = metrics = self._measure(name, self.right[name])
                check = TensorCheck(region, name, self.index, UNCHECKED, metrics, Metrics())
                check = self._check(check, floor, precision) if floor else replace(check, note=note or NO_REPLAY)
                if with_limits and floor and check.score.status != "unchecked":
                    self.limits.append(self._limit(floor, check))
                yield check

    def _limit(self, floor: NoiseFloor, check: TensorCheck) -> Limit:
        replay = floor.replay

        def rms(name: str) -> float:
            if name == check.name:
                return check.local.expected_rms
            known = self._accumulated.get(name) if is_float(replay.dtypes.get(name, np.dtype(int))) else None
            return known.actual_rms if known else scale_of(replay.tensor(name))

        is_nan = check.accumulated.expected_nan == check.accumulated.size > 0
        return limit_of(floor, check.name, rms, self.strict, is_nan)

    def _check(self, check: TensorCheck, floor: NoiseFloor, precision: Precision) -> TensorCheck:
        region, name, actual = check.region, check.name, self.logged[check.name]
        score = self._score(floor := self._with_own_zero_point(floor, name), name)
        alternatives = self._alternatives.floors(floor, partial(self.floor, precision=precision), self.strict)
        for alternative in alternatives if score.status != "ok" and self.expectation.is_cpu else ():
            if (second := self._score(alternative, name)).status == "ok":
                floor, score = alternative, second
                break
        self._alternatives.sources[name], expected, local = region, floor.replay.expected[name], check.accumulated
        if expected is not self.right[name]:
            is_known = score is EQUAL and local.size and not local.left_out
            local = local.of_actual_alone() if is_known else self._measure(name, expected)
        blank = is_blank(actual) and not same_bits(actual, self.right[name])
        in_steps = floor.replay.in_steps(name)
        check = replace(check, score=score, metrics=local, local=local, in_steps=in_steps, blank=blank)
        if not check.failed:
            return check if score.status == "ok" else replace(check, note="rounding noise changes its shape")
        if shape_of(expected) == shape_of(self.golden[name]):
            self._alternatives.mismatched.add(name)
        drifts = {source: self._accumulated[source] for source in region.inputs if source in self._accumulated}
        if any(m.nonfinite_mismatch or shape_of(self.logged[n]) != shape_of(self.right[n]) for n, m in drifts.items()):
            return replace(check, score=UNCHECKED, note="its input has a wrong shape, NaN or Inf")  # devices differ
        drift = max((metrics.error_share for metrics in drifts.values()), default=0)
        if self.expectation.might_agree(floor.replay, name, actual, drift):
            return replace(check, score=UNCHECKED, note="the reference departs from the CPU, and had other inputs")
        may_reread = self.profile.reads_other_codes and not self.strict
        if score.status == "fault" and may_reread and self._alternatives.is_within_a_step(floor.replay, name):
            check = replace(check, score=Score("imprecise", score.ratio), within_a_step=True)
        signed = {} if self.strict else with_signed_weights(floor.replay)
        if signed and floor.with_expected(signed).accepts(name, actual):
            check = replace(check, score=Score("imprecise", score.ratio), by_design=CLAUSE)
        if self.cpu.budget.exceeded:
            floor.move_to(self._disk)
        return replace(check, mismatch=Mismatch(floor, name, actual, self.right[name]))

    def _with_own_zero_point(self, floor: NoiseFloor, name: str) -> NoiseFloor:
        """Shift a DynamicQuantizeLinear's expected values to the device's zero point, if that is one step off.

        On symmetric data the zero point is a rounding tie, so both choices are right.
        """
        node, expected = self.cpu.graph.producer[name], floor.replay.expected
        if node.op_type != "DynamicQuantizeLinear" or name != node.output[0] or self.strict:
            return floor
        deciding = node.output[2] if node.output[2] in expected else name
        error = self.cpu.measure(deciding, self.logged[deciding], expected[deciding])
        shift = (2 * error.one_above > error.size) - (2 * error.one_below > error.size)
        return floor.with_expected({name: shifted(joined(expected[name]), shift)}) if shift else floor

    def _score(self, floor: NoiseFloor, name: str) -> Score:
        strict = self.strict and self.expectation.had_same_inputs(floor.replay)
        score = floor.score_capped(name, self.logged[name], 1 if strict else ALL_DRAWS)
        return Score("fault", score.ratio) if strict and score is not EQUAL else score

    def _measure(self, name: str, expected: Value) -> Metrics:
        """Compare the logged tensor with a value. Codes count from their zero point: that offset is no signal."""
        node, is_real = self.cpu.graph.producer[name], is_float(joined(self.golden[name]).dtype)
        zero = 0.0 if is_real else self.cpu.quant_params.mean_zero(name)
        if node.op_type == "DynamicQuantizeLinear" and name == node.output[0]:
            zero = float(np.mean(self.golden.get(node.output[2], 0)))
        return self.cpu.measure(name, self.logged[name], expected, zero)
