"""`vsi-sim` against VeriSilicon's own results, and against the formula that reproduces them."""

from pathlib import Path

import numpy as np
import pytest

import workbench
from tests import build
from tests.devices.simulators.models import Net, convolve, shapes

CASES = Path(__file__).parents[2] / "cases" / "vsi"
BITS = {"a311d": 15, "imx8mp": 23}


def fixed_point(sums, ratio, bits):
    pattern = int(np.float32(ratio).view(np.uint32))
    multiplier, shift = (pattern & 0x7FFFFF | 0x800000) >> 23 - bits, 127 + bits - (pattern >> 23)
    whole, rest = np.divmod(sums * multiplier, 2**shift)
    return whole + (2 * rest + whole % 2 > 2**shift)


def placements(model, feed):
    layers = workbench.assert_matches(model, "vsi-sim", feed).layers.set_index("name")
    assert list(layers.reason != "") == list(layers.placement == "cpu")
    return layers.reason


@pytest.mark.parametrize("case", ["chain", "ties"])
@pytest.mark.parametrize("chip", BITS)
def test_every_tensor_equals_that_of_the_vendors_simulator(chip, case):
    model, inputs, log = (CASES / f"{chip}-{case}" / name for name in ("model.onnx", "inputs.npz", "log.npz"))
    ours = workbench.record(model, "vsi-sim", inputs, chip=chip)
    with np.load(log) as theirs:
        for name in theirs:
            np.testing.assert_array_equal(ours[name], theirs[name], name, strict=True)
    workbench.assert_matches(model, log, inputs, reference=workbench.device("vsi-sim", chip=chip), strict=True)


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.parametrize("kind", ["conv", "gemm", "matmul"])
def test_any_product_follows_the_formula(kind, seed):
    net = Net(seed)
    op, x_shape, w_shape, axis, attributes, multiply = shapes(net, kind)
    chip, x_type, w_type = net.pick(*BITS), net.pick(np.uint8, np.int8), net.pick(np.uint8, np.int8)
    fused = (op == "MatMul" or len(x_shape) == 4) and net.pick(False, True)
    variable = op == "MatMul" and net.pick(False, True)
    channels = (w_shape[axis],) if not (op == "MatMul" and (fused or variable)) and net.pick(0, 0, 1) else ()

    def zero(dtype, shape=()):
        if not fused and net.pick(0, 0, 1):
            return None
        return np.zeros(shape, dtype) if shape and dtype is np.int8 else net.codes(dtype, shape, 20)

    x = net.tensor("x", net.codes(x_type, x_shape), net.rng.uniform(0.01, 0.1), zero(x_type))
    scales = net.rng.uniform(0.01, 0.02, channels)
    w = net.tensor("w" if variable else None, net.codes(w_type, w_shape), scales, zero(w_type, channels), axis)
    sums, bias = multiply(x.centred, w.centred), None
    along = (-1, 1, 1)[: sums.ndim - 1] if op == "Conv" else (-1,)
    if op != "MatMul" and net.pick(0, 1, 1):
        shape = (1, w_shape[axis]) if op == "Gemm" and net.pick(0, 1) else (w_shape[axis],)
        codes = net.rng.integers(-9999, 9999, shape, np.int32)
        bias, sums = net.tensor(None, codes, x.scale * w.scale, None, len(shape) - 1), sums + codes.reshape(along)
    scale, y_zero = np.float32(abs(sums).max() * x.scale * w.scale.mean() / 150), zero(x_type)
    offset, limits = int(y_zero or 0), np.iinfo(x_type)
    low, high = limits.min, limits.max
    if fused:
        operands = [*x.operands, *w.operands, scale, y_zero, *([bias.codes] if bias else [])]
        getattr(net, f"QLinear{op}")("y", *operands, **attributes)
    else:
        if not variable and w.zero is not None and net.pick(0, 1):
            floats = (w.centred * w.along(w.scale)).astype(np.float32)
            w.name = net.QuantizeLinear("weights", floats, w.scale, w.zero, axis=axis)
        y = getattr(net, op)("product", *(net.real(tensor) for tensor in (x, w, bias) if tensor), **attributes)
        if (activation := net.pick(None, "Relu", "Clip")) == "Relu":
            y, low = net.Relu("relu", y), offset
        elif activation:
            y, low, high = net.Clip("clip", y, 0.0, float(scale * 60)), offset, offset + 60
        if y_zero is None:
            net.QuantizeLinear("y", y, scale, output_dtype=2 if x_type is np.uint8 else 3)
        else:
            net.QuantizeLinear("y", y, scale, y_zero)
    model, feed = net.done("y")
    ratio = x.scale * w.scale / scale
    if channels or variable:
        steps = np.rint(sums.astype(np.float32) * np.reshape(ratio, along))
    else:
        steps = fixed_point(sums, ratio, BITS[chip])
    log = workbench.record(model, "vsi-sim", feed, chip=chip)
    np.testing.assert_array_equal(log["y"], np.clip(steps + offset, low, high).astype(x_type), strict=True)
    assert set(workbench.assert_matches(model, log).layers.placement) == {"device"}


