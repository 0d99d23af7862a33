"""The summary of a nightly run: its files, its page, and what changed since a baseline."""

import re
import subprocess
import sys
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import onnx
import pytest

import workbench
from tests import build, fakes
from workbench._cli.main import main

MODEL, FEED = build.cnn()
DOUBLED = fakes.faulty({"conv2": fakes.scaled(2)})
ROOT = Path(__file__).parents[2]


def run(device="cpu", inputs=FEED, **options):
    return workbench.compare(MODEL, device, inputs, **options)


def change(old, new):
    row = workbench.summary({"job": new}, baseline={"job": old}).loc["job"]
    return row.change, row.details


def swept(device, **options):
    return workbench.sweep(device, ops=["Relu", "Abs"], dtypes=["float32"], cases=4, max_probes=4, **options)


def wrong_relu(model, feed):
    return {
        name: x + any(n.op_type == "Relu" for n in model.graph.node) for name, x in fakes.plain(model, feed).items()
    }


def test_a_new_fault_is_broken_and_one_that_is_gone_is_fixed():
    kind, details = change(run(fakes.plain), run(DOUBLED))
    assert kind == "broken" and "new fault at 'conv2' (cause: scale)" in details
    kind, details = change(run(DOUBLED), run(fakes.plain))
    assert kind == "fixed" and "fault at 'conv2' (cause: scale) is gone." in details
    assert change(run(DOUBLED), run(DOUBLED)) == change(run(), run()) == ("", "")


def test_a_fault_that_moved_is_both():
    kind, details = change(run(DOUBLED), run(fakes.faulty({"conv1": fakes.scaled(2)})))
    assert kind == "broken" and "new fault at 'conv1'" in details and "at 'conv2' (cause: scale) is gone" in details


def test_a_fault_that_is_only_accepted_is_no_fix():
    assert change(run(DOUBLED), run(DOUBLED, accept=[("conv2", "scale")]))[0] == "accepted"


def test_a_layer_that_was_not_logged_is_no_fix():
    log = dict(workbench.record(MODEL, DOUBLED, FEED))
    kind, details = change(run(log), run({"conv1": log["conv1"]}))
    assert kind == "not checked" and "'conv2' was not checked on the device" in details and "is gone" not in details


def test_a_layer_that_fell_back_to_the_cpu_is_no_fix():
    new = run(fakes.plain)
    rows = tuple(replace(row, placement="cpu") if row.name == "conv2" else row for row in new._verdict.rows)
    new._verdict = replace(new._verdict, rows=rows)
    assert "is gone" not in change(run(DOUBLED), new)[1]


def test_a_wider_check_is_no_fix():
    noise = fakes.faulty(
        {"conv2": lambda x: x + np.float32(1e-3 * x.std() * np.sin(np.arange(x.size))).reshape(x.shape)}
    )
    old, new = run(noise, precision="float32"), run(noise, precision="bfloat16")
    assert not old.ok and new.ok
    assert change(old, new) == ("not checked", change(old, new)[1]) and "of that size pass" in change(old, new)[1]


def test_a_sample_that_was_left_out_is_no_fix():
    feeds = [FEED, {name: 100 * x for name, x in FEED.items()}]
    limit = 2 * float(np.abs(workbench.record(MODEL, "cpu", FEED)["conv2"]).max())
    clamped = fakes.faulty({"conv2": lambda x: x.clip(-limit, limit)})
    kind, details = change(run(clamped, feeds), run(clamped, feeds[:1]))
    assert kind == "not checked" and "sample 1 was not judged" in details
    assert "the inputs are other ones" in change(run(clamped, feeds[1]), run(clamped, feeds[0]))[1]


def test_a_log_does_not_fix_a_fault_that_taps_hide():
    def fused(model, feed):
        outputs = fakes.plain(model, feed)
        return outputs if "conv2" in outputs else {name: 2 * x for name, x in outputs.items()}

    old = run(fused)
    assert old.findings[0].cause == "fusion"
    kind, details = change(old, run(workbench.record(MODEL, fused, FEED)))
    assert kind == "not checked" and "no untapped run check" in details and "is gone" not in details


