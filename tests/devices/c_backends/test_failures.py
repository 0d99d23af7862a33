"""A backend that crashes, hangs or fails."""

import re

import pytest

import workbench
from tests.devices.c_backends.tools import BACKENDS, host, one_relu, riscv
from tests.devices.process.processes import ends

pytestmark = host


def failure(message, **options):
    """Expects the error, and gives the number of the backend's process."""
    model, feed = one_relu()
    with pytest.raises(workbench.WorkbenchError, match=message) as caught:
        workbench.compare(model, "native", feed, library=BACKENDS / "unruly.c", **options)
    return int(re.search(r"process (\d+)", str(caught.value))[1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"compile": "crash"}, r"crashed \(signal 11.* while compiling Relu 'relu'"),
        ({"run": "crash"}, r"crashed \(signal 11.* while running Relu 'relu'"),
        ({"run": "exit"}, r"crashed \(exit code 7\) while running Relu 'relu'"),
        ({"compile": "fail"}, "failed while compiling Relu 'relu': the accelerator is busy"),
        ({"run": "fail-silently"}, "failed while running Relu 'relu': the backend gave no reason"),
        ({"run": "overrun"}, "running Relu 'relu': the kernel wrote past the end of its output"),
    ],
)
def test_a_failure_names_the_node_and_leaves_no_process(options, message):
    assert ends(failure(message, options=options))


@pytest.mark.parametrize("machine", [None, pytest.param("riscv64", marks=riscv)])
def test_a_hang_is_ended(machine):
    message = "no answer in 2 s while running Relu 'relu'"
    assert ends(failure(message, options={"run": "hang"}, timeout=2, machine=machine))


@riscv
def test_a_crash_under_the_emulator_names_the_node(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # QEMU may write a core file
    assert ends(failure("crashed .* while running Relu 'relu'", options={"run": "crash"}, machine="riscv64"))
