"""Compares a device with the results of a `reference=`, in place of the CPU's."""

import numpy as np

from .._capture.reference import ReferenceOutputs
from .._core.thresholds import FLAW_DRIFT
from .._core.values import Value, is_float, joined, same_bits, shape_of
from .replay import Replay


def reference_had_same_inputs(reference: ReferenceOutputs, replay: Replay) -> bool:
    """Tell whether the reference has computed the region on exactly the inputs that the device had."""
    if all(name in reference.replayed for name in replay.region.outputs):
        return True
    return all(same_bits(value, reference.logged[name]) for name, value in replay.inputs.items())


def expecting_reference(reference: ReferenceOutputs, replay: Replay) -> Replay:
    """Return the replay with the reference's result as the expected one. The floor stays the CPU's."""
    outputs = replay.region.outputs
    if reference_had_same_inputs(reference, replay):
        return replay.with_expected({name: reference.replayed.get(name, reference.logged[name]) for name in outputs})
    own = replay.cpu.run(replay.region.nodes, {name: reference.logged[name] for name in replay.inputs}, outputs)
    shifted = {name: _shifted(replay.expected[name], own[name], reference.logged[name]) for name in outputs}
    return replay.with_expected(shifted)


def reference_might_agree(reference: ReferenceOutputs, replay: Replay, name: str, actual: Value) -> bool:
    """Tell whether the reference's own local error, which is known only on other inputs, could explain `actual`."""
    if reference_had_same_inputs(reference, replay):
        return False
    if not shape_of(actual) == shape_of(replay.expected[name]) == shape_of(reference.logged[name]):
        return False
    flaw = _distance(replay.expected[name], replay.run()[name])
    pairs = ((value, reference.logged[source]) for source, value in replay.inputs.items())
    drift = max(_distance(ours, theirs) / (_distance(theirs, None) or 1) for ours, theirs in pairs)
    return _distance(actual, replay.expected[name]) < FLAW_DRIFT * flaw * min(drift, 1)


def _distance(value: Value, other: Value | None) -> float:
    """Return the Euclidean distance from `other`, or else from the value's own mean. It is 0 where undefined."""
    x = joined(value)
    if not x.size or x.dtype.kind in "OUc" or (other is not None and shape_of(other) != shape_of(value)):
        return 0.0
    with np.errstate(all="ignore"):
        x = x.astype(np.float64)
        return float(np.linalg.norm(x - (x.mean() if other is None else joined(other).astype(np.float64))))


def _shifted(value: Value, origin: Value, target: Value) -> Value:
    """Return `value` plus the reference's own local error, so that an error that both devices have is not reported."""
    if isinstance(value, list) or not shape_of(value) == shape_of(origin) == shape_of(target):
        return value
    if not is_float(value.dtype) and (value.dtype.kind not in "iu" or value.itemsize > 2):
        return value
    with np.errstate(all="ignore"):
        move = np.nan_to_num(np.subtract(target, origin, dtype=np.float64), posinf=0, neginf=0)
        if is_float(value.dtype):
            return np.asarray(value + move).astype(value.dtype)
        limits = np.iinfo(value.dtype)  # single steps are rounding, which other inputs would not repeat
        return np.asarray(np.clip(value + move * (abs(move) > 1), limits.min, limits.max)).astype(value.dtype)
