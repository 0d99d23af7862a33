"""The rounding noise of one replay of a region: a random draw or, for a pointwise node, its whole range."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import ml_dtypes
import numpy as np
from onnx import NodeProto, helper

from .._core.attention_masks import mask_level
from .._core.precision import BFLOAT16, FLOAT16, FLOAT32, PRECISIONS, TF32, Precision
from .._core.thresholds import DITHER, DITHER_FLIPS, KINK_ULPS, MASK, MAX_DITHER, SWALLOWING_MASK, TIE_WIDTH
from .._core.values import Value, Values, is_float, subsample
from .._ext import loops
from .._golden.casts import cast
from .._golden.interpreter import Interpreter
from .._golden.ort_kernels import widen
from .._model import op_traits, ops
from .._model.regions import Region


def coarsest(device: Precision, dtypes: Iterable[np.dtype]) -> Precision:
    """Return the precision of arithmetic on tensors of these types. float64 gets the floor of float32."""
    stored = (_precision_of(dtype) for dtype in set(dtypes) if is_float(dtype) and dtype.itemsize < 4)
    return min([device, *stored], key=lambda precision: precision.bits)


def _precision_of(dtype: np.dtype) -> Precision:
    info = ml_dtypes.finfo(dtype)
    return PRECISIONS.get(dtype.name) or Precision(dtype.name, info.nmant, float(info.tiny), BFLOAT16.band)


def is_rounded(region: Region, name: str, dtype: np.dtype) -> bool:
    """Tell whether the region computes in this tensor's type. A logged float8 input is quantized, and only read."""
    return is_float(dtype) and (dtype.itemsize > 1 or name not in region.inputs)


def is_step(node: NodeProto) -> bool:
    """Tell whether the node is discontinuous, so that a tiny change of its input can make its output jump."""
    if node.op_type == "Cast":
        return not is_float(helper.tensor_dtype_to_np_dtype(ops.attribute(node, "to")))
    return node.op_type in op_traits.DISCONTINUOUS or node.op_type in op_traits.TREES


def inner_quantizers(region: Region) -> set[str]:
    """Return the names of the region's quantizers whose outputs are not logged."""
    unlogged = (node for node in region.nodes if op_traits.quantizes(node) and node.output[0] not in region.outputs)
    return {node.name for node in (*unlogged, *filter(op_traits.quantizes_within, region.nodes))}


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
    return math.hypot(*some) / math.sqrt(some.size or 1)


