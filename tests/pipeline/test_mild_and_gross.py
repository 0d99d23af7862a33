"""A gross fault is not lost beside an error that is slight, by design or accepted."""

import copy
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx import helper

import workbench
from tests import build, fakes
from tests.judge.verdicts import faults


def chain(blocks):
    net = build.Net()
    x = net.input("x", net.normal(4, 32))
    for index in range(blocks):
        x = net.Tanh(f"tanh{index}", net.dense(f"dense{index}", x, 32, 32))
    return net.done(x)


MODEL, FEED = chain(4)
SAMPLES = [{"x": build.Net(seed).normal(4, 32)} for seed in (1, 2, 3)]
BFLOAT16 = fakes.storing("bfloat16")


def is_last(feed):
    return np.array_equal(feed.get("x"), SAMPLES[-1]["x"])


def is_on_worker():
    return threading.current_thread() is not threading.main_thread()


def in_steps(device):
    later = iter(SAMPLES[1:])
    return workbench.compare(MODEL, device, SAMPLES[0], steps=3, advance=lambda feed, outputs: next(later))


def slightly_garbled(x):
    return x + (fakes.garbled(x) - x) / 5


@pytest.mark.parametrize("is_wrong", [False, True])
def test_a_narrow_layer_at_the_first_step_hides_no_fault_at_a_later_one(is_wrong):
    def device(model, feed):
        return fakes.faulty({"dense1": fakes.garbled if is_wrong and is_last(feed) else BFLOAT16})(model, feed)

    (finding,) = in_steps(device).findings
    assert finding.fails == is_wrong and ("starts at step 2" in finding.evidence) == is_wrong


def test_a_fault_of_the_taps_at_the_first_step_hides_no_real_one_later():
    def device(model, feed):
        is_wrong = is_last(feed) or len(model.graph.output) > 1
        return fakes.faulty({"dense1": fakes.garbled} if is_wrong else {})(model, feed)

    assert faults(in_steps(device)) == [("dense1",)]


@pytest.mark.parametrize("is_wrong", [False, True])
def test_a_sample_that_underflows_by_design_hides_no_fault_on_another(is_wrong):
    def device(model, feed):
        damage = slightly_garbled if is_wrong and is_last(feed) else fakes.storing("float16")
        return fakes.faulty({"dense1": damage})(model, feed)

    result = workbench.compare(MODEL, device, [SAMPLES[0], {"x": SAMPLES[1]["x"] * np.float32(1e-7)}, SAMPLES[2]])
    assert result.ok != is_wrong and result.findings[0].layers == ("dense1",)


def narrow_and_wrong_on_a_worker(model, feed):
    return fakes.faulty({"dense1": fakes.garbled if is_on_worker() and is_last(feed) else BFLOAT16})(model, feed)


def drifting_and_wrong_on_a_worker(model, feed):
    is_off = len(model.graph.output) == 1 and is_last(feed)
    damage = fakes.garbled if is_on_worker() else fakes.scaled(1.0002)
    return fakes.faulty({"tanh3": damage} if is_off else {})(model, feed)


@pytest.mark.parametrize("device", [narrow_and_wrong_on_a_worker, drifting_and_wrong_on_a_worker])
def test_a_slight_error_here_does_not_stand_for_a_gross_one_on_a_worker(device):
    with ThreadPoolExecutor(1) as executor:
        result = workbench.compare(MODEL, device, SAMPLES, executor=executor)
    assert not result.ok and result.findings[0].cause == "flaky"


def with_int8_weights(x, weights):
    step = abs(weights).max() / 127
    return x @ (np.rint(weights / step) * step)


@pytest.mark.parametrize("is_wrong", [False, True])
def test_narrow_layers_that_use_up_the_cuts_hide_no_fault_after_them(is_wrong):
    def device(model, feed):
        del model.graph.output[1:]
        damages = {"dense13": fakes.garbled} if is_wrong else {}
        return fakes.with_kernels({"MatMul": with_int8_weights}, damages=damages)(model, feed)

    model, feed = chain(14)
    assert workbench.compare(model, device, feed).ok != is_wrong