def test_a_lower_bound_is_no_fix():
    results = [run(metric=lambda expected, actual: 0.5, at_least=bound) for bound in (0.9, 0.1)]
    assert change(*results)[0] == "not checked" and change(*results[::-1])[0] == "broken"


def test_an_error_a_missing_job_and_an_old_file_are_not_checked():
    old = {name: run(DOUBLED) for name in ("failed", "missing", "stale")} | {"still": OSError("no board")}
    new = {"failed": OSError("no board"), "stale": old["stale"], "still": OSError("no board"), "added": run()}
    table = workbench.summary(new, baseline=old)
    assert table.verdict.to_dict() == {
        "failed": "ERROR",
        "stale": "FAULT",
        "still": "ERROR",
        "added": "OK",
        "missing": "NOT RUN",
    }
    assert list(table.change) == ["not checked", "not checked", "", "new", "not checked"]
    assert table.error["failed"] == "OSError: no board" and table.baseline["missing"] == "FAULT"


def test_results_in_a_list_are_paired_by_model_and_device(tmp_path):
    paths = [tmp_path / name / "model.onnx" for name in "ab"]
    for path in paths:
        path.parent.mkdir()
        onnx.save(MODEL, path)
    logs = [dict(workbench.record(MODEL, device, FEED)) for device in (DOUBLED, fakes.plain)]
    old, new = ([workbench.compare(path, log, FEED) for path, log in zip(paths, logs, strict=True)] for _ in range(2))
    table = workbench.summary(new[::-1], baseline=old)
    assert list(table.model) == ["b/model.onnx", "a/model.onnx"] and list(table.change) == ["", ""]


def test_a_result_stores_when_it_was_made(tmp_path):
    start = datetime.now(UTC).replace(microsecond=0)
    created = workbench.summary(run().save(tmp_path / "a.result")).created["a"]
    assert start <= datetime.fromisoformat(created) <= datetime.now(UTC)
    assert f"{created[:10]} {created[11:16]} UTC" in workbench.load(tmp_path / "a.result")._repr_html_()


def test_sweeps_are_set_beside_their_baseline():
    assert change(swept(fakes.plain), swept(wrong_relu)) == ("broken", "Broken: 'Relu in float32'.")
    assert change(swept(wrong_relu), swept(fakes.plain)) == ("fixed", "Fixed: 'Relu in float32'.")
    assert change(swept(wrong_relu), swept(fakes.plain, seed=1))[0] == "not checked"
    row = workbench.summary([swept(wrong_relu)]).iloc[0]
    assert (row.verdict, row.layer, row.fault) == ("FAULT", "Relu", 1)


@pytest.fixture
def night(tmp_path):
    for folder, device in ("old", fakes.plain), ("new #1", DOUBLED):
        (tmp_path / folder / "board").mkdir(parents=True)
        run(device).save(tmp_path / folder / "board/v1.2.result")
        run().save(tmp_path / folder / "cpu.result")
        swept(fakes.plain).save(tmp_path / folder / "ops.sweep")
    (tmp_path / "new #1/cpu.error").write_bytes(b"\xef\xbb\xbfTraceback\r\n<b>no board</b>\r\n")
    (tmp_path / "new #1/cut.result").write_bytes((tmp_path / "old/cpu.result").read_bytes()[:200])
    (tmp_path / "new #1/notes.txt").write_text("not a job")
    return tmp_path


def test_a_folder_holds_results_sweeps_errors_and_damaged_files(night):
    table = workbench.summary(night / "new #1", baseline=night / "old")
    assert table.verdict.to_dict() == {"board/v1.2": "FAULT", "cpu": "ERROR", "cut": "ERROR", "ops": "OK"}
    assert "cut short" in table.error["cut"] and table.error["cpu"].startswith("Traceback")


