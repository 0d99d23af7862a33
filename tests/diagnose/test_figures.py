"""The figures and statuses of a result agree with its findings, and never make a fault look right."""

import re

import numpy as np
import pytest

import workbench
from tests import build, fakes
from tests.judge.verdicts import causes, require


@pytest.mark.parametrize("damage", [lambda y: y * np.nan, lambda y: np.where(y == y.max(), np.inf, y)])
def test_a_layer_with_nan_or_inf_of_its_own_sorts_as_the_worst(damage):
    model, feed = build.cnn()
    result = workbench.compare(model, fakes.faulty({"conv1": fakes.garbled, "softmax": damage}), feed)
    layers = result.layers.set_index("name")
    assert {layers[column].idxmax() for column in ("max_abs", "mean_abs", "local_max_abs")} == {"softmax"}
    assert {layers[column].idxmin() for column in ("cosine", "sqnr_db", "local_sqnr_db")} == {"softmax"}
    assert result.samples[["max_abs", "cosine", "sqnr_db"]].iloc[0].tolist() == [np.inf, -1, -np.inf]


def test_a_huge_ratio_is_given_in_words():
    model, feed = build.cnn()
    text = str(workbench.compare(model, fakes.faulty({"relu1": lambda y: y + 1}), feed))
    assert "over a million times" in text and not re.search(r"(\d{3},){3}", text)


def through_int8(x, weights):
    blocks = x.reshape(-1, 32)
    step = abs(blocks).max(1, keepdims=True) / 127
    return (np.rint(blocks / step) * step).reshape(x.shape) @ weights


def test_products_that_round_their_inputs_get_one_finding_one_status_and_advice():
    net = build.Net()
    x = net.input("x", net.normal(2, 64))
    for index in range(22):
        x = net.dense(f"product{index}", x, 64, 64)
    model, feed = net.done(x)
    result = workbench.compare(model, fakes.with_kernels({"MatMul": through_int8}), feed, precision="float32")
    ((layers, *verdict),) = causes(result)
    assert len(layers) == 22 and verdict == ["imprecise", "precision"]
    assert {*result.layers.status, *result.samples.status} == {"imprecise"} and "turn it off" in str(result)


def test_a_sample_is_faulty_if_a_cause_makes_its_small_error_a_fault():
    net = build.Net()
    model, feed = net.done(net.QuantizeLinear("y", net.input("x", net.normal(64, scale=9)), 1.0, np.int8(0)))
    result = workbench.compare(model, lambda _, feed: {"y": np.trunc(feed["x"]).astype(np.int8)}, feed)
    assert causes(result) == [(("y",), "fault", "rounding")] and list(result.samples.status) == ["fault"]


def test_a_live_device_must_return_every_output():
    model, feed = build.lstm()
    with pytest.raises(workbench.WorkbenchError, match="did not return the model's output 'last'"):
        workbench.assert_matches(model, lambda *run: {k: x for k, x in fakes.plain(*run).items() if k != "last"}, feed)


def rms_norm():
    net = build.Net()
    x = net.input("x", net.normal(1, 8, 64) * np.float32([2000] + [1] * 63))
    power = net.Add("power", net.ReduceMean("mean", net.Pow("pow", x, 2.0), [-1]), 1e-6)
    return net.done(net.dense("y", net.Div("norm", x, net.Sqrt("root", power)), 64, 32))


@pytest.mark.parametrize("layers", [None, []])
@pytest.mark.parametrize(("cause", "beyond"), [("overflow", np.inf), ("saturation", 65504)])
def test_a_square_beyond_float16_is_a_fault_also_in_the_outputs_alone(cause, beyond, layers):
    model, feed = rms_norm()
    device = fakes.with_kernels({"pow": lambda x, _: np.where(x * x > 65504, np.float32(beyond), x * x)})
    ((names, *verdict),) = causes(workbench.compare(model, device, feed, layers=layers))
    assert "pow" in names and verdict == ["fault", cause]


def test_a_variance_beyond_float16_is_an_overflow():
    net = build.Net()
    x, variance = net.input("x", net.normal(1, 4, 8, 8, scale=900)), np.float32([8e5, 9e5, 1e3, 7e5])
    model, feed = net.done(net.BatchNormalization("y", x, *net.normal(3, 4), variance))
    with np.errstate(over="ignore"):
        device = fakes.with_kernels({}, lambda x: x.astype(np.float16).astype(np.float32))
        assert causes(workbench.compare(model, device, feed, precision="float16")) == [(("y",), "fault", "overflow")]


def test_a_square_that_saturates_on_qualcomms_simulator_is_named_so():
    require("qnn")
    model, feed = rms_norm()
    assert {finding.cause for finding in workbench.compare(model, "qnn", feed).findings} == {"saturation"}


@pytest.mark.parametrize("channels", [3, 16, 19, 64])
def test_a_last_channel_of_zeros_is_a_tail(channels):
    net = build.Net()
    model, feed = net.done(net.conv("y", net.input("x", net.normal(1, 3, 8, 8)), 3, channels))
    device = fakes.faulty({"y": lambda y: y * (np.arange(channels) < channels - 1)[:, None, None]})
    assert causes(workbench.compare(model, device, feed)) == [(("y",), "fault", "tail")]


def test_a_softmax_over_an_axis_of_one_is_a_wrong_attribute():
    model, feed = build.cnn()
    result = workbench.compare(model, fakes.faulty({"softmax": np.ones_like}), feed)
    assert causes(result) == [(("softmax",), "fault", "attribute")] and "untouched" not in str(result)
