"""Logs of ONNX Runtime's real quantizer, judged against the float model alone."""

import json
from functools import cache

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import workbench
from tests import build, zoo
from tests.fakes import faulty, plain
from tests.judge.verdicts import causes, faults, require
from tests.quantization.recovery.tools import SCHEMES, changed, log_of, quantize, quantizing_device
from workbench._cli.main import main

BUILDERS = {"mobile": zoo.mobile, "yolo": zoo.yolo, "vit": zoo.vit, "cnn": build.cnn, "encoder": build.encoder}
FOUND = {
    "uint8": "int8, weights by tensor (8 bits, asymmetric)",
    "by-channel": "int8, weights by channel (8 bits, symmetric)",
    "symmetric": "int8, weights by tensor (8 bits, symmetric)",
    "percentile": "int8, weights by tensor (8 bits, symmetric)",
    "uint16": "int16, weights by channel (8 bits, symmetric)",
    "int16": "int16, weights by tensor (16 bits, symmetric)",
}
FAULTS = [
    ("mobile", "head", "lost bias", "missing-bias"),
    ("mobile", "a_depthwise", "wrong pads", "padding"),
    ("mobile", "b_leaky", "wrong slope", "attribute"),
    ("yolo", "/b1.m/Conv", "wrong pads", "padding"),
    ("vit", "/0/up/Add", "lost bias", "missing-bias"),
]
both_forms = pytest.mark.parametrize("raw", [False, True], ids=["dequantized", "raw"])


@cache
def built(name):
    model, feeds = BUILDERS[name]()
    return model, feeds if isinstance(feeds, list) else [feeds]


@cache
def compiled(name, scheme="by-channel", *change):
    model, feeds = built(name)
    return quantize(changed(model, *change) if change else model, feeds, scheme)


def log(name, *settings, raw=False):
    return log_of(compiled(name, *settings), built(name)[1][0], raw)


def compare(name, device, **options):
    model, feeds = built(name)
    return workbench.compare(model, device, feeds[0], **options)


@both_forms
@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("name", BUILDERS)
def test_a_healthy_log_passes_and_its_scheme_is_named(name, scheme, raw):
    result = compare(name, log(name, scheme, raw=raw))
    unseen = {"mask", "tanh"} if name == "encoder" else set()  # a mask has no finer scale, and the tool keeps no tanh
    assert result.ok and set(result.layers.name[result.layers.status == "unchecked"]) <= unseen
    assert {layer for finding in result.findings for layer in finding.layers} <= {"masked"}
    assert FOUND[scheme] in str(result)


@both_forms
@pytest.mark.parametrize(("name", "layer", "change", "cause"), FAULTS)
def test_a_changed_layer_is_pinned_to_its_unit_with_its_cause(name, layer, change, cause, raw):
    ((layers, severity, found),) = causes(compare(name, log(name, "by-channel", layer, change, raw=raw)))
    assert layer in layers and (severity, found) == ("fault", cause)


@both_forms
@pytest.mark.parametrize("stride", [3, 1000])
@pytest.mark.parametrize("name", ["mobile", "yolo", "vit"])
def test_a_thin_log_passes_and_says_that_the_check_is_weaker(name, stride, raw):
    whole, outputs = log(name, raw=raw), [output.name for output in built(name)[0].graph.output]
    result = compare(name, {key: whole[key] for key in [*list(whole)[::-stride], *outputs]})
    assert result.ok and "the check is weaker" in str(result)


def test_a_thin_log_still_shows_a_gross_fault():
    whole = log("yolo", "by-channel", "/b1.m/Conv", "wrong pads")
    (layers,) = faults(compare("yolo", {key: whole[key] for key in list(whole)[::-3]}))
    assert "/b1.m/Conv" in layers


@pytest.mark.parametrize("form", ["npy", "raw-npy", "raw-channels-last"])
@pytest.mark.parametrize("change", [(), ("a_depthwise", "wrong pads")], ids=["healthy", "faulty"])
def test_a_folder_of_files_gives_the_same_verdict(form, change, tmp_path):
    for name, value in log("mobile", "by-channel", *change, raw=form != "npy").items():
        if form.endswith("npy"):
            np.save(tmp_path / f"{name}.npy", value)
        else:
            (np.moveaxis(value, 1, -1) if value.ndim == 4 else value).tofile(tmp_path / f"{name}.bin")
    assert faults(compare("mobile", tmp_path)) == ([change[:1]] if change else [])


@pytest.mark.parametrize("change", [(), ("head", "lost bias")], ids=["healthy", "faulty"])
def test_a_live_device_that_quantizes_by_itself(change):
    model, feeds = built("mobile")
    result = workbench.compare(model, quantizing_device(feeds, *change), feeds)
    assert [layers[0] for layers in faults(result)] == list(change[:1])
    assert len(result.samples) == len(feeds) and FOUND["by-channel"] in str(result)


