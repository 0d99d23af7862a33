"""The second answer: how far the shipped outputs are from the original's."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import workbench
from tests import build, fakes, tflite
from tests.accuracy.models import detector, halved, in_own_types, output, pictures, rms_norm, sqnr_db, stack
from workbench._cli.main import main


@pytest.fixture(scope="module")
def ruined():
    return workbench.compare(detector(), "vsi-sim", pictures())


def closeness(expected, actual):
    return -max(float(np.abs(actual[name] - x).max()) for name, x in expected.items())


def test_accuracy_is_that_of_the_shipped_outputs_against_the_float_model():
    result = workbench.compare(stack(), "vsi-sim", pictures())
    shipped = [workbench.record(result.quantized_model, "vsi-sim", x, layers=[])["conv3"] for x in pictures()]
    expected = sqnr_db(np.stack(shipped), np.stack([output(stack(), x) for x in pictures()]))
    (row,) = result.accuracy.itertuples()
    assert result.usable and (row.output, row.sqnr_db) == ("conv3", pytest.approx(expected, abs=0.01))
    assert row.device_sqnr_db > row.quantization_sqnr_db + 10
    assert "at float32" not in str(result) and "in uint8" in str(result)


def test_top1_is_against_the_float_models_classes():
    net = build.Net(opset=17)
    weights = net.normal(16, 1) + net.normal(16, 10, scale=0.003)  # classes that are nearly tied
    model, _ = net.done(net.MatMul("logits", net.input("x", net.normal(32, 16)), weights))
    result = workbench.compare(model, "vsi-sim", x := net.feed["x"])
    shipped = workbench.record(result.quantized_model, "vsi-sim", x)["logits"]
    assert result.accuracy.top1[0] == (shipped.argmax(1) == output(model, x).argmax(1)).mean() < 0.5
    assert result.ok and not result.usable


def test_lost_scores_make_a_detector_unusable_whatever_its_sqnr(ruined):
    assert ruined.ok and not ruined.usable and ruined.accuracy.sqnr_db[0] > 40
    first, second, third, *_ = str(ruined).splitlines()
    assert first.startswith("UNUSABLE") and "part 'scores'" in second and "share one scale" in third
    assert 'class="verdict ok' not in ruined._repr_html_()


@pytest.mark.parametrize("model", [build.cnn, build.encoder, build.lstm, build.detector])
@pytest.mark.parametrize("device", [fakes.plain, fakes.narrow("float16")], ids=["float32", "float16"])
def test_a_working_model_is_usable(model, device):
    model, feed = model()
    result = workbench.compare(model, device, feed)
    assert result.usable and len(result.accuracy) == len(model.graph.output)


def test_a_float16_model_is_measured_against_itself_in_float32():
    model, x = rms_norm()
    result = workbench.compare(halved(model), in_own_types, x)
    expected = sqnr_db(output(halved(model), x, in_own_types), output(model, x))
    assert result.ok and not result.usable and result.accuracy.sqnr_db[0] == pytest.approx(expected, abs=0.1)


def test_a_device_that_hides_an_overflow_gets_no_green_banner():
    model, x = rms_norm()
    result = workbench.compare(halved(model), "cpu", x)
    assert "the model is ruined" in str(result) and 'class="verdict ok' not in result._repr_html_()


def test_a_fault_that_ruins_the_outputs_gives_both_answers():
    result = workbench.compare(stack(), fakes.faulty({"conv2": np.negative}), pictures(1))
    assert [line.split(":")[0] for line in str(result).splitlines()[:2]] == ["FAULT", "Not usable"]


def test_both_answers_are_stored_and_exported(ruined, tmp_path):
    loaded = workbench.load(ruined.save(tmp_path / "result"))
    assert not loaded.usable and loaded.accuracy.equals(ruined.accuracy) and str(loaded) == str(ruined)
    content = json.loads(ruined.to_json(tmp_path / "result.json").read_text())
    assert (content["ok"], content["usable"], content["accuracy"][0]["output"]) == (True, False, "joined")


def test_a_gate_demands_a_usable_model_only_if_asked():
    assert not workbench.assert_matches(detector(), "vsi-sim", pictures(2)).usable
    with pytest.raises(AssertionError, match="UNUSABLE"):
        workbench.assert_matches(detector(), "vsi-sim", pictures(2), usable=True)


def test_a_bound_on_the_users_metric_decides_in_both_directions():
    assert workbench.compare(detector(), "vsi-sim", pictures(2), metric=closeness, at_least=-50).usable
    with pytest.raises(AssertionError, match=r"at least -0\.001 is needed"):
        workbench.assert_matches(stack(), "vsi-sim", pictures(2), metric=closeness, at_least=-0.001)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"at_least": 1}, "Pass that function too"),
        ({"metric": closeness, "at_least": "high"}, "is a number"),
        ({"metric": closeness, "at_least": {"recall": 1}}, "gives no 'recall'"),
    ],
)
def test_a_bad_bound_is_refused(options, words):
    with pytest.raises(workbench.WorkbenchError, match=words):
        workbench.compare(stack(), "cpu", pictures(1), **options)


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        ("", 0),
        ("--usable", 1),
        ("--metric own:half --at-least 0.4", 0),
        ("--metric own:half --at-least 0.6", 1),
        ("--metric own:half --at-least 0.4 --at-least metric=0.6", 1),
    ],
)
def test_the_command_demands_a_usable_model_only_if_asked(flags, code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(detector(), "model.onnx")
    np.save("x.npy", pictures()[0])
    Path("own.py").write_text("def half(expected, actual): return 0.5")
    assert main(f"compare model.onnx vsi-sim --inputs x.npy {flags}".split()) == code


@tflite.needs_litert
def test_a_tflite_model_is_measured_against_its_float_model_and_is_not_rewritten():
    net = tflite.cnn()
    model, feed = tflite.converted(net, "int8")
    result = workbench.compare(model, tflite.run, feed, golden=net.bytes())
    assert result.usable and 15 < result.accuracy.sqnr_db[0] < 60
    with pytest.raises(workbench.WorkbenchError, match=r"cannot do for a \.tflite"):
        result.remedy(sqnr_db=70)
    assert workbench.compare(
        model, tflite.faulty("down", 1, np.negative), feed, golden=net.bytes()
    ).remedy().layers == ("down",)
