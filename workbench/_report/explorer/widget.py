"""The explorer in a notebook. It asks the kernel for each layer's arrays."""

import uuid
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

import anywidget
import traitlets

from ..._core.errors import WorkbenchError, choices
from .data import Shown, as_json, overviews

_FILES = files(__package__)


class Explorer(anywidget.AnyWidget):
    """The graph, the error plot, the layers and the samples of a result, with one selection.

    `layer` is the selected layer's name, and `sample` the selected sample's index. Read, set or `observe`
    them. With a `sample` of None, each layer shows the sample that the result kept for it.
    """

    _esm = (_FILES / "bundle.js").read_text("utf-8")
    _css = (_FILES / "bundle.css").read_text("utf-8") + (files("workbench._report") / "templates/report.css").read_text(
        "utf-8"
    )
    _id = traitlets.Unicode().tag(sync=True)
    _results = traitlets.Unicode().tag(sync=True)
    layer = traitlets.Unicode().tag(sync=True)
    sample = traitlets.Int(None, allow_none=True).tag(sync=True)

    def __init__(self, results: Sequence[Shown]) -> None:
        self._shown, data = results, overviews(results)
        super().__init__(_id=uuid.uuid4().hex, _results=as_json(data), layer=data[0]["first"])
        self.on_msg(self._answer)

    @traitlets.validate("layer")
    def _known_layer(self, proposal: Any) -> str:
        names = [row.name for shown in self._shown for row in shown.verdict.rows]
        if proposal.value not in names:
            raise WorkbenchError(f"There is no layer {proposal.value!r}. {choices(proposal.value, names)}")
        return proposal.value

    def _answer(self, _widget: object, request: dict[str, Any], _buffers: object) -> None:
        view = self._shown[request["result"]].view(request["layer"], request["sample"], request["plane"])
        self.send({"id": request["id"], "view": as_json(view)})

    def __repr__(self) -> str:
        return "The explorer shows in a trusted notebook whose kernel is running."
