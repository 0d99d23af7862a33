"""Plots of one layer's arrays."""

from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from ..._core.errors import WorkbenchError, listing
from ..._core.values import same_bits
from ..arrays import Sides, bin_edges
from .canvas import COLORS, DEVICE, GOLDEN, chosen, finish, new_figure, own_or_new

PANEL = 3.2, 2.4
MAPS = "channels", "positions"
CELLS, POINTS, STEPS = 96, 2000, 3
SHADES = ["#8b94a31f", "#f2b134", COLORS["fault"], "#b0185a"]
HEAT = LinearSegmentedColormap.from_list("error", SHADES).with_extremes(over="#7c4dff")
# Errors that accuse no layer are noise, or come from earlier layers.
COOL = LinearSegmentedColormap.from_list("noise", [SHADES[0], DEVICE]).with_extremes(over="#7c4dff")


def kinds_for(sides: Sides) -> list[str]:
    """Return the kinds of plot that these arrays allow, the most informative first."""
    if not sides.against:
        return ["histogram"] if any(array.size for array in sides.arrays.values()) else []
    return [kind for kind in KINDS if kind != "positions" or sides.device.ndim >= 4]


def plot(sides: Sides, ax: Axes | None = None, kind: str | None = None, run: str = "") -> Figure:
    """Draw one `kind` of plot or, with neither axes nor a kind, all that the arrays allow. `run` is their origin."""
    if not (kinds := kinds_for(sides)):
        raise WorkbenchError("This tensor is empty or holds text, so there is nothing to plot.")
    if ax is None and kind is None:
        columns = 3 if len(kinds) > 4 else min(len(kinds), 2)
        rows = -(-len(kinds) // columns)
        figure = new_figure(1.15 * PANEL[0] * columns, 1.15 * PANEL[1] * rows)
        for index, each in enumerate(kinds, 1):
            KINDS[each](figure.add_subplot(rows, columns, index), sides)
        figure.suptitle(f"the {run}", fontsize="medium")
        return figure
    kind = kind or kinds[0]
    ax, draw = own_or_new(ax, *PANEL), chosen(kind, KINDS)
    if kind not in kinds:
        raise WorkbenchError(f"The shapes of these arrays allow no {kind!r} plot. Choose from {listing(kinds)}.")
    draw(ax, sides)
    if run:
        ax.set_title(f"{ax.get_title('left')}\n{run}", loc="left", fontsize="medium")
    return ax.figure  # type: ignore[return-value]


def _channels(ax: Axes, sides: Sides) -> None:
    """Draw a heat map of the error by channel and position. A cell shows the largest error in its batch."""
    size, axis = np.abs(sides.error), sides.channel_axis
    grid = np.moveaxis(size, axis, 0)
    grid = (grid.max(axis=1) if size.ndim >= 3 else grid).reshape(len(grid), -1)
    _heat(ax, grid, sides, xlabel="position", ylabel=f"channel (axis {axis})")


def _positions(ax: Axes, sides: Sides) -> None:
    size = np.moveaxis(np.abs(sides.error), sides.channel_axis, 0)
    _heat(ax, size.reshape(-1, *size.shape[-2:]).max(axis=0), sides, xlabel="column", ylabel="row")


def _scatter(ax: Axes, sides: Sides) -> None:
    """Draw device values against expected ones, for a random selection and the elements with the largest errors."""
    device = sides.device.ravel()
    identical = len(sides.paired) == 2 and same_bits(sides.arrays["golden"], sides.arrays["replayed"])
    names = ["golden"] if identical else sides.paired[::-1]
    for name in names:
        expected = sides.arrays[name].ravel()
        at = np.flatnonzero(sides.drawable(name) & sides.drawable("device"))
        if at.size > POINTS:
            furthest = np.argpartition(np.abs(device[at] - expected[at]), -POINTS // 10)[-POINTS // 10 :]
            at = at[np.union1d(furthest, np.random.default_rng(0).integers(at.size, size=POINTS))]
        color, size = DEVICE if name == names[-1] else GOLDEN, 3.5 if at.size > POINTS // 10 else 8
        ax.plot(expected[at], device[at], ".", color=color, markersize=size, alpha=0.6, markeredgewidth=0, label=name)
    middle = float(np.mean(ax.get_xlim()))
    ax.axline((middle, middle), slope=1, color=GOLDEN, linewidth=0.7)
    if len(names) > 1:
        ax.legend(frameon=False, fontsize="small", markerscale=2, handletextpad=0, loc="upper left")
    ax.locator_params(nbins=4)
    ax.yaxis.set_major_formatter(lambda y, _: f"{y:.4g}".replace("e+0", "e").replace("e-0", "e-"))
    finish(ax, f"device against {names[0]}", xlabel=", ".join(names), ylabel="device")


def _errors(ax: Axes, sides: Sides) -> None:
    """Draw a histogram of the errors. Integers are counted by how many steps they are off."""
    error = sides.error[np.isfinite(sides.error)]
    if sides.whole:
        counts = np.bincount(error.clip(-STEPS, STEPS).astype(int) + STEPS, minlength=2 * STEPS + 1)
        steps = np.arange(-STEPS, STEPS + 1)
        bars = ax.bar(steps, counts, color=[DEVICE if step else GOLDEN for step in steps])
        ax.bar_label(bars, [f"{count:,}" if count else "" for count in counts], fontsize="x-small")
        ax.set_xticks(steps, [f"≤{-STEPS}", *map(str, steps[1:-1]), f"≥{STEPS}"])
    else:
        counts, edges = np.histogram(error, bin_edges(error))
        ax.stairs(counts, edges, fill=True, color=DEVICE)
        ax.locator_params("x", nbins=4)
    _count_axis(ax, counts.max())
    finish(ax, f"device minus {sides.against}", xlabel="steps" if sides.whole else "difference")


def _histogram(ax: Axes, sides: Sides) -> None:
    edges, *counts = sides.histogram()
    ax.stairs(counts[0], edges, fill=True, color=GOLDEN, alpha=0.45, label="golden")
    ax.stairs(counts[1], edges, color=DEVICE, linewidth=1.2, label="device")
    ax.locator_params("x", nbins=4)
    _count_axis(ax, np.max(counts))
    ax.legend(frameon=False, fontsize="small", ncols=2, loc="upper right")
    finish(ax, "values", xlabel="value")


KINDS: dict[str, Callable[[Axes, Sides], None]] = {
    "channels": _channels,
    "positions": _positions,
    "scatter": _scatter,
    "errors": _errors,
    "histogram": _histogram,
}


def _heat(ax: Axes, grid: np.ndarray, sides: Sides, **labels: str) -> None:
    """Draw a heat map. A large one is reduced by taking maxima, so that a single wrong element still shows."""
    height, width = grid.shape
    for axis, length in enumerate(grid.shape):
        grid = np.maximum.reduceat(grid, np.unique(np.arange(CELLS) * length // CELLS), axis)
    broken = np.isinf(grid)
    top = grid.max(where=~broken, initial=0) or 1
    box = (-0.5, width - 0.5, height - 0.5, -0.5)
    shades = HEAT if np.isfinite(sides.error[sides.wrong(sides.against)]).any() else COOL
    image = ax.imshow(
        np.where(broken, 2 * top, grid), shades, vmin=0, vmax=top, aspect="auto", interpolation="nearest", extent=box
    )
    extend = "max" if broken.any() else "neither"
    bar = ax.figure.colorbar(image, ax=ax, extend=extend, ticks=MaxNLocator(4), format="%.3g", fraction=0.06, pad=0.04)
    bar.ax.tick_params(labelsize="small")
    if remarks := ["reduced"] * (grid.shape != (height, width)) + ["violet: NaN or Inf"] * bool(broken.any()):
        labels["xlabel"] += f" ({'; '.join(remarks)})"
    bar.ax.spines[:].set_visible(False)
    for ticks in ax.xaxis, ax.yaxis:
        ticks.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
    finish(ax, f"largest error from {sides.against}", **labels)


def _count_axis(ax: Axes, most: int) -> None:
    ax.set(ylim=(0.5, 2 * max(most, 5) ** 1.2), yscale="log", ylabel="elements")
    ax.minorticks_off()
    ax.yaxis.set_major_formatter(EngFormatter(sep=""))
