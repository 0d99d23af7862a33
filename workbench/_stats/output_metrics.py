"""Measures one sample's model outputs: their error, their top classes, and the user's own metric."""

import inspect
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from .._capture.case import Metric
from .._capture.sources import DeviceRun
from .._core.errors import WorkbenchError
from .._core.metrics import Metrics
from .._core.status import RANK
from .._core.values import Value, Values, is_classes, joined, shape_of
from .._golden.interpreter import Interpreter
from .._judge.checks import TensorCheck
from .._judge.end_to_end import OutputMismatch
from .._judge.per_layer import LayerChecker
from .._judge.score import UNCHECKED
from .._logs.read import cast_to_model_types
from .._report.layer_tensors import LayerTensors
from .._report.schema import SampleRow

Pairs = dict[str, tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class ClassScores:
    """A classifier's outputs on one sample, by name. `+` keeps the sample with the lower `agreement`."""

    outputs: Mapping[str, LayerTensors]
    agreement: tuple[float, ...]

    def __add__(self, other: "ClassScores") -> "ClassScores":
        return other if other.outputs and (not self.outputs or other.agreement < self.agreement) else self


def sample_row(
    checker: LayerChecker,
    device_run: DeviceRun,
    checks: Collection[TensorCheck],
    output_mismatches: Collection[OutputMismatch],
    metric: Metric | None,
) -> tuple[SampleRow, ClassScores]:
    """Return one sample's row of the result, and its class scores. A live device's outputs are taken as shipped."""
    cpu = checker.cpu
    shipped = cast_to_model_types(cpu.graph, device_run.shipped[0], checker.golden) if device_run.shipped else {}
    outputs = {**checker.logged, **shipped}
    names = [name for name in cpu.graph.outputs if name in outputs and name in checker.right]
    expected, actual = ({name: values[name] for name in names} for values in (checker.right, outputs))
    pairs = _pairs(cpu, actual, expected)
    weakest = _weakest(cpu, pairs)
    judged: list[TensorCheck | OutputMismatch] = [*checks, *output_mismatches]
    worst = max(judged, key=lambda found: found.score.order, default=None)
    score = worst.score if worst else UNCHECKED
    classes = {name: pair for name, pair in pairs.items() if is_classes(pair[1])}
    top1, top5 = _agreement(*next(iter(classes.values()))) if classes else (np.nan, np.nan)
    row = SampleRow(
        sample=checker.index,
        status=score.status,
        layer=worst.region.names[0] if isinstance(worst, TensorCheck) and worst.failed else "",
        local_ratio=score.ratio,
        max_abs=weakest.largest if weakest else np.nan,
        cosine=weakest.cosine if weakest else np.nan,
        sqnr_db=weakest.sqnr_db if weakest else np.nan,
        top1=top1,
        top5=top5,
        metrics=_user_measure(metric, expected, actual, checker.index) if metric else {},
    )
    scores = {
        n: LayerTensors(checker.index, b.copy(), a.copy(), untapped=bool(shipped)) for n, (a, b) in classes.items()
    }
    return row, ClassScores(scores, (top1, -RANK[row.status], np.nan_to_num(row.cosine, nan=-1)))


def weakest_output(cpu: Interpreter, actual: Values, expected: Values) -> Metrics | None:
    """Return the metrics of the output with the lowest SQNR, among those of the right shape."""
    return _weakest(cpu, _pairs(cpu, actual, expected))


def _weakest(cpu: Interpreter, pairs: Pairs) -> Metrics | None:
    measured = (cpu.measure(name, a, b) for name, (a, b) in pairs.items() if a.size)
    return min(measured, key=lambda metrics: metrics.sqnr_db, default=None)


def _pairs(cpu: Interpreter, actual: Values, expected: Values) -> Pairs:
    names = [name for name in cpu.graph.outputs if name in actual and name in expected]
    same = [name for name in names if shape_of(actual[name]) == shape_of(expected[name])]
    return {name: (_real(cpu, name, actual[name]), _real(cpu, name, expected[name])) for name in same}


def _agreement(actual: np.ndarray, expected: np.ndarray) -> tuple[float, float]:
    """Return the shares of the batch in which the expected class is the device's first, and among its first five."""
    actual, expected = (x.reshape(len(x), -1).astype(np.float64) for x in (actual, expected))
    order = np.argsort(-actual, kind="stable")[:, :5]
    found = order == np.argsort(-expected, kind="stable")[:, :1]
    return float(found[:, 0].mean()), float(found.any(axis=1).mean())


def _real(cpu: Interpreter, name: str, value: Value) -> np.ndarray:
    codes = joined(value)
    grid = cpu.quant_params.written(name) if codes.dtype.kind in "iu" and codes.shape == shape_of(value) else None
    return grid.dequantize(codes) if grid and grid.per_tensor else codes


def _user_measure(metric: Metric, expected: Values, actual: Values, index: int) -> dict[str, float]:
    try:
        wants_index = "sample" in inspect.signature(metric).parameters
        result = metric(expected, actual, **({"sample": index} if wants_index else {}))
        named = result if isinstance(result, Mapping) else {"metric": result}
        return {str(name): float(value) for name, value in named.items()}
    except Exception as error:
        raise WorkbenchError(
            f"metric= raised {error!r}. It gets the expected and the device's outputs, as two dicts by name, and "
            "returns a number or a dict of numbers."
        ) from error
