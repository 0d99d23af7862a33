import json
import os
import struct
import zlib
from pathlib import Path

import ml_dtypes
import numpy as np
import pandas as pd
import pytest

import workbench
from tests.fakes import faulty
from tests.model.models import accused, chain, normal
from tests.report.results import without_hints

DATA = Path(__file__).parents[1] / "data"
DTYPES = [*"?bBhHiIlLefdFD", ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.int4, str]
OPENERS = {"log": lambda path: workbench.read_log(path, chain()), "result": workbench.load}


@pytest.fixture(scope="module")
def stored():
    device, samples = faulty({"b": np.negative}), [normal(1, 32), normal(2, 32)]
    return {"log": workbench.record(chain(), device, samples), "result": workbench.compare(chain(), device, samples)}


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_log_keeps_any_type_and_shape(dtype, tmp_path):
    cube = np.arange(8).reshape(2, 2, 2).astype(dtype)
    cube = cube.astype(object) if dtype is str else cube
    for values in (cube.T, cube[:0], cube[1, 1, 1, ...]), (cube, [cube, cube[0]], []):
        tensors = dict(zip("aby", values, strict=True))
        path = workbench.record(chain(), lambda *_, tensors=tensors: tensors).save(tmp_path / "log")
        assert repr(dict(workbench.read_log(path, chain()))) == repr(tensors)


def test_a_log_keeps_its_samples_and_origin(stored, tmp_path):
    loaded = workbench.read_log(stored["log"].save(tmp_path / "log"), chain())
    assert loaded.origin == stored["log"].origin
    for ours, theirs in zip(loaded.samples, stored["log"].samples, strict=True):
        np.testing.assert_equal({**ours.inputs, **ours.tensors}, {**theirs.inputs, **theirs.tensors})


def test_a_log_is_mapped_and_may_be_saved_over_itself(stored, tmp_path):
    loaded = workbench.read_log(stored["log"].save(tmp_path / "log"), chain())
    base = loaded["a"]
    while not isinstance(base, np.memmap):
        base = base.base
    assert not loaded["a"].flags.writeable
    again = workbench.read_log(loaded.save(tmp_path / "log"), chain())
    np.testing.assert_equal(dict(again), dict(loaded))


def test_a_loaded_result_shows_all_that_the_live_one_did(stored, tmp_path):
    live = stored["result"]
    loaded = workbench.load(live.save(tmp_path / "result"))
    pd.testing.assert_frame_equal(loaded.layers, live.layers)
    assert (loaded.findings, str(loaded), loaded._repr_html_()) == (live.findings, str(live), without_hints(live))


def test_files_of_format_version_1_still_open():
    assert accused(workbench.compare(chain(), DATA / "v1.log")) == [("squash",)]
    result = workbench.load(DATA / "v1.result")
    assert accused(result) == [("squash",)] and list(result.layers.status) == ["ok", "fault", "ok"]
    assert list(result.samples.status) == ["fault", "fault"] and result.findings[0].cost == pytest.approx(1)
    np.testing.assert_allclose(result["squash"].device, -result["squash"].replayed, atol=1e-6)


@pytest.mark.parametrize("kind", OPENERS)
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda b: b"", "not a Workbench"),
        (lambda b: b"\x80\x04}\x94.", "not a Workbench"),
        (lambda b: b[:12], "cut short"),
        (lambda b: b[:100], "cut short"),
        (lambda b: b[:-1], "cut short"),
        (lambda b: b[:50] + b"#" + b[51:], "checksum"),
        (lambda b: b[:16] + struct.pack("<I", 99) + b[20:], "version 99.*Upgrade"),
    ],
    ids=["empty", "pickle", "cut-prefix", "cut-header", "cut-end", "flipped", "newer"],
)
def test_a_bad_file_is_refused(stored, tmp_path, kind, damage, message):
    path = stored[kind].save(tmp_path / kind)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(workbench.WorkbenchError, match=message):
        OPENERS[kind](path)


def test_a_damaged_tensor_is_not_taken_for_a_fault(stored, tmp_path):
    path = stored["log"].save(tmp_path / "log")
    path.write_bytes(path.read_bytes()[:-4] + b"oops")
    with pytest.raises(workbench.WorkbenchError, match="'y' fails its checksum"):
        workbench.compare(chain(), path)


@pytest.mark.parametrize(("kind", "other"), [("log", "result"), ("result", "log")])
def test_the_wrong_kind_of_file_is_named(stored, tmp_path, kind, other):
    with pytest.raises(workbench.WorkbenchError, match=f"holds a {other}, not a {kind}"):
        OPENERS[kind](stored[other].save(tmp_path / other))


