"""Marks the quick and the portable tests. On CI everything is installed, so a skipped test fails the run."""

import os
import signal

import pytest

# `pytest -m quick`: some tests of each folder, none of which needs an emulator, a browser or a vendor's package.
QUICK = (
    *("test_architecture", "test_released", "capture/", "core/", "golden/test_kernels", "inputs/", "io/", "model/"),
    *("devices/test_function", "devices/process/test_frames", "devices/simulators/test_vsi_support"),
    *("judge/test_faults", "judge/test_quantized", "diagnose/test_fusion", "diagnose/causes/test_damage"),
    *("logs/test_read", "report/test_advice", "quantization/loss/test_figures", "pipeline/test_progress"),
)
# `pytest -m portable`: those that .ci/run also runs on Windows, under Wine.
PORTABLE = (
    *("test_api", "test_released", "capture/", "core/", "ext/", "inputs/", "io/", "model/test_", "result/", "cli/"),
    *("devices/test_function", "devices/test_windows", "devices/process/test_frames", "logs/test_read"),
)
# Parts of the names of those that need POSIX's links, pipes, users or words for errors.
POSIX = (
    "link",
    "pipe",
    "locked_folder",
    "permissions",
    "at_home",
    "too_long",
    "No such file",
    "missing-",
    "outside the",
)


def pytest_sessionstart():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background starts with Ctrl-C ignored


def pytest_itemcollected(item):
    if item.nodeid.removeprefix("tests/").startswith(PORTABLE) and not any(word in item.name for word in POSIX):
        item.add_marker(pytest.mark.portable)
    if item.nodeid.removeprefix("tests/").startswith(QUICK) and "/tflite/" not in item.nodeid:
        item.add_marker(pytest.mark.quick)


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("CI") == "true" and session.exitstatus == pytest.ExitCode.OK and reporter.stats.get("skipped"):
        reporter.write_line("\nTests were skipped, and CI=true allows none.", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
