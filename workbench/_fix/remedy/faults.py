"""Finds a remedy for a device's faults, and confirms it with a new comparison."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import TypeAlias

from ..._accuracy.norms import norm_groups
from ..._capture.case import Case
from ..._core.errors import WorkbenchError, listing
from ..._core.profile import DeviceProfile
from ..._core.values import Values
from ..._devices.base import Device
from ..._devices.cpu_fallback import SplitDevice
from ..._judge.judge import Judge
from ..._model import op_traits
from ..._model.graph import Graph
from ..._model.load import graph_of
from ..._model.taps import tapped_like
from ..._report.advice import advice
from ..._result.comparison import Comparison
from ..._result.remedy import Remedy
from .arithmetic import arithmetic_share

Compare: TypeAlias = Callable[[Case], Comparison]

# One fault can hide another, so a remedy is extended until the comparison passes, this many times at most.
ROUNDS = 6


def for_faults(case: Case, profile: DeviceProfile, feed: Values, first: Comparison, compare: Compare) -> Remedy:
    """Return a remedy that keeps faulty layers on the CPU and blocks bad fusions with taps, or raise.

    If the device's rounding alone ruins the outputs, the layers that round most are kept on the CPU too.
    """
    live, judge = case.source, Judge(case.cpu, case.layers, case.strict, case.precision)
    assert isinstance(live, Device)
    kept: set[str] = set()
    taps: list[str] = []
    result, graph, device = first, case.graph, live
    for _ in range(ROUNDS):
        failing = [finding for finding in result.findings if finding.fails]
        if slip := next((finding for finding in failing if finding.side != "device"), None):
            raise WorkbenchError(f"Moving layers to the CPU would only hide this. {slip.evidence} {advice(slip)}")
        rounding = [] if failing or result.usable is not False else _rounding_most(result, kept)
        if result.partial or (not rounding and all(kept.issuperset(finding.layers) for finding in failing)):
            break
        kept.update(_with_norms(case.graph, rounding))
        for finding in failing:
            if finding.cause == "fusion" and finding.tap and finding.tap not in taps:
                taps.append(finding.tap)
            else:
                kept.update(_with_norms(case.graph, finding.layers) if finding.cause == "overflow" else finding.layers)
        table = first.layers
        if kept.issuperset(table.name[(table.placement != "cpu") & ~table.op.isin(op_traits.QUANTIZERS)]):
            raise WorkbenchError(
                f"With {listing(sorted(kept), 3)} on the CPU, no layer would be left on the device, so run the whole "
                f"model on the CPU. {failing[0].evidence if failing else ''}".rstrip()
            )
        graph = _with_outputs(case.graph, judge, feed, taps)
        device = SplitDevice(live.name, live, frozenset(kept), profile) if kept else live
        result = compare(replace(case, graph=graph, source=device))
    if not result.partial and (not result.ok or (result.usable is False and _rounding_most(result, set()))):
        raise WorkbenchError(f"No remedy was found: with {listing(sorted(kept))} on the CPU, this remains.\n{result!r}")
    layers = [layer for layer in judge.layers if layer.name in kept]
    names, nodes = tuple(layer.name for layer in layers), [node.name for layer in layers for node in layer.core]
    given = (case.quantized and case.original) or case.graph
    return Remedy(
        layers=names,
        model=graph.program.as_given(),
        comparison=result,
        device=device,
        nodes=nodes,
        taps=tuple(taps),
        on_cpu=names,
        partial=result.partial,
        layer_share=len(layers) / len(judge.layers),
        arithmetic_share=arithmetic_share(judge.cpu, feed, nodes),
        tensors=tuple(name for layer in layers for name in layer.core[-1].output if name),
        float_model=None if given.unnamed.isdisjoint(nodes) else given.program.complete(),
        _graph=given,
        _unnamed=given.unnamed,
    )


def _rounding_most(result: Comparison, kept: Collection[str]) -> list[str]:
    """Return the layers on the device with the largest local errors: as many as are `kept` already, and one more.

    There are none if the model is as bad on the CPU, or if the user accepts a fault that may be the cause.
    """
    accuracy, table = result.accuracy, result.layers
    is_device_worse = accuracy.quantization_sqnr_db.isna() | (accuracy.device_sqnr_db < accuracy.quantization_sqnr_db)
    if not is_device_worse.any() or any(finding.accepted for finding in result.findings):
        return []
    inexact = table[(table.local_sqnr_db < math.inf) & ~table.name.isin(kept)]
    return list(inexact.nsmallest(len(kept) + 1, "local_sqnr_db").name)


def _with_norms(graph: Graph, layers: Collection[str]) -> set[str]:
    """Return the layers, with the others of each normalization that one of them belongs to."""
    groups = ({node.name for node in group} for group in norm_groups(graph))
    return set(layers).union(*(group for group in groups if not group.isdisjoint(layers)))


def _with_outputs(graph: Graph, judge: Judge, feed: Values, taps: Sequence[str]) -> Graph:
    golden = judge.golden(feed) if taps else {}
    program = tapped_like(graph, taps, golden)
    return graph_of(replace(program, label=graph.program.label), graph.name)
