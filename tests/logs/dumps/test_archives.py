"""A dump in an archive reads as its folder does, and leaves nothing on disk."""

import io
import shutil
import tarfile
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pytest

import workbench
from tests.logs.dumps import writers as w
from tests.logs.dumps.test_damage import mutants, refusals
from workbench._core import limits

FORMS = ["zip", "tar", "gztar", "bztar", "xztar"]


@pytest.fixture(scope="module")
def run():
    return w.Run(w.float_cnn())


@pytest.fixture(autouse=True)
def nothing_is_left(tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    monkeypatch.chdir(tmp_path)
    yield
    assert not list(scratch.iterdir())


def packed(form):
    return Path(Path(shutil.make_archive("packed", form, ".", "dump")).name)


def archive_of(form, members):
    if form == "zip":
        with zipfile.ZipFile(path := Path("made.zip"), "w") as archive:
            for name, data in members.items():
                archive.writestr(name, data)
        return path
    with tarfile.open(path := Path("made.tgz"), "w:gz") as archive:
        for name, data in members.items():
            (item := tarfile.TarInfo(name)).size = len(data)
            archive.addfile(item, io.BytesIO(data))
    return path


def read(path, run, **options):
    return workbench.read_log(path, run.model, run.feed, **options)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("write", [w.npy, w.rknn, w.qnn])
def test_an_archive_gives_the_tensors_and_matches_name_its_members(write, form, run):
    write(Path("dump"), run)
    log = read(path := packed(form), run)
    np.testing.assert_equal(dict(log), run.tensors)
    assert set(log.matches.file) == {f"{path}/{file.as_posix()}" for file in w.files(Path("dump"))}


def test_mapping_names_a_member_with_or_without_the_archive(run):
    w.npy(Path("dump"), run)
    log = read(packed("zip"), run, mapping={"dump/conv1.npy": None, "packed.zip/dump/conv2.npy": "conv2"})
    assert "conv1" not in log and log.matches.set_index("tensor").by["conv2"] == "mapping"


@pytest.mark.parametrize("name", ["conv1.npy", "conv1.txt"])
def test_an_error_names_the_archive_and_the_member(name, run):
    w.put(Path("dump", name), b"\x93")
    with pytest.raises(workbench.WorkbenchError, match=rf"^packed\.zip.dump.{name} is truncated"):
        read(packed("zip"), run)


def test_stray_files_and_backslashes_do_no_harm(run):
    members = {f"dump\\Result_0\\{name}.raw": array.tobytes() for name, array in run.tensors.items()}
    members |= {"dump\\": b"", "README.txt": b"Run 3", "__MACOSX/._conv1.npy": b"\0"}
    np.testing.assert_equal(dict(read(archive_of("zip", members), run)), run.tensors)


@pytest.mark.parametrize("form", ["zip", "tar"])
def test_no_member_is_written_outside(form, run, tmp_path):
    data = w.npy_bytes(run.tensors["conv1"])
    with pytest.raises(workbench.WorkbenchError, match="lies outside it"):
        read(archive_of(form, {"../../../conv1.npy": data}), run)
    assert list(read(archive_of(form, {str(tmp_path / "conv1.npy"): data}), run)) == ["conv1"]
    assert not Path("conv1.npy").exists()


def test_links_are_skipped(run, tmp_path):
    w.npy(Path("dump"), run)
    Path("dump/conv1.npy").rename("outside.npy")
    Path("dump/conv1.npy").symlink_to(tmp_path / "outside.npy")
    assert set(read(packed("tar"), run)) == run.tensors.keys() - {"conv1"}


@pytest.mark.parametrize("form", ["zip", "tar"])
@pytest.mark.parametrize(
    ("members", "words"),
    [
        (dict.fromkeys("abcd", b""), "over 3 files"),
        (dict.fromkeys("ab", bytes(600)), "over 1,000 bytes unpacked"),
        ({"a/" * 17 + "b": b""}, "over 16 levels"),
        ({"a": b"", "./a": b""}, "twice"),
    ],
)
def test_an_archive_past_a_limit_is_refused(members, words, form, run, monkeypatch):
    monkeypatch.setattr(limits, "FILES", 3)
    monkeypatch.setattr(limits, "FILE_BYTES", 1000)
    with pytest.raises(workbench.WorkbenchError, match=rf"^made\..* {words}"):
        read(archive_of(form, members), run)


@pytest.mark.parametrize(("kind", "words"), [(tarfile.REGTYPE, "bytes unpacked"), (tarfile.GNUTYPE_LONGNAME, "claims")])
def test_a_tar_header_is_refused_on_its_claim(kind, words, run):
    item = tarfile.TarInfo("conv1.npy")
    item.size, item.type = 2**32 + 1, kind
    Path("made.tar").write_bytes(item.tobuf())
    with pytest.raises(workbench.WorkbenchError, match=words):
        read("made.tar", run)


def test_a_tar_file_that_is_cut_between_members_is_refused(run):
    w.npy(Path("dump"), run)
    with tarfile.open(path := packed("tar")) as archive:
        offset = archive.getmembers()[-1].offset
    path.write_bytes(path.read_bytes()[:offset])
    with pytest.raises(workbench.WorkbenchError, match="truncated"):
        read(path, run)


@pytest.mark.parametrize("form", FORMS)
def test_a_mutated_archive_is_read_or_refused(form, run):
    w.put(Path("dump/conv1.npy"), w.npy_bytes(run.tensors["conv1"]))
    path = packed(form)
    assert refusals(path, mutants(path.read_bytes(), 40), lambda: read(path, run))
