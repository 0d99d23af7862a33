"""The device `litert`, on the real runtime: its kernels, a real external delegate, an old version, and a GPU."""

import os
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import workbench
from tests import tflite
from tests.devices.c_backends.tools import host, needs
from tests.devices.process.sshd import SSHD, serving
from tests.tflite import Net, cnn, converted, needs_litert
from workbench import WorkbenchError

pytestmark = needs_litert
OLD = os.environ.get("WORKBENCH_TEST_TFLITE_PYTHON")
old = pytest.mark.skipif(not OLD, reason="WORKBENCH_TEST_TFLITE_PYTHON names no Python with tflite_runtime 2.14")
VULKAN = Path("/usr/lib/chromium/vk_swiftshader_icd.json")


@pytest.fixture(scope="module")
def delegate(tmp_path_factory):
    library = tmp_path_factory.mktemp("delegate") / "libadds.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, Path(__file__).with_name("delegate.c")], check=True)
    return library


def placement(result):
    return dict(zip(result.layers.name, result.layers.placement, strict=True))


def reproduce(folder, python=sys.executable):
    """Run an exported script where Workbench cannot be imported."""
    (folder / "workbench.py").write_text("raise ImportError")
    return subprocess.run([python, folder / "reproduce.py"], capture_output=True, text=True)


@pytest.mark.parametrize("kernels", ["xnnpack", "builtin", "reference"])
@pytest.mark.parametrize("scheme", ["float32", "float16", "dynamic", "int8", "uint8", "int16"])
def test_a_healthy_model_passes_on_each_set_of_kernels(kernels, scheme):
    model, feed = converted(cnn(), scheme)
    result = workbench.compare(model, "litert", feed, kernels=kernels)
    assert not result.findings and set(result.layers.status) == {"ok"}
    assert list(result.layers.name) == [
        "stem",
        "depthwise",
        "project",
        "add",
        "down",
        "pool",
        "flat",
        "logits",
        "classes",
    ]
    assert list(result.layers.op[:4]) == ["CONV_2D", "DEPTHWISE_CONV_2D", "CONV_2D", "ADD"]


def test_the_layers_that_xnnpack_leaves_are_on_the_cpu():
    net = Net()
    net.op("CUMSUM", net.conv(net.input(net.random(1, 4, 4, 2)), 4, name="conv"), 1, name="sums", options="Cumsum")
    assert placement(workbench.compare(net.bytes(), "litert")) == {"conv": "device", "sums": "cpu"}


def test_a_model_of_which_xnnpack_takes_nothing_runs_with_a_note():
    net = Net()
    net.op("CUMSUM", net.input(net.random(4, 4)), 1, options="Cumsum")
    result = workbench.compare(net.bytes(), "litert")
    assert result.ok and "XNNPACK takes no layer" in str(result)


def test_each_sample_may_have_its_own_size():
    net = Net()
    net.dense(net.conv(net.input(net.random(1, 8, 8, 3), shapeSignature=[-1, -1, -1, 3]), 4, stride=2), 5)
    for tensor in net.graph.tensors[3::3]:
        tensor.shapeSignature = [-1] * (len(tensor.shape) - 1) + tensor.shape[-1:]
    result = workbench.compare(net.bytes(), "litert", [net.random(2, 9, 6, 3), net.random(1, 4, 5, 3)])
    assert not result.findings and len(result.samples) == 2


@host
def test_the_layers_that_an_external_delegate_took_are_reported(delegate, tmp_path):
    net = cnn()
    result = workbench.compare(net.bytes(), "litert", net.feed, delegate=delegate)
    assert not result.findings and [name for name, at in placement(result).items() if at == "device"] == ["add"]
    assert "libadds.so" in result.to_json(tmp_path / "r.json").read_text()


@host
def test_layers_inside_a_delegates_part_are_its_own_when_they_are_not_tapped(delegate):
    net = Net()
    x = net.input(net.random(4, 8))
    twice = net.op("ADD", net.op("ADD", x, x, name="first", options="Add"), x, name="second", options="Add")
    net.op("TANH", twice, name="last")
    result = workbench.compare(net.bytes(), "litert", delegate=delegate, layers=[])
    assert placement(result) == {"first": "device", "second": "device", "last": "cpu"}


