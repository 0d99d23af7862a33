"""Why a model is far from its original."""

import numpy as np
import pytest

import workbench
from tests import build
from tests.accuracy.models import halved, in_own_types, pictures, rms_norm, stack, without


def test_the_layer_where_inf_is_born_is_named():
    model, x = rms_norm()
    assert "Inf is born at Mul 'square'" in str(workbench.compare(halved(model), in_own_types, x))


def test_an_attention_mask_of_minus_inf_is_no_overflow():
    model, feed = build.encoder(dtype=np.float16, mask=-65504.0)
    result = workbench.compare(model, "cpu", feed)
    assert result.usable and "Inf is born" not in str(result)


@pytest.mark.parametrize(("factor", "words"), [(100, "of that range"), (0.01, "are clipped"), (1, None)])
@pytest.mark.parametrize("device", ["vsi-sim", "dpu-sim"])
def test_calibration_data_that_is_unlike_the_inputs_is_named(device, factor, words):
    calibration = [x * np.float32(factor) for x in pictures(4, seed=2)]
    text = str(workbench.compare(stack(), device, pictures(2), calibration=calibration))
    assert ("calibration data is unlike" in text) == bool(words) and (words or "") in text


def test_a_relu_that_the_quantizer_lost_is_named():
    model = without(workbench.quantize(stack(), "dpu-sim", pictures()), "Relu")
    assert "The quantizer lost Relu 'relu1'" in str(workbench.compare(model, "cpu", pictures(2), golden=stack()))


def test_a_relu_that_the_quantizers_range_replaces_is_not_lost():
    model = workbench.quantize(stack(), "vsi-sim", pictures())
    assert "Relu" not in {node.op_type for node in model.graph.node}
    assert "lost" not in str(workbench.compare(model, "cpu", pictures(2), golden=stack()))


def test_the_summary_names_the_layer_that_costs_most_at_the_outputs():
    """`faint` has the worst local SQNR, but next to nothing of it reaches the output."""
    net = build.Net(opset=17)
    x = net.input("x", pictures()[0] - 0.5)
    weights = net.normal(4, 3, 1, 1)
    weights[0, 0] = 40
    faint = net.Mul(
        "damped", net.Relu("faint_relu", net.Conv("faint", x, -np.abs(weights), np.float32([-19, 0, 0, 0]))), 1e-4
    )
    model, feed = net.done(net.Add("sum", faint, net.conv("main", x, 3, 4)))
    result = workbench.compare(model, "vsi-sim", feed)
    assert result.quantization.nsmallest(1, "local_sqnr_db").name.item() == "faint"
    assert "costs most at 'main'" in str(result) or "costs most at 'sum'" in str(result)