@dataclass
class Noise:
    """A hook for `Interpreter.run` that moves the float inputs of each computing node by about one ulp.

    With `approximate`, functions that are accurate only in absolute terms get that error too. With an odd `seed`,
    float16 subnormals become zero.
    """

    cpu: Interpreter
    region: Region
    device: Precision
    seed: int
    approximate: bool

    def __post_init__(self) -> None:
        self._inner, self.rng = inner_quantizers(self.region), np.random.default_rng(self.seed)

    def __call__(self, node: NodeProto, arguments: Values) -> dict[str, Value]:
        if steps := self.cpu.graph.rounding.get(node.name):
            return self._rounded(self._run_node(node, self._rounded(arguments, steps)), steps)
        outputs = self._run_node(node, arguments)
        if node.op_type in op_traits.CLIPPING and node.input[0] not in self.region.inputs:
            return {name: self._leaking(node, arguments, np.asarray(y)) for name, y in outputs.items()}
        return outputs

    def _rounded(self, values: Values, steps: Mapping[str, np.ndarray]) -> dict[str, Value]:
        """Add the error of rounding to a grid with these steps, whose position is not known."""
        moved = dict(values)
        for name in (name for name in steps if name in values):
            x = np.asarray(values[name])
            moved[name] = np.asarray(x + steps[name] * (self.rng.random(x.shape, np.float32) - 0.5), x.dtype)
        return moved

    def _run_node(self, node: NodeProto, arguments: Values) -> dict[str, Value]:
        if node.op_type in op_traits.EXACT:
            return self.cpu.run_node(node, arguments)
        if op_traits.quantizes_within(node):
            source = node.input[0]
            return self.cpu.run_node(node, {**arguments, source: self._unrounded(node, arguments[source])})
        if node.name in self._inner and node.op_type not in op_traits.QUANTIZERS:
            return {name: self._flip(value) for name, value in self.cpu.run_node(node, arguments).items()}
        precision, uncertain = self._uncertain(node, arguments)
        changed = dict(arguments)
        for name, ulps in uncertain.items():
            x = np.asarray(arguments[name])
            changed[name] = moved = self._moved(node, name, arguments, precision, ulps) if ulps else x
            if self.seed % 2 and precision is FLOAT16:
                changed[name] = np.where(abs(cast(x, np.float32)) < FLOAT16.tiny, np.zeros((), x.dtype), moved)
        outputs = self.cpu.run_node(node, changed)
        if self.approximate and node.op_type in op_traits.ABSOLUTE_ERROR and len(self.region.nodes) > 1:
            return {name: self._nudge(np.asarray(y), 0, precision.ulp) for name, y in outputs.items()}
        return outputs

    def interval_width(self, node: NodeProto, arguments: Values) -> dict[str, Value]:
        """Return how far a pointwise node's output can move, if each input is anywhere within its rounding."""
        (precision, uncertain), wide = self._uncertain(node, arguments), widen(arguments)

        def run(changed: Values) -> np.ndarray:
            (y,) = self.cpu.run_node(node, {**wide, **changed}).values()
            return as_real(np.asarray(y))

        centre = run({})
        width = np.zeros_like(centre)
        for name, ulps in uncertain.items():
            size = abs(x := np.asarray(wide[name]))
            reach = np.where(size < precision.tiny, size, size * (ulps * precision.ulp)) + precision.absolute * ulps
            width += np.fmax(*(abs(run({name: np.asarray(x + sign * reach, x.dtype)}) - centre) for sign in (1, -1)))
        return {node.output[0]: width}

    def _uncertain(self, node: NodeProto, arguments: Values) -> tuple[Precision, dict[str, float]]:
        """Return the node's precision, and by how many ulps each float input may differ on a device."""
        parameters = node.input[op_traits.FIRST_PARAMETER.get(node.op_type, len(node.input)) :]
        floats = {
            name: value
            for name, value in arguments.items()
            if isinstance(value, np.ndarray) and value.size and name not in parameters
            if is_rounded(self.region, name, value.dtype)
        }
        device = FLOAT32 if self.device is TF32 and node.op_type not in op_traits.CONTRACTIONS else self.device
        precision = coarsest(device, (value.dtype for value in floats.values()))
        data = [name for name in floats if name not in self.cpu.graph.constants] or list(floats)
        # The device rounds its copy of a constant. In a product, the data's noise stands for that, unless it recurs.
        rounds_constants = device is not FLOAT32 and node.op_type not in op_traits.COMPUTE_BOUND - op_traits.RECURRENT
        printed = precision.name == FLOAT32.name and precision is not FLOAT32  # that makes ties, also at whole numbers
        always = node.name in self._inner or node.op_type in op_traits.INEXACT or (printed and is_step(node))

        def ulps(name: str, x: np.ndarray) -> float:
            if name not in data:
                return 0.5 * (rounds_constants and not _whole(x, precision))
            decided = precision is FLOAT32 and name in self.region.inputs and is_step(node)
            return float(always or not (decided or _whole(x, precision)))

        return precision, {name: ulps(name, x) for name, x in floats.items()}

    def _moved(self, node: NodeProto, name: str, arguments: Values, precision: Precision, ulps: float) -> np.ndarray:
        """Return one of the node's float inputs with the noise that it may have on a device."""
        x = np.asarray(arguments[name])
        if node.name in self._inner:
            step = _step_size(node, arguments)
            return self._nudge(_ties_up(x, step), precision.ulp, _dither(x.size) * step)
        # In a row that is all masked, the result depends on how the scores were rounded beside the mask.
        is_summed = node.op_type in ("Softmax", "LogSoftmax") and name not in self.region.inputs
        absolute = precision.absolute * (name not in self.cpu.graph.constants)
        return self._nudge(x, ulps * precision.ulp, absolute, SWALLOWING_MASK if is_summed else None)

    def _leaking(self, node: NodeProto, arguments: Values, y: np.ndarray) -> np.ndarray:
        """Add up to an ulp of noise to zeros that were only just clipped.

        Without it, a channel of zeros would have no floor at all.
        """
        x = np.asarray(arguments[node.input[0]])
        if not is_float(x.dtype) or (precision := coarsest(self.device, [x.dtype])) is FLOAT32:
            return y
        reach = np.float32(KINK_ULPS * precision.ulp * scale_of(x))
        (lifted,) = self.cpu.run_node(node, {**arguments, node.input[0]: np.asarray(x + reach, x.dtype)}).values()
        return np.where(y == 0, np.asarray(lifted) / KINK_ULPS, y).astype(y.dtype)

    def _unrounded(self, node: NodeProto, value: Value) -> np.ndarray:
        """Return the input of a node that quantizes internally, with noise of the size of that rounding."""
        x = np.asarray(value, np.float32)
        if node.op_type == "MatMulNBits":
            block, size = ops.attribute(node, "block_size"), x.shape[-1]
            step = np.maximum.reduceat(abs(x), np.arange(0, size, block), -1).repeat(block, -1)[..., :size] / 127
        else:
            step = np.ptp(np.append(x, 0)) / 255
        return (x + step * self.rng.uniform(-0.5, 0.5, x.shape)).astype(np.asarray(value).dtype)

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
    return min(max(DITHER, DITHER_FLIPS / size), MAX_DITHER)


def _ties_up(x: np.ndarray, step: float) -> np.ndarray:
    """Move the values that lie at a rounding tie up by half a step.

    Power-of-two scales make ties common, and a DPU rounds them all up. That is a bias, which no average cancels.
    """
    if math.frexp(step)[0] != 0.5:
        return x
    return np.where(abs(x / step % 1 - 0.5) < TIE_WIDTH, x + step / 2, x).astype(x.dtype)


def _step_size(quantizer: NodeProto, arguments: Values) -> float:
    if quantizer.op_type == "QuantizeLinear":
        return float(np.median(np.abs(as_real(np.asarray(arguments[quantizer.input[1]])))))
    x = np.asarray(arguments[quantizer.input[0]])
    return (float(x.max(initial=0)) - float(x.min(initial=0))) / 255


def _whole(x: np.ndarray, precision: Precision) -> bool:
    """Tell whether the tensor holds only counts, sizes or masks, on which arithmetic is exact."""
    parts = (x.ravel()[:: x.size // 64 + 1], x)
    return all(((part == np.rint(part)) & ((abs(part) <= 1 / precision.ulp) | (part < MASK))).all() for part in parts)
