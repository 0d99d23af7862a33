"""A sweep's exports, its stored form, its report and its command."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import workbench
from tests import fakes
from tests.devices.test_plugins import source, write_package
from tests.sweep.planting import Planted, healthy, planted, shifted
from workbench._cli.main import main

ARGUMENTS = ["Abs", "Erf", "Gemm"], ["float32"], 12


@pytest.fixture(scope="module")
def result():
    return workbench.sweep(planted("Gemm", lambda call: call.get("transB")), *ARGUMENTS)


def test_an_export_is_a_test_case_in_onnxs_format(result, tmp_path):
    folder = result.findings[0].export(tmp_path / "test_gemm")
    onnx.checker.check_model(model := onnx.load(folder / "model.onnx"), full_check=True)
    inputs, outputs = (
        [numpy_helper.to_array(onnx.load_tensor(path)) for path in sorted(folder.glob(f"test_data_set_0/{side}_*.pb"))]
        for side in ("input", "output")
    )
    feed = dict(zip([info.name for info in model.graph.input], inputs, strict=True))
    np.testing.assert_allclose([*fakes.plain(model, feed).values()], outputs, rtol=1e-5)
    assert not np.allclose([*planted("Gemm", lambda call: call.get("transB"))(model, feed).values()], outputs)
    assert "transB" in (folder / "README.txt").read_text()


def test_an_export_replaces_an_earlier_one_and_nothing_else(result, tmp_path):
    folder = result.findings[0].export(tmp_path / "one")
    (folder / "test_data_set_0/input_7.pb").touch()
    assert not (result.findings[0].export(folder) / "test_data_set_0/input_7.pb").exists()
    (tmp_path / "model.onnx").write_text("mine")
    with pytest.raises(workbench.WorkbenchError, match="would replace"):
        result.findings[0].export(tmp_path)


def test_a_loaded_sweep_is_the_same_and_can_export(result, tmp_path):
    loaded = workbench.load(result.save(tmp_path / "a.sweep"))
    assert isinstance(loaded, workbench.Sweep) and str(loaded) == str(result) and not loaded.ok
    assert loaded.support.equals(result.support) and loaded.counts.equals(result.counts)
    folders = (own.findings[0].export(tmp_path / name) for own, name in ((result, "a"), (loaded, "b")))
    first, second = ({path.name: path.read_bytes() for path in folder.rglob("*.*")} for folder in folders)
    assert first == second and "reproduce.py" in first


def test_a_sweep_is_true_only_if_it_is_ok(result):
    assert not result and workbench.sweep(healthy, ["Abs"], ["float32"], 2)


def test_a_damaged_file_gets_a_clear_error(result, tmp_path):
    path = result.save(tmp_path / "a.sweep")
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(workbench.WorkbenchError, match="damaged"):
        workbench.load(path)


def test_two_sweeps_show_what_was_fixed_and_broken(result, tmp_path):
    new = workbench.sweep(planted("Abs"), *ARGUMENTS)
    changes = new.changes(result).set_index("op")
    assert changes.change.to_dict() == {"Abs": "broken", "Gemm": "fixed"} and changes.broken["Abs"] > 0
    page = new.to_html(tmp_path / "new.html", beside=result).read_text("utf-8")
    assert "Changes" in page and ">fixed<" in page and ">broken<" in page and result.changes(result).empty


def test_a_new_fault_in_an_operator_that_was_wrong_already_is_broken(result):
    worse = Planted([("Gemm", lambda call: call.get("transB") or call.has(2), shifted)])
    assert list(workbench.sweep(worse, *ARGUMENTS).changes(result).change) == ["broken"]


def test_a_refusal_or_a_sweep_that_did_not_run_is_no_fix(result):
    def refusing(model, feed):
        assert model.graph.node[0].op_type != "Gemm"
        return healthy(model, feed)

    for new in workbench.sweep(refusing, *ARGUMENTS), workbench.sweep(healthy, ["Abs", "Erf"], *ARGUMENTS[1:]):
        assert list(new.changes(result).change) == ["no longer checked"]


def test_the_report_has_the_table_and_keeps_a_devices_words_as_text(tmp_path):
    def device(model, feed):
        assert model.graph.node[0].op_type != "Erf", '"><script>alert(1)</script>'
        return planted("Abs")(model, feed)

    device.__name__ = "<b>npu</b>"
    result = workbench.sweep(device, *ARGUMENTS)
    for page in result.to_html(tmp_path / "a.html").read_text("utf-8"), result._repr_html_():
        assert all(f">{word}<" in page for word in ("right", "wrong", "not supported", "float32", "Gemm"))
        assert "<script" not in page and "<b>npu" not in page and "&lt;script&gt;" in page


def test_the_command_exits_with_1_on_a_fault_and_writes_its_files(tmp_path, monkeypatch, capsys):
    site = write_package(tmp_path / "site", source(run="'abs0_out' in outputs and outputs['abs0_out'].fill(9)"))
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", str(site))
    monkeypatch.chdir(tmp_path)
    chosen = ["--ops", "Abs", "Erf", "--dtypes", "float32", "--cases", "4"]
    assert main(["sweep", "cpu", *chosen, "--save", "old.sweep"]) == 0
    assert main(["sweep", "mine", *chosen, "--beside", "old.sweep", "--html", "a.html", "--export", "out"]) == 1
    assert "broken" in capsys.readouterr().out and "broken" in (tmp_path / "a.html").read_text("utf-8")
    assert subprocess.run([sys.executable, "out/test_1_abs/reproduce.py"]).returncode == 1
    assert main(["sweep", "mine", *chosen, "--accept", "Abs"]) == 0


def test_the_command_exits_with_2_on_bad_input_or_if_nothing_was_checked(capsys):
    assert main(["sweep", "cpu", "--ops", "Reluu"]) == 2 and "Did you mean 'Relu'" in capsys.readouterr().err
    assert main(["sweep", "dpu-sim", "--ops", "Erf", "--cases", "2"]) == 2
