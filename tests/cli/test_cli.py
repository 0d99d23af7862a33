import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import workbench
from tests.fakes import faulty, scaled
from tests.model.models import chain, normal
from tests.report.results import line_of
from workbench._cli.main import main


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(chain(), "chain.onnx")
    np.save("x.npy", normal(2, 32))
    workbench.record(chain(), faulty({"b": np.negative})).save("bad.log")


@pytest.mark.parametrize(
    ("line", "code", "text"),
    [
        ("compare chain.onnx cpu --inputs x.npy x.npy", 0, "on 2 samples"),
        ("compare chain.onnx cpu --layers dense squash", 0, "OK"),
        ("compare chain.onnx cpu --option strict=no", 2, "argument of its own"),
        ("compare chain.onnx bad.log", 1, "'squash'"),
        ("compare x.npy cpu", 2, "ONNX model"),
        ("compare chain.onnx abacus", 2, "Unknown device"),
        ("compare chain.onnx cpu --inputs chain.onnx", 2, ".npz"),
        ("compare chain.onnx cpu --option options=x", 2, "argument of its own"),
        ("compare chain.onnx cpu --option colour=red", 2, "Unknown option"),
        ("compare chain.onnx cpu --option model=other", 2, "argument of its own"),
        ("compare chain.onnx cpu --html absent/report.html", 2, "Cannot write"),
        ("compare chain.onnx vsi-sim", 2, "must be calibrated"),
        ("compare chain.onnx cpu --quantized q.onnx", 2, "nothing was quantized"),
    ],
)
def test_the_exit_code_tells_ok_from_fault_from_bad_input(line, code, text, capsys):
    assert main(line.split()) == code
    out, err = capsys.readouterr()
    assert text in (err if code == 2 else out) and "Traceback" not in err


def test_a_faulty_run_writes_its_reports():
    command = "-m workbench compare chain.onnx bad.log --html r.html --json r.json --save r.result"
    assert subprocess.run([sys.executable, *command.split()], capture_output=True).returncode == 1
    assert "squash" in Path("r.html").read_text("utf-8")
    assert json.loads(Path("r.json").read_text())["findings"][0]["layers"] == ["squash"]
    assert not workbench.load("r.result").ok


def test_record_writes_a_log_that_compare_reads():
    assert main(["record", "chain.onnx", "cpu", "--inputs", "x.npy", "-o", "cpu.log"]) == 0
    assert main(["compare", "chain.onnx", "cpu.log"]) == 0


@pytest.mark.parametrize("device", ["vsi-sim", "dpu-sim"])
def test_a_model_calibrated_on_pictures_is_written_and_compared_with_its_original(device):
    Path("photos").mkdir()
    Image.radial_gradient("L").save("photos/a.jpg")
    assert main(f"compare digits {device} --calibration photos --quantized q.onnx --json first".split()) == 0
    assert main(f"compare q.onnx {device} --inputs photos --golden digits --json second".split()) == 0
    first, second = (json.loads(Path(name).read_text())["quantization"] for name in ("first", "second"))
    assert first and first == second


def test_a_fault_is_exported_or_accepted():
    assert main(["compare", "chain.onnx", "bad.log", "--export", "bug"]) == 1
    assert [node.name for node in onnx.load("bug/model.onnx").graph.node] == ["squash"]
    assert main(["compare", "chain.onnx", "bad.log", "--accept", "squash=scale", "--max-probes", "0"]) == 0


def test_a_layer_whose_name_has_an_equals_sign_is_accepted():
    model, feed = line_of(["a=b", "c"])
    onnx.save(model, "odd.onnx")
    workbench.record(model, faulty({"a=b": scaled(2)}), feed).save("odd.log")
    assert main(["compare", "odd.onnx", "odd.log", "--accept", "a=b=scale"]) == 0


def test_a_repeated_flag_adds_to_its_list(capsys):
    np.save("small.npy", normal(2, 32) / 100)
    line = "compare chain.onnx vsi-sim --calibration x.npy --calibration small.npy"
    assert main(line.split()) == 0 and "on 2 samples" in capsys.readouterr().out
    assert main(["tap", "chain.onnx", "-o", "tapped.onnx", "--layers", "dense", "--layers", "squash"]) == 0
    assert onnx.load("tapped.onnx") == workbench.tap(chain(), ["dense", "squash"])


def test_tap_writes_the_tapped_model():
    assert main(["tap", "chain.onnx", "-o", "tapped.onnx", "--layers", "dense"]) == 0
    assert onnx.load("tapped.onnx") == workbench.tap(chain(), ["dense"])


