"""Compares a device with the results of a `reference=`, in place of the CPU's."""

from dataclasses import replace

import numpy as np

from .._capture.reference import ReferenceOutputs
from .._core.thresholds import FAR_BEYOND
from .._core.values import Value, is_float, joined, same_bits, shape_of
from .replay import Replay, is_codes, shifted


def reference_had_same_inputs(reference: ReferenceOutputs, replay: Replay) -> bool:
    """Tell whether the reference has computed the region on exactly the inputs that the device had."""
    if all(name in reference.replayed for name in replay.region.outputs):
        return True
    return all(same_bits(value, reference.logged[name]) for name, value in replay.inputs.items())


def expecting(reference: ReferenceOutputs, replay: Replay) -> Replay:
    """Return the replay with the reference's result as the expected one. The floor stays the CPU's."""
    outputs = replay.region.outputs
    if reference_had_same_inputs(reference, replay):
        return replay.with_expected({name: reference.replayed.get(name, reference.logged[name]) for name in outputs})
    own = replace(replay, inputs={name: reference.logged[name] for name in replay.inputs}).run()
    return replay.with_expected({n: _with_flaw(replay.expected[n], own[n], reference.logged[n]) for n in outputs})


def reference_might_agree(reference: ReferenceOutputs, replay: Replay, name: str, actual: Value, drift: float) -> bool:
    """Tell whether the reference's own local error, which is known only on other inputs, could explain `actual`.

    `drift` is the largest relative difference between the device's inputs and the reference's. That error is
    taken to change in proportion.
    """
    reach = replay.error(name, replay.computed[name]) * (FAR_BEYOND * min(drift, 1)) ** 2
    return not reference_had_same_inputs(reference, replay) and replay.error(name, actual) < reach


def _with_flaw(value: Value, origin: Value, target: Value) -> Value:
    """Return `value` plus the reference's own local error, so that an error that both devices have is not reported."""
    is_real = isinstance(value, np.ndarray) and (is_float(value.dtype) or is_codes(value.dtype))
    if not is_real or not shape_of(value) == shape_of(origin) == shape_of(target):
        return value
    with np.errstate(all="ignore"):
        x, move = joined(value), np.nan_to_num(np.subtract(target, origin, dtype=np.float64), posinf=0, neginf=0)
        # Single steps are rounding, which other inputs would not repeat.
        return shifted(x, move * (abs(move) > 1)) if is_codes(x.dtype) else np.asarray(x + move).astype(x.dtype)
