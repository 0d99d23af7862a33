"""Devices that other packages add, through an entry point."""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import workbench
from tests import build
from tests.model.models import FORMS, chain, normal
from workbench._cli.main import main

PLUGIN = """
import os, sys, time
import numpy as np
import onnxruntime as ort
{load}
class Device:
    {attributes}
    def __init__(self, gain=1.0, count=os.devnull{parameters}):
        self.gain, self.count = np.float32(gain), count
        {init}
    def compile(self, model):
        print("compile", file=open(self.count, "a"))
        {compile}
        session = ort.InferenceSession(model if isinstance(model, bytes) else model.SerializeToString())
        def run(feed):
            outputs = dict(zip([output.name for output in session.get_outputs()], session.run(None, feed)))
            outputs.update({{"y": outputs["y"] * self.gain}} if "y" in outputs and self.gain != 1 else {{}})
            {run}
            return outputs
        return run
"""
OLD_PYTHON = os.environ.get("WORKBENCH_TEST_OLD_PYTHON")
FAR = ["env", "-u", "PYTHONPATH", "sh", "-c"]
needs_shell = pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX shell")


def write_package(folder, source, entry="mine_device:Device", name="mine"):
    file = folder / f"{entry.partition(':')[0].replace('.', '/')}.py"
    info = folder / "mine_device-1.0.dist-info"
    for parent in (file.parent, info):
        parent.mkdir(parents=True, exist_ok=True)
    file.write_text(source)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: mine-device\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"[workbench.devices]\n{name} = {entry}\n")
    return folder


def source(**parts):
    return PLUGIN.format(**dict.fromkeys(["load", "attributes", "parameters", "init", "compile", "run"], "") | parts)


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(entry="mine_device:Device", name="mine", **parts):
        monkeypatch.syspath_prepend(write_package(tmp_path / "site", source(**parts), entry, name))

    return install


def test_a_device_that_a_tap_crashes_is_started_again(install):
    install(compile="'b' in [output.name for output in model.graph.output] and os._exit(3)")
    result = workbench.compare(chain(), "mine", gain=2)
    assert not result.ok and "went untapped" in str(result) and "unchecked" not in set(result.layers.status)


def test_a_device_that_crashes_only_without_taps_gets_the_tap(install):
    install(compile="'a' in [output.name for output in model.graph.output] or os._exit(3)")
    (finding,) = workbench.compare(chain(), "mine").findings
    assert (finding.cause, finding.tap) == ("fusion", "a") and "exit code 3" in finding.evidence


def reproduce(folder, site):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(site), str(Path(workbench.__file__).parents[1])])}
    return subprocess.run([sys.executable, folder / "reproduce.py"], capture_output=True, text=True, env=environment)


def test_a_plugin_is_listed_and_compiles_twice_for_ten_samples_and_is_never_imported_here(install, tmp_path):
    install()
    assert tuple(workbench.devices().set_index("name").loc["mine"]) == ("plugin", True, "")
    samples = [normal(1 + seed % 3, 32, seed=seed) for seed in range(10)]
    result = workbench.compare(chain(), "mine", samples, count=tmp_path / "count")
    assert result.ok and len(result.samples) == 10 and (tmp_path / "count").read_text() == "compile\n" * 2
    assert "mine_device" not in sys.modules


@pytest.mark.parametrize("form", ["qdq", "strings", "sequences", "bfloat16", "int4", "scalar", "repeated-output"])
def test_a_plugin_takes_any_form_of_model(install, form):
    install()
    assert set(workbench.compare(FORMS[form], "mine").layers.status) == {"ok"}


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"load": "os.abort()"}, r"crashed \(signal 6.* while loading its runtime"),
        ({"load": "import absent_sdk"}, "not available: No module named 'absent_sdk'. Install"),
        ({"init": "sys.exit(3)"}, r"crashed \(exit code 3\)"),
        ({"attributes": "__new__ = lambda cls: 7"}, "gave a int, which has no compile"),
        ({"compile": "os.kill(os.getpid(), 11)"}, r"crashed \(signal 11.* while compiling"),
        ({"compile": "return None"}, r"compile\(\) returned a NoneType"),
        ({"run": "outputs['z']"}, r'(?s)failed while running.*mine_device.py", line \d+.*KeyError'),
        ({"run": "input()"}, "failed while running.*EOF"),
        ({"run": "time.sleep(60)"}, "no answer in 5 s"),
        ({"run": "return {'out0': 1}"}, r"returned the keys \['out0'\]. Return a dict .*'y'"),
        ({"run": "return {'y': object()}"}, "output 'y' is a object"),
        ({"attributes": "precision = 'half'"}, "has the precision 'half'"),
        ({"attributes": "placement = 'npu'"}, "has the placement 'npu'"),
        ({"attributes": "placement = 'cpu'"}, "took no layer"),
    ],
)
def test_a_broken_plugin_is_an_error_that_names_the_cause(install, parts, message):
    install(**parts)
    with pytest.raises(workbench.WorkbenchError, match=message):
        workbench.compare(chain(), "mine", layers=[], timeout=5 if "sleep" in str(parts) else 600)


def test_a_plugin_that_crashes_on_import_is_listed_with_the_reason(install):
    install(load="os._exit(9)")
    table = workbench.devices().set_index("name")
    assert table.available["cpu"] and not table.available["mine"] and "exit code 9" in table.reason["mine"]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("mine", {"gian": 2}, "'gian'. Its options are: gain, count"),
        ("mine", {"gain": print}, "as JSON"),
        ("mnie", {}, "Did you mean 'mine'"),
        ("mnie", {"python": sys.executable}, "no package in .* adds a device of that name. Did you mean 'mine'"),
    ],
)
def test_a_wrong_name_or_option_is_refused(install, name, options, message):
    install()
    with pytest.raises(workbench.WorkbenchError, match=message):
        workbench.compare(chain(), name, **options)


