"""A sweep on each kind of device, on workers, and when it is stopped."""

import importlib.util
import os
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import pytest

import workbench
from tests.devices.c_backends.tools import host
from tests.devices.test_plugins import FAR, needs_shell, source, write_package
from tests.sweep.planting import healthy, is_grouped_and_dilated, planted
from tests.tflite import needs_litert

SINGLE = ["float32"]
NATIVE = Path(workbench.get_include()).parent
IS_ERF = "model.graph.node[0].op_type == 'Erf'"


@pytest.fixture(autouse=True)
def build_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "builds"))


@pytest.fixture
def install(tmp_path, monkeypatch):
    return lambda **parts: monkeypatch.syspath_prepend(write_package(tmp_path / "site", source(**parts)))


def test_a_crash_is_a_finding_and_the_sweep_goes_on(install):
    install(run=f"{IS_ERF} and outputs['erf0_out'].ndim > 3 and os._exit(3)")
    result = workbench.sweep("mine", ["Erf", "Softmax"], SINGLE, 6, max_probes=12)
    (finding,) = result.findings
    assert finding.fails and finding.cause == "crash" and "exit code 3" in finding.evidence
    assert list(result.support.float32) == ["wrong", "right"]


def test_a_hang_is_a_finding_and_the_sweep_goes_on(install):
    install(run=f"{IS_ERF} and time.sleep(600)")
    result = workbench.sweep("mine", ["Erf", "Softmax"], SINGLE, 1, timeout=8, max_probes=0)
    assert [(f.cause, f.fails) for f in result.findings] == [("hang", True)]
    assert list(result.support.float32) == ["wrong", "right"]


def test_a_function_with_a_timeout_runs_in_a_child_so_its_crash_is_a_finding():
    def crashing(model, feed):
        return os._exit(3) if model.graph.node[0].op_type == "Erf" else healthy(model, feed)

    result = workbench.sweep(crashing, ["Erf", "Softmax"], SINGLE, 1, timeout=60, max_probes=0)
    assert [(f.cause, f.fails) for f in result.findings] == [("crash", True)]
    assert list(result.support.float32) == ["wrong", "right"]


def test_a_function_that_cannot_be_copied_into_a_child_gets_a_clear_error():
    lock = threading.Lock()
    with pytest.raises(workbench.WorkbenchError, match="leave timeout= out"):
        workbench.sweep(lambda model, feed: lock, ["Erf"], timeout=60)


def test_a_fall_back_to_the_cpu_is_not_supported(install):
    install(compile=f"self.placement = 'cpu' if {IS_ERF} else 'device'")
    result = workbench.sweep("mine", ["Erf", "Softmax"], SINGLE, 3)
    assert list(result.support.float32) == ["not supported", "right"]


@pytest.mark.parametrize(("spoiled", "status"), [("Exp", "not supported"), ("Div", "wrong")])
def test_a_pattern_that_ran_partly_on_the_cpu_is_judged_by_the_devices_part_and_never_right(install, spoiled, status):
    where = "{node.name: 'cpu' if node.op_type == 'Exp' else 'device' for node in model.graph.node}"
    error = f"any(node.op_type == {spoiled!r} for node in model.graph.node)"
    install(compile=f"self.placement = {where}", run=f"outputs = {{k: y + {error} for k, y in outputs.items()}}")
    result = workbench.sweep("mine", ["softmax, spelled out"], SINGLE, 3, precision="float32", max_probes=0)
    assert list(result.support.float32) == [status]


def test_a_device_that_is_missing_is_an_error(install):
    install(load="raise ImportError('no NPU')")
    with pytest.raises(workbench.WorkbenchError, match="not available"):
        workbench.sweep("mine", ["Erf"])


@needs_shell
def test_a_device_is_reached_with_via():
    result = workbench.sweep("cpu", ["Relu"], SINGLE, 5, via=FAR, python=sys.executable)
    assert result.ok and result.counts.right.sum() == 5


def test_a_simulator_is_called_one_and_takes_only_what_its_chip_does():
    result = workbench.sweep("dpu-sim", ["Conv"], ["float32", "qdq"], 60)
    assert result.ok and "(simulator)" in str(result) and list(result.support.loc["Conv"]) == ["not supported", "right"]


