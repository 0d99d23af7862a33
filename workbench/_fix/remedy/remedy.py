"""Finds a remedy, and confirms it with a new comparison."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import islice
from numbers import Real
from typing import Any, TypeAlias

from ..._capture.request import Request
from ..._capture.targets import LiveTarget
from ..._core.errors import WorkbenchError, listing
from ..._core.values import Values
from ..._devices.cpu import CpuDevice
from ..._devices.cpu_fallback import SplitDevice
from ..._inputs.dataset import Dataset
from ..._judge.judge import Judge
from ..._model import op_traits
from ..._model.graph import Graph
from ..._model.load import graph_of
from ..._model.taps import tapped_like
from ..._report.advice import advice
from ..._result.comparison import Comparison, Remedy
from .float_search import FloatSearch

Compare: TypeAlias = Callable[[Request], Comparison]

# One fault can hide another, so a remedy is extended until the comparison passes, this many times at most.
ROUNDS = 6
# Layers are chosen on this many samples, and with this margin, because other kernels round differently.
SEARCHED_SAMPLES, MARGIN_DB = 8, 0.3


def for_faults(request: Request, judge: Judge, feed: Values, first: Comparison, compare: Compare) -> Remedy:
    """Return a remedy that keeps faulty layers on the CPU and blocks bad fusions with taps, or raise."""
    if (live := request.target.device) is None:
        raise WorkbenchError(request.target.why_no_device)
    kept: set[str] = set()
    taps: list[str] = []
    result, graph, device = first, request.graph, live
    for _ in range(ROUNDS):
        failing = [finding for finding in result.findings if finding.fails]
        if slip := next((finding for finding in failing if finding.side != "device"), None):
            raise WorkbenchError(f"Moving layers to the CPU would only hide this. {slip.evidence} {advice(slip)}")
        if all(kept.issuperset(finding.layers) for finding in failing):  # none is left, or none that this can fix
            break
        for finding in failing:
            if finding.cause == "fusion" and finding.tap and finding.tap not in taps:
                taps.append(finding.tap)
            else:
                kept.update(finding.layers)
        table = first.layers
        if kept.issuperset(table.name[(table.placement != "cpu") & ~table.op.isin(op_traits.QUANTIZERS)]):
            raise WorkbenchError(
                f"With {listing(sorted(kept), 3)} on the CPU, no layer would be left on the device, so run the whole "
                f"model on the CPU. {failing[0].evidence}"
            )
        graph = _with_outputs(request.graph, judge, feed, taps)
        device = SplitDevice(live.name, live, frozenset(kept)) if kept else live
        result = compare(replace(request, graph=graph, target=LiveTarget(device)))
    if not result.ok:
        raise WorkbenchError(f"No remedy was found: with {listing(sorted(kept))} on the CPU, this remains.\n{result!r}")
    layers = [layer for layer in judge.layers if layer.name in kept]
    names, nodes = tuple(layer.name for layer in layers), [node.name for layer in layers for node in layer.core]
    return Remedy(names, graph.program.complete(), result, device, nodes, tuple(taps))


def for_sqnr(request: Request, judge: Judge, samples: Dataset, target: Any, compare: Compare) -> Remedy:
    """Return a remedy that keeps layers in float so that the outputs reach `target` decibels, or raise."""
    if not isinstance(target, Real) or math.isnan(target):
        raise WorkbenchError(f"sqnr_db= is a number of decibels, not {target!r}.")
    if request.original is None:
        raise WorkbenchError(
            "sqnr_db= needs the float32 model that this one came from. Pass it to compare() as golden=."
        )
    search = FloatSearch(judge, request.original, list(islice(samples, SEARCHED_SAMPLES)))
    device = request.target.device or CpuDevice()
    goal = float(target)
    aim = goal if search.sqnr_db([]) >= goal else goal + MARGIN_DB
    for _ in range(ROUNDS):
        kept = search.fewest(aim, goal)
        graph = graph_of(search.mixer.mixed(kept), request.graph.name)
        result = compare(replace(request, graph=graph, target=LiveTarget(device), reference=None, quantized=None))
        if (reached := _output_sqnr_db(result, request.original)) >= goal:
            layers, nodes = tuple(unit.names[0] for unit in kept), [name for unit in kept for name in unit.names]
            return Remedy(layers, graph.program.complete(), result, device, nodes, sqnr_db=reached)
        aim = search.sqnr_db(kept) + goal - reached + MARGIN_DB  # the other samples are harder
    raise WorkbenchError(f"An output SQNR of {goal:g} dB was not reached over all samples: it stays at {reached:.1f}.")


def _output_sqnr_db(result: Comparison, original: Graph) -> float:
    table = result.quantization
    assert table is not None
    return float(table.sqnr_db[table.tensor.isin(original.outputs)].min())


def _with_outputs(graph: Graph, judge: Judge, feed: Values, taps: Sequence[str]) -> Graph:
    golden = judge.golden(feed) if taps else {}
    program = tapped_like(graph, taps, golden)
    return graph_of(replace(program, label=graph.program.label), graph.name)
