"""What all plots share: colours, figures that a notebook shows, and pictures for a page."""

import base64
import io
import sys
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..._core.errors import WorkbenchError, choices
from ..._core.notebook import notebook_shell
from .notebook import INK, in_grey, take_from_pyplot

T = TypeVar("T")

COLORS = {"ok": "#2f9e74", "imprecise": "#d9930d", "fault": "#e5484d"}
GOLDEN, DEVICE, LOSS = "#8b94a3", "#3b82d9", "#9470e0"
DPI = 150

# One grey that reads on white and on black, so that a picture with no background suits both themes.
PAGE_STYLE: dict[Any, Any] = {
    **dict.fromkeys(("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"), INK),
    **dict.fromkeys(("figure.facecolor", "axes.facecolor", "savefig.facecolor"), "none"),
    **dict.fromkeys(("axes.grid", "figure.autolayout", "figure.constrained_layout.use", "text.usetex"), False),
    "font.size": 9.5,
    "savefig.bbox": None,
}


class Plot(Figure):
    """A figure that a notebook shows once, with no background, so that it suits both themes."""

    def _repr_png_(self) -> bytes:
        with in_grey(self):
            return _png(self, dpi=100, transparent=True)

    def _ipython_display_(self) -> None:
        from IPython.display import display

        display({"image/png": base64.b64encode(self._repr_png_()).decode(), "text/plain": repr(self)}, raw=True)
        take_from_pyplot(self)


def new_figure(width: float, height: float) -> Figure:
    """Return an empty figure of this size in inches. Where pyplot is in use, `plt.show()` shows it."""
    if notebook_shell() or "matplotlib.pyplot" in sys.modules:
        from matplotlib import pyplot

        return pyplot.figure(FigureClass=Plot, figsize=(width, height), layout="constrained")
    return Plot(figsize=(width, height), layout="constrained")


def own_or_new(ax: Axes | None, width: float, height: float) -> Axes:
    """Return the user's axes or, if there are none, those of a new figure of this size."""
    if not isinstance(ax, Axes | None):
        raise WorkbenchError(
            f"plot() takes matplotlib axes, not {ax!r}. Choose a plot with kind=, and write a file with "
            "plot().savefig(path)."
        )
    if ax and notebook_shell():  # the figure is returned, and may so be the cell's value
        vars(ax.figure)["_repr_mimebundle_"] = partial(take_from_pyplot, ax.figure.figure)
    return ax or new_figure(width, height).add_subplot()


def chosen(kind: str, kinds: Mapping[str, T]) -> T:
    """Return `kinds[kind]`, or raise an error that names the known kinds of plot."""
    if not isinstance(kind, str) or kind not in kinds:
        raise WorkbenchError(f"There is no plot of kind {kind!r}. {choices(kind, kinds)}")
    return kinds[kind]


def finish(ax: Axes, title: str, **labels: Any) -> None:
    """Set the title and the labels, and hide the top and right borders."""
    ax.set_title(title, loc="left", fontsize="medium", parse_math=False)
    ax.set(**labels)
    ax.spines[["top", "right"]].set_visible(False)


def picture(draw: Callable[[Figure], object], width: float, height: float, right: float) -> str:
    """Draw a figure, and return it as a PNG data URL. Margins are fixed, in inches: fitting would double the time."""
    with matplotlib.rc_context(PAGE_STYLE):
        figure = Figure((width, height))
        left = 1.0 if width > 4 else 0.75
        figure.subplots_adjust(left / width, 0.5 / height, 1 - right / width, 1 - 0.3 / height, hspace=0.1)
        draw(figure)
        return "data:image/png;base64," + base64.b64encode(_png(figure, dpi=DPI)).decode()


def _png(figure: Figure, **options: Any) -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # layer names come in any script
        figure.savefig(buffer, format="png", metadata={"Software": None}, **options)
    return buffer.getvalue()
