"""Finds the faulty layer inside an If, a Loop, a Scan or a local function, by comparing its body as a model."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice

from .._capture.request import Request
from .._capture.targets import LogTarget, Target
from .._core.errors import ignoring_errors
from .._core.values import Values
from .._golden.interpreter import Interpreter
from .._inputs.dataset import Dataset
from .._judge.checks import Mismatch
from .._logs.log import Log, Sample
from .._model.bodies import body_feeds, body_model
from .._model.load import load_graph
from .._report.schema import FindingData, ResultData
from .._result.comparison import Comparison
from .._stats.run_stats import RunStats

# The bodies of this many layers are compared on their own, a loop's on this many iterations.
OPENED_BODIES, LOOP_ITERATIONS = 3, 16

Compare = Callable[[Request], Comparison]


def with_inner_layers(verdict: ResultData, request: Request, stats: RunStats, compare: Compare) -> ResultData:
    """Return the verdict, with the findings on layers that have a body narrowed down to the layers in it."""
    findings, opened = list[FindingData](), 0
    has_bodies = not request.reference and not request.graph.program.tflite
    for finding in verdict.findings:
        mismatch, inner = stats.mismatch_of(finding), []
        is_open = finding.fails and finding.side == "device" and finding.cause not in ("flaky", "state", "fusion")
        nodes = mismatch.replay.region.nodes if mismatch and is_open and has_bodies else ()
        if mismatch and len(nodes) == 1 and not request.graph.is_plain(nodes[0]) and opened < OPENED_BODIES:
            opened += 1
            with ignoring_errors("A body cannot be compared on its own, so its layer is accused as a whole"):
                inner = _inner_findings(mismatch, request, stats, compare)
        findings += [_nested(finding, found, nodes[0].op_type) for found in inner] or [finding]
    return replace(verdict, findings=tuple(findings))


def _inner_findings(mismatch: Mismatch, request: Request, stats: RunStats, compare: Compare) -> list[FindingData]:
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

    def targets() -> Iterator[Target]:
        if request.target.device:
            yield request.target
        if node.op_type not in ("Loop", "Scan"):  # the logged output is the body's own
            logged = {outputs[[name for name in node.output if name].index(mismatch.name)]: mismatch.actual}
            yield LogTarget(Log([Sample(feeds[0], logged)], replace(stats.origin, placement={}, notes=())))

    for target in targets() if feeds else ():
        found = [f for f in compare(Request(graph, target, Dataset(graph, feeds, None))).findings if f.fails]
        if found and (target.device or found[0].cause != "unknown"):
            return list(found)
    return []


def _nested(outer: FindingData, inner: FindingData, op: str) -> FindingData:
    text = f"Inside {op} {outer.layers[0]!r}: {inner.evidence}"
    cause = inner.cause if inner.side == "device" or inner.cause == "weights" else outer.cause
    side = inner.side if cause == inner.cause else outer.side
    return replace(outer, layers=(*outer.layers, *inner.layers), cause=cause, evidence=text, side=side)
