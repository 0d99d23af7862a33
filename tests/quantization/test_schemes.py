import logging
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from onnx import helper, numpy_helper

import workbench
from tests import build
from tests.quantization.models import MODELS, mobilenet, start, yolo

both = pytest.mark.parametrize("device", ["vsi-sim", "dpu-sim"])


def run(model, feed):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)


def constants(model):
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}


def factors(model):
    values = constants(model)
    return [values[n.input[1]].item() for n in model.graph.node if n.op_type == "Mul" and n.input[1] in values]


@both
@pytest.mark.parametrize("name", MODELS)
def test_a_float_model_becomes_a_valid_close_one_that_the_npu_takes(name, device, capfd):
    model, feed = MODELS[name]()
    before = model.SerializeToString()
    result = workbench.compare(model, device, feed)
    onnx.checker.check_model(result.quantized_model, full_check=True)
    assert result.quantized_model.graph.input == model.graph.input
    assert result.quantized_model.graph.output == model.graph.output
    run(result.quantized_model, feed)
    assert model.SerializeToString() == before and capfd.readouterr() == ("", "")
    layers, losses = result.layers, result.quantization
    assert result.ok and (layers.placement[layers.op == "Conv"] == "device").all()
    assert set(losses.tensor) >= {output.name for output in model.graph.output}
    assert losses.sqnr_db.min() > 12 and losses.local_sqnr_db.min() > 18 and "Collapsed" not in str(result)


@both
def test_the_demo_model_is_healthy(device):
    result = workbench.compare("digits", device, Path(__file__).parents[2] / "data/digits.npz")
    assert result.ok and result.quantization.sqnr_db.min() > 25 and "Collapsed" not in str(result)


