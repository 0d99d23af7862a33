"""Ways out, each checked here without the product's help."""

import numpy as np
import onnx
import pytest
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel

import workbench
from tests import build, fakes
from tests.diagnose.fusing import Fusing, deep
from tests.model.models import FORMS

MODEL, FEED = deep(8)


def sqnr_db(model, original, feed):
    (actual,), (expected,) = (fakes.plain(m, feed).values() for m in (model, original))
    return 10 * np.log10(np.sum(expected.astype(float) ** 2) / np.sum((actual.astype(float) - expected) ** 2))


@pytest.mark.parametrize("layers", [None, []])
def test_faulty_layers_are_kept_on_the_cpu_and_no_others(layers):
    device = fakes.faulty({"dense1": fakes.garbled, "tanh5": fakes.scaled(2)})
    remedy = workbench.compare(MODEL, device, FEED, layers=layers).remedy()
    table = remedy.comparison.layers
    assert remedy.layers == ("dense1", "tanh5") == tuple(table[table.placement == "cpu"].name)
    assert remedy.comparison.ok
    mended = workbench.record(remedy.model, remedy.device, FEED, layers=[])["add7"]
    np.testing.assert_allclose(mended, fakes.plain(MODEL, FEED)["add7"], atol=1e-5)


def test_a_bad_fusion_is_blocked_by_one_tap():
    device = Fusing(("dense2", "tanh2"))
    remedy = workbench.compare(MODEL, device, FEED).remedy()
    assert (remedy.layers, remedy.taps, remedy.comparison.ok) == ((), ("dense2",), True)
    np.testing.assert_allclose(device(remedy.model, FEED)["add7"], fakes.plain(MODEL, FEED)["add7"], atol=1e-5)


def test_a_healthy_run_needs_no_change():
    assert repr(workbench.compare(MODEL, "cpu", FEED).remedy()).startswith("Nothing needs to change.")


@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
def test_a_quantized_model_reaches_its_target_with_some_layers_in_float(form):
    original, feed = build.cnn(3)
    model, _ = build.quantized((original, feed), form=form, weights="QUInt8")
    target = sqnr_db(model, original, feed) + 5
    remedy = workbench.compare(model, "cpu", feed, golden=original).remedy(sqnr_db=target)
    onnx.checker.check_model(remedy.model)
    assert sqnr_db(remedy.model, original, feed) == pytest.approx(remedy.sqnr_db, abs=0.1)
    assert remedy.sqnr_db >= target
    assert remedy.comparison.findings == []
    assert set(remedy.layers) <= set(remedy.nodes) < {node.name for node in original.graph.node}
    assert any("Quantize" in node.op_type for node in remedy.model.graph.node)


def test_the_names_make_the_float16_converter_spare_the_layer_that_overflows():
    net = build.Net()
    x = net.Mul("large", net.dense("first", net.input("x", net.normal(4, 8)), 8, 8), 400.0)
    original, feed = net.done(net.dense("last", net.Tanh("tanh", net.Sin("sin", net.Mul("square", x, x))), 8, 8))
    original.graph.node[3].op_type, original.graph.node[4].op_type = "Sqrt", "Log"

    def converted(**options):
        return convert_float_to_float16(
            onnx.ModelProto.FromString(original.SerializeToString()), keep_io_types=True, **options
        )

    remedy = workbench.compare(converted(), "cpu", feed, golden=original).remedy(sqnr_db=40)
    assert remedy.layers == ("square", "sin")
    spared = OnnxModel(converted(node_block_list=remedy.nodes))
    spared.topological_sort()
    spared.remove_cascaded_cast_nodes()  # the converter leaves a Cast to float16 between two spared nodes
    assert workbench.compare(spared.model, "cpu", feed, golden=original).quantization.sqnr_db.min() > 40


def test_a_simulator_is_given_the_mixed_model():
    original, feed = build.cnn(3)
    result = workbench.compare(original, "vsi-sim", feed)
    remedy = result.remedy(sqnr_db=result.quantization.sqnr_db.iloc[-1] + 3)
    assert remedy.layers
    assert remedy.comparison.ok
    assert "simulator" in repr(remedy)


