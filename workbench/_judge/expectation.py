"""Says what a region should give for the inputs that the device had: on the CPU, or on a `reference=`."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from .._capture.reference import ReferenceRun
from .._core.thresholds import FAR_BEYOND
from .._core.values import Value, Values, is_float, joined, same_bits, shape_of
from .replay import Replay, is_codes, shifted


@dataclass(frozen=True)
class Expectation:
    """The CPU's results on one sample. `tensors` holds the inputs, and what the layers' outputs should be."""

    # Whether the CPU's other ways to compute a layer are right too. They never excuse a difference from a reference.
    is_cpu: ClassVar[bool] = True

    tensors: Values

    @property
    def reference(self) -> str | None:
        """The words that name the reference, if there is one."""
        return None

    @property
    def precision(self) -> str | None:
        """The format that it computes in, if it states one."""
        return None

    def of_region(self, replay: Replay) -> Replay:
        """Return the replay with the result that is expected for its inputs."""
        return replay

    def of_whole_run(self, replay: Replay) -> Replay:
        """Return a replay on golden inputs with the result that is expected of the model as shipped."""
        return replay

    def had_same_inputs(self, replay: Replay) -> bool:
        """Tell whether the expected result was computed on exactly the inputs that the device had."""
        return True

    def might_agree(self, replay: Replay, name: str, actual: Value, drift: float) -> bool:
        """Tell whether `actual` may be right after all, because the expected result is known only on other inputs.

        `drift` is the largest relative difference between those inputs and the device's.
        """
        return False


@dataclass(frozen=True)
class ReferenceExpectation(Expectation):
    """The results of a reference. The noise floor stays the CPU's."""

    is_cpu = False

    run: ReferenceRun

    @property
    def reference(self) -> str:
        return f"the reference {self.run.origin.device}" + (" (simulator)" if self.run.origin.simulator else "")

    @property
    def precision(self) -> str | None:
        return self.run.origin.precision

    def of_region(self, replay: Replay) -> Replay:
        outputs, logged = replay.region.outputs, self.tensors
        if self.had_same_inputs(replay):
            return replay.with_expected({name: self.run.replayed.get(name, logged[name]) for name in outputs})
        own = replace(replay, inputs={name: logged[name] for name in replay.inputs}).run()
        return replay.with_expected(
            {name: _with_flaw(replay.expected[name], own[name], logged[name]) for name in outputs}
        )

    def of_whole_run(self, replay: Replay) -> Replay:
        return replay.with_expected({**self.tensors, **self.run.shipped})

    def had_same_inputs(self, replay: Replay) -> bool:
        if all(name in self.run.replayed for name in replay.region.outputs):
            return True
        return all(same_bits(value, self.tensors[name]) for name, value in replay.inputs.items())

    def might_agree(self, replay: Replay, name: str, actual: Value, drift: float) -> bool:
        """The reference's own local error is taken to change in proportion to the drift."""
        reach = replay.error(name, replay.computed[name]) * (FAR_BEYOND * min(drift, 1)) ** 2
        return not self.had_same_inputs(replay) and replay.error(name, actual) < reach


def _with_flaw(value: Value, origin: Value, target: Value) -> Value:
    """Return `value` plus the reference's own local error, so that an error that both devices have is not reported."""
    is_real = isinstance(value, np.ndarray) and (is_float(value.dtype) or is_codes(value.dtype))
    if not is_real or not shape_of(value) == shape_of(origin) == shape_of(target):
        return value
    with np.errstate(all="ignore"):
        x, move = joined(value), np.nan_to_num(np.subtract(target, origin, dtype=np.float64), posinf=0, neginf=0)
        # Single steps are rounding, which other inputs would not repeat.
        return shifted(x, move * (abs(move) > 1)) if is_codes(x.dtype) else np.asarray(x + move).astype(x.dtype)
