"""Tries the known causes on a mismatch, the more specific before the more general."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ..._core.errors import WorkbenchError, log_ignored
from ..._core.interrupts import is_hurried
from ..._core.precision import FLOAT32
from ..._core.status import Severity
from ..._core.values import is_blank, is_float, joined, shape_of
from ..._judge.checks import Mismatch
from ..._judge.infer_precision import InferredPrecision, prove_narrow_format
from ..._report.schema import QUANTIZED_INPUTS
from . import (
    accumulators,
    attention,
    attributes,
    bias_activation_layout,
    block_weights,
    normalizations,
    number_formats,
    padding_and_tail,
    rotary,
    scale_and_zero_point,
    weights,
    wrong_places,
)
from .fault_injector import Candidate, FaultInjector
from .variables import LOST, has_lost_variables


@dataclass(frozen=True)
class Diagnosis:
    """The cause of a mismatch, its severity, and the clause that describes it in a finding."""

    cause: str
    severity: Severity
    clause: str
    shared: bool = False  # a property of the whole device, which is reported once for all layers that show it
    hints: tuple[str, ...] = ()
    layer: str = ""  # the one that the clause names, among merged layers


@dataclass(frozen=True)
class Hypothesis:
    """A cause, and the function that yields the outputs which it could give.

    `by_design` marks a way of computing that is a choice of design, and not a fault. `shared` and `hints` go to its
    `Diagnosis`.
    """

    cause: str
    candidates: Callable[[FaultInjector], Iterator[Candidate]]
    by_design: bool = False
    shared: bool = False
    hints: tuple[str, ...] = ()


TIES = Hypothesis("rounding", number_formats.tie_rounding, by_design=True, shared=True)
INT8_INPUTS = Hypothesis(
    "precision", number_formats.int8_inputs, by_design=True, shared=True, hints=(QUANTIZED_INPUTS,)
)
# An NPU's rounded multiplier moves many values by one step, and is no wrong scale.
SINGLE_STEPS = (
    TIES,
    Hypothesis("rounding", number_formats.rounding),
    Hypothesis("zero-point", scale_and_zero_point.zero_point),
)
RESHAPING = (
    Hypothesis("attribute", attributes.attribute),
    Hypothesis("layout", wrong_places.other_axes),
    Hypothesis("layout", wrong_places.moved_values),
)
FLATTENING = (Hypothesis("saturation", number_formats.format_limit), Hypothesis("attribute", attributes.attribute))
HYPOTHESES = (
    TIES,
    INT8_INPUTS,
    Hypothesis("saturation", number_formats.input_range, by_design=True, shared=True),
    Hypothesis("rounding", number_formats.rounding),
    Hypothesis("precision", number_formats.narrow_integers),
    Hypothesis("overflow", number_formats.wrapping),
    Hypothesis("overflow", number_formats.inner_overflow),
    Hypothesis("saturation", number_formats.inner_format_limit),
    Hypothesis("missing-bias", bias_activation_layout.missing_bias),
    Hypothesis("transposed-weights", bias_activation_layout.transposed_weights),
    Hypothesis("transposed-weights", weights.transposed_sources),
    Hypothesis("weights", weights.other_layers_weights),
    Hypothesis("layout", wrong_places.other_axes),
    Hypothesis("layout", wrong_places.column_major),
    Hypothesis("layout", wrong_places.operand_order),
    Hypothesis("operands", wrong_places.swapped_operands),
    Hypothesis("zero-point", scale_and_zero_point.zero_point),
    Hypothesis("zero-point", block_weights.zero_points),
    Hypothesis("padding", padding_and_tail.padding),
    Hypothesis("attribute", attributes.attribute),
    Hypothesis("attribute", wrong_places.ignored_strides),
    Hypothesis("packing", block_weights.packing),
    Hypothesis("rotary", rotary.rotary),
    Hypothesis("rotary", attention.rotary_inside),
    Hypothesis("attention", attention.attention),
    Hypothesis("normalization", normalizations.normalization),
    Hypothesis("scale", scale_and_zero_point.scale),
    Hypothesis("activation", bias_activation_layout.activation),  # on small values, some are a mere factor
    Hypothesis("activation", weights.clipped_weights),
    Hypothesis("saturation", number_formats.saturation),
    Hypothesis("tail", padding_and_tail.tail),
    Hypothesis("tail", block_weights.last_block),
    Hypothesis("padding", wrong_places.shifted_pad),
    Hypothesis("layout", wrong_places.moved_values),
    Hypothesis("saturation", accumulators.saturating_sums),
    Hypothesis("overflow", accumulators.wrapping_sums),
    Hypothesis("precision", number_formats.narrow_floats, by_design=True),
    Hypothesis("attribute", attributes.fitted_attribute),
    Hypothesis("scale", scale_and_zero_point.scale_by_channel),
    Hypothesis("saturation", number_formats.inner_saturation),
    Hypothesis("weights", weights.changed_weights),
)


def find_cause(mismatch: Mismatch, thorough: bool) -> Diagnosis | None:
    """Return the cause of a mismatch, or None. Without `thorough`, only causes that need no search are tried."""
    actual, expected = shape_of(mismatch.actual), shape_of(mismatch.expected)
    thorough = thorough and not is_hurried()
    if actual != expected:
        found = _search(mismatch, RESHAPING) if thorough else None
        clause = f"its shape is {list(actual)}, not {list(expected)}" + (f"; {found.clause}" if found else "")
        return Diagnosis(found.cause if found else "shape", "fault", clause)
    if has_lost_variables(mismatch):
        return Diagnosis("state", "fault", LOST)
    if mismatch.replay.in_steps(mismatch.name) and not mismatch.floor.wrong(mismatch.name, mismatch.actual).any():
        return _search(mismatch, SINGLE_STEPS if thorough else (TIES,))
    return (
        _first_nonfinite(mismatch)
        or _narrow(mismatch)
        or _search(mismatch, HYPOTHESES if thorough else (TIES,))
        or _below_resolution(mismatch)
    )


def narrowed(inferred: InferredPrecision) -> Diagnosis:
    """Return the diagnosis for a device that computes float32 tensors in a narrower format."""
    name = inferred.precision.name.replace("tf32", "TF32")
    stores = "stores values" if inferred.stored else "stores its weights"
    how = stores if inferred.stored or inferred.weights else "rounds the operands of its products"
    return Diagnosis(
        "precision", "imprecise", f"the tensors are float32, but the device {how} in {name} precision", shared=True
    )


def _first_nonfinite(mismatch: Mismatch) -> Diagnosis | None:
    actual, expected = joined(mismatch.actual), joined(mismatch.expected)
    if not is_float(actual.dtype):
        return None
    masked = (actual == -np.inf) & (expected < mismatch.replay.cpu.mask_level(mismatch.name, expected))
    born = np.count_nonzero(~np.isfinite(actual) & np.isfinite(expected) & ~masked)
    return Diagnosis("overflow", "fault", f"{born:,} NaN or Inf values are born here") if born else None


def _narrow(mismatch: Mismatch) -> Diagnosis | None:
    if mismatch.floor.precision is not FLOAT32:
        return None
    inferred = prove_narrow_format(mismatch.floor, mismatch.name, mismatch.actual)
    return narrowed(inferred) if inferred else None


def _below_resolution(mismatch: Mismatch) -> Diagnosis | None:
    floor, name, actual = mismatch.floor, mismatch.name, mismatch.actual
    if not floor.is_below_format_resolution(name, actual) or floor.score_capped(name, actual).status == "fault":
        return None
    share, precision = floor.relative_rms_error(name, actual), floor.precision.name
    return Diagnosis(
        "precision", "imprecise", f"it is off by {share:.0%}, and rounding to {precision} alone does as much"
    )


def _search(mismatch: Mismatch, hypotheses: tuple[Hypothesis, ...]) -> Diagnosis | None:
    """Return the first cause that gives the device's output exactly or, if there is none, the first that comes near."""
    actual = mismatch.actual
    if not isinstance(actual, np.ndarray) or actual.dtype.kind in "Oc" or not actual.any():
        return None
    if is_blank(actual):  # many faults would give it
        if hypotheses is not HYPOTHESES:
            return None
        hypotheses = FLATTENING
    if hypotheses == (TIES,) and not mismatch.replay.in_steps(mismatch.name):
        return None
    with np.errstate(all="ignore"):
        try:
            injector = FaultInjector(mismatch)
        except WorkbenchError as error:
            log_ignored(error, "The layer has no float form in this opset, so no cause is searched for")
            return None
        near = None
        for hypothesis in hypotheses:
            for clause, candidate in hypothesis.candidates(injector):
                match = injector.match(candidate, hypothesis.by_design)
                if match == "exact" or (match and hypothesis.by_design and not near):
                    severity: Severity = "imprecise" if hypothesis.by_design else "fault"
                    layer = injector.layer_named_in(clause)
                    return Diagnosis(hypothesis.cause, severity, clause, hypothesis.shared, hypothesis.hints, layer)
                if match and not near:
                    layer = injector.layer_named_in(clause)
                    near = Diagnosis(hypothesis.cause, "fault", f"{clause}, or nearly so", layer=layer)
    return near
