"""`vsi-sim` on TFLite models: the VX delegate's placement, and the NPU's integers."""

import numpy as np
import pytest

import workbench
from tests import tflite
from tests.model.tflite.test_operators import built
from tests.tflite import Net, cnn, converted, needs_litert, unpack
from workbench import WorkbenchError

pytestmark = needs_litert


@pytest.mark.parametrize("scheme", ["float32", "float16", "int8", "uint8"])
def test_a_healthy_model_runs_whole_on_the_npu(scheme):
    model, feed = converted(cnn(), scheme)
    result = workbench.compare(model, "vsi-sim", feed)
    assert not result.findings and set(result.layers.placement) == {"device"} and "(simulator)" in str(result)
    assert result.quantized_model is None


@pytest.mark.parametrize(("chip", "bits"), [("a311d", 15), ("imx8mp", 23)])
def test_a_uint8_convolution_gives_the_chips_own_integers(chip, bits):
    net = Net()
    net.conv(net.input(net.random(1, 64, 64, 24)), 32, size=1, name="y")
    model, feed = converted(net, "uint8")
    x, w, bias, y = (stored := unpack(model)).subgraphs[0].tensors
    weights = tflite.values(stored, w)[:, 0, 0].astype(int) - w.quantization.zeroPoint
    sums = (feed["x"].astype(int) - x.quantization.zeroPoint) @ weights.T + tflite.values(stored, bias)
    pattern = int((x.quantization.scale * w.quantization.scale / y.quantization.scale).view(np.uint32)[0])
    multiplier = ((pattern & 0x7FFFFF | 0x800000) >> (23 - bits)) / 2 ** (127 + bits - (pattern >> 23))
    expected = (np.rint(sums * multiplier) + y.quantization.zeroPoint).clip(0, 255)
    np.testing.assert_array_equal(workbench.record(model, "vsi-sim", feed, chip=chip)["y"], expected)


@pytest.mark.parametrize(
    ("case", "scheme", "reason"),
    [
        ("COS", "float32", "has no COS"),
        ("CONV_2D", "dynamic", "weights of another type"),
        ("CONV_2D", "int16", "an int64 or a text input"),
        ("CONV_2D grouped", "int8", "groups and a batch"),
        ("ARG_MAX", "int8", "an int16 or int64 output"),
        ("UNIDIRECTIONAL_SEQUENCE_LSTM", "float32", "an 8-bit input"),
        ("BATCH_MATMUL transposed", "float32", "both inputs transposed"),
    ],
)
def test_what_the_delegate_refuses_is_named(case, scheme, reason):
    model, feed = converted(built(case), scheme)
    with pytest.raises(WorkbenchError, match=f"took no layer.*The VX delegate .*{reason}"):
        workbench.compare(model, "vsi-sim", feed)


def test_a_shape_that_is_computed_leaves_its_reshape_on_the_cpu():
    net = built("SHAPE")
    assert list(workbench.compare(net.bytes(), "vsi-sim", net.feed).layers.placement) == ["device", "device", "cpu"]


def test_the_dpus_simulator_refuses_a_tflite_model():
    model, feed = converted(cnn(), "int8")
    with pytest.raises(WorkbenchError, match="'dpu-sim' takes ONNX models"):
        workbench.compare(model, "dpu-sim", feed)
