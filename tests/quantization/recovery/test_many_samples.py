"""The recovery reads a data set one sample at a time."""

import tracemalloc
from functools import cache
from types import MappingProxyType

import numpy as np
import pytest

import workbench
from tests.build import Net, cnn
from tests.quantization.recovery.tools import log_of, quantize, quantizing_device
from workbench._core.memory_budget import MemoryBudget
from workbench._golden.interpreter import Interpreter
from workbench._logs.log import DeviceInfo, Log, Sample
from workbench._model.load import load_graph
from workbench._quantization.recovery.detect import keeps_its_scales
from workbench._quantization.recovery.recover import recover

ORIGIN = DeviceInfo("log")


@cache
def device():
    """A model, and the logs of the four samples that it was calibrated on. The quantized input is not logged."""
    net = Net()
    x = net.conv("conv1", net.input("x", net.normal(1, 8, 32, 32)), 8, 8, kernel=1)
    model, feed = net.done(net.conv("conv3", net.conv("conv2", x, 8, 8, kernel=1), 8, 8, kernel=1))
    feeds = [feed, *({"x": net.normal(1, 8, 32, 32)} for _ in range(3))]
    quantized = quantize(model, feeds)
    logs = [{**feed, **log_of(quantized, feed)} for feed in feeds]
    return model, logs, {**feed, **workbench.record(model, "cpu", feed)}


def on_disk(count):
    model, logs, golden = device()
    cpu = Interpreter(load_graph(model))
    disk = cpu.budget.disk()
    samples = [MappingProxyType({name: disk(x) for name, x in logs[at % 4].items()}) for at in range(count)]
    return cpu, samples, {**golden, "x": samples[0]["x"]}


def test_more_samples_give_the_same_scales_in_the_same_memory():
    peaks, scales = [], []
    for count in 80, 400:
        cpu, samples, golden = on_disk(count)
        tracemalloc.start()
        try:
            assert keeps_its_scales(samples, golden, ORIGIN, cpu.budget)
            found = recover(cpu, samples, golden, ORIGIN)
            peaks.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
        assert found.integers.keys() == {"x", "conv1", "conv2", "conv3"}
        scales.append([found.activations[name].scale for name in sorted(found.integers)])
    assert peaks[1] < 1.1 * peaks[0] and scales[1] == pytest.approx(scales[0], rel=1e-6)


def test_the_pages_of_each_sample_are_released(monkeypatch):
    cpu, samples, golden = on_disk(100)
    calls = []
    monkeypatch.setattr(MemoryBudget, "trim", lambda self: calls.append(self))
    keeps_its_scales(samples, golden, ORIGIN, cpu.budget)
    assert calls == [cpu.budget] * 3 * 100


def test_one_late_sample_with_other_scales_is_seen():
    cpu, samples, golden = on_disk(200)
    samples[150] = {name: x * np.float32(1.0137) for name, x in samples[150].items()}
    assert not keeps_its_scales(samples, golden, ORIGIN, cpu.budget)


@pytest.mark.parametrize("wrong", [np.nan, -1.2345, -1e6])
def test_wrong_values_in_a_later_sample_are_not_cut_to_the_first_ones_range(wrong):
    net = Net()
    x = net.input("x", net.normal(1, 8, 12, 12))
    for at in range(3):
        x = net.Relu(f"relu{at}", net.conv(f"conv{at}", x, 8, 8))
    model, feed = net.done(x)
    feeds = [feed, {"x": net.normal(1, 8, 12, 12)}]
    quantized = quantize(model, feeds)
    logs = [log_of(quantized, feed) for feed in feeds]
    logs[1][x][logs[1][x] == 0] = wrong
    result = workbench.compare(model, Log(list(map(Sample, feeds, logs)), ORIGIN))
    assert not result.ok and x in result.findings[0].layers


@pytest.mark.parametrize("is_live", [False, True])
def test_a_weak_first_sample_does_not_make_a_quantized_device_a_faulty_float_one(is_live):
    model, feed = cnn()
    feeds = [{"x": feed["x"] * np.float32(0.2)}, cnn(1)[1], cnn(2)[1]]
    device = quantizing_device(feeds)
    result = (
        workbench.compare(model, device, feeds)
        if is_live
        else workbench.compare(model, workbench.record(model, device, feeds))
    )
    assert result.ok and result.quantized_model is not None


@pytest.mark.parametrize("shift", [0, 3])
def test_classes_that_are_wrong_only_without_taps_are_a_fault(shift):
    net = Net()
    x = net.input("x", net.normal(1, 8, 12, 12))
    for at in range(3):
        x = net.Relu(f"relu{at}", net.conv(f"conv{at}", x, 8, 8))
    model, feed = net.done(net.ArgMax("label", x, axis=1))
    quantizing = quantizing_device([feed])

    def device(model, feed):
        outputs = quantizing(model, feed)
        return {"label": (outputs["label"] + shift) % 8} if len(model.graph.output) == 1 else outputs

    assert workbench.compare(model, device, feed).ok == (not shift)
