"""The report and the notebook's displays. They are macros of autoescaped templates."""

import math
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.resources import files
from typing import Any

import jinja2
from markupsafe import Markup

from .._core.status import RANK
from .._core.values import Value
from . import arrays, explorer, text
from .accuracy import accuracy_line
from .advice import advice, next_steps
from .explorer.data import Shown, packed_for_file
from .graph_layout import Wiring
from .layer_tensors import LayerTensors
from .layer_text import LayerText, with_unit
from .plots import model as model_plots
from .plots import tensor as tensor_plots
from .plots.canvas import picture
from .schema import FindingData, LayerRow, ResultData, SampleRow
from .top5 import least_alike, origin, top5


class Subject:
    """A result, with the look-ups and pictures that the templates ask for."""

    def __init__(self, verdict: ResultData, tensors: Mapping[str, LayerTensors]) -> None:
        self.verdict, self._tensors, self.wiring, self.words = verdict, tensors, Wiring(verdict), LayerText(verdict)

    def centre(self, finding: FindingData) -> int | None:
        """Return the position of the finding's first layer that has a row, or None."""
        return next((self.wiring.position[name] for name in finding.layers if name in self.wiring.position), None)

    def layer_tensors(self, tensor: str) -> LayerTensors | None:
        return self._tensors.get(tensor)

    def overview(self) -> str:
        """Return the overview plot as a data URL."""
        right = 2.7 if self.verdict.losses else 2.45
        return picture(lambda figure: model_plots.overview(figure, self.verdict), 10, 4.4, right)

    def picture(self, kind: str, width: float, right: float) -> str:
        """Return one kind of plot of the whole result as a data URL."""
        draw = model_plots.KINDS[kind]
        return picture(lambda figure: draw(figure.add_subplot(), self.verdict, self._tensors), width, 2.8, right)

    def top5(self) -> tuple[list[Any], str]:
        """Return the top-5 rows of the item on which the device and golden agree least, and where that item is from."""
        if (table := top5(self.verdict, self._tensors)) is None:
            return [], ""
        return (table := least_alike(table)).to_dict("records"), origin(table, self._tensors)


def report(results: Sequence[Shown]) -> str:
    """Return the HTML of the whole report page. Only its explorer shows a second result."""
    style, script = ((files(explorer) / f"bundle.{kind}").read_text("utf-8") for kind in ("css", "js"))
    macros = _macros(results[0].verdict, results[0].tensors, page=True)
    return _encodable(macros.report(packed_for_file(results), Markup(style), Markup(script)))


def result(verdict: ResultData, tensors: Mapping[str, LayerTensors], explorer_id: str = "") -> str:
    """Return the HTML that a notebook shows for a result. The explorer with that id hides what it replaces."""
    return _encodable(_macros(verdict, tensors).result_cell(explorer_id))


def findings(verdict: ResultData, tensors: Mapping[str, LayerTensors], shown: Sequence[FindingData], total: int) -> str:
    """Return the HTML that a notebook shows for some of `total` findings."""
    return _encodable(_macros(verdict, tensors).findings_cell(shown, total))


def layer(verdict: ResultData, tensors: Mapping[str, LayerTensors], index: int, tensor: str) -> str:
    """Return the HTML that a notebook shows for a layer."""
    return _encodable(_macros(verdict, tensors).layer_cell(index, tensor))


def log(logged: Mapping[str, Value]) -> str:
    """Return the HTML that a notebook shows for a log."""
    macros: Any = _template().make_module({"page": False})
    return _encodable(macros.log_cell(logged))


def rendered(template: str, context: Mapping[str, Any]) -> str:
    """Return the HTML of another template of this folder."""
    return _encodable(_template().environment.get_template(template).render(context))


def _encodable(markup: str) -> str:
    """Escape the characters that UTF-8 cannot encode. A file's name may hold some."""
    return markup.encode(errors="backslashreplace").decode()


def _macros(verdict: ResultData, tensors: Mapping[str, LayerTensors], page: bool = False) -> Any:
    return _template().make_module({"verdict": verdict, "subject": Subject(verdict, tensors), "page": page})


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"figure": text.figure, "short": text.short, "counted": text.count, "worst": _worst}
    environment.tests["measured"] = lambda x: not math.isnan(x)
    environment.globals |= {"text": text, "advice": advice, "arrays": arrays, "panels": _panels}
    environment.globals |= {"accuracy_line": accuracy_line, "with_unit": with_unit, "next_steps": next_steps}
    return environment.get_template("report.jinja")


def _panels(sides: arrays.Sides, limit: int | None) -> dict[str, str]:
    def panel(kind: str) -> str:
        right = 0.55 if kind in tensor_plots.MAPS else 0.2
        return picture(lambda figure: tensor_plots.plot(sides, figure.add_subplot(), kind), *tensor_plots.PANEL, right)

    return {kind: panel(kind) for kind in tensor_plots.kinds_for(sides)[:limit]}


def _worst(rows: Sequence[LayerRow | SampleRow], limit: int) -> list[int]:
    """Return the positions of the `limit` worst rows, in ascending order."""
    badness = [(RANK[row.status], row.local_ratio if row.local_ratio > 0 else 0) for row in rows]
    return sorted(sorted(range(len(rows)), key=badness.__getitem__, reverse=True)[:limit])
