"""A finding's smallest model."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import workbench
from tests import build, fakes
from tests.devices.c_backends.tools import EXAMPLE, host, one_relu
from tests.diagnose.fusing import Fusing, deep
from tests.judge.test_cases import CASES, is_still_wrong, label
from tests.judge.verdicts import require
from tests.model.models import FORMS
from workbench._devices.cpu_fallback import SplitDevice

MODEL, FEED = deep(8)


def exported(folder):
    model = onnx.load(folder / "model.onnx")
    onnx.checker.check_model(model, full_check=True)
    return model, *(dict(np.load(folder / f"{name}.npz")) for name in ("inputs", "expected", "actual"))


def reproduce(folder):
    environment = os.environ | {"PYTHONPATH": str(Path(workbench.__file__).parents[1])}
    return subprocess.run([sys.executable, "reproduce.py"], capture_output=True, text=True, cwd=folder, env=environment)


def test_a_fault_in_one_layer_is_exported_as_that_layer(tmp_path):
    device = fakes.faulty({"dense3": fakes.garbled})
    model, feed, expected, actual = exported(
        workbench.compare(MODEL, device, FEED).findings[0].export(tmp_path / "a/b")
    )
    assert [node.name for node in model.graph.node] == ["dense3"]
    np.testing.assert_allclose(fakes.plain(model, feed)["dense3"], expected["dense3"], atol=1e-6)
    np.testing.assert_array_equal(device(onnx.load(tmp_path / "a/b/model.onnx"), feed)["dense3"], actual["dense3"])
    assert "does not show" in reproduce(tmp_path / "a/b").stdout  # on the CPU


def test_a_quantized_layer_keeps_its_quantizers(tmp_path):
    model, feed = build.quantized(build.cnn(), weights="QUInt8")
    device = fakes.faulty({"conv2": fakes.garbled})
    part, *_ = exported(workbench.compare(model, device, feed).findings[0].export(tmp_path))
    assert sorted(node.op_type for node in part.graph.node) == ["Conv", *["DequantizeLinear"] * 3, "QuantizeLinear"]


def test_a_bad_fusion_is_exported_untapped(tmp_path):
    model, *_ = exported(workbench.compare(MODEL, Fusing(("dense2", "tanh2")), FEED).findings[0].export(tmp_path))
    assert [node.name for node in model.graph.node] == ["dense2", "tanh2"]
    assert [output.name for output in model.graph.output] == ["tanh2"]


def test_neighbours_are_kept_where_the_fault_needs_them(tmp_path):
    def device(model, feed):
        together = {"add2", "dense3", "tanh3"} <= {node.name for node in model.graph.node}
        return fakes.faulty({"dense3": fakes.garbled} if together else {})(model, feed)

    model, *_ = exported(workbench.compare(MODEL, device, FEED).findings[0].export(tmp_path))
    assert [node.name for node in model.graph.node] == ["add2", "dense3", "tanh3"]


@pytest.mark.parametrize("name", ["ort_layernorm_keepdims", "ov_resize_antialias", "ov_layernorm_keepdims", "qnn_gelu"])
def test_the_script_shows_a_real_bug_with_the_vendors_runtime_alone(name, tmp_path):
    case = CASES / "bugs" / name
    require(device := label(case)["device"])
    result = workbench.compare(case / "model.onnx", device, case / "inputs.npz")
    assert bool(result.findings) == is_still_wrong(case, device)
    for finding in result.findings[:1]:
        model, *_ = exported(finding.export(tmp_path))
        assert len(model.graph.node) <= 0.5 * len(onnx.load(case / "model.onnx").graph.node) or name == "qnn_gelu"
        assert "workbench" not in (tmp_path / "reproduce.py").read_text()
        run = reproduce(tmp_path)
        assert (run.returncode, run.stdout.splitlines()[-1]) == (1, "The fault shows."), run.stderr


def test_a_log_is_cut_and_said_to_be_unconfirmed(tmp_path):
    log = workbench.record(MODEL, fakes.faulty({"tanh1": fakes.garbled}), FEED)
    _, _, _, actual = exported(workbench.compare(MODEL, log).findings[0].export(tmp_path))
    np.testing.assert_array_equal(actual["tanh1"], log["tanh1"])
    assert "never run" in (tmp_path / "README.txt").read_text()


def test_an_export_replaces_an_earlier_one_but_no_model_of_the_users(tmp_path):
    result = workbench.compare(MODEL, fakes.faulty({"tanh1": fakes.garbled}), FEED)
    assert result.findings[0].export(tmp_path / "bug") == result.findings[0].export(tmp_path / "bug")
    (tmp_path / "model.onnx").write_text("mine")
    for _ in range(2):
        with pytest.raises(workbench.WorkbenchError, match="would replace"):
            result.findings[0].export(tmp_path)
        (tmp_path / "reproduce.py").write_text("mine too")
    with pytest.raises(workbench.WorkbenchError, match="loaded result"):
        workbench.load(result.save(tmp_path / "result")).findings[0].export(tmp_path / "other")


def test_of_layers_that_were_merged_by_choice_the_faulty_one_is_exported(tmp_path):
    device = fakes.faulty({"dense3": fakes.garbled})
    (finding,) = workbench.compare(MODEL, device, FEED, layers=["add2", "add3"]).findings
    assert len(finding.layers) == 3
    assert [node.name for node in exported(finding.export(tmp_path))[0].graph.node] == ["dense3"]


def test_a_habit_of_many_layers_is_exported_as_one_of_them(tmp_path):
    (finding,) = workbench.compare(MODEL, fakes.narrow_products("tf32"), FEED).findings
    model, _, expected, actual = exported(finding.export(tmp_path))
    (node,) = model.graph.node
    assert node.name in finding.layers
    assert 1e-5 < np.abs(actual[node.name] - expected[node.name]).max() < 1e-2


@pytest.mark.parametrize(("form", "tensor"), [("bfloat16", "c"), ("int4", "c"), ("strings", "a")])
def test_the_script_runs_on_types_that_numpy_files_lack(form, tensor, tmp_path):
    log = workbench.record(FORMS[form], "cpu")
    wrong = log[tensor] + "!" if form == "strings" else (1 - log[tensor].astype(np.float32)).astype(log[tensor].dtype)
    result = workbench.compare(FORMS[form], {**log, tensor: wrong}, dict(log.samples[0].inputs))
    exported(result.findings[0].export(tmp_path))
    assert reproduce(tmp_path).stdout.endswith("The fault does not show.\n")


@host
def test_the_script_finds_a_backend_from_any_folder_and_behind_a_remedy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    Path("mine.c").write_text(EXAMPLE.read_text().replace("i < k->count;", "i < k->count / 2;"))
    model, feed = one_relu()
    backend = workbench.device("native", library="mine.c")
    for device in backend, SplitDevice("native", backend, frozenset({"tanh"})):
        run = reproduce(workbench.compare(model, device, feed).findings[0].export("bug"))
        assert run.stdout.endswith("The fault shows.\n"), run.stderr


def test_the_script_finds_a_plugin_from_any_folder(tmp_path, monkeypatch):
    require("qnn")
    import onnxruntime_qnn

    case, library = CASES / "bugs/qnn_gelu", Path(onnxruntime_qnn.get_library_path())
    options = {"backend_path": onnxruntime_qnn.get_qnn_htp_path()}
    monkeypatch.chdir(library.parent)
    result = workbench.compare(case / "model.onnx", "qnn", case / "inputs.npz", library=library.name, options=options)
    for finding in result.findings[:1]:
        run = reproduce(finding.export(tmp_path))
        assert run.stdout.endswith("The fault shows.\n"), run.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="needs file names that are not UTF-8")
def test_a_dump_whose_name_is_not_utf8_is_exported_and_displayed(tmp_path):
    (dump := tmp_path / os.fsdecode(b"caf\xe9")).mkdir()
    for name, value in workbench.record(MODEL, fakes.faulty({"tanh1": fakes.garbled}), FEED).items():
        np.save(dump / name, value)
    result = workbench.compare(MODEL, dump, FEED)
    assert "caf" in (result.findings[0].export(tmp_path / "bug") / "README.txt").read_text("utf-8")
    for shown in result, result.findings[0], result["tanh1"], workbench.read_log(dump, MODEL):
        assert b"caf" in shown._repr_html_().encode()


@pytest.mark.parametrize("lost", ["model.onnx", "expected.npz"])
def test_a_script_that_crashes_exits_with_2(lost, tmp_path):
    workbench.compare(MODEL, fakes.faulty({"tanh1": fakes.garbled}), FEED).findings[0].export(tmp_path)
    assert reproduce(tmp_path).returncode == 0
    (tmp_path / lost).unlink()
    run = reproduce(tmp_path)
    assert run.returncode == 2 and lost in run.stderr
