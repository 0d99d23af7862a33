"""The size of the smallest random error in a logged tensor that is a fault."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from statistics import NormalDist

import ml_dtypes
import numpy as np

from .._core import thresholds as t
from .._core.values import is_float, joined
from .._ext import loops
from .._golden.casts import cast
from .._model import op_traits
from .._model.regions import Region
from . import score
from .noise import as_real
from .noise_floor import NoiseFloor
from .replay import is_codes, shifted

# Gives the RMS of a tensor that a region reads or writes.
Rms = Callable[[str], float]
SUMS = {"Add", "Sub", "Sum", "Mean"}
# These move their output by at most the share by which each input moves.
PROPORTIONAL = {"Mul", "Div", "Sqrt", "Reciprocal", "Cast", "CastLike", "LeakyRelu", "PRelu", "DequantizeLinear"}
PROPORTIONAL |= {"Erf", "Tanh"}


@dataclass(frozen=True)
class Limit:
    """A logged tensor, the region that computes it, and how large a fault is there.

    `size` is the RMS of an error that fails the tensor as a whole or, if it `is_counted`, the share of its values that
    must change. `resolution` is that of the layer which writes it.
    """

    region: Region
    name: str
    size: float
    is_counted: bool
    rms: float
    resolution: float


def limit_of(floor: NoiseFloor, name: str, rms: Rms, strict: bool, is_nan: bool) -> Limit:
    """Return the limit of one output. If the whole tensor's is coarse, its channels and elements may do better."""
    replay, own = floor.replay, rms(name)
    dtype = joined(replay.expected[name]).dtype
    if not (is_float(dtype) or dtype.kind == "c" or replay.in_steps(name) or floor.is_requantized(name)):
        unstable = int(np.count_nonzero(floor.drawn(name, replay.single_node is None).extreme))
        size = (2 * unstable + 1) / max(joined(replay.expected[name]).size, 1)
        return Limit(replay.region, name, size, True, own, of_integers(own) if size <= 1 else math.inf)
    size = math.inf if is_nan else _fault_size(floor, name, rms, strict)
    resolution = size / (own or 1)
    if t.COARSE_RESOLUTION < resolution < math.inf:
        resolution = _tried(floor, name, own or 1, resolution)
    return Limit(replay.region, name, size, False, own, resolution)


def of_integers(rms: float) -> float:
    """Return the resolution of values that must be exact: noise changes them from half a unit on."""
    return 0.5 / max(rms, 1)


def with_noise(x: np.ndarray, size: float, rng: np.random.Generator) -> np.ndarray:
    """Return the tensor with uniform noise of this RMS. Plain integers move by one."""
    flat = as_real(x) if is_float(x.dtype) else np.zeros(x.size, np.float32)
    moved = np.empty_like(flat)
    loops.nudge(flat, moved, 0, size * math.sqrt(3), -math.inf, math.inf, int(rng.integers(2**32)))
    moved = moved.reshape(x.shape)
    with np.errstate(all="ignore"):
        if is_float(x.dtype):
            return cast(moved, x.dtype)
        if x.dtype == bool:
            return np.asarray(x ^ (moved > 0))
        return shifted(x, np.rint(moved)) if is_codes(x.dtype) else np.asarray(x + np.sign(moved).astype(x.dtype))


def _tried(floor: NoiseFloor, name: str, rms: float, resolution: float) -> float:
    """Return the smallest of some finer resolutions at which noise is scored as a fault each time."""
    expected, rng = floor.replay.expected[name], np.random.default_rng(0)
    for share in (share for share in t.TRIED_RESOLUTIONS if share < resolution and isinstance(expected, np.ndarray)):
        noisy = (with_noise(joined(expected), share * rms, rng) for _ in range(t.DRAWS[1]))
        if any(floor.score(name, value, t.DRAWS[1]).status != "fault" for value in noisy):
            break
        resolution = share
    return resolution


def _fault_size(floor: NoiseFloor, name: str, rms: Rms, strict: bool) -> float:
    replay, expected = floor.replay, joined(floor.replay.expected[name])
    if not expected.size:
        return 0.0
    if replay.in_steps(name) and (strict or not replay.requantizes):
        return _in_steps(0 if strict else score.fault_steps(floor.drawn(name, 0), expected, floor.profile), expected)
    if strict:
        return float(ml_dtypes.finfo(expected.dtype).eps) * rms(name)
    bound, noise = floor.bound(name), _derived_noise(floor, name, rms)
    if noise is None:
        return floor.band(name).fault * floor.rms(name)
    return bound.band.fault * (bound.growth * (noise + rms(name) / 2) * bound.precision.ulp + bound.absolute)


def _in_steps(allowed: float, codes: np.ndarray) -> float:
    """Return the deviation of noise that takes several of the codes more than `allowed` steps away."""
    share = min(t.FAULTY_CODES / codes.size, 0.5)
    return (math.floor(allowed) + 0.5) / NormalDist().inv_cdf(1 - share / 2)


def _derived_noise(floor: NoiseFloor, name: str, rms: Rms) -> float | None:
    """Return the RMS of what one ulp in each input does to the output, over that ulp. None if only a draw can tell."""
    replay, node = floor.replay, floor.replay.single_node
    if node is None or replay.requantizes or floor.precision.absolute or node.domain:
        return None
    if node.op_type in op_traits.EXACT:
        return 0.0
    if node.op_type in SUMS:
        return sum(map(rms, node.input))
    if node.op_type in PROPORTIONAL:
        return len(node.input) * rms(name)
    if node.op_type in ("ReduceMean", "GlobalAveragePool"):
        return rms(node.input[0]) / math.sqrt(replay.terms or 1)
    if node.op_type in ("Conv", "MatMul", "Gemm") and not floor.noise[name].draws:
        return max(math.sqrt(replay.terms) * rms(node.input[0]) * rms(node.input[1]), rms(name))
    return None
