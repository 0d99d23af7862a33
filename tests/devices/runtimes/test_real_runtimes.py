"""WebGPU, ncnn, MNN and IREE, each on its real package."""

import importlib.util
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import workbench
from tests import build
from workbench import WorkbenchError

VULKAN = Path("/usr/lib/chromium/vk_swiftshader_icd.json")
MODULES = {"webgpu": ["onnxruntime_ep_webgpu"], "ncnn": ["ncnn", "pnnx"], "mnn": ["MNN"], "iree": ["iree"]}


def device(name, **options):
    """Return the device, or skip the test if its packages are missing."""
    if missing := [module for module in MODULES[name] if not importlib.util.find_spec(module)]:
        pytest.skip(f"{missing[0]} is missing")
    if name == "webgpu" and not VULKAN.exists():
        pytest.skip("needs chromium, for its software Vulkan")
    return workbench.device(name, **({"driver": VULKAN} if name == "webgpu" else {}) | options)


def compare(built, name, **options):
    return workbench.compare(built[0], device(name, **options), built[1])


def reproduce(folder):
    """Run an exported script where Workbench cannot be imported."""
    (folder / "workbench.py").write_text("raise ImportError")
    return subprocess.run([sys.executable, folder / "reproduce.py"], capture_output=True, text=True)


@pytest.mark.parametrize("name", ["ncnn", "mnn", "iree"])
def test_a_healthy_model_passes_at_each_precision_and_each_is_another_arithmetic(name):
    precisions = ["float32", "float16"] + ["bfloat16"] * (name != "mnn")
    errors = []
    for precision in precisions:
        result = compare(build.cnn(), name, precision=precision)
        assert result.ok and f"at {precision}" in str(result) and "unchecked" not in set(result.layers.status)
        errors.append(abs(result["conv4"].device - result["conv4"].golden).max())
    assert errors == sorted(set(errors))


@pytest.mark.parametrize("name", MODULES)
def test_each_layer_of_a_transformer_is_tapped_and_right(name):
    result = compare(build.encoder(), name)
    assert result.ok and set(result.layers.status) <= {"ok", "imprecise"} and "untapped" not in str(result)
    assert "device" in set(result.layers.placement) and ("simulator" in str(result)) == (name == "webgpu")


@pytest.mark.parametrize("name", MODULES)
def test_the_script_shows_a_difference_without_workbench(name, tmp_path):
    net = build.Net()
    model, feed = net.done(net.conv("conv", net.input("x", net.normal(1, 32, 8, 8)), 32, 8))
    result = workbench.compare(model, device(name), feed, strict=True)
    done = reproduce(result.findings[0].export(tmp_path / "repro"))
    assert done.returncode == 1 and "The fault shows." in done.stdout, done.stderr


@pytest.mark.parametrize("name", ["ncnn", "mnn", "iree"])
def test_an_operator_that_the_runtime_lacks_is_named(name):
    net = build.Net()
    x = net.BiasGelu("gelu", net.input("x", net.normal(1, 8)), net.normal(8), domain="com.microsoft")
    model, feed = net.done(net.Tanh("out", net.Cast("cast", x, to=1)))
    with pytest.raises(WorkbenchError, match=f"'{name}' failed while compiling the model as shipped"):
        workbench.compare(model, device(name), feed, max_probes=0)
    (finding,) = compare((model, feed), name).findings
    assert (finding.layers[0], finding.cause) == ("gelu", "unsupported")


@pytest.mark.parametrize("name", ["mnn", "iree"])
def test_unsigned_inputs_and_outputs_keep_their_type(name):
    net = build.Net()
    halved = net.Mul("halved", net.Cast("real", net.input("x", np.uint8([[0, 100, 200, 252]])), to=1), 0.75)
    result = compare(net.done(net.Cast("bytes", halved, to=2)), name)
    assert result.ok and result["bytes"].device.tolist() == [[0, 75, 150, 189]]


def test_ncnn_gives_tensors_that_share_a_blob_each_its_own_batch_axis():
    net = build.Net(opset=17)
    x, weights = net.input("x", net.normal(7, 2, 16)), [net.normal(1, 48, 16, scale=0.25) for _ in range(2)]
    steps = net.Squeeze("steps", net.GRU("gru", x, *weights, hidden_size=16, linear_before_reset=1), [1])
    result = compare(net.done(steps, net.Transpose("items", steps, perm=[1, 0, 2])), "ncnn")
    assert result.ok and result["steps"].device.shape == (7, 2, 16)


