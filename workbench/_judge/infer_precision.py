"""Finds out whether float32 tensors were stored or computed in a narrower format."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from onnx import NodeProto

from .._core import thresholds as t
from .._core.attention_masks import mask_level, measure_unmasked
from .._core.errors import WorkbenchError, log_ignored
from .._core.precision import BFLOAT16, FLOAT16, FLOAT32, TF32, Precision
from .._core.values import Value, Values, joined, shape_of
from .._model import op_traits
from .._model.regions import Region
from .narrow_weights import replays_with_narrow_weights
from .noise_floor import NoiseFloor


@dataclass(frozen=True)
class InferredPrecision:
    """The number format that a device was found to use.

    With `stored`, the values themselves fit the format. Otherwise they are float32, and only the operands of products
    are rounded to it or, with `weights`, only the weights.
    """

    precision: Precision
    stored: bool
    weights: bool = False


@dataclass(frozen=True)
class RunPrecision:
    """The precision that samples were judged at, and what they showed of a device that does not state its own."""

    judged_at: Precision
    inferred: InferredPrecision | None = None

    def __add__(self, later: "RunPrecision") -> "RunPrecision":
        """Merge with later samples. The first sample that shows a precision settles it."""
        return RunPrecision(later.judged_at, self.inferred or later.inferred)

    @property
    def narrow(self) -> InferredPrecision | None:
        """The inferred format, unless that is float32."""
        return self.inferred if self.inferred and self.inferred.precision is not FLOAT32 else None


def prove_narrow_format(floor: NoiseFloor, name: str, value: Value) -> InferredPrecision | None:
    """Return the narrow format that explains an output which is off its float32 floor, or None."""
    actual, expected = joined(value), joined(floor.replay.expected[name])
    if expected.dtype != np.float32 or shape_of(value) != shape_of(floor.replay.expected[name]):
        return None
    for precision in (BFLOAT16, FLOAT16):
        stored = _fits(actual, precision) and not _fits(expected, precision)
        if stored and floor.with_precision(precision).score(name, value).status != "fault":
            return InferredPrecision(precision, stored=True)
    gross = len(floor.replay.region.layers) > 1 and measure_unmasked(actual, expected).sqnr_db < t.NARROW_SQNR_DB
    if not gross and (weights := _weights_format(floor, name, value)):
        return InferredPrecision(weights, stored=False, weights=True)
    for precision in (TF32, BFLOAT16) if floor.replay.region.has(op_traits.CONTRACTIONS) and not gross else ():
        if floor.with_precision(precision).score(name, value).status == "ok":
            # Deep in a model the data's rounding is unlike the device's, and only blurs that of the weights.
            for nearest, first in ((True, 0), (False, 0), (True, 1)):
                rounded = floor.replay.run(partial(_run_with_rounded_operands, floor, precision.bits, nearest, first))[
                    name
                ]
                if _correlated(actual, joined(rounded), expected) or _reproduces(floor, name, value, rounded):
                    return InferredPrecision(precision, stored=False)
    return None


def excusing_format(floor: NoiseFloor, name: str, value: Value) -> Precision | None:
    """Return a narrow format whose noise would cover a merged layer's error, or None.

    This is only a possibility: through many layers, no format can be proved.
    """
    actual, expected = joined(value), joined(floor.replay.expected[name])
    if floor.precision is not FLOAT32 or len(floor.replay.region.layers) == 1 or expected.dtype != np.float32:
        return None
    if actual.shape != expected.shape or measure_unmasked(actual, expected).sqnr_db < t.NARROW_SQNR_DB:
        return None
    formats = (FLOAT16, BFLOAT16)
    return next((p for p in formats if floor.with_precision(p).score(name, value, max_draws=1).status == "ok"), None)


def infer_precision(
    regions: Sequence[Region], logged: Values, floor_of: Callable[[Region], NoiseFloor]
) -> InferredPrecision | None:
    """Return the format that a device uses throughout: the one proved on most of some layers, or else float32.

    Return None if no layer shows its format, as on a blank input.
    """
    computing = [
        region
        for region in regions
        if joined(logged[region.outputs[0]]).dtype == np.float32
        and any(node.op_type not in op_traits.EXACT | {"DequantizeLinear"} for node in region.nodes)
    ]
    voters = _spaced([region for region in computing if region.has(op_traits.CONTRACTIONS)])
    if len(voters) < t.MIN_CONTRACTION_VOTERS:
        voters += _spaced([region for region in computing if not region.has(op_traits.CONTRACTIONS)])
    votes = []
    for region in voters:
        name = region.outputs[0]
        try:
            floor = floor_of(region)
            if floor.score(name, logged[name], max_draws=1).status == "ok":
                if not _fits(joined(logged[name]), FLOAT16):  # whole numbers are right in any format
                    votes.append(InferredPrecision(FLOAT32, stored=True))
            elif found := prove_narrow_format(floor, name, logged[name]):  # a faulty layer has no vote
                votes.append(found)
        except WorkbenchError as error:
            log_ignored(error, "A layer cannot be replayed, so it has no vote on the precision")
    for bits, count in Counter(vote.precision.bits for vote in votes if vote.precision is not FLOAT32).most_common(1):
        if 2 * count > len(votes):
            alike = [vote for vote in votes if vote.precision.bits == bits]
            # On data that fits the format, as pixels do, rounded weights look like rounded operands.
            return max(alike, key=lambda vote: (vote.stored, alike.count(vote), vote.weights))
    return InferredPrecision(FLOAT32, stored=True) if votes else None


def _spaced(regions: list[Region]) -> list[Region]:
    return regions[:: max(len(regions) // t.PRECISION_VOTERS, 1)][: t.PRECISION_VOTERS]


def _fits(x: np.ndarray, precision: Precision) -> bool:
    """Tell whether the values fit the format: the low bits of their fractions are zero.

    The very lowest bit is ignored, because Qualcomm sets it when it widens float16.
    """
    bits = x[np.isfinite(x) & (x != 0)].view(np.uint32)
    return np.count_nonzero(bits & ((1 << FLOAT32.bits - precision.bits) - 2) == 0) >= t.STORED_SHARE * bits.size


def _weights_format(floor: NoiseFloor, name: str, value: Value) -> Precision | None:
    """Return the 16-bit format to which the weights alone must be rounded to give this output, or None."""
    replay, actual = floor.replay, joined(value)
    error = measure_unmasked(actual, joined(replay.expected[name])).error_share
    for precision, rounded in replays_with_narrow_weights(replay, name):
        left = measure_unmasked(actual, joined(rounded)).error_share
        large = actual.size >= t.MIN_CORRELATED_VALUES
        if left < t.UNEXPLAINED_BY_WEIGHTS * error and (large or _reproduces(floor, name, value, rounded)):
            both = replay.run(partial(_run_with_rounded_operands, floor, precision.bits, True, 0))[name]
            return (
                precision if left < t.WEIGHTS_ALONE_SHARE * measure_unmasked(actual, joined(both)).error_share else None
            )
    return None


def _run_with_rounded_operands(
    floor: NoiseFloor, bits: int, nearest: bool, first: int, node: NodeProto, given: Values
) -> dict:
    """Run a node. If it is a product, round its operands from index `first` on to `bits` bits of fraction."""
    dropped = 1 << FLOAT32.bits - bits
    rounded = dict(given)
    for name in node.input[first:2] if node.op_type in op_traits.CONTRACTIONS else ():
        if (x := joined(given[name])).dtype == np.float32:
            rounded[name] = ((x.view(np.uint32) + nearest * dropped // 2) & np.uint32(2**32 - dropped)).view(x.dtype)
    return floor.replay.cpu.run_node(node, rounded)


def _reproduces(floor: NoiseFloor, name: str, actual: Value, rounded: Value) -> bool:
    """Tell whether the rounded replay gives the device's output. This serves tensors too small for a correlation."""
    return floor.with_expected({name: rounded}).score(name, actual).status == "ok"


def _correlated(actual: np.ndarray, rounded: np.ndarray, expected: np.ndarray) -> bool:
    """Tell whether two results differ from `expected` in the same way, and by about as much.

    A common factor is removed first, because it does not show the format.
    """
    if rounded.shape != expected.shape:
        return False
    keep = np.isfinite(actual) & np.isfinite(rounded) & np.isfinite(expected) & (expected > mask_level(expected))
    y = expected[keep].astype(np.float64)
    with np.errstate(all="ignore"):
        a, b = (x - y * (x @ y) / (y @ y) for x in (actual[keep] - y, rounded[keep] - y))
        needed = np.clip(t.CORRELATION_SIGMAS / np.sqrt(y.size), t.CORRELATION, t.MAX_NEEDED_CORRELATION)
        enough = y.size >= t.MIN_CORRELATED_VALUES and a @ a >= t.CORRELATION**2 * (b @ b)
        return bool(enough and a @ b / np.sqrt((a @ a) * (b @ b)) >= needed)
