"""The noise floor: how far correct arithmetic can be from a replay. A device's output is scored against it."""

import numpy as np

from .._core.attention_masks import measure_unmasked
from .._core.errors import ignoring_errors
from .._core.memory_budget import SpillStore
from .._core.precision import FLOAT32, TF32, Precision
from .._core.thresholds import DRAWS, EARLY_STOP_RATIO, LEAST_VALUES, MAX_RELATIVE_RMS
from .._core.values import Value, Values, is_blank, is_float, joined, same_bits, shape_of
from .._model import op_traits
from . import score
from .noise import Anchors, Noise, as_real, coarsest, is_rounded, scale_of
from .replay import Replay
from .score import NoiseStats, Score

ALL_DRAWS = DRAWS[-1]


class NoiseFloor:
    """The noise floor of a replay on a device of one precision. Noisy replays are drawn when a score needs them.

    A floor for a `whole_run` allows no absolute error in the tails of functions, so that it shows when later layers
    amplify one. The Sigmoids in `anchors` are taken to be smooth.
    """

    def __init__(
        self, replay: Replay, device: Precision, whole_run: bool = False, anchors: Anchors | None = None
    ) -> None:
        region = replay.region
        self.replay, self._whole_run, self._anchors = replay, whole_run, anchors or {}
        self._device = FLOAT32 if device is TF32 and not region.has(op_traits.COMPUTE_BOUND) else device
        self.precision = coarsest(self._device, (t for n, t in replay.dtypes.items() if is_rounded(region, n, t)))
        self._draws, self._noise, self._unstable = 0, dict[str, NoiseStats](), set[str]()

    def with_precision(self, device: Precision) -> "NoiseFloor":
        """Return the floor of the same replay on a device of another precision."""
        return NoiseFloor(self.replay, device, self._whole_run)

    def with_expected(self, expected: Values) -> "NoiseFloor":
        """Return the same floor around other expected values for some outputs."""
        return NoiseFloor(self.replay.with_expected(expected), self._device, self._whole_run)

    def with_float32_intermediates(self) -> "NoiseFloor | None":
        """Return the floor for a device that keeps float32 inside a float16 region, if the region is one."""
        replay = self.replay.with_float32_intermediates()
        return NoiseFloor(replay, self.precision, self._whole_run) if replay else None

    def with_smooth_sigmoids(self, anchors: Anchors) -> "NoiseFloor":
        """Return a floor that leaves out the CPU's own error in these Sigmoids."""
        return NoiseFloor(self.replay, self._device, self._whole_run, anchors) if anchors else self

    def move_to(self, spill: SpillStore) -> None:
        """Move the arrays of the replay and of the floor to `spill`."""
        self.replay = self.replay.spilled(spill)
        for noise in self._noise.values():
            noise.typical, noise.extreme = spill.array(noise.typical), spill.array(noise.extreme)

    def score(self, name: str, actual: Value, max_draws: int = ALL_DRAWS) -> Score:
        """Score an output against the floor. One that is not ok gets more draws of noise, up to `max_draws`."""
        replay, expected = self.replay, self.replay.expected[name]
        if same_bits(actual, expected):
            return score.EQUAL
        if replay.in_steps(name) and not replay.requantizes and shape_of(actual) == shape_of(expected):
            plain = score.steps(joined(actual), joined(expected), None, replay.cpu.quant_params.mean_zero(name))
            if plain.status == "ok" or (self.precision is FLOAT32 and len(replay.region.layers) == 1):
                return plain
        for draws in (draws for draws in DRAWS if draws <= max_draws):
            self._draw(draws)
            result = self._score(name, actual)
            if result.status == "ok" or (draws > 1 and self._is_beyond_more_draws(name, result)):
                break
        return score.UNCHECKED if name in self._unstable and result.status != "ok" else result

    def score_capped(self, name: str, actual: Value, max_draws: int = ALL_DRAWS) -> Score:
        """Score an output, and report a large relative error even if the floor is as large."""
        result = self.score(name, actual, max_draws)
        if result.status not in ("ok", "imprecise") or not self.relative_rms_error(name, actual):
            return result
        erased = is_blank(actual) and scale_of(joined(self.replay.expected[name])) > self.precision.tiny
        return Score("fault" if erased else "imprecise", result.ratio)

    def relative_rms_error(self, name: str, actual: Value) -> float:
        """Return a narrow float output's error as a share of its RMS, if that exceeds `MAX_RELATIVE_RMS`. Else 0.

        It is 0 too if the output is that near to the golden value: the device then read finer inputs than it logged.
        """
        a, b = joined(actual), joined(self.replay.expected[name])
        narrow = self.precision.name != FLOAT32.name and b.dtype.itemsize > 1 and not self.replay.requantizes
        if not narrow or not is_float(b.dtype) or b.size < LEAST_VALUES or a.shape != b.shape:
            return 0.0
        share, golden = measure_unmasked(a, b).error_share, joined(self.replay.golden[name])
        if not share > MAX_RELATIVE_RMS:
            return 0.0
        return share if golden.shape != a.shape or measure_unmasked(a, golden).error_share > MAX_RELATIVE_RMS else 0.0

    def is_below_format_resolution(self, name: str, actual: Value) -> bool:
        """Tell whether the output has a large relative error that the format's rounding alone explains."""
        return bool(self.relative_rms_error(name, actual)) and self.score(name, actual).status == "ok"

    def clears(self, name: str, actual: Value, leeway: float = 1) -> bool:
        """Tell whether a few draws bring the output's score within `leeway` times the limit of `ok`."""
        for draws in DRAWS[:2]:
            self._draw(draws)
            if self._score(name, actual).ratio <= leeway * self.precision.band.ok:
                return not self.relative_rms_error(name, actual)
        return False

    def wrong(self, name: str, actual: Value) -> np.ndarray:
        """Mark the elements that are off their floor, in an output of the right shape."""
        a, b = joined(actual), joined(self.replay.expected[name])
        if self.replay.in_steps(name):
            return abs(a.astype(np.int32) - b.astype(np.int32)) > 1
        if not is_float(b.dtype):
            return np.asarray(a != b)
        self._draw(DRAWS[1])
        error, floor = score.error_and_floor(a, b, self._noise[name].extreme, self.precision)
        allowed = self.precision.band.ok * floor
        if self.relative_rms_error(name, actual):
            allowed = np.minimum(allowed, MAX_RELATIVE_RMS * scale_of(b))
        return np.asarray((error > allowed).reshape(b.shape))

    def _is_beyond_more_draws(self, name: str, result: Score) -> bool:
        """Tell whether more draws cannot clear the output. They can at a jump, or where 16 bits round noise away."""
        replay = self.replay
        wide = joined(replay.expected[name]).itemsize > 2 and not replay.has_float16
        smooth = wide and name not in replay.discontinuous_outputs
        return smooth and result.ratio > EARLY_STOP_RATIO * self.precision.band.fault

    def _score(self, name: str, value: Value) -> Score:
        """Apply the scoring rule that fits the output's type, with the noise that has been drawn."""
        replay = self.replay
        if shape_of(value) != shape_of(replay.expected[name]):
            return score.UNEQUAL
        actual, expected, noise = joined(value), joined(replay.expected[name]), self._noise[name]
        real, last = is_float(expected.dtype) or expected.dtype.kind == "c", replay.cpu.graph.producer[name].op_type
        if replay.requantizes and (real or replay.in_steps(name) or last in op_traits.COMPUTE_BOUND):
            return score.requantized(actual, expected, noise, self.precision, replay.step_size(name))
        if replay.in_steps(name):
            return score.steps(actual, expected, noise, replay.cpu.quant_params.mean_zero(name))
        if not real:
            return score.exact(actual, expected, noise)
        if name in replay.discontinuous_outputs:
            return score.floats(actual, expected, noise.extreme, self.precision)
        by_element, negligible = replay.region.is_elementwise, last not in op_traits.COMPUTE_BOUND
        spatial = last in ("Conv", "ConvTranspose")  # Winograd mixes neighbouring rows and columns
        sizes = () if by_element else expected.shape[:2] if spatial else expected.shape
        axes = [axis for axis, size in enumerate(sizes) if size > 1]
        typical = self._with_cancellation(name, noise.typical) if self.precision is not FLOAT32 else noise.typical
        return score.floats(actual, expected, typical, self.precision, axes, by_element, negligible)

    def _with_cancellation(self, name: str, noise: np.ndarray) -> np.ndarray:
        """Raise a sum's noise to the rounding of its logged terms, whose drawn noise may have cancelled."""
        replay = self.replay
        node, shape = replay.cpu.graph.producer[name], shape_of(replay.expected[name])
        for source in node.input if node.op_type in ("Add", "Sub", "Sum") else ():
            if source in replay.inputs and shape_of(term := replay.inputs[source]) == shape:
                rounding = np.abs(as_real(joined(term))) * np.float32(self.precision.ulp / 2)
                noise = np.where(np.isfinite(rounding), np.maximum(noise, rounding), noise)
        return noise

    def _draw(self, total: int) -> None:
        """Run noisy replays until there have been `total` of them."""
        replay, computed = self.replay, self.replay.computed
        centres = {  # where the expected value has another shape, no noise is known
            name: computed[name] if shape_of(computed[name]) == shape_of(value) else value
            for name, value in replay.expected.items()
        }
        self._noise = self._noise or {name: NoiseStats() for name in centres}
        for seed in range(self._draws, total):
            rng, flush = np.random.default_rng(seed), seed % 2 == 1
            noise = Noise(replay.cpu, replay.region, self._device, rng, not self._whole_run, flush, self._anchors)
            drawn = computed
            with ignoring_errors("Noise changed an index or a size, so this draw is left out"):
                drawn = replay.run(noise)
            for name, centre in centres.items():
                if shape_of(drawn[name]) != shape_of(computed[name]):
                    self._unstable.add(name)
                moved = drawn[name] if shape_of(drawn[name]) == shape_of(centre) else centre
                with np.errstate(all="ignore"):
                    self._noise[name].add(joined(moved), joined(centre))
        self._draws = max(self._draws, total)
