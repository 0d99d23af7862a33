"""A fault cannot widen the floor that it is judged by, and small faults cannot add up unseen."""

from functools import partial, reduce

import numpy as np
import pytest
from onnxruntime import quantization as q

from tests.judge.verdicts import causes, faults
from tests.quantization.recovery.test_recovery import both_forms, built, compare, log
from tests.quantization.recovery.tools import changed, escapes, log_of, quantize
from workbench._core import thresholds


def with_gains(name, change="slight gain"):
    model, feeds = built(name)
    products = [node.name for node in model.graph.node if node.op_type in ("Conv", "Gemm")]
    return log_of(quantize(reduce(partial(changed, change=change), products, model), feeds), feeds[0])


@both_forms
@pytest.mark.parametrize("name", ["mobile", "cnn"])
def test_an_error_of_twice_the_resolution_fails(name, raw):
    assert not escapes(partial(compare, name), log(name, raw=raw))


@pytest.mark.parametrize("layer", ["a_expand", "b_depthwise", "head", "logits"])
def test_the_unit_that_a_proved_scheme_does_not_reproduce_is_a_fault(layer):
    assert [layers[0] for layers in faults(compare("mobile", log("mobile", "by-channel", layer, "gain")))] == [layer]


def test_a_unit_has_the_same_resolution_with_and_without_its_fault():
    results = [compare("mobile", log("mobile", "by-channel", *change)) for change in ((), ("b_project", "gain"))]
    healthy, faulty = (result.layers.set_index("name").resolution["b_project"] for result in results)
    assert faulty == pytest.approx(healthy, rel=0.1)


def test_the_floor_of_an_input_that_is_not_logged_shows_in_the_resolution():
    sizes = compare("mobile", log("mobile")).layers.set_index("name").resolution
    assert sizes["stem"] > 2 * sizes["a_expand"]


def test_a_gain_in_every_product_is_not_taken_for_coarser_weights_and_adds_up(monkeypatch):
    monkeypatch.setattr(thresholds, "LEAST_FACTOR", 1)  # or each would be found by itself
    result = compare("mobile", with_gains("mobile", "gain"))
    assert not result.ok and "weights of about 8 bits" in str(result) and "Small errors add up" in str(result)


def test_a_clear_gain_in_every_product_is_pinned_though_no_scheme_is_found():
    found = causes(compare("cnn", with_gains("cnn", "gain")))
    assert [layers[0] for layers, _, cause in found if cause == "scale"] == ["conv1", "conv2", "conv3", "conv4"]


def test_a_pass_is_not_green_if_no_scheme_is_found():
    result = compare("cnn", with_gains("cnn"))
    assert str(result).startswith("INCONCLUSIVE")


@both_forms
def test_a_zeroed_row_of_the_output_fails(raw):
    logged = log("mobile", raw=raw)
    logged["logits"] = np.zeros_like(logged["logits"])
    assert not compare("mobile", logged).ok


def test_a_raw_log_says_what_its_fitted_scales_hide():
    assert "off by a factor" in str(compare("cnn", log("cnn", raw=True)))


def test_a_tensor_that_is_stuck_below_its_values_is_reported():
    logged = log("mobile")
    logged["a_gate"] = np.full_like(logged["a_gate"], logged["a_gate"].min() / 2)
    assert any("a_gate" in layers for layers in faults(compare("mobile", logged)))


def test_one_layer_with_narrower_weights_is_reported():
    model, feeds = built("yolo")
    narrow = {"/b1.m/Conv": q.QuantType.QInt4}
    result = compare("yolo", log_of(quantize(model, feeds, "symmetric", narrow), feeds[0]))
    assert causes(result) == [(("/b1.m/Conv",), "imprecise", "precision")]
