"""The views of layers' arrays: one for a notebook that asks for it, or all for a file."""

import base64
import gzip
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..._core.errors import WorkbenchError
from ..._core.status import RANK
from .. import text
from ..arrays import Sides, extent
from ..layer_tensors import LayerTensors
from ..one_sample import on_sample
from ..schema import LayerRow
from .data import Shown, as_json, overviews
from .images import Planes

LISTED_ERRORS = 5
# Bytes of images: in a file for all layers, for one of them and for the first findings; and in one reply of a kernel.
ALL_LAYERS, ONE_LAYER, FINDINGS, ONE_REPLY = 600_000, 50_000, 1_100_000, 1_500_000
EXACT_FINDINGS = 8
PART = 50  # layers whose arrays are unpacked together


def view(shown: Shown, layer: int, sample: int | None, plane: int | None) -> dict[str, Any]:
    """Return the view of one layer with one plane. None asks for the kept sample, and for the worst plane."""
    row = shown.verdict.rows[layer]
    arrays, own = shown.tensors.get(row.output), {}
    if sample is not None:
        try:
            row, tensors = on_sample(shown.verdict, layer, sample, arrays, shown.run_again)
        except WorkbenchError as error:
            return {"missing": str(error), "kept": arrays and arrays.sample, "mayPass": bool(shown.verdict.actions)}
        arrays, own = arrays if tensors is None else tensors.get(row.output), {"own": shown.judged(row, sample)}
    found, planes = _described(shown, row, arrays, True)
    if planes:
        number = plane if plane is not None and plane in planes.worst_first else planes.worst_first[0]
        found |= {"worst": planes.worst_first[0], "planes": list(planes.within(ONE_REPLY, [number]))}
    return found | own


def packed_for_file(results: Sequence[Shown]) -> str:
    """Return all that a file's explorer shows, as parts of compressed JSON in base64, with spaces between them.

    The first part has the overviews. Their `places` say where in the other parts each layer's arrays are.
    """
    first, previews = overviews(results), dict(_previews(results))
    parts: list[Any] = [first]
    for one, overview in zip(results, first["results"], strict=True):
        views = [previews[one, row.name] for row in one.verdict.rows]
        overview["places"] = [(len(parts) + at // PART, at % PART) for at in range(len(views))]
        parts += [views[at : at + PART] for at in range(0, len(views), PART)]
    return " ".join(base64.b64encode(gzip.compress(as_json(part).encode(), 6, mtime=0)).decode() for part in parts)


def _previews(results: Sequence[Shown]) -> Iterator[tuple[tuple[Shown, str], dict[str, Any]]]:
    """Yield each result's view of each layer. Two results hold the same planes: those that are worst in either."""
    wrong = {finding.tensor for one in results for finding in one.verdict.findings[:EXACT_FINDINGS]}
    names = dict.fromkeys(row.name for one in results for row in one.verdict.rows)
    usual = min(ALL_LAYERS // sum(len(one.verdict.rows) for one in results), ONE_LAYER)
    for name in names:
        rows = {one: one.verdict.rows[one.position[name]] for one in results if name in one.position}
        is_exact, order = any(row.output in wrong for row in rows.values()), list[int]()
        budget = FINDINGS // len(wrong) // len(results) if is_exact else usual
        for one, row in sorted(rows.items(), key=lambda pair: (-RANK[pair[1].status], pair[1].sqnr_db)):
            arrays = one.tensors.get(row.output)
            found, planes = _described(one, row, arrays, is_exact)
            if planes:
                order = order if len(order) == len(planes.worst_first) else planes.worst_first
                found |= {"worst": order[0], "planes": list(planes.within(budget, order))}
            if arrays and one.verdict.samples > 1:
                own, _ = on_sample(one.verdict, one.position[name], arrays.sample, arrays, one.run_again)
                found["own"] = one.judged(own, arrays.sample)
            yield (one, name), found


def _described(
    shown: Shown, row: LayerRow, arrays: LayerTensors | None, exact: bool
) -> tuple[dict[str, Any], Planes | None]:
    """Return a view that has no planes yet, and the planes to choose from, if there are any."""
    if arrays is None:
        return {"missing": shown.words.brief(text.no_arrays(row))}, None
    sides = Sides(arrays)
    ranges = [[name, *extent(value).cells] for name, value in sides.values.items()]
    found = {
        "sample": arrays.sample,
        "caption": f"{shown.words.origin(row.output, arrays)} {text.coding(arrays)}".strip(),
        "ranges": [["array", "type and shape", "lowest", "highest", "NaN or Inf"], *ranges],
        "largest": sides.largest(LISTED_ERRORS) if exact else [],
        "planes": [],
    }
    if not sides.device.size:
        return found, None
    with np.errstate(all="ignore"):
        planes, (edges, golden, device) = Planes(sides, exact), sides.histogram()
    histogram = {"low": edges[0], "high": edges[-1], "golden": golden.tolist(), "device": device.tolist()}
    return found | {"histogram": histogram, "count": len(planes.worst_first)}, planes
