"""A classifier's first five classes, on golden and on the device."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from .._core.values import is_classes
from .layer_tensors import LayerTensors, scores_of
from .schema import ResultData

if TYPE_CHECKING:
    import pandas as pd

RANKS = 5


def top5(verdict: ResultData, tensors: Mapping[str, LayerTensors]) -> "pd.DataFrame | None":
    """Return a table with a row for each output, batch item and rank, or None if no output holds class scores."""
    import pandas as pd

    with np.errstate(all="ignore"):  # a faulty device's scores may be anything
        held = {name: tensors.get(scores_of(name)) or tensors.get(name) for name in verdict.outputs}
        tables = [_ranked(name, scores) for name, scores in held.items() if scores]
    found = [table for table in tables if table is not None]
    return pd.concat(found, ignore_index=True) if found else None


def least_alike(table: "pd.DataFrame") -> "pd.DataFrame":
    """Return the rows of one item: the one with the lowest cosine, among those whose best class differs if any does."""
    best = table.assign(agrees=table["golden_class"] == table["device_class"])[table["rank"] == 1]
    worst = best.sort_values(["agrees", "cosine"], kind="stable", na_position="first").iloc[0]
    return table[(table["output"] == worst["output"]) & (table["item"] == worst["item"])]


def origin(table: "pd.DataFrame", tensors: Mapping[str, LayerTensors]) -> str:
    """Return the words that say which item, sample and run the first row is from."""
    first = table.iloc[0]
    scores = tensors.get(scores_of(first["output"])) or tensors[first["output"]]
    return f"item {first['item']} of sample {first['sample']}, {'without taps' if scores.untapped else 'tapped run'}"


def _ranked(name: str, layer_tensors: LayerTensors) -> "pd.DataFrame | None":
    import pandas as pd

    golden, device = layer_tensors.golden, layer_tensors.device
    if isinstance(golden, list) or isinstance(device, list) or golden.shape != device.shape:
        return None
    quantized = (layer_tensors.scale, layer_tensors.zero) != (1, 0)
    if not is_classes(golden.astype(float) if quantized else golden):
        return None
    a, b = ((x.astype(float).reshape(len(x), -1) - layer_tensors.zero) * layer_tensors.scale for x in (golden, device))
    items, ranks = len(a), min(RANKS, a.shape[1])
    table = pd.DataFrame({"output": name, "sample": layer_tensors.sample, "item": np.arange(items).repeat(ranks)})
    table["rank"] = np.tile(np.arange(1, ranks + 1), items)
    for side, scores in ("golden", a), ("device", b):
        order = np.argsort(-scores, kind="stable")[:, :ranks]
        table[f"{side}_class"], table[f"{side}_score"] = order.ravel(), np.take_along_axis(scores, order, 1).ravel()
    table["cosine"] = ((a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)).repeat(ranks)
    return table
