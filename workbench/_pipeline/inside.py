"""Finds the faulty layer inside an If, a Loop, a Scan or a local function, by comparing its body as a model."""

from dataclasses import replace
from itertools import islice

from .._capture.case import Case
from .._core.errors import ignoring_errors
from .._core.values import Values
from .._devices.base import Device
from .._golden.interpreter import Interpreter
from .._inputs.dataset import Dataset
from .._judge.checks import Mismatch
from .._logs.log import Log, Sample
from .._model.bodies import body_feeds, body_model
from .._model.load import load_graph
from .._report.schema import FindingData
from .investigation import Investigation

# The bodies of this many layers are compared on their own, a loop's on this many iterations.
OPENED_BODIES, LOOP_ITERATIONS = 3, 16


def faults_with_a_body(found: Investigation) -> dict[FindingData, Mismatch]:
    """Return the device's lasting faults in layers that have a body, with their tensors."""
    assert found.verdict
    faults: dict[FindingData, Mismatch] = {}
    for finding in found.verdict.findings:
        is_open = finding.fails and finding.side == "device" and finding.cause not in ("flaky", "state", "fusion")
        if is_open and (mismatch := found.stats.mismatch_of(finding)):
            region, is_plain = mismatch.replay.region, found.case.graph.is_plain
            faults |= {finding: mismatch} if len(region.layers) == 1 and not all(map(is_plain, region.nodes)) else {}
    return faults


def with_inner_layers(found: Investigation) -> Investigation:
    """Narrow the findings on layers that have a body down to the layers in it."""
    assert found.verdict
    inner = {}
    for finding, mismatch in islice(faults_with_a_body(found).items(), OPENED_BODIES):
        with ignoring_errors("A body cannot be compared on its own, so its layer is accused as a whole"):
            nodes = mismatch.replay.region.nodes
            within = _inner_findings(found, mismatch) if len(nodes) == 1 else []
            inner[finding] = [_nested(finding, one, nodes[0].op_type) for one in within]
    findings = tuple(one for finding in found.verdict.findings for one in inner.get(finding) or [finding])
    return replace(found, verdict=replace(found.verdict, findings=findings))


def _inner_findings(found: Investigation, mismatch: Mismatch) -> list[FindingData]:
    replay = mismatch.replay
    (node,), outer = replay.region.nodes, replay.cpu.graph
    values = {n: replay.inputs[n] if n in replay.inputs else replay.cpu.constant(n) for n in outer.reads[node.name]}
    model = body_model(outer, node, values)
    graph, outputs = load_graph(model), [info.name for info in model.graph.output]
    cpu = Interpreter(graph)

    def run(feed: Values) -> list:
        known = {**feed, **cpu.run(graph.nodes, feed, outputs)}
        return [known[name] if name in known else cpu.constant(name) for name in outputs]

    steps = islice(body_feeds(outer, node, values, run), LOOP_ITERATIONS)
    feeds = [{name: feed[name] for name in graph.inputs} for feed in steps]

    given, opened = found.case, found.runner.opened
    sources: list[Device | Log] = [given.source] if found.runner.can_probe else []
    if node.op_type not in ("Loop", "Scan"):  # the logged output is the body's own
        logged = {outputs[[name for name in node.output if name].index(mismatch.name)]: mismatch.actual}
        sources += [Log([Sample(feed, logged)], replace(found.stats.origin, placement={})) for feed in feeds[:1]]
    for source in sources if feeds else ():
        case = Case(graph, source, Dataset(graph, feeds, None), given.reference, precision=given.precision)
        case = replace(case, strict=given.strict, max_probes=given.max_probes, memory=given.memory)
        result = found.compare(case, opened.session, opened.reference_session)
        faults = [finding for finding in result.findings if finding.fails and finding.cause != "unsupported"]
        if faults and (isinstance(source, Device) or faults[0].cause != "unknown"):
            return list(faults)
    return []


def _nested(outer: FindingData, inner: FindingData, op: str) -> FindingData:
    text = f"Inside {op} {outer.layers[0]!r}: {inner.evidence}"
    cause = inner.cause if inner.side == "device" or inner.cause == "weights" else outer.cause
    side = inner.side if cause == inner.cause else outer.side
    return replace(outer, layers=(*outer.layers, *inner.layers), cause=cause, evidence=text, side=side)
