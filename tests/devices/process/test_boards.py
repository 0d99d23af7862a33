"""Boards as they really are: small shells, links that are terminals, 32-bit ARM, and a Mac in front of them."""

import os
import platform
import shutil
import signal
import subprocess
import sys
import tempfile

import pytest

import workbench
from tests.devices.c_backends.tools import EXAMPLE, WARNINGS, host, needs, on_device, one_relu, perceptron
from tests.devices.process.sshd import SSHD, serving
from workbench import WorkbenchError
from workbench._devices.c_backends import toolchains
from workbench._devices.process import remote_shell

# The programs that a runner may use on each kind of board. Yocto's head has no -c.
TOOLS = {"busybox": "sh uname mktemp wc chmod rm dd", "toybox": "uname mktemp wc chmod rm head"}


def board_with(box, folder):
    """A `via` whose far side has only those programs."""
    for name in TOOLS[box].split():
        (folder / name).symlink_to(shutil.which(box))
    if box == "busybox":
        (folder / "head").write_text("#!/bin/sh\necho \"head: invalid option -- 'c'\" >&2; exit 1")
        (folder / "head").chmod(0o755)
    else:
        (folder / "sh").symlink_to("/bin/sh")  # Debian builds toybox without its shell
    return ["env", "-i", f"PATH={folder}", str(folder / "sh"), "-c"]


@host
@pytest.mark.parametrize("box", [pytest.param(box, marks=needs(box)) for box in TOOLS])
def test_a_c_backend_runs_with_a_boards_few_programs(box, tmp_path):
    model, feed = one_relu()
    result = workbench.compare(model, "native", feed, library=EXAMPLE, via=board_with(box, tmp_path))
    assert result.ok and on_device(result) == ["relu"]


@needs("busybox")
def test_an_upload_that_is_cut_short_ends(tmp_path):
    command = remote_shell.remote(board_with("busybox", tmp_path), remote_shell.upload_and_run(1000, (), ""))
    assert subprocess.run(command, input=b"short", timeout=60).returncode == 1


@host
@needs(SSHD, "ssh", "bash")
@pytest.mark.parametrize(("device", "options"), [("cpu", {"python": sys.executable}), ("native", {"library": EXAMPLE})])
def test_a_link_that_is_a_terminal_is_named(device, options, tmp_path):
    model, feed = one_relu()
    with serving(tmp_path) as board, pytest.raises(WorkbenchError, match="gives a terminal"):
        via = remote_shell.words(board.via)
        workbench.compare(model, device, feed, via=[via[0], "-tt", *via[1:]], **options)


@needs("sh", "sed")
def test_a_link_in_text_mode_is_named():
    model, feed = one_relu()
    with pytest.raises(WorkbenchError, match="changes the ends of lines"):
        workbench.compare(model, "cpu", feed, via=["sh", "-c", 'sh -c "$0" | sed -u "s/$/\\r/"'], python=sys.executable)


@needs("arm-linux-gnueabihf-gcc", "qemu-arm")
def test_a_c_backend_runs_on_32_bit_arm(tmp_path):
    model, feed = perceptron()
    result = workbench.compare(model, "native", feed, library=EXAMPLE, machine="armv7l", flags=WARNINGS)
    assert result.ok and on_device(result) == ["relu1", "relu2"] and "(simulator)" in str(result)
    (tmp_path / "half.c").write_text(EXAMPLE.read_text().replace("k->count;", "k->count / 2;"))
    assert not workbench.compare(model, "native", feed, library=tmp_path / "half.c", machine="armv7l").ok


@host
def test_a_macs_own_compiler_does_not_build_for_a_board(monkeypatch, tmp_path):
    (tmp_path / "cc").symlink_to(shutil.which("cc"))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    monkeypatch.setattr(platform, "machine", lambda: "arm64")
    assert toolchains.toolchain("aarch64").compiler == (str(tmp_path / "cc"),)
    with pytest.raises(WorkbenchError, match="cross compiler for Linux on aarch64"):
        toolchains.toolchain("aarch64", for_linux=True)


def test_on_windows_a_command_keeps_its_backslashes(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    words = remote_shell.words(r'"C:\Program Files\ssh.exe" -i C:\keys\board root@board')
    assert words == [r"C:\Program Files\ssh.exe", "-i", r"C:\keys\board", "root@board"]


@needs("sh")
def test_ctrl_c_while_a_child_starts_ends_it(monkeypatch):
    started, popen = [], subprocess.Popen

    def interrupted(*arguments, **options):
        started.append(popen(*arguments, **options))
        signal.raise_signal(signal.SIGINT)
        return started[-1]

    monkeypatch.setattr(subprocess, "Popen", interrupted)
    with pytest.raises(KeyboardInterrupt):
        workbench.record(one_relu()[0], "cpu", python=sys.executable)
    with pytest.raises(ProcessLookupError):
        os.kill(started[0].pid, 0)


def test_a_missing_temporary_folder_is_named(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "gone"))
    with pytest.raises(WorkbenchError, match="Set TMPDIR"):
        workbench.compare(one_relu()[0], "cpu", python=sys.executable)