@pytest.mark.parametrize("kind", OPENERS)
@pytest.mark.parametrize("path", [None, 1.5, "a\0b", "absent/file", "~nobody-at-all/file", "."])
def test_a_bad_path_is_refused(stored, kind, path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for call in stored[kind].save, OPENERS[kind]:
        with pytest.raises(workbench.WorkbenchError):
            call(path)
    assert not os.listdir()


@pytest.mark.parametrize("kind", OPENERS)
def test_a_path_may_start_at_home(stored, kind, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert stored[kind].save("~/file") == tmp_path / "file"
    assert repr(OPENERS[kind]("~/file")) == repr(stored[kind])


def test_a_failed_save_loses_nothing(stored, tmp_path):
    resource = pytest.importorskip("resource")
    path = tmp_path / "log"
    path.write_text("old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(workbench.WorkbenchError, match="Cannot write"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
        try:
            stored["log"].save(path)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_text() == "old" and os.listdir(tmp_path) == ["log"]


def test_links_and_pipes_are_written_through(stored, tmp_path):
    link, pipe, target = tmp_path / "link", tmp_path / "pipe", tmp_path / "target"
    link.symlink_to(target)
    os.mkfifo(pipe)
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        stored["result"].to_json(link)
        stored["result"].to_json(pipe)
        assert link.is_symlink() and pipe.is_fifo() and reader.read() == target.read_bytes()


def test_a_replaced_file_keeps_its_permissions(stored, tmp_path):
    (path := tmp_path / "log").touch()
    path.chmod(0o640)
    assert stored["log"].save(path).stat().st_mode & 0o777 == 0o640


def test_the_new_content_is_on_disk_before_the_old_is_replaced(stored, tmp_path, monkeypatch):
    (path := tmp_path / "result").write_text("old")
    seen = []
    monkeypatch.setattr(os, "fsync", lambda file: seen.append((os.fstat(file).st_size, path.read_text())))
    stored["result"].to_json(path)
    assert seen == [(path.stat().st_size, "old")]


@pytest.mark.parametrize(
    ("file", "hint", "advice"),
    [
        ("v1-blank-outputs.result", "unwritten-output", "read its driver's log"),
        ("v1-other-input.result", "other-input", "First check that inputs="),
        ("v2.result", "unwritten-output", "read its driver's log"),
    ],
)
def test_a_stored_finding_keeps_its_advice(file, hint, advice):
    result = workbench.load(DATA / file)
    assert result.findings[0].hints == (hint,) and advice in str(result)


def edit_content(path, edit):
    data = path.read_bytes()
    (length,) = struct.unpack_from("<Q", data, 24)
    header = json.loads(data[32 : 32 + length])
    edit(header["content"])
    text = json.dumps(header).encode()
    text += b" " * (-(32 + len(text)) % 64)
    path.write_bytes(data[:20] + struct.pack("<IQ", zlib.crc32(text), len(text)) + text + data[32 + length :])
    return path


@pytest.mark.parametrize("part", [None, "rows", "findings", "sample_rows"])
def test_a_result_with_a_field_of_a_later_release_opens_and_says_so(stored, part, tmp_path):
    path = stored["result"].save(tmp_path / "result")
    loaded = workbench.load(edit_content(path, lambda content: (content[part][0] if part else content).update(new=[1])))
    *lines, note, last = str(loaded).splitlines()
    assert [*lines, last] == str(stored["result"]).splitlines() and "newer Workbench" in note and "'new'" in note


def test_a_log_with_a_field_of_a_later_release_opens_and_says_so(stored, tmp_path):
    path = edit_content(stored["log"].save(tmp_path / "log"), lambda content: content.update(new=1))
    result = workbench.compare(chain(), path)
    assert accused(result) == [("squash",)] and "newer Workbench" in str(result)


@pytest.mark.parametrize("field", [{"samples": "two"}, {"rows": [1]}, {"notes": "text"}, {"edges": [[1]]}])
def test_a_known_field_of_another_type_is_damage(stored, field, tmp_path):
    with pytest.raises(workbench.WorkbenchError, match="damaged"):
        workbench.load(edit_content(stored["result"].save(tmp_path / "result"), lambda content: content.update(field)))


def test_a_result_of_format_version_3_keeps_its_metrics():
    result = workbench.load(DATA / "v3.result")
    assert result.usable is False and list(result.metrics.metric) == ["accuracy", "agreement", "kl"]
    assert len(result.regressions) == round(12 * -result.metrics.difference[0]) > 0
