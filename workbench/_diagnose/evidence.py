"""The sentences that give a finding's evidence."""

import math
from collections.abc import Sequence

import numpy as np

from .._core.values import is_blank, joined, same_bits, shape_of
from .._judge.checks import Mismatch, TensorCheck
from .._judge.end_to_end import OutputMismatch
from .._judge.score import Score
from .error_pattern import describe_error_pattern

MAYBE_OTHER_INPUT = "The dump may have been made from another input, or from one that was prepared differently."
WRONG_ON_CPU = (
    "This ran on the CPU, so either the device handed it other values than the tapped ones, or the runtime's own CPU "
    "kernel differs."
)


def subject(check: TensorCheck) -> str:
    """Return the words that name the checked output at the start of a sentence."""
    layers = check.region.layers
    if len(layers) == 1:
        return f"The output of {layers[0].shown_op} {layers[0].name!r}"
    return f"The output of the {len(layers)} merged layers from {layers[0].name!r} to {layers[-1].name!r}"


def looks_unwritten(mismatch: Mismatch) -> bool:
    """Tell whether an output of the right shape holds one value throughout, which no clamp explains."""
    actual, expected = joined(mismatch.actual), joined(mismatch.expected)
    if shape_of(mismatch.actual) != shape_of(mismatch.expected) or not _became_constant(actual, expected):
        return False
    if actual.dtype.kind in "OcUS" or (value := actual.flat[0]) == 0:
        return True
    return not (expected >= value if value > 0 else expected <= value).all()


def _became_constant(actual: np.ndarray, expected: np.ndarray) -> bool:
    return actual.dtype != bool and is_blank(actual) and not is_blank(expected)


def difference(mismatch: Mismatch, score: Score, is_explained: bool) -> str:
    """Describe how and where an output of the right shape differs from its replay."""
    floor, name = mismatch.floor, mismatch.name
    actual, expected = joined(mismatch.actual), joined(floor.replay.expected[name])
    is_real = actual.dtype.kind not in "OcUS"
    if looks_unwritten(mismatch) and not is_explained:
        return f"all {actual.size:,} values are {actual.flat[0]!s}, as if the buffer had been left untouched"
    if _became_constant(actual, expected):
        return f"all {actual.size:,} values are {actual.flat[0]!s}, for {expected.min()!s} to {expected.max()!s}"
    wrong = floor.wrong(name, mismatch.actual)
    metrics = floor.replay.cpu.measure(name, actual, expected)
    if not wrong.any():
        if metrics.max_abs == 1 and floor.replay.in_steps(name):
            return f"{metrics.one_above:,} of {actual.size:,} values are one step high and {metrics.one_below:,} low"
        bits = not metrics.differing and not same_bits(actual, expected)
        return "the bits of some values differ" if bits else f"values differ by up to {metrics.max_abs:.3g}"
    at = np.unravel_index(metrics.worst_index, actual.shape)
    if not wrong[at] or metrics.nonfinite_mismatch:
        with np.errstate(all="ignore"):
            error = abs(actual.astype(np.float64) - expected.astype(np.float64)) if is_real else wrong
        at = np.unravel_index(np.where(wrong, error, -1).argmax(), actual.shape)  # a NaN counts as the largest
    pattern = describe_error_pattern(wrong, floor.replay.cpu.graph.has_channels_last)
    text = f"{np.count_nonzero(wrong):,} of {actual.size:,} values are wrong{pattern}"
    if floor.replay.in_steps(name):
        text += f", by up to {metrics.max_abs:g} steps"
    elif math.isfinite(score.ratio):
        text += f", at {_times_floor(score, floor.precision.name)}"
    return f"{text}; at {[int(i) for i in at]} it is {actual[at]!s} for {expected[at]!s}"


