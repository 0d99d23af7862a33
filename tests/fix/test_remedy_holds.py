"""A remedy is confirmed on all samples, and never claims a goal that it misses."""

import numpy as np
import onnx
import pytest

import workbench
from tests import build, fakes
from tests.accuracy import models
from tests.accuracy.models import output, pictures, sqnr_db, vectors
from workbench._fix.remedy.trial import Trial


def with_outlier():
    """A classifier with one weight that leaves the others of its layer few steps."""
    net = build.Net(opset=17)
    weights = net.normal(32, 32, scale=0.2)
    weights[0, 0] = 40
    x = net.Relu("relu", net.MatMul("first", net.input("x", vectors(1)[0]), weights))
    return net.done(net.dense("y", net.Tanh("tanh", net.dense("second", x, 32, 32)), 32, 10))[0]


FLOAT = with_outlier()
XS = [x * (np.arange(32) > 0) for x in vectors(200)]
INT8 = workbench.quantize(FLOAT, "vsi-sim", XS)
LABELS = [output(FLOAT, x).argmax() for x in XS]


def accuracy(model):
    return np.mean([output(model, x).argmax() == label for x, label in zip(XS, LABELS, strict=True)])


def test_with_labels_the_accuracy_comes_back_to_within_a_point():
    remedy = workbench.evaluate(INT8, fakes.plain, XS, golden=FLOAT, labels=LABELS).remedy()
    assert accuracy(INT8) < 0.8 and accuracy(remedy.model) >= 0.99 and len(remedy.comparison.samples) == 200


def test_an_iterator_is_refused_and_a_log_serves_whole():
    with pytest.raises(workbench.WorkbenchError, match="Pass a list"):
        workbench.compare(INT8, "cpu", iter(XS[:40]), golden=FLOAT).remedy()
    remedy = workbench.compare(INT8, workbench.record(INT8, fakes.plain, XS[:40]), golden=FLOAT).remedy()
    assert len(remedy.comparison.samples) == 40 and remedy.comparison.usable is not False


def test_an_sqnr_is_reached_on_a_faulty_device_too():
    model = workbench.quantize(models.stack(), "vsi-sim", pictures())
    second = [node.output[0] for node in model.graph.node if node.op_type == "Conv"][1]
    remedy = workbench.compare(model, fakes.faulty({second: np.zeros_like}), pictures(), golden=models.stack()).remedy(
        25
    )
    assert remedy.on_cpu == ("conv2",) and remedy.comparison.ok and remedy.comparison.accuracy.sqnr_db[0] >= 25


def test_an_sqnr_is_reached_where_a_mended_device_still_rounds_badly():
    model = workbench.quantize(models.stack(), "vsi-sim", pictures())
    convs = [node.output[0] for node in model.graph.node if node.op_type == "Conv"]
    damages = {
        convs[1]: np.zeros_like,
        convs[0]: lambda x: x + np.float32(0.001 * np.ptp(x)) * np.sign(np.sin(1e4 * x)),
    }
    result = workbench.compare(model, fakes.faulty(damages), pictures(), golden=models.stack())
    goal = result.accuracy.quantization_sqnr_db[0]
    remedy = result.remedy(goal, allow=["float"])
    assert remedy.comparison.ok and remedy.comparison.accuracy.sqnr_db[0] >= goal


def test_float_layers_join_16_bit_ones_in_a_valid_model():
    model = workbench.quantize(models.stack(), "vsi-sim", pictures())
    remedy = workbench.compare(model, "cpu", pictures(), golden=models.stack()).remedy(42, allow=["int16", "float"])
    assert remedy.layers and "16 bits" in repr(remedy)
    assert sqnr_db(output(remedy.model, pictures()[0]), output(models.stack(), pictures()[0])) > 39


def test_names_that_the_users_file_lacks_are_not_handed_to_a_tool():
    model = onnx.load_from_string(FLOAT.SerializeToString())
    for node in model.graph.node:
        node.name = ""
    remedy = workbench.compare(model, "vsi-sim", XS[:8]).remedy(sqnr_db=20, allow=["float"])
    with pytest.raises(workbench.WorkbenchError, match=r"remedy\.float_model"):
        remedy.settings("onnxruntime")
    assert remedy.nodes and set(remedy.nodes) <= {node.name for node in remedy.float_model.graph.node}


def test_stop_gives_the_best_so_far(monkeypatch):
    result, outcome, calls = workbench.evaluate(INT8, "cpu", XS[:40], golden=FLOAT), Trial.outcome, iter(range(99))

    def stopped(*arguments):
        if next(calls) == 2:
            raise KeyboardInterrupt
        return outcome(*arguments)

    monkeypatch.setattr(Trial, "outcome", stopped)
    remedy = result.remedy(sqnr_db=30, allow=["float"])
    assert remedy.partial and repr(remedy).startswith("Stopped") and "Checked" not in repr(remedy)
    assert result.accuracy.sqnr_db[0] + 5 < remedy.comparison.accuracy.sqnr_db[0]


def test_a_budget_needs_4_bit_weights():
    with pytest.raises(workbench.WorkbenchError, match="4-bit"):
        workbench.compare(INT8, "cpu", XS[:2], golden=FLOAT).remedy(budget="1MB")
