"""Faults of number formats: too few bits, another rounding, and values that are clamped or wrap."""

from collections.abc import Callable, Iterator
from functools import partial

import ml_dtypes
import numpy as np
from onnx import NodeProto

from ..._core.thresholds import BIASED_COUNT, CLAMPED_COUNT
from ..._core.values import is_float
from ..._model import ops
from ..._model.quant_params import Grid, limits
from .fault_injector import Guess, Lab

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


def narrow_integers(lab: Lab) -> Iterator[Guess]:
    for node, operands in _on_integers(lab):
        name, result, where = node.output[0], lab.output(node), lab.of(node)
        for words, dtype in (("float32", np.float32), ("32 bits", np.int32)) if result.itemsize > 2 else ():
            words = f"its {result.dtype} values go through {words}{where}"
            outputs = lab.step(node, {at: x.astype(dtype) for at, x in operands.items()})
            narrow = [outputs[name]] if outputs else []
            for value in (result, *narrow):
                yield words, lab.setting(name, np.asarray(value).astype(dtype).astype(result.dtype))
            yield words, lab.running(node, {at: x.astype(dtype).astype(x.dtype) for at, x in operands.items()})
            for value in narrow if node.op_type == "Div" and dtype is np.float32 else ():
                by_reciprocal = operands[0].astype(dtype) * (1 / operands[1].astype(dtype))
                yield from (
                    (words, lab.setting(name, f(x))) for x in (value, by_reciprocal) for f in (np.trunc, np.floor)
                )
        if result.dtype == np.int64:
            yield (
                f"its int64 values are clamped to 32 bits{where}",
                lab.setting(name, result.clip(*limits(np.dtype("i4")))),
            )
    for node in lab.nodes("QuantizeLinear"):
        codes = lab.output(node).astype(np.int32)
        for lost in range(1, 4 * lab.output(node).itemsize + 1) if lab.output(node).dtype.kind in "iu" else ():
            words = f"it keeps {8 * lab.output(node).itemsize - lost} bits of its codes"
            for rounding in (np.floor, np.rint, TIES["ties toward +∞"]):
                yield words, lab.setting(node.output[0], rounding(codes / 2**lost) * 2**lost)


def narrow_floats(lab: Lab) -> Iterator[Guess]:
    for node in lab.nodes():
        if not is_float((result := lab.output(node)).dtype):
            continue
        operands = {at: lab.values[name] for at, name in enumerate(node.input[:2]) if name}
        floats = {at: x for at, x in operands.items() if is_float(x.dtype)}
        for dtype in (np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn):
            words = f"it works in {np.dtype(dtype).name} precision{lab.of(node)}"
            rounded = {at: x.astype(dtype).astype(x.dtype) for at, x in floats.items()}
            inexact = lab.step(node, rounded).get(node.output[0], result)
            for value in (result.astype(dtype), inexact, np.asarray(inexact).astype(dtype)):
                yield words, lab.setting(node.output[0], np.asarray(value))
    for node in lab.nodes("MatMul", "Gemm", "MatMulNBits"):
        x = lab.input(node, 0)
        for block in dict.fromkeys((*BLOCKS, *x.shape[-1:])) if is_float(x.dtype) and x.size else ():
            words = f"it rounds its input to int8, with a scale for each {block} values{lab.of(node)}"
            yield words, lab.running(node, {0: _through_int8(x, block)})
    for node in lab.nodes(*ops.CONTRACTIONS):
        if node.input[1:] and node.input[1] not in lab.variables and (weights := lab.input(node, 1)).size:
            words, spread = f"it rounds its weights to 8 bits{lab.of(node)}", np.ptp(np.append(weights, 0))
            for step in (spread / 255, abs(weights).max() / 127, abs(weights).max() / 127.5):
                yield words, lab.running(node, {1: (np.rint(weights / step) * step).astype(weights.dtype)})


def tie_rounding(lab: Lab) -> Iterator[Guess]:
    for words, result in _quantizing(lab, TIES):
        yield f"the device rounds {words}, where ONNX rounds ties to even", result


def rounding(lab: Lab) -> Iterator[Guess]:
    for words, result in _quantizing(lab, DIRECTED):
        yield f"its quantizer rounds {words}, not to the nearest", result
    for node in lab.nodes("Round", "Cast", "Div"):
        if node.op_type == "Round" or lab.output(node).dtype.kind in "iu":
            exact = lab.input(node, 0).astype(np.float64) / (lab.input(node, 1) if node.op_type == "Div" else 1)
            for words, function in ({"to the nearest": np.rint} | TIES | DIRECTED).items():
                yield f"it rounds {words}{lab.of(node)}", lab.setting(node.output[0], function(exact))


def wrapping(lab: Lab) -> Iterator[Guess]:
    for node in lab.nodes("QuantizeLinear"):
        if grid := _grid(lab, node):
            codes = np.rint(grid.steps(lab.input(node, 0).astype(np.float32))).astype(np.int64)
            yield "its quantizer wraps around where it should saturate", lab.setting(node.output[0], codes)
    for node, _ in _on_integers(lab):
        for dtype in (np.int16, np.int8, np.uint16, np.uint8):
            words = f"its values wrap around as {np.dtype(dtype)}{lab.of(node)}"
            yield words, lab.setting(node.output[0], lab.output(node).astype(dtype))


