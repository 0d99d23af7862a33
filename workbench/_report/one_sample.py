"""A layer's status and figures on one sample. Those in a result's rows are over all samples."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from .._core.attention_masks import measure_unmasked
from .._core.errors import WorkbenchError
from .._core.metrics import Metrics
from .._core.status import ACCUSED
from .._core.values import Value, joined, shape_of
from .layer_tensors import LayerTensors
from .schema import LayerRow, ResultData

FIGURES = "max_abs", "mean_abs", "cosine", "sqnr_db", "local_max_abs", "local_sqnr_db", "local_ratio", "off_by_one"
UNMEASURED: dict[str, Any] = dict.fromkeys(FIGURES, math.nan)


@dataclass(frozen=True)
class SampleRun:
    """One sample that was run again: a row for each layer, and the layers' tensors."""

    rows: Sequence[LayerRow]
    tensors: Mapping[str, LayerTensors]


def on_sample(
    verdict: ResultData, index: int, sample: int, kept: LayerTensors | None, rerun: Callable[[int], SampleRun]
) -> tuple[LayerRow, Mapping[str, LayerTensors] | None]:
    """Return a layer's row on one sample, and that sample's tensors. Those are None if the `kept` ones will do."""
    if not 0 <= sample < verdict.samples:
        raise WorkbenchError(f"There is no sample {sample}. Choose from 0 to {verdict.samples - 1}.")
    if verdict.samples == 1:
        return verdict.rows[index], None
    if kept and kept.sample == sample:
        return _of_kept(verdict, verdict.rows[index], kept), None
    run = rerun(sample)
    return run.rows[index], run.tensors


def with_errors(row: LayerRow, total: Metrics, local: Metrics, in_steps: bool) -> LayerRow:
    """Return the row with the figures of its accumulated and its local error."""
    row = replace(row, nonfinite=total.actual_nan + total.actual_inf)
    if total.size:
        row = replace(row, max_abs=total.largest, mean_abs=total.mean_abs, cosine=total.cosine, sqnr_db=total.sqnr_db)
    if local.size:
        steps = (local.one_above + local.one_below) / local.size if in_steps else math.nan
        row = replace(row, local_max_abs=local.largest, local_sqnr_db=local.sqnr_db, off_by_one=steps)
    return row


def _of_kept(verdict: ResultData, whole: LayerRow, kept: LayerTensors) -> LayerRow:
    """Measure the kept arrays. If the layer failed its check, they are of its worst sample."""

    def error(expected: Value | None) -> Metrics:
        if expected is None or kept.untapped or shape_of(expected) != shape_of(kept.device):
            return Metrics()
        return measure_unmasked(joined(kept.device), joined(expected).astype(joined(kept.device).dtype), kept.zero)

    samples = verdict.sample_rows
    is_spared = whole.status in ACCUSED and bool(samples) and samples[kept.sample].status == "ok"
    row = replace(whole, status="ok" if is_spared else whole.status, **UNMEASURED)
    row = replace(row, local_ratio=whole.local_ratio) if row.status in ACCUSED and not kept.untapped else row
    return with_errors(row, error(kept.golden), error(kept.replayed), not math.isnan(whole.off_by_one))
