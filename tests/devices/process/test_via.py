"""Devices on a board, through a real OpenSSH server that greets each login with a banner."""

import os
import re
import sys

import numpy as np
import pytest
from onnx import numpy_helper

import workbench
from tests.build import Net, cnn, encoder
from tests.devices.c_backends.tools import (
    BACKENDS,
    EXAMPLE,
    host,
    needs,
    on_device,
    one_relu,
    riscv,
    shared_library,
    shl,
)
from tests.devices.process.processes import ends
from tests.devices.process.sshd import SSHD, serving
from tests.model.models import chain, normal

ARM_PYTHON = os.environ.get("WORKBENCH_TEST_ARM_PYTHON")
HERE = {"python": sys.executable}

pytestmark = needs(SSHD, "ssh", "bash")
openvino = needs(packages=["openvino"])
arm = pytest.mark.skipif(not ARM_PYTHON, reason="WORKBENCH_TEST_ARM_PYTHON names no Python from .ci/arm-board")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("board")) as board:
        yield board


@pytest.fixture
def via(server):
    """After each test, no process and no file may be left on the board."""
    yield server.via
    assert server.litter() == []


@pytest.mark.parametrize(
    ("device", "options"),
    [
        ("cpu", HERE),
        pytest.param("openvino", HERE, marks=openvino),
        pytest.param("rvv", {}, marks=riscv),
        pytest.param("shl", {}, marks=shl),
    ],
)
def test_a_data_set_passes_and_the_weights_cross_the_wire_once(via, tmp_path, device, options):
    tapped_wire = ["sh", "-c", 'tee -a "$0" | "$@"', str(tmp_path / "sent"), *via]
    model, samples = chain(), [normal(rows, 32, seed=rows) for rows in (1, 3, 2)]
    result = workbench.compare(model, device, samples, via=tapped_wire, **options)
    assert result.ok and "dense" in on_device(result)
    assert (tmp_path / "sent").read_bytes().count(numpy_helper.to_array(model.graph.initializer[0]).tobytes()) == 1


@host
def test_a_shared_library_is_sent_to_the_board(via, tmp_path):
    model, feed = one_relu()
    result = workbench.compare(model, "native", feed, library=shared_library(EXAMPLE, tmp_path), via=via)
    assert result.ok and on_device(result) == ["relu"]


@pytest.mark.parametrize("start", ["~", "{home}"])
def test_the_interpreters_path_means_nothing_to_the_boards_shell(server, via, start):
    python = server.folder / "a 'b' \"c\" $(touch made) `touch made`; *"
    python.write_text(f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
    python.chmod(0o755)
    path = f"{start.format(home=server.folder / 'home')}/../{python.name}"
    assert workbench.compare(chain(), "cpu", via=via, python=path).ok


@host
@pytest.mark.parametrize(
    ("how", "timeout", "message"),
    [
        ("crash", 60, "crashed or lost its connection"),
        ("hang-up", 60, r"lost its connection \(exit code 255\)"),
        ("hang", 3, "no answer in 3 s"),
    ],
)
def test_a_kernel_does_not_outlive_its_connection(via, tmp_path, capsys, how, timeout, message):
    model, feed = one_relu()
    options = {"library": BACKENDS / "unruly.c", "options": {"run": how}, "timeout": timeout}
    with pytest.raises(workbench.WorkbenchError, match=f"{message}.* while running Relu 'relu'") as caught:
        workbench.compare(model, "native", feed, via=via, **options)
    assert ends(int(re.search(r"process (\d+)", capsys.readouterr().err + str(caught.value))[1]))


@pytest.mark.parametrize(
    ("device", "options"), [("cpu", HERE), pytest.param("native", {"library": EXAMPLE}, marks=host)]
)
def test_a_truncated_reply_is_a_lost_connection(via, device, options):
    net = Net()
    model, feed = net.done(net.Relu("relu", net.input("x", net.normal(100_000))))
    cut_wire = ["bash", "-c", 'exec dd bs=1 count=5000 status=none < <("$@")', "cut", *via]
    with pytest.raises(workbench.WorkbenchError, match=r"lost its connection .* while running"):
        workbench.compare(model, device, feed, via=cut_wire, **options)


@host
def test_a_runner_that_arrives_in_part_is_not_run(via):
    cut_wire = ["sh", "-c", 'head -c 5000 | "$@"', "cut", *via]
    with pytest.raises(workbench.WorkbenchError, match=r"lost its connection \(exit code 1\) while starting"):
        workbench.compare("digits", "native", library=EXAMPLE, via=cut_wire)


@pytest.mark.parametrize("device", ["cpu", "rvv"])
def test_a_refused_login_is_quoted(via, device):
    with pytest.raises(workbench.WorkbenchError, match=r"(?s)exit code 255.*Permission denied"):
        workbench.compare(chain(), device, via=[*via[:-1], "-oPubkeyAuthentication=no", via[-1]])


@riscv
def test_what_the_board_lacks_is_named(via):
    with pytest.raises(workbench.WorkbenchError, match=r"(?s)while starting.*absent-python.* not found"):
        workbench.compare(chain(), "cpu", via=via, python="absent-python")
    with pytest.raises(workbench.WorkbenchError, match="needs the emulator absent-qemu"):
        workbench.compare("digits", "native", library=EXAMPLE, machine="riscv64", emulator="absent-qemu", via=via)


@pytest.mark.parametrize(
    ("via", "message"), [("", "via= is a command"), (7, "via= is a"), ("absent-ssh", "Check via=")]
)
def test_a_bad_via_is_named(via, message):
    with pytest.raises(workbench.WorkbenchError, match=message):
        workbench.compare(chain(), "cpu", via=via)


@riscv
def test_devices_lists_what_the_board_has_and_why_not_the_rest(via):
    table = workbench.devices(via=via, **HERE).set_index("name")
    assert table.available["cpu"] and table.available["rvv"] and "vsi-sim" not in table.index
    assert not table.available["vsinpu"]
    assert re.search(r"has only .*CPUExecutionProvider.*ONNX Runtime built", table.reason["vsinpu"])


@arm
@pytest.mark.parametrize(("build", "dtype"), [(encoder, np.float32), (cnn, np.float16)])
def test_onnx_runtime_passes_on_an_emulated_cortex_a53(via, build, dtype):
    model, feed = build(dtype=dtype)
    result = workbench.compare(model, "cpu", feed, via=via, python=ARM_PYTHON)
    assert set(result.layers.status) == {"ok"} and set(result.layers.placement) == {"device"}


@arm
def test_a_provider_that_the_arm_board_lacks_is_missed_there(via):
    folder = re.escape(os.path.dirname(os.path.realpath(ARM_PYTHON)))
    with pytest.raises(workbench.WorkbenchError, match=f"not available: onnxruntime .* in {folder}/.* has only"):
        workbench.compare(chain(), "vsinpu", via=via, python=ARM_PYTHON)
