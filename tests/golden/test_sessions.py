"""Sessions go with their result, and do not hang a forked process."""

import gc
import os
import subprocess
import sys

import onnxruntime as ort
import pytest

import workbench
from tests import build, fakes

MODEL, FEED = build.cnn()
FORKS_WITH_GARBAGE = """
import faulthandler, gc, os, workbench
gc.disable()
cycle = [workbench.compare("digits", "cpu")]
cycle.append(cycle)
del cycle
if not os.fork():
    faulthandler.dump_traceback_later(60, exit=True)
    gc.collect()
    os._exit(0 if workbench.compare("digits", "cpu").ok else 1)
raise SystemExit(os.waitstatus_to_exitcode(os.wait()[1]))
"""


def count_sessions():
    return sum(type(found) is ort.InferenceSession for found in gc.get_objects())


@pytest.mark.parametrize("device", ["cpu", "vsi-sim", fakes.faulty({"conv2": fakes.garbled})])
def test_a_dropped_result_frees_its_sessions_without_the_garbage_collector(device, request):
    workbench.compare(MODEL, device, FEED)  # some sessions serve all comparisons
    gc.collect()
    gc.disable()
    request.addfinalizer(gc.enable)
    before = count_sessions()
    workbench.compare(MODEL, device, FEED)
    assert count_sessions() == before


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_process_can_collect_a_result_that_was_left_in_a_cycle():
    run = subprocess.run([sys.executable, "-c", FORKS_WITH_GARBAGE], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
