"""The ways in which a host program misreads a model's outputs."""

from collections.abc import Iterator

import numpy as np

from ..._core.grids import ANY_8_BITS, fit_scale, is_whole
from ..._core.thresholds import MIN_RAW_LEVELS
from ..._core.values import Values, is_float, joined
from ..._judge.checks import Mismatch
from ..places.rearrangements import is_copy, rearrangement


def output_slip(mismatch: Mismatch, golden: Values) -> tuple[str, tuple[str, ...]] | None:
    """Return the words for a slip that gives the wrong output, and the outputs that it concerns."""
    actual, expected = mismatch.actual, mismatch.expected
    if not isinstance(actual, np.ndarray) or not isinstance(expected, np.ndarray) or actual.dtype.kind in "Oc":
        return None
    name = mismatch.name
    for other in mismatch.replay.cpu.graph.outputs:
        if other != name and other in golden and is_copy(actual, joined(golden[other]), expected):
            return f"output {name!r} holds the values of output {other!r}", (name, other)
    for words, candidate in _from_codes(mismatch, actual, expected):
        if is_copy(actual, candidate, expected):
            return f"output {name!r} {words}", (name,)
    if (moved := rearrangement(actual, expected)) and moved.is_device_format:
        return f"output {name!r} holds the right values, {moved.words}", (name,)
    return None


def _from_codes(mismatch: Mismatch, actual: np.ndarray, expected: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """Yield a float output as the integers behind it, and as those with the wrong sign."""
    cpu = mismatch.replay.cpu
    last = cpu.graph.producer[mismatch.name]
    if not is_float(expected.dtype) or actual.shape != expected.shape:
        return
    if last.op_type == "DequantizeLinear" and (grid := cpu.quant_params.written(last.input[0])):
        if grid.zero.dtype not in (np.int8, np.uint8):
            return
        codes = grid.quantize(expected)
        other = codes.view(np.int8 if codes.dtype == np.uint8 else np.uint8)
        yield f"was not dequantized: it holds the {codes.dtype} codes", codes
        yield f"was not dequantized, and its {codes.dtype} codes are read as {other.dtype}", other
        words = f"has the wrong sign: its {codes.dtype} codes are read as {other.dtype}"
        yield words, grid.dequantize(other.astype(np.int32))
    elif _holds_codes(actual) and 0 < expected.std() < np.inf and not np.allclose(actual, expected, atol=1):
        scale, offset = fit_scale(actual.ravel(), expected)
        if not _holds_codes(expected):
            words = f"was not dequantized: it holds whole numbers, with a scale of {scale:.3g}"
            yield words, (expected - offset) / scale


def _holds_codes(x: np.ndarray) -> bool:
    """Tell whether the tensor holds 8-bit codes, and too many different ones for chance. Large floats are whole too."""
    return is_whole(x, ANY_8_BITS) and np.unique(x).size >= MIN_RAW_LEVELS
