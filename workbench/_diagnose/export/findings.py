"""Judges each place at which a model departs from what it was made from, and words the findings."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from onnx import NodeProto

from ..._accuracy.widen import narrowest_float, widened
from ..._core import thresholds as t
from ..._core.errors import ignoring_errors
from ..._core.precision import FLOAT16, FLOAT32, Precision
from ..._core.status import Severity
from ..._core.values import Values, joined, shape_of
from ..._golden.interpreter import Interpreter
from ..._golden.ort_kernels import widen
from ..._judge.chance import left_to_chance
from ..._judge.checks import TensorCheck
from ..._lineage.ancestor import Ancestor, Operation, Trace
from ..._lineage.link import Link
from ..._lineage.model import is_glue, shown
from ..._lineage.narrowness import Narrowness
from ..._lineage.outputs import likeness_db
from ..._model import op_traits
from ..._model.graph import Graph
from ..._model.layers import find_layers
from ..._report.schema import FindingData
from ..causes.search import find_cause
from .departures import Departure, departures
from .index import in_shape
from .match import Matching
from .part import JudgedPart

# The causes that an export can have. The others are faults of a kernel's arithmetic.
CAUSES = (
    *("activation", "attribute", "layout", "missing-bias", "operands", "padding", "saturation", "scale"),
    *("shape", "transposed-weights", "weights"),
)
NO_SUCH_OUTPUT = "it returns no such tensor"


@dataclass(frozen=True)
class ExportCheck:
    """The places at which an export is wrong, and the reason for each output that could not be compared."""

    findings: Sequence[FindingData]
    uncompared: Mapping[str, str]


@dataclass(frozen=True)
class Why:
    """The cause of a difference, and its sentence. `own_clause` may name the model's node that has it."""

    severity: Severity
    cause: str = "unknown"
    sentence: str = ""
    own_clause: str = ""


def check_export(link: Link, sample: int, feed: Values) -> ExportCheck:
    """Find each place at which the model does not compute what its ancestor does on this sample."""
    graph, ancestor = link.cpu.graph, link.ancestor
    if unknown := graph.unknown or (ancestor.graph and ancestor.graph.unknown):
        return ExportCheck((), dict.fromkeys(graph.outputs, next(iter(unknown.values()))))
    precision, is_narrow = _precision(graph, ancestor), narrowest_float(graph) is not FLOAT32
    cpu, own = (Interpreter(widened(graph)), widen(feed)) if is_narrow else (link.cpu, feed)
    traced, again = link.trace(feed), cache(lambda: link.trace(feed))
    equal_db = -20 * np.log10(precision.ulp * (t.EQUAL_ULPS if precision is FLOAT32 else t.EQUAL_NARROW_ULPS))
    matching, findings, unjudged = Matching(cpu, own, traced.operations, equal_db, link.moves_axes), [], list[str]()

    def with_outputs() -> Trace:
        return link.with_own_outputs(traced, matching.outputs)

    for found in departures(matching, with_outputs):
        sqnr_db = likeness_db(found.value, found.expected) if shape_of(found.value) == found.expected.shape else None
        if sqnr_db is not None and sqnr_db > equal_db - t.DEPARTURE_MARGIN_DB:
            continue
        if random := _random_nodes(matching, found.tensor):
            findings += (
                [_of_random(ancestor, random, found, sample, sqnr_db)] if again().repeats(found.operation) else []
            )
            continue
        check = JudgedPart.of_model(cpu.graph, found).checked(precision)
        theirs = JudgedPart.of_original(ancestor.graph, traced, found) if ancestor.graph else None
        is_out_of_range = precision is FLOAT16 and theirs and not theirs.fits_float16  # which is the format's loss
        if not check or check.score.status == "unchecked" or (check.mismatch and is_out_of_range):
            unjudged.append(found.tensor)
        elif check.mismatch and (why := _why(ancestor, check, theirs, precision)):
            findings.append(_finding(ancestor, matching, found, why, sample, sqnr_db))
    return ExportCheck(findings, dict(_uncompared(matching, with_outputs(), unjudged)))


def _why(ancestor: Ancestor, check: TensorCheck, theirs: JudgedPart | None, precision: Precision) -> Why | None:
    """Return the cause of a difference, or None if it is a choice of design, such as a narrower float format.

    The mistakes are made in the original's nodes, if it has any, and then in the model's.
    """
    assert check.mismatch
    with ignoring_errors("The original's nodes do not run alone, so no cause is searched for in them"):
        mismatch = (other := theirs and theirs.checked(precision)) and other.mismatch
        if mismatch and (found := find_cause(mismatch, thorough=True)) and found.cause in CAUSES:
            return Why("fault", found.cause, f" It differs from the original in this way: {found.clause}.")
    found = find_cause(check.mismatch, thorough=True)
    found = None if found and found.shared else found  # only a device has such a cause
    if found and found.severity != "fault":
        return None
    if found and found.cause in CAUSES:
        sentence = f" The {ancestor.noun} differs from the node in this way: {found.clause}."
        return Why("fault", found.cause, sentence, found.clause)
    return Why("fault" if found or check.score.status == "fault" else "imprecise")


