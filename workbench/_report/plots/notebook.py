"""Shows a figure in a notebook once, and in colours that suit a light and a dark theme."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib
from matplotlib.colors import same_color
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.spines import Spine
from matplotlib.text import Text

INK = "#7b8493"  # reads on white and on black


def take_from_pyplot(figure: Figure, **_: object) -> None:
    """Close a figure that is being displayed, or pyplot would display it again at the end of the cell."""
    if (pyplot := sys.modules.get("matplotlib.pyplot")) and "inline" in matplotlib.get_backend():
        pyplot.close(figure)


@contextmanager
def in_grey(figure: Figure) -> Iterator[None]:
    """Draw the figure's black text, ticks and borders in grey."""
    for ax in figure.axes:
        ax.get_xticklabels(), ax.get_yticklabels()  # makes the ticks
    names = {Text: "color", Spine: "edgecolor", Line2D: "markeredgecolor"}
    parts = [(part, name) for kind, name in names.items() for part in figure.findobj(kind)]
    black = [(part, name) for part, name in parts if same_color(getattr(part, f"get_{name}")(), "black")]
    for part, name in black:
        part.set(**{name: INK})
    try:
        yield
    finally:
        for part, name in black:
            part.set(**{name: "black"})
