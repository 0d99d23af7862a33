"""A fault inside an If, a Loop, a Scan or a local function is pinned to its own layer."""

import numpy as np
import onnx
import pytest

import workbench
from tests import fakes

BODY = "[first] a = Tanh({})  [leaky] b = LeakyRelu <alpha = 0.2> (a)  [last] {} = Add(b, {})"
HEAD = '<ir_version: 10, opset_import: ["": 21, "local": 1]> g (float[4, 16] x) => (float[4, 16] y)'
BRANCH = f"t () => (float[4, 16] r) {{ {BODY.format('x', 'r', 'x')} }}"
OTHER = "e () => (float[4, 16] s) { s = Neg(x) }"
MODELS = {
    "If": f"{HEAD} <bool c = {{1}}> {{ [outer] y = If <then_branch = {BRANCH}, else_branch = {OTHER}> (c) }}",
    "nested If": f"""{HEAD} <bool c = {{0}}, bool d = {{1}}> {{ [outer] y = If <then_branch = {OTHER}, else_branch =
        n () => (float[4, 16] m) {{ [middle] m = If <then_branch = {BRANCH}, else_branch = {OTHER}> (d) }}> (c) }}""",
    "Loop": f"""{HEAD} <int64 n = {{3}}> {{ [outer] y = Loop <body = b (int64 i, bool c, float[4, 16] s) =>
        (bool d, float[4, 16] r) {{ d = Identity(c)  {BODY.format("s", "r", "x")} }}> (n, "", x) }}""",
    "Scan": f"""{HEAD} {{ [outer] y = Scan <num_scan_inputs = 1, body = b (float[16] s) =>
        (float[16] r) {{ {BODY.format("s", "r", "s")} }}> (x) }}""",
    "function": f"""{HEAD} {{ [outer] y = local.block(x) }}
        <domain: "local", opset_import: ["": 21]> block (s) => (r) {{ {BODY.format("s", "r", "s")} }}""",
}
FEED = {"x": np.random.default_rng(0).standard_normal((4, 16), np.float32)}


def nodes_in(nodes):
    for node in nodes:
        yield node
        yield from nodes_in(inner for attribute in node.attribute for inner in attribute.g.node)


def ignoring_alpha(model, feed):
    for node in nodes_in([*model.graph.node, *(node for function in model.functions for node in function.node)]):
        if node.op_type == "LeakyRelu":
            node.ClearField("attribute")
    return fakes.plain(model, feed)


@pytest.mark.parametrize("kind", MODELS)
def test_a_live_device_has_the_inner_layer_named(kind):
    model = onnx.parser.parse_model(MODELS[kind])
    assert not workbench.compare(model, fakes.plain, FEED).findings
    (finding,) = workbench.compare(model, ignoring_alpha, FEED).findings
    assert (finding.layers[0], finding.cause) == ("outer", "attribute") and finding.layers[-1].startswith("leaky")
    assert not any(name.startswith(("first", "last")) for name in finding.layers)


@pytest.mark.parametrize("kind", ["If", "function"])
def test_a_log_has_the_cause_named(kind):
    model = onnx.parser.parse_model(MODELS[kind])
    (finding,) = workbench.compare(model, workbench.record(model, ignoring_alpha, FEED)).findings
    assert finding.cause == "attribute" and "in LeakyRelu 'leaky" in finding.evidence


def test_an_inner_layer_can_be_accepted_exported_and_shown(tmp_path):
    model = onnx.parser.parse_model(MODELS["If"])
    result = workbench.assert_matches(model, ignoring_alpha, FEED, accept=[("leaky", "attribute")])
    assert (result.findings[0].export(tmp_path) / "model.onnx").exists() and "leaky" in result._repr_html_()
