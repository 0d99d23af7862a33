"""One layer of a result, as users hold it."""

from collections.abc import Mapping
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING

import numpy as np

from .._core.errors import WorkbenchError, choices
from .._core.values import Value
from .._report import text
from .._report.arrays import Sides
from .._report.layer_tensors import LayerTensors, only
from .._report.schema import ResultData

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class LayerResult:
    """What `result["name"]` gives: the arrays of `tensor` on one sample. One that the result lacks is None."""

    def __init__(self, verdict: ResultData, tensors: Mapping[str, LayerTensors], index: int, tensor: str) -> None:
        self._verdict, self._tensors, self._index, self.tensor = verdict, tensors, index, tensor
        self._row = row = verdict.rows[index]
        self.name, self.op, self.status = row.name, row.op, row.status

    @cached_property
    def _layer_tensors(self) -> LayerTensors | None:
        return self._tensors.get(self.tensor)

    @property
    def sample(self) -> int | None:
        """The worst sample if the layer is accused, and else the first."""
        return self._layer_tensors.sample if self._layer_tensors else None

    @property
    def golden(self) -> Value | None:
        """What the CPU makes of the model's inputs."""
        return self._layer_tensors.golden if self._layer_tensors else None

    @property
    def device(self) -> Value | None:
        """What the device gave."""
        return self._layer_tensors.device if self._layer_tensors else None

    @property
    def replayed(self) -> Value | None:
        """What the layer should have made of the device's own inputs to it."""
        return self._layer_tensors.replayed if self._layer_tensors else None

    @property
    def wrong(self) -> np.ndarray | None:
        """In an accused layer, which elements are off their noise floor."""
        return self._layer_tensors.wrong if self._layer_tensors else None

    def plot(self, ax: "Axes | None" = None, *, kind: str | None = None) -> "Figure":
        """One `kind` of "channels", "positions", "scatter", "errors" and "histogram", or all of them."""
        from .._report.plots.tensor import plot

        if not self._layer_tensors:
            raise WorkbenchError(text.no_arrays(self._row))
        return plot(Sides(self._layer_tensors), ax, kind)

    def __reduce__(self) -> tuple[type, tuple]:
        """It leaves a process with its own arrays alone."""
        return LayerResult, (self._verdict, only(self._tensors, {self.tensor}), self._index, self.tensor)

    def __repr__(self) -> str:
        return text.printable(f"{self.status}: {self.name!r} ({self.op}). {text.standing(self._row, self._verdict)}")

    def _repr_html_(self) -> str:
        from .._report import html

        return html.layer(self._verdict, self._tensors, self._index, self.tensor)


def keys(verdict: ResultData) -> dict[str, tuple[int, str]]:
    """Each name that opens a layer, with that layer's position and the tensor to show. Layers' own names win."""
    found = {row.name: (index, row.output) for index, row in enumerate(verdict.rows)}
    by_tensor = {row.output: (index, row.output) for index, row in enumerate(verdict.rows)}
    others = dict(by_tensor)
    for finding in verdict.findings:
        if main := next((found[name] for name in finding.layers if name in found), None):
            shown = by_tensor.get(finding.tensor, (main[0], finding.tensor or main[1]))
            others = dict.fromkeys(filter(None, (*finding.layers, finding.tensor)), shown) | others
    return found | {name: place for name, place in others.items() if name not in found}


def locate(verdict: ResultData, key: object) -> tuple[int, str]:
    count = len(verdict.rows)
    if isinstance(key, Integral):
        if not -count <= int(key) < count:
            raise WorkbenchError(f"There is no layer at position {key}: the model has {text.count(count, 'layer')}.")
        return int(key) % count, verdict.rows[int(key)].output
    known = keys(verdict)
    if not isinstance(key, str) or key not in known:
        raise WorkbenchError(f"No layer or layer's output is named {key!r}. {choices(key, known)}")
    return known[key]
