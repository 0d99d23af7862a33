"""Exact 8-bit convolution, fully connected layers and MatMul, requantized as an NPU would.

All three are one matrix product, whose right side is read from the input through two tables of offsets: `taps` along
the sum, and `places` along the output.
"""

import math
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache, reduce

import numpy as np
from numpy.typing import ArrayLike

from ..._ext import integer
from .requantize import Requantizer

PATHS = integer.paths()

# A task's share of the input, widened to 16 bits, stays in the L2 cache.
PANEL_BYTES = 128 << 10
# The bounds on a task's width. The lower one pays for widening the weights, which each task does again.
TASK_COLUMNS = (64, 1024)
TASKS_PER_THREAD = 4
# Waking a thread takes about as long as this many multiply-adds.
MACS_PER_THREAD = 2_000_000


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True)
class Cpu:
    """The instruction set and the most threads to use. Neither changes a bit of the result."""

    path: str = list(PATHS)[-1]
    threads: int = field(default_factory=_cores)

    def __post_init__(self) -> None:
        if self.path not in PATHS:
            raise ValueError(f"This CPU cannot run the {self.path!r} kernels. It has: {', '.join(PATHS)}.")
        if self.threads < 1:
            raise ValueError(f"The kernels need at least one thread, not {self.threads}.")