def test_a_narrow_layer_hides_no_fault_that_a_cut_prevents():
    def device(model, feed):
        del model.graph.output[1:]
        damages = {"dense3": fakes.garbled} if len(model.graph.node) == len(MODEL.graph.node) else {}
        return fakes.with_kernels({"dense1": with_int8_weights}, damages=damages)(model, feed)

    (layers,) = faults(workbench.compare(MODEL, device, FEED))
    assert "dense3" in layers


@pytest.mark.parametrize(("bounds", "passes"), [((15, 10), True), ((15, 40), False), ((40, 10), False)])
def test_each_layer_of_an_accepted_finding_has_to_keep_its_own_bound(bounds, passes):
    kernels = {"dense0": lambda x, w: x @ (np.rint(w * 16) / 16), "dense2": lambda x, w: x @ (np.rint(w * 8) / 8)}
    known = [(layer, "weights", bound) for layer, bound in zip(kernels, bounds, strict=True)]
    assert workbench.compare(MODEL, fakes.with_kernels(kernels), FEED, accept=known).ok == passes


def test_a_conversion_that_is_imprecise_on_the_first_sample_is_wrong_on_another():
    def function(op):
        net = build.Net()
        return net.done(getattr(net, op)("y", net.input("x", FEED["x"])))[0]

    small = {"x": FEED["x"] / 100}
    slight = workbench.compare(function("Sin"), "cpu", small, golden=function("Atan"))
    assert [finding.severity for finding in slight.findings] == ["imprecise"]
    assert not workbench.compare(function("Sin"), "cpu", [small, FEED], golden=function("Atan")).ok


def test_an_accepted_fault_leaves_the_doubt_of_an_export_that_was_not_compared():
    original = copy.deepcopy(MODEL)
    original.graph.node[1].domain = "vendor"
    original.opset_import.append(helper.make_opsetid("vendor", 1))
    device = fakes.faulty({"dense2": fakes.scaled(1.01)})
    result = workbench.compare(MODEL, device, FEED, golden=original, accept=[("dense2", "scale")])
    assert result.ok and "could not be compared" in "".join(result.doubts)


@pytest.mark.parametrize("is_wrong", [False, True])
def test_an_imprecise_layer_does_not_clear_unchecked_ones_before_a_ruined_output(is_wrong):
    net = build.Net()
    x = net.dense("dense", net.input("x", FEED["x"]), 32, 32)
    zero = net.Sub("zero", net.Mul("product", x, 2.0), net.Add("sum", x, x))
    low = net.Min("low", net.Log("log", net.Abs("abs", zero)), -30.0)  # -Inf on the CPU, and finite on the device
    model, feed = net.done(net.Add("y", net.Sigmoid("gate", low), x))
    damages = {"product": lambda x: np.nextafter(x, 9 * x), "dense": lambda x: x + (fakes.garbled(x) - x) / 20_000}
    damages |= {"low": np.ones_like} if is_wrong else {}
    result = workbench.compare(model, fakes.with_kernels({}, damages=damages), feed)
    assert result.ok and any("could not be checked" in doubt for doubt in result.doubts) == is_wrong


def test_a_bound_on_a_metric_that_gives_no_number_is_an_error():
    with pytest.raises(workbench.WorkbenchError, match="metric= gave no number on any sample"):
        workbench.assert_matches(MODEL, "cpu", SAMPLES, metric=lambda expected, actual: {}, at_least=0.9)

    def on_last(expected, actual, sample):
        return {"score": 1.0} if sample == 2 else {}

    assert workbench.assert_matches(MODEL, "cpu", SAMPLES, metric=on_last, at_least=0.9).usable
