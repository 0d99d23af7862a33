"""The view of one layer that users get from `result["name"]`."""

import copy
from collections.abc import Mapping
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from .._core.errors import WorkbenchError, choices
from .._core.values import Value
from .._report import text
from .._report.arrays import Sides
from .._report.layer_tensors import LayerTensors, only
from .._report.layer_text import LayerText
from .._report.schema import ResultData

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class LayerResult:
    """One layer's arrays for `tensor` on one sample, from `result["name"]`. An array that the result lacks is None."""

    def __init__(self, verdict: ResultData, tensors: Mapping[str, LayerTensors], index: int, tensor: str) -> None:
        self._verdict, self._tensors, self._index, self.tensor = verdict, tensors, index, tensor
        self._row = row = verdict.rows[index]
        self.name, self.op, self.status = row.name, row.op, row.status

    @cached_property
    def _layer_tensors(self) -> LayerTensors | None:
        return self._tensors.get(self.tensor)

    def _array(self, name: str) -> Any:
        """Return a copy, so that a change to it leaves the result as it is."""
        return copy.deepcopy(getattr(self._layer_tensors, name, None))

    @property
    def sample(self) -> int | None:
        """The index of the arrays' sample: the worst one if the layer failed the check, and else the first."""
        return self._layer_tensors.sample if self._layer_tensors else None

    @property
    def golden(self) -> Value | None:
        """The tensor that the CPU computes from the model's inputs."""
        return self._array("golden")

    @property
    def device(self) -> Value | None:
        """The tensor that the device gave."""
        return self._array("device")

    @property
    def replayed(self) -> Value | None:
        """The tensor that the layer should have computed from the device's own inputs to it."""
        return self._array("replayed")

    @property
    def wrong(self) -> np.ndarray | None:
        """A boolean array of the elements that are off their noise floor, if the layer failed the check."""
        return self._array("wrong")

    def plot(self, ax: "Axes | None" = None, *, kind: str | None = None) -> "Figure":
        """Plot one `kind` ("channels", "positions", "scatter", "errors" or "histogram"), or all of them."""
        from .._report.plots.tensor import plot

        if not self._layer_tensors:
            raise WorkbenchError(text.no_arrays(self._row))
        return plot(Sides(self._layer_tensors), ax, kind)

    def __reduce__(self) -> tuple[type, tuple]:
        """Pickle the layer with only its own arrays."""
        return LayerResult, (self._verdict, only(self._tensors, {self.tensor}), self._index, self.tensor)

    def __repr__(self) -> str:
        standing = LayerText(self._verdict).standing(self._row)
        return text.printable(f"{self.status}: {self.name!r} ({self.op}). {standing}")

    def _repr_html_(self) -> str:
        from .._report import html

        return html.layer(self._verdict, self._tensors, self._index, self.tensor)


def keys(verdict: ResultData) -> dict[str, tuple[int, str]]:
    """Return each name that `result[name]` accepts, with the layer's position and the tensor to show.

    If a layer and a tensor have the same name, the layer is used.
    """
    found = {row.name: (index, row.output) for index, row in enumerate(verdict.rows)}
    by_tensor = {row.output: (index, row.output) for index, row in enumerate(verdict.rows)}
    others = dict(by_tensor)
    for finding in verdict.findings:
        if main := next((found[name] for name in finding.layers if name in found), None):
            shown = by_tensor.get(finding.tensor, (main[0], finding.tensor or main[1]))
            others = dict.fromkeys(filter(None, (*finding.layers, finding.tensor)), shown) | others
    return found | {name: place for name, place in others.items() if name not in found}


def locate(verdict: ResultData, key: object) -> tuple[int, str]:
    """Return the layer's position and the tensor to show, for a name or a position, or raise if there is none."""
    count = len(verdict.rows)
    if isinstance(key, Integral):
        if not -count <= int(key) < count:
            raise WorkbenchError(f"There is no layer at position {key}: the model has {text.count(count, 'layer')}.")
        return int(key) % count, verdict.rows[int(key)].output
    known = keys(verdict)
    if not isinstance(key, str) or key not in known:
        raise WorkbenchError(f"No layer or layer's output is named {key!r}. {choices(key, known)}")
    return known[key]
