"""The result that `compare` returns."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields, replace
from functools import cached_property, lru_cache
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onnx import ModelProto

from .._accuracy.bound import Limit
from .._accuracy.own_metric import Metric
from .._core.errors import WorkbenchError, log_ignored
from .._core.interrupts import shortening_interrupts
from .._io.paths import PathLike, write_file
from .._model.program import Program
from .._report import json_csv, text
from .._report.explorer.data import Shown
from .._report.layer_keys import keys, locate
from .._report.layer_tensors import LayerTensors, only, scores_of
from .._report.one_sample import SampleRun, on_sample
from .._report.schema import AccuracyRow, RegressionRow, ResultData
from .._report.top5 import top5
from .finding import Export, Finding, raise_no_device
from .findings import Findings
from .layer_result import LayerResult
from .remedy import Remedy, Request
from .stored import load_result, save_result

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from .._report.explorer.widget import Explorer


class Comparison:
    """The result of `compare`. Print it for a summary, or make it the last expression of a notebook cell."""

    def __init__(
        self,
        verdict: ResultData,
        tensors: Mapping[str, LayerTensors],
        quantized: ModelProto | Program | None = None,
        export: Export = raise_no_device,
        remedy: Callable[..., "Remedy[Comparison]"] = raise_no_device,
        run_again: Callable[[int], SampleRun] = raise_no_device,
    ) -> None:
        self._run_again = lru_cache(1)(run_again)
        self._explorers: dict[Comparison | None, Explorer] = {}
        self._verdict, self._tensors, self._export, self._remedy = verdict, tensors, export, remedy
        self._quantized = quantized

    @cached_property
    def quantized_model(self) -> ModelProto | None:
        """The float model as it was quantized or recovered here, for `onnx.save`. It is not stored with the result."""
        return self._quantized.complete() if isinstance(self._quantized, Program) else self._quantized

    @property
    def ok(self) -> bool:
        """True unless a finding is a fault or disputed, and not accepted."""
        return self._verdict.ok

    @property
    def doubts(self) -> list[str]:
        """The reasons why a run with no fault is `INCONCLUSIVE`. A clear pass has none."""
        return list(self._verdict.doubts) if self.ok else []

    @property
    def details(self) -> str:
        """The whole summary, to print: every finding with its advice, and every note on how the run was made."""
        return text.summary(self._verdict, whole=True)

    @property
    def usable(self) -> bool | None:
        """Whether the shipped outputs are near enough to the original's, or the metrics meet their bounds.

        It is None if that could not be measured, or if the samples are too few to tell. The summary says what to pass.
        """
        return self._verdict.usable

    @cached_property
    def accuracy(self) -> "pd.DataFrame":
        """A table with a row for each output: as shipped, against the original."""
        import pandas as pd

        return pd.DataFrame(map(vars, self._verdict.accuracy), columns=[field.name for field in fields(AccuracyRow)])

    @cached_property
    def metrics(self) -> "pd.DataFrame":
        """A table with a row for each metric: for the original, as shipped, and their difference with its interval."""
        import pandas as pd

        rows = [(r.name, r.original, r.mean, r.difference, r.low, r.high, r.tail) for r in self._verdict.metrics]
        return pd.DataFrame(rows, columns=["metric", "original", "shipped", "difference", "low", "high", "p99"])

    @cached_property
    def regressions(self) -> "pd.DataFrame":
        """A table of the samples that got worse, worst first."""
        import pandas as pd

        table = pd.DataFrame(map(vars, self._verdict.regressions), columns=[f.name for f in fields(RegressionRow)])
        return table.astype(dict.fromkeys(("position", "original", "shipped"), "Int64"))

    @property
    def partial(self) -> bool:
        """Whether the data set was left unfinished. The summary says why."""
        return bool(self._verdict.partial)

    @property
    def findings(self) -> list[Finding]:
        """The findings, worst first."""
        return Findings(Finding(data, self._verdict, self._tensors, self._export) for data in self._verdict.findings)

    @cached_property
    def layers(self) -> "pd.DataFrame":
        """A table with a row for each layer, in execution order."""
        import pandas as pd

        return pd.DataFrame(vars(row) for row in self._verdict.rows)

    @cached_property
    def samples(self) -> "pd.DataFrame":
        """A table with a row for each sample, and a column for each result of `metric=`."""
        import pandas as pd

        rows = ({"sample": row.sample, "label": row.label} | vars(row) for row in self._verdict.sample_rows)
        return pd.DataFrame(_flat(row) for row in rows)

    @cached_property
    def quantization(self) -> "pd.DataFrame | None":
        """A table of each layer's quantization loss, in execution order. None without a float original."""
        import pandas as pd

        return pd.DataFrame(vars(loss) for loss in self._verdict.losses) if self._verdict.losses else None

    @cached_property
    def top5(self) -> "pd.DataFrame | None":
        """A table of the original's five best classes beside the device's, with their cosine similarity.

        They are the outputs as shipped, on the sample where they agree least. A row is one rank of one item: the
        original's `golden_class` and `golden_score`, the shipped `device_class` and `device_score`, and the item's
        `cosine`. It is None unless the model is a classifier.
        """
        return top5(self._verdict, self._tensors)

    def plot(self, ax: "Axes | None" = None, *, kind: str | None = None) -> "Figure":
        """Plot "error" above "noise", or one `kind`.

        "error" is the accumulated and the local error by layer, with any quantization loss. From 150 layers on, its
        line passes over exact layers between inexact ones. "noise" is `local_ratio` over the band that is `ok`.
        "quantization" is the accumulated, local and worst-channel SQNR. "top5" has the first five classes of both
        sides, for the item that agrees least.
        """
        from .._report.plots.model import plot

        return plot(self._verdict, self._tensors, ax, kind)

    @shortening_interrupts()
    def remedy(
        self,
        sqnr_db: float | None = None,
        *,
        metric: Metric | None = None,
        at_least: Limit = None,
        at_most: Limit = None,
        allow: Iterable[str] | None = None,
        budget: int | str | None = None,
    ) -> "Remedy[Comparison]":
        """Find a change that makes the model work on the device, and confirm it with a new comparison.

        With no argument, it mends the device's faults and makes an unusable model usable.

        Args:
            sqnr_db: the SQNR that each output of a quantized or float16 model must reach against the original.
            metric: with a bound, the measure to aim at. By default, that of `compare`.
            at_least: the mean that `metric` must reach, or a dict of such means by the names in `metrics`.
            at_most: the same for metrics of which less is better, such as `{"kl": 0.1}`.
            allow: the kinds of change to try, of "split", "calibration", "per-channel", "equalization", "int16",
                "int8" and "float". By default, all that the device has.
            budget: for a model with 4-bit weights, the size that it may have, in bytes or as a text such as "100MB".
                With no other goal, the remedy loses as little as that size allows.
        """
        return self._remedy(self, Request(sqnr_db, metric, at_least, at_most, allow, budget))

    def explore(self, beside: "Comparison | None" = None) -> "Explorer":
        """Return the explorer, a notebook widget. It is the one that the bare result shows.

        Its `layer` and `sample` are the selection, so `result[explorer.layer, explorer.sample]` has its arrays.
        It keeps the result in memory until you call its `close()`.

        Args:
            beside: a second result, whose layers of the same names are shown next to this one's.
        """
        from .._report.explorer.widget import Explorer

        shown = self._shown(beside)
        if beside not in self._explorers or self._explorers[beside].comm is None:  # it has no comm once it is closed
            self._explorers[beside] = Explorer(shown)
        return self._explorers[beside]

    def to_html(self, path: PathLike, *, beside: "Comparison | None" = None) -> Path:
        """Write the report: one file that needs no network. Its explorer may show a second result `beside` this one."""
        from .._report import html

        return write_file(path, [html.report(self._shown(beside)).encode()])

    def to_csv(self, path: PathLike) -> Path:
        """Write the table of layers, in UTF-8.

        Text that starts with `=`, `+`, `-` or `@` gets an apostrophe, so that no spreadsheet runs it.
        """
        return write_file(path, [json_csv.as_csv(self._verdict).encode(errors="backslashreplace")])

    def to_json(self, path: PathLike) -> Path:
        """Write the whole verdict without arrays. NaN is `null`, and the infinities are "inf" and "-inf"."""
        return write_file(path, [json_csv.as_json(self._verdict).encode()])

    def save(self, path: PathLike, *, arrays: bool = True) -> Path:
        """Write a file that `workbench.load` opens.

        With `arrays=False`, it holds only the arrays of findings and of the model's outputs.
        """
        needed = {finding.tensor for finding in self._verdict.findings} | set(self._verdict.outputs)
        needed |= set(map(scores_of, self._verdict.outputs))
        return save_result(path, self._verdict, self._tensors if arrays else only(self._tensors, needed))

    def __getitem__(self, key: str | int | tuple[str | int, int | None]) -> LayerResult:
        """Return a layer's arrays and plots, by its name, its output's name or its position.

        `result[layer, sample]` has that sample's own status, figures and arrays. If the result did not keep those, it
        runs the sample again. That needs a live result, whose inputs are unchanged and were no iterator.
        """
        layer, sample = key if isinstance(key, tuple) and len(key) == 2 else (key, None)
        index, tensor = locate(self._verdict, layer)
        if sample is None:
            return LayerResult(self._verdict, self._tensors, index, tensor)
        if not isinstance(sample, Integral):
            raise WorkbenchError(f"There is no sample {sample!r}. Choose from 0 to {self._verdict.samples - 1}.")
        row, tensors = on_sample(self._verdict, index, int(sample), self._tensors.get(tensor), self._run_again)
        return LayerResult(
            self._verdict, self._tensors if tensors is None else tensors, index, tensor, row, int(sample)
        )

    def _shown(self, beside: object) -> list[Shown]:
        if not isinstance(beside, Comparison | None):
            raise WorkbenchError(f"beside= is what compare() or load() returns, not {type(beside).__name__}.")
        return [Shown(one._verdict, one._tensors, one._run_again) for one in (self, beside) if one is not None]

    def __contains__(self, layer: object) -> bool:
        """Tell whether `result[layer]` exists."""
        try:
            locate(self._verdict, layer)
        except WorkbenchError as error:
            log_ignored(error, "The result has no such layer")
            return False
        return True

    __iter__ = None  # or Python would iterate through __getitem__

    def _ipython_key_completions_(self) -> list[str]:
        return list(keys(self._verdict))

    def __reduce__(self) -> tuple[type, tuple]:
        """Pickle the result like a loaded one: without its sessions and its device."""
        return Comparison, (replace(self._verdict, actions=()), dict(self._tensors), self.quantized_model)

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return text.summary(self._verdict)

    def _repr_html_(self) -> str:
        from .._report import html

        return html.result(self._verdict, self._tensors)

    def _ipython_display_(self) -> None:
        """Show the verdict as plain HTML, which stays readable without a kernel, and below it the explorer."""
        from IPython.display import display

        from .._report import html

        explorer = self.explore()
        page = html.result(self._verdict, self._tensors, explorer._id)
        display({"text/plain": repr(self), "text/html": page}, raw=True)
        display(explorer)


def is_known_usable(result: Comparison) -> bool:
    """Tell whether the model passes a gate that demands it to be usable. With no output measured, it does not."""
    return bool(result.usable) and bool(result._verdict.accuracy)


def load(path: PathLike) -> Comparison:
    """Open a result that `Comparison.save` wrote."""
    return Comparison(*load_result(path))


def _flat(row: dict[str, Any]) -> dict[str, Any]:
    own = row.pop("metrics")
    return row | {f"metric_{name}" if name in row else name: value for name, value in own.items()}
