"""A killed process's temporary folder is removed by the next process, and no other folder is."""

import os
import platform
import subprocess
import sys
import tempfile
import zipfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from workbench._io.archives import unpacked
from workbench._io.temporary import temporary_folder

READER = """
import pathlib, sys, tempfile
from workbench._io.archives import unpacked
tempfile.tempdir = sys.argv[2]
with unpacked(pathlib.Path(sys.argv[1])) as folder:
    print(folder / "a.txt", flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def root(tmp_path, monkeypatch):
    (root := tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(root))
    with zipfile.ZipFile(tmp_path / "dump.zip", "w") as archive:
        archive.writestr("a.txt", "1 2 3")
    return root


@contextmanager
def reading(root):
    """Gives the file that another process has unpacked, and kills that process afterwards."""
    command = [sys.executable, "-c", READER, root.parent / "dump.zip", root]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield Path(process.stdout.readline().strip())
        finally:
            process.kill()
            process.wait()


def read_again(root):
    with unpacked(root.parent / "dump.zip") as folder:
        assert (folder / "a.txt").read_text() == "1 2 3"


def test_an_unpacked_archive_stays_while_its_process_lives_and_goes_after_it_is_killed(root):
    with reading(root) as file:
        read_again(root)
        assert file.read_text() == "1 2 3"
    assert file.exists()
    read_again(root)
    assert list(root.iterdir()) == []


def test_a_folder_of_this_process_stays_while_it_is_used(root):
    with temporary_folder() as folder:
        (folder / "a.txt").touch()
        read_again(root)
        assert (folder / "a.txt").exists()
    assert list(root.iterdir()) == []


def test_other_folders_with_such_a_name_stay(root):
    files = [root / "workbench-notes/a.txt", root / "workbench-other/.lock", root / "workbench-file"]
    for file in files:
        file.parent.mkdir(exist_ok=True)
        file.write_text("mine")
    read_again(root)
    assert [file.read_text() for file in files] == ["mine"] * 3


def test_a_folder_of_another_machine_or_user_stays(root, monkeypatch):
    with reading(root) as file:
        pass
    other = "~" * len(platform.node())
    with monkeypatch.context() as patch:
        patch.setattr(platform, "node", lambda: other)
        read_again(root)
    monkeypatch.setattr(os, "geteuid", lambda: root.stat().st_uid + 1, raising=False)
    monkeypatch.setenv("USERNAME", "someone else")
    read_again(root)
    assert file.exists()


def test_a_link_is_not_followed(root):
    with reading(root) as file:
        folder = file.parents[1]
    folder.symlink_to(folder.rename(root.parent / "kept"))
    read_again(root)
    assert file.exists()