@host
def test_a_delegates_fault_is_pinned_exported_and_remedied(delegate, tmp_path):
    net = cnn()
    result = workbench.compare(net.bytes(), "litert", net.feed, delegate=delegate, options={"tail": 3})
    (finding,) = result.findings
    assert (finding.layers, finding.cause) == (("add",), "tail")
    folder = finding.export(tmp_path)
    assert len(tflite.unpack((folder / "model.tflite").read_bytes()).subgraphs[0].operators) == 1
    assert reproduce(folder).returncode == 1
    script = folder / "reproduce.py"
    script.write_text(script.read_text().replace("{'tail': '3'}", "{}").replace('{"tail": "3"}', "{}"))
    assert reproduce(folder).returncode == 0


@host
@pytest.mark.parametrize(
    ("options", "words"),
    [({"takes": "nothing"}, "took no layer of the model"), ({"speed": 1}, "cannot be loaded.*no such option")],
)
def test_a_delegate_that_takes_no_layer_or_refuses_its_options_is_an_error(delegate, options, words):
    with pytest.raises(WorkbenchError, match=f"(?s){words}"):
        workbench.compare(cnn().bytes(), "litert", delegate=delegate, options=options)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"delegate": "/no/libvx_delegate.so"}, "libvx_delegate.so cannot be loaded"),
        ({"kernels": "fast"}, "no kernels 'fast'"),
        ({"delegate": "xnnpack"}, "Did you mean kernels="),
        ({"delegate": "a.so", "kernels": "xnnpack"}, "would pass for the delegate's"),
        ({"options": {"a": 1}}, "needs delegate="),
        ({"threads": 0}, "threads= is a positive number"),
    ],
)
def test_wrong_options_are_named(options, words):
    with pytest.raises(WorkbenchError, match=words):
        workbench.compare(cnn().bytes(), "litert", **options)


def test_an_onnx_model_is_refused():
    with pytest.raises(WorkbenchError, match=r"runs \.tflite models, and this is an ONNX model"):
        workbench.compare("digits", "litert")


def test_a_custom_operator_that_the_runtime_lacks_leaves_the_other_layers_judged():
    net = Net()
    x = net.conv(net.input(net.random(1, 4, 4, 2)), 4, name="before")
    y = net.op("MyWarp", x, name="warp", shapes=[net.shape(x)])
    net.op("ADD", x, y, name="after", shapes=[net.shape(x)])
    result = workbench.compare(net.bytes(), "litert")
    assert list(result.layers.status) == ["ok", "unchecked", "ok"] and not result.findings
    assert "cannot run the model as it is, because it lacks 'MyWarp'" in result.doubts[0]
    assert str(result).startswith("INCONCLUSIVE")


def test_a_signature_that_was_not_compared_leaves_the_pass_inconclusive():
    net = cnn()
    other = Net(net.model)
    other.op("SIN", other.input(other.random(1, 4), "token"), shapes=[(1, 4)])
    net.model.signatureDefs = [
        tflite.schema.SignatureDefT([], [], key, at) for at, key in enumerate(["prefill", "decode"])
    ]
    [doubt] = workbench.compare(net.bytes(), "litert").doubts
    assert "'decode'" in doubt and "prefill" not in doubt and "signature=" in doubt
    for key, ops in ("decode", ["SIN"]), ("prefill", ["CONV_2D"]):
        result = workbench.compare(net.bytes(), "litert", signature=key)
        assert result.ok and not result.doubts and list(result.layers.op[:1]) == ops
    assert list(tflite.run(workbench.tap(net.bytes(), signature="decode"), other.feed)) == ["sin0"]
    with pytest.raises(WorkbenchError, match=r"no signature 'decod'.*decode"):
        workbench.compare(net.bytes(), "litert", signature="decod")
    with pytest.raises(WorkbenchError, match=r"entry points of a \.tflite file"):
        workbench.compare("digits", "cpu", signature="decode")


@pytest.mark.parametrize("code", ["STABLEHLO_SORT", "STABLEHLO_COSINE", "STABLEHLO_IOTA", 9999])
def test_zeros_stand_in_for_a_builtin_that_neither_side_has(code):
    net = Net()
    x = net.op("TANH", net.input(net.random(4, 8)), name="before")
    net.op("ADD", x, net.op(str(code), x, name="odd", shapes=[(4, 8)]), name="after", shapes=[(4, 8)])
    if isinstance(code, int):
        net.model.operatorCodes[1] = tflite.schema.OperatorCodeT(127, None, 1, code)
    result = workbench.compare(net.bytes(), "litert")
    assert list(result.layers.status) == ["ok", "unchecked", "ok"] and not result.findings
    assert f"{code}'" in result.doubts[0]


