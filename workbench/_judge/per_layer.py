"""Judges each region of one sample's log on the device's own inputs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from .._capture.reference import ReferenceOutputs
from .._core.errors import WorkbenchError, log_ignored
from .._core.memory_budget import SpillStore
from .._core.metrics import Metrics
from .._core.precision import Precision
from .._core.thresholds import LEAST_VALUES
from .._core.values import Value, Values, is_blank, is_float, joined, same_bits, shape_of
from .._devices.habits import Habits
from .._golden.interpreter import Interpreter
from .._golden.ort_kernels import in_one_session
from .._model.regions import Region
from .alternative_inputs import AlternativeInputs
from .chance import unspecified
from .checks import Mismatch, TensorCheck
from .noise_floor import ALL_DRAWS, NoiseFloor
from .reference_outputs import expecting_reference, reference_had_same_inputs, reference_might_agree
from .replay import Replay
from .score import EQUAL, UNCHECKED, Score


@dataclass
class LayerChecker:
    """Checks the regions of one sample.

    `golden` holds the inputs and every layer's output on the CPU. `logged` holds the inputs and the device's tensors.
    """

    cpu: Interpreter
    index: int
    golden: Values
    logged: Values
    strict: bool
    habits: Habits
    reference: ReferenceOutputs | None = None
    _drifted: set[str] = field(default_factory=set)  # logged tensors that differ from golden
    _broken: set[str] = field(default_factory=set)  # those with another shape, or with NaN or Inf of their own

    def __post_init__(self) -> None:
        self._other_inputs = AlternativeInputs(self.cpu, self.logged)

    def replay(self, region: Region, is_golden: bool = False) -> Replay:
        """Replay the region on the inputs that the device had."""
        return Replay.of(self.cpu, region, {name: self.logged[name] for name in region.inputs}, self.golden, is_golden)

    def floor(self, region: Region, precision: Precision) -> NoiseFloor:
        """Return the noise floor of the region's replay on the device's inputs."""
        return NoiseFloor(self.replay(region), precision, self.habits)

    def checks(self, regions: Sequence[Region], precision: Precision) -> Iterator[TensorCheck]:
        """Yield a check for each output of the regions, which must be in execution order."""
        for region in self.cpu.budget.trimming(regions):
            accumulated = {name: self._accumulated(name) for name in region.outputs}
            is_spoiled = any(self._is_nan_by_itself(region, metrics) for metrics in accumulated.values())
            note = "" if is_spoiled else unspecified(self.cpu, region.nodes)
            try:
                floor = None if note else self.expected_floor(region, precision)
            except WorkbenchError as error:
                log_ignored(error, "A layer cannot be replayed on the device's inputs, so it is unchecked")
                floor, note = None, "it cannot be replayed on the device's inputs"
            for name, metrics in accumulated.items():
                if floor:
                    yield self._check(floor, name, metrics, precision)
                else:
                    yield TensorCheck(region, name, self.index, UNCHECKED, metrics, Metrics(), note=note)

    def _is_nan_by_itself(self, region: Region, metrics: Metrics) -> bool:
        """Tell whether a random region's output is mostly NaN or Inf, and the CPU's not. No draw explains that."""
        is_lost = 2 * metrics.nonfinite_mismatch > metrics.size >= LEAST_VALUES
        is_clean = not (metrics.expected_nan or metrics.expected_inf)
        return is_lost and is_clean and any(map(self.cpu.graph.is_random, region.nodes))

    @property
    def right(self) -> Values:
        """The values that the device's log should have: the reference's, or else golden."""
        return self.reference.logged if self.reference else self.golden

    def expected_floor(self, region: Region, precision: Precision) -> NoiseFloor:
        """Return the floor that the device is judged by: around the reference's result, or else the CPU's."""
        if self.reference:
            return NoiseFloor(expecting_reference(self.reference, self.replay(region)), precision, self.habits)
        return NoiseFloor(
            self.replay(region, is_golden=self._drifted.isdisjoint(region.inputs)), precision, self.habits
        )

    def _check(self, floor: NoiseFloor, name: str, accumulated: Metrics, precision: Precision) -> TensorCheck:
        region, actual = floor.replay.region, self.logged[name]
        floor = self._with_own_zero_point(floor, name)
        score = self._score(floor, name)
        alternatives = self._other_inputs.floors(floor, partial(self.floor, precision=precision), self.strict)
        for alternative in alternatives if score.status != "ok" and not self.reference else ():
            if (second := self._score(alternative, name)).status == "ok":
                floor, score = alternative, second
                break
        self._other_inputs.sources[name] = region
        expected = floor.replay.expected[name]
        if expected is self.right[name]:
            local = accumulated
        elif score is EQUAL and accumulated.size and not accumulated.left_out:
            local = accumulated.of_actual_alone()
        else:
            local = self._measure(name, expected)
        blank = name in self._drifted and is_blank(actual)
        in_steps = floor.replay.in_steps(name)
        check = TensorCheck(region, name, self.index, score, accumulated, local, in_steps, blank=blank)
        if score.status == "ok":
            return check
        if score.status == "unchecked":
            return replace(check, note="rounding noise changes its shape")
        if shape_of(expected) == shape_of(self.golden[name]):
            self._other_inputs.mismatched.add(name)
        if not self._broken.isdisjoint(region.inputs):  # devices differ in how they treat such inputs
            return replace(check, score=UNCHECKED, note="its input has a wrong shape, NaN or Inf")
        if self.reference and reference_might_agree(self.reference, floor.replay, name, actual):
            return replace(check, score=UNCHECKED, note="the reference departs from the CPU, and had other inputs")
        may_reread = self.habits.reads_other_codes and not self.strict
        if score.status == "fault" and may_reread and self._other_inputs.is_within_a_step(floor.replay, name):
            check = replace(check, score=Score("imprecise", score.ratio), within_a_step=True)
        if self.cpu.budget.exceeded:
            floor.move_to(self._disk)
        return replace(check, mismatch=Mismatch(floor, name, actual, self.right[name]))

    def _with_own_zero_point(self, floor: NoiseFloor, name: str) -> NoiseFloor:
        """Shift a DynamicQuantizeLinear's expected values to the device's zero point, if that is one step off.

        On symmetric data the zero point is a rounding tie, so both choices are right.
        """
        node = self.cpu.graph.producer[name]
        if node.op_type != "DynamicQuantizeLinear" or name != node.output[0] or self.strict:
            return floor
        deciding = node.output[2] if node.output[2] in floor.replay.expected else name
        ours, theirs = joined(floor.replay.expected[deciding]), joined(self.logged[deciding])
        shift = np.median(theirs.astype(np.int16) - ours) if ours.size and ours.shape == theirs.shape else 0
        if abs(shift) != 1:
            return floor
        shifted = np.clip(joined(floor.replay.expected[name]) + shift, 0, 255)
        return floor.with_expected({name: np.asarray(shifted, np.uint8)})

    def _score(self, floor: NoiseFloor, name: str) -> Score:
        strict = self.strict and (self.reference is None or reference_had_same_inputs(self.reference, floor.replay))
        score = floor.score_capped(name, self.logged[name], 1 if strict else ALL_DRAWS)
        if not strict or same_bits(self.logged[name], floor.replay.expected[name]):
            return score
        others = floor.replay.run(self._unpacked.run_node) if self._unpacked else self._plain_session
        plain = name in others and same_bits(self.logged[name], others[name])
        return Score("ok" if plain else "fault", score.ratio)

    @cached_property
    def _disk(self) -> SpillStore:
        return self.cpu.budget.disk()

    @cached_property
    def _unpacked(self) -> Interpreter | None:
        """For a big model, an interpreter whose results `strict=` accepts too.

        ONNX Runtime is not asked to pack a big model's weights, and that gives other bits, which are also right.
        """
        return Interpreter(self.cpu.graph) if self.cpu.graph.program.is_big and not self.reference else None

    @cached_property
    def _plain_session(self) -> Values:
        """For a float16 model, the tensors from a single ONNX Runtime session. `strict=` accepts their bits too."""
        half = not self.reference and any(joined(value).dtype == np.float16 for value in self.golden.values())
        return in_one_session(self.cpu.graph, {name: self.golden[name] for name in self.logged}) if half else {}

    def _accumulated(self, name: str) -> Metrics:
        actual, golden = self.logged[name], self.right[name]
        metrics = self._measure(name, golden)
        if metrics.differing or not same_bits(actual, golden):
            self._drifted.add(name)
        if metrics.nonfinite_mismatch or shape_of(actual) != shape_of(golden):
            self._broken.add(name)
        return metrics

    def _measure(self, name: str, expected: Value) -> Metrics:
        if shape_of(self.logged[name]) != shape_of(expected):
            return Metrics()
        return self.cpu.measure(name, joined(self.logged[name]), joined(expected), self._zero_point(name))

    def _zero_point(self, name: str) -> float:
        """Return the tensor's zero point, or 0. Without it, the offset of a uint8 tensor would count as signal."""
        node = self.cpu.graph.producer[name]
        if node.op_type == "DynamicQuantizeLinear" and name == node.output[0]:
            return float(np.mean(self.golden.get(node.output[2], 0)))
        return 0.0 if is_float(joined(self.golden[name]).dtype) else self.cpu.quant_params.mean_zero(name)
