"""The result that `sweep` returns."""

from pathlib import Path
from typing import TYPE_CHECKING

from .._core.errors import WorkbenchError
from .._io.paths import PathLike, write_file
from . import repro, views
from .changes import changes
from .schema import LETTERS, SweepData, SweepFindingData
from .stored import load_sweep, save_sweep

if TYPE_CHECKING:
    import pandas as pd


class SweepFinding(SweepFindingData):
    """One thing that is wrong: its `ops`, `condition`, `severity`, `cause` and `evidence`."""

    def export(self, folder: PathLike) -> Path:
        """Write the smallest case: a repro with a script, which is also a test case in ONNX's own format."""
        return repro.write(self.files, folder)

    def __str__(self) -> str:
        return "\n".join(views.described(self))

    __repr__ = __str__


class Sweep:
    """The result of `sweep`. Print it for a summary, or make it the last expression of a notebook cell."""

    def __init__(self, data: SweepData) -> None:
        self._data = data

    @property
    def ok(self) -> bool:
        """True if no finding fails, the sweep was finished, and the device ran some of its cases."""
        return self._data.ok

    @property
    def partial(self) -> str:
        """Why the sweep was not finished, or "" if it was."""
        return self._data.partial

    @property
    def findings(self) -> list[SweepFinding]:
        """The findings, the worst first. Those that the specification leaves open come last, and do not fail."""
        return [SweepFinding(**vars(finding)) for finding in self._data.findings]

    @property
    def support(self) -> "pd.DataFrame":
        """The operators by the types: "right", "imprecise", "wrong", "not supported", or "" where there was no case."""
        import pandas as pd

        rows = {name: {t: cell.status for t, cell in row.items()} for name, row in views.table(self._data).items()}
        table = pd.DataFrame(list(rows.values()), list(rows), views.types_of(self._data))
        return table.fillna("").rename_axis("op")

    @property
    def counts(self) -> "pd.DataFrame":
        """For each operator and type, the number of cases with each outcome, and the device's first refusal."""
        import pandas as pd

        rows = ([c.subject, c.dtype, len(c.outcomes), *map(c.count, LETTERS), c.refusal] for c in self._data.cells)
        return pd.DataFrame(rows, columns=["op", "dtype", "cases", *LETTERS, "refusal"])

    def changes(self, since: "Sweep") -> "pd.DataFrame":
        """Return a row for each operator and type that is fixed, broken or otherwise changed since an earlier sweep."""
        import pandas as pd

        columns = ["op", "dtype", "before", "after", "change", "fixed", "broken"]
        return pd.DataFrame([vars(row).values() for row in changes(_data_of(since), self._data)], columns=columns)

    def to_html(self, path: PathLike, *, beside: "Sweep | None" = None) -> Path:
        """Write the report: one file that needs no network. It shows what changed since the sweep `beside` it."""
        return write_file(
            path, [views.html(self._data, None if beside is None else _data_of(beside), page=True).encode()]
        )

    def save(self, path: PathLike) -> Path:
        """Write a file that `workbench.load` opens. Its findings can still be exported."""
        return save_sweep(path, self._data)

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return views.summary(self._data)

    def _repr_html_(self) -> str:
        return views.html(self._data, None, page=False)


def load(path: PathLike) -> Sweep:
    """Open a sweep that `Sweep.save` wrote."""
    return Sweep(load_sweep(path))


def _data_of(other: object) -> SweepData:
    if not isinstance(other, Sweep):
        raise WorkbenchError(f"A sweep is set beside another that sweep() or load() gave, not {type(other).__name__}.")
    return other._data
