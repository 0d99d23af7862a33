"""Causes in number formats: too few bits, another rounding, and values that are clamped or wrap around."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

import ml_dtypes
import numpy as np
from onnx import NodeProto

from ..._core.attention_masks import mask_level
from ..._core.thresholds import BOUND_FIT_SHARE, REPORTED_CLIPPED_SHARE
from ..._core.values import is_float
from ..._model import op_traits
from ..._model.quant_params import QuantParams, integer_range
from .fault_injector import Candidate, FaultInjector

# Another rounding must set this many values right.
MIN_MISROUNDED = 8
# This many values at one bound are no coincidence. A fitted bound must clamp less than this share of the values.
CLAMPED_COUNT, MAX_CLAMPED_SHARE = 3, 0.5
# A bound is the limit of a number format if it equals that to this relative error.
FORMAT_LIMIT_TOLERANCE = 1e-6

Rounding = Callable[[np.ndarray], np.ndarray]

TIES: dict[str, Rounding] = {
    "ties toward +∞": lambda x: np.floor(x + 0.5),
    "ties away from zero": lambda x: np.trunc(x + np.copysign(0.5, x)),
    "ties toward zero": lambda x: np.copysign(np.ceil(abs(x) - 0.5), x),
    "ties toward -∞": lambda x: np.ceil(x - 0.5),
}
DIRECTED: dict[str, Rounding] = {"down": np.floor, "toward zero": np.trunc, "up": np.ceil}
BLOCKS = (32, 16, 64, 128, 256)
# The largest float16, also where its top exponent is not kept for Inf, as on Qualcomm's HTP; and the ends of int16.
FORMAT_LIMITS = (65504, 131008, 32767, 32768)


def narrow_integers(injector: FaultInjector) -> Iterator[Candidate]:
    """Yield candidates in which integers go through a narrower type, or a quantizer keeps fewer bits."""
    for node, operands in _on_integers(injector):
        name, result, where = node.output[0], injector.output(node), injector.location_text(node)
        for words, dtype in (("float32", np.float32), ("32 bits", np.int32)) if result.itemsize > 2 else ():
            words = f"its {result.dtype} values go through {words}{where}"
            outputs = injector.changed_outputs(node, {at: x.astype(dtype) for at, x in operands.items()})
            narrow = [outputs[name]] if outputs else []
            for value in (result, *narrow):
                yield words, injector.with_tensor(name, np.asarray(value).astype(dtype).astype(result.dtype))
            yield words, injector.with_node(node, {at: x.astype(dtype).astype(x.dtype) for at, x in operands.items()})
            for value in narrow if node.op_type == "Div" and dtype is np.float32 else ():
                by_reciprocal = operands[0].astype(dtype) * (1 / operands[1].astype(dtype))
                for quotient in (value, by_reciprocal):
                    yield from ((words, injector.with_tensor(name, f(quotient))) for f in (np.trunc, np.floor))
        if result.dtype == np.int64:
            clamped = result.clip(*integer_range(np.dtype("i4")))
            yield f"its int64 values are clamped to 32 bits{where}", injector.with_tensor(name, clamped)
    for node in injector.nodes("QuantizeLinear"):
        codes, stored = injector.output(node).astype(np.int32), injector.output(node).dtype
        for lost in range(1, 4 * stored.itemsize + 1) if stored.kind in "iu" else ():
            words = f"it keeps {8 * stored.itemsize - lost} bits of its codes"
            for rounding in (np.floor, np.rint, TIES["ties toward +∞"]):
                yield words, injector.with_tensor(node.output[0], rounding(codes / 2**lost) * 2**lost)


def narrow_floats(injector: FaultInjector) -> Iterator[Candidate]:
    """Yield candidates that compute in a narrower float format, within its range, or round weights to 8 bits."""
    for node in injector.nodes():
        if not _can_be_narrowed(result := injector.output(node)):
            continue
        operands = {at: injector.values[name] for at, name in enumerate(node.input[:2]) if name}
        floats = {at: x for at, x in operands.items() if _can_be_narrowed(x)}
        for dtype in (np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn):
            words = f"it works in {np.dtype(dtype).name} precision{injector.location_text(node)}"
            rounded = {at: x.astype(dtype).astype(x.dtype) for at, x in floats.items()}
            inexact = injector.changed_outputs(node, rounded).get(node.output[0], result)
            for value in (result.astype(dtype), inexact, np.asarray(inexact).astype(dtype)):
                if not _overflows(result, np.asarray(value)):
                    yield words, injector.with_tensor(node.output[0], np.asarray(value))
    for node in injector.nodes(*op_traits.CONTRACTIONS):
        if node.input[1:] and node.input[1] not in injector.variables and (weights := injector.input(node, 1)).size:
            words = f"it rounds its weights to 8 bits{injector.location_text(node)}"
            span = np.ptp(np.append(weights, 0))
            for step in (span / 255, abs(weights).max() / 127, abs(weights).max() / 127.5):
                yield words, injector.with_node(node, {1: (np.rint(weights / step) * step).astype(weights.dtype)})


def _can_be_narrowed(x: np.ndarray) -> bool:
    """Floats of 8 bits are as narrow as any format that is tried. Not all of them can be cast to each other."""
    return is_float(x.dtype) and x.itemsize > 1


def _overflows(right: np.ndarray, narrow: np.ndarray) -> bool:
    return bool((np.isfinite(right) & ~np.isfinite(narrow) & (right > mask_level(right))).any())


def int8_inputs(injector: FaultInjector) -> Iterator[Candidate]:
    """Yield candidates in which a product with weights rounds its float input to 8 bits, in blocks."""
    for node in injector.nodes("MatMul", "Gemm", "MatMulNBits"):
        x = injector.input(node, 0)
        for block in dict.fromkeys((*BLOCKS, *x.shape[-1:])) if is_float(x.dtype) and x.size else ():
            words = "the device rounds the inputs of these products to int8, with a scale for each block of values"
            yield words, injector.with_node(node, {0: _through_int8(x, block)})


def input_range(injector: FaultInjector) -> Iterator[Candidate]:
    """Yield candidates in which a quantizing device reads a float tensor with a range that cuts off a few values."""
    words = "the device quantizes the inputs of these layers, with ranges that cut off a few of the largest values"
    inputs = injector.mismatch.replay.inputs
    for node in injector.nodes():
        rounds = node.name in injector.cpu.graph.rounding and node.op_type not in op_traits.MOVEMENT
        for name, sign in product(inputs.keys() & set(node.input) if rounds else (), (1, -1)):
            x, clipped = sign * injector.values[name], partial(_with_end, injector, name, sign)
            least = np.quantile(x, 1 - REPORTED_CLIPPED_SHARE)
            for end in (
                injector.fit(clipped, (1 - REPORTED_CLIPPED_SHARE) * x.max(), x.max() / 100)
                if is_float(x.dtype) and least > 0
                else ()
            ):
                yield words, clipped(end) if end >= least else None


def _with_end(injector: FaultInjector, name: str, sign: int, end: float) -> np.ndarray | None:
    return injector.with_tensor(name, sign * np.minimum(sign * injector.values[name], end))


def inner_overflow(injector: FaultInjector) -> Iterator[Candidate]:
    """Yield candidates in which a constant, or a value inside a merged layer, overflows float16 and becomes Inf."""
    for node in injector.nodes():
        for at, name in enumerate(node.input):
            x = injector.values[name] if name and name not in injector.variables else np.empty(0)
            if x.dtype == np.float32 and x.max(initial=0) > FORMAT_LIMITS[0]:
                narrow = x.astype(np.float16).astype(x.dtype)
                yield f"its constant {name!r} overflows float16", injector.with_node(node, {at: narrow})
    for node, result in _beyond(injector, FORMAT_LIMITS[0]):
        endless = np.where(abs(result) > FORMAT_LIMITS[0], result * np.inf, result)
        yield f"it overflows float16{injector.location_text(node)}", injector.with_tensor(node.output[0], endless)


def inner_format_limit(injector: FaultInjector) -> Iterator[Candidate]:
    """Yield candidates in which any node's result is clamped at a number format's limit."""
    for limit in FORMAT_LIMITS:
        for node, result in _beyond(injector, limit):
            words = f"it is clamped at ±{limit}{injector.location_text(node)}"
            yield words, injector.with_tensor(node.output[0], result.clip(-limit, limit))


def _beyond(injector: FaultInjector, limit: float) -> Iterator[tuple[NodeProto, np.ndarray]]:
    """Yield the nodes whose float32 result exceeds the limit."""
    for node in injector.nodes():
        if (result := injector.output(node)).dtype == np.float32 and (abs(result) > limit).any():
            yield node, result


def tie_rounding(injector: FaultInjector) -> Iterator[Candidate]:
    """Yield candidates in which a quantizer does not round ties to even."""
    for words, result in _quantizing(injector, TIES):
        yield f"the device rounds {words}, where ONNX rounds ties to even", result


def rounding(injector: FaultInjector) -> Iterator[Candidate]:
    """Yield candidates in which a quantizer, Round, Cast or integer Div rounds in another direction."""
    for words, result in _quantizing(injector, DIRECTED):
        yield f"its quantizer rounds {words}, not to the nearest", result
    for node in injector.nodes("Round", "Cast", "Div"):
        if node.op_type == "Round" or injector.output(node).dtype.kind in "iu":
            divisor = injector.input(node, 1) if node.op_type == "Div" else 1
            exact, where = injector.input(node, 0).astype(np.float64) / divisor, injector.location_text(node)
            for words, function in ({"to the nearest": np.rint} | TIES | DIRECTED).items():
                yield f"it rounds {words}{where}", injector.with_tensor(node.output[0], function(exact))


def wrapping(injector: FaultInjector) -> Iterator[Candidate]:
    """Yield candidates in which a quantizer or an integer result wraps around."""
    for node in injector.nodes("QuantizeLinear"):
        if grid := _grid(injector, node):
            codes = np.rint(grid.steps(injector.input(node, 0).astype(np.float32))).astype(np.int64)
            yield "its quantizer wraps around where it should saturate", injector.with_tensor(node.output[0], codes)
    for node, _ in _on_integers(injector):
        for dtype in (np.int16, np.int8, np.uint16, np.uint8):
            words = f"its values wrap around as {np.dtype(dtype)}{injector.location_text(node)}"
            yield words, injector.with_tensor(node.output[0], injector.output(node).astype(dtype))


def saturation(injector: FaultInjector) -> Iterator[Candidate]:
    """Yield candidates in which the output is clamped, or integers saturate where they should wrap around."""
    actual, expected = injector.actual, injector.expected
    if actual.shape == expected.shape and actual.size:
        low, high = actual.min(), actual.max()
        sides = ("below", low, expected < low), ("above", high, expected > high)
        ends = [(words, end, past) for words, end, past in sides if (past & injector.wrong).any()]
        clamped = sum(np.count_nonzero(past & (actual == end)) for _, end, past in ends)
        if clamped >= CLAMPED_COUNT or any(_is_format_limit(end) for _, end, _ in ends):
            bounds = " and ".join(f"{words} at {end!s}" for words, end, _ in ends)
            yield f"it is clamped {bounds}", expected.clip(low, high)
    for node, operands in _on_integers(injector):
        as_floats = {at: x.astype(np.float64) for at, x in operands.items()}
        wide = injector.changed_outputs(node, as_floats).get(node.output[0])
        exact = injector.input(node, 0).astype(np.float64) if node.op_type == "Cast" else wide
        if exact is not None:
            dtype, where = injector.output(node).dtype, injector.location_text(node)
            words = f"it saturates at the limits of {dtype}, where ONNX Runtime wraps{where}"
            yield words, injector.with_tensor(node.output[0], np.trunc(exact))


def format_limit(injector: FaultInjector) -> Iterator[Candidate]:
    """Yield a candidate that is clamped at a number format's limit. That is evidence even if all values are clamped."""
    if _is_format_limit(end := injector.actual.flat[0]) and not injector.in_steps:
        words, clamp = ("above", np.minimum) if end > 0 else ("below", np.maximum)
        yield f"it is clamped {words} at {end!s}", clamp(injector.expected, end)