def test_a_device_that_calibrates_on_each_sample_is_judged_on_the_first():
    model, feeds = built("mobile")
    with pytest.raises(workbench.WorkbenchError, match="new scales for each sample") as caught:
        workbench.compare(model, lambda model, feed: plain(quantize(model, [feed]), feed), feeds)
    assert caught.value.partial.ok


def test_one_rounded_layer_among_float_ones_is_a_finding():
    result = compare("cnn", faulty({"conv2": lambda x: np.rint(x * 20) / 20}))
    assert faults(result) == [("conv2",)] and result.quantized_model is None


def test_strict_asks_about_the_model_as_it_is():
    result = compare("cnn", log("cnn"), strict=True)
    assert not result.ok and result.quantized_model is None


@pytest.mark.parametrize("device", ["cpu", "openvino"])
@pytest.mark.parametrize("scheme", ["uint8", "by-channel", "uint16"])
def test_the_recovered_model_runs_elsewhere_and_gives_the_tools_outputs(scheme, device):
    require(device)
    logged = log("cnn", scheme)
    recovered = compare("cnn", logged).quantized_model
    onnx.checker.check_model(recovered, full_check=True)
    output = workbench.record(recovered, device, built("cnn")[1][0], layers=[])["softmax"]
    np.testing.assert_allclose(output, logged["softmax"], atol=0.03)


def test_the_loss_is_that_of_the_tools_own_model():
    model, feeds = built("yolo")
    quantized = quantize(model, feeds[:1])  # so that the input's grid, which is not logged, can be found
    ours = compare("yolo", log_of(quantized, feeds[0])).quantization
    theirs = workbench.compare(quantized, "cpu", feeds[0], golden=model).quantization
    for output in model.graph.output:
        found, expected = (table.sqnr_db[table.tensor == output.name].iloc[-1] for table in (ours, theirs))
        assert found == pytest.approx(expected, abs=1)


def test_scores_that_were_quantized_with_their_mask_are_named():
    assert "'masked' together with the attention mask" in str(compare("encoder", log("encoder")))


def test_a_recovered_result_is_stored_reported_and_exported(tmp_path):
    result = compare("mobile", log("mobile", "by-channel", "head", "lost bias"))
    assert causes(workbench.load(result.save(tmp_path / "result"))) == causes(result)
    assert "weights by channel" in result.to_html(tmp_path / "report.html").read_text()
    onnx.checker.check_model(result.findings[0].export(tmp_path / "repro") / "model.onnx")


def write_encodings(path, quantized, factor=1):
    """AIMET's file, for a model whose activations are int8."""
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in quantized.graph.initializer}
    rows = {}
    for node in (node for node in quantized.graph.node if node.op_type == "QuantizeLinear"):
        scale, zero = (constants[name].item() for name in node.input[1:])
        row = {"bitwidth": 8, "dtype": "int", "is_symmetric": "False", "scale": scale * factor, "offset": -128 - zero}
        rows[node.input[0].removesuffix("_QuantizeLinear_Input")] = [row]
    path.write_text(json.dumps({"version": "0.6.1", "activation_encodings": rows, "param_encodings": {}}))
    return path


def test_the_tools_file_of_scales_shows_a_fault_that_raw_integers_hide(tmp_path):
    file, logged = write_encodings(tmp_path / "model.encodings", compiled("yolo")), log("yolo", raw=True)
    result = compare("yolo", logged, encodings=file)
    assert not result.findings and "are those of the tool's file" in str(result)
    zero = np.median(logged["boxes"])
    logged["boxes"] = np.rint(zero + (logged["boxes"] - zero) * 0.7).astype(np.int8)
    assert [layers[0] for layers in faults(compare("yolo", logged, encodings=file))] == ["boxes"]


def test_a_file_of_other_scales_is_not_used(tmp_path):
    result = compare("yolo", log("yolo"), encodings=write_encodings(tmp_path / "a.encodings", compiled("yolo"), 1.7))
    assert not result.findings and "does not fit the logged values" in str(result)


def test_a_file_of_scales_for_a_float_run_is_not_used(tmp_path):
    file = write_encodings(tmp_path / "a.encodings", compiled("cnn"))
    model, feeds = built("cnn")
    assert "encodings= was not used" in str(compare("cnn", workbench.record(model, "cpu", feeds[0]), encodings=file))


def test_the_command_line_takes_the_scales_and_writes_the_recovered_model(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(built("cnn")[0], "model.onnx")
    np.savez("log.npz", **log("cnn", raw=True))
    np.savez("inputs.npz", **built("cnn")[1][0])
    write_encodings(tmp_path / "a.encodings", compiled("cnn"))
    flags = ["--inputs", "inputs.npz", "--encodings", "a.encodings", "--quantized", "recovered.onnx"]
    assert main(["compare", "model.onnx", "log.npz", *flags]) == 0
    assert "are those of the tool's file" in capsys.readouterr().out
    assert any(node.op_type == "QuantizeLinear" for node in onnx.load("recovered.onnx").graph.node)