@pytest.mark.parametrize("shape", [(), (1,), (1, 1), (4, 1), (4, 4)])
@pytest.mark.parametrize("units", [1, 4, 5])
def test_a_bias_of_any_other_shape_broadcasts_as_onnx_says(shape, units):
    net = Net()
    x = net.requantized(net.Relu("relu", net.input("x", net.normal(4, 6))))
    w = net.tensor(None, net.codes(np.int8, (6, units)), 0.01, None)
    bias = net.tensor(
        None, net.rng.integers(-4000, 4000, (4, units) if shape == (4, 4) else shape, np.int32), 5e-4, None
    )
    model, feed = net.done(net.requantized(net.Gemm("gemm", x, net.real(w), net.real(bias))))
    assert not workbench.compare(model, "vsi-sim", feed).findings


def test_each_sample_may_have_its_own_shape():
    net = Net()
    x = net.tensor("x", net.codes(np.uint8, (1, 2, 5, 5)), 0.1, np.uint8(120))
    w = net.tensor(None, net.codes(np.int8, (3, 2, 3, 3)), 0.01, None)
    attributes = {"group": 1, "strides": [2, 2], "dilations": [1, 1], "auto_pad": "SAME_UPPER"}
    y = net.Conv("conv", net.real(x), net.real(w), **attributes)
    model, _ = net.done(net.QuantizeLinear("y", y, 0.7, np.int8(0)))
    for info in (*model.graph.input, *model.graph.output):
        for axis in (0, 2, 3):
            info.type.tensor_type.shape.dim[axis].dim_param = f"{info.name}{axis}"
    feeds = [{"x": net.codes(np.uint8, shape)} for shape in ((1, 2, 5, 5), (3, 2, 8, 6), (1, 2, 5, 5))]
    for sample in workbench.record(model, "vsi-sim", feeds).samples:
        sums = convolve(sample.inputs["x"].astype(int) - 120, w.centred, **attributes)
        expected = fixed_point(sums, x.scale * w.scale / np.float32(0.7), 15).clip(-128, 127)
        np.testing.assert_array_equal(sample.tensors["y"], expected)


@pytest.mark.parametrize(
    ("layer", "reason"),
    [
        (lambda net, x: net.Erf("it", x), "VSINPU has no Erf"),
        (lambda net, x: net.MaxPool("it", x, kernel_shape=[2, 2], dilations=[1, 1]), "`dilations`"),
        (lambda net, x: net.ReduceMean("it", x, [2, 3]), "int64 input"),
        (lambda net, x: net.Resize("it", x, "", np.float32([1, 1, 2, 2]), mode="cubic"), "cubic"),
        (lambda net, x: net.Cast("back", net.Abs("it", net.Cast("wide", x, to=7)), to=1), "int64"),
        (lambda net, x: net.Tanh("it", net.requantized(net.Neg("neg", x), 0.001, np.uint16(30000))), "uint16"),
    ],
)
def test_a_refused_layer_runs_on_the_cpu_and_says_why(layer, reason):
    net = Net()
    x = net.requantized(net.conv("conv", net.requantized(net.input("x", net.normal(1, 2, 4, 4))), 2, 2))
    reasons = placements(*net.done(net.requantized(layer(net, x))))
    assert reason in reasons["it"] and not reasons["conv"]


def test_a_qoperator_model_loses_the_operators_that_the_provider_lacks():
    reasons = placements(*build.quantized(build.cnn(), "QOperator"))
    assert {"VSINPU has no QGemm.", "VSINPU has no QLinearSoftmax."} <= set(reasons)
    assert list(reasons.filter(like="conv")) == [""] * 4


def test_a_qlinearconv_may_be_no_more_than_15_high():
    net = Net()
    grid = (0.1, np.uint8(128))
    x = net.input("x", net.codes(np.uint8, (1, 1, 32, 4)))
    for name, height in ("low", 15), ("high", 16):
        x = net.QLinearConv(name, x, *grid, net.codes(np.uint8, (1, 1, height, 1), 6), *grid, *grid)
    assert placements(*net.done(x)).to_dict() == {
        "low": "",
        "high": "VSINPU takes no QLinearConv with a kernel more than 15 high.",
    }


def test_a_transformer_keeps_its_products_on_the_device():
    reasons = placements(*build.encoder())
    assert "LayerNormalization" in reasons["norm1"] and "int64" in reasons["embed"]
    assert not any(reasons[["q", "scores", "softmax", "context", "down"]])


def test_shape_arithmetic_is_folded_and_does_not_cost_the_reshape():
    net = Net()
    x = net.requantized(net.input("x", net.normal(2, 3, 4)))
    shape = net.Concat("sizes", net.Gather("batch", net.Shape("shape", x), [0]), [-1], axis=0)
    y = net.requantized(net.Reshape("reshape", x, shape))
    reasons = placements(*net.done(net.requantized(net.dense("dense", y, 12, 5))))
    assert all("folds" in reason for reason in reasons[["shape", "batch", "sizes"]])
    assert not any(reasons[["reshape", "dense"]])


@pytest.mark.parametrize("chip", BITS)
def test_the_verdict_names_the_chip_and_says_simulator(chip):
    model, feed = build.cnn()
    assert f"vsi-sim {chip} (simulator)" in str(workbench.compare(model, "vsi-sim", feed, chip=chip))


@pytest.mark.parametrize("chip", ["rk3588", None, ["a311d"]])
def test_an_unknown_chip_is_refused(chip):
    with pytest.raises(workbench.WorkbenchError, match=r"no chip.*a311d.*imx8mp"):
        workbench.device("vsi-sim", chip=chip)
