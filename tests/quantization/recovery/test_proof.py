"""Tensors on grids do not prove that the device quantized the model."""

from functools import cache

import numpy as np
import pytest

import workbench
from tests.build import Net
from tests.fakes import faulty, plain
from tests.judge.verdicts import faults
from tests.quantization.recovery.tools import log_of, quantize


@cache
def built():
    net = Net()
    x = net.input("x", net.normal(1, 3, 16, 16))
    for at, channels in enumerate([(3, 8), (8, 16)]):
        x = net.Tanh(f"tanh{at}", net.conv(f"conv{at}", x, *channels))
    return net.done(net.conv("y", x, 16, 4))


def compare(device):
    return workbench.compare(built()[0], device, built()[1])


def rounding(step):
    return lambda x: np.rint(x / np.float32(step)) * np.float32(step)


@pytest.mark.parametrize("step", [0.25, 1 / 3, 0.1, 0.01, 0.0237])
@pytest.mark.parametrize(
    "layers", [("conv0", "conv1"), ("conv0", "conv1", "y"), ("conv0", "tanh0", "conv1", "tanh1", "y")]
)
def test_layers_that_round_coarsely_are_faults(layers, step):
    result = compare(faulty(dict.fromkeys(layers, rounding(step))))
    assert faults(result) and result.quantized_model is None


@pytest.mark.parametrize("step", [0.1, 0.02, 0.01, 0.001, 1 / 3])
def test_an_output_with_a_gain_and_few_digits_is_a_fault(step):
    assert not compare({"y": rounding(step)(plain(*built())["y"] * np.float32(1.01))}).ok


@pytest.mark.parametrize("raw", [False, True])
def test_the_outputs_alone_of_a_real_quantizer_are_inconclusive(raw):
    model, feed = built()
    result = compare({"y": log_of(quantize(model, [feed]), feed, raw)["y"]})
    assert result.ok and str(result).startswith("INCONCLUSIVE") and "too few layers are reproduced" in str(result)


def test_the_full_log_of_a_real_quantizer_is_proof():
    model, feed = built()
    assert str(compare(log_of(quantize(model, [feed]), feed))).startswith("OK")
