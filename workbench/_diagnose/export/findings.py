"""Judges each place at which a model departs from its PyTorch module, and words the findings."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from onnx import NodeProto

from ..._accuracy.widen import narrowest_float, widened
from ..._capture.sources import DeviceRun
from ..._core import thresholds as t
from ..._core.errors import ignoring_errors, listing
from ..._core.precision import FLOAT32, Precision
from ..._core.status import Severity
from ..._core.values import Values, joined, shape_of
from ..._golden.interpreter import Interpreter
from ..._golden.ort_kernels import widen
from ..._judge.chance import left_to_chance
from ..._judge.checks import TensorCheck
from ..._judge.judge import Judge
from ..._logs.log import DeviceInfo
from ..._model import op_traits
from ..._model.graph import Graph
from ..._model.layers import find_layers
from ..._model.load import graph_of
from ..._model.subgraph import part
from ..._pytorch.module import TorchModule
from ..._pytorch.trace import Operation, Trace, trace
from ..._report.schema import FindingData
from ..causes.search import Diagnosis, find_cause
from .departures import Departure, departures
from .match import Matching, likeness_db

# The causes that an export can have. The others are faults of a kernel's arithmetic.
CAUSES = (
    *("activation", "attribute", "layout", "missing-bias", "padding", "saturation", "scale", "shape"),
    *("transposed-weights", "weights"),
)


@dataclass(frozen=True)
class ExportCheck:
    """The places at which an export is wrong, and the reason for each output that could not be compared."""

    findings: Sequence[FindingData]
    uncompared: Mapping[str, str]


def check_export(graph: Graph, module: TorchModule, sample: int, feed: Values) -> ExportCheck:
    """Find each place at which the float model does not compute what the module does on this sample."""
    if graph.unknown:
        return ExportCheck((), dict.fromkeys(graph.outputs, next(iter(graph.unknown.values()))))
    precision = min(narrowest_float(graph), module.precision, key=lambda found: found.bits)
    cpu, feed = Interpreter(graph if precision is FLOAT32 else widened(graph)), widen(feed)
    outputs = cpu.run(cpu.graph.nodes, feed, graph.outputs)
    traced_now = partial(trace, module, [feed[name] for name in graph.inputs], outputs)
    traced, again = traced_now(), cache(traced_now)
    equal_db = -20 * np.log10(precision.ulp * (t.EQUAL_ULPS if precision is FLOAT32 else t.EQUAL_NARROW_ULPS))
    matching, findings, unjudged = Matching(cpu, feed, traced.operations, equal_db), [], list[str]()
    for found in departures(matching, traced):
        sqnr_db = likeness_db(found.value, found.expected) if shape_of(found.value) == found.expected.shape else None
        if sqnr_db is not None and sqnr_db > equal_db - t.DEPARTURE_MARGIN_DB:
            continue
        if random := _random_nodes(matching, found.tensor):
            findings += [_of_random(random, found, sample, sqnr_db)] if again().repeats(found.operation) else []
        elif not (check := _checked(cpu.graph, found, precision)) or check.score.status == "unchecked":
            unjudged.append(found.tensor)
        elif check.mismatch:
            diagnosis = find_cause(check.mismatch, thorough=True)
            diagnosis = None if diagnosis and diagnosis.shared else diagnosis  # a habit of a device, which this is not
            if not diagnosis or diagnosis.severity == "fault":
                findings.append(_finding(matching, found, check, diagnosis, sample, sqnr_db))
    return ExportCheck(findings, dict(_uncompared(matching, traced, outputs, unjudged)))


def _uncompared(matching: Matching, traced: Trace, outputs: Values, unjudged: list[str]) -> Iterator[tuple[str, str]]:
    """Yield each of the model's `outputs` that was not shown to be the module's, with the reason."""
    cpu, values = matching.cpu, {**outputs, **matching.values}
    random = left_to_chance(cpu, find_layers(cpu.graph), values)
    doubted = {*unjudged, *(name for node in cpu.after(unjudged, cpu.graph.nodes) for name in node.output)}
    for name in outputs:
        if name not in traced.outputs:
            yield name, "the module returns no such tensor"
        elif name in random:
            yield name, "right runs may differ on it, as after random numbers"
        elif name in doubted or not likeness_db(values[name], traced.outputs[name][1]) >= matching.equal_db:
            yield name, "the two differ at a place that cannot be judged"


def _random_nodes(matching: Matching, tensor: str) -> list[NodeProto]:
    """Return the random nodes between a tensor and the matched ones before it."""
    graph, needed, found = matching.cpu.graph, {tensor}, []
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.output):
            needed.update(name for name in graph.reads[node.name] if name not in matching.matched)
            found += [node] if graph.is_random(node) else []
    return found[::-1]


def _of_random(nodes: Sequence[NodeProto], found: Departure, sample: int, sqnr_db: float | None) -> FindingData:
    text = (
        f"{nodes[0].op_type} {nodes[0].name!r} draws random numbers, as in training, and the module in evaluation mode "
        f"draws none up to {_described([found.operation])}."
    )
    names = tuple(node.name for node in nodes)
    return FindingData(names, "fault", "unknown", text, sample, side="model", sqnr_db=sqnr_db)


def _checked(graph: Graph, found: Departure, precision: Precision) -> TensorCheck | None:
    """Judge the module's value as if a device had given it for these nodes."""
    cut = graph_of(part(graph, found.inputs, {found.tensor: found.value}, "cut at a difference"))
    judge = Judge(Interpreter(cut), find_layers(cut), False, precision.name)
    run = DeviceRun({found.tensor: found.expected}, DeviceInfo("PyTorch"))
    return judge.judge(0, judge.golden(found.inputs), run, None).checks.get(found.tensor)


