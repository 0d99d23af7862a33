"""A float model and a file of scales, with no log."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest

import workbench
from tests import build, fakes, zoo
from tests.accuracy.models import halved, sqnr_db
from tests.judge.verdicts import faults
from tests.quantization.recovery.tools import quantize, quantizing_device
from tests.quantization.scale_files import entries_of, times, write_ort_tables, written
from workbench._cli.main import main

CASES = Path(__file__).parents[1] / "cases/scales"
MODEL, FEED = build.cnn()
EXACT = fakes.plain  # without VNNI, "cpu" really is wrong on signed weights


def output(model, feed):
    [value] = fakes.plain(model, feed).values()
    return value


@pytest.fixture(scope="module")
def entries():
    return entries_of(quantize(MODEL, [FEED]))


@pytest.mark.parametrize("device", [EXACT, "vsi-sim"])
@pytest.mark.parametrize("kind", ["uint8", "int8"])
def test_acuitys_file_gives_the_outputs_that_acuity_computed(kind, device):
    folder = CASES / "acuity"
    feed = dict(np.load(folder / "inputs.npz"))
    result = workbench.compare(folder / "model.onnx", device, feed, encodings=folder / f"{kind}.quantize")
    assert result.usable and "acuity_mark_perm" in str(result) and "no scales for" not in str(result)
    np.testing.assert_allclose(output(result.quantized_model, feed), np.load(folder / "outputs.npz")[kind], atol=1e-5)
    assert device is EXACT or (result.ok and set(result.layers.placement) == {"device"})


def test_sophgos_table_gives_the_loss_of_its_own_run():
    folder = CASES / "tpu-mlir"
    arguments = {"inputs": folder / "inputs.npz", "encodings": folder / "calibration_table"}
    ours, theirs = (
        workbench.compare(folder / "model.onnx", x, **arguments) for x in (EXACT, folder / "tpu_outputs.npz")
    )
    assert ours.accuracy.sqnr_db[0] == pytest.approx(theirs.accuracy.sqnr_db[0], abs=1)
    assert theirs.ok and "are those of the tool's file" in str(theirs)


@pytest.mark.parametrize("scheme", ["uint8", "by-channel", "uint16"])
def test_the_model_computes_what_the_quantizers_own_does(scheme, tmp_path):
    model, feeds = zoo.yolo()
    theirs = quantize(model, feeds, scheme)
    result = workbench.compare(model, fakes.plain, feeds, encodings=written(tmp_path, entries_of(theirs)))
    onnx.checker.check_model(result.quantized_model, full_check=True)
    ours, right = (fakes.plain(m, feeds[0]) for m in (result.quantized_model, theirs))
    assert result.ok and all(np.array_equal(ours[name], right[name]) for name in right)


def test_a_narrow_range_is_named_and_mended(tmp_path):
    model, feeds = zoo.mobile()[0], zoo.pictures(32, 8)
    file = written(tmp_path, times(entries_of(quantize(model, feeds)), "head_relu", 0.02))
    result = workbench.compare(model, EXACT, feeds, encodings=file)
    assert result.usable is False and result.quantization.nsmallest(1, "local_sqnr_db").name.item() == "head"
    remedy = result.remedy()
    assert remedy.comparison.usable and sqnr_db(output(remedy.model, feeds[0]), output(model, feeds[0])) > 20


def test_a_devices_fault_is_found_in_the_quantized_model(entries, tmp_path):
    result = workbench.compare(
        MODEL, fakes.faulty({"conv2": fakes.scaled(2)}), FEED, encodings=written(tmp_path, entries)
    )
    assert faults(result) == [("conv2",)] and result.quantization is not None


def test_a_device_that_quantizes_by_itself_still_gets_the_float_model(entries, tmp_path):
    result = workbench.compare(MODEL, quantizing_device([FEED]), iter([FEED]), encodings=written(tmp_path, entries))
    assert result.ok and "The device quantized the model itself" in str(result)


def test_a_tables_tensor_before_a_relu_or_with_a_mask_is_not_rounded(tmp_path):
    def rounded(built):
        write_ort_tables(built[0], [built[1]], tmp_path)
        result = workbench.compare(built[0], EXACT, built[1], encodings=tmp_path / "calibration.flatbuffers")
        assert result.ok and result.usable
        nodes = result.quantized_model.graph.node
        return {n.input[0].removesuffix("/unrounded") for n in nodes if n.op_type == "QuantizeLinear"}, str(result)

    names, text = rounded(build.cnn())
    assert {"x", "relu1", "conv2"} <= names and "conv1" not in names and "weights by channel" in text
    names, text = rounded(build.encoder())
    assert "scaled" in names and "masked" not in names and re.search("for .*'masked'.* were not used", text)


def test_a_bias_of_8_bits_is_rounded(entries, tmp_path):
    coarse = entries | {"w1": {"output_dtype": "int8", "y_scale": 100.0}}
    model = workbench.compare(MODEL, "cpu", FEED, encodings=written(tmp_path, coarse)).quantized_model
    [bias] = (onnx.numpy_helper.to_array(t) for t in model.graph.initializer if t.name == "conv1/bias/quantized")
    assert not bias.any()


@pytest.mark.parametrize("is_folded", [False, True])
def test_a_norm_is_folded_only_if_the_weights_scales_say_so(is_folded, tmp_path):
    net = build.Net()
    weights, ones = net.normal(4, 3, 3, 3), np.ones(4, np.float32)
    x = net.Conv("conv", net.input("x", net.normal(1, 3, 8, 8)), weights)
    model, feed = net.done(net.BatchNormalization("norm", x, 20 * ones, 0 * ones, 0 * ones, ones))
    scales = {"x": 0.03, "norm": 4.0, "w0": float(abs(weights).max()) / 127 * (20 if is_folded else 1)}
    file = written(tmp_path, {name: {"output_dtype": "int8", "y_scale": scale} for name, scale in scales.items()})
    result = workbench.compare(model, "cpu", feed, encodings=file)
    assert result.accuracy.sqnr_db[0] > 30
    assert any(node.op_type == "BatchNormalization" for node in result.quantized_model.graph.node) != is_folded


def test_entries_that_are_not_used_are_named(entries, tmp_path):
    odd = entries | {"elsewhere": entries["x"], "w2": {"output_dtype": "int8", "y_scale": [0.1, 0.2, 0.3]}}
    text = str(workbench.compare(MODEL, "cpu", FEED, encodings=written(tmp_path, odd)))
    assert "'elsewhere' were not used" in text and "'w2' were not used" in text


def test_a_file_that_cannot_be_applied_is_refused(entries, tmp_path):
    for model, changed, words in [
        (MODEL, {f"other {name}": entry for name, entry in entries.items()}, "does not fit"),
        (MODEL, entries | {"pool": {"output_dtype": "int4", "y_scale": 1.0}}, "'pool' 4 bits"),
        (halved(MODEL), {"relu1": entries["relu1"]}, "float32 model"),
    ]:
        with pytest.raises(workbench.WorkbenchError, match=words):
            workbench.compare(model, "cpu", FEED, encodings=written(tmp_path, changed))


def test_the_command_fails_on_ruinous_scales(entries, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(MODEL, "model.onnx")
    np.savez("inputs.npz", **FEED)
    flags = ["--inputs", "inputs.npz", "--encodings", "model.encodings", "--usable", "--quantized", "qdq.onnx"]
    for factor, code in (1, 0), (1000, 1):
        written(tmp_path, times(entries, "softmax", factor))
        assert main(["compare", "model.onnx", "vsi-sim", *flags]) == code
    assert any(node.op_type == "QuantizeLinear" for node in onnx.load("qdq.onnx").graph.node)
