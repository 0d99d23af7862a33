"""The rounding noise of one replay of a region: a random draw, or a corner of a pointwise node's input intervals."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import ml_dtypes
import numpy as np
from onnx import NodeProto

from .._core.attention_masks import mask_level
from .._core.precision import FLOAT16, FLOAT32, PRECISIONS, TF32, Band, Precision
from .._core.thresholds import BAND_AT_3_BITS, DITHER, DITHER_FLIPS, FEW_ULPS, LEAST_VALUES, MASK, TIE_WIDTH
from .._core.values import Value, Values, is_float, subsample
from .._ext import loops
from .._golden.casts import cast
from .._model import op_traits, ops
from .._model.regions import Region
from .replay import Replay, inner_quantizers, is_step


def coarsest(device: Precision, dtypes: Iterable[np.dtype]) -> Precision:
    """Return the precision of arithmetic on tensors of these types. float64 gets the floor of float32."""
    stored = (_precision_of(dtype) for dtype in set(dtypes) if is_float(dtype) and dtype.itemsize < 4)
    return min([device, *stored], key=lambda precision: precision.bits)


def _precision_of(dtype: np.dtype) -> Precision:
    info = ml_dtypes.finfo(dtype)
    return PRECISIONS.get(dtype.name) or Precision(dtype.name, info.nmant, float(info.tiny), Band(*BAND_AT_3_BITS))


def is_rounded(region: Region, name: str, dtype: np.dtype) -> bool:
    """Tell whether the region computes in this tensor's type. A logged float8 input is quantized, and only read."""
    return is_float(dtype) and (dtype.itemsize > 1 or name not in region.inputs)


def as_real(x: np.ndarray) -> np.ndarray:
    """Return the array, flat, as float32 or, where that would lose digits, as float64."""
    if x.dtype.kind == "c":
        return np.ravel(x).view(x.real.dtype)
    wide = x.dtype.itemsize >= 4 and x.dtype != np.float32
    return np.require(cast(np.asarray(x), np.float64 if wide else np.float32), requirements=["C", "A"]).ravel()


def scale_of(x: np.ndarray) -> float:
    """Estimate the RMS of the values that are finite and are not masks."""
    some = subsample(x.real)
    some = some[np.isfinite(some) & (some > mask_level(some))]
    peak = float(abs(some).max(initial=0))  # squares of float64 values can overflow
    return peak and peak * float(np.linalg.norm(some / peak)) / math.sqrt(some.size)


