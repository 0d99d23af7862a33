"""Devices that are right, however noisy, are not accused."""

import numpy as np
import pytest

import workbench
from tests import build, fakes
from tests.judge import honest
from tests.judge.verdicts import causes, require, thinned

MODELS = [build.cnn, build.encoder, build.lstm, build.detector]
WINOGRAD = dict.fromkeys(["conv1", "conv2", "conv3"], honest.winograd)
NOISY = {
    "winograd": (build.cnn, WINOGRAD),
    "winograd in float16": (build.cnn, WINOGRAD, honest.half),
    "fast exp": (build.cnn, {"Sigmoid": honest.fast_sigmoid, "Softmax": honest.fast_softmax}),
    "flushed subnormals": (build.encoder, {}, honest.half),
    "float16 accumulators": (build.encoder, {"MatMul": honest.sequential_matmul(np.float16)}, honest.half),
    "truncating TF32": (build.encoder, {"MatMul": honest.truncating_matmul}),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("builder", MODELS)
@pytest.mark.parametrize("device", ["cpu", "openvino"])
def test_a_healthy_runtime_has_no_findings(device, builder, dtype):
    require(device)
    model, feed = builder(dtype=dtype)
    result = workbench.compare(model, device, feed)
    assert not result.findings, result
    assert set(result.layers.status) == {"ok"}


@pytest.mark.parametrize("quantize", [False, True])
def test_qualcomms_simulator_passes(quantize):
    require("qnn")
    model, feed = build.quantized(build.cnn(), weights="QUInt8") if quantize else build.cnn()
    workbench.assert_matches(model, "qnn", feed)


@pytest.mark.parametrize("stride", [1, 3, 100])
@pytest.mark.parametrize("builder", MODELS)
@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
def test_a_narrow_device_passes_on_full_and_partial_logs(precision, builder, stride):
    model, feed = builder()
    workbench.assert_matches(model, thinned(model, fakes.narrow(precision), feed, stride), feed)


@pytest.mark.parametrize("stride", [1, 3])
@pytest.mark.parametrize("kind", NOISY)
def test_honest_but_noisy_kernels_pass(kind, stride):
    builder, *device = NOISY[kind]
    model, feed = builder()
    workbench.assert_matches(model, thinned(model, fakes.with_kernels(*device), feed, stride), feed)


def test_a_long_sequential_sum_is_no_fault():
    net = build.Net()
    model, feed = net.done(net.ReduceSum("sum", net.input("x", abs(net.normal(4, 100_000))), [1]))
    workbench.assert_matches(model, fakes.with_kernels({"sum": lambda x, _: np.cumsum(x, 1)[:, -1:]}), feed)


def test_tf32_everywhere_is_one_finding_about_precision():
    model, feed = build.cnn()
    (finding,) = workbench.compare(model, fakes.narrow_products("tf32"), feed).findings
    assert (finding.severity, finding.cause) == ("imprecise", "precision")
    assert set(finding.layers) == {"conv1", "conv2", "conv3", "conv4", "gemm"}


def test_tf32_in_one_layer_is_pinned_to_it():
    model, feed = build.cnn()
    result = workbench.compare(model, fakes.narrow_products("tf32", only=["conv2"]), feed)
    assert causes(result) == [(("conv2",), "imprecise", "precision")]


def two_products():
    net = build.Net()
    return net.done(net.dense("second", net.dense("first", net.input("x", net.normal(4, 16)), 16, 16), 16, 16))


def test_one_float16_layer_of_two_is_reported_rather_than_taken_for_the_devices_precision():
    model, feed = two_products()
    result = workbench.compare(model, fakes.faulty({"first": honest.half}), feed)
    assert causes(result) == [(("first",), "imprecise", "precision")]


def test_a_blank_first_sample_does_not_settle_the_precision():
    model, feed = two_products()
    assert not workbench.compare(model, fakes.narrow("float16"), [{"x": feed["x"] * 0}, feed]).findings


@pytest.mark.parametrize("units", [1, 2, 4])
@pytest.mark.parametrize("make", [fakes.narrow, fakes.narrow_products])
def test_a_narrow_format_is_recognized_in_a_tiny_tensor(make, units):
    for seed in range(4):
        net = build.Net(seed)
        model, feed = net.done(net.Sigmoid("y", net.dense("product", net.input("x", net.normal(1, 4)), 4, units)))
        workbench.assert_matches(model, make("bfloat16"), feed)


def test_a_narrow_device_may_round_the_mean_that_it_takes_from_pixels():
    net = build.Net()
    pixels = net.input("x", net.rng.integers(256, size=(1, 3, 16, 16)).astype(np.float32))
    model, feed = net.done(net.Sub("centred", pixels, 123.675))
    assert not workbench.compare(model, fakes.narrow("float16"), feed).findings


@pytest.mark.parametrize("clamp", [-1e4, -65504.0])
def test_a_device_may_clamp_a_mask(clamp):
    model, feed = build.encoder(mask=-build.FLT_MAX)
    assert not workbench.compare(model, fakes.faulty({"mask": lambda x: x.clip(clamp)}), feed).findings


def test_a_row_that_is_all_masked_may_lose_its_scores_in_float16():
    net = build.Net()
    mask = net.input("mask", np.triu(np.full((8, 8), -1e4, np.float32), -1))
    scores = net.Add("masked", net.dense("scores", net.input("x", net.normal(8, 16)), 16, 8), mask)
    model, feed = net.done(net.MatMul("context", net.Softmax("softmax", scores), "x"))
    (finding,) = workbench.compare(model, fakes.narrow("float16"), feed, layers=[]).findings
    assert (finding.severity, finding.cause) == ("imprecise", "precision")


def test_an_absolute_error_in_the_last_layer_is_not_called_amplified():
    net = build.Net()
    model, feed = net.done(net.Sigmoid("y", net.input("x", net.normal(64) - 14)))
    exact = fakes.with_kernels({"y": lambda x: (1 / (1 + np.exp(-x.astype(float)))).astype(np.float32)})
    assert not workbench.compare(model, exact, feed).findings


def test_a_float16_sum_that_cancels_is_right_from_terms_that_were_never_rounded():
    net = build.Net(dtype=np.float16)
    wide = net.rng.standard_normal((2, 200_000)) * [[1], [0.003]]
    a, b = wide[0], wide[1] - wide[0]
    model, feed = net.done(net.Add("sum", net.input("a", a.astype("e")), net.input("b", b.astype("e"))))
    result = workbench.compare(model, {"sum": (a + b).astype("e")}, feed)
    assert result.layers.local_ratio.max() <= 2 and causes(result) == [(("sum",), "imprecise", "precision")]


def test_a_float16_gelu_may_be_computed_again_from_its_own_input():
    net = build.Net()
    x = net.input("x", net.normal(4000, scale=2).astype("e").astype("f"))
    gate = net.Add("gate", net.Tanh("tanh", net.Mul("inner", x, 0.85)), 1.0)
    model, feed = net.done(net.Mul("gelu", net.Mul("half", x, 0.5), gate))
    log = dict(workbench.record(model, fakes.narrow("float16"), feed))
    log["gelu"] = fakes.plain(model, feed)["gelu"].astype("e").astype("f")
    assert workbench.compare(model, log, feed, precision="float16").findings == []
    assert not workbench.compare(model, log | {"gelu": log["gelu"] * 1.05}, feed, precision="float16").ok
