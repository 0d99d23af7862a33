"""A plugin declares what it dumps, how it quantizes, and which errors are its design."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import workbench
from tests import build, fakes
from tests.devices.test_plugins import install, write_package  # noqa: F401
from tests.judge.verdicts import causes, faults

# A compiler that rounds weights to 5 bits and tensors to 8, and dumps them under its own names with channels last.
COMPILER = """
import numpy as np, onnx
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

class Device:
    profile = {"dumps": True, "layout": "channels last", "quantizes": True, "weights": [{"bits": 5, "steps": 13}]}

    def __init__(self, broken="", declared=None):
        self.samples, self.broken, self.profile = [], broken, {**self.profile, **(declared or {})}

    def calibrate(self, feed):
        self.samples.append(feed)

    def compile(self, model):
        weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
        for name, w in weights.items():
            if w.ndim == 4:
                step = abs(w).max((1, 2, 3), keepdims=True) / np.float32(13)
                weights[name] = np.rint(w / step) * step
        peaks = {}

        def run(feed, calibrating=False):
            values = {**weights, **feed}
            for node in model.graph.node:
                given = {name: values[name] for name in node.input}
                if node.name == self.broken:
                    given[node.input[2]] = 0 * given[node.input[2]]
                (y,), name = ReferenceEvaluator(node).run(None, given), node.output[0]
                if calibrating:
                    peaks[name] = max(peaks.get(name, 0), abs(y).max())
                step = np.float32(peaks[name] / 127)
                values[name] = y if calibrating else np.rint(y / step).clip(-128, 127) * step
            return {f"{n.output[0]}_q": np.moveaxis(values[n.output[0]], 1, -1) for n in model.graph.node}

        for feed in self.samples:
            run(feed, calibrating=True)
        return run
"""


def convolutions():
    net = build.Net()
    x = net.input("x", net.normal(1, 3, 10, 12))
    for index, (channels, filters) in enumerate([(3, 8), (8, 16), (16, 6), (6, 3)]):
        x = net.conv(f"conv{index}", x, channels, filters)
    return net.done(x)


MODEL, FEED = convolutions()
FEEDS = [FEED, {"x": -FEED["x"]}, {"x": FEED["x"][..., ::-1].copy()}]


@pytest.fixture
def compiler(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(write_package(tmp_path / "site", COMPILER))


def test_its_dump_is_matched_and_its_weight_scheme_reproduces_each_layer(compiler):
    result = workbench.compare(MODEL, "mine", iter(FEEDS))
    assert not result.findings and len(result.samples) == 3
    assert "5 bits" in str(result) and "No scheme fits" not in str(result)
    assert faults(workbench.compare(MODEL, "mine", FEEDS, broken="conv2")) == [("conv2",)]
    workbench.check_device("mine")


def test_its_profile_is_stored_with_its_log(compiler, tmp_path):
    path = workbench.record(MODEL, "mine", FEED, calibration=FEEDS).save(tmp_path / "log")
    result = workbench.compare(MODEL, path)
    assert not result.findings and "5 bits" in str(result) and "default profile" not in result.details


def test_it_must_be_calibrated_on_real_inputs(compiler):
    with pytest.raises(workbench.WorkbenchError, match="must be calibrated"):
        workbench.compare(MODEL, "mine")


def test_it_can_be_a_reference_and_take_steps_and_workers(compiler):
    assert workbench.compare(MODEL, "mine", FEEDS, reference="mine").ok
    assert not workbench.compare(MODEL, "mine", FEEDS, reference="mine", broken="conv2").ok
    steps = workbench.compare(MODEL, "mine", FEED, steps=3, advance=lambda feed, outputs: {"x": outputs["conv3"] / 4})
    assert steps.ok and len(steps.samples) == 3
    with ThreadPoolExecutor(1) as pool:
        assert str(workbench.compare(MODEL, "mine", FEEDS, executor=pool)) == str(
            workbench.compare(MODEL, "mine", FEEDS)
        )


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        ({"dump": True}, "no field 'dump'. Did you mean 'dumps'"),
        ({"weights": [{"bits": 4, "blok": 32}]}, "Did you mean 'block'"),
        ({"weights": [{"form": "symmetric"}]}, "bits"),
        ({"layout": "NHWC"}, "'layout' has another type"),
        ({"rare_share": 4}, "rare_share lies from 0"),
    ],
)
def test_a_wrong_profile_is_an_error_that_names_the_field(compiler, declared, message):
    with pytest.raises(workbench.WorkbenchError, match=message):
        workbench.compare(MODEL, "mine", FEEDS, declared=declared)


@pytest.mark.parametrize(("steps", "severity"), [(5, "imprecise"), (9, "fault")])
def test_the_errors_of_its_design_are_only_imprecise(install, steps, severity, tmp_path):  # noqa: F811
    net = build.Net()
    model, feed = net.done(net.QuantizeLinear("y", net.input("x", net.normal(40, 50)), 0.08, np.uint8(127)))
    attributes = "profile = {'rare_share': 0.01, 'rare_steps': 8}"
    install(attributes=attributes, run=f"outputs['y'].flat[::333] += np.uint8({steps})")
    assert causes(workbench.compare(model, "mine", feed)) == [(("y",), severity, "unknown")]
    log = workbench.read_log(workbench.record(model, "mine", feed).save(tmp_path / "log"), model)
    assert causes(workbench.compare(model, log)) == [(("y",), severity, "unknown")]
    result = workbench.compare(model, dict(log), feed)
    assert not result.ok and "default profile" in result.details
    assert workbench.compare(model, fakes.plain, feed).ok


@pytest.mark.parametrize("part", ["[3]", "[:, 7]", ".flat[5::64]"], ids=["row", "channel", "lane"])
def test_an_allowance_for_rare_errors_covers_no_whole_part(install, part):  # noqa: F811
    net = build.Net()
    model, feed = net.done(net.QuantizeLinear("y", net.input("x", net.normal(40, 50)), 0.08, np.uint8(127)))
    install(attributes="profile = {'rare_share': 0.04, 'rare_steps': 8}", run=f"outputs['y']{part} += np.uint8(5)")
    assert faults(workbench.compare(model, "mine", feed)) == [("y",)]
