"""A layer's status and figures on one sample. Those in a result's rows are over all samples."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeAlias

from .._core.attention_masks import measure_unmasked
from .._core.errors import WorkbenchError
from .._core.metrics import Metrics
from .._core.status import ACCUSED
from .._core.values import Value, joined, shape_of
from .layer_tensors import LayerTensors
from .schema import LayerRow, ResultData

# One sample that was run again. Given a layer's position, it returns its row and its tensors.
SampleRun: TypeAlias = Callable[[int], tuple[LayerRow, Mapping[str, LayerTensors]]]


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
    return rerun(sample)(index)


def error_figures(total: Metrics, local: Metrics, in_steps: bool) -> dict[str, Any]:
    """Return the fields of a layer's row that its accumulated and its local error give."""
    accumulated = {
        "max_abs": total.largest,
        "mean_abs": total.mean_abs,
        "cosine": total.cosine,
        "sqnr_db": total.sqnr_db,
    }
    steps = (local.one_above + local.one_below) / local.size if in_steps and local.size else math.nan
    own = {"local_max_abs": local.largest, "local_sqnr_db": local.sqnr_db, "off_by_one": steps}
    return {
        **(accumulated if total.size else dict.fromkeys(accumulated, math.nan)),
        **(own if local.size else dict.fromkeys(own, math.nan)),
        "nonfinite": total.actual_nan + total.actual_inf,
    }


def _of_kept(verdict: ResultData, whole: LayerRow, kept: LayerTensors) -> LayerRow:
    """Measure the kept arrays. If the layer failed its check, they are of its worst sample."""

    def error(expected: Value | None) -> Metrics:
        if expected is None or kept.untapped or shape_of(expected) != shape_of(kept.device):
            return Metrics()
        return measure_unmasked(joined(kept.device), joined(expected).astype(joined(kept.device).dtype), kept.zero)

    samples = verdict.sample_rows
    is_spared = whole.status in ACCUSED and bool(samples) and samples[kept.sample].status == "ok"
    status = "ok" if is_spared else whole.status
    ratio = whole.local_ratio if status in ACCUSED and not kept.untapped else math.nan
    figures = error_figures(error(kept.golden), error(kept.replayed), not math.isnan(whole.off_by_one))
    return replace(whole, status=status, local_ratio=ratio, **figures)
