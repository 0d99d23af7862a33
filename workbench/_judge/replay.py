"""One region on one set of inputs: its replay on the CPU, and the noise floor around that replay."""

from contextlib import suppress
from copy import copy
from functools import cached_property

import numpy as np

from .._core.attention_masks import measure_unmasked
from .._core.errors import WorkbenchError
from .._core.memory_budget import SpillStore
from .._core.precision import FLOAT32, TF32, Precision
from .._core.thresholds import DRAWS, EARLY_STOP_RATIO, LEAST_VALUES, MAX_RELATIVE_RMS
from .._core.values import Value, Values, is_blank, is_float, joined, same_bits, shape_of
from .._golden.interpreter import Float32Interpreter, Interpreter, NodeHook
from .._model import op_traits
from .._model.regions import Region
from . import score
from .noise import Anchors, Noise, as_real, coarsest, inner_quantizers, is_rounded, is_step, scale_of
from .score import NoiseStats, Score


class NoiseFloor:
    """`golden` gives the types of the region's tensors. `expected` spares the replay where it is known.

    A `whole_run` allows no absolute error in function tails, so that it shows when later layers amplify one.
    """

    def __init__(
        self,
        cpu: Interpreter,
        region: Region,
        inputs: Values,
        golden: Values,
        device: Precision,
        expected: Values | None = None,
        whole_run: bool = False,
    ) -> None:
        self.cpu, self.region, self.inputs = cpu, region, inputs
        names = {name for layer in region.layers for name in (*layer.inputs, *layer.outputs)}
        self._dtypes = {name: joined(golden[name]).dtype for name in names}
        self._whole_run, self._golden = whole_run, {name: golden[name] for name in region.outputs}
        self._baseline = {name: expected[name] for name in region.outputs} if expected else self.replay()
        self.expected = self._baseline
        self._clear_floor(device)

    def _clear_floor(self, device: Precision) -> None:
        self._device = FLOAT32 if device is TF32 and not self.region.has(op_traits.COMPUTE_BOUND) else device
        self.precision = coarsest(self._device, (t for n, t in self._dtypes.items() if is_rounded(self.region, n, t)))
        self._draws, self._noise, self._unstable = 0, dict[str, NoiseStats](), set[str]()
        self._anchors: Anchors = {}

    def replay(self, step: NodeHook | None = None) -> dict[str, Value]:
        return self.cpu.run(self.region.nodes, self.inputs, self.region.outputs, step)

    def with_precision(self, device: Precision) -> "NoiseFloor":
        """The same trial for a device of another precision."""
        other = copy(self)
        other._clear_floor(device)
        return other

    def with_expected(self, expected: Values) -> "NoiseFloor":
        """The same trial and floor, with another opinion of some outputs."""
        other = self.with_precision(self._device)
        other.expected = {name: expected.get(name, value) for name, value in self.expected.items()}
        return other

    def with_float32_intermediates(self) -> "NoiseFloor | None":
        """The same trial for a device that keeps float32 inside a float16 region: no overflow, and other ties."""
        if not self._has_float16:
            return None
        other = self.with_precision(self.precision)
        other.cpu = Float32Interpreter(self.cpu)
        with suppress(WorkbenchError), np.errstate(over="ignore"):  # a subgraph takes only its own types
            other._baseline = other.replay()
            if not any(isinstance(value, list) for value in other._baseline.values()):
                other.expected = {n: joined(x).astype(self._dtypes[n]) for n, x in other._baseline.items()}
                return other
        return None

    def with_smooth_sigmoids(self, anchors: Anchors) -> "NoiseFloor":
        """The same trial, with a floor in which these Sigmoids are smooth."""
        if not anchors:
            return self
        other = self.with_precision(self._device)
        other._anchors = anchors
        return other

    def move_to(self, spill: SpillStore) -> None:
        """Keep the replay and the floor there."""
        same, self._baseline = self.expected is self._baseline, {n: spill(v) for n, v in self._baseline.items()}
        self.expected = self._baseline if same else {name: spill(value) for name, value in self.expected.items()}
        self._golden = {name: spill(value) for name, value in self._golden.items()}
        for noise in self._noise.values():
            noise.typical, noise.extreme = spill.array(noise.typical), spill.array(noise.extreme)

    def in_steps(self, name: str) -> bool:
        """Whether the output is a quantized tensor."""
        dtype = joined(self.expected[name]).dtype
        return dtype.itemsize <= 2 and "int" in dtype.name and any(map(op_traits.quantizes, self.region.nodes))

    def score(self, name: str, actual: Value, patient: bool = True) -> Score:
        """With `patient`, an output that is not ok gets further draws of the floor before it is accused."""
        expected = self.expected[name]
        if same_bits(actual, expected):
            return score.EQUAL
        if self.in_steps(name) and not self._requantizes and shape_of(actual) == shape_of(expected):
            plain = score.steps(joined(actual), joined(expected), None, self.cpu.quant_params.mean_zero(name))
            if plain.status == "ok" or (self.precision is FLOAT32 and len(self.region.layers) == 1):
                return plain
        for draws in DRAWS if patient else DRAWS[:1]:
            self._draw(draws)
            result = self._score(name, actual)
            # 16 bits often round the noise away.
            smooth = name not in self.discontinuous_outputs and joined(expected).itemsize > 2 and not self._has_float16
            if result.status == "ok" or (
                draws > 1 and smooth and result.ratio > EARLY_STOP_RATIO * self.precision.band.fault
            ):
                break
        return score.UNCHECKED if name in self._unstable and result.status != "ok" else result

    def score_capped(self, name: str, actual: Value, patient: bool = True) -> Score:
        """The score, for which a floor as large as the data is no excuse."""
        result = self.score(name, actual, patient)
        if result.status not in ("ok", "imprecise") or not self.relative_rms_error(name, actual):
            return result
        erased = is_blank(actual) and scale_of(joined(self.expected[name])) > self.precision.tiny
        return Score("fault" if erased else "imprecise", result.ratio)

    def relative_rms_error(self, name: str, actual: Value) -> float:
        """The error of a narrow float output as a share of its RMS, if that is too large to pass over. Else 0.

        A device that is nearer to the golden value than the replay has read inputs that were finer than its log.
        """
        a, b = joined(actual), joined(self.expected[name])
        narrow = self.precision.name != FLOAT32.name and b.dtype.itemsize > 1 and not self._requantizes
        if not narrow or not is_float(b.dtype) or b.size < LEAST_VALUES or a.shape != b.shape:
            return 0.0
        share, golden = measure_unmasked(a, b).error_share, joined(self._golden[name])
        lost = share > MAX_RELATIVE_RMS and (
            golden.shape != a.shape or measure_unmasked(a, golden).error_share > MAX_RELATIVE_RMS
        )
        return share if lost else 0.0

    def is_below_format_resolution(self, name: str, actual: Value) -> bool:
        """Whether the output has such a loss, and lies within its floor."""
        return bool(self.relative_rms_error(name, actual)) and self.score(name, actual).status == "ok"

    def clears(self, name: str, actual: Value, leeway: float = 1) -> bool:
        """Whether a few draws put the output within this many times what is ok."""
        for draws in DRAWS[:2]:
            self._draw(draws)
            if self._score(name, actual).ratio <= leeway * self.precision.band.ok:
                return not self.relative_rms_error(name, actual)
        return False

    def wrong(self, name: str, actual: Value) -> np.ndarray:
        """Which elements of an output of the right shape are off their floor."""
        a, b = joined(actual), joined(self.expected[name])
        if not is_float(b.dtype):
            return abs(a.astype(np.int32) - b.astype(np.int32)) > 1 if self.in_steps(name) else np.asarray(a != b)
        self._draw(DRAWS[1])
        error, floor = score.error_and_floor(a, b, self._noise[name].extreme, self.precision)
        allowed = self.precision.band.ok * floor
        if self.relative_rms_error(name, actual):
            allowed = np.minimum(allowed, MAX_RELATIVE_RMS * scale_of(b))
        return np.asarray((error > allowed).reshape(b.shape))

    def _score(self, name: str, value: Value) -> Score:
        if shape_of(value) != shape_of(self.expected[name]):
            return score.UNEQUAL
        actual, expected, noise = joined(value), joined(self.expected[name]), self._noise[name]
        real = is_float(expected.dtype) or expected.dtype.kind == "c"
        if self._requantizes and (
            real or self.in_steps(name) or self.cpu.graph.producer[name].op_type in op_traits.COMPUTE_BOUND
        ):
            return score.requantized(actual, expected, noise, self.precision, self._step(name))
        if self.in_steps(name):
            return score.steps(actual, expected, noise, self.cpu.quant_params.mean_zero(name))
        if not real:
            return score.exact(actual, expected, noise)
        if name in self.discontinuous_outputs:
            return score.floats(actual, expected, noise.extreme, self.precision)
        last = self.cpu.graph.producer[name].op_type
        by_element = self.region.is_elementwise
        spatial = last in ("Conv", "ConvTranspose")  # Winograd mixes neighbouring rows and columns
        sizes = () if by_element else expected.shape[:2] if spatial else expected.shape
        axes = [axis for axis, size in enumerate(sizes) if size > 1]
        typical = self._with_cancellation(name, noise.typical) if self.precision is not FLOAT32 else noise.typical
        return score.floats(
            actual, expected, typical, self.precision, axes, by_element, last not in op_traits.COMPUTE_BOUND
        )

    def _with_cancellation(self, name: str, noise: np.ndarray) -> np.ndarray:
        """A sum is at least as uncertain as the rounding of its logged terms, even where their noise has cancelled."""
        node, shape = self.cpu.graph.producer[name], shape_of(self.expected[name])
        for source in node.input if node.op_type in ("Add", "Sub", "Sum") else ():
            if source in self.inputs and shape_of(term := self.inputs[source]) == shape:
                rounding = np.abs(as_real(joined(term))) * np.float32(self.precision.ulp / 2)
                noise = np.where(np.isfinite(rounding), np.maximum(noise, rounding), noise)
        return noise

    def _draw(self, total: int) -> None:
        centres = {  # where another opinion has another shape, no noise is known
            name: self._baseline[name] if shape_of(self._baseline[name]) == shape_of(value) else value
            for name, value in self.expected.items()
        }
        self._noise = self._noise or {name: NoiseStats() for name in centres}
        for seed in range(self._draws, total):
            rng = np.random.default_rng(seed)
            noise = Noise(self.cpu, self.region, self._device, rng, not self._whole_run, seed % 2 == 1, self._anchors)
            drawn = self._baseline
            with suppress(WorkbenchError):  # noise may flip an index or a size, and break what follows
                drawn = self.replay(noise)
            for name, centre in centres.items():
                if shape_of(drawn[name]) != shape_of(self._baseline[name]):
                    self._unstable.add(name)
                moved = drawn[name] if shape_of(drawn[name]) == shape_of(centre) else centre
                with np.errstate(all="ignore"):
                    self._noise[name].add(joined(moved), joined(centre))
        self._draws = max(self._draws, total)

    @cached_property
    def _has_float16(self) -> bool:
        return np.dtype(np.float16) in self._dtypes.values()

    @cached_property
    def _requantizes(self) -> bool:
        return bool(inner_quantizers(self.region))

    @cached_property
    def discontinuous_outputs(self) -> set[str]:
        """The tensors that noise can move by more than its own size: those at or after a step."""
        graph, found = self.cpu.graph, set[str]()
        for node in self.region.nodes:
            jumps = (is_step(n) or op_traits.quantizes(n) or op_traits.quantizes_within(n) for n in graph.unfold(node))
            if not found.isdisjoint(graph.reads[node.name]) or any(jumps):
                found.update(node.output)
        return found

    def _step(self, name: str) -> float:
        """The distance between the values that a quantized or dequantized output can take, else 0."""
        graph = self.cpu.graph
        if self.in_steps(name):
            return 1.0
        while (node := graph.producer.get(name)) and node.op_type in op_traits.EXACT:
            name = node.input[0]
        if node and node.op_type == "DequantizeLinear" and node.input[1] in graph.constants:
            return float(np.max(np.abs(joined(self.cpu.constant(node.input[1])))))
        return 0.0
