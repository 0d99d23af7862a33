"""The report and the notebook's displays. They are macros of one autoescaped template."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import jinja2

from .._core.status import RANK
from .._core.values import Value
from . import arrays, text
from .accuracy import accuracy_line
from .advice import advice
from .graph_layout import Wiring
from .layer_tensors import LayerTensors
from .plots import model as model_plots
from .plots import tensor as tensor_plots
from .plots.canvas import picture
from .schema import FindingData, LayerRow, ResultData, SampleRow
from .top5 import least_alike, top5


class Subject:
    """A result, with the look-ups and pictures that the template asks for."""

    def __init__(self, verdict: ResultData, tensors: Mapping[str, LayerTensors]) -> None:
        self.verdict, self._tensors, self.wiring = verdict, tensors, Wiring(verdict)
        self.finding_numbers = defaultdict[str, list[int]](list)
        for number, finding in enumerate(verdict.findings):
            for name in finding.layers:
                self.finding_numbers[name].append(number)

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

    def top5(self) -> list[Any]:
        """Return the top-5 rows of the item on which the device and golden agree least."""
        table = top5(self.verdict, self._tensors)
        return [] if table is None else least_alike(table).to_dict("records")


def report(verdict: ResultData, tensors: Mapping[str, LayerTensors]) -> str:
    """Return the HTML of the whole report page."""
    return _encodable(_macros(verdict, tensors, page=True).report())


def result(verdict: ResultData, tensors: Mapping[str, LayerTensors]) -> str:
    """Return the HTML that a notebook shows for a result."""
    return _encodable(_macros(verdict, tensors).result_cell())


def finding(verdict: ResultData, tensors: Mapping[str, LayerTensors], found: FindingData) -> str:
    """Return the HTML that a notebook shows for a finding."""
    return _encodable(_macros(verdict, tensors).finding_cell(found))


def layer(verdict: ResultData, tensors: Mapping[str, LayerTensors], index: int, tensor: str) -> str:
    """Return the HTML that a notebook shows for a layer."""
    return _encodable(_macros(verdict, tensors).layer_cell(index, tensor))


def log(logged: Mapping[str, Value]) -> str:
    """Return the HTML that a notebook shows for a log."""
    macros: Any = _template().make_module({"page": False})
    return _encodable(macros.log_cell(logged))


def _encodable(markup: str) -> str:
    """Escape the characters that UTF-8 cannot encode. A file's name may hold some."""
    return markup.encode(errors="backslashreplace").decode()


def _macros(verdict: ResultData, tensors: Mapping[str, LayerTensors], page: bool = False) -> Any:
    return _template().make_module({"verdict": verdict, "subject": Subject(verdict, tensors), "page": page})


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"figure": _figure, "short": text.short, "counted": text.count, "worst": _worst}
    environment.tests["measured"] = lambda x: not math.isnan(x)
    environment.globals |= {"text": text, "advice": advice, "arrays": arrays, "panels": _panels, "RANK": RANK}
    environment.globals["accuracy_line"] = accuracy_line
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


def _figure(x: float, spec: str = ".3g", nan: str = "") -> str:
    return nan if math.isnan(x) else format(x, spec).replace("inf", "∞")
