"""Toolchains, and the cache of builds."""

import shutil
from importlib import metadata

import pytest

import workbench
from tests.devices.c_backends.tools import EXAMPLE, host, one_relu, perceptron, riscv

pytestmark = host


def run(**options):
    model, feed = one_relu()
    return workbench.compare(model, "native", feed, **options)


def test_a_build_is_kept_until_a_header_or_a_flag_changes(tmp_path, monkeypatch):
    def builds():
        return {file: file.stat().st_ino for file in (tmp_path / "workbench").iterdir()}

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    source, header = tmp_path / "mine.c", tmp_path / "mine.h"
    source.write_text('#include "mine.h"\n')
    header.write_text(EXAMPLE.read_text())
    assert run(library=source).ok and len(first := builds()) == 1
    assert run(library=source).ok and builds() == first
    assert run(library=source, flags="-O0").ok and len(builds()) == 2
    header.write_text(EXAMPLE.read_text().replace("x[i] < 0", "x[i] < 1"))
    assert not run(library=source).ok and len(builds()) == 3


def test_a_cache_that_cannot_be_written_is_named(monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", __file__)
    with pytest.raises(workbench.WorkbenchError, match="Set XDG_CACHE_HOME"):
        run(library=EXAMPLE)


def test_the_compilers_complaint_is_quoted(tmp_path):
    (tmp_path / "mine.c").write_text(EXAMPLE.read_text().replace("k->slope * x[i]", "misspelt"))
    with pytest.raises(workbench.WorkbenchError, match=r"(?s)does not build.*mine\.c:\d+.*misspelt"):
        run(library=tmp_path / "mine.c")


@pytest.mark.parametrize(
    ("present", "options", "message"),
    [
        ([], {}, "no C compiler .* apt-get install gcc"),
        ([], {"compiler": "absent-cc"}, "Cannot start the compiler absent-cc"),
        ([], {"machine": "riscv64"}, "needs the emulator qemu-riscv64.* apt-get install qemu-user"),
        ([], {"machine": "riscv64", "emulator": "absent-qemu -cpu x"}, "emulator absent-qemu. Check emulator="),
        pytest.param(["qemu-riscv64"], {"machine": "riscv64"}, "apt-get install clang-16 lld-16", marks=riscv),
        pytest.param(["qemu-riscv64", "clang-16"], {"machine": "riscv64"}, "apt-get install .*lld-16", marks=riscv),
    ],
)
def test_a_missing_tool_gives_the_install_command(tmp_path, monkeypatch, present, options, message):
    for tool in present:
        (tmp_path / tool).symlink_to(shutil.which(tool))
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(workbench.WorkbenchError, match=message):
        run(library=EXAMPLE, **options)


def test_a_missing_shl_gives_the_install_command(monkeypatch):
    def absent(name):
        raise metadata.PackageNotFoundError(name)

    monkeypatch.setattr(metadata, "distribution", absent)
    with pytest.raises(workbench.WorkbenchError, match="pip install shl-python"):
        workbench.compare(perceptron()[0], "shl")
