"""The report and the notebook's displays. They are macros of autoescaped templates."""

import math
import re
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.resources import files
from typing import Any

import jinja2
from markupsafe import Markup, escape

from .._core.status import RANK
from .._core.values import Value
from . import arrays, beside, explorer, text
from .accuracy import accuracy_line
from .advice import advice, next_steps
from .explorer.data import Shown
from .explorer.views import packed_for_file
from .graph_layout import Wiring
from .layer_tensors import LayerTensors
from .layer_text import LayerText, with_unit
from .plots import model as model_plots
from .plots import tensor as tensor_plots
from .plots.canvas import picture
from .ranking import costliest, worst_samples
from .schema import FindingData, LayerRow, MetricRow, ResultData
from .top5 import least_alike, origin, top5

SMALL_NUMBER = re.compile(r"-?\d[\d.]*e-\d+")


class Subject:
    """A result, with the look-ups and pictures that the templates ask for. It `is_second` beside another."""

    def __init__(self, verdict: ResultData, tensors: Mapping[str, LayerTensors], is_second: bool = False) -> None:
        self.verdict, self._tensors, self.wiring, self.words = verdict, tensors, Wiring(verdict), LayerText(verdict)
        self.is_second = is_second

    def link(self, position: int) -> str:
        """Return the address of a layer: its row in the fixed table, and its selection in the explorer."""
        return f"#layer-{position}" + "&swapped" * self.is_second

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
    """Return the HTML of the whole report page."""
    style, script = ((files(explorer) / f"bundle.{kind}").read_text("utf-8") for kind in ("css", "js"))
    sides = [_macros(one.verdict, one.tensors, True, bool(at)) for at, one in enumerate(results)]
    return _encodable(sides[0].report(sides, packed_for_file(results), Markup(style), Markup(script)))


def result(verdict: ResultData, tensors: Mapping[str, LayerTensors], explorer_id: str = "") -> str:
    """Return the HTML that a notebook shows for a result. The explorer with that id hides what it replaces."""
    return _encodable(_macros(verdict, tensors).result_cell(explorer_id))


def findings(verdict: ResultData, tensors: Mapping[str, LayerTensors], shown: Sequence[FindingData], total: int) -> str:
    """Return the HTML that a notebook shows for some of `total` findings."""
    return _encodable(_macros(verdict, tensors).findings_cell(shown, total))


def layer(
    verdict: ResultData, tensors: Mapping[str, LayerTensors], index: int, tensor: str, row: LayerRow, sample: int | None
) -> str:
    """Return the HTML that a notebook shows for a layer. With a `sample`, the row is of that one alone."""
    return _encodable(_macros(verdict, tensors).layer_cell(index, tensor, row, sample))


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


def _macros(verdict: ResultData, tensors: Mapping[str, LayerTensors], page: bool = False, second: bool = False) -> Any:
    return _template().make_module({"verdict": verdict, "subject": Subject(verdict, tensors, second), "page": page})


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
    environment.filters |= {"prose": _prose}
    environment.tests["measured"] = lambda x: not math.isnan(x)
    environment.globals |= {"text": text, "advice": advice, "arrays": arrays, "panels": _panels}
    environment.globals |= {"accuracy_line": accuracy_line, "with_unit": with_unit, "next_steps": next_steps}
    environment.globals |= {"beside": beside, "costliest": costliest, "worst_samples": worst_samples}
    environment.globals |= {"interval_marks": _interval_marks}
    return environment.get_template("report.jinja")


def _panels(sides: arrays.Sides, limit: int | None) -> dict[str, str]:
    def panel(kind: str) -> str:
        right = 0.55 if kind in tensor_plots.MAPS else 0.2
        return picture(lambda figure: tensor_plots.plot(sides, figure.add_subplot(), kind), *tensor_plots.PANEL, right)

    return {kind: panel(kind) for kind in tensor_plots.kinds_for(sides)[:limit]}


def _prose(sentence: str) -> Markup:
    """Return text in which no line breaks inside a number, as it would at the minus of 2e-06."""
    return Markup(SMALL_NUMBER.sub(r'<span class="number">\g<0></span>', escape(sentence)))


def _interval_marks(row: MetricRow) -> list[float]:
    """Return the places of zero, and of a difference's low end, middle and high end, from 0 to 100. Or nothing."""
    marks = [0, row.low, row.difference, row.high]
    if not all(map(math.isfinite, marks)):
        return []
    reach = max(map(abs, marks)) or 1
    return [round(50 + 46 * mark / reach, 1) for mark in marks]


def _worst(rows: Sequence[LayerRow], limit: int) -> list[int]:
    """Return the positions of the `limit` worst rows, in ascending order."""
    badness = [(RANK[row.status], row.local_ratio if row.local_ratio > 0 else 0) for row in rows]
    return sorted(sorted(range(len(rows)), key=badness.__getitem__, reverse=True)[:limit])
