"""Quantized outputs are judged in steps."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import workbench
from tests import build, fakes
from tests.judge.verdicts import causes, faults, thinned
from workbench._core.profile import QUALCOMM
from workbench._logs.log import DeviceInfo, Sample

# The weights are unsigned, since a CPU without VNNI really is wrong on signed ones.
FORMS = [("QDQ", "QUInt8"), ("QDQ", "QUInt16"), ("QOperator", "QUInt8"), ("dynamic", None)]


@pytest.mark.parametrize("stride", [1, 3, 100])
@pytest.mark.parametrize(("form", "activations"), FORMS)
def test_a_healthy_quantized_run_passes(form, activations, stride):
    model, feed = build.quantized(build.cnn(), form, activations, "QUInt8")
    workbench.assert_matches(model, thinned(model, "cpu", feed, stride), feed)


@pytest.mark.parametrize("damage", [fakes.one_element, fakes.garbled])
@pytest.mark.parametrize("layer", ["conv2", "add", "gemm"])
def test_a_fault_in_a_qdq_unit_is_named_after_its_operator(layer, damage):
    model, feed = build.quantized(build.cnn(), activations="QInt8", per_channel=True)
    tensor = workbench.compare(model, fakes.plain, feed).layers.set_index("name").output[layer]
    assert faults(workbench.compare(model, fakes.faulty({tensor: damage}), feed)) == [(layer,)]


def shifted(dtype, steps):
    """The result of a quantizer whose values are moved by `steps`, repeated."""
    net, middle = build.Net(), np.iinfo(dtype).max // 2
    x = net.input("x", net.normal(40, 50))
    model, feed = net.done(net.QuantizeLinear("q", x, 10 / middle, dtype(middle)))
    right = fakes.plain(model, feed)["q"]
    return workbench.compare(model, {"q": (right + np.resize(steps, right.shape)).astype(dtype)}, feed)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_off_by_one_is_rounding_and_is_counted(dtype):
    result = shifted(dtype, [1, 0, -1, 0])
    assert not result.findings
    assert result.layers.off_by_one.item() == 0.5


@pytest.mark.parametrize(("dtype", "steps"), [(np.uint8, [1, 1, 0]), (np.uint16, [1, 1, 0]), (np.uint16, [5, 0, 0])])
def test_a_bias_of_one_step_or_a_few_steps_of_16_bits_are_imprecise(dtype, steps):
    assert causes(shifted(dtype, steps)) == [(("q",), "imprecise", "unknown")]


def test_one_step_in_every_value_is_another_zero_point():
    assert causes(shifted(np.uint8, [1])) == [(("q",), "fault", "zero-point")]


@pytest.mark.parametrize(("dtype", "size"), [(np.uint8, 2), (np.uint16, 200)])
def test_widespread_errors_of_more_steps_are_a_fault(dtype, size):
    assert faults(shifted(dtype, [size, -size])) == [("q",)]


def test_a_plain_integer_may_not_be_off_by_one():
    net = build.Net()
    model, feed = net.done(net.Add("sum", net.input("x", np.arange(100, dtype=np.uint8)), np.uint8(3)))
    assert faults(workbench.compare(model, {"sum": feed["x"] + 3 + (feed["x"] == 7)}, feed)) == [("sum",)]


def quantizing_within(op):
    """A model of one such node, its input, and its output without any rounding of that input."""
    net = build.Net()
    x, contrib = net.input("x", net.normal(6, 1, 64)), {"domain": "com.microsoft"}
    codes = net.rng.integers(16, size=(64, 64), dtype=np.uint8)
    weights = (codes.astype(np.float32) - 8) / 32
    if op == "DynamicQuantizeMatMul":
        net.DynamicQuantizeMatMul("y", x, codes, 1 / 32, np.uint8(8), **contrib)
    elif op == "MatMulNBits":
        packed = (codes.T[:, ::2] | codes.T[:, 1::2] << 4).reshape(64, 2, 16)
        sizes = {"K": 64, "N": 64, "bits": 4, "block_size": 32, "accuracy_level": 4}
        net.MatMulNBits("y", x, packed, np.full(128, 1 / 32, np.float32), **sizes, **contrib)
    else:
        grid = np.float32([1 / 32]), np.uint8([8])
        net.DynamicQuantizeLSTM(
            "y", x, codes[None], codes[None, :16], *[""] * 5, *grid, *grid, hidden_size=16, **contrib
        )
    model, feed = net.done()
    model.graph.output.append(helper.make_tensor_value_info("y", TensorProto.FLOAT, None))
    exact = build.Net()
    if op == "DynamicQuantizeLSTM":
        exact.LSTM("y", exact.input("x", feed["x"]), weights.T[None], weights[:16].T[None], hidden_size=16)
    else:
        exact.MatMul("y", exact.input("x", feed["x"]), weights)
    return model, feed, fakes.plain(*exact.done("y"))["y"]


@pytest.mark.parametrize("op", ["DynamicQuantizeMatMul", "DynamicQuantizeLSTM", "MatMulNBits"])
def test_a_device_need_not_round_an_input_that_the_cpu_quantizes_on_the_fly(op):
    model, feed, exact = quantizing_within(op)
    assert not workbench.compare(model, {"y": exact}, feed).findings
    assert not workbench.compare(model, "cpu", feed).findings
    assert faults(workbench.compare(model, {"y": exact * np.float32(1.2)}, feed)) == [("y",)]


@pytest.mark.parametrize("logged", ["codes zero y", "codes y", "y"])
def test_a_dynamic_quantizer_may_break_the_tie_of_its_zero_point_either_way(logged):
    net = build.Net()
    weights = net.rng.integers(256, size=(64, 16), dtype=np.uint8)
    net.DynamicQuantizeLinear(["codes", "scale", "zero"], net.input("x", net.normal(32, 64, scale=0.35).clip(-1, 1)))
    model, feed = net.done(net.MatMulInteger("y", "codes", weights, "zero"))
    log = dict(workbench.record(model, fakes.plain, feed))
    zero = 255 - log["zero"]
    codes = (np.rint(feed["x"] * 127.5) + zero).clip(0, 255).astype(np.uint8)
    other = {"codes": codes, "zero": zero, "y": (codes.astype(np.int32) - zero) @ weights}
    assert not workbench.compare(model, {name: other[name] for name in logged.split()}, feed).findings
    assert faults(workbench.compare(model, {"codes": codes, "zero": log["zero"]}, feed)) == [("codes",)]


@pytest.mark.parametrize(
    ("steps", "verdict"),
    [([1, 0, 0, -1, 0], ("imprecise", "unknown")), ([1], ("fault", "zero-point")), ([3, -3, 0], ("fault", "unknown"))],
)
def test_on_qualcomms_hardware_a_float_layer_may_have_read_codes_one_step_from_the_tapped_ones(steps, verdict):
    net, grid = build.Net(), (np.float32(0.05), np.uint8(128))
    codes = net.QuantizeLinear("q", net.input("x", net.normal(40, 51)), *grid)
    model, feed = net.done(net.Elu("elu", net.DequantizeLinear("dq", codes, *grid)))
    log = dict(workbench.record(model, fakes.plain, feed))
    read = (log["q"] - 128.0 + np.resize(steps, log["q"].shape)).astype(np.float32) * grid[0]
    log["elu"] = np.where(read > 0, read, np.expm1(read))
    qualcomms = workbench.Log([Sample(feed, log)], DeviceInfo("qnn", profile=QUALCOMM))
    assert causes(workbench.compare(model, qualcomms)) == [(("elu",), *verdict)]
    assert faults(workbench.compare(model, log, feed)) == [("elu",)]


def test_a_layer_behind_an_infinite_scale_is_unchecked():
    net, endless, grid = build.Net(), (np.float32(np.inf), np.int8(0)), (np.float32(1 / 255), np.int8(-128))
    codes = net.QuantizeLinear("q", net.Neg("scores", net.input("x", net.normal(8, 16))), *endless)
    softmax = net.Softmax("softmax", net.DequantizeLinear("dq", codes, *endless))
    model, feed = net.done(net.QuantizeLinear("y", softmax, *grid))
    result = workbench.compare(model, "cpu", feed)
    assert result.ok and "scale is Inf or NaN" in str(result), result