def _times_floor(score: Score, whose: str) -> str:
    """Return the words that give a score, and the score that a right layer may have."""
    if score.ratio >= 10**6:
        return f"over a million times the {whose} noise floor"
    limit = f" (rounding explains up to {score.band.ok:.3g} times)" if score.band else ""
    return f"{score.ratio:,.0f} times the {whose} noise floor{limit}"


def of_amplified(output: OutputMismatch, check: TensorCheck, golden_is_off: bool) -> str:
    """Describe a small error that later layers amplify."""
    how = f"is off by only {check.local.max_abs:.3g}" if check.local.max_abs else "differs only in its masks"
    if check.accumulated.nonfinite_mismatch and check.accumulated.expected_inf > check.accumulated.actual_inf:
        return (
            f"{subject(check)} is finite where the model's own types overflow: the device keeps a wider one, which "
            f"another device may not. Against the run that overflows, {_output_error(output)}."
        )
    text = f"{subject(check)} {how}, but later layers amplify that until "
    opinion = "; onnx.reference is nearer to the device, so the CPU's value is the inexact one"
    return f"{text}{_output_error(output)}{opinion if golden_is_off else ''}."


def of_unexplained(output: OutputMismatch) -> str:
    """Describe an error in an output that none of the checked layers accounts for."""
    return (
        f"No checked layer is wrong, and yet {_output_error(output)}. So the error comes from a layer that could not "
        f"be checked, of which the first is {output.region.names[0]!r}."
    )


def of_untapped(output: OutputMismatch) -> str:
    """Describe a wrong output of the model as shipped, for which no small region was found."""
    error = _output_error(output)
    where = f"somewhere in {len(output.region.layers)} layers (a higher max_probes= may narrow that down)"
    when = "On the second run" if output.kind == "state" else "Without taps"
    if output.mismatch is None:
        return f"{when}, {error}. That was on a worker, and it did not show again here."
    if output.is_diffuse:
        return f"{when}, {error}. No few layers do that alone: small losses add up over {len(output.region.layers)}."
    if output.kind == "state":
        return f"On the second run with the same inputs, {error}: the first run changed some state {where}."
    return f"Without taps, {error}; with taps it is not, so the device fuses or rewrites something wrongly {where}."


def of_some_runs(output: OutputMismatch) -> str:
    """Describe an output of the model as shipped that further runs did not give again."""
    assert output.across_runs
    where = "" if output.mismatch else " That was on a worker."
    return f"As shipped, {_output_error(output)}: {output.across_runs[1]}.{where} No tapped run shows in which layer."


def of_refusal(output: OutputMismatch) -> str:
    """Describe a model that the device runs only with taps."""
    ops = " → ".join(layer.shown_op for layer in output.region.layers[:6])
    way_out = (
        f"It runs when {output.tap!r} is tapped, so it fuses {ops} wrongly." if output.tap else "It runs with taps."
    )
    return f"The model as shipped does not run. {way_out} The error is: {output.remark.splitlines()[0]}"


def of_region(output: OutputMismatch, clauses: Sequence[str]) -> str:
    """Describe a region that is wrong only when it is not tapped."""
    layers = output.region.layers
    ops = " → ".join(layer.shown_op for layer in layers) if len(layers) <= 6 else f"{len(layers)} layers"
    when = "on their second run" if output.kind == "state" else "when they run together"
    return (
        f"From {layers[0].name!r} to {layers[-1].name!r}, {ops} are wrong {when}, and right when {output.tap!r} is "
        f"tapped: {'; '.join(clauses)}; so {_output_error(output)}."
    )


def _output_error(output: OutputMismatch) -> str:
    metrics = output.metrics
    if not metrics.size:
        return f"output {output.name!r} has a wrong shape"
    if metrics.nonfinite_mismatch:
        return f"output {output.name!r} differs in {metrics.nonfinite_mismatch:,} NaN or Inf values"
    error = f"output {output.name!r} is off by up to {metrics.max_abs:.3g}"
    return error + (", " + _times_floor(output.score, "whole run's") if 2 < output.score.ratio < math.inf else "")