class Conv:
    """ONNX's Conv in 8 bits, channels first. Weights are (out, in / group, *kernel), and are copied."""

    def __init__(
        self,
        weights: np.ndarray,
        weight_zero: ArrayLike = 0,
        bias: np.ndarray | None = None,
        strides: Sequence[int] | None = None,
        dilations: Sequence[int] | None = None,
        group: int = 1,
    ) -> None:
        if weights.ndim < 3 or not weights.size or group < 1 or len(weights) % group:
            raise ValueError(f"Weights of shape {weights.shape} do not make a convolution of {group} group(s).")
        self._kernel = weights.shape[2:]
        self._strides = _per_axis("strides", strides, len(self._kernel), least=1)
        self._dilations = _per_axis("dilations", dilations, len(self._kernel), least=1)
        self._group, self._group_inputs = group, weights.shape[1]
        self._weights = _pack(weights.reshape(len(weights), -1), weight_zero, bias)

    def __call__(
        self, x: np.ndarray, x_zero: int, pads: Sequence[int] | None, requantizer: Requantizer, cpu: Cpu | None = None
    ) -> np.ndarray:
        """Return the requantized convolution of `x`. `pads` has all axes' starts and then their ends, as in ONNX."""
        rank, inputs, outputs = len(self._kernel), self._group * self._group_inputs, len(self._weights.rows)
        if x.ndim != rank + 2 or x.shape[1] != inputs:
            raise ValueError(f"A {rank}-D convolution of {inputs} channels cannot take an input of shape {x.shape}.")
        x = _pad(x, _zero(x, x_zero), _per_axis("pads", pads, 2 * rank, least=0))
        size = [
            (length - (kernel - 1) * dilation - 1) // stride + 1
            for length, kernel, dilation, stride in zip(
                x.shape[2:], self._kernel, self._dilations, self._strides, strict=True
            )
        ]
        if min(size) < 1:
            raise ValueError(f"A {self._kernel} kernel dilated by {self._dilations} overhangs a {x.shape[2:]} input.")
        plane, *steps = (math.prod(x.shape[axis:]) for axis in range(2, x.ndim + 1))
        taps = _offsets((self._group_inputs, *self._kernel), (plane, *np.multiply(steps, self._dilations)))
        places = _offsets(size, np.multiply(steps, self._strides).tolist())
        matrix = np.arange(len(x) * self._group)
        channel = matrix % self._group * (outputs // self._group)
        starts = (matrix * self._group_inputs * plane, channel, channel)
        y = _multiply(x, x_zero, taps, places, self._weights, outputs // self._group, starts, requantizer, cpu)
        return y.reshape(len(x), outputs, *size)


class FullyConnected:
    """An 8-bit layer that computes x @ weights.T + bias over x's last axis. Weights are (out, in), and are copied."""

    def __init__(self, weights: np.ndarray, weight_zero: ArrayLike = 0, bias: np.ndarray | None = None) -> None:
        if weights.ndim != 2 or not weights.size:
            raise ValueError(f"A fully connected layer's weights are a matrix, not of shape {weights.shape}.")
        self._weights = _pack(weights, weight_zero, bias)

    def __call__(self, x: np.ndarray, x_zero: int, requantizer: Requantizer, cpu: Cpu | None = None) -> np.ndarray:
        outputs, depth = self._weights.rows.shape
        if x.shape[-1:] != (depth,):
            raise ValueError(f"A fully connected layer of {depth} inputs cannot take an input of shape {x.shape}.")
        taps, places = _offsets([depth], [1]), _offsets([x.size // depth], [depth])
        y = _multiply(x, x_zero, taps, places, self._weights, outputs, ([0], [0], [0]), requantizer, cpu)
        return np.ascontiguousarray(y[0].T).reshape(*x.shape[:-1], outputs)


def matmul(
    a: np.ndarray, a_zero: int, b: np.ndarray, b_zero: ArrayLike, requantizer: Requantizer, cpu: Cpu | None = None
) -> np.ndarray:
    """Multiply as NumPy's matmul does. For `b_zero` and the requantizer, the channels are the columns of `b`."""
    if not a.ndim or not b.ndim or not b.size or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ValueError(f"Cannot multiply matrices of shapes {a.shape} and {b.shape}.")
    left, right = np.atleast_2d(a), b[None] if b.ndim == 1 else b.swapaxes(-1, -2)
    (height, depth), width = left.shape[-2:], right.shape[-2]
    stack = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    of_left, of_right = (
        np.broadcast_to(np.arange(math.prod(shape)).reshape(shape), stack).ravel()
        for shape in (left.shape[:-2], right.shape[:-2])
    )
    starts = (of_left * height * depth, of_right * width, np.zeros_like(of_right))
    taps, places = _offsets([depth], [1]), _offsets([height], [depth])
    y = _multiply(left, a_zero, taps, places, _pack(right, b_zero, None), width, starts, requantizer, cpu)
    axes = [length for length, operand in ((height, a), (width, b)) if operand.ndim > 1]  # a vector gives none
    return np.ascontiguousarray(y.swapaxes(1, 2)).reshape((*stack, *axes))


@dataclass(frozen=True)
class _Weights:
    """Packed 8-bit weights, with one row for each channel. The kernel widens a few rows at a time, in the cache."""

    rows: np.ndarray
    flip: int
    zero: np.ndarray
    bias: np.ndarray


def _pack(weights: np.ndarray, zero: ArrayLike, bias: np.ndarray | None) -> _Weights:
    """Copy weights of shape (..., channels, depth) into the form that the kernel reads."""
    channels, depth = weights.shape[-2:]
    zeros = _per_channel("zero points", _zero(weights, zero), channels)
    if bias is not None and not np.can_cast(bias.dtype, np.int32):
        raise TypeError(f"The bias must be int32 or narrower, not {bias.dtype}.")
    return _Weights(
        weights.copy(order="C").view(np.uint8).reshape(-1, depth),
        _flip(weights),
        zeros.astype(np.int16) + _flip(weights),
        _per_channel("biases", 0 if bias is None else bias, channels).astype(np.float64),
    )


def _multiply(
    x: np.ndarray,
    x_zero: int,
    taps: np.ndarray,
    places: np.ndarray,
    weights: _Weights,
    height: int,
    starts: Sequence[ArrayLike],
    requantizer: Requantizer,
    cpu: Cpu | None,
) -> np.ndarray:
    """Run an `integer.Job`, and return its (matrices, height, places) result."""
    cpu, channels, zero = cpu or Cpu(), len(weights.zero), requantizer.zero_point
    table = np.stack(starts, axis=1, dtype=np.int64)
    y = np.empty((len(table), height, len(places)), requantizer.dtype)
    if not y.size:
        return y
    threads = min(cpu.threads, y.size * len(taps) // MACS_PER_THREAD + 1)
    task_rows, task_columns = _task_size(y.shape, len(taps), threads)
    job = integer.Job(
        path=PATHS[cpu.path],
        x=np.ascontiguousarray(x).view(np.uint8).reshape(-1),
        x_flip=_flip(x),
        x_zero=_zero(x, x_zero).item() + _flip(x),
        taps=taps,
        places=places,
        weights=weights.rows,
        weight_flip=weights.flip,
        weight_zero=weights.zero,
        starts=table,
        bias=weights.bias * _per_channel("bias scales", requantizer.bias_scale, channels),
        multiplier=_per_channel("scales", requantizer.multiplier, channels),
        output={
            "rounding": requantizer.rounding,
            "zero": zero,
            "low": requantizer.low - zero,
            "high": requantizer.high - zero,
            "leak": requantizer.leak,
        },
        y=y.view(np.uint8),
        task_rows=task_rows,
        task_columns=task_columns,
    )
    own, *others = np.empty((threads, job.scratch_bytes), np.uint8)
    helpers = [_pool(os.getpid()).submit(job.work, memory) for memory in others]
    job.work(own)
    for helper in helpers:
        if not helper.cancel():
            helper.result()
    return y


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Return the thread pool of this process. Each process needs its own, because threads do not survive a fork."""
    return ThreadPoolExecutor(_cores(), "workbench-kernels")


def _task_size(shape: tuple[int, ...], depth: int, threads: int) -> tuple[int, int]:
    """Return the number of rows and columns in one task.

    Columns are split to fit the cache. Rows are split only to give all threads work, because those threads then gather
    the same input.
    """
    matrices, height, width = shape
    across = math.ceil(width / min(max(PANEL_BYTES // (2 * depth), TASK_COLUMNS[0]), TASK_COLUMNS[1]))
    down = math.ceil(TASKS_PER_THREAD * threads / (matrices * across)) if threads > 1 else 1
    rows, columns = integer.TILE
    return math.ceil(height / (down * rows)) * rows, math.ceil(width / (across * columns)) * columns


def _offsets(counts: Sequence[int], steps: Sequence[int]) -> np.ndarray:
    axes = [np.arange(count, dtype=np.int64) * step for count, step in zip(counts, steps, strict=True)]
    return reduce(np.add.outer, axes).ravel()


def _pad(x: np.ndarray, zero: np.ndarray, pads: tuple[int, ...]) -> np.ndarray:
    if not any(pads):
        return x
    axes = list(zip(pads[: x.ndim - 2], x.shape[2:], pads[x.ndim - 2 :], strict=True))
    padded = np.full((*x.shape[:2], *map(sum, axes)), zero.item(), x.dtype)
    padded[:, :, *(slice(start, start + length) for start, length, _ in axes)] = x
    return padded


def _flip(codes: np.ndarray) -> int:
    """Return the offset that makes the quantized values unsigned. Adding it and XORing it give the same result."""
    if codes.dtype not in (np.uint8, np.int8):
        raise TypeError(f"The integer kernels take uint8 and int8, not {codes.dtype}.")
    return 128 if codes.dtype == np.int8 else 0


def _zero(codes: np.ndarray, zero: ArrayLike) -> np.ndarray:
    zero, lowest = np.asarray(zero), -_flip(codes)
    if zero.dtype.kind not in "iu" or not lowest <= int(zero.min()) <= int(zero.max()) <= lowest + 255:
        raise ValueError(f"The zero point {zero} is not a value of {codes.dtype}.")
    return zero


def _per_channel(name: str, values: ArrayLike, channels: int) -> np.ndarray:
    values = np.ravel(values)
    if len(values) not in (1, channels):
        raise ValueError(f"There are {len(values)} {name} for {channels} channels.")
    return values if len(values) == channels else values.repeat(channels)


def _per_axis(name: str, values: Sequence[int] | None, count: int, least: int) -> tuple[int, ...]:
    if values is None:
        return (least,) * count
    if len(values) != count or min(values) < least:
        raise ValueError(f"The {name} must be {count} numbers of at least {least}, not {list(values)}.")
    return tuple(map(int, values))
