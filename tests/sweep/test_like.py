"""`like=`: the cases come from a model's own layers."""

import numpy as np
import onnx
import pytest

import workbench
from tests import tflite
from tests.sweep.planting import healthy, is_grouped_and_dilated, planted

MODEL = """
<ir_version: 8, opset_import: ["": 17]>
small (float[1, 4, 8, 8] x) => (float[1, 6, 8, 8] y)
<float[6, 2, 1, 1] w = {1, 2, 3, 4, 5, 6, -1, -2, -3, -4, -5, -6}> {
    [conv] a = Conv <group = 2> (x, w)
    [square] b = Mul (a, a)
    [root] y = Sqrt (b)
}
"""


@pytest.fixture
def model():
    return onnx.parser.parse_model(MODEL)


def test_only_the_models_operators_and_their_pairs_are_tried(model):
    result = workbench.sweep(healthy, like=model, cases=10)
    assert result.ok and not result.findings and result.counts.right.sum() == 50
    assert list(result.support.index) == ["Conv", "Mul", "Sqrt", "Conv → Mul", "Mul → Sqrt"]


def test_a_fault_next_to_the_models_attributes_is_found_and_told_apart(model):
    (finding,) = workbench.sweep(planted("Conv", is_grouped_and_dilated), ["Conv"], like=model, cases=30).findings
    assert finding.fails and "`dilations`" in finding.condition and "not the model's own" in finding.evidence


def test_a_fault_far_from_the_models_attributes_does_not_count(model):
    assert workbench.sweep(planted("Conv", lambda call: call.get("group") > 2), ["Conv"], like=model, cases=30).ok


@pytest.mark.parametrize(
    ("applies", "words"),
    [
        (lambda call: call.x[0].shape[-1] > 8, "last axis of `input 0` > 8"),
        (lambda call: abs(call.y).max() > 70, "large"),
    ],
)
def test_a_fault_on_a_nearby_shape_or_on_other_values_is_found(model, applies, words):
    device = planted("Conv", applies)
    assert workbench.compare(model, device).ok
    (finding,) = workbench.sweep(device, like=model, cases=40).findings
    assert finding.ops == ("Conv",) and words in finding.condition


def test_a_real_sample_sets_the_range_of_the_values(model):
    device = planted("Conv", lambda call: abs(call.x[0]).max() > 500)
    assert workbench.sweep(device, ["Conv"], like=model, cases=10).ok
    assert not workbench.sweep(device, ["Conv"], like=model, inputs=np.full((1, 4, 8, 8), 900, "f4"), cases=10).ok


def test_the_units_of_a_quantized_model_stay_whole():
    pictures = list(np.random.default_rng(0).random((4, 1, 1, 8, 8), np.float32))
    result = workbench.sweep("vsi-sim", like=workbench.quantize("digits", "vsi-sim", pictures), cases=5)
    assert result.ok and result.support.loc["Conv", "qdq"] == "right"


@tflite.needs_litert
def test_a_tflite_model_is_swept_on_litert():
    result = workbench.sweep("litert", like=tflite.cnn().bytes(), cases=4)
    assert result.ok and result.support.loc["DEPTHWISE_CONV_2D", "float32"] == "right"
    with pytest.raises(workbench.WorkbenchError, match="is an ONNX model"):
        workbench.sweep("litert", like="digits")
