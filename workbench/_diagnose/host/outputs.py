"""The ways in which a host program misreads a model's outputs."""

from collections.abc import Iterator

import numpy as np

from ..._core.grids import ANY_8_BITS, fit_scale, is_whole
from ..._core.layouts import CHANNEL_BLOCKS, Layout
from ..._core.thresholds import MIN_RAW_LEVELS
from ..._core.values import Values, is_float, joined
from ..._judge.checks import Mismatch

# A tensor is a copy of another if they differ by less than this share of its error's energy and of its own variance.
COPY_RESIDUE = 0.01


def output_slip(mismatch: Mismatch, golden: Values) -> tuple[str, tuple[str, ...]] | None:
    """Return the words for a slip that gives the wrong output, and the outputs that it concerns."""
    actual, expected = mismatch.actual, mismatch.expected
    if not isinstance(actual, np.ndarray) or not isinstance(expected, np.ndarray) or actual.dtype.kind in "Oc":
        return None
    name = mismatch.name
    for other in mismatch.replay.cpu.graph.outputs:
        if other != name and other in golden and is_copy(actual, joined(golden[other]), expected):
            return f"output {name!r} holds the values of output {other!r}", (name, other)
    for words, candidate in (*_in_blocks(expected), *_from_codes(mismatch, actual, expected)):
        if is_copy(actual, candidate, expected):
            return f"output {name!r} {words}", (name,)
    return None


def is_copy(actual: np.ndarray, candidate: np.ndarray, expected: np.ndarray) -> bool:
    """Tell whether `actual` holds the candidate's values, up to noise that is small beside its error and its spread."""
    if actual.size != candidate.size or candidate.dtype.kind in "Oc" or not actual.size:
        return False
    a, b = (x.ravel().astype(np.float64) for x in (actual, candidate))
    with np.errstate(all="ignore"):
        error = np.mean((a - expected.ravel()) ** 2) if a.size == expected.size else np.inf
        return bool(np.mean((a - b) ** 2) < COPY_RESIDUE * min(error, b.var() if b.size > 1 else b[0] ** 2))


def _in_blocks(x: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the tensor as an NPU keeps it, with its channels in blocks: whole, and cut to the tensor's own size."""
    for block in CHANNEL_BLOCKS if x.ndim > 2 and x.shape[1] > 1 else ():
        if block != x.shape[1]:  # one block is plain channels last, which a kernel may have written too
            stored = Layout.in_blocks(x.shape, block).write(x).ravel()
            words = f"is still in the device's blocked layout, NC1HWC2 with {block} channels to a block"
            yield from ((words, values) for values in (stored, stored[: x.size]))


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
