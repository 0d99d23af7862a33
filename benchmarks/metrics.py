"""Times `measure` against the same metrics in NumPy, on ResNet-50's tensors and one thread. All must agree."""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # read when NumPy loads

import math
import timeit
from collections.abc import Callable

import ml_dtypes
import numpy as np

import workbench
from workbench._core.metrics import measure
from workbench._ext import loops

from . import models

CASES = [*(("resnet50", dtype) for dtype in (np.float32, np.float16, ml_dtypes.bfloat16)), ("resnet50-u8", np.uint8)]
ROUNDS = 7
Pair = tuple[np.ndarray, np.ndarray]
Figures = dict[str, float]


def plain_numpy(actual: np.ndarray, expected: np.ndarray) -> Figures:
    """Each metric as its definition reads, in float64, over the finite pairs."""
    a, b = actual.astype(np.float64).ravel(), expected.astype(np.float64).ravel()
    figures: Figures = {}
    for side, x in ("actual", a), ("expected", b):
        figures |= {f"{side}_nan": np.isnan(x).sum(), f"{side}_inf": np.isinf(x).sum()}
    finite = np.isfinite(a) & np.isfinite(b)
    a, b = np.where(finite, a, 0), np.where(finite, b, 0)
    error, signal = a - b, np.sum(b * b)
    figures["cosine"] = np.sum(a * b) / math.sqrt(np.sum(a * a) * signal)
    figures["sqnr_db"] = 10 * math.log10(signal / np.sum(error * error))
    if actual.dtype.kind in "iu":
        figures |= {"one_above": np.sum(error == 1), "one_below": np.sum(error == -1)}
    size = np.abs(error)
    return figures | {"worst_index": int(size.argmax()), "max_abs": size.max(), "mean_abs": size.mean()}


def tuned_numpy(actual: np.ndarray, expected: np.ndarray) -> Figures:
    """In place, with BLAS for the products, and a search for NaN and Inf only when a sum shows that there are some."""
    a, b = actual.astype(np.float64).ravel(), expected.astype(np.float64).ravel()
    figures: Figures = dict.fromkeys(["actual_nan", "expected_nan", "actual_inf", "expected_inf"], 0)
    aa, bb = a @ a, b @ b
    if not math.isfinite(aa + bb):
        for side, x in ("actual", a), ("expected", b):
            figures |= {f"{side}_nan": np.isnan(x).sum(), f"{side}_inf": np.isinf(x).sum()}
        finite = np.isfinite(a) & np.isfinite(b)
        a, b = np.where(finite, a, 0), np.where(finite, b, 0)
        aa, bb = a @ a, b @ b
    figures["cosine"] = float(a @ b) / math.sqrt(aa * bb)
    error = np.subtract(a, b, out=a)
    figures["sqnr_db"] = 10 * math.log10(bb / (error @ error))
    if actual.dtype.kind in "iu":
        figures |= {"one_above": int(np.count_nonzero(error == 1)), "one_below": int(np.count_nonzero(error == -1))}
    worst = int(np.abs(error, out=error).argmax())
    return figures | {"worst_index": worst, "max_abs": error[worst], "mean_abs": error.mean()}


def pairs(name: str, dtype: type) -> list[Pair]:
    """Every layer's output on two photos: what a comparison has to measure."""
    path, _ = models.load(name)
    first, second = (sample.tensors for sample in workbench.record(path, "cpu", models.photos()[:2]).samples)
    return [(first[key].astype(dtype), second[key].astype(dtype)) for key in first]


def seconds(function: Callable[..., object], tensors: list[Pair]) -> float:
    return min(timeit.repeat(lambda: [function(*pair) for pair in tensors], number=1, repeat=ROUNDS))


def main() -> None:
    print(f"{loops.__name__}, NumPy {np.__version__}, best of {ROUNDS}\n")
    print("| type | elements | Workbench | plain NumPy | tuned NumPy |\n|---|--:|--:|--:|--:|")
    for name, dtype in CASES:
        tensors = pairs(name, dtype)
        for pair in tensors:
            metrics = measure(*pair)
            for key, value in (*plain_numpy(*pair).items(), *tuned_numpy(*pair).items()):
                np.testing.assert_allclose(getattr(metrics, key), value, rtol=1e-9, err_msg=key)
        ours, *peers = (seconds(function, tensors) for function in (measure, plain_numpy, tuned_numpy))
        cells = " | ".join(f"{peer * 1e3:.0f} ms ({peer / ours:.1f}x)" for peer in peers)
        print(f"| {np.dtype(dtype)} | {sum(a.size for a, _ in tensors):,} | {ours * 1e3:.1f} ms | {cells} |")


if __name__ == "__main__":
    main()
