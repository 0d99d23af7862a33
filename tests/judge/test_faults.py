"""A seeded fault gets a finding on its own layer, and on no other."""

import itertools

import ml_dtypes
import numpy as np
import pytest

import workbench
from tests import build, fakes
from tests.judge.verdicts import causes, faults, thinned

HALF = fakes.narrow("float16")
LAYERS = [
    *((build.cnn, name) for name in ("conv1", "relu1", "swish", "pool", "average", "gemm", "softmax")),
    *((build.encoder, name) for name in ("embed", "norm1", "k_heads", "scores", "gelu", "tanh")),
    (build.lstm, "lstm"),
    (build.detector, "scores"),
]
SIZES = np.float32([300] * 4 + [0.05] * 12)
# For each kind of layer: how to build it with large and small channels, and their axis.
UNEVEN = {
    "conv": (lambda n, x: n.Conv("y", x(1, 8, 6, 6), n.normal(16, 8, 3, 3) * SIZES[:, None, None, None]), 1),
    "conv batch": (lambda n, x: n.Conv("y", x(16, 8, 3, 3, by=SIZES[:, None, None, None]), n.normal(4, 8, 3, 3)), 0),
    "matmul columns": (lambda n, x: n.MatMul("y", x(1, 5, 8), n.normal(8, 16) * SIZES), 2),
    "matmul rows": (lambda n, x: n.MatMul("y", x(1, 2, 16, 8, by=SIZES[:, None]), n.normal(8, 6)), 2),
    "gemm": (lambda n, x: n.Gemm("y", x(1, 8), n.normal(8, 16) * SIZES), 1),
    "concat": (lambda n, x: n.Concat("y", n.normal(1, 2, 4, 5, scale=300), x(1, 2, 12, 5, by=0.01), axis=2), 2),
}


@pytest.mark.parametrize(("builder", "layer"), LAYERS)
@pytest.mark.parametrize(
    ("damage", "device"),
    [(fakes.one_element, fakes.plain), (fakes.scaled(1.001), fakes.plain), (fakes.garbled, HALF)],
    ids=["one element", "0.1% in float32", "gross in float16"],
)
def test_a_fault_is_pinned_to_its_layer(damage, device, builder, layer):
    model, feed = builder()
    result = workbench.compare(model, fakes.faulty({layer: damage}, device), feed)
    assert [finding.layers for finding in result.findings] == faults(result) == [(layer,)], result


@pytest.mark.parametrize("layer", ["masked", "softmax"])
@pytest.mark.parametrize("mask", [-1e4, -build.FLT_MAX])
@pytest.mark.parametrize("device", [fakes.plain, HALF], ids=["float32", "float16"])
def test_a_mask_does_not_hide_a_fault_beside_it(device, mask, layer):
    model, feed = build.encoder(mask=mask)
    damage = np.float32([0.3, -0.3] * 3 + [0, 0]).__add__
    assert faults(workbench.compare(model, fakes.faulty({layer: damage}, device), feed)) == [(layer,)]


@pytest.mark.parametrize("kind", UNEVEN)
@pytest.mark.parametrize("device", [fakes.plain, HALF], ids=["float32", "float16"])
def test_large_channels_do_not_hide_a_fault_in_a_small_one(device, kind):
    net, (layer, axis) = build.Net(), UNEVEN[kind]
    model, feed = net.done(layer(net, lambda *shape, by=1: net.input("x", net.normal(*shape) * by)))

    def zero_a_channel(y):
        np.moveaxis(y, axis, 0)[7] = 0
        return y

    assert workbench.compare(model, device, feed).ok
    assert faults(workbench.compare(model, fakes.faulty({"y": zero_a_channel}, device), feed)) == [("y",)]


@pytest.mark.parametrize("layer", ["q", "scores", "up"])
def test_a_tensor_that_is_wrong_in_the_log_alone_does_not_accuse_its_readers(layer):
    model, feed = build.encoder()
    log = dict(workbench.record(model, HALF, feed))
    log[layer] = fakes.garbled(log[layer])
    assert [finding.layers for finding in workbench.compare(model, log, feed).findings] == [(layer,)]


def test_a_fault_among_tf32_layers_is_found():
    model, feed = build.cnn()
    device = fakes.faulty({"conv2": fakes.scaled(1.05)}, fakes.narrow_products("tf32"))
    assert faults(workbench.compare(model, device, feed)) == [("conv2",)]


def test_independent_faults_are_all_found_in_one_call():
    model, feed = build.cnn()
    damages = {"conv1": fakes.one_element, "relu1": fakes.garbled, "conv4": fakes.scaled(1.001)}
    result = workbench.compare(model, fakes.faulty(damages), feed)
    assert faults(result) == [("conv1",), ("conv4",), ("relu1",)]
    assert (("conv4",), "fault", "scale") in causes(result)


def test_a_fault_in_one_sample_of_many_names_the_sample():
    model, feed = build.cnn()
    samples = [{"x": feed["x"] * size} for size in (1, 2, 50, 1)]
    (finding,) = workbench.compare(model, fakes.faulty({"conv1": lambda y: y.clip(-40, 40)}), samples).findings
    assert (finding.layers, finding.severity, finding.sample) == (("conv1",), "fault", 2)


