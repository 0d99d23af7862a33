"""The explorer in a notebook. It asks the kernel for each layer's arrays."""

import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.resources import files
from numbers import Integral
from typing import Any

import anywidget
import traitlets

from ..._core.errors import WorkbenchError, listing
from .. import beside, text
from ..layer_keys import locate
from .data import Shown, as_json, overviews
from .views import view

_FILES = files(__package__)
_STYLES = _FILES / "bundle.css", files("workbench._report") / "templates/report.css"
BEAT_SECONDS = 1  # the front end takes a longer silence for a kernel that is busy or gone
NOT_LIVE = "The explorer shows in a trusted notebook whose kernel is running."


class Explorer(anywidget.AnyWidget):
    """The graph, the error plot, the layers and the samples of a result, with one selection.

    `layer` is the selected layer's name, and `sample` the selected sample's index. Read, set or `observe` them. `layer`
    takes all that `result[layer]` does. With a `sample` of None, each layer shows the sample that the result kept.
    """

    _esm = (_FILES / "bundle.js").read_text("utf-8")
    _css = "".join(file.read_text("utf-8") for file in _STYLES)
    _id = traitlets.Unicode().tag(sync=True)
    _data = traitlets.Unicode().tag(sync=True)
    _swapped = traitlets.Bool().tag(sync=True)
    layer: traitlets.TraitType[str, str | int] = traitlets.TraitType("").tag(sync=True)
    sample = traitlets.Any(None, allow_none=True).tag(sync=True)

    def __init__(self, results: Sequence[Shown]) -> None:
        self._shown, data = results, overviews(results)
        first = data["initial"]
        super().__init__(_id=uuid.uuid4().hex, _data=as_json(data), layer=first["layer"], _swapped=first["swapped"])
        self.on_msg(self._answer)

    @property
    def _in_order(self) -> Sequence[Shown]:
        """The results, with the one first whose layers are listed."""
        return self._shown[:: -1 if self._swapped else 1]

    @traitlets.validate("layer")
    def _known_layer(self, proposal: Any) -> str:
        if isinstance(proposal.value, str) and any(proposal.value in one.position for one in self._shown):
            return proposal.value
        verdict = self._in_order[0].verdict
        return verdict.rows[locate(verdict, proposal.value)[0]].name

    @traitlets.validate("sample")
    def _known_sample(self, proposal: Any) -> int | None:
        sample, count = proposal.value, max(one.verdict.samples for one in self._shown)
        if sample is not None and not (isinstance(sample, Integral) and 0 <= int(sample) < count):
            raise WorkbenchError(f"There is no sample {sample!r}. Choose from 0 to {count - 1}, or None.")
        return None if sample is None else int(sample)

    @traitlets.observe("layer")
    def _list_its_result(self, _change: object) -> None:
        if self.layer not in self._in_order[0].position:
            self._swapped = not self._swapped

    def _answer(self, _widget: object, request: dict[str, Any], _buffers: object) -> None:
        """Send the view. Whatever ends the work, the front end is told."""
        try:
            with _repeating(lambda: self.send({"id": request["id"]})):
                shown = self._shown[request["result"]]
                found = as_json(view(shown, request["layer"], request["sample"], request["plane"]))
        except (KeyboardInterrupt, Exception) as error:  # a widget's errors show nowhere else
            why = "It was stopped." if isinstance(error, KeyboardInterrupt) else f"The kernel raised {error!r}."
            found = as_json({"missing": why, "mayPass": True})
        self.send({"id": request["id"], "view": found})

    def __repr__(self) -> str:
        verdicts = [one.verdict for one in self._shown]
        if len(verdicts) == 1:
            return NOT_LIVE
        lines = [f"{text.word(verdict)}: {text.headline(verdict)}" for verdict in verdicts]
        changed = (f"{change.name} ({' → '.join(change.statuses)})" for change in beside.changes(*verdicts))
        return "\n".join(map(text.printable, [*lines, f"Changed layers: {listing(changed) or 'none'}.", NOT_LIVE]))


@contextmanager
def _repeating(beat: Callable[[], None]) -> Iterator[None]:
    """Call `beat` from another thread at intervals, until the block ends."""

    def repeat() -> None:
        while not is_done.wait(BEAT_SECONDS):
            beat()

    is_done = threading.Event()
    threading.Thread(target=repeat, daemon=True).start()
    try:
        yield
    finally:
        is_done.set()