def _finding(
    matching: Matching,
    found: Departure,
    check: TensorCheck,
    diagnosis: Diagnosis | None,
    sample: int,
    sqnr_db: float | None,
) -> FindingData:
    severity: Severity = "fault" if diagnosis or check.score.status == "fault" else "imprecise"
    diagnosis = diagnosis if diagnosis and diagnosis.cause in CAUSES else None
    nodes, steps = _main_first(found.nodes, diagnosis.clause if diagnosis else ""), found.operations
    if lacking := _lacking(matching, found):
        before, steps, diagnosis = matching.cpu.graph.producer.get(lacking[0]), lacking[1:], None
        text = f"The model lacks {_described(steps)}, which comes before {nodes[0].op_type} {nodes[0].name!r}."
        nodes = [before, *nodes] if before else nodes
    else:
        size = "" if sqnr_db is None else f": on the same inputs, the SQNR is {sqnr_db:.1f} dB"
        text = f"{nodes[0].op_type} {nodes[0].name!r} is not what {_described(steps)} computes{size}."
        text += f" The module differs from the node in this way: {diagnosis.clause}." if diagnosis else ""
        if nodes[0].op_type == "BatchNormalization" and any(nodes[0].output[1:]):
            text += " It was exported in training mode, and uses the statistics of each batch."
    names, cause = tuple(node.name for node in nodes), diagnosis.cause if diagnosis else "unknown"
    return FindingData(names, severity, cause, text, sample, side="model", sqnr_db=sqnr_db, module=steps[0].module)


def _main_first(nodes: Sequence[NodeProto], clause: str) -> list[NodeProto]:
    """Return the node that the cause names, or else all: products first, and last those that only move values."""
    named = [node for node in nodes if f"{node.op_type} {node.name!r}" in clause]
    return named or sorted(
        nodes, key=lambda n: (n.op_type not in op_traits.COMPUTE_BOUND, n.op_type in op_traits.MOVEMENT)
    )


def _lacking(matching: Matching, found: Departure) -> tuple[str, Operation] | None:
    """Return an input of the nodes and a later step of the module, if they are right on that step's result."""
    for operation in (step for step in found.operations if step is not found.operation):
        for name, value in found.inputs.items():
            if name in matching.matched and joined(value).size == operation.value.size:
                given = found.inputs | {name: operation.value.reshape(shape_of(value)).astype(joined(value).dtype)}
                with ignoring_errors("The nodes do not take this value of the module"):
                    mended = matching.cpu.run(found.nodes, given, [found.tensor])[found.tensor]
                    if likeness_db(mended, found.expected) >= matching.equal_db:
                        return name, operation
    return None


def _described(operations: Sequence[Operation]) -> str:
    """Return the words for the first of the module's steps, and for the other submodules among them."""
    first = operations[0]
    others = [name for name in dict.fromkeys(op.module for op in operations) if name not in (first.module, "")]
    where = f"module {first.module!r} ({first.kind})" if first.module else f"{first.kind}.forward"
    step = "" if first.function in ("input", "output") else f"{first.function}() in "
    return f"{step}{where}" + (f" with {listing(others, 3)}" if others else "")
