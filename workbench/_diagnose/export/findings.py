"""Judges each place at which a model departs from its PyTorch module, and words the findings."""

from collections.abc import Iterator, Sequence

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
from ..._judge.checks import TensorCheck
from ..._judge.judge import Judge
from ..._logs.log import DeviceInfo
from ..._model import op_traits
from ..._model.graph import Graph
from ..._model.layers import find_layers
from ..._model.load import graph_of
from ..._model.subgraph import part
from ..._pytorch.module import TorchModule
from ..._pytorch.trace import Operation, trace
from ..._report.schema import FindingData
from ..causes.search import Diagnosis, find_cause
from .departures import Departure, departures
from .match import Matching, likeness_db

# The causes that an export can have. The others are faults of a kernel's arithmetic.
CAUSES = (
    *("activation", "attribute", "layout", "missing-bias", "padding", "saturation", "scale", "shape"),
    *("transposed-weights", "weights"),
)


def export_findings(graph: Graph, module: TorchModule, sample: int, feed: Values) -> Iterator[FindingData]:
    """Yield a finding for each place at which the float model does not compute what the module does on this sample."""
    precision = min(narrowest_float(graph), module.precision, key=lambda found: found.bits)
    cpu, feed = Interpreter(graph if precision is FLOAT32 else widened(graph)), widen(feed)
    outputs = cpu.run(cpu.graph.nodes, feed, graph.outputs)
    traced = trace(
        module, [feed[name] for name in graph.inputs], {n: outputs[n] for n in graph.outputs if n in outputs}
    )
    equal_db = -20 * np.log10(precision.ulp * (t.EQUAL_ULPS if precision is FLOAT32 else t.EQUAL_NARROW_ULPS))
    matching = Matching(cpu, feed, traced.operations, equal_db)
    for found in departures(matching, traced):
        sqnr_db = likeness_db(found.value, found.expected) if shape_of(found.value) == found.expected.shape else None
        if sqnr_db is not None and sqnr_db > equal_db - t.DEPARTURE_MARGIN_DB:
            continue
        if (check := _checked(cpu.graph, found, precision)) and check.mismatch:
            diagnosis = find_cause(check.mismatch, thorough=True)
            diagnosis = None if diagnosis and diagnosis.shared else diagnosis  # a habit of a device, which this is not
            if not diagnosis or diagnosis.severity == "fault":
                yield _finding(matching, found, check, diagnosis, sample, sqnr_db)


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
