"""The plain data that the explorer shows: a result's layers and samples, and the view of one layer's arrays."""

import base64
import gzip
import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..._core.errors import WorkbenchError
from .. import text
from ..arrays import Sides, extent
from ..layer_tensors import LayerTensors
from ..layer_text import LayerText
from ..schema import LayerRow, ResultData, SampleRow
from .images import Planes

INFINITE = 1e308  # JSON has no infinity
LISTED_ERRORS = 5
# Bytes of images: in a file for all layers, for one of them and for the first findings; and in one reply of a kernel.
ALL_LAYERS, ONE_LAYER, FINDINGS, ONE_REPLY = 600_000, 50_000, 1_100_000, 1_500_000
EXACT_FINDINGS = 8
PART = 50  # layers whose arrays are unpacked together
Tensors = Mapping[str, LayerTensors]


@dataclass(frozen=True, eq=False)
class Shown:
    """One result in the explorer. `on_sample` gives the layers' tensors on any sample, or raises."""

    verdict: ResultData
    tensors: Tensors
    on_sample: Callable[[int], Tensors]

    @cached_property
    def words(self) -> LayerText:
        return LayerText(self.verdict)

    def overview(self, label: str) -> dict[str, Any]:
        """Return all but the arrays."""
        verdict, losses = self.verdict, {loss.name: loss.sqnr_db for loss in self.verdict.losses}
        names = dict.fromkeys(row.name for row in verdict.rows)
        accused = (name for finding in verdict.findings for name in finding.layers if name in names)
        return {
            "label": label,
            "noun": verdict.sample_noun,
            "first": next(accused, verdict.rows[0].name),
            "layers": [self._layer(row) | {"lossSqnr": _number(losses.get(row.name))} for row in verdict.rows],
            "edges": verdict.edges,
            "findings": [{"cause": f.cause, "evidence": self.words.brief(f.evidence)} for f in verdict.findings],
            "samples": [self._sample(row) for row in verdict.sample_rows],
        }

    def previews(self, share: float) -> list[dict[str, Any]]:
        """Return the view of each layer's arrays for a file, of which this result has the given share."""
        exact = {finding.tensor for finding in self.verdict.findings[:EXACT_FINDINGS]}
        usual = min(int(share * ALL_LAYERS / len(self.verdict.rows)), ONE_LAYER)
        views = []
        for row in self.verdict.rows:
            is_exact = row.output in exact
            budget = int(share * FINDINGS / len(exact)) if is_exact else usual
            views.append(self._view(row, self.tensors.get(row.output), is_exact, lambda p, most=budget: p.within(most)))
        return views

    def view(self, layer: int, sample: int | None, plane: int | None) -> dict[str, Any]:
        """Return the view of one layer's arrays with one plane. None asks for the kept sample, and the worst plane."""
        row = self.verdict.rows[layer]
        arrays = self.tensors.get(row.output)
        if sample is not None and (arrays is None or arrays.sample != sample):
            try:
                arrays = self.on_sample(sample).get(row.output)
            except WorkbenchError as error:
                return {"missing": str(error)}
        return self._view(
            row, arrays, True, lambda p: p.within(ONE_REPLY, p.worst_first[0] if plane is None else plane)
        )

    def _layer(self, row: LayerRow) -> dict[str, Any]:
        fusion = self.words.fusion(row)
        figures = {"ratio": row.local_ratio, "max": row.max_abs, "localMax": row.local_max_abs, "sqnr": row.sqnr_db}
        is_misshapen = row.local_ratio == math.inf and not row.local_max_abs > 0  # a wrong shape has no error
        figures["localSqnr"] = -math.inf if is_misshapen else row.local_sqnr_db
        return {
            **{key: getattr(row, key) for key in ("name", "op", "output", "placement")},
            **{key: _number(x) for key, x in figures.items()},
            "status": self.words.status(row),
            "inSteps": not math.isnan(row.off_by_one),
            "isFused": fusion is not None,
            "fusedSqnr": fusion and _number(-math.inf if fusion.sqnr_db is None else fusion.sqnr_db),
            "standing": self.words.standing(row),
            "facts": list(self.words.facts(row)),
            "findings": self.words.finding_numbers.get(row.name, []),
        }

    def _sample(self, row: SampleRow) -> dict[str, Any]:
        return {
            **{key: getattr(row, key) for key in ("label", "status", "layer")},
            **{key: _number(x) for key, x in (("sqnr", row.sqnr_db), ("cosine", row.cosine), ("top1", row.top1))},
            "index": row.sample,
            "metrics": {name: _number(x) for name, x in row.metrics.items()},
            "picture": self.verdict.pictures.get(str(row.sample), ""),
        }

    def _view(self, row: LayerRow, arrays: LayerTensors | None, exact: bool, chosen: Callable) -> dict[str, Any]:
        if arrays is None:
            return {"missing": self.words.brief(text.no_arrays(row))}
        sides = Sides(arrays)
        ranges = [[name, *extent(value).cells] for name, value in sides.values.items()]
        view = {
            "sample": arrays.sample,
            "caption": f"{self.words.origin(row.output, arrays)} {text.coding(arrays)}".strip(),
            "ranges": [["array", "type and shape", "lowest", "highest", "NaN or Inf"], *ranges],
            "largest": sides.largest(LISTED_ERRORS) if exact else [],
            "planes": [],
        }
        if not sides.device.size:
            return view
        with np.errstate(all="ignore"):
            planes, (edges, golden, device) = Planes(sides, exact), sides.histogram()
            return view | {
                "histogram": {"low": edges[0], "high": edges[-1], "golden": golden.tolist(), "device": device.tolist()},
                "count": len(planes.worst_first),
                "worst": planes.worst_first[0],
                "planes": list(chosen(planes)),
            }


def overviews(results: Sequence[Shown]) -> list[dict[str, Any]]:
    """Return each result's data without its arrays, under a label that tells it from the other."""
    labels = [f"{text.short(one.verdict.model, 40)} on {text.device_label(one.verdict)}" for one in results]
    labels = labels if len(set(labels)) == len(labels) else [f"{label} #{at}" for at, label in enumerate(labels, 1)]
    return [one.overview(label) for one, label in zip(results, labels, strict=True)]


def packed_for_file(results: Sequence[Shown]) -> str:
    """Return all that a file's explorer shows, as parts of compressed JSON in base64, with spaces between them.

    The first part has the overviews. Their `places` say where in the other parts each layer's arrays are.
    """
    first = overviews(results)
    parts = [first]
    for one, overview in zip(results, first, strict=True):
        views = one.previews(1 / len(results))
        overview["places"] = [(len(parts) + at // PART, at % PART) for at in range(len(views))]
        parts += [views[at : at + PART] for at in range(0, len(views), PART)]
    return " ".join(base64.b64encode(gzip.compress(as_json(part).encode(), 6, mtime=0)).decode() for part in parts)


def as_json(data: object) -> str:
    return json.dumps(data, allow_nan=False, separators=(",", ":"))


def _number(x: float | None) -> float | None:
    return None if x is None or math.isnan(x) else max(-INFINITE, min(float(x), INFINITE))
