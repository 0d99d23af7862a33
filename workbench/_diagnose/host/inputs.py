"""Proves by replay that the host spoiled an input, so that the layers which read it are right."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from ..._core import thresholds as t
from ..._core.errors import WorkbenchError, log_ignored
from ..._core.precision import FLOAT32
from ..._core.values import Value, Values, is_float, joined, same_bits, subsample
from ..._judge.checks import Mismatch, TensorCheck
from ..._judge.infer_precision import prove_narrow_format
from ..._judge.noise_floor import NoiseFloor
from ..._model import op_traits
from ..._stats.run_stats import RunStats
from .framing import FRAMING_RESIDUE
from .input_difference import input_difference, rescaling_words
from .input_slips import (
    REVERSED,
    InputSlip,
    channel_axis,
    framing_slips,
    in_turn,
    input_slips,
    rescaled,
    reversed_channels,
    slip_of,
)
from .recovered_input import recovered_input

# The fit of an input's normalization measures slopes with steps of this share of the input's spread.
INPUT_FIT_SHARE = 0.05
# Through many layers a step of a fit may go too far, so the step is divided by each of these in turn.
INPUT_FIT_DIVISORS = (1, 2, 4)


@dataclass(frozen=True)
class OtherInput:
    """The input that the device had, or may have had if it is not `is_proved`, and the inputs that this concerns."""

    names: tuple[str, ...]
    words: str
    values: np.ndarray
    is_proved: bool = True


class InputProof:
    """The search for one slip that explains all wrong readers of one input."""

    def __init__(self, stats: RunStats, feeds: Mapping[int, Values], name: str, lead: TensorCheck) -> None:
        assert lead.mismatch
        self._stats, self._feeds, self._name = stats, feeds, name
        self._lead, self._feed = lead.mismatch, feeds[lead.sample]
        # Of the rescaled pictures that were tried, the best one's error, its values, and whether it is BGR.
        self._nearest = (math.inf, np.asarray(self._feed[name]), False)

    def known_slip(self) -> OtherInput | None:
        """Return the first slip that has no fitted number, and that the log proves."""
        return self._as_found(next(filter(self._is_proved, input_slips(self._feed, self._name)), None))

    def fitted_slip(self) -> OtherInput | None:
        """Return another input that explains the log, proved if possible.

        A wrong scale or stride in a layer may fit too, so this is only for errors that no cause of the device explains.
        """
        return self._as_found(self._fitted_normalization()) or self._recovered() or self._nearest_framing()

    def readers(self, names: Sequence[str]) -> list[TensorCheck]:
        """Return the checks of the layers that read these inputs."""
        return [c for c in self._stats.checks.values() if not set(names).isdisjoint(c.region.inputs)]

    def _as_found(self, slip: InputSlip | None, is_proved: bool = True) -> OtherInput | None:
        return OtherInput(slip.names, slip.words, slip.applied(self._feed)[self._name], is_proved) if slip else None

    def _recovered(self) -> OtherInput | None:
        """Return the input that all its readers must have had. Only a difference that hosts make proves the host."""
        readers = [c for c in self.readers([self._name]) if c.failed or not c.region.has({"Shape", "Size"})]
        if not all(check.mismatch for check in readers):
            return None
        given = self._lead.replay.inputs[self._name]
        wrong = [c.mismatch for c in readers if c.mismatch and same_bits(c.mismatch.replay.inputs[self._name], given)]
        if not (found := recovered_input(wrong, self._name)):
            return None
        slip = slip_of(self._name, "", lambda _: found.values)
        if self._feed is self._feeds[0] and not self._fits_outputs(slip):
            return None
        difference = input_difference(self._feed, self._name, found.values)
        # An error in a layer before the product is another input to that product, too.
        is_first = all(
            any(n.op_type in op_traits.COMPUTE_BOUND for n in m.replay.region.layers[0].nodes) for m in wrong
        )
        is_proved = difference.is_framing or (found.is_proved and difference.is_preparation and is_first)
        if not (is_proved or found.is_proved or difference.is_preparation):
            return None
        return OtherInput((self._name,), difference.words, found.values, is_proved)

    def _nearest_framing(self) -> OtherInput | None:
        """Return the framing that explains most of the error. Without the photo, none gives the host's exact values."""
        slips = framing_slips(self._feed, self._name)
        errors = {slip: self._error_with(slip.applied(self._feed)[self._name]) for slip in slips}
        best = min(errors, key=errors.__getitem__, default=None)
        return self._as_found(best, False) if best and errors[best] < FRAMING_RESIDUE * self._error_to_explain else None

    def _fitted_normalization(self) -> InputSlip | None:
        """Return a factor and an offset for each channel of a picture, if the log proves them."""
        x, actual = np.asarray(self._feed[self._name]), joined(self._lead.actual)
        if (axis := channel_axis(x)) is None or not is_float(x.dtype) or not 0 < x.std() < np.inf:
            return None
        if (
            actual.dtype.kind in "Oc"
            or actual.size < t.VALUES_PER_PARAMETER * 2 * x.shape[axis]
            or actual.shape != joined(self._lead.expected).shape
        ):
            return None
        starts = [(x, False), self._nearest[1:]]
        if x.shape[axis] > 1 and len(self._lead.replay.region.layers) == 1:  # there a fit is cheap
            starts.append((reversed_channels(axis, x), True))
        for start, reverses in starts:
            reversal = [partial(reversed_channels, axis)] if reverses else []
            gain, offset = self._fit(axis, in_turn(reversal, x), start)
            words = [REVERSED] * reverses + [rescaling_words(gain, offset)]
            change = partial(in_turn, [*reversal, partial(rescaled, axis, gain, offset)])
            if self._is_proved(slip := slip_of(self._name, ", and ".join(words), change)):
                return slip
        return None

    @cached_property
    def _error_to_explain(self) -> float:
        return _error(self._lead, self._lead.expected)

    def _is_proved(self, slip: InputSlip) -> bool:
        """Tell whether the slip brings each reader to its floor, and no simpler cause does as well."""
        try:
            changed = slip.applied(self._feed)
            error = _error(self._lead, _replayed(self._lead, changed))
            if slip.rescales and error < self._nearest[0]:
                self._nearest = error, changed[self._name], slip.reverses
            if not error < t.PROOF_RESIDUE * self._error_to_explain:
                return False
            if not t.LEEWAY**2 * error < self._error_without_input:
                return False
            # Before a normalization, any huge factor does the same as a bias or a residual that is left out.
            if slip.is_factor and not error < t.PROOF_RESIDUE * self._error_with(changed[self._name] / 2):
                return False
            evidence = self._evidence(self.readers(slip.names))
            return all(_is_right(found, slip.applied(feed)) for found, feed in evidence) and self._fits_outputs(slip)
        except (WorkbenchError, ValueError) as error:  # another sample may have another shape
            log_ignored(error, "The layers cannot run on the changed input, so that slip is skipped")
            return False

    @cached_property
    def _error_without_input(self) -> float:
        """The error that is left if the layer simply did not read the input. A slip that shrinks it proves no more."""
        return self._error_with(np.zeros_like(self._feed[self._name]))

    def _error_with(self, x: np.ndarray) -> float:
        return _error(self._lead, _replayed(self._lead, {self._name: x}))

    def _fits_outputs(self, slip: InputSlip) -> bool:
        """Tell whether no output of the model fits the given inputs much better than the changed ones."""
        first = self._stats.first
        assert first
        cpu, outputs = first.cpu, [name for name in first.cpu.graph.outputs if name in first.logged]
        spoiled = cpu.resume(first.golden, slip.applied(self._feeds[0]), outputs)
        errors = ([cpu.error(name, first.logged[name], x[name]) for x in (first.golden, spoiled)] for name in spoiled)
        return not any(given < t.PROOF_RESIDUE * changed for given, changed in errors)

    def _evidence(self, readers: Sequence[TensorCheck]) -> Iterator[tuple[Mismatch, Values]]:
        first, precision = self._stats.first, self._stats.precision.judged_at
        for check in readers:
            if check.mismatch:
                yield check.mismatch, self._feeds[check.sample]
            elif first and check.score.status == "ok" and check.name in first.logged:
                values = first.logged[check.name], first.golden[check.name]
                yield Mismatch(first.floor(check.region, precision), check.name, *values), self._feeds[0]

    def _fit(self, axis: int, x: np.ndarray, start: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Fit the factors and the offsets by Gauss-Newton steps, from those that give `start`."""
        rows = (np.moveaxis(picture, axis, 0).reshape(x.shape[axis], -1).astype(float) for picture in (x, start))
        right, guess = rows
        gain = np.divide(guess.std(1), right.std(1), out=np.ones(len(right)), where=right.std(1) > 0)
        point = np.concatenate([gain, guess.mean(1) - gain * right.mean(1)])
        steps = INPUT_FIT_SHARE * np.repeat([abs(gain).max(), start.std()], len(gain))

        def miss(point: np.ndarray) -> np.ndarray:
            changed = {self._name: rescaled(axis, point[: len(gain)], point[len(gain) :], x).astype(x.dtype)}
            replayed, actual = joined(_replayed(self._lead, changed)), joined(self._lead.actual)
            if replayed.shape != actual.shape:
                raise WorkbenchError("The changed input gives another shape.")
            return subsample(replayed) - subsample(actual)

        now = miss(point)
        for _ in range(2 * t.MAX_FIT_ROUNDS):
            slopes = np.stack([miss(point + step) - now for step in np.diag(steps)], 1)
            if not np.isfinite(slopes.T @ slopes).all() or not np.isfinite(now @ now):
                break
            move = steps * np.linalg.lstsq(slopes, now)[0]
            attempts = ((point - move / divisor, miss(point - move / divisor)) for divisor in INPUT_FIT_DIVISORS)
            if not (better := next((pair for pair in attempts if pair[1] @ pair[1] < t.FIT_GAIN * (now @ now)), None)):
                break
            point, now = better
            steps = np.clip(abs(move), steps / 8, steps)  # near the answer, slopes need smaller steps
        return point[: len(gain)], point[len(gain) :]


def _replayed(mismatch: Mismatch, changed: Values) -> Value:
    replay = mismatch.replay
    return replay.cpu.run(replay.region.nodes, {**replay.inputs, **changed}, [mismatch.name])[mismatch.name]


def _error(mismatch: Mismatch, value: Value) -> float:
    return mismatch.replay.cpu.error(mismatch.name, mismatch.actual, value)


def _is_right(mismatch: Mismatch, changed: Values) -> bool:
    """Tell whether the device's output is at its floor if the layer had the changed inputs."""
    floor, replay = mismatch.floor, mismatch.replay
    inputs = {name: changed.get(name, value) for name, value in replay.inputs.items()}
    outputs = replay.cpu.run(replay.region.nodes, inputs, replay.region.outputs)
    moved = NoiseFloor(replace(replay, inputs=inputs, computed=outputs, expected=outputs), floor.device, floor.profile)
    status = moved.score(mismatch.name, mismatch.actual).status
    if status == "imprecise":  # as fast kernels are, with an error that is next to nothing beside the slip's
        return _error(mismatch, outputs[mismatch.name]) < t.NOISY_PROOF_RESIDUE * _error(mismatch, mismatch.expected)
    # The slip may have kept the device's narrow format from being recognized.
    return status != "fault" or (
        moved.precision is FLOAT32 and bool(prove_narrow_format(moved, mismatch.name, mismatch.actual))
    )
