"""The finding that users get from `Comparison.findings`."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NoReturn, TypeAlias

from .._core.errors import WorkbenchError
from .._io.paths import PathLike
from .._report.layer_tensors import LayerTensors, only
from .._report.schema import FindingData, ResultData

Export: TypeAlias = Callable[[FindingData, PathLike], Path]


def raise_no_device(*_: object) -> NoReturn:
    """Raise the error for `export` or `remedy` on a loaded result, which cannot run anything."""
    raise WorkbenchError("A loaded result has neither its model nor its device. Run compare() again for this.")


class Finding(FindingData):
    """One thing that is wrong: its `layers`, `severity`, `cause` and `evidence`."""

    def __init__(
        self,
        data: FindingData,
        verdict: ResultData,
        tensors: Mapping[str, LayerTensors],
        export: Export = raise_no_device,
    ) -> None:
        super().__init__(**vars(data))
        self._data, self._verdict, self._tensors, self._export = data, verdict, tensors, export

    def export(self, folder: PathLike) -> Path:
        """Write the smallest model that still shows this on the device, with its data and a script for a bug report."""
        return self._export(self._data, folder)

    def __reduce__(self) -> tuple[type, tuple]:
        """Pickle the finding like one of a loaded result, with only its own arrays."""
        return Finding, (self._data, replace(self._verdict, actions=()), only(self._tensors, {self.tensor}))

    def _repr_html_(self) -> str:
        from .._report import html

        return html.findings(self._verdict, self._tensors, [self], 1)