def saturation(lab: Lab) -> Iterator[Guess]:
    actual, expected = lab.actual, lab.expected
    if actual.shape == expected.shape and actual.size:
        low, high = actual.min(), actual.max()
        sides = ("below", low, expected < low), ("above", high, expected > high)
        ends = [(words, end, past) for words, end, past in sides if (past & lab.wrong).any()]
        clamped = sum(np.count_nonzero(past & (actual == end)) for _, end, past in ends)
        if clamped >= CLAMPED_COUNT or any(_is_format_limit(end) for _, end, _ in ends):
            yield (
                f"it is clamped {' and '.join(f'{words} at {end!s}' for words, end, _ in ends)}",
                expected.clip(low, high),
            )
    for node, operands in _on_integers(lab):
        wide = lab.step(node, {at: x.astype(np.float64) for at, x in operands.items()}).get(node.output[0])
        exact = lab.input(node, 0).astype(np.float64) if node.op_type == "Cast" else wide
        if exact is not None:
            words = f"it saturates at the limits of {lab.output(node).dtype}, where ONNX Runtime wraps{lab.of(node)}"
            yield words, lab.setting(node.output[0], np.trunc(exact))


def format_limit(lab: Lab) -> Iterator[Guess]:
    """Such a bound tells even where every value lies beyond it."""
    if _is_format_limit(end := lab.actual.flat[0]) and not lab.in_steps:
        words, clamp = ("above", np.minimum) if end > 0 else ("below", np.maximum)
        yield f"it is clamped {words} at {end!s}", clamp(lab.expected, end)


def _is_format_limit(value: float) -> bool:
    return bool(np.isclose(abs(float(value)), FORMAT_LIMITS, rtol=1e-6).any())


def inner_saturation(lab: Lab) -> Iterator[Guess]:
    """In merged layers the bound does not show in the output, and is fitted."""
    for node in lab.nodes()[:-1]:
        if is_float((result := lab.output(node)).dtype) and result.size and np.isfinite(result).all():
            low, high = float(result.min()), float(result.max())
            for words, clamp, end in (("above", np.minimum, high), ("below", np.maximum, low)):
                replay = partial(_clamped, lab, node, clamp)
                for bound in lab.fit(replay, (low + high + 2 * end) / 4, (high - low) / 32):
                    clamped = np.count_nonzero(clamp(result, bound) != result)
                    if CLAMPED_COUNT <= clamped < result.size / 2:
                        yield f"it is clamped {words} at {bound:.4g}{lab.of(node)}", replay(bound)


def _clamped(lab: Lab, node: NodeProto, clamp: np.ufunc, bound: np.ndarray) -> np.ndarray | None:
    return lab.setting(node.output[0], clamp(lab.output(node), bound))


def _on_integers(lab: Lab) -> Iterator[tuple[NodeProto, dict[int, np.ndarray]]]:
    """The nodes that give plain integers, with their operands of that type."""
    for node in lab.nodes():
        if (dtype := lab.output(node).dtype).kind in "iu" and not ops.quantizes(node):
            data = node.input[: 2 if node.op_type in ops.ELEMENTWISE - ops.MOVEMENT or node.op_type == "Mod" else 1]
            yield (
                node,
                {at: lab.values[name] for at, name in enumerate(data) if name and lab.values[name].dtype == dtype},
            )


def _grid(lab: Lab, quantizer: NodeProto) -> Grid | None:
    if ops.attribute(quantizer, "block_size") or "int" not in lab.output(quantizer).dtype.name:
        return None
    zero = lab.input(quantizer, 2)
    return Grid(lab.input(quantizer, 1), np.zeros(()) if zero is None else zero, ops.attribute(quantizer, "axis", 1))


def _quantizing(lab: Lab, roundings: dict[str, Rounding]) -> Iterator[Guess]:
    for node in lab.nodes("QuantizeLinear") if np.count_nonzero(lab.wrong) >= BIASED_COUNT else ():
        if (grid := _grid(lab, node)) is None:
            continue
        for words, function in roundings.items():
            codes = grid.codes(lab.input(node, 0).astype(np.float32), lab.output(node).dtype, function)
            yield words, lab.setting(node.output[0], codes)
            if function is np.trunc:  # a cast, after the zero point is added
                yield words, lab.setting(node.output[0], np.trunc(grid.steps(lab.input(node, 0).astype(np.float32))))


def _through_int8(x: np.ndarray, block: int) -> np.ndarray:
    size = x.shape[-1]
    rows = np.pad(x.reshape(-1, size).astype(np.float32), [(0, 0), (0, -size % block)]).reshape(-1, block)
    step = np.abs(rows).max(axis=1, keepdims=True) / 127
    rounded = np.nan_to_num(np.rint(rows / step)) * step
    return rounded.reshape(x.size // size, -1)[:, :size].reshape(x.shape).astype(x.dtype)
