"""Causes that need a model of their own, and what the evidence says."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import workbench
from tests import build, fakes
from tests.judge.verdicts import causes

RNG = np.random.default_rng(0)


def one_layer(op, x, *constants, **attributes):
    net = build.Net()
    return net.done(getattr(net, op)("y", net.input("x", x), *constants, **attributes))


def finding_for(built, output):
    (finding,) = workbench.compare(built[0], {"y": output}, built[1]).findings
    return finding


def test_integers_that_go_through_float32_or_32_bits():
    x = RNG.integers(2**28, 2**30, 40)
    quotient = finding_for(one_layer("Div", x, np.int64(7)), (x.astype("f") / np.float32(7)).astype(np.int64))
    product = finding_for(one_layer("Mul", x, np.int64(64)), (x * 64).astype(np.int32).astype(np.int64))
    assert [(found.cause, found.severity) for found in (quotient, product)] == [("precision", "fault")] * 2
    assert "through float32" in quotient.evidence
    assert "through 32 bits" in product.evidence


def test_an_integer_that_wraps_or_saturates():
    x = RNG.integers(-100, 100, 40, np.int32)
    assert finding_for(one_layer("Mul", x, np.int32(1000)), (x * 1000).astype("i2").astype("i4")).cause == "overflow"
    assert finding_for(one_layer("Add", x.astype("i1"), np.int8(90)), (x + 90).clip(max=127)).cause == "saturation"


def test_pair_sums_that_saturate_at_16_bits():
    x, weights = RNG.integers(256, size=(6, 32), dtype=np.uint8), RNG.integers(-127, 128, (32, 8), np.int8)
    pairs = (x[:, :, None].astype(int) * weights).reshape(6, 16, 2, 8).sum(axis=2)
    finding = finding_for(one_layer("MatMulInteger", x, weights), pairs.clip(-32768, 32767).sum(axis=1))
    assert (finding.cause, "VNNI" in finding.evidence) == ("saturation", True)


def test_a_cast_that_rounds_and_a_round_that_breaks_ties_upward():
    x = np.arange(-20, 20, dtype="f") / 2
    assert finding_for(one_layer("Cast", x + 0.25, to=6), np.rint(x + 0.25)).cause == "rounding"
    assert "ties toward +∞" in finding_for(one_layer("Round", x), np.floor(x + 0.5)).evidence


@pytest.mark.parametrize(
    ("op", "constants", "right", "wrong", "words"),
    [
        (
            "Resize",
            ["", np.float32([1, 1, 0.5, 0.5])],
            {"mode": "linear", "antialias": 1},
            {"antialias": 0},
            "antialias",
        ),
        ("DepthToSpace", [], {"blocksize": 2, "mode": "CRD"}, {"mode": "DCR"}, "mode='CRD' were ignored"),
        ("Elu", [], {}, {"alpha": 0.37}, "alpha=0.37, not 1"),
        ("CumSum", [np.int64(3)], {}, {"exclusive": 1}, "exclusive=1, not 0"),
        ("MaxPool", [], {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1}, {"ceil_mode": 0}, "ceil_mode"),
        ("ArgMax", [], {"axis": 1}, {"axis": 3, "keepdims": 1}, "axis=3"),
    ],
)
def test_the_attribute_that_the_device_behaves_as_is_named(op, constants, right, wrong, words):
    x = RNG.standard_normal((1, 8, 8, 8), np.float32)
    output = fakes.plain(*one_layer(op, x, *constants, **right | wrong))["y"]
    finding = finding_for(one_layer(op, x, *constants, **right), output)
    assert (finding.cause, words in finding.evidence) == ("attribute", True), finding


@pytest.mark.parametrize(("position", "cause"), [(8, "missing-bias"), (2, "zero-point")])
def test_causes_are_proved_in_the_qoperator_form(position, cause):
    model, feed = build.quantized(build.cnn(), form="QOperator", weights="QUInt8")
    conv = [node for node in model.graph.node if node.op_type == "QLinearConv"][2]
    spoiled = onnx.ModelProto.FromString(model.SerializeToString())
    value = next(numpy_helper.to_array(t) for t in model.graph.initializer if t.name == conv.input[position])
    spoiled.graph.initializer.append(numpy_helper.from_array(np.zeros_like(value), "zeros"))
    next(node for node in spoiled.graph.node if node.name == conv.name).input[position] = "zeros"
    log = dict(workbench.record(spoiled, fakes.plain, feed))
    assert causes(workbench.compare(model, log, feed)) == [((conv.name,), "fault", cause)]


@pytest.mark.parametrize("damage", [np.abs, lambda x: x * 0.5, lambda x: np.maximum(x, 0)], ids=["abs", "half", "relu"])
def test_a_float16_device_gets_the_same_cause_as_a_float32_one(damage):
    model, feed = build.cnn()
    narrow = fakes.faulty({"conv2": damage}, fakes.narrow("float16"))
    assert causes(workbench.compare(model, narrow, feed)) == causes(
        workbench.compare(model, fakes.faulty({"conv2": damage}), feed)
    )


@pytest.mark.parametrize(
    ("part", "words"),
    [
        (np.s_[:, [3, 7]], "all in channels 3, 7 of 16"),
        (np.s_[..., -3:], "all in the last 3 columns of 12"),
        (np.pad(np.zeros((1, 16, 10, 10), bool), [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=1), "on the border"),
    ],
)
def test_without_a_proof_the_evidence_says_where_the_wrong_values_lie(part, words):
    def damage(x):
        x[part] += np.random.default_rng(0).standard_normal(x[part].shape)
        return x

    model, feed = build.cnn()
    (finding,) = workbench.compare(model, fakes.faulty({"conv2": damage}), feed).findings
    assert (finding.cause, words in finding.evidence) == ("unknown", True), finding


def test_the_layer_where_the_models_own_nan_is_born_is_named():
    net = build.Net()
    model, feed = net.done(net.Tanh("tanh", net.Sqrt("root", net.Neg("neg", net.input("x", net.normal(16))))))
    assert "NaN or Inf is born at 'root'" in str(workbench.compare(model, "cpu", feed))


def test_float_weights_that_the_device_rounds_to_8_bits():
    x, weights = RNG.standard_normal((6, 32), np.float32), RNG.standard_normal((32, 8), np.float32)
    step = np.abs(weights).max() / 127
    finding = finding_for(one_layer("MatMul", x, weights), x @ (np.rint(weights / step) * step))
    assert (finding.cause, "weights to 8 bits" in finding.evidence) == ("precision", True)


def test_a_zero_point_that_is_added_after_a_folded_relu():
    model, feed = build.quantized(build.cnn(), weights="QUInt8")
    device = fakes.faulty({"relu1_QuantizeLinear_Output": lambda codes: np.minimum(codes, 235) + 20})
    assert causes(workbench.compare(model, device, feed)) == [(("conv1",), "fault", "zero-point")]


def test_a_layer_that_leaves_out_its_first_output_gets_its_cause():
    def last_state(bias):
        net = build.Net()
        x, weights = net.input("x", net.normal(5, 1, 8)), [net.normal(1, 32, 8, scale=0.3) for _ in range(2)]
        net.LSTM(["", "y"], x, *weights, bias * net.normal(1, 64), hidden_size=8)
        return net.done("y")

    assert finding_for(last_state(1), fakes.plain(*last_state(0))["y"]).cause == "missing-bias"


@pytest.mark.parametrize("seed", range(4))
def test_a_few_wrong_codes_prove_no_cause_in_a_long_quantized_region(seed):
    model, feed = build.quantized(build.cnn(seed), weights="QUInt8")
    device = fakes.faulty({"conv2_QuantizeLinear_Output": fakes.garbled})
    assert {finding.cause for finding in workbench.compare(model, device, feed, layers=[]).findings} <= {"unknown"}


@pytest.mark.parametrize("size", [64, 256])
def test_the_drift_of_a_float16_running_sum_is_no_scale(size):
    for x in np.random.default_rng(0).uniform(0.2, 1.2, (30, 1, size)).astype("f2"):
        model, feed = one_layer("CumSum", x.astype("f"), np.int64(1))
        result = workbench.compare(model, {"y": x.cumsum(1).astype("f")}, feed, precision="float16")
        assert "scale" not in [finding.cause for finding in result.findings], result


@pytest.mark.parametrize(("dtype", "factor"), [("f2", 1.02), ("f4", 1.002)])
def test_a_factor_beyond_the_drift_of_a_running_sum_is_a_scale(dtype, factor):
    x = np.random.default_rng(0).uniform(0.2, 1.2, (1, 64)).astype(dtype)
    output = (x.astype("f8").cumsum(1) * factor).astype(dtype)
    assert finding_for(one_layer("CumSum", x, np.int64(1)), output).cause == "scale"


@pytest.mark.parametrize(("bound", "cause"), [(131008.01, "saturation"), (65504, "saturation"), (6, "unknown")])
def test_an_output_that_is_clamped_throughout_is_no_untouched_buffer(bound, cause):
    x = np.linspace(1500, 1700, 64, dtype="f")
    finding = finding_for(one_layer("Mul", x, 1000.0), np.full(64, bound, "f"))
    assert (finding.cause, "untouched" in finding.evidence) == (cause, False), finding


@pytest.mark.parametrize(("top", "stray"), [(255, 1), (100, 1), (100, 5)])
def test_codes_that_are_nearly_all_zero_prove_no_cause(top, stray):
    x, output = np.linspace(0, top, 1024, dtype="f"), np.zeros(1024, np.uint8)
    output[: 200 // stray**2] = stray
    assert finding_for(one_layer("QuantizeLinear", x, 1.0, np.uint8(0)), output).cause == "unknown"


def test_no_zero_point_is_named_that_lies_far_beyond_its_type():
    x = np.linspace(0, 255, 1024, dtype="f")
    output = (np.rint(x) - 200).clip(0).astype(np.uint8)
    assert finding_for(one_layer("QuantizeLinear", x, 1.0, np.uint8(0)), output).cause != "zero-point"


@pytest.mark.parametrize(("shift", "words"), [(9, "taken as 9, not 0"), (-9, "off by -9")])
def test_only_a_zero_point_that_its_type_can_hold_is_quoted(shift, words):
    x = np.linspace(0, 240, 1024, dtype="f")
    output = (np.rint(x) + shift).clip(0).astype(np.uint8)
    assert words in finding_for(one_layer("QuantizeLinear", x, 1.0, np.uint8(0)), output).evidence


def test_an_exact_cause_is_named_before_one_that_comes_near():
    x = np.linspace(-0.35, 0.35, 96, dtype="f")
    built = one_layer("HardSigmoid", x, alpha=1 / 6)
    assert "alpha=0.25, not 0.1667;" in finding_for(built, x / 4 + 0.5).evidence
    rough = 1 / (1 + np.exp(-x)) + np.resize(np.float32([2e-4, -2e-4]), 96)
    assert "a Sigmoid stands in for the HardSigmoid, or nearly so" in finding_for(built, rough).evidence


@pytest.mark.parametrize("op", ["Softplus", "Softsign", "Selu", "Celu", "Mish", "ThresholdedRelu"])
def test_a_relu_that_stands_in_for_another_activation(op):
    x = np.linspace(-3, 3, 96, dtype="f")
    assert finding_for(one_layer(op, x), np.maximum(x, 0)).cause == "activation"


def test_the_evidence_cites_a_lost_infinity_before_a_nearly_right_value():
    x = np.float32([13, 5, 2, 0, 7])
    output = np.log(x, where=x > 0, out=np.full(5, -7.625, "f")) - np.float32([0.02, 0, 0, 0, 0])
    assert "at [3] it is -7.625 for -inf" in finding_for(one_layer("Log", x), output).evidence
