"""The noise floor: how far correct arithmetic can be from a replay. A device's output is scored against it."""

import math
from collections import defaultdict
from dataclasses import dataclass, field, replace

import numpy as np

from .._core.errors import ignoring_errors
from .._core.memory_budget import SpillStore
from .._core.precision import FLOAT32, TF32, Band, Precision
from .._core.profile import DeviceProfile
from .._core.status import Status
from .._core.thresholds import DRAWS, FAR_BEYOND, LEAST_VALUES, MAX_RELATIVE_RMS
from .._core.values import SAMPLED, Value, Values, is_blank, is_float, joined, same_bits, shape_of
from .._model import op_traits
from . import score
from .bounds import Bound, bound_of
from .noise import Noise, coarsest, is_rounded, scale_of
from .replay import Replay
from .score import NoiseStats, Parts, Score
from .state_noise import with_noisy_state

ALL_DRAWS = DRAWS[-1]


@dataclass(eq=False)
class NoiseFloor:
    """The noise floor of a replay on a device of one precision. Noisy replays are drawn when a score needs them.

    A floor for a `whole_run` allows no absolute error in the tails of functions, so that it shows when later layers
    amplify one.
    """

    replay: Replay
    device: Precision
    profile: DeviceProfile
    whole_run: bool = False
    noise: dict[str, NoiseStats] = field(default_factory=lambda: defaultdict(NoiseStats))

    def __post_init__(self) -> None:
        region, self._bounds = self.replay.region, dict[str, Bound]()
        device = FLOAT32 if self.device is TF32 and not region.has(op_traits.COMPUTE_BOUND) else self.device
        self.precision = coarsest(device, (t for n, t in self.replay.dtypes.items() if is_rounded(region, n, t)))

    def status_at(self, device: Precision, name: str, actual: Value, max_draws: int = ALL_DRAWS) -> Status:
        """Return the status that the output would have on a device of another precision."""
        return NoiseFloor(self.replay, device, self.profile, self.whole_run).score(name, actual, max_draws).status

    def with_expected(self, expected: Values) -> "NoiseFloor":
        """Return the same floor around other expected values for some outputs."""
        return replace(self, replay=self.replay.with_expected(expected))

    def precise(self) -> "NoiseFloor | None":
        """Return the floor around the region's precise replay, if that can differ from the usual one."""
        replay = self.replay.precise()
        return NoiseFloor(replay, self.precision, self.profile, self.whole_run) if replay else None

    def move_to(self, spill: SpillStore) -> None:
        """Move the arrays of the replay and of the floor to `spill`."""
        self.replay = self.replay.spilled(spill)
        for noise in self.noise.values():
            noise.typical, noise.extreme = spill.array(noise.typical), spill.array(noise.extreme)

    def score(self, name: str, actual: Value, max_draws: int = ALL_DRAWS) -> Score:
        """Score an output against the floor. One that is not ok gets more draws of noise, up to `max_draws`."""
        if same_bits(actual, (replay := self.replay).expected[name]):
            return score.EQUAL
        # Most single layers are within their bound without any noise.
        is_single = not replay.requantizes and (replay.single_node or replay.in_steps(name))
        for draws in (0, *DRAWS) if is_single else DRAWS:
            self._draw(draws)
            result = self._score(name, actual)
            if result.status == "ok" or draws >= max_draws or self._is_final(name, result, draws):
                break
        return score.UNCHECKED if self.noise[name].changes_shape and result.status != "ok" else result

    def score_capped(self, name: str, actual: Value, max_draws: int = ALL_DRAWS) -> Score:
        """Score an output, and report a large relative error even if the floor is as large."""
        result = self.score(name, actual, max_draws)
        if result.status not in ("ok", "imprecise") or not self.relative_rms_error(name, actual):
            return result
        erased = is_blank(actual) and scale_of(joined(self.replay.expected[name])) > self.precision.tiny
        return Score("fault" if erased else "imprecise", result.ratio)

    def relative_rms_error(self, name: str, actual: Value) -> float:
        """Return a narrow float output's error as a share of its RMS, if that exceeds `MAX_RELATIVE_RMS`. Else 0."""
        replay, b = self.replay, joined(self.replay.expected[name])
        narrow = self.precision.name != FLOAT32.name and b.dtype.itemsize > 1 and not replay.requantizes
        counts = narrow and is_float(b.dtype) and b.size >= LEAST_VALUES
        share = replay.cpu.measure(name, actual, replay.expected[name]).error_share if counts else 0.0
        return share if share > MAX_RELATIVE_RMS else 0.0

    def is_below_format_resolution(self, name: str, actual: Value) -> bool:
        """Tell whether the output has a large relative error that the format's rounding alone explains."""
        return bool(self.relative_rms_error(name, actual)) and self.score(name, actual).status == "ok"

    def accepts(self, name: str, actual: Value, max_draws: int = ALL_DRAWS) -> bool:
        """Tell whether the output is `ok`."""
        return self.score_capped(name, actual, max_draws).status == "ok"

    def wrong(self, name: str, actual: Value) -> np.ndarray:
        """Mark the elements that are off their floor, in an output of the right shape."""
        a, b = joined(actual), joined(self.replay.expected[name])
        if not is_float(b.dtype):
            return abs(a.astype(int) - b.astype(int)) > 1 if self.replay.in_steps(name) else np.asarray(a != b)
        self._draw(DRAWS[1])
        error, floor = self.bound(name).error_and_floor(a, b, self.noise[name].extreme)
        allowed = self.precision.band.ok * floor
        if self.relative_rms_error(name, actual):
            allowed = np.minimum(allowed, MAX_RELATIVE_RMS * scale_of(b))
        return np.asarray((error > allowed).reshape(b.shape))

    def bound(self, name: str) -> Bound:
        if name not in self._bounds:
            self._bounds[name] = bound_of(self.replay, name, self.precision, self.whole_run, self.profile)
        return self._bounds[name]

    def band(self, name: str) -> Band:
        """Return the limits on the score of an output that is not judged in steps."""
        bound = self.bound(name)
        return score.requantized_band(bound, self.replay.step_size(name)) if self.is_requantized(name) else bound.band

    def is_requantized(self, name: str) -> bool:
        """Tell whether the output is a number that comes from quantizers which are not logged."""
        replay, dtype = self.replay, joined(self.replay.expected[name]).dtype
        is_product = replay.cpu.graph.producer[name].op_type in op_traits.COMPUTE_BOUND
        return replay.requantizes and (is_float(dtype) or dtype.kind == "c" or replay.in_steps(name) or is_product)

    def drawn(self, name: str, draws: int) -> NoiseStats:
        """Return an output's noise, over at least this many draws."""
        self._draw(draws)
        return self.noise[name]

    def of_elements(self, name: str, draws: int, stride: int = 1) -> np.ndarray:
        """Return the floor of each element of an output, flat, or of every `stride`th."""
        replay, noise = self.replay, self.drawn(name, draws).typical[::stride]
        expected = joined(replay.computed[name]).ravel()[::stride]
        half_step = replay.step_size(name) / 2 if self.is_requantized(name) or replay.in_steps(name) else 0
        return self.bound(name).error_and_floor(expected, expected, noise + half_step)[1]

    def rms(self, name: str) -> float:
        """Return the RMS of an output's floor. Few values get more draws, since one can be low by chance."""
        size = joined(self.replay.computed[name]).size
        floor = self.of_elements(name, DRAWS[size < LEAST_VALUES**2], size // SAMPLED // LEAST_VALUES | 1)
        return math.sqrt(np.einsum("i,i", floor, floor, dtype=np.float64) / max(np.count_nonzero(floor), 1))

    def _is_final(self, name: str, result: Score, draws: int) -> bool:
        """Tell whether more draws cannot clear the output.

        They can at a jump, or where 16 bits round noise away. Four draws reach all corners of a pointwise node.
        """
        replay = self.replay
        if replay.in_steps(name):
            return not replay.requantizes and self.precision is FLOAT32 and len(replay.region.layers) == 1
        wide = replay.dtypes[name].itemsize > 2 and np.float16 not in replay.dtypes.values()
        is_far = result.ratio > FAR_BEYOND * self.bound(name).band.fault and name not in replay.discontinuous_outputs
        return draws > 1 and (replay.is_pointwise or (wide and is_far))

    def _score(self, name: str, value: Value) -> Score:
        """Apply the scoring rule that fits the output's type, with the noise that has been drawn."""
        replay, noise = self.replay, self.noise[name]
        if shape_of(value) != shape_of(replay.expected[name]):
            return score.UNEQUAL
        actual, expected = joined(value), joined(replay.expected[name])
        noise = noise if shape_of(value) == shape_of(replay.computed[name]) else NoiseStats()
        real, last = is_float(expected.dtype) or expected.dtype.kind == "c", replay.cpu.graph.producer[name].op_type
        if self.is_requantized(name):
            return score.requantized(
                actual, expected, noise, self.bound(name), replay.step_size(name), self._parts(name)
            )
        if replay.in_steps(name):
            return score.steps(actual, expected, noise, replay.cpu.quant_params.mean_zero(name), self.profile)
        if not real:
            return score.exact(actual, expected, noise)
        if name in replay.discontinuous_outputs:
            return score.floats(actual, expected, noise.extreme, self.bound(name), Parts.NONE, fusable=False)
        moves = noise.extreme if replay.is_pointwise else noise.typical
        return score.floats(
            actual, expected, moves, self.bound(name), self._parts(name), last not in op_traits.COMPUTE_BOUND
        )

    def _parts(self, name: str) -> Parts:
        replay = self.replay
        if replay.requantizes:
            return Parts.ROWS if len(replay.region.layers) == 1 else Parts.NONE
        if replay.region.is_elementwise:
            return Parts.ELEMENTS
        return Parts.PLANES if replay.cpu.graph.producer[name].op_type in ("Conv", "ConvTranspose") else Parts.CHANNELS

    def _draw(self, total: int) -> None:
        """Run noisy replays until there have been `total` of them."""
        replay = self.replay
        for seed in range(self.noise[replay.region.outputs[0]].draws, total):
            drawn = replay.computed
            with ignoring_errors("Noise changed an index or a size, so this draw is left out"):
                noise = Noise(replay, self.device, seed, not (self.whole_run or replay.single_node))
                drawn = with_noisy_state(replay, self.device, seed, self.whole_run).run(noise)
            for name, centre in replay.computed.items():
                self.noise[name].add(drawn[name], centre)
