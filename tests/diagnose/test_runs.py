"""Faults that come by chance, or after other samples."""

import itertools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import workbench
from tests import build, fakes
from tests.diagnose.fusing import deep
from tests.judge.verdicts import causes

MODEL, FEED = deep(4)
FEEDS = [{"x": FEED["x"] * np.float32(1 + index / 2) + index} for index in range(4)]


def racing(chance, seed, untapped_only=False):
    rng, struck = np.random.default_rng(seed), []

    def run(model, feed):
        exposed = not untapped_only or "dense2" not in {output.name for output in model.graph.output}
        struck.append(exposed and rng.random() < chance)
        return fakes.faulty({"tanh2": lambda x: x * (np.arange(8) > 3)} if struck[-1] else {})(model, feed)

    return run, struck


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("chance", [0.2, 0.5])
def test_a_race_is_flaky_and_pinned_to_its_layer(chance, seed):
    device, struck = racing(chance, seed)
    result = workbench.compare(MODEL, device, FEEDS)
    assert causes(result) == [(("tanh2",), "fault", "flaky")] * any(struck), result
    assert not any(struck) or ("runs of one input" in str(result) and "fault" in set(result.samples.status))


@pytest.mark.parametrize("seed", range(10))
def test_a_race_that_taps_hide_is_never_a_fusion(seed):
    device, struck = racing(0.6, seed, untapped_only=True)
    findings = workbench.compare(MODEL, device, FEEDS).findings
    assert any(struck) and {finding.cause for finding in findings} == {"flaky"}
    assert all("tanh2" in finding.layers for finding in findings)


@pytest.mark.parametrize("seed", range(10))
def test_a_race_on_a_worker_is_flaky_too(seed):
    with ThreadPoolExecutor(1) as executor:
        result = workbench.compare(MODEL, racing(0.3, seed)[0], FEEDS * 3, executor=executor)
    assert causes(result) == [(("tanh2",), "fault", "flaky")], result


def test_other_values_on_each_run_are_flaky():
    rng = np.random.default_rng(0)
    device = fakes.faulty({"dense1": lambda x: x + rng.random(x.shape, np.float32)})
    assert causes(workbench.compare(MODEL, device, FEED)) == [(("dense1",), "fault", "flaky")]


def test_other_rounding_on_each_run_does_not_make_a_lasting_fault_flaky():
    rng = np.random.default_rng(0)
    device = fakes.faulty({"dense1": lambda x: x * (2 + 2e-7 * rng.random(x.shape, np.float32))})
    assert causes(workbench.compare(MODEL, device, FEED)) == [(("dense1",), "fault", "scale")]


def stale(rows):
    """The first rows of `tanh1` keep the values of the program's previous run."""
    buffers = {}

    def run(model, feed):
        def lagging(x, key=len(model.graph.output)):  # noqa: B008
            old, buffers[key] = buffers.get(key, x), x.copy()
            return np.concatenate([old[:rows], x[rows:]])

        has_layer = any(node.name == "tanh1" for node in model.graph.node)
        return fakes.faulty({"tanh1": lagging} if has_layer else {})(model, feed)

    return run


@pytest.mark.parametrize("rows", [1, 4])
@pytest.mark.parametrize("logged", [False, True], ids=["live", "log"])
def test_values_of_the_previous_sample_are_state(logged, rows):
    target = workbench.record(MODEL, stale(rows), FEEDS) if logged else stale(rows)
    result = workbench.compare(MODEL, target, FEEDS)
    assert causes(result) == [(("tanh1",), "fault", "state")] and "the previous sample" in str(result)


def test_the_repro_of_a_stale_buffer_holds_the_sequence_of_inputs(tmp_path):
    (finding,) = workbench.compare(MODEL, stale(4), FEEDS).findings
    folder = finding.export(tmp_path)
    assert "earlier0.npz" in (folder / "README.txt").read_text()
    assert not np.array_equal(*(np.load(folder / name)["dense1"] for name in ("earlier0.npz", "inputs.npz")))
    assert subprocess.run([sys.executable, folder / "reproduce.py"]).returncode == 0  # the CPU has no such fault


def test_the_repro_of_a_race_tries_many_times(tmp_path):
    (finding,) = workbench.compare(MODEL, racing(0.3, 0)[0], FEEDS).findings
    assert "range(40)" in (finding.export(tmp_path) / "reproduce.py").read_text()


def test_a_fault_that_needs_an_earlier_shape_is_state():
    net = build.Net()
    model, _ = net.done(net.Tanh("y", net.Neg("negated", net.input("x", net.normal(2, 8)))))
    for info in (model.graph.input[0], model.graph.output[0]):
        info.type.tensor_type.shape.dim[0].dim_param = "rows"
    last = {}

    def device(model, feed):
        before, last[len(model.graph.output)] = last.get(len(model.graph.output), 9), len(feed["x"])
        return fakes.faulty({"negated": fakes.garbled} if before < len(feed["x"]) else {})(model, feed)

    result = workbench.compare(model, device, [net.normal(rows, 8) for rows in (3, 2, 5)])
    assert causes(result) == [(("negated",), "fault", "state")] and "after the earlier samples" in str(result)


@pytest.mark.parametrize("samples", [1, 3])
@pytest.mark.parametrize(("period", "phase"), [(2, 0), (2, 1), (3, 0), (3, 1), (3, 2)])
def test_a_layer_that_is_wrong_on_every_few_calls_is_the_only_one_accused(period, phase, samples):
    (model, feed), calls = build.cnn(), itertools.count()

    def device(model, feed):
        return (fakes.faulty({"conv2": fakes.garbled}) if next(calls) % period == phase else fakes.plain)(model, feed)

    result = workbench.compare(model, device, [{"x": feed["x"] + at} for at in range(samples)])
    assert [(found.layers, found.cause) for found in result.findings] == [(("conv2",), "flaky")]
