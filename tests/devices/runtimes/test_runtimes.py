import os
import platform
from importlib.util import find_spec

import pytest

import workbench
from tests import build
from tests.model.models import FORMS, chain, normal, parse, qdq

OLD_PYTHON = os.environ.get("WORKBENCH_TEST_OLD_PYTHON")
CHILD_FORMS = "qdq ir3 loop function strings sequences zipmap bfloat16 int4 empty scalar repeated-output"
OPENVINO_FORMS = "qdq ir3 if loop unsorted input-as-output constant-outputs repeated-output unused scalar empty int4"
SAMPLES = [normal(1, 32), normal(3, 32)]

old = pytest.mark.skipif(not OLD_PYTHON, reason="WORKBENCH_TEST_OLD_PYTHON names no Python with onnxruntime 1.17")
openvino = pytest.mark.skipif(not find_spec("openvino"), reason="openvino is not installed")
qnn = pytest.mark.skipif(
    not find_spec("onnxruntime_qnn") or platform.machine() != "x86_64", reason="needs onnxruntime-qnn on x86-64"
)


@pytest.mark.parametrize("form", CHILD_FORMS.split())
def test_a_provider_in_a_child_takes_any_form(form):
    layers = workbench.compare(FORMS[form], "CPUExecutionProvider").layers
    assert set(layers.status) == {"ok"} and set(layers.placement) == {"device"}


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("cudaa", {}, "Unknown device 'cudaa'. Did you mean 'cuda'"),
        (7, {}, "not int"),
        ("absent.log", {}, "No such file"),
        ("cpu", {"timout": 1}, "Did you mean 'timeout'"),
        ("cpu", {"name": "mine"}, "Unknown option 'name'"),
        ("cpu", {"timeout": 0}, "positive number"),
        ("cpu", {"python": 3}, "path of an interpreter"),
        ("cpu", {"precision": "half"}, "Unknown precision"),
        ("cuda", {"options": "fast"}, "is a dict"),
        ("cuda", {"library": 3}, "path of a plugin"),
        ("openvino", {"precision": "int8"}, "no precision 'int8'"),
        ("openvino", {"target": "NPU", "precision": "float32"}, "NPU has no precision 'float32'"),
        (print, {"timeout": 1}, "Unknown option 'timeout'"),
        ("vsinpu", {}, "not available.*has only.*--use_vsinpu.*python=.*vsi-sim"),
        ("AbsentExecutionProvider", {"library": "absent.so"}, "absent.so"),
    ],
)
def test_a_bad_device_or_option_is_refused(name, options, message):
    with pytest.raises(workbench.WorkbenchError, match=message):
        workbench.compare(chain(), name, **options)


@old
def test_an_older_runtime_runs_in_its_own_python():
    model = chain()
    model.ir_version = 9
    del model.opset_import[1:]
    model.opset_import[0].version = 17
    log = workbench.record(model, workbench.device("cpu", python=OLD_PYTHON), SAMPLES)
    assert log.origin.runtime.startswith("onnxruntime 1.17")
    result = workbench.compare(model, log)
    assert result.ok and set(result.layers.placement) == {"device"}


@old
def test_an_older_runtime_tells_that_a_provider_took_nothing():
    model = parse("g (float[4] x) => (float[4] y) { a = Neg(x)  y = Abs(a) }", ir=8, opsets='"" : 17')
    with pytest.raises(workbench.WorkbenchError, match="took no layer"):
        workbench.compare(model, "AzureExecutionProvider", python=OLD_PYTHON)


@old
@pytest.mark.parametrize(("name", "message"), [("cpu", "compiling the model.*IR version"), ("qnn", "1.17.*Install")])
def test_an_older_runtime_says_what_it_lacks(name, message):
    with pytest.raises(workbench.WorkbenchError, match=message):
        workbench.compare(chain(), name, python=OLD_PYTHON)


@openvino
@pytest.mark.parametrize("form", OPENVINO_FORMS.split())
def test_openvino_takes_any_form(form):
    result = workbench.compare(FORMS[form], "openvino")
    assert result.ok and set(result.layers.placement) == {"device"}, result


@pytest.mark.parametrize(
    ("target", "precision", "hint"),
    [("NPU", None, None), ("HETERO:NPU.3720,CPU", None, None), ("NPU", "float16", "f16"), ("AUTO:-NPU", None, "f32")],
)
def test_openvinos_npu_is_not_asked_for_float32(target, precision, hint):
    device = workbench.device("openvino", target=target, **({"precision": precision} if precision else {}))
    assert device.built_in.config.get("INFERENCE_PRECISION_HINT") == hint


@openvino
def test_openvino_gets_inputs_that_it_renames():
    model = parse("g (float[4] x) => (float[4] y, float[4] z) { a = Identity(x)  y = Dropout(a)  z = Neg(a) }")
    assert workbench.compare(model, "openvino").ok


@openvino
def test_openvino_runs_varying_shapes_and_loads_no_telemetry(tmp_path, monkeypatch):
    (tmp_path / "openvino_telemetry.py").write_text("import os; os._exit(9)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    result = workbench.compare(chain(), "openvino", SAMPLES)
    assert result.ok and "at float32" in str(result)


@openvino
def test_openvino_names_the_targets_that_it_has():
    with pytest.raises(workbench.WorkbenchError, match=r"finds no TPU, only .*CPU"):
        workbench.compare(chain(), "openvino", target="TPU")


@qnn
@pytest.mark.parametrize("model", [chain, qdq])
def test_qnn_takes_a_symbolic_batch_and_says_that_it_simulates(model):
    result = workbench.compare(model(), "qnn", SAMPLES)
    assert result.ok and "qnn (simulator)" in str(result), result
    assert set(result.layers.placement) == {"device"}


@qnn
def test_qnn_tells_which_layer_fell_back_to_the_cpu():
    model = parse("g (float[1, 8] x) => (float[1, 8] y) { a = Tanh(x)  [odd] b = Sinh(a)  y = Relu(b) }")
    result = workbench.compare(model, "qnn")
    assert list(result.layers.placement) == ["device", "cpu", "device"]
    assert "ran on the CPU" in str(result)


@qnn
def test_a_model_that_qnn_takes_none_of_is_an_error():
    with pytest.raises(workbench.WorkbenchError, match="took no layer"):
        workbench.compare(parse("g (float[1, 8] x) => (float[1, 8] y) { y = Sinh(x) }"), "qnn")


@openvino
def test_openvino_is_fed_an_input_that_it_renames():
    net = build.Net()
    x, y = (net.input(name, net.normal(8)) for name in "xy")
    model, feed = net.done(net.Sub("sub", net.Dropout("dropout", y), x))
    workbench.assert_matches(model, "openvino", dict(reversed(feed.items())))
