"""A stand-in for a vendor's runtime, in a real child process."""

import os
import signal
import sys

import numpy as np
import pytest

import workbench
from tests.devices.process.processes import ends
from tests.model.models import chain

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs a shell and /proc")

RUNTIME = """
import os, signal, subprocess, sys, time
import numpy as np

__version__ = "0.fake"
disable_telemetry_events = set_default_logger_severity = lambda *_: None
get_available_providers = lambda: ["FakeExecutionProvider"]
helper = subprocess.Popen(["sleep", "60"], stdin=subprocess.DEVNULL)
with open(os.path.join(os.path.dirname(__file__), "pids"), "w") as file:
    print(os.getpid(), helper.pid, file=file)
{load}

class SessionOptions:
    add_session_config_entry = lambda *_: None

class InferenceSession:
    disable_fallback = get_provider_graph_assignment_info = lambda self: []
    get_providers = lambda self: get_available_providers()

    def __init__(self, *_, **__):
        {compile}

    def run(self, names, feed):
        {run}
"""
TAKES_ALL = (
    "from types import SimpleNamespace as S; part = S(ep_name='Fake', get_nodes=lambda: [S(name='fused')]);"
    "self.get_provider_graph_assignment_info = lambda: [part]"
)


@pytest.fixture
def fake(tmp_path, monkeypatch):
    """Makes the device, and checks afterwards that neither the child nor its own child is left."""

    def make(load="", compile=TAKES_ALL, run="return [feed['x']]", **options):
        (tmp_path / "onnxruntime.py").write_text(RUNTIME.format(load=load, compile=compile, run=run))
        (tmp_path / "pids").touch()
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))
        return workbench.device("FakeExecutionProvider", **options)

    yield make
    for pid in (tmp_path / "pids").read_text().split():
        assert ends(int(pid))


@pytest.mark.parametrize(
    ("behaviour", "message"),
    [
        ({"load": "os._exit(3)"}, r"crashed \(exit code 3\) while loading its runtime"),
        ({"compile": "os.kill(os.getpid(), 9)"}, r"crashed \(signal 9.* while compiling the model as shipped"),
        ({"run": "os.write(1, b'bad DMA'); os._exit(1)"}, "(?s)while running the model.*bad DMA"),
        ({"run": "raise RuntimeError('no memory')"}, "failed while running the model as shipped: no memory"),
        ({"run": "time.sleep(60)", "timeout": 2}, "no answer in 2 s while .*raise timeout="),
        ({"run": "os.fork() or time.sleep(60); os._exit(4)", "timeout": 20}, r"crashed \(exit code 4\)"),
        ({"compile": "self.get_providers = list"}, "did not load.*Install"),
        ({"compile": "pass"}, "took no layer"),
    ],
)
def test_a_failing_runtime_is_an_error_that_says_what_was_running(fake, behaviour, message):
    with pytest.raises(workbench.WorkbenchError, match=message):
        workbench.record(chain(), fake(**behaviour), layers=[])


def test_a_runtime_may_print(fake):
    log = workbench.record(chain(), fake(load="print('hello'); os.write(1, bytes(200_000))"), layers=[])
    np.testing.assert_array_equal(log["y"], log.inputs["x"])


def test_an_interrupt_reaches_the_caller(fake, request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs ignore it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    with pytest.raises(KeyboardInterrupt):
        workbench.record(chain(), fake(run=f"os.kill({os.getpid()}, signal.SIGINT); time.sleep(60)"), layers=[])


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("exec yes Welcome to the SDK", "garbled reply while starting.*printed over"),
        ("echo no licence >&2; exit 5", "(?s)exit code 5.*no licence"),
        (None, "Cannot start.*python="),
    ],
)
def test_a_bad_interpreter_is_named(tmp_path, script, message):
    python = tmp_path / "python"
    if script:
        python.write_text(f"#!/bin/sh\n{script}\n")
        python.chmod(0o755)
    with pytest.raises(workbench.WorkbenchError, match=message):
        workbench.compare(chain(), "cpu", python=python)
