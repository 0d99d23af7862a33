"""Finds out whether float32 tensors were stored or computed in a narrower format."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import product

import numpy as np

from .._core.attention_masks import mask_level
from .._core.errors import ignoring_errors
from .._core.precision import BFLOAT16, FLOAT16, FLOAT32, TF32, Precision
from .._core.thresholds import (
    CHANCE_DEVIATIONS,
    CHANCE_DRAWS,
    CLEAR_CORRELATION,
    CORRELATION,
    CORRELATION_SIGMAS,
    LEEWAY,
    NARROW_SQNR_DB,
    PRECISION_VOTERS,
    STORED_SHARE,
)
from .._core.values import BLOCK, Value, joined, shape_of, subsample
from .._model import op_traits
from .._model.regions import Region
from .narrow_replays import operands, run_rounded, weight_choices
from .noise import Noise
from .noise_floor import NoiseFloor
from .per_layer import LayerChecker
from .replay import Replay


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
    replay, error = floor.replay, floor.replay.error(name, value)
    if replay.dtypes[name] != np.float32 or error == math.inf:
        return None
    status_at = cache(partial(floor.status_at, name=name, actual=value))
    for precision in (BFLOAT16, FLOAT16):
        if _fits(value, precision) and not _fits(replay.expected[name], precision) and status_at(precision) != "fault":
            return InferredPrecision(precision, stored=True)
    if len(replay.region.layers) > 1 and _is_gross(replay, name, value):
        return None
    device, both = replay.with_expected({name: value}), operands(replay)
    for precision, chosen in product((FLOAT16, BFLOAT16), weight_choices(replay)):
        left = LEEWAY**2 * device.error(name, rounded := run_rounded(replay, name, precision, chosen))
        is_nearest = left < error and left < device.error(name, run_rounded(replay, name, precision, both))
        if is_nearest and _follows(floor, name, value, rounded) and status_at(precision) != "fault":
            return InferredPrecision(precision, stored=False, weights=True)
    # Deep in a model the data's rounding is unlike the device's, and only blurs that of the second operands.
    ways = (both, np.rint), (both, np.trunc), (operands(replay, first=1), np.rint)
    for precision in (found for found in (TF32, BFLOAT16) if both and status_at(found) == "ok"):
        if any(_follows(floor, name, value, run_rounded(replay, name, precision, *way)) for way in ways):
            return InferredPrecision(precision, stored=False)
    return None


def excusing_format(floor: NoiseFloor, name: str, value: Value) -> Precision | None:
    """Return a narrow format whose noise would cover a merged layer's error, or None.

    This is only a possibility: through many layers, no format can be proved.
    """
    is_open = floor.precision is FLOAT32 and len(floor.replay.region.layers) > 1 and floor.replay.dtypes[name] == "f4"
    formats = (FLOAT16, BFLOAT16) if is_open and not _is_gross(floor.replay, name, value) else ()
    return next((p for p in formats if floor.status_at(p, name, value, max_draws=1) == "ok"), None)


def infer_precision(checker: LayerChecker, regions: Sequence[Region]) -> InferredPrecision | None:
    """Return the format that a device uses throughout: the one proved on most of some layers, or else float32.

    Products vote first, and the other layers only if that gives no two votes. Return None if no layer shows its format,
    as on a blank input.
    """
    exact, votes = op_traits.EXACT | {"DequantizeLinear"}, list[InferredPrecision]()
    floats = (region for region in regions if joined(checker.logged[region.outputs[0]]).dtype == np.float32)
    computing = [region for region in floats if any(node.op_type not in exact for node in region.nodes)]
    for is_product in (True, False):
        voters = [region for region in computing if region.has(op_traits.CONTRACTIONS) == is_product]
        for region in [] if len(votes) > 1 else voters[:: max(len(voters) // PRECISION_VOTERS, 1)][:PRECISION_VOTERS]:
            with ignoring_errors("A layer cannot be replayed, so it has no vote on the precision"):
                votes += filter(None, [_vote(checker, region)])
    for bits in {vote.precision.bits for vote in votes}:
        if 2 * len(alike := [vote for vote in votes if vote.precision.bits == bits]) > len(votes):
            # On data that fits the format, as pixels do, rounded weights look like rounded operands.
            return max(alike, key=lambda vote: (vote.stored, alike.count(vote), vote.weights))
    return InferredPrecision(FLOAT32, stored=True) if votes else None


def _vote(checker: LayerChecker, region: Region) -> InferredPrecision | None:
    """Return the format that one output shows. A faulty one shows none, nor do whole numbers, which fit any."""
    floor, name, value = checker.floor(region, FLOAT32), region.outputs[0], checker.logged[region.outputs[0]]
    if floor.score(name, value, max_draws=1).status != "ok":
        return prove_narrow_format(floor, name, value)
    return None if _fits(value, FLOAT16) else InferredPrecision(FLOAT32, stored=True)


def _is_gross(replay: Replay, name: str, value: Value) -> bool:
    return replay.cpu.measure(name, value, replay.expected[name]).sqnr_db < NARROW_SQNR_DB


def _fits(value: Value, precision: Precision) -> bool:
    """Tell whether the values fit the format: the low bits of their fractions are zero.

    The very lowest bit is ignored, because Qualcomm sets it when it widens float16.
    """
    x = joined(value)
    bits = x[np.isfinite(x) & (x != 0)].view(np.uint32)
    return np.count_nonzero(bits & ((1 << FLOAT32.bits - precision.bits) - 2) == 0) >= STORED_SHARE * bits.size


def _follows(floor: NoiseFloor, name: str, value: Value, rounded: Value) -> bool:
    """Tell whether the device and a rounded replay differ from the plain one in the same way, and by about as much.

    A common factor is removed first, because it does not show the format. A tensor that is too small for a correlation
    must be within the floor of the rounded replay.
    """
    if shape_of(rounded) != shape_of(value):
        return False
    replay = floor.replay
    expected = subsample(joined(replay.expected[name]), BLOCK)
    keep = np.isfinite(subsample(joined(rounded), BLOCK)) & np.isfinite(expected) & (expected > mask_level(expected))
    y = expected[keep]

    def error_of(other: Value) -> np.ndarray:
        x = subsample(joined(other), BLOCK)[keep] - y
        return x - y * (x @ y) / (y @ y)

    def likeness(a: np.ndarray, b: np.ndarray) -> float:
        """Return the correlation after Fisher's transform, in which chance has a normal distribution."""
        return float(np.arctanh(np.clip(a @ b / np.sqrt((a @ a) * (b @ b)), -1, 1)))

    with np.errstate(all="ignore"):
        a, b = error_of(value), error_of(rounded)
        by_chance = CORRELATION_SIGMAS / math.sqrt(y.size - 4) if y.size > 4 else math.inf
        is_alike = a @ a >= CORRELATION**2 * (b @ b) and likeness(a, b) >= max(math.atanh(CORRELATION), by_chance)
        if is_alike and len(replay.region.layers) > 1 and likeness(a, b) < math.atanh(CLEAR_CORRELATION):
            # Through many layers, all errors take a few directions. Those of mere noise show how alike that makes them.
            draws = [replay.run(Noise(replay, BFLOAT16, seed, approximate=False))[name] for seed in range(CHANCE_DRAWS)]
            chance = [likeness(error_of(x), b) for x in draws if shape_of(x) == shape_of(value)]
            is_alike = likeness(a, b) >= CHANCE_DEVIATIONS * math.hypot(*chance) / math.sqrt(len(chance) or 1)
    return bool(is_alike) or floor.with_expected({name: rounded}).score(name, value).status == "ok"
