"""Makes one sample's row of the result from its checks, and measures the device's own error in the outputs."""

import math
from collections.abc import Collection

import numpy as np

from .._capture.sources import DeviceRun
from .._core.metrics import Metrics
from .._core.values import Value, Values, joined, shape_of
from .._golden.interpreter import Interpreter
from .._judge.checks import TensorCheck
from .._judge.end_to_end import OutputMismatch
from .._judge.per_layer import LayerChecker
from .._judge.score import UNCHECKED
from .._logs.read import cast_to_model_types
from .._model.state_outputs import state_outputs
from .._report.schema import SampleRow


def sample_row(
    checker: LayerChecker,
    device_run: DeviceRun,
    checks: Collection[TensorCheck],
    output_mismatches: Collection[OutputMismatch],
) -> SampleRow:
    """Return one sample's row, without its accuracy. A live device's outputs are taken as shipped."""
    cpu = checker.cpu
    shipped = cast_to_model_types(cpu.graph, device_run.shipped[0], checker.golden) if device_run.shipped else {}
    weakest = weakest_output(cpu, {**checker.logged, **shipped}, checker.right)
    judged: list[TensorCheck | OutputMismatch] = [*checks, *output_mismatches]
    worst = max(judged, key=lambda found: found.score.order, default=None)
    score = worst.score if worst else UNCHECKED
    return SampleRow(
        sample=checker.index,
        status=score.status,
        layer=worst.region.names[0] if isinstance(worst, TensorCheck) and worst.failed else "",
        local_ratio=score.ratio,
        device_sqnr_db=weakest.sqnr_db if weakest else math.nan,
    )


def weakest_output(cpu: Interpreter, actual: Values, expected: Values) -> Metrics | None:
    """Return the metrics of the output with the lowest SQNR, among those of the right shape that are not state."""
    states = state_outputs(cpu.graph)
    names = [name for name in cpu.graph.outputs if name in actual and name in expected and name not in states]
    same = [name for name in names if shape_of(actual[name]) == shape_of(expected[name])]
    pairs = {name: (_real(cpu, name, actual[name]), _real(cpu, name, expected[name])) for name in same}
    measured = (cpu.measure(name, a, b) for name, (a, b) in pairs.items() if a.size)
    return min(measured, key=lambda metrics: metrics.sqnr_db, default=None)


def _real(cpu: Interpreter, name: str, value: Value) -> np.ndarray:
    codes = joined(value)
    grid = cpu.quant_params.written(name) if codes.dtype.kind in "iu" and codes.shape == shape_of(value) else None
    return grid.dequantize(codes) if grid and grid.per_tensor else codes