@pytest.mark.parametrize(
    ("builder", "tensor", "layer"), [(build.lstm, "last", "lstm"), (build.detector, "order", "top")]
)
def test_a_fault_in_a_second_output_is_found(builder, tensor, layer):
    model, feed = builder()
    assert faults(workbench.compare(model, fakes.faulty({tensor: fakes.one_element}), feed)) == [(layer,)]


def test_nan_is_blamed_where_it_is_born():
    model, feed = build.cnn()
    result = workbench.compare(model, fakes.faulty({"conv2": lambda y: np.where(y > 2, np.nan, y)}), feed)
    assert causes(result) == [(("conv2",), "fault", "overflow")]


def test_nothing_after_a_wrong_shape_is_accused():
    model, feed = build.cnn()
    result = workbench.compare(model, fakes.faulty({"pool": lambda y: y[:, :, :-1]}), feed)
    assert causes(result) == [(("pool",), "fault", "shape")]


def test_a_fault_in_an_unlogged_layer_is_pinned_to_its_merged_group():
    model, feed = build.cnn()
    log = thinned(model, fakes.faulty({"conv2": fakes.garbled}), feed, 3)
    assert "conv2" not in log
    (group,) = faults(workbench.compare(model, log, feed))
    assert group[0] == "conv2"


def test_a_fault_of_the_second_run_alone_is_state():
    model, feed = build.cnn()
    runs = itertools.count()

    def device(given, feed):
        worn = len(given.graph.output) == 1 and next(runs)
        return (fakes.faulty({"conv2": fakes.garbled}) if worn else fakes.plain)(given, feed)

    result = workbench.compare(model, device, feed)
    assert [(finding.severity, finding.cause) for finding in result.findings] == [("fault", "state")]


@pytest.mark.parametrize(
    ("builder", "layer", "device"), [(build.cnn, "conv2", fakes.plain), (build.detector, "concat", HALF)]
)
def test_a_fault_that_taps_hide_is_fusion(builder, layer, device):
    model, feed = builder()

    def zero_the_last_channel(y):
        y[:, -1] = 0
        return y

    def fusing(given, feed):
        untapped = len(given.graph.output) == len(model.graph.output)
        return (fakes.faulty({layer: zero_the_last_channel}, device) if untapped else device)(given, feed)

    (finding,) = workbench.compare(model, fusing, feed).findings
    assert (finding.severity, finding.cause) == ("fault", "fusion")
    assert layer in finding.layers


@pytest.mark.parametrize("depth", [0, 60])
def test_a_tiny_error_that_a_later_layer_amplifies_is_reported(depth):
    net = build.Net()
    tail = net.Softplus("softplus", net.input("x", net.normal(4, 16, scale=0.3) - 14))
    x = net.Div("shares", tail, net.ReduceSum("sum", tail, [1]))
    for index in range(depth):
        x = net.Mul(f"later{index}", x, 1.01)
    model, feed = net.done(x)
    device = fakes.with_kernels({"softplus": lambda x: np.log(1 + np.exp(x))})
    assert [finding.layers for finding in workbench.compare(model, device, feed).findings] == [("softplus",)]


def test_a_layer_is_disputed_when_the_reference_sides_with_the_device(monkeypatch):
    from onnx.reference.ops.op_tanh import Tanh

    model, feed = build.encoder()
    device = fakes.with_kernels({"tanh": np.sin})
    assert causes(workbench.compare(model, device, feed)) == [(("tanh",), "fault", "unknown")]
    monkeypatch.setattr(Tanh, "_run", lambda _, x: (np.sin(x),))
    result = workbench.compare(model, device, feed)
    assert causes(result) == [(("tanh",), "disputed", "unknown")]
    assert not result.ok


@pytest.mark.parametrize("damage", [np.zeros_like, fakes.scaled(2), fakes.garbled])
def test_ties_in_some_elements_do_not_hide_a_fault_in_the_others(damage):
    net, axis = build.Net(), np.linspace(-1, 1, 16, dtype=np.float32)
    x, grid = net.input("x", net.normal(1, 4, 16, 16)), net.input("grid", np.stack(np.meshgrid(axis, axis), -1)[None])
    model, feed = net.done(net.GridSample("warp", x, grid, mode="nearest"))
    other_ties = fakes.plain(model, feed | {"grid": feed["grid"] * np.float32(1 + 2**-23)})["warp"]
    assert not np.array_equal(other_ties, fakes.plain(model, feed)["warp"])
    assert not workbench.compare(model, {"warp": other_ties}, feed).findings
    assert faults(workbench.compare(model, {"warp": damage(other_ties)}, feed)) == [("warp",)]


def test_very_negative_data_is_no_mask():
    net = build.Net()
    model, feed = net.done(net.Mul("mul", net.input("x", 1 + abs(net.normal(4, 64))), -1e4))
    result = workbench.compare(model, fakes.faulty({"mul": lambda x: x * 10}), feed)
    assert causes(result) == [(("mul",), "fault", "scale")]


def test_a_float8_input_does_not_widen_the_floor():
    net = build.Net()
    x = net.input("x", net.normal(64).astype(ml_dtypes.float8_e5m2))
    model, feed = net.done(net.Cast("cast", x, to=1))
    assert faults(workbench.compare(model, {"cast": feed["x"].astype(np.float32) * 1.01}, feed)) == [("cast",)]
