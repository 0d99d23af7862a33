"""Plots of a whole result."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator

from ..._core.errors import WorkbenchError
from ..._core.precision import FLOAT32, PRECISIONS
from .. import text
from ..arrays import numbers
from ..layer_tensors import LayerTensors
from ..layer_text import LayerText
from ..schema import ResultData
from ..top5 import least_alike, origin, top5
from .canvas import COLORS, DEVICE, GOLDEN, LOSS, chosen, finish, new_figure, own_or_new

NAMED_FAULTS = 3
NAMED_TICKS = 16
MANY_LAYERS = 150
ALONG = "layer, in execution order"
TensorsByName = Mapping[str, LayerTensors]


def plot(verdict: ResultData, tensors: TensorsByName, ax: Axes | None = None, kind: str | None = None) -> Figure:
    """Draw one `kind` of plot of the result or, with neither axes nor a kind, the overview."""
    if ax is None and kind is None:
        return overview(new_figure(10, 4.4), verdict)
    ax = own_or_new(ax, *((5.5, 2.8) if kind == "top5" else (10, 3)))
    chosen(kind or "error", KINDS)(ax, verdict, tensors)
    return ax.figure  # type: ignore[return-value]


def overview(figure: Figure, verdict: ResultData) -> Figure:
    """Draw each layer's errors, and below them its score."""
    upper, lower = figure.subplots(2, sharex=True, height_ratios=(3, 2))
    _error(upper, verdict, {})
    _noise(lower, verdict, {})
    upper.set_xlabel("")
    lower.set_title("", loc="left")
    return figure


def _error(ax: Axes, verdict: ResultData, _: TensorsByName) -> None:
    """Draw accumulated error as a line and local error as dots, and likewise any quantization loss."""
    rows = verdict.rows
    total, local = _relative([row.sqnr_db for row in rows]), _relative([row.local_sqnr_db for row in rows])
    lost, local_lost = (
        _relative([getattr(loss, key) for loss in verdict.losses]) for key in ("sqnr_db", "local_sqnr_db")
    )
    failed = np.array([row.local_ratio == np.inf for row in rows]) & ~(local > 0)  # a wrong shape has no error
    local[failed] = np.inf
    fusions = map(LayerText(verdict).fusion, rows)
    fused = _relative([np.nan if not f else -np.inf if f.sqnr_db is None else f.sqnr_db for f in fusions])
    limits = _log_axis(ax, np.concatenate([total, local, lost, local_lost, fused]))
    logged = np.flatnonzero(~np.isnan(total))
    if len(rows) >= MANY_LAYERS:  # exact layers between inexact ones, such as shapes, would make the line zigzag
        inexact = total[logged] > 0
        logged = logged[inexact | (inexact.cumsum() == 0) | (inexact[::-1].cumsum()[::-1] == 0)]
    ax.plot(logged, total[logged].clip(*limits), color=DEVICE, linewidth=1.3, label="device error, accumulated")
    if verdict.losses:
        at = _loss_positions(verdict)
        ax.plot(at, lost.clip(*limits), color=LOSS, linewidth=1.3, label="quantization loss, accumulated")
        ax.plot(at, local_lost.clip(*limits), "+", color=LOSS, markersize=4, label="quantization loss, local")
    _dots(ax, verdict, local.clip(*limits), "device error, local: {}")
    if (members := np.flatnonzero(~np.isnan(fused))).size:
        hollow: dict[str, Any] = {"facecolors": "none", "edgecolors": COLORS["fault"]}
        ax.scatter(members, fused[members].clip(*limits), 42, label="wrong without taps", zorder=3, **hollow)
    _name(ax, verdict, np.where(np.isnan(fused), local, fused).clip(*limits))
    _along(ax, verdict, "relative RMS error,\ntapped run")


def _noise(ax: Axes, verdict: ResultData, _: TensorsByName) -> None:
    """Draw each layer's score, and the band that correct arithmetic stays in: one step for a quantized layer."""
    ratios = np.array([row.local_ratio for row in verdict.rows])
    band = PRECISIONS.get(verdict.precision, FLOAT32).band
    allowed = np.array([band.ok if np.isnan(row.off_by_one) else 1.0 for row in verdict.rows])
    limits = _log_axis(ax, np.concatenate([ratios, allowed, [0.5]]))
    edges = np.arange(len(ratios) + 1) - 0.5
    ax.stairs(allowed, edges, baseline=limits[0] / 2, fill=True, color=COLORS["ok"], alpha=0.16, label="noise band")
    _dots(ax, verdict, ratios.clip(*limits), "{}")
    _along(ax, verdict, "local ÷ floor,\ntapped run")


def _quantization(ax: Axes, verdict: ResultData, _: TensorsByName) -> None:
    if not verdict.losses:
        raise WorkbenchError("This result has no quantization loss. Pass golden=, or a float model to a simulator.")
    at = _loss_positions(verdict)
    for key, style, label in (
        ("sqnr_db", {"color": LOSS, "linewidth": 1.3}, "accumulated"),
        ("local_sqnr_db", {"color": LOSS, "linestyle": "", "marker": "o", "markersize": 4}, "local"),
        ("worst_channel_sqnr_db", {"color": GOLDEN, "linestyle": "", "marker": "_"}, "local, worst channel"),
    ):
        decibels = np.ma.masked_invalid([getattr(loss, key) for loss in verdict.losses])
        ax.plot(at, decibels, label=label, **style)
    _along(ax, verdict, "quantization SQNR, dB\n(higher is better)")


