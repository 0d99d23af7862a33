"""A data set spread over workers gives the serial result."""

import multiprocessing
import os
import pickle
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

import workbench
from tests import build, fakes
from tests.pipeline.sets import Mortal, rare_fault, samples

MODEL, _ = build.cnn(width=4, size=6)


@contextmanager
def dask_client():
    distributed = pytest.importorskip("distributed", reason="Dask is not installed")
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        yield client


def processes():
    return ProcessPoolExecutor(2, multiprocessing.get_context("spawn"))


def assert_equal(result, serial):
    assert result.findings == serial.findings
    assert result.layers.equals(serial.layers)
    assert result.samples.equals(serial.samples)
    assert str(result) == str(serial)


@pytest.mark.filterwarnings("error:executor=")
@pytest.mark.parametrize("pool", [ThreadPoolExecutor, ProcessPoolExecutor, dask_client])
def test_the_result_is_the_serial_one(pool):
    with pool() as executor:
        result = workbench.compare(MODEL, rare_fault, samples(12, odd=7), executor=executor)
        lossy = workbench.compare(MODEL, "vsi-sim", samples(6), executor=executor)
    assert result.findings[0].sample == 7
    assert_equal(result, workbench.compare(MODEL, rare_fault, samples(12, odd=7)))
    assert lossy.quantization.equals(workbench.compare(MODEL, "vsi-sim", samples(6)).quantization)


@pytest.mark.filterwarnings("ignore:executor=")
@pytest.mark.parametrize("pool", [processes, dask_client])
def test_the_result_is_the_serial_one_when_a_worker_is_killed(pool, tmp_path):
    with pool() as executor:
        device = Mortal(tmp_path / "grave", os.getpid())
        result = workbench.compare(MODEL, device, samples(12, odd=5), executor=executor)
    assert device.grave.exists()
    assert_equal(result, workbench.compare(MODEL, rare_fault, samples(12, odd=5)))


class Watched(ThreadPoolExecutor):
    def __init__(self):
        super().__init__(1)
        self.futures = []

    def submit(self, *arguments):
        self.futures.append(super().submit(*arguments))
        return self.futures[-1]


def test_a_worker_compiles_once_and_returns_no_tensor(monkeypatch):
    import onnxruntime as ort

    model, feed = build.cnn(size=64)
    sessions, session = [], ort.InferenceSession
    monkeypatch.setattr(ort, "InferenceSession", lambda *a, **k: sessions.append(1) or session(*a, **k))
    workbench.compare(model, "cpu", feed)
    once = len(sessions)
    with Watched() as executor:
        workbench.compare(model, "cpu", [feed] * 8, executor=executor)
    assert len(sessions) == 2 * once + 2  # a thread shares the golden sessions, and compiles its device's two
    assert max(len(pickle.dumps(future.result())) for future in executor.futures) < feed["x"].nbytes / 2


def test_a_bad_sample_keeps_the_work_before_it():
    with ThreadPoolExecutor(2) as executor, pytest.raises(workbench.WorkbenchError, match="Sample 5") as caught:
        workbench.compare(MODEL, "cpu", [*samples(5), {"y": 1}], executor=executor)
    assert len(caught.value.partial.samples) == 5


def test_a_device_that_workers_cannot_get_runs_here_with_a_warning():
    with processes() as executor, pytest.warns(UserWarning, match="takes over"):
        result = workbench.compare(MODEL, lambda *a: rare_fault(*a), samples(3, odd=2), executor=executor)
    assert result.findings[0].sample == 2


def test_something_else_is_refused():
    with pytest.raises(workbench.WorkbenchError, match="executor= is a"):
        workbench.compare(MODEL, "cpu", executor=4)


def test_a_result_can_be_returned_from_another_process():
    result = workbench.compare(MODEL, rare_fault, samples(2, odd=1))
    returned = pickle.loads(pickle.dumps(result))
    assert_equal(returned, result)
    assert (returned["conv2"].device == result["conv2"].device).all()


def tf32_device(model, feed):
    return fakes.narrow_products("tf32")(model, feed)


@pytest.mark.filterwarnings("error:executor=")
@pytest.mark.parametrize("pool", [ThreadPoolExecutor, processes])
@pytest.mark.parametrize("blank", [(0,), (0, 1, 3), (0, 5)])
def test_a_precision_that_the_first_sample_does_not_show_comes_back_from_the_workers(pool, blank):
    net = build.Net()
    model, _ = net.done(net.dense("b", net.dense("a", net.input("x", net.normal(8, 32)), 32, 32), 32, 32))
    feeds = [net.normal(8, 32) * np.float32(index not in blank) for index in range(6)]
    with pool() as executor:
        result = workbench.compare(model, tf32_device, feeds, executor=executor)
    assert [finding.cause for finding in result.findings] == ["precision"] and "at tf32" in str(result)
    assert_equal(result, workbench.compare(model, tf32_device, feeds))


def test_an_untapped_fault_that_shows_only_on_a_worker_is_a_finding():
    def device(model, feed):
        wrong = len(model.graph.output) == 1 and threading.current_thread() is not threading.main_thread()
        return fakes.faulty({"conv2": fakes.garbled} if wrong else {})(model, feed)

    with ThreadPoolExecutor(1) as executor:
        result = workbench.compare(MODEL, device, samples(3), executor=executor)
    (finding,) = result.findings
    assert not result.ok and finding.cause == "flaky" and "on a worker" in finding.evidence