@dataclass
class Noise:
    """A hook for `Interpreter.run` that moves the float inputs of each computing node by about one ulp.

    The inputs of a pointwise layer go to the ends of their intervals: bit i of `seed` chooses the end for input i. With
    `approximate`, functions that are accurate only in absolute terms get that error too. With an odd `seed`, float16
    subnormals become zero.
    """

    replay: Replay
    device: Precision
    seed: int
    approximate: bool

    def __post_init__(self) -> None:
        self.cpu, self.region = self.replay.cpu, self.replay.region
        self._inner, self.rng = inner_quantizers(self.region), np.random.default_rng(self.seed)

    def __call__(self, node: NodeProto, arguments: Values) -> dict[str, Value]:
        steps = self.cpu.graph.rounding.get(node.name, {})
        if op_traits.quantizes_within(node):
            steps = {node.input[0]: _step_size(node, arguments)}
        return self._rounded(self._run_node(node, self._rounded(arguments, steps)), steps)

    def _rounded(self, values: Values, steps: Mapping[str, np.ndarray]) -> dict[str, Value]:
        """Add the error of rounding to a grid with these steps, whose position is not known."""

        def rounded(x: np.ndarray, step: np.ndarray) -> np.ndarray:
            if not np.ndim(step):
                return self._nudge(x, 0, float(step) / 2, -np.inf)
            return np.asarray(x + step * (self.rng.random(x.shape, np.float32) - 0.5), x.dtype)

        return {**values, **{name: rounded(np.asarray(values[name]), steps[name]) for name in steps if name in values}}

    def _run_node(self, node: NodeProto, arguments: Values) -> dict[str, Value]:
        if node.name in self._inner and node.op_type not in op_traits.QUANTIZERS:
            return {name: self._flip(value) for name, value in self.cpu.run_node(node, arguments).items()}
        precision, changed = self._inputs(node, arguments)
        outputs = self.cpu.run_node(node, {**arguments, **changed})
        if self.approximate and node.op_type in op_traits.ABSOLUTE_ERROR:
            outputs = {name: self._nudge(np.asarray(y), 0, precision.ulp) for name, y in outputs.items()}
        if node.op_type in op_traits.CLIPPING and node.input[0] not in self.region.inputs:
            return {name: self._leaking(node, arguments, np.asarray(y)) for name, y in outputs.items()}
        return outputs

    def _inputs(self, node: NodeProto, arguments: Values) -> tuple[Precision, Values]:
        """Return the node's precision, and its float inputs as a device may have them."""
        parameters = node.input[op_traits.FIRST_PARAMETER.get(node.op_type, len(node.input)) :]
        arrays = {name: x for name, x in arguments.items() if isinstance(x, np.ndarray) and name not in parameters}
        floats = {name: x for name, x in arrays.items() if x.size and is_rounded(self.region, name, x.dtype)}
        device = FLOAT32 if self.device is TF32 and node.op_type not in op_traits.CONTRACTIONS else self.device
        precision = coarsest(device, (x.dtype for x in floats.values()))
        data = [name for name in floats if name not in self.cpu.graph.constants] or list(floats)
        # The device rounds its copy of a constant. In a product, the data's noise stands for that, unless it recurs.
        rounds_constants = device is not FLOAT32 and node.op_type not in op_traits.COMPUTE_BOUND - op_traits.RECURRENT
        printed = precision.name == FLOAT32.name and precision is not FLOAT32  # that makes ties, also at whole numbers
        always = node.name in self._inner or node.op_type in op_traits.INEXACT or (printed and is_step(node))
        moved = {}
        for name, x in () if node.op_type in op_traits.EXACT else floats.items():
            if name in data:
                # A device may hold more bits of a logged tensor than it shows, but not of an input of the model.
                is_fed = name in self.cpu.graph.inputs and x.dtype.name == precision.name
                decided = (precision is FLOAT32 or is_fed) and name in self.region.inputs and is_step(node)
                ulps = float(always or not (decided or _whole(x, precision)))
            else:
                ulps = 0.5 * (rounds_constants and not _whole(x, precision))
            moved[name] = self._moved(node, name, arguments, precision, ulps) if ulps else x
            if self.seed % 2 and precision is FLOAT16:
                moved[name] = np.where(abs(cast(x, np.float32)) < FLOAT16.tiny, np.zeros((), x.dtype), moved[name])
        return precision, moved

    def _moved(self, node: NodeProto, name: str, arguments: Values, precision: Precision, ulps: float) -> np.ndarray:
        """Return one of the node's float inputs with the noise that it may have on a device."""
        x, absolute = np.asarray(arguments[name]), precision.absolute * (name not in self.cpu.graph.constants)
        if self.replay.is_pointwise:
            size, end = abs(wide := as_real(x)), (-1) ** (self.seed >> list(node.input).index(name))
            reach = np.where(size < precision.tiny, size, size * (ulps * precision.ulp)) + absolute
            return cast((wide + end * reach).reshape(x.shape), x.dtype)
        if node.name in self._inner:
            step = float(_step_size(node, arguments))
            return self._nudge(_ties_up(x, step), precision.ulp, _dither(x.size) * step)
        # In a row that is all masked, the result depends on how the scores were rounded beside the mask. Only a mask
        # that leaves nothing of them, even in float32, gives the same sum on all devices.
        is_summed = node.op_type in ("Softmax", "LogSoftmax") and name not in self.region.inputs
        return self._nudge(x, ulps * precision.ulp, absolute, -1 / FLOAT32.ulp if is_summed else None)

    def _leaking(self, node: NodeProto, arguments: Values, y: np.ndarray) -> np.ndarray:
        """Add up to an ulp of noise to zeros that were only just clipped.

        Without it, a channel of zeros would have no floor at all.
        """
        if not is_float(y.dtype) or (precision := coarsest(self.device, [y.dtype])) is FLOAT32:
            return y
        raised = (x := np.asarray(arguments[node.input[0]])) + np.float32(FEW_ULPS * precision.ulp * scale_of(x))
        (lifted,) = self.cpu.run_node(node, {**arguments, node.input[0]: np.asarray(raised, x.dtype)}).values()
        return np.where(y == 0, np.asarray(lifted) / FEW_ULPS, y).astype(y.dtype)

    def _nudge(self, x: np.ndarray, ulp: float, absolute: float = 0, lowest: float | None = None) -> np.ndarray:
        """Return `x` with random noise. Values below `lowest` stay as they are: by default, all masks."""
        flat = as_real(x)
        out, high = np.empty_like(flat), float(ml_dtypes.finfo(x.dtype).max)
        low = mask_level(flat) if lowest is None else lowest
        loops.nudge(flat, out, ulp, absolute, low, high, int(self.rng.integers(2**32)))
        return cast(out.reshape(x.shape), x.dtype)

    def _flip(self, value: Value) -> np.ndarray:
        """Move some quantized values by one step. This dithers an integer kernel, whose real result is not visible."""
        q = np.array(value)
        if q.dtype.kind in "iu" and q.size:
            at = self.rng.integers(q.size, size=math.ceil(q.size * _dither(q.size) / 2))
            at = at[(q.flat[at] > np.iinfo(q.dtype).min) & (q.flat[at] < np.iinfo(q.dtype).max)]
            q.flat[at] = q.flat[at] + self.rng.choice([-1, 1], at.size)
        return q


def _dither(size: int) -> float:
    return max(DITHER, DITHER_FLIPS / max(size, LEAST_VALUES))


def _ties_up(x: np.ndarray, step: float) -> np.ndarray:
    """Move the values that lie at a rounding tie up by half a step.

    Power-of-two scales make ties common, and a DPU rounds them all up. That is a bias, which no average cancels.
    """
    if math.frexp(step)[0] != 0.5:
        return x
    return np.where(abs(x / step % 1 - 0.5) < TIE_WIDTH, x + step / 2, x).astype(x.dtype)


def _step_size(quantizer: NodeProto, arguments: Values) -> np.ndarray:
    """Return the step to which a node rounds its first input: one for the tensor, or one for each value."""
    if quantizer.op_type == "QuantizeLinear":
        return np.median(np.abs(as_real(np.asarray(arguments[quantizer.input[1]]))))
    x = np.asarray(arguments[quantizer.input[0]], np.float32)
    if quantizer.op_type == "MatMulNBits":
        block, size = ops.attribute(quantizer, "block_size"), x.shape[-1]
        return np.maximum.reduceat(abs(x), np.arange(0, size, block), -1).repeat(block, -1)[..., :size] / 127
    return (x.max(initial=0) - x.min(initial=0)) / 255


def _whole(x: np.ndarray, precision: Precision) -> bool:
    """Tell whether the tensor holds only counts, sizes or masks, on which arithmetic is exact."""
    parts = (x.ravel()[:: x.size // 64 + 1], x)
    return all(((part == np.rint(part)) & ((abs(part) <= 1 / precision.ulp) | (part < MASK))).all() for part in parts)