def test_a_builtin_that_only_the_runtime_lacks_is_unsupported_and_not_wrong():
    net = cnn()
    net.model.operatorCodes[3].version = 99
    assert [(f.layers, f.cause) for f in workbench.compare(net.bytes(), "litert").findings] == [
        (("add",), "unsupported")
    ]


def test_a_bfloat16_constant_is_read():
    net = Net()
    factors = net.random(8).astype(ml_dtypes.bfloat16)
    stored = net.tensor("stored", (8,), "BFLOAT16", buffer=tflite.add_buffer(net.model, factors))
    net.op("MUL", net.input(net.random(4, 8)), net.op("CAST", stored, shapes=[(8,)]), name="y", shapes=[(4, 8)])
    result = workbench.compare(net.bytes(), "litert", net.feed)
    assert str(result).startswith("OK")
    np.testing.assert_array_equal(result["y"].golden, net.feed["x"] * factors.astype(np.float32))


@old
@host
@needs(SSHD, "ssh", "bash")
def test_a_board_needs_only_an_old_tflite_runtime(delegate, tmp_path):
    (tmp_path / "board").mkdir()
    net = cnn()
    with serving(tmp_path / "board") as board:
        there = {"via": board.via, "python": OLD}
        model, feed = converted(net, "int8")
        healthy = workbench.compare(model, "litert", feed, **there)
        assert not healthy.findings and "tflite_runtime 2.14" in healthy.to_json(tmp_path / "r.json").read_text()
        result = workbench.compare(net.bytes(), "litert", net.feed, delegate=delegate, options={"tail": 3}, **there)
        assert [finding.layers for finding in result.findings] == [("add",)] and placement(result)["stem"] == "cpu"
        assert reproduce(result.findings[0].export(tmp_path / "repro"), OLD).returncode == 1


@pytest.mark.skipif(not VULKAN.exists(), reason="needs chromium, for its software Vulkan")
@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_the_gpu_accelerator_passes_on_software_vulkan(precision, monkeypatch):
    monkeypatch.setenv("VK_ICD_FILENAMES", str(VULKAN))
    net = cnn()
    result = workbench.compare(net.bytes(), "litert", net.feed, kernels="gpu", precision=precision)
    assert result.ok and set(result.layers.placement) == {"device"}
    assert not np.array_equal(result["logits"].device, result["logits"].golden)


@pytest.mark.skipif(not VULKAN.exists(), reason="needs chromium, for its software Vulkan")
def test_the_gpu_accelerator_takes_each_samples_sizes_and_the_order_of_the_signature(monkeypatch):
    monkeypatch.setenv("VK_ICD_FILENAMES", str(VULKAN))
    net, schema = Net(), tflite.schema
    x, y = (net.input(net.random(1, 8, 8, 3), name, shapeSignature=[-1, -1, -1, 3]) for name in "xy")
    ends = net.conv(net.op("SUB", x, y, name="gap", options="Sub"), 4, stride=2, name="conv"), "gap"
    for name in ends:
        net.graph.tensors[net.index(name)].shapeSignature = [-1, -1, -1, net.shape(name)[-1]]
    sides = (
        [schema.TensorMapT(key, net.index(name)) for key, name in zip("ab", names[::-1], strict=True)]
        for names in ((x, y), ends)
    )
    net.model.signatureDefs = [schema.SignatureDefT(*sides, "serving_default")]
    samples = [{name: net.random(*shape) for name in "xy"} for shape in [(2, 6, 10, 3), (1, 8, 8, 3), (1, 5, 4, 3)]]
    result = workbench.compare(net.bytes(*ends), "litert", samples, kernels="gpu", precision="float32")
    assert not result.findings and len(result.samples) == 3 and set(result.layers.status) == {"ok"}


def test_a_delegate_that_cannot_be_loaded_is_one_error_with_no_other_traceback():
    with pytest.raises(WorkbenchError, match="cannot be loaded") as caught:
        workbench.compare(cnn().bytes(), "litert", delegate="/no/libdelegate.so")
    assert "Traceback" not in str(caught.value) and caught.value.__context__ is None
