"""The figures of one hand-quantized layer, against plain NumPy."""

import io
import json

import numpy as np
import pandas as pd
import pytest

import workbench
from tests.build import Net

X_SCALE, W_SCALE, Y_SCALE, Y_ZERO = np.float32(0.031), np.float32(0.013), np.float32(0.043), 20
RNG = np.random.default_rng(0)
WEIGHTS = np.float32(RNG.normal(size=(8, 5)) * [0.4, 0.4, 0.02, 0.0004, 0.4])
SAMPLES = [np.float32(RNG.normal(size=(6, 8)) * spread) for spread in (1, 0.3, 0.8)]


def db(signal, other, axis=None):
    return 10 * np.log10(np.sum(signal**2, axis) / np.sum((signal - other) ** 2, axis))


def rounded(x, scale, zero):
    return (np.clip(np.rint(x / scale) + zero, 0, 255) - zero) * np.float64(scale)


@pytest.fixture(scope="module")
def result():
    original, net = Net(), Net()
    model, _ = original.done(original.MatMul("y", original.input("x", SAMPLES[0]), WEIGHTS))

    def pair(name, x, *grid):
        return net.DequantizeLinear(name, net.QuantizeLinear(f"{name}_codes", x, *grid), *grid)

    x = pair("rounded", net.input("x", SAMPLES[0]), X_SCALE, np.uint8(128))
    w = net.DequantizeLinear("weights", np.uint8(np.rint(WEIGHTS / W_SCALE) + 128), W_SCALE, np.uint8(128))
    quantized, _ = net.done(pair("y", net.MatMul("product", x, w), Y_SCALE, np.uint8(Y_ZERO)))
    return workbench.compare(quantized, "vsi-sim", SAMPLES, golden=model)


def test_the_figures_are_those_of_all_samples_together(result):
    x = np.concatenate(SAMPLES)
    true, local = x @ WEIGHTS, rounded(x, X_SCALE, 128) @ WEIGHTS
    actual = rounded(rounded(x, X_SCALE, 128) @ rounded(WEIGHTS, W_SCALE, 128), Y_SCALE, Y_ZERO)
    share = np.sum((rounded(local, Y_SCALE, Y_ZERO) - local) ** 2) / np.sum((actual - local) ** 2)
    steps = true / Y_SCALE + Y_ZERO
    expected = {
        "sqnr_db": db(true, actual),
        "local_sqnr_db": db(local, actual),
        "activation_share": share,
        "weight_share": 1 - share,
        "clipped": np.mean((steps < -1) | (steps > 256)),
        "range_use": np.ptp(steps.clip(0, 255)) / 255,
        "channels": 5,
        "worst_channel": 3,
        "worst_channel_sqnr_db": db(local, actual, 0).min(),
        "collapsed_channels": 1,
    }
    row = result.quantization.set_index("name").loc["product"]
    assert 0 < expected["clipped"] < expected["range_use"] < 1
    assert row[list(expected)].to_dict() == pytest.approx(expected, rel=1e-3, abs=1e-4)


def test_errors_of_either_sign_in_uint8_do_not_wrap(result):
    x = np.concatenate(SAMPLES)
    assert result.quantization.sqnr_db[0] == pytest.approx(db(x, rounded(x, X_SCALE, 128)), rel=1e-4)


def test_a_loaded_result_keeps_the_figures(result, tmp_path):
    loaded = workbench.load(result.save(tmp_path / "result"))
    pd.testing.assert_frame_equal(loaded.quantization, result.quantization)
    assert str(loaded) == str(result) and "Quantization costs most at 'product'" in str(loaded)


def test_json_html_and_the_plot_show_the_figures(result, tmp_path):
    table = result.quantization
    rows = json.loads(result.to_json(tmp_path / "json").read_text(), parse_constant=pytest.fail)["quantization"]
    assert [row["sqnr_db"] for row in rows] == list(table.sqnr_db)
    assert f"<td>{table.local_sqnr_db[1]:.1f}</td>" in result.to_html(tmp_path / "html").read_text("utf-8")
    figure = result.plot()
    figure.savefig(io.BytesIO(), dpi=30)
    lines = {line.get_label(): line.get_ydata() for line in figure.axes[0].lines}
    assert lines["quantization loss, accumulated"] == pytest.approx(10 ** (-table.sqnr_db / 20))
    assert "device error, accumulated" in lines