@host
def test_a_tail_bug_in_a_c_kernel_is_found_with_its_width(tmp_path):
    code = (
        (NATIVE / "example.c").read_text().replace("y[i] = x[i] < 0 ?", "y[i] = i >= k->count / 8 * 8 ? 7 : x[i] < 0 ?")
    )
    (tmp_path / "tail.c").write_text(code)
    result = workbench.sweep("native", ["Relu", "LeakyRelu", "Erf"], SINGLE, 40, library=tmp_path / "tail.c")
    assert {op for f in result.findings for op in f.ops} == {"Relu", "LeakyRelu"}
    assert {f.condition for f in result.findings if f.fails} == {
        "when the number of elements of `X` is not a multiple of 8"
    }
    assert result.support.loc["Erf", "float32"] == "not supported"


@needs_litert
@host
def test_a_delegates_fault_is_found_and_exported(tmp_path):
    code = Path(__file__).parents[1] / "devices/runtimes/delegate.c"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", tmp_path / "libadds.so", code], check=True)
    arguments = {"ops": ["Add", "MUL"], "dtypes": SINGLE, "cases": 40, "delegate": tmp_path / "libadds.so"}
    result = workbench.sweep("litert", options={"tail": 3}, max_probes=20, **arguments)
    assert result.findings[0].ops == ("ADD",) and list(result.support.float32) == ["wrong", "not supported"]
    folder = result.findings[0].export(tmp_path / "repro")
    assert (folder / "model.tflite").exists() and subprocess.run(
        [sys.executable, folder / "reproduce.py"]
    ).returncode == 1


@needs_litert
def test_litert_is_right_in_its_common_operators():
    assert workbench.sweep("litert", ["Conv", "Gemm", "MaxPool", "Softmax", "Concat"], cases=10).ok


@pytest.mark.skipif(not importlib.util.find_spec("openvino"), reason="openvino is missing")
def test_each_fault_found_in_openvino_shows_in_its_script(tmp_path):
    result = workbench.sweep("openvino", ["Hardmax", "Relu"], SINGLE, 30, max_probes=20)
    assert result.support.loc["Relu", "float32"] == "right"
    for finding in (finding for finding in result.findings if finding.fails):
        assert subprocess.run([sys.executable, finding.export(tmp_path) / "reproduce.py"]).returncode == 1


@pytest.mark.parametrize("pool", [ThreadPoolExecutor, lambda n: ProcessPoolExecutor(n, get_context("spawn"))])
def test_workers_give_the_same_result(pool):
    arguments = planted("Conv", is_grouped_and_dilated), ["Conv", "BatchNormalization"], SINGLE, 20
    with pool(2) as executor:
        spread = workbench.sweep(*arguments, executor=executor, max_probes=20)
    assert not spread.ok and str(spread) == str(workbench.sweep(*arguments, max_probes=20))


def test_the_cases_of_a_broken_executor_run_here():
    (executor := ThreadPoolExecutor(1)).shutdown()
    with pytest.warns(UserWarning, match="takes over"):
        assert workbench.sweep(healthy, ["Relu"], cases=3, executor=executor).ok


def test_stop_keeps_what_was_found():
    wrong, calls = planted("Abs"), iter(range(100))

    def stopped(model, feed):
        if model.graph.node[0].op_type == "Abs" and next(calls) == 4:
            raise KeyboardInterrupt
        return wrong(model, feed)

    result = workbench.sweep(stopped, ["Relu", "Abs", "Softmax"], SINGLE, 10)
    assert "interrupted" in result.partial and [f.ops for f in result.findings] == [("Abs",)]
    assert result.support.float32.to_dict() == {"Abs": "wrong", "Relu": "right"}


def test_a_stopped_sweep_is_no_pass():
    def stopped(model, feed):
        if model.graph.node[0].op_type == "Softmax":
            raise KeyboardInterrupt
        return healthy(model, feed)

    result = workbench.sweep(stopped, ["Relu", "Softmax"], SINGLE, 3)
    assert not result.ok and not result.findings and str(result).startswith("INCONCLUSIVE")
