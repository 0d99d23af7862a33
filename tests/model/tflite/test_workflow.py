"""All that works on ONNX models works on TFLite models: causes, fusions, logs, dumps, loss, repros and the command."""

import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest
from PIL import Image

import workbench
from tests import tflite
from tests.logs.dumps.writers import lines, put
from tests.tflite import Net, cnn, converted, faulty, needs_litert, pack, unpack
from workbench import WorkbenchError
from workbench._cli.main import main

pytestmark = needs_litert
SCHEMES = ["float32", "int8", "uint8"]


def found(result):
    return [(finding.layers, finding.cause, finding.severity) for finding in result.findings]


def as_hwio(weights):
    """The weights as a kernel sees them that takes their memory for another order of axes."""
    return np.moveaxis(weights, 0 if weights.shape[0] > 1 else -1, -1 if weights.shape[0] > 1 else 0).reshape(
        weights.shape
    )


@pytest.mark.parametrize("scheme", [*SCHEMES, "int16", "dynamic"])
@pytest.mark.parametrize("layer", ["stem", "depthwise", "down", "logits"])
@pytest.mark.parametrize(
    ("position", "change", "cause"), [(2, np.zeros_like, "missing-bias"), (1, as_hwio, "transposed-weights")]
)
def test_a_lost_bias_or_reordered_weights_are_pinned_to_that_layer_alone(scheme, layer, position, change, cause):
    model, feed = converted(cnn(), scheme)
    result = workbench.compare(model, faulty(layer, position, change, tflite.xnnpack), feed)
    assert found(result) == [((layer,), cause, "fault")]


def with_option(layer, **fields):
    def device(content, feed):
        model = unpack(content)
        for operator in (graph := model.subgraphs[0]).operators:
            if graph.tensors[operator.outputs[0]].name.decode() == layer:
                vars(operator.builtinOptions).update(fields)
        return tflite.run(pack(model), feed)

    return device


def test_a_lost_fused_activation_is_named_in_tflites_words():
    net = cnn()
    result = workbench.compare(net.bytes(), with_option("down", fusedActivationFunction=0), net.feed)
    assert found(result) == [(("down",), "activation", "fault")]
    assert result.findings[0].evidence.startswith("The output of CONV_2D 'down'")


def test_a_wrong_channel_is_called_a_channel():
    net = cnn()
    result = workbench.compare(
        net.bytes(), faulty("down", 2, lambda bias: bias + (np.arange(12) == 5).astype("f")), net.feed
    )
    assert "all in channel 5 of 12 (axis 3)" in result.findings[0].evidence


def test_the_plots_of_a_loaded_result_know_the_channels(tmp_path):
    net = cnn()
    workbench.compare(net.bytes(), faulty("down", 2, np.zeros_like), net.feed).save(tmp_path / "result")
    layer = workbench.load(tmp_path / "result")["down"]
    assert layer.plot(kind="channels").axes[0].get_ylabel() == "channel (axis 3)"
    assert layer.plot(kind="positions").axes[0].images[0].get_array().shape == (8, 8)


@pytest.mark.parametrize("scheme", ["int8", "uint8"])
@pytest.mark.parametrize(
    ("slip", "words"),
    [(lambda x: x[..., ::-1].copy(), "BGR for RGB"), (lambda x: (x.astype(int) + 128).astype(x.dtype), "off by 128")],
)
def test_a_slip_of_the_host_is_named(scheme, slip, words):
    model, feed = converted(cnn(), scheme)
    result = workbench.compare(model, lambda content, feed: tflite.run(content, {"image": slip(feed["image"])}), feed)
    assert [(f.side, f.cause) for f in result.findings] == [("host", "input")] and words in result.findings[0].evidence


def test_devices_that_quantize_onnx_models_refuse():
    net = cnn()
    with pytest.raises(WorkbenchError, match="gets ONNX models"):
        workbench.compare(net.bytes(), "rknn-sim", net.feed)
    with pytest.raises(WorkbenchError, match="takes an ONNX model"):
        workbench.quantize(net.bytes(), "vsi-sim", net.feed)


