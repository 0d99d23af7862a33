"""A child works while the caller does, and large arrays pass through a folder that is always removed."""

import mmap
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest

import workbench
from tests.build import Net
from tests.devices.process.processes import PATIENCE
from workbench._core.errors import Unavailable
from workbench._devices.process.child import Child
from workbench._judge.judge import Judge

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs files that can be removed while mapped")


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    return tmp_path


def wide(rows=1):
    """Its weights and its output are no multiples of 64 bytes long."""
    net = Net()
    x = net.dense("first", net.input("x", net.normal(rows, 33)), 33, 1025)
    net.Greater("sign", net.Relu("relu", x), 0.5)
    return net.done(net.dense("last", "relu", 1025, 3), "sign")


def test_the_child_starts_during_the_golden_run_and_runs_as_shipped_while_layers_are_judged(monkeypatch):
    golden_began, ran_as_shipped = threading.Event(), threading.Event()
    greet, request, golden, judge = Child.greet, Child.request, Judge.golden, Judge.judge

    def late_greet(*arguments):
        assert golden_began.wait(PATIENCE)
        greet(*arguments)

    def noting_request(child, doing, *arguments):
        reply = request(child, doing, *arguments)
        if doing == "running the model as shipped":
            ran_as_shipped.set()
        return reply

    def late_judge(*arguments, **options):
        assert ran_as_shipped.wait(PATIENCE)
        return judge(*arguments, **options)

    monkeypatch.setattr(Child, "greet", late_greet)
    monkeypatch.setattr(Child, "request", noting_request)
    monkeypatch.setattr(Judge, "golden", lambda *arguments: golden_began.set() or golden(*arguments))
    monkeypatch.setattr(Judge, "judge", late_judge)
    model, feed = wide()
    assert workbench.compare(model, "cpu", feed, timeout=60).ok


def test_a_device_that_does_not_open_is_not_put_down_to_a_sample(tmp_path):
    model, feed = wide()
    np.savez(tmp_path / "first.npz", **feed)
    with pytest.raises(Unavailable, match=r"^'AbsentExecutionProvider' is not available.*Install"):
        workbench.compare(model, "AbsentExecutionProvider", tmp_path)


def test_large_outputs_are_mapped_and_equal_those_of_the_pipe(temporary):
    model, feed = wide(rows=2001)
    mapped, piped = (workbench.record(model, "cpu", feed, **o) for o in ({"timeout": 60}, {"python": sys.executable}))
    assert list(mapped) == list(piped)
    for name in piped:
        np.testing.assert_array_equal(mapped[name], piped[name], strict=True)
    assert isinstance(mapped["relu"].base, mmap.mmap)
    assert not list(temporary.iterdir())


@pytest.mark.parametrize("has_room", [True, False])
def test_openvino_gets_its_weights_as_a_file_if_the_disk_has_room(temporary, monkeypatch, has_room):
    pytest.importorskip("openvino")
    sent, request = [], Child.request
    monkeypatch.setattr(Child, "request", lambda *arguments: sent.extend(arguments[-1]) or request(*arguments))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**9 if has_room else 10**5))
    model, feed = wide()
    result = workbench.compare(model, "openvino", feed)
    assert set(result.layers.status) == {"ok"}
    assert any(name.startswith("values/") for name in sent) != has_room
    assert not list(temporary.iterdir())


def test_the_child_removes_the_folder_of_a_caller_that_was_killed(temporary):
    code = """
import os, workbench
with workbench.device("cpu", timeout=60).open():
    print(*os.listdir(os.environ["TMPDIR"]), flush=True)
    os.kill(os.getpid(), 9)
"""
    folder = temporary / subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.strip()
    assert folder != temporary
    deadline = time.monotonic() + PATIENCE
    while folder.exists() and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not folder.exists()