def _top5(ax: Axes, verdict: ResultData, tensors: TensorsByName) -> None:
    table = top5(verdict, tensors)
    if table is None:
        raise WorkbenchError("No output that this result holds is a classifier's scores, of shape [batch, classes].")
    table = least_alike(table)
    ranks = table["rank"].to_numpy()
    scores = np.nan_to_num(numbers(table[["golden_score", "device_score"]].to_numpy()), posinf=0, neginf=0).T
    base = 0 if scores.min() >= 0 else scores.min() - (np.ptp(scores) or 1) / 5  # a better class has a longer bar
    for side, color, shift, tops in ("golden", GOLDEN, -0.2, scores[0]), ("device", DEVICE, 0.2, scores[1]):
        bars = ax.bar(ranks + shift, tops - base, 0.38, base, color=color, label=side)
        ax.bar_label(bars, [str(index) for index in table[f"{side}_class"]], fontsize="small")
    ax.margins(y=0.15)
    ax.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    title = f"{text.short(text.device_label(verdict), 32)}: cosine {table.cosine.iloc[0]:.6f}"
    finish(ax, title, xticks=ranks, xlabel=f"rank and class: {origin(table, tensors)}", ylabel="score")


KINDS: dict[str, Callable[[Axes, ResultData, TensorsByName], None]] = {
    "error": _error,
    "noise": _noise,
    "quantization": _quantization,
    "top5": _top5,
}


def _relative(decibels: Sequence[float]) -> np.ndarray:
    with np.errstate(over="ignore"):
        return 10 ** (-np.array(decibels, float) / 20)


def _loss_positions(verdict: ResultData) -> list[int]:
    position = {row.name: index for index, row in enumerate(verdict.rows)}
    return [position[loss.name] for loss in verdict.losses]


def _log_axis(ax: Axes, values: np.ndarray) -> tuple[float, float]:
    """Set up a logarithmic y axis, and return the heights at which zero and infinity are drawn.

    A log axis has neither value, so they get the ticks at its two ends.
    """
    powers = np.log10(values[(values > 0) & (values < np.inf)]).clip(-99, 99)
    low, high = (np.floor(powers.min()), np.ceil(powers.max())) if powers.size else (-7.0, 0.0)
    stride = max(1, np.ceil((high - low) / 4))
    high = low + stride * max(1, np.ceil((high - low) / stride))
    bottom, top = 10 ** (low - stride), 10 ** (high + stride)
    ticks = {bottom: "0"} | {10**power: f"{10**power:.0e}" for power in np.arange(low, high + 1, stride)}
    ticks |= {tick: f"{tick:g}" for tick in ticks if tick != bottom and 1e-3 <= tick <= 1e4}
    if (values == np.inf).any():
        ticks[top] = "∞"
    ax.set_yscale("log")
    ax.yaxis.set_minor_locator(NullLocator())
    ax.set_yticks(list(ticks), list(ticks.values()))
    ax.set_ylim(bottom / 10 ** (stride / 3), max(ticks) * 10 ** (stride * 0.7))
    return bottom, top


def _dots(ax: Axes, verdict: ResultData, heights: np.ndarray, label: str) -> None:
    """Draw the layers of the tapped run. A layer that is wrong only without taps is right in that run."""
    words = LayerText(verdict)
    statuses = np.array(["ok" if words.fusion(row) else row.status for row in verdict.rows])
    small = 14 if len(statuses) < MANY_LAYERS else 5
    for status, color in COLORS.items():
        if (at := np.flatnonzero((statuses == status) & ~np.isnan(heights))).size:
            size, marker = (small, "o") if status == "ok" else (42, "X" if status == "fault" else "^")
            ax.scatter(at, heights[at], size, color, marker=marker, linewidths=0, zorder=3, label=label.format(status))


def _name(ax: Axes, verdict: ResultData, heights: np.ndarray) -> None:
    """Label the layers of the worst findings, skipping those whose labels would overlap."""
    count, named = len(verdict.rows), list[int]()
    position = {row.name: index for index, row in enumerate(verdict.rows)}
    for finding in verdict.findings:
        members = [position[name] for name in finding.layers if name in position]
        if not (finding.tensor and members) or (named and not finding.fails):
            continue
        index, height = members[0], next((heights[at] for at in members if not np.isnan(heights[at])), np.nan)
        if len(named) < NAMED_FAULTS and all(abs(index - other) > count / 3 for other in named):
            named.append(index)
            ax.annotate(
                text.short(verdict.rows[index].name, 40),
                (index, height),
                (0, 7),
                textcoords="offset points",
                ha=("left", "center", "right")[3 * index // count],
                color=COLORS.get(finding.severity, COLORS["fault"]),
                parse_math=False,
            )


def _along(ax: Axes, verdict: ResultData, ylabel: str) -> None:
    rows = verdict.rows
    if len(rows) <= NAMED_TICKS and all(len(row.name) <= 100 // len(rows) for row in rows):
        ax.set_xticks(range(len(rows)))
        names = [text.printable(row.name).replace("$", r"\$") for row in rows]
        ax.xaxis.set_major_formatter(FuncFormatter(lambda x, _: names[round(x) % len(names)]))
    else:
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    margin = max(0.5, len(rows) / 100)
    title = f"{text.short(verdict.model, 40)} on {text.short(text.device_label(verdict), 50)}"
    title += f", {LayerText(verdict).scope()}" * (verdict.samples > 1)
    finish(ax, title, xlabel=ALONG, ylabel=ylabel, xlim=(-margin, len(rows) - 1 + margin))
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