def test_a_tenth_of_a_percent_of_noise_in_a_float_convolution_is_a_fault():
    net = cnn()
    noisy = faulty("down", 1, lambda weights: weights * (1 + Net().random(*weights.shape, scale=1e-3)))
    assert [(f.layers, f.severity) for f in workbench.compare(net.bytes(), noisy, net.feed).findings] == [
        (("down",), "fault")
    ]


def test_a_requantization_that_truncates_is_reported():
    model, feed = converted(cnn(), "int8")
    log = dict(workbench.record(model, tflite.run, feed))
    stored = unpack(model).subgraphs[0].tensors
    scales = {tensor.name.decode(): tensor.quantization.scale for tensor in stored if tensor.quantization}
    half_a_step = scales["project"] / 2 / scales[stored[8].name.decode()]
    low = faulty("project", 2, lambda bias: (bias - half_a_step).astype(np.int32))
    assert log.keys() > {"project"} and [f.layers for f in workbench.compare(model, low, feed).findings] == [
        ("project",)
    ]


def fusing(content, feed):
    """A device that loses a bias when it fuses `project` with the ADD after it."""
    graph = unpack(content).subgraphs[0]
    is_tapped = b"project" in [graph.tensors[at].name for at in graph.outputs]
    return (tflite.run if is_tapped else faulty("project", 2, np.zeros_like))(content, feed)


@pytest.mark.parametrize("scheme", ["float32", "int8"])
def test_a_fault_that_taps_hide_is_bisected_and_exported(scheme, tmp_path):
    model, feed = converted(cnn(), scheme)
    (finding,) = workbench.compare(model, fusing, feed).findings
    assert (finding.cause, finding.tap, set(finding.layers)) == ("fusion", "project", {"project", "add"})
    small = (finding.export(tmp_path) / "model.tflite").read_bytes()
    assert len(unpack(small).subgraphs[0].operators) == 2 and len(small) < len(model) / 4


def test_a_repro_from_a_log_runs_on_litert_alone(tmp_path):
    model, feed = converted(cnn(), "int8")
    log = workbench.record(model, faulty("down", 2, np.zeros_like), feed)
    folder = workbench.compare(model, log).findings[0].export(tmp_path)
    (folder / "workbench.py").write_text("raise ImportError")
    ran = subprocess.run([sys.executable, folder / "reproduce.py"], capture_output=True, text=True)
    assert ran.returncode == 0 and "The fault does not show" in ran.stdout
    assert "model.tflite has 1 layer(s)" in (folder / "README.txt").read_text()


def test_a_remedy_keeps_the_faulty_layer_on_the_cpu():
    net = cnn()
    remedy = workbench.compare(net.bytes(), faulty("down", 2, np.zeros_like), net.feed).remedy()
    assert remedy.layers == ("down",) and remedy.comparison.ok
    assert workbench.compare(remedy.model, remedy.device, net.feed).ok


def test_the_reference_kernels_can_be_the_reference():
    model, feed = converted(cnn(), "int8")
    reference = workbench.device("litert", kernels="reference")
    assert not workbench.compare(model, tflite.xnnpack, feed, reference=reference).findings
    result = workbench.compare(model, faulty("down", 2, np.zeros_like), feed, reference=reference)
    assert [finding.layers for finding in result.findings] == [("down",)]


def test_a_data_set_is_spread_over_workers():
    net = cnn()
    samples = [net.random(1, 16, 16, 3) for _ in range(5)]
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        result = workbench.compare(net.bytes(), "litert", samples, executor=pool)
    assert not result.findings and len(result.samples) == 5


@pytest.mark.parametrize(("scheme", "black"), [("int8", -128), ("uint8", 0), ("float32", 0)])
def test_a_picture_fills_the_inputs_range(scheme, black):
    log = workbench.record(converted(cnn(), scheme)[0], tflite.run, Image.new("RGB", (40, 30)))
    assert set(log.samples[0].inputs["image"].ravel()) == {black}


def test_real_values_are_quantized_for_an_integer_input_unless_they_do_not_fit():
    model, feed = converted(net := cnn(), "int8")
    np.testing.assert_array_equal(
        workbench.record(model, tflite.run, net.feed).samples[0].inputs["image"], feed["image"]
    )
    with pytest.raises(WorkbenchError, match="takes int8 codes for real values from"):
        workbench.compare(model, tflite.run, feed["image"].astype(np.float32))


