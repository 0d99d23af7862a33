"""The view of one layer that users get from `result["name"]`."""

import copy
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from .._core.errors import WorkbenchError
from .._core.values import Value
from .._report import text
from .._report.arrays import Sides
from .._report.layer_tensors import LayerTensors, only
from .._report.layer_text import LayerText
from .._report.schema import LayerRow, ResultData

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class LayerResult:
    """One layer's `name`, `op` and `status`, and its arrays for `tensor` on one sample.

    The status of `result[layer]` is over all samples, and that of `result[layer, sample]` is of that sample alone.
    The arrays are copies, and quantized ones hold codes. An array is None if the layer was merged or not logged, or
    was left out by `save(arrays=False)`.
    """

    def __init__(
        self,
        verdict: ResultData,
        tensors: Mapping[str, LayerTensors],
        index: int,
        tensor: str,
        row: LayerRow | None = None,
        chosen: int | None = None,
    ) -> None:
        self._verdict, self._tensors, self._index, self.tensor = verdict, tensors, index, tensor
        self._row, self._chosen = row or verdict.rows[index], chosen
        self.name, self.op, self.status = self._row.name, self._row.op, self._row.status

    @cached_property
    def _layer_tensors(self) -> LayerTensors | None:
        return self._tensors.get(self.tensor)

    def _array(self, name: str) -> Any:
        """Return a copy, so that a change to it leaves the result as it is."""
        return copy.deepcopy(getattr(self._layer_tensors, name, None))

    @property
    def sample(self) -> int | None:
        """The arrays' sample: the one that you asked for. Otherwise the worst if the layer failed, or the first."""
        return self._layer_tensors.sample if self._layer_tensors else self._chosen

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
        """Plot one `kind`, or all that the arrays allow.

        "channels" is the largest error by channel and position, and "positions" by row and column. "scatter" sets the
        device against golden and the replay, for about 2,000 elements and the 200 furthest off. "errors" is a histogram
        of the error, and "histogram" of the values. The error is taken from the replay or, where the device equals
        that, from golden. Attention masks are left out.
        """
        from .._report.plots.tensor import plot

        if not self._layer_tensors:
            raise WorkbenchError(text.no_arrays(self._row))
        return plot(
            Sides(self._layer_tensors), ax, kind, LayerText(self._verdict).run(self.tensor, self._layer_tensors)
        )

    def __reduce__(self) -> tuple[type, tuple]:
        """Pickle the layer with only its own arrays."""
        tensors = only(self._tensors, {self.tensor})
        return LayerResult, (self._verdict, tensors, self._index, self.tensor, self._row, self._chosen)

    def __repr__(self) -> str:
        words = LayerText(self._verdict)
        scope = f" {words.scope(self._chosen)}" * (self._verdict.samples > 1)
        standing = words.standing(self._row, self._chosen)
        return text.printable(f"{self.status}: {self.name!r} ({self.op}){scope}. {standing}")

    def _repr_html_(self) -> str:
        from .._report import html

        return html.layer(self._verdict, self._tensors, self._index, self.tensor, self._row, self._chosen)