def _is_format_limit(value: float) -> bool:
    return bool(np.isclose(abs(float(value)), FORMAT_LIMITS, rtol=FORMAT_LIMIT_TOLERANCE).any())


def inner_saturation(injector: FaultInjector) -> Iterator[Candidate]:
    """Yield candidates that clamp a tensor inside a merged layer. The output does not show the bound: it is fitted."""
    for node in injector.nodes()[:-1]:
        if is_float((result := injector.output(node)).dtype) and result.size and np.isfinite(result).all():
            low, high = float(result.min()), float(result.max())
            for words, clamp, end in (("above", np.minimum, high), ("below", np.maximum, low)):
                replay = partial(_clamped, injector, node, clamp)
                for bound in injector.fit(replay, (low + high + 2 * end) / 4, (high - low) * BOUND_FIT_SHARE):
                    clamped = np.count_nonzero(clamp(result, bound) != result)
                    if CLAMPED_COUNT <= clamped < MAX_CLAMPED_SHARE * result.size:
                        yield f"it is clamped {words} at {bound:.4g}{injector.location_text(node)}", replay(bound)


def _clamped(injector: FaultInjector, node: NodeProto, clamp: np.ufunc, bound: np.ndarray) -> np.ndarray | None:
    return injector.with_tensor(node.output[0], clamp(injector.output(node), bound))