@pytest.mark.parametrize("name", ["ncnn", "mnn"])
def test_a_gru_that_resets_after_its_product_is_named(name):
    net = build.Net(opset=17)
    x, weights = net.input("x", net.normal(7, 1, 16)), [net.normal(1, 48, 16, scale=0.25) for _ in range(2)]
    result = compare(net.done(net.Squeeze("steps", net.GRU("gru", x, *weights, hidden_size=16), [1])), name)
    is_mended = np.allclose(result["steps"].device, result["steps"].golden, atol=1e-2)
    assert [finding.cause for finding in result.findings if finding.fails] == ([] if is_mended else ["attribute"])
    assert is_mended or "linear_before_reset=1" in str(result)


def test_mnn_leaves_a_sum_after_a_squeeze_in_its_packed_order(tmp_path):
    net = build.Net(opset=15)
    x = net.Squeeze("squeeze", net.conv("conv", net.input("x", net.normal(1, 8, 6, 1)), 8, 16, kernel=1), [3])
    result = compare(net.done(net.Add("add", np.ones((1, 1, 1), np.float32), x)), "mnn")
    assert result.ok == np.allclose(result["add"].device, result["add"].golden, atol=1e-3)  # a later MNN may be right
    for finding in result.findings:
        assert "add" in finding.layers and reproduce(finding.export(tmp_path / "repro")).returncode == 1


def test_mnn_says_that_it_was_asked_for_the_exact_gelu_and_tests_its_default_on_request():
    net = build.Net(opset=15)
    x = net.input("x", net.normal(4, 64))
    gate = net.Add("gate", net.Erf("erf", net.Div("scaled", x, 2**0.5)), 1.0)
    built = net.done(net.Mul("gelu", net.Mul("gated", x, gate), 0.5))
    exact, default = compare(built, "mnn"), compare(built, "mnn", flags=[])
    assert "tanh form" in str(exact) and "tanh form" not in str(default)
    assert exact["gelu"].status == "ok" != default["gelu"].status


@pytest.mark.parametrize(
    ("name", "error", "status"), [("mnn", 1e-3, "imprecise"), ("mnn", 1e-2, "fault"), ("ncnn", 1e-3, "fault")]
)
def test_only_mnn_is_allowed_the_error_of_its_winograd_convolutions(name, error, status):
    model, feed = build.cnn(width=64)
    log = workbench.record(model, "cpu", feed)
    noisy = log["conv2"] * (1 + error * np.random.default_rng(0).standard_normal(log["conv2"].shape, np.float32))
    sample = replace(log.samples[0], tensors={"relu1": log["relu1"], "conv2": noisy})
    result = workbench.compare(
        model, workbench.Log([sample], replace(log.origin, profile=workbench.device(name).profile)), feed
    )
    assert result["conv2"].status == status


def test_mnn_never_imports_the_module_that_sends_telemetry():
    device("mnn")
    code = "from workbench._devices.runtimes.mnn import Mnn; Mnn().open(); import MNN.tools"
    assert (
        "import of MNN.tools halted"
        in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("ncnn", {"precision": "int8"}, "no precision 'int8'"),
        ("mnn", {"precision": "bfloat16"}, "no precision 'bfloat16'"),
        ("iree", {"precision": ["float16"]}, "no precision"),
        ("iree", {"flags": 3}, "flags= is a list"),
        ("webgpu", {"driver": 3}, "driver= is the path"),
        ("ncnn", {"threads": 2}, "Unknown option 'threads'"),
    ],
)
def test_a_bad_option_is_named(name, options, message):
    with pytest.raises(WorkbenchError, match=message):
        workbench.device(name, **options)


def test_a_driver_or_a_flag_that_does_not_exist_is_named():
    with pytest.raises(WorkbenchError, match=r"no Vulkan driver at none\.json"):
        compare(build.cnn(), "webgpu", driver="none.json")
    with pytest.raises(WorkbenchError, match="--no-such-flag"):
        compare(build.cnn(), "iree", flags="--no-such-flag")
