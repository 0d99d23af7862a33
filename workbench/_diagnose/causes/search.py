"""Tries the known faults on a suspect, the more particular before the more general."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ..._core.attention_masks import mask_level
from ..._core.errors import WorkbenchError
from ..._core.precision import FLOAT32
from ..._core.status import Severity
from ..._core.values import is_blank, is_float, joined, shape_of
from ..._judge.checks import Suspect
from ..._judge.infer_precision import Narrowing, prove_narrowing
from . import accumulators, attributes, bias_activation_layout, number_formats, padding_and_tail, scale_and_zero_point
from .fault_injector import Guess, Lab


@dataclass(frozen=True)
class Proof:
    cause: str
    severity: Severity
    clause: str
    shared: bool = False  # a habit of the device, which is reported once for all layers that show it


@dataclass(frozen=True)
class Fault:
    """`habit` marks a way of computing that is a choice of design, and no fault."""

    cause: str
    guesses: Callable[[Lab], Iterator[Guess]]
    habit: bool = False


TIES = Fault("rounding", number_formats.tie_rounding, habit=True)
# An NPU's rounded multiplier moves many values by one step, and is no wrong scale.
SINGLE_STEPS = (TIES, Fault("rounding", number_formats.rounding), Fault("zero-point", scale_and_zero_point.zero_point))
RESHAPING = (Fault("layout", bias_activation_layout.layout), Fault("attribute", attributes.attribute))
FLATTENING = (Fault("saturation", number_formats.format_limit),)
FAULTS = (
    TIES,
    Fault("rounding", number_formats.rounding),
    Fault("precision", number_formats.narrow_integers),
    Fault("overflow", number_formats.wrapping),
    Fault("missing-bias", bias_activation_layout.missing_bias),
    Fault("transposed-weights", bias_activation_layout.transposed_weights),
    Fault("layout", bias_activation_layout.layout),
    Fault("zero-point", scale_and_zero_point.zero_point),
    Fault("padding", padding_and_tail.padding),
    Fault("attribute", attributes.attribute),
    Fault("scale", scale_and_zero_point.scale),
    Fault("activation", bias_activation_layout.activation),  # on small values, some are a mere factor
    Fault("saturation", number_formats.saturation),
    Fault("tail", padding_and_tail.tail),
    Fault("saturation", accumulators.saturating_sums),
    Fault("overflow", accumulators.wrapping_sums),
    Fault("precision", number_formats.narrow_floats, habit=True),
    Fault("attribute", attributes.fitted_attribute),
    Fault("scale", scale_and_zero_point.scale_by_channel),
    Fault("saturation", number_formats.inner_saturation),
)


def prove(suspect: Suspect, thorough: bool) -> Proof | None:
    """Without `thorough`, only what takes no search is tried."""
    actual, expected = shape_of(suspect.actual), shape_of(suspect.expected)
    if actual != expected:
        found = _search(suspect, RESHAPING) if thorough else None
        clause = f"its shape is {list(actual)}, not {list(expected)}" + (f"; {found.clause}" if found else "")
        return Proof(found.cause if found else "shape", "fault", clause)
    if suspect.trial.in_steps(suspect.name) and not suspect.trial.wrong(suspect.name, suspect.actual).any():
        return _search(suspect, SINGLE_STEPS if thorough else (TIES,))
    return _born(suspect) or _narrow(suspect) or _search(suspect, FAULTS if thorough else (TIES,)) or _lost(suspect)


def narrowed(narrowing: Narrowing) -> Proof:
    name = narrowing.precision.name.replace("tf32", "TF32")
    how = "stores values" if narrowing.stored else "rounds the operands of its products"
    return Proof(
        "precision", "imprecise", f"the tensors are float32, but the device {how} in {name} precision", shared=True
    )


def _born(suspect: Suspect) -> Proof | None:
    actual, expected = joined(suspect.actual), joined(suspect.expected)
    if not is_float(actual.dtype):
        return None
    masked = (actual == -np.inf) & (expected < mask_level(expected))
    born = np.count_nonzero(~np.isfinite(actual) & np.isfinite(expected) & ~masked)
    return Proof("overflow", "fault", f"{born:,} NaN or Inf values are born here") if born else None


def _narrow(suspect: Suspect) -> Proof | None:
    if suspect.trial.precision is not FLOAT32:
        return None
    narrowing = prove_narrowing(suspect.trial, suspect.name, suspect.actual)
    return narrowed(narrowing) if narrowing else None


def _lost(suspect: Suspect) -> Proof | None:
    trial, name, actual = suspect.trial, suspect.name, suspect.actual
    if not trial.is_lost(name, actual) or trial.judged(name, actual).status == "fault":
        return None
    share, precision = trial.loss(name, actual), trial.precision.name
    return Proof("precision", "imprecise", f"it is off by {share:.0%}, and rounding to {precision} alone does as much")


def _search(suspect: Suspect, faults: tuple[Fault, ...]) -> Proof | None:
    """A replay that only comes near the device's output is named if no later one gives it exactly."""
    actual = suspect.actual
    if not isinstance(actual, np.ndarray) or actual.dtype.kind in "Oc" or not actual.any():
        return None
    if is_blank(actual):  # many faults would give it
        if faults is not FAULTS:
            return None
        faults = FLATTENING
    if faults == (TIES,) and not suspect.trial.in_steps(suspect.name):
        return None
    with np.errstate(all="ignore"):
        try:
            lab = Lab(suspect)
        except WorkbenchError:  # the model's opset lacks the float form of a quantized operator
            return None
        near = None
        for fault in faults:
            for clause, candidate in fault.guesses(lab):
                match = lab.match(candidate)
                if match == "exact" or (match and fault.habit and not near):
                    return Proof(fault.cause, "imprecise" if fault.habit else "fault", clause, fault is TIES)
                if match and not near:
                    near = Proof(fault.cause, "fault", f"{clause}, or nearly so")
    return near