@both
def test_the_users_logging_is_not_set_up_for_them(device, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    model, feed = MODELS["shared weights"]()
    workbench.quantize(model, device, feed)
    assert not logging.root.handlers


@both
def test_a_mask_works_even_if_no_calibration_sample_has_padding(device):
    model, feed = build.encoder()
    calibration = feed | {"padding": np.zeros_like(feed["padding"])}
    losses = workbench.compare(model, device, feed, calibration=calibration).quantization
    assert losses.sqnr_db.min() > 12


@pytest.mark.parametrize("name", ["cnn", "mobilenet", "yolo", "dead", "huge", "tiny", "all bias", "shared weights"])
def test_dpu_scales_are_powers_of_two_within_the_shift_limits(name):
    model, feed = MODELS[name]()
    quantized = workbench.quantize(model, "dpu-sim", feed)
    values, nodes, position = constants(quantized), quantized.graph.node, {}
    for node in nodes:
        if node.op_type.endswith("uantizeLinear"):
            scale, zero = (values[name] for name in node.input[1:])
            assert np.frexp(scale.item())[0] == 0.5 and zero.dtype == np.int8 and zero == 0
            position[node.input[0]] = position[node.output[0]] = -np.log2(scale.item())
    for node in nodes:
        if node.op_type in ("Conv", "Gemm"):
            x, w, *bias = (position[name] for name in node.input)
            after = next(reader for reader in nodes if node.output[0] in reader.input)
            cut = x + w - position[after.output[0]]
            assert 0 <= cut <= 16 and all(min(0, cut - 16) <= x + w - b <= 15 for b in bias)


def test_the_dpus_leaky_slope_is_a_multiple_of_one_256th():
    model, feed = yolo()
    (node,) = (node for node in workbench.quantize(model, "dpu-sim", feed).graph.node if node.op_type == "LeakyRelu")
    assert helper.get_node_attr_value(node, "alpha") == 26 / 256


def test_the_dpus_sigmoid_is_hard_and_counts_as_quantization_loss():
    net, x = start()
    model, feed = net.done(net.Sigmoid("sigmoid", x))
    result = workbench.compare(model, "dpu-sim", feed)
    (actual,) = run(result.quantized_model, feed)
    assert factors(result.quantized_model) == [6 * 2731 / 16384]
    assert actual == pytest.approx(np.clip(feed["x"] + 3, 0, 6) * 2731 / 16384, abs=0.01)
    assert not result.findings and 20 < result.quantization.set_index("name").local_sqnr_db["sigmoid"] < 24


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize(
    ("side", "reciprocal"),
    [(3, 7 / 64), (5, 10 / 256), (6, 7 / 256), (7, 21 / 1024), (14, 21 / 4096), (4, 1 / 16), (10, 41 / 4096)],
)
def test_the_dpus_averages_multiply_by_a_fraction_once(side, reciprocal, whole):
    net = build.Net()
    x = net.input("x", np.full((1, 2, side, side), 100, np.float32))
    y = net.GlobalAveragePool("pool", x) if whole else net.AveragePool("pool", x, kernel_shape=[side, side])
    model, feed = net.done(y)
    quantized = workbench.quantize(model, "dpu-sim", feed)
    assert np.prod(factors(quantized)) == side * side * reciprocal
    for given in model, quantized:
        assert (workbench.record(given, "dpu-sim", feed)["pool"] == round(100 * side * side * reciprocal)).all()


def test_the_vsi_scheme_has_no_approximations():
    model, feed = build.cnn()
    quantized = workbench.quantize(model, "vsi-sim", feed)
    assert not factors(quantized) and "Sigmoid" in {node.op_type for node in quantized.graph.node}


@both
@pytest.mark.parametrize("builder", [mobilenet, yolo])
def test_a_saved_quantized_model_gives_the_same_result(builder, device, tmp_path):
    model, feed = builder()
    first = workbench.compare(model, device, feed)
    onnx.save(first.quantized_model, tmp_path / "quantized.onnx")
    second = workbench.compare(tmp_path / "quantized.onnx", device, feed, golden=model)
    assert first.quantized_model == workbench.quantize(model, device, feed)
    pd.testing.assert_frame_equal(first.layers, second.layers)
    pd.testing.assert_frame_equal(first.quantization, second.quantization)


@both
def test_scales_come_from_the_calibration_and_not_from_the_inputs(device):
    model, feed = build.cnn()
    result = workbench.compare(model, device, 4 * feed["x"], calibration=iter([feed]))
    assert result.quantized_model == workbench.quantize(model, device, feed) and result.quantization.clipped[0] > 0.1


@pytest.mark.parametrize("roles", [["inputs"], ["calibration"], ["inputs", "calibration"]])
def test_one_iterator_serves_to_calibrate_and_to_run(roles):
    model, feed = build.cnn()
    samples = [feed["x"], 2 * feed["x"]]
    result = workbench.compare(model, "vsi-sim", **dict.fromkeys(roles, iter(samples)))
    assert result.quantized_model == workbench.quantize(model, "vsi-sim", samples) and "on 2 samples" in str(result)


@both
@pytest.mark.parametrize("function", [workbench.compare, workbench.record, workbench.quantize])
def test_nothing_is_calibrated_on_made_up_inputs(function, device):
    with pytest.raises(workbench.WorkbenchError, match="calibration="):
        function("digits", device, None)


def test_what_cannot_be_quantized_says_why():
    model, feed = build.cnn()
    net, x = start()
    for call, message in (
        (lambda: workbench.quantize(model, "cpu", feed), "'vsi-sim' or 'dpu-sim'"),
        (lambda: workbench.quantize(build.quantized((model, feed))[0], "vsi-sim", feed), "not quantized yet"),
        (lambda: workbench.compare(model, "cpu", feed, calibration=feed), "Leave it out"),
        (lambda: workbench.compare(model, "vsi-sim", feed, calibration=[]), "no sample"),
        (lambda: workbench.compare(model, "dpu-sim", feed["x"] * np.nan), "holds NaN"),
        (lambda: workbench.compare(net.done(net.Erf("erf", x))[0], "dpu-sim", net.feed), "no layer"),
    ):
        with pytest.raises(workbench.WorkbenchError, match=message):
            call()