def _on_integers(injector: FaultInjector) -> Iterator[tuple[NodeProto, dict[int, np.ndarray]]]:
    """Yield the nodes whose outputs are integers that are not quantized, with their operands of that type."""
    for node in injector.nodes():
        if (dtype := injector.output(node).dtype).kind in "iu" and not op_traits.quantizes(node):
            binary = node.op_type in op_traits.NO_ACCUMULATION - op_traits.MOVEMENT or node.op_type == "Mod"
            operands = {at: injector.values[name] for at, name in enumerate(node.input[: 2 if binary else 1]) if name}
            yield node, {at: x for at, x in operands.items() if x.dtype == dtype}


def _grid(injector: FaultInjector, quantizer: NodeProto) -> QuantParams | None:
    if "int" not in injector.output(quantizer).dtype.name:
        return None
    zero = injector.input(quantizer, 2)
    return QuantParams.of(quantizer, injector.input(quantizer, 1), np.zeros(()) if zero is None else zero)


def _quantizing(injector: FaultInjector, roundings: dict[str, Rounding]) -> Iterator[Candidate]:
    for node in injector.nodes("QuantizeLinear") if np.count_nonzero(injector.wrong) >= MIN_MISROUNDED else ():
        if (grid := _grid(injector, node)) is None:
            continue
        for words, function in roundings.items():
            codes = grid.quantize(injector.input(node, 0).astype(np.float32), injector.output(node).dtype, function)
            yield words, injector.with_tensor(node.output[0], codes)
            if function is np.trunc:  # a cast, after the zero point is added
                steps = grid.steps(injector.input(node, 0).astype(np.float32))
                yield words, injector.with_tensor(node.output[0], np.trunc(steps))


def _through_int8(x: np.ndarray, block: int) -> np.ndarray:
    peaks = np.maximum.reduceat(abs(wide := x.astype(np.float32)), np.arange(0, x.shape[-1], block), -1)
    return QuantParams(np.where(peaks, peaks / 127, 1), np.zeros((), np.int8), -1, block).rounded(wide).astype(x.dtype)
