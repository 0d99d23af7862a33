"""Runtimes as users have them: old, with several devices, or installed over each other."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import onnxruntime
import pytest

import workbench
from tests.build import Net, cnn
from workbench import WorkbenchError
from workbench._devices.runtimes.ort_provider import OrtProvider

OLD = os.environ.get("WORKBENCH_TEST_OLD_PYTHON")
needs_qnn = pytest.mark.skipif(not importlib.util.find_spec("onnxruntime_qnn"), reason="needs onnxruntime-qnn")


@pytest.mark.skipif(not OLD, reason="WORKBENCH_TEST_OLD_PYTHON names no Python with OpenVINO 2023")
def test_openvino_2023_runs_and_takes_options():
    model, feed = cnn()
    workbench.assert_matches(
        model, "openvino", feed, python=OLD, options={"INFERENCE_NUM_THREADS": 1, "PERF_COUNT": True}
    )
    with pytest.raises(WorkbenchError, match="NO_SUCH_PROPERTY"):
        workbench.compare(model, "openvino", feed, python=OLD, options={"NO_SUCH_PROPERTY": 1})


@needs_qnn
def test_a_provider_that_takes_no_node_is_quoted():
    net = Net()
    model, feed = net.done(net.Relu("seven_axes", net.input("x", net.normal(1, 2, 2, 2, 2, 2, 2))))
    with pytest.raises(WorkbenchError, match=r"took no layer.*last warnings were: .*failed for node `seven_axes`"):
        workbench.compare(model, "qnn", feed)


@needs_qnn
def test_hardware_that_a_plugin_lacks_is_named():
    with pytest.raises(WorkbenchError, match=r"no hardware='gpu'\. It has 0: .*CPU"):
        workbench.compare("digits", "qnn", hardware="gpu")


@pytest.mark.parametrize(("wanted", "at"), [(None, 0), ("npu", 2), (1, 1), ("1", 1)])
def test_one_of_a_plugins_devices_is_chosen(wanted, at, monkeypatch):
    kinds = [SimpleNamespace(name=name) for name in ("CPU", "GPU", "NPU")]
    hardware = [SimpleNamespace(device=SimpleNamespace(vendor="Intel", type=kind)) for kind in kinds]
    monkeypatch.setattr(OrtProvider, "_register_plugin", lambda _: hardware)
    monkeypatch.setattr(onnxruntime, "set_default_logger_severity", lambda _: None)
    (provider := OrtProvider("OpenVINOExecutionProvider", hardware=wanted)).open()
    assert provider.hardware == [hardware[at]] and provider.version.endswith(f"on Intel {kinds[at].name}")
    assert hasattr(provider, "note") == (wanted is None)


def test_nvidias_plugin_is_looked_for_under_its_real_name():
    assert OrtProvider("NvTensorRTRTXExecutionProvider").plugin == "onnxruntime_ep_nv_tensorrt_rtx"


@pytest.fixture
def site(tmp_path):
    """A folder of packages as pip leaves it, after it has put the plain wheel over the GPU's."""
    (tmp_path / "onnxruntime").symlink_to(Path(onnxruntime.__file__).parent)
    wheels = {"onnxruntime-1.32.0": "onnxruntime", "onnxruntime_gpu-1.26.1": "onnxruntime"}
    for wheel, package in (wheels | {"onnxruntime_qnn-2.7.0": "onnxruntime_qnn"}).items():
        (tmp_path / f"{wheel}.dist-info").mkdir()
        (tmp_path / f"{wheel}.dist-info" / "RECORD").write_text(f"{package}/__init__.py,sha256=0,1\n")
    return tmp_path


def test_wheels_that_overwrote_each_other_are_named_with_the_commands_that_mend_it(site, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(site), str(Path(workbench.__file__).parents[1])]))
    with pytest.raises(WorkbenchError, match="installed over each other") as raised:
        workbench.compare("digits", "cuda")
    importing = subprocess.run([sys.executable, "-c", "import workbench"], capture_output=True, text=True, check=True)
    for said in str(raised.value), importing.stderr:
        assert "pip uninstall -y onnxruntime onnxruntime-gpu\n" in said and "install onnxruntime-gpu==1.26.1" in said


def test_one_wheel_gives_no_warning_and_cudas_advice_avoids_the_clash():
    assert not subprocess.run([sys.executable, "-c", "import workbench"], capture_output=True, check=True).stderr
    if "CUDAExecutionProvider" not in onnxruntime.get_available_providers():
        with pytest.raises(WorkbenchError, match="onnxruntime-gpu in an environment of its own"):
            workbench.compare("digits", "cuda")