def test_a_plugin_cannot_replace_a_built_in_device(install):
    install(name="cpu", load="os.abort()")
    assert workbench.compare(chain(), "cpu", timeout=60).ok


def test_what_a_plugin_says_of_itself_is_in_the_result(install, tmp_path):
    attributes = "version, precision, simulator = 'sdk 2', 'float16', True; close = lambda self: open(self.count, 'w')"
    install(attributes=attributes, run="run.placement = {'dense': 'device', 'squash': 'cpu'}")
    result = workbench.compare(chain(), "mine", count=tmp_path / "count")
    row = workbench.summary([result]).iloc[0]
    assert (row.runtime, row.precision, row.simulator) == ("sdk 2", "float16", True)
    assert list(result.layers.placement) == ["device", "cpu", "unknown"] and not (tmp_path / "count").read_text()


def test_static_shapes_are_compiled_again_only_when_they_change(install, tmp_path):
    fixed = "assert all(dim.dim_value for dim in model.graph.input[0].type.tensor_type.shape.dim)"
    install(attributes="static_shapes = True", compile=fixed)
    workbench.record(chain(), "mine", [normal(rows, 32) for rows in (1, 1, 3, 3)], count=tmp_path / "count")
    assert (tmp_path / "count").read_text() == "compile\n" * 2


@pytest.mark.parametrize(
    ("parts", "judged_at"),
    [
        ({"attributes": "precision = 'float32'"}, "float16"),
        ({"parameters": ", precision=None", "init": "self.precision = 'b' + precision"}, "bfloat16"),
    ],
)
def test_precision_is_a_request_if_the_plugin_takes_it_and_else_a_statement(install, parts, judged_at):
    install(**parts)
    assert f"at {judged_at}" in str(workbench.compare(chain(), "mine", precision="float16"))


def test_a_plugin_works_on_the_command_line_and_on_workers(install, capsys):
    install()
    assert main(["compare", "digits", "mine"]) == 0 and "on mine matches" in capsys.readouterr().out
    with ThreadPoolExecutor(2) as executor:
        assert not workbench.compare(chain(), "mine", [normal(1, 32)] * 3, gain=2, executor=executor).ok


@pytest.mark.parametrize("where", [{}, {"python": sys.executable}, pytest.param({"via": FAR}, marks=needs_shell)])
def test_the_script_of_a_repro_runs_the_plugin_with_its_options(install, tmp_path, where):
    install(entry="mine_device.npu:Device")
    where = where and {"python": sys.executable} | where
    (finding,) = workbench.compare(chain(), "mine", gain=0.5, **where).findings
    run = reproduce(finding.export(tmp_path / "bug"), tmp_path / "site")
    assert finding.cause == "scale" and (run.returncode, run.stdout.splitlines()[-1:]) == (1, ["The fault shows."])
    assert ("import workbench" in (tmp_path / "bug/reproduce.py").read_text()) == bool(where)


@pytest.mark.skipif(not OLD_PYTHON, reason="WORKBENCH_TEST_OLD_PYTHON names no Python with onnxruntime 1.17")
def test_a_plugin_runs_in_a_python_that_has_neither_it_nor_onnx_nor_workbench(install):
    install(attributes="serialized, version = True, ort.__version__")
    model, feed = build.cnn()
    model.ir_version, model.opset_import[0].version = 9, 17
    assert workbench.summary([workbench.assert_matches(model, "mine", feed, python=OLD_PYTHON)]).runtime.item() < "1.18"


@needs_shell
def test_a_plugin_that_is_installed_only_on_the_board_is_listed_and_runs(tmp_path):
    via = ["env", f"PYTHONPATH={write_package(tmp_path, source())}", "sh", "-c"]
    assert workbench.devices(via=via, python=sys.executable).set_index("name").available["mine"]
    assert workbench.compare(chain(), "mine", via=via, python=sys.executable).ok


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"run": "return {'y': outputs['y']}"}, "as a graph output: output 'relu:0' is missing"),
        ({"run": "return {name: x.ravel() for name, x in outputs.items()}"}, r"float32 \[512\], not"),
        ({"run": "return run.__dict__.setdefault('first', outputs)"}, "On a second input"),
        ({"compile": "model = vars(self).setdefault('cached', model)"}, "'relu:0' is missing"),
        ({"compile": "os.abort()"}, "crashed"),
    ],
)
def test_the_check_names_what_a_plugin_gets_wrong(install, parts, message):
    install(**parts)
    with pytest.raises(AssertionError, match=message):
        workbench.check_device("mine")


@pytest.mark.parametrize("name", ["mine", "cpu", "CPUExecutionProvider"])
def test_a_right_device_passes_the_check(install, name):
    install()
    assert workbench.check_device(name) is None


def test_the_manuals_plugin_runs_the_real_tract(tmp_path, monkeypatch):
    pytest.importorskip("tract", reason="tract is not installed")
    manual = (Path(__file__).parents[2] / "docs/plugins.md").read_text()
    code = re.search(r"(?s)```python\n(.*?)```", manual)[1]
    name, entry = re.search(r'(?m)^(\w+) = "(.+)"$', manual).groups()
    monkeypatch.syspath_prepend(write_package(tmp_path, code, entry, name))
    workbench.check_device("tract")
    model, feed = build.cnn()
    result = workbench.assert_matches(model, "tract", [feed, {"x": np.sin(feed["x"])}])
    assert set(result.layers.status) == {"ok"} and workbench.assert_matches("digits", "tract")