@pytest.mark.parametrize(("target", "words"), [(200, "cannot be reached"), ("high", "number of decibels")])
def test_a_target_out_of_reach_is_said_to_be(target, words):
    original, feed = build.cnn()
    with pytest.raises(workbench.WorkbenchError, match=words):
        workbench.compare(original, "vsi-sim", feed).remedy(sqnr_db=target)


def test_what_cannot_be_checked_is_refused():
    log = workbench.record(MODEL, fakes.faulty({"dense1": fakes.garbled}), FEED)
    with pytest.raises(workbench.WorkbenchError, match="cannot be run again"):
        workbench.compare(MODEL, log).remedy()
    with pytest.raises(workbench.WorkbenchError, match="golden="):
        workbench.compare(MODEL, "cpu", FEED).remedy(sqnr_db=30)


def test_most_layers_may_return_to_float():
    net = build.Net()
    x = net.Relu("relu", net.conv("conv1", net.input("x", net.normal(1, 3, 8, 8)), 3, 8))
    original, feed = net.done(net.Softmax("softmax", net.conv("conv3", net.conv("conv2", x, 8, 8), 8, 8), axis=1))
    model, _ = build.quantized((original, feed), weights="QUInt8")
    remedy = workbench.compare(model, "cpu", feed, golden=original).remedy(sqnr_db=38)
    assert {"conv2", "conv3"} <= set(remedy.layers) <= set(remedy.comparison.quantization.name)
    assert sqnr_db(remedy.model, original, feed) >= 38


def test_a_model_with_float16_inputs_is_measured_against_its_float32_original():
    original, feed = build.cnn(3)
    model, half = convert_float_to_float16(build.cnn(3)[0]), {"x": feed["x"].astype(np.float16)}
    assert 50 < workbench.compare(model, "cpu", half, golden=original).remedy(sqnr_db=50).sqnr_db < 90


def test_a_fusion_that_another_fault_hides_is_mended_too():
    def device(model, feed):
        fused = "dense4" in {node.name for node in model.graph.node} - {v.name for v in model.graph.output}
        return fakes.faulty({"dense1": fakes.garbled} | ({"tanh4": fakes.scaled(0.5)} if fused else {}))(model, feed)

    remedy = workbench.compare(MODEL, device, FEED).remedy()
    assert (remedy.layers, remedy.taps, remedy.comparison.ok) == (("dense1",), ("dense4",), True)


def test_a_model_whose_output_is_a_map_can_be_split():
    def device(model, feed):
        return {name: x + 3 if name == "a" else x for name, x in fakes.plain(model, feed).items()}

    assert workbench.compare(FORMS["zipmap"], device).remedy().layers == ("Softmax_0",)


def test_the_original_may_have_an_older_opset_but_no_newer_one():
    def at(opset):
        net = build.Net(opset=opset)
        x = net.Relu("relu", net.conv("conv1", net.input("x", net.normal(1, 3, 8, 8)), 3, 8))
        return net.done(net.conv("conv3", net.conv("conv2", x, 8, 8), 8, 8))

    model, feed = build.quantized(at(17), weights="QUInt8")
    target = sqnr_db(model, at(17)[0], feed) + 1
    assert workbench.compare(model, "cpu", feed, golden=at(11)[0]).remedy(sqnr_db=target).sqnr_db >= target
    with pytest.raises(workbench.WorkbenchError, match="with one opset"):
        workbench.compare(model, "cpu", feed, golden=at(21)[0]).remedy(sqnr_db=target)


def test_a_device_whose_every_layer_is_wrong_has_no_remedy():
    net = build.Net()
    model, feed = net.done(net.Tanh("tanh", net.input("x", net.normal(64))))
    with pytest.raises(workbench.WorkbenchError, match="no layer would be left"):
        workbench.compare(model, fakes.faulty({"tanh": fakes.garbled}), feed).remedy()


def test_a_remedy_that_passes_in_the_last_round_is_returned(monkeypatch):
    monkeypatch.setattr("workbench._fix.remedy.faults.ROUNDS", 1)
    assert workbench.compare(MODEL, fakes.faulty({"dense1": fakes.garbled}), FEED).remedy().layers == ("dense1",)
