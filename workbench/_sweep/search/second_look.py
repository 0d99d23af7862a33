"""Two questions that follow the judge's: is golden the wrong side, and is there a flaw within the floor?"""

import math

import numpy as np

from ..._core.precision import FLOAT32, Precision
from ..._core.thresholds import LEAST_VALUES
from ..._core.values import joined
from ..._diagnose.onnx_reference import reference_value
from ..._diagnose.second_opinion import second_opinion
from ..._golden.opsets import opset_of
from ..._judge.checks import Mismatch, TensorCheck
from ..._judge.per_layer import LayerChecker
from ..._model import op_traits

# onnx.reference contradicts the specification's text in these operators, below this opset. It has no say there.
REFERENCE_IS_WRONG = {
    **dict.fromkeys(("AveragePool", "LpPool", "MaxPool"), math.inf),  # it puts some windows in the wrong place
    **dict.fromkeys(op_traits.RECURRENT, math.inf),  # it ignores `activations` and `clip`
    **dict.fromkeys(("Softmax", "LogSoftmax", "Hardmax", "Unsqueeze"), 13),  # it follows the later opset
    "RoiAlign": 16,  # the same
    "BatchNormalization": 14,  # it computes as in training
    "ConvTranspose": math.inf,  # it gives all groups the bias of the first
}
# The tail of a function has values in this range. Below it, a reference in float64 may have no right digit either.
TAIL = (1e-14, 1e-4)
FLAWED_SHARE = 0.25
SKIPPED_ROUNDING = "many values are less than a step off, as when two quantizers are merged into one"
LOST_TAIL = "it is accurate in absolute terms only: small results are off by over half of their size"


def dispute(mismatch: Mismatch) -> str:
    """Return a clause if the format's own reference gives the device's output, or else ""."""
    graph, nodes = mismatch.replay.cpu.graph, mismatch.replay.region.nodes
    opset = opset_of(graph.program.skeleton)
    if not graph.program.format.has_twin and any(opset < REFERENCE_IS_WRONG.get(node.op_type, 0) for node in nodes):
        return ""
    agrees, clause = second_opinion(mismatch)
    return clause if agrees else ""


def small_flaw(checker: LayerChecker, check: TensorCheck, precision: Precision) -> tuple[str, Mismatch] | None:
    """Return a clause and the mismatch, if an output that is within its floor has a flaw that is worth knowing."""
    region = check.region
    is_function = len(region.nodes) == 1 and region.is_elementwise and region.has(op_traits.ABSOLUTE_ERROR)
    if precision is not FLOAT32 or not (check.local.max_abs or is_function):
        return None
    actual, expected = joined(checker.logged[check.name]), joined(checker.golden[check.name])
    mismatch = Mismatch(checker.floor(region, precision), check.name, actual, expected)
    if is_function and (of_tail := _lost_tail(mismatch)):
        return LOST_TAIL, of_tail
    return (SKIPPED_ROUNDING, mismatch) if _skips_rounding(mismatch) else None


def _lost_tail(mismatch: Mismatch) -> Mismatch | None:
    """Return a mismatch if a function's small results have no right digit. A norm makes that error large.

    The usual golden kernel may have the same flaw. So the precise one and onnx.reference must agree on those results.
    """
    actual = joined(mismatch.actual)
    if actual.dtype != np.float32 or np.count_nonzero(abs(actual) < TAIL[1]) < 2:
        return None
    floor = mismatch.floor.precise() or mismatch.floor
    expected = joined(floor.replay.expected[mismatch.name])
    small = (abs(expected) > TAIL[0]) & (abs(expected) < TAIL[1])
    is_lost = ~np.isclose(actual, expected, 0.5, 0)
    if not (small & is_lost).any() or not isinstance(reference := reference_value(mismatch), np.ndarray):
        return None
    lost = np.count_nonzero(small & is_lost & np.isclose(reference, expected, 0.01, 0))
    return Mismatch(floor, mismatch.name, actual, expected) if lost >= max(2, FLAWED_SHARE * small.sum()) else None


def _skips_rounding(mismatch: Mismatch) -> bool:
    """Tell whether many values differ, though the case only moves and quantizes them. Then only a tie may differ."""
    replay, actual, expected = mismatch.replay, joined(mismatch.actual), joined(mismatch.golden)
    is_exact = all(node.op_type in op_traits.EXACT | op_traits.QUANTIZERS for node in replay.region.nodes)
    if not (is_exact and replay.requantizes and expected.dtype == np.float32 and expected.size >= LEAST_VALUES):
        return False
    return bool(np.mean(~np.isclose(actual, expected, 1e-5, 0)) > FLAWED_SHARE)
