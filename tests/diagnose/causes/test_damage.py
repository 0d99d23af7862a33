"""Damage of no known kind never breaks the search, and gets no cause. Nearby damage of a known kind does."""

import numpy as np
import pytest

import workbench
from tests import build, fakes
from tests.diagnose.fusing import deep
from tests.model.models import FORMS, parse

MODELS = {
    **{name: FORMS[name] for name in ("qdq", "qoperator", "loop", "function", "scalar", "bfloat16", "int4", "bool")},
    "einsum": parse('g (float[3, 4] x) => (float[3] y) { y = Einsum<equation = "ij->i">(x) }'),
    "few-values": parse("g (float[5] x) => (float[5] y) { y = Neg(x) }"),
    "contrib": parse(
        """g (float[2, 4] x) => (float[2, 4] y) <float[4] b = {1, 2, 3, 4}> {
            a = Neg(x)  y = com.microsoft.BiasGelu(a, b) }"""
    ),
    "namesake": parse(
        """g (float[4, 9] x) => (float[4, 9] y) { y = local.Conv(x) }
            <domain: "local", opset_import: ["" : 21]> Conv (p) => (q) { q = Tanh(p) }"""
    ),
    "quantized-dot": parse(
        """g (uint8[2] x) => (uint8 y) <uint8[2] w = {9, 7}, uint8 z = {3}, float s = {0.1}> {
            y = QLinearMatMul(x, s, z, w, s, z, s, z) }"""
    ),
    "old-scan": parse(
        """g (float[1, 2] x, float[1, 3, 2] rows) => (float[1, 2] y) {
            y = Scan<num_scan_inputs = 1, body = body (float[2] v, float[2] r) => (float[2] u) {
                u = Add(v, r) }>("", x, rows) }""",
        ir=4,
        opsets='"" : 8',
    ),
}


def damages(x, rng):
    yield from (np.zeros_like(x), np.stack([x, x]), *([x[:0], x[..., :0]] if x.ndim else []))
    for size in (1e37, 1e37, 1e37, 3) if "float" in x.dtype.name else (100,):
        yield np.asarray(x.astype(np.float64) + size * rng.standard_normal(x.shape)).astype(x.dtype)


def causes(model, log, feed):
    return [finding.cause for finding in workbench.compare(model, log, feed).findings]


@pytest.mark.filterwarnings("ignore:invalid value encountered in cast")
@pytest.mark.parametrize("name", MODELS)
def test_random_damage_gets_no_cause(name):
    log, rng = workbench.record(MODELS[name], "cpu"), np.random.default_rng(1)
    named = set()
    for tensor in list(log)[:3]:
        for wrong in damages(log[tensor], rng):
            found = workbench.compare(MODELS[name], {**log, tensor: wrong}, dict(log.samples[0].inputs)).findings
            named |= {finding.cause for finding in found if finding.tensor == tensor}
    assert named == {"unknown", "shape"}


def test_zeros_of_both_signs_are_a_blank_output():
    model, feed = build.cnn()
    (finding,) = workbench.compare(model, fakes.faulty({"gemm": lambda x: x * 0}), feed).findings
    assert (finding.cause, "untouched" in finding.evidence) == ("unknown", True)


def test_operands_that_would_kill_the_cpus_kernel_leave_the_layer_unchecked():
    model = parse("g (int32[2] x) => (int32[2] y) <int32 m = {-1}> { [neg] a = Neg(x)  [mod] y = Mod(a, m) }")
    log = {"a": np.int32([-(2**31), -1]), "y": np.int32([0, 0])}
    assert list(workbench.compare(model, log, {"x": np.int32([1, 1])}).layers.status) == ["fault", "unchecked"]


def test_padding_may_be_shifted_otherwise_on_each_axis():
    (model, feed), (shifted, _) = build.cnn(), build.cnn()
    next(a for a in shifted.graph.node[0].attribute if a.name == "pads").ints[:] = [2, 0, 0, 2]
    assert causes(model, dict(workbench.record(shifted, "cpu", feed)), feed) == ["padding"]


def test_int8_codes_in_a_uint8_tensor_are_another_zero_point():
    log = workbench.record(FORMS["qdq"], "cpu")
    assert causes(FORMS["qdq"], {"xq": log["xq"], "aq": log["aq"] ^ 128}, dict(log.samples[0].inputs)) == ["zero-point"]


def test_a_clamp_is_found_inside_merged_layers():
    model, feed = build.cnn()
    log = workbench.record(model, fakes.faulty({"conv2": lambda x: np.minimum(x, 1.7)}), feed)
    (finding,) = workbench.compare(model, {name: log[name] for name in ("relu1", "conv3")}, feed).findings
    assert (finding.cause, "above at 1.7 in Conv 'conv2'" in finding.evidence) == ("saturation", True)


def test_a_long_merged_region_is_searched_from_its_end():
    model, feed = deep(22)
    log = workbench.record(model, fakes.faulty({"dense20": lambda x: np.maximum(x, 0)}), feed, layers=[])
    assert causes(model, dict(log), feed) == ["activation"]


def test_an_integer_convolution_may_pad_with_zero_for_its_zero_point():
    def convolution(body):
        text = f"g (uint8[1, 2, 6, 6] x) => (int32[1, 3, 6, 6] y) <uint8 z = {{99}}> {{ {body} }}"
        return parse(text, w=np.arange(54, dtype=np.uint8).reshape(3, 2, 3, 3), p=np.int64([0, 0, 1, 1] * 2))

    log = workbench.record(convolution("a = Pad(x, p)  y = ConvInteger(a, w, z)"), "cpu")
    model = convolution("y = ConvInteger<pads = [1, 1, 1, 1]>(x, w, z)")
    assert causes(model, {"y": log["y"]}, dict(log.samples[0].inputs)) == ["padding"]
