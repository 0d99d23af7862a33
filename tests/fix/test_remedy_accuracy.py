"""Remedies for a model that its number format ruins. Each is checked here on inputs that it has not seen."""

import pickle

import numpy as np
import pytest

import workbench
from tests import build, fakes
from tests.accuracy import models
from tests.accuracy.models import halved, in_own_types, output, pictures, sqnr_db

UNSEEN = pictures(1, seed=9)[0]


def reached_db(remedy, original):
    return sqnr_db(output(remedy.model, UNSEEN), output(original, UNSEEN))


@pytest.mark.parametrize("device", ["vsi-sim", "dpu-sim"])
def test_a_detector_gets_its_scores_back_when_its_output_is_split(device):
    remedy = workbench.compare(models.detector(), device, pictures()).remedy()
    scores, right = (output(model, UNSEEN)[:, 4:] for model in (remedy.model, models.detector()))
    assert np.abs(scores - right).max() < 0.1 and remedy.comparison.usable
    assert (remedy.layers, remedy.arithmetic_share, remedy.held_out) == (("joined",), 0, 2)


@pytest.mark.parametrize("with_original", [False, True])
def test_a_norm_that_overflows_goes_to_float32_as_a_whole(with_original):
    model, x = models.rms_norm()
    remedy = workbench.compare(halved(model), in_own_types, x, golden=model if with_original else None).remedy()
    assert remedy.layers == ("square", "mean", "eps", "root", "norm")
    assert sqnr_db(output(remedy.model, x, in_own_types), output(model, x)) > 40
    assert remedy.settings("onnxruntime") == {"node_block_list": list(remedy.layers)}
    assert "--layerPrecisions=square:fp32,mean:fp32,eps:fp32,root:fp32,norm:fp32" in remedy.settings("tensorrt-10")
    assert remedy.settings("tensorrt") == ["--stronglyTyped"]


def test_wrong_calibration_data_is_replaced():
    calibration = [x * np.float32(255) for x in pictures(2)]
    remedy = workbench.compare(models.stack(), "vsi-sim", pictures(), calibration=calibration).remedy()
    assert remedy.layers == () and "Calibrate on samples like the inputs" in repr(remedy)
    assert reached_db(remedy, models.stack()) > 25


def test_a_lost_relu_is_put_back():
    model = models.without(workbench.quantize(models.stack(), "dpu-sim", pictures()), "Relu")
    remedy = workbench.compare(model, "cpu", pictures(), golden=models.stack()).remedy(sqnr_db=22)
    assert remedy.layers == () and "Keep 'relu1'" in repr(remedy) and reached_db(remedy, models.stack()) > 20


def test_equalization_keeps_uneven_channels_on_the_npu():
    result = workbench.compare(models.uneven(), "dpu-sim", pictures())
    remedy = result.remedy()
    assert not result.usable and remedy.layers == () and "Equalize" in repr(remedy)
    assert reached_db(remedy, models.uneven()) > 20
    assert sqnr_db(output(remedy.float_model, UNSEEN), output(models.uneven(), UNSEEN)) > 100


@pytest.mark.parametrize(
    ("allow", "words"), [(["per-channel", "int16"], ["each channel", "16 bits"]), (["float"], ["in float"])]
)
def test_only_the_allowed_changes_are_made(allow, words):
    model = workbench.quantize(models.uneven(), "vsi-sim", pictures())
    remedy = workbench.compare(model, "cpu", pictures(), golden=models.uneven()).remedy(sqnr_db=15, allow=allow)
    assert all(word in repr(remedy).splitlines()[0] for word in words) and bool(remedy.layers) == ("float" in allow)
    assert reached_db(remedy, models.uneven()) > 13


def test_the_cost_is_the_share_of_the_layers_and_of_the_arithmetic():
    remedy = workbench.compare(models.uneven(), "vsi-sim", pictures()).remedy(allow=["float"])
    steps = {"spread": 8 * 27, "between": 8, "gather": 8 * 8, "last": 6 * 72}
    assert remedy.nodes == ["spread", "between", "gather"] and remedy.layer_share == 3 / 4
    assert remedy.arithmetic_share == pytest.approx(1 - steps["last"] / sum(steps.values()))
    assert remedy.settings("rknn") == {"custom_quantize_layers": dict.fromkeys(remedy.nodes, "float16")}


def test_a_remedy_aims_at_the_users_metric():
    def within(expected, actual):
        return np.mean(np.abs(actual["joined"] - expected["joined"])[:, 4:] < 0.05)

    remedy = workbench.compare(models.detector(), "vsi-sim", pictures()).remedy(metric=within, at_least=0.99)
    shipped, right = (fakes.plain(model, {"x": UNSEEN}) for model in (remedy.model, models.detector()))
    assert within(right, shipped) >= 0.99 and len(remedy.layers) == 1


def test_a_ruined_model_on_a_faulty_device_gets_both_remedies():
    model, x = models.rms_norm()

    def device(model, feed):
        for node in model.graph.node:
            node.op_type = "Sin" if node.name == "tanh" else node.op_type
        return in_own_types(model, feed)

    remedy = workbench.compare(halved(model), device, x).remedy()
    assert "square" in remedy.layers and remedy.on_cpu == ("tanh",)
    assert remedy.comparison.ok and remedy.comparison.usable


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"allow": ["int6"]}, "Did you mean 'int16'"),
        ({"metric": max}, "at_least="),
        ({"allow": []}, "cannot be reached"),
    ],
)
def test_a_bad_aim_is_refused(options, words):
    with pytest.raises(workbench.WorkbenchError, match=words):
        workbench.compare(models.detector(), "vsi-sim", pictures(2)).remedy(**options)


def test_a_remedy_is_advised_only_where_it_can_run(tmp_path):
    model, feed = build.cnn()
    device = fakes.faulty({"conv2": fakes.garbled})
    live, of_log = (workbench.compare(model, x, feed) for x in (device, workbench.record(model, device, feed)))
    results = live, of_log, workbench.load(live.save(tmp_path / "result")), pickle.loads(pickle.dumps(live))
    pages = [result.findings[0]._repr_html_() for result in results]
    assert ["remedy()" in page for page in pages] == [True, False, False, False]
    assert [".export(" in page for page in pages] == [True, True, False, False]


def test_where_only_inputs_are_quantized_the_layer_before_a_float_one_stays_quantized():
    original, model = models.quantized_at_inputs([1 / 255, 0.01, 0.15])
    remedy = workbench.compare(model, fakes.plain, pictures(), golden=original).remedy(sqnr_db=35, allow=["float"])
    assert remedy.layers == ("flat", "dense") and reached_db(remedy, original) > 33


def test_quantizing_again_leaves_no_product_in_float():
    original, model = models.quantized_at_inputs([1 / 255, 0.15, 0.15])
    remedy = workbench.compare(model, fakes.plain, pictures(), golden=original).remedy(sqnr_db=28)
    real = {node.output[0] for node in remedy.model.graph.node if node.op_type == "DequantizeLinear"}
    products = [node for node in remedy.model.graph.node if node.op_type in ("Conv", "MatMul")]
    assert remedy.layers == () and [real.issuperset(node.input) for node in products] == [True] * 3