def test_a_tapped_model_gives_a_log_in_the_users_own_program():
    model, feed = converted(cnn(), "int8")
    outputs = faulty("project", 2, np.zeros_like)(workbench.tap(model), feed)
    assert found(workbench.compare(model, outputs, feed)) == [(("project",), "missing-bias", "fault")]
    assert list(tflite.run(workbench.tap(model, ["add"]), feed)) == ["classes", "add"]


def vsi_dump(folder, model, feed, device, form):
    """Write a dump as VeriSilicon's driver does: dequantized and NCHW, with its own transposition of the input."""
    grids = {t.name.decode(): t.quantization for t in unpack(model).subgraphs[0].tensors}
    tensors = feed | dict(workbench.record(model, device, feed))
    del tensors["flat"]  # a reshape needs no kernel
    for node, (name, x) in enumerate(tensors.items()):
        real = (x.astype(int) - grids[name].zeroPoint[0]) * grids[name].scale[0] if grids[name] else x
        put(folder / form.format(node), lines(np.moveaxis(real, -1, 1), "%f"))


@pytest.mark.parametrize("form", ["LayerDump/layerOut_0_uid_-1_NodeID_{}_Layer.txt", "{0}_Layer_operation_{0}.txt"])
@pytest.mark.parametrize("wrong", [None, "project"])
@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_dump_of_verisilicons_driver_is_judged(scheme, wrong, form, tmp_path):
    model, feed = converted(cnn(), scheme)
    vsi_dump(tmp_path, model, feed, faulty(wrong, 2, np.zeros_like), form)
    result = workbench.compare(model, tmp_path, feed)
    assert found(result) == ([((wrong,), "missing-bias", "fault")] if wrong else [])
    assert workbench.read_log(tmp_path, model, feed).matches.set_index("tensor").layout["add"] == "channels first"


def test_a_float_model_that_the_device_quantized_is_judged_as_quantized():
    model, feed = converted(net := cnn(), "uint8")
    grids = {t.name.decode(): t.quantization for t in unpack(model).subgraphs[0].tensors}
    for wrong in None, "down":
        codes = feed | dict(workbench.record(model, faulty(wrong, 2, np.zeros_like), feed))
        log = {name: (x - np.float32(grids[name].zeroPoint[0])) * grids[name].scale[0] for name, x in codes.items()}
        result = workbench.compare(net.bytes(), log)
        assert [(f.layers[0], f.cause) for f in result.findings] == ([(wrong, "missing-bias")] if wrong else [])


@pytest.mark.parametrize("renamed", [False, True])
def test_the_float_model_gives_each_layers_quantization_loss(renamed):
    model, feed = converted(net := cnn(), "int8")
    original = unpack(net.bytes())
    for at, tensor in enumerate(original.subgraphs[0].tensors if renamed else ()):
        tensor.name = f"float{at}"
    table = workbench.compare(model, tflite.run, feed, golden=pack(original)).quantization
    assert len(table) == 9 and table.op[0] == "CONV_2D" and table.sqnr_db.between(15, 60).all()


def test_a_runtime_of_onnx_models_says_that_it_ran_the_twin():
    result = workbench.compare(cnn().bytes(), "cpu")
    assert not result.findings and "ran Workbench's translation of the model into ONNX" in str(result)


def test_the_command_compares_taps_and_reports(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, feed = converted(cnn(), "int8")
    (tmp_path / "m.tflite").write_bytes(model)
    np.savez("x.npz", **feed)
    workbench.record(model, faulty("down", 2, np.zeros_like), feed).save("board.log")
    assert main(["compare", "m.tflite", "litert", "--inputs", "x.npz", "--option", "kernels=reference"]) == 0
    assert main(["compare", "m.tflite", "board.log", "--html", "r.html", "--save", "r.result"]) == 1
    assert "DEPTHWISE_CONV_2D" in (tmp_path / "r.html").read_text()
    assert workbench.load("r.result").findings[0].layers == ("down",)
    assert main(["tap", "m.tflite", "--output", "t.tflite"]) == main(["tap", "m.tflite", "--output", "kit"]) == 0
    assert len(tflite.run((tmp_path / "t.tflite").read_bytes(), feed)) == 9 and (tmp_path / "kit/model.tflite").exists()
    assert main(["tap", "m.tflite", "--output", "t.onnx"]) == 2