def _precision(graph: Graph, ancestor: Ancestor) -> Precision:
    """Return the coarsest format of both sides. Weights that both round alike make no difference."""
    was_rounded = Narrowness.of(graph).halves and not (ancestor.graph and Narrowness.of(ancestor.graph).halves)
    formats = narrowest_float(graph), ancestor.precision, FLOAT16 if was_rounded else FLOAT32
    return min(formats, key=lambda found: found.bits)


def _uncompared(matching: Matching, traced: Trace, unjudged: list[str]) -> Iterator[tuple[str, str]]:
    """Yield each of the model's outputs that was not shown to be the ancestor's, with the reason."""
    cpu, outputs = matching.cpu, matching.outputs
    values = {**outputs, **matching.values}
    random = left_to_chance(cpu, find_layers(cpu.graph), values)
    doubted = {*unjudged, *(name for node in cpu.after(unjudged, cpu.graph.nodes) for name in node.output)}
    for name in outputs:
        if name not in traced.outputs:
            yield name, NO_SUCH_OUTPUT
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


def _of_random(
    ancestor: Ancestor, nodes: Sequence[NodeProto], found: Departure, sample: int, sqnr_db: float | None
) -> FindingData:
    text = (
        f"{nodes[0].op_type} {nodes[0].name!r} draws random numbers, as in training, and the {ancestor.noun} "
        f"draws none up to {ancestor.describe([found.operation])}."
    )
    names = tuple(node.name for node in nodes)
    return FindingData(names, "fault", "unknown", text, sample, side="model", sqnr_db=sqnr_db)


def _finding(
    ancestor: Ancestor, matching: Matching, found: Departure, why: Why, sample: int, sqnr_db: float | None
) -> FindingData:
    nodes, steps = _main_first(found.nodes, why.own_clause), found.operations
    if ancestor.graph:  # its steps are nodes too
        steps = tuple(sorted(steps, key=lambda step: _rank(step.function)))
    graph = matching.cpu.graph
    op, name = shown(graph, nodes[0])
    if lacking := _lacking(matching, found):
        before, steps, why = graph.producer.get(lacking[0]), lacking[1:], Why(why.severity)
        text = f"The model lacks {ancestor.describe(steps)}, which comes before {op} {name!r}."
        nodes = [before, *nodes] if before else nodes
    else:
        size = "" if sqnr_db is None else f": on the same inputs, the SQNR is {sqnr_db:.1f} dB"
        said = f"is not what {ancestor.describe(steps)} computes"
        if any(matching.matched.get(read) is found.operation for read in found.inputs):
            said = f"changes the result of {ancestor.describe(steps)}, which the {ancestor.noun} passes on as it is"
        text = f"{op} {name!r} {said}{size}.{why.sentence}"
        if op == "BatchNormalization" and any(nodes[0].output[1:]):
            text += " It was exported in training mode, and uses the statistics of each batch."
    names = tuple(dict.fromkeys(shown(graph, node)[1] for node in nodes))
    module = steps[0].module
    return FindingData(names, why.severity, why.cause, text, sample, side="model", sqnr_db=sqnr_db, module=module)


def _main_first(nodes: Sequence[NodeProto], clause: str) -> list[NodeProto]:
    """Return the node that the cause names, or else all: products first, and last those that only move values."""
    named = [node for node in nodes if f"{node.op_type} {node.name!r}" in clause]
    return named or sorted(nodes, key=lambda node: (is_glue(node), _rank(node.op_type)))


def _rank(op: str) -> tuple[bool, bool]:
    return op not in op_traits.COMPUTE_BOUND, op in op_traits.MOVEMENT


def _lacking(matching: Matching, found: Departure) -> tuple[str, Operation] | None:
    """Return an input of the nodes and a later step of the ancestor, if they are right on that step's result."""
    for operation in (step for step in found.operations if step is not found.operation):
        for name, value in found.inputs.items():
            if name in matching.matched and joined(value).size == operation.value.size:
                x, shape = operation.value, shape_of(value)
                x = in_shape(x, shape)[0] if matching.is_moved(name) else x.reshape(shape)
                given = found.inputs | {name: x.astype(joined(value).dtype)}
                with ignoring_errors("The nodes do not take this value of the ancestor"):
                    mended = matching.cpu.run(found.nodes, given, [found.tensor])[found.tensor]
                    if likeness_db(mended, found.expected) >= matching.equal_db:
                        return name, operation
    return None