def test_the_page_links_to_each_report_and_keeps_text_as_text(night):
    workbench.summary(night / "new #1", baseline=night / "old", html=night / "new #1/run #1.html")
    page = (night / "new #1/run #1.html").read_text("utf-8")
    links = [night / "new #1" / unquote(link) for link in re.findall(r'<a href="([^"#]*)"', page)]
    assert [re.search("<title>(\\w+)", link.read_text("utf-8"))[1] for link in links] == ["FAULT", "OK"]
    assert "&lt;b&gt;no board" in page and "<script" not in page
    assert "4 jobs: 1 FAULT, 2 ERROR, 1 OK" in page and "Since the baseline: 1 broken, 2 not checked." in page


def test_the_command_prints_each_job_and_fails_on_a_fault_or_an_error(night, capsys):
    assert main(["summary", str(night / "old")]) == 0
    assert main(["summary", str(night / "new #1/cpu.error")]) == 2
    assert main(["summary", str(night / "new #1"), "--baseline", str(night / "old")]) == 1
    assert re.search(r"FAULT +board/v1.2  There is a new fault at 'conv2'", capsys.readouterr().out)
    assert main(["summary", str(saved := night / "old/cpu.result"), "--html", str(saved)]) == 2
    assert workbench.load(saved).ok


def test_the_command_fails_on_a_sweep_that_was_stopped_or_checked_nothing(tmp_path):
    whole = swept(fakes.plain)._data
    for data, code in (whole, 0), (replace(whole, partial="Stopped."), 2), (replace(whole, cells=()), 2):
        assert main(["summary", str(workbench.Sweep(data).save(tmp_path / "ops.sweep"))]) == code


def test_a_second_baseline_on_the_command_line_adds_to_the_first(tmp_path):
    kept, lost = (str(run().save(tmp_path / name)) for name in ("kept.result", "lost.result"))
    assert main(["summary", kept, "--baseline", lost, "--baseline", kept]) == 2


def test_an_error_wins_over_an_old_result_that_has_no_suffix(tmp_path):
    run().save(tmp_path / "job")
    (tmp_path / "job.error").write_text("no board")
    assert workbench.summary(tmp_path).verdict.to_dict() == {"job": "ERROR"}


def test_results_of_every_released_format_can_be_a_baseline():
    for path in sorted((ROOT / "tests/data").glob("*.result")):
        row = workbench.summary({"job": run()}, baseline={"job": path}).loc["job"]
        assert row.baseline == str(workbench.load(path)).partition(":")[0] and row.change != "fixed"


def test_bad_arguments_are_named(tmp_path):
    for given, words in ([], "at least one"), ([3], "This is int"), (tmp_path, "holds no saved result"):
        with pytest.raises(workbench.WorkbenchError, match=words):
            workbench.summary(given)
    with pytest.raises(workbench.WorkbenchError, match="has no layers"):
        workbench.summary([run(), OSError()], "status")


def test_the_manuals_recipe_writes_results_errors_and_junit(tmp_path):
    recipe = re.search(r"```python\n(.*?)```", (ROOT / "docs/nightly.md").read_text("utf-8"), re.S)[1]
    (tmp_path / "test_nightly.py").write_text(recipe.replace('"openvino"', '"no-such-device"'))
    (tmp_path / "models/cnn").mkdir(parents=True)
    onnx.save(MODEL, tmp_path / "models/cnn/model.onnx")
    np.savez(tmp_path / "models/cnn/inputs.npz", **FEED)
    command = [sys.executable, "-m", "pytest", "test_nightly.py", "--junitxml=junit.xml", "-k", "test_model"]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True).returncode == 1
    assert 'failures="1" skipped="0" tests="2"' in (tmp_path / "junit.xml").read_text()
    assert workbench.summary(tmp_path / "tonight").verdict.to_dict() == {"cnn-cpu": "OK", "cnn-no-such-device": "ERROR"}
