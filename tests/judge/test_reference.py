"""`reference=` stands in for the CPU."""

import numpy as np
import pytest

import workbench
from tests import build, fakes
from tests.devices.simulators.models import residual
from tests.judge.verdicts import causes, faults, thinned
from tests.model.models import parse

FORMS = ["function", "log", "dict", "path"]


def in_form(form, model, device, feed, folder):
    if form == "function":
        return device
    log = workbench.record(model, device, feed)
    log.save(folder / "reference.log")
    return {"log": log, "dict": dict(log), "path": folder / "reference.log"}[form]


def one_step(x):
    x.reshape(-1)[x.size // 2] ^= 1
    return x


def board(simulator):
    def run(model, feed):
        return dict(workbench.record(model, simulator, feed, layers=[]))

    return run


@pytest.fixture(scope="module", params=["vsi-sim", "dpu-sim"])
def npu(request):
    model, feed = residual(blocks=2)
    model = workbench.quantize(model, request.param, feed)
    outputs = workbench.compare(model, request.param, feed).layers.set_index("name").output
    return model, request.param, feed, outputs


def test_a_board_that_equals_its_simulator_passes_strict(npu):
    model, simulator, feed, _ = npu
    result = workbench.compare(model, board(simulator), feed, reference=simulator, strict=True)
    assert not result.findings and f"matches the reference {simulator}" in str(result)
    assert (result.layers.max_abs == 0).all()


@pytest.mark.parametrize("recorded", [False, True])
@pytest.mark.parametrize("layer", ["stem", "add0", "second1"])
def test_one_flipped_step_on_a_board_is_pinned_to_its_layer(npu, layer, recorded):
    model, simulator, feed, outputs = npu
    log = workbench.record(model, fakes.faulty({outputs[layer]: one_step}, board(simulator)), feed)
    reference = workbench.record(model, simulator, feed) if recorded else simulator
    assert workbench.compare(model, log, reference=reference).ok
    found = faults(workbench.compare(model, log, reference=reference, strict=True))
    assert [layers[0] for layers in found] == [layer]


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_a_bug_that_two_drivers_share_is_not_reported_and_a_new_one_is(form, strict, tmp_path):
    model, feed = build.cnn()
    shared = {"conv3": fakes.scaled(1.5)}
    old = in_form(form, model, fakes.faulty(shared), feed, tmp_path)
    assert not workbench.compare(model, fakes.faulty(shared), feed, reference=old, strict=strict).findings
    new = fakes.faulty(shared | {"conv4": fakes.one_element})
    assert faults(workbench.compare(model, new, feed, reference=old, strict=strict)) == [("conv4",)]


@pytest.mark.parametrize("form", FORMS)
def test_a_shared_bug_below_a_new_one_is_not_reported_as_a_fault(form, tmp_path):
    model, feed = build.cnn()
    shared = {"conv4": fakes.scaled(1.5)}
    old = in_form(form, model, fakes.faulty(shared), feed, tmp_path)
    result = workbench.compare(model, fakes.faulty(shared | {"conv2": fakes.garbled}), feed, reference=old)
    assert faults(result) == [("conv2",)]
    assert result.layers.set_index("name").status["conv4"] == ("ok" if form == "function" else "unchecked")


def test_a_bug_that_only_a_logged_reference_has_is_a_difference():
    model, feed = build.cnn()
    old = workbench.record(model, fakes.faulty({"conv4": fakes.scaled(1.5)}), feed)
    assert faults(workbench.compare(model, "cpu", feed, reference=old)) == [("conv4",)]


@pytest.mark.parametrize("layers", [None, []])
@pytest.mark.parametrize("builder", [build.cnn, build.encoder, build.lstm, build.detector])
def test_cpu_against_cpu_passes_strict(builder, layers):
    model, feed = builder()
    assert not workbench.compare(model, "cpu", feed, reference="cpu", strict=True, layers=layers).findings


@pytest.mark.parametrize("builder", [build.cnn, build.encoder, build.lstm, build.detector])
def test_two_right_devices_agree(builder):
    model, feed = builder()
    assert not workbench.compare(model, fakes.plain, feed, reference="cpu").findings
    assert not workbench.compare(model, "cpu", feed, reference=workbench.record(model, fakes.plain, feed)).findings


def test_a_live_reference_replays_a_branch_on_the_devices_inputs():
    model = parse("""g (float[8] x) => (float[8] y) <bool yes = {1}> {
        [first] a = Exp(x)
        y = If(yes) <then_branch = t () => (float[8] b) { b = Neg(a) },
                     else_branch = e () => (float[8] c) { c = Abs(a) }>
    }""")
    log = workbench.record(model, fakes.plain)
    device = {"a": 2 * log["a"], "y": 2 * log["y"]}
    assert faults(workbench.compare(model, device, log.samples[0].inputs, reference="cpu", strict=True)) == [("first",)]


def test_either_log_may_be_partial(npu):
    model, simulator, feed, _ = npu
    part = thinned(model, simulator, feed, 3)
    for device, reference in (part, simulator), (simulator, part), (thinned(model, simulator, feed, 2), part):
        result = workbench.compare(model, device, feed, reference=reference, strict=True)
        assert not result.findings and "merged groups" in str(result)


def test_each_sample_is_held_to_its_own():
    model, feed = build.cnn()
    feeds = [feed, {"x": -feed["x"]}]
    reference, log = (workbench.record(model, fakes.plain, feeds) for _ in range(2))
    assert workbench.compare(model, fakes.plain, feeds, reference=reference, strict=True).ok
    fakes.one_element(log.samples[1].tensors["softmax"])
    (finding,) = workbench.compare(model, log, reference=reference).findings
    assert (finding.layers, finding.sample) == (("softmax",), 1)
    for inputs, message in (feeds[::-1], "made from another 'x'"), (feeds * 2, "only 2 sample"):
        with pytest.raises(workbench.WorkbenchError, match=message):
            workbench.compare(model, "cpu", inputs, reference=reference)


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("side", ["device", "device, live reference", "reference"])
def test_a_wrong_shape_on_either_side_is_one_finding(side, strict):
    model, feed = build.cnn()
    right = dict(workbench.record(model, fakes.plain, feed))
    wrong = right | {"conv2": right["conv2"][:, :5]}
    device, reference = {"device": (wrong, right), "reference": (right, wrong)}.get(side, (wrong, fakes.plain))
    result = workbench.compare(model, device, feed, reference=reference, strict=strict)
    assert causes(result) == [(("conv2",), "fault", "shape")]


@pytest.mark.parametrize(
    ("reference", "message"),
    [("vsi-simm", "Did you mean 'vsi-sim'"), (3, "not int"), ({"conv1": np.zeros(0)}, "reference= .*no tensor")],
)
def test_a_reference_that_cannot_serve_is_refused(reference, message):
    model, feed = build.cnn()
    with pytest.raises(workbench.WorkbenchError, match=message):
        workbench.compare(model, "cpu", feed, reference=reference, layers=[])
