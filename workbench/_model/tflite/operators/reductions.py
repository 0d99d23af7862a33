"""Operators that work along whole axes: sums, softmax, searches and Fourier transforms."""

from functools import partial

import numpy as np

from ..builder import Builder, Translation

REDUCTIONS = {"MEAN": "ReduceMean", "SUM": "ReduceSum", "REDUCE_PROD": "ReduceProd"}
REDUCTIONS |= {
    "REDUCE_MAX": "ReduceMax",
    "REDUCE_MIN": "ReduceMin",
    "REDUCE_ANY": "ReduceMax",
    "REDUCE_ALL": "ReduceMin",
}
LEAST_NORM = 1e-6  # what LiteRT divides by at least


def _reduce(op: str, b: Builder) -> str:
    axes, is_logical = b.vector(1), b.output.dtype == bool
    axes = axes if isinstance(axes, str) else np.unique(np.asarray(axes) % max(b.rank(), 1))[: b.rank()]
    x = b.cast(b.real(), np.int32) if is_logical else b.real()
    y = b.core(op, x, axes, keepdims=int(b.option("keepDims")), noop_with_empty_axes=1)
    return b.cast(y, bool) if is_logical else y


def _search(op: str, b: Builder) -> str:
    return b.cast(b.core(op, b.real(), axis=int(b.value(1).item()), keepdims=0), b.output.dtype)


def _softmax(b: Builder) -> str:
    beta = b.option("beta")
    return b.core("Softmax", b.real() if beta == 1 else b.glue("Mul", b.real(), beta), axis=-1)


def _l2_normalization(b: Builder) -> str:
    x = b.real()
    return b.activated(b.core("Div", x, b.glue("Max", b.core("ReduceL2", x, [-1]), LEAST_NORM)))


def _cumulative_sum(b: Builder) -> str:
    return b.core("CumSum", b.real(), b.raw(1), exclusive=int(b.option("exclusive")), reverse=int(b.option("reverse")))


def _top_k(b: Builder) -> list[str]:
    values, indices = b.several("TopK", 2, b.real(), b.vector(1))
    return [values, b.cast(indices, b.operator.outputs[1].dtype)]


def _fourier(b: Builder) -> str:
    rows, columns = (np.array(length, np.int64) for length in b.value(1))
    y = b.core("DFT", b.glue("Unsqueeze", b.real(), [-1]), columns, np.array(-2), onesided=1)
    return y if rows == b.tensor(0).shape[-2] == 1 else b.core("DFT", y, rows, np.array(-3))


TABLE: dict[str, Translation] = {
    **{name: partial(_reduce, op) for name, op in REDUCTIONS.items()},
    "ARG_MAX": partial(_search, "ArgMax"),
    "ARG_MIN": partial(_search, "ArgMin"),
    "SOFTMAX": _softmax,
    "LOG_SOFTMAX": lambda b: b.core("LogSoftmax", b.real(), axis=-1),
    "L2_NORMALIZATION": _l2_normalization,
    "CUMSUM": _cumulative_sum,
    "TOPK_V2": _top_k,
    "RFFT2D": _fourier,
    "COMPLEX_ABS": lambda b: b.core("ReduceL2", b.real(), [-1], keepdims=0),
    "REAL": lambda b: b.core("Gather", b.real(), np.array(0), axis=-1),
    "IMAG": lambda b: b.core("Gather", b.real(), np.array(1), axis=-1),
}