def test_devices_says_why_one_is_missing(capsys):
    assert main(["devices"]) == 0
    lines = {line.split()[0]: line for line in capsys.readouterr().out.splitlines()}
    assert lines["cpu"].endswith("available") and "--use_vsinpu" in lines["vsinpu"]


def test_the_demo_finds_its_planted_bug(capsys):
    assert main(["demo"]) == 0
    out = capsys.readouterr().out
    assert "OK: " in out and "is wrong at 'conv2'." in out and Path("workbench-report.html").exists()


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "line",
    [
        "record chain.onnx cpu -o chain.onnx",
        "record chain.onnx cpu -o link.onnx",
        "record chain.onnx cpu --inputs x.npy -o ./x.npy",
        "record split.onnx cpu -o weights.data",
        "record chain.onnx native --option library=mine.c -o mine.c",
        "compare chain.onnx cpu --html chain.onnx",
        "compare chain.onnx bad.log --save bad.log",
        "compare chain.onnx cpu --reference bad.log --json bad.log",
        "compare chain.onnx vsi-sim --calibration x.npy --csv x.npy",
        "compare chain.onnx vsi-sim --inputs x.npy --quantized chain.onnx",
        "compare split.onnx cpu --golden chain.onnx --html chain.onnx",
        "compare chain.onnx cpu --inputs kit --save kit/test_data_set_0/input_0.pb",
        "compare bug/model.onnx bad.log --export bug",
        "tap chain.onnx -o chain.onnx",
        "tap kit/model.onnx -o kit",
        "tap chain.onnx --inputs kit -o kit",
    ],
)
def test_a_command_never_writes_over_what_it_reads(line, capsys):
    Path("link.onnx").symlink_to("chain.onnx")
    Path("mine.c").write_text("mine")
    onnx.save(chain(), "split.onnx", save_as_external_data=True, location="weights.data", size_threshold=0)
    main(["tap", "chain.onnx", "-o", "kit"])
    main(["compare", "chain.onnx", "bad.log", "--export", "bug"])
    before, _ = contents(), capsys.readouterr()
    assert main(line.split()) == 2 and contents() == before
    out, err = capsys.readouterr()
    assert not out and "would write over it" in err


@pytest.mark.parametrize("name", ["model.onnx", "input_list.txt", "test_data_set_0/input_0.pb", "raw_0/0_x.raw"])
def test_a_kit_replaces_no_file_of_the_users(name, capsys):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("x:=mine.raw\n")
    before = contents()
    assert main(["tap", "chain.onnx", "-o", "./"]) == 2 and contents() == before
    assert f"{name}', which the kit would replace" in capsys.readouterr().err


@pytest.mark.parametrize(
    "line",
    [
        "tap chain.onnx --inputs x.npy x.npy -o ./",
        "tap chain.onnx -o tapped.onnx",
        "record chain.onnx cpu -o cpu",
        "compare chain.onnx cpu --inputs . --html r.html --json r.json --csv r.txt --save r.bin",
    ],
)
def test_an_earlier_output_is_replaced(line):
    assert [main(line.split()), main(line.split())] == [0, 0]


def test_an_unfinished_kit_is_replaced():
    assert main(["tap", "chain.onnx", "--inputs", "x.npy", "absent.npy", "-o", "kit"]) == 2
    assert main(["tap", "chain.onnx", "--inputs", "x.npy", "-o", "kit"]) == 0


def test_help_loads_neither_numpy_nor_onnx():
    run = subprocess.run([sys.executable, "-Ximporttime", "-m", "workbench", "--help"], capture_output=True, text=True)
    assert "compare" in run.stdout and "argparse" in run.stderr and "numpy" not in run.stderr


def test_a_users_module_finds_the_public_names_under_the_command():
    Path("mine.py").write_text("from workbench import Log\n\ndef metric(expected, actual):\n    return 1\n")
    line = "-m workbench compare chain.onnx cpu --metric mine:metric --at-least 1"
    assert subprocess.run([sys.executable, *line.split()], capture_output=True).returncode == 0


def test_details_prints_the_notes_that_the_summary_only_counts(capsys):
    main(["compare", "chain.onnx", "bad.log"])
    short = capsys.readouterr().out
    main(["compare", "chain.onnx", "bad.log", "--details"])
    assert "--details" in short and "vanish under taps" not in short and "vanish under taps" in capsys.readouterr().out
