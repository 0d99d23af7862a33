"""The orders in which the views list samples and layers: the worst first."""

import math

from .._core.status import ACCUSED, RANK
from .schema import QuantizationRow, ResultData, SampleRow


def worst_samples(verdict: ResultData) -> list[SampleRow]:
    """Return the samples by status, then by how much worse their answers got, and then by their outputs' SQNR."""
    worse = {row.sample: at for at, row in enumerate(verdict.regressions)}

    def order(row: SampleRow) -> tuple[int, float, float]:
        rank = RANK[row.status] if row.status in ACCUSED else 0
        return -rank, worse.get(row.sample, math.inf), _or_last(row.sqnr_db)

    return sorted(verdict.sample_rows, key=order)


def costliest(verdict: ResultData) -> list[QuantizationRow]:
    """Return the layers' quantization losses by their cost or, in a result that has none, by their own SQNR."""
    return sorted(verdict.losses, key=lambda loss: (_or_last(-loss.cost), _or_last(loss.local_sqnr_db)))


def _or_last(x: float) -> float:
    return math.inf if math.isnan(x) else x
