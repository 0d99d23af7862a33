"""Faults that vanish under taps, faults of a later run, their costs, and `accept=`."""

import numpy as np
import pytest

import workbench
from tests import build, fakes
from tests.diagnose.fusing import Fusing, deep
from tests.judge.verdicts import causes, faults

MODEL, FEED = deep()


@pytest.mark.parametrize("block", [0, 9, 23])
def test_a_bad_fusion_is_narrowed_to_its_layers_in_few_compiles(block):
    device = Fusing((f"dense{block}", f"tanh{block}"))
    result = workbench.compare(MODEL, device, FEED)
    assert causes(result) == [((f"tanh{block}", f"dense{block}"), "fault", "fusion")]
    assert result.findings[0].tap == f"dense{block}"
    assert "multiplied by 0.5" in result.findings[0].evidence
    assert list(result.layers[result.layers.status == "fault"].name) == [f"dense{block}", f"tanh{block}"]
    assert len(device.compiled) <= 2 + 7 + 3  # with and without taps, log2(72), and the region's end


def test_two_bad_fusions_are_both_found():
    result = workbench.compare(MODEL, Fusing(("dense3", "tanh3"), ("tanh17", "add17")), FEED)
    assert faults(result) == [("add17", "tanh17"), ("tanh3", "dense3")]


@pytest.mark.parametrize("probes", [0, 3])
def test_a_cap_on_the_probes_leaves_a_wider_region_that_holds_the_fault(probes):
    device = Fusing(("dense15", "tanh15"))
    (finding,) = workbench.compare(MODEL, device, FEED, max_probes=probes).findings
    assert len(device.compiled) == 2 + probes
    assert {"dense15", "tanh15"} < set(finding.layers)
    assert (len(finding.layers) < 72) == bool(probes)
    assert "max_probes=" in finding.evidence


def test_tap_sets_that_the_device_refuses_are_passed_over():
    device = Fusing(("dense5", "tanh5"), refuses=lambda outputs: len(outputs) in (36, 37, 38))
    assert faults(workbench.compare(MODEL, device, FEED)) == [("tanh5", "dense5")]


def test_a_healthy_run_takes_three_runs_of_the_device():
    device = Fusing()
    assert workbench.compare(MODEL, device, FEED).findings == []
    assert device.calls == 3


def test_a_layer_that_is_wrong_from_its_second_run_on_is_state():
    calls = iter(range(99))

    def device(model, feed):
        return (fakes.faulty({"dense4": fakes.garbled}) if next(calls) else fakes.plain)(model, feed)

    assert causes(workbench.compare(MODEL, device, FEED)) == [(("dense4",), "fault", "state")]


def test_a_slight_error_on_later_runs_hides_no_bad_fusion():
    (model, feed), calls = deep(4), iter(range(999))

    def device(model, feed):
        damages = {"dense1": fakes.scaled(1 + 2e-5)} if next(calls) else {}
        is_fused = "dense2" not in {output.name for output in model.graph.output}
        return fakes.faulty(damages | ({"tanh2": fakes.scaled(0.9)} if is_fused else {}))(model, feed)

    result = workbench.compare(model, device, feed)
    assert not result.ok
    assert sorted((found.severity, found.cause) for found in result.findings) == [
        ("fault", "fusion"),
        ("imprecise", "state"),
    ]


def test_findings_are_ranked_by_what_they_cost_the_output_not_by_their_size():
    net = build.Net()
    x = net.input("x", net.normal(8, 8))
    faint = net.Mul("faint", net.dense("loud", x, 8, 8), 1e-4)
    model, feed = net.done(net.Add("sum", faint, net.dense("quiet", x, 8, 8)))
    device = fakes.faulty({"loud": fakes.scaled(3), "quiet": fakes.scaled(1.05)})
    first, second = workbench.compare(model, device, feed).findings
    assert (first.layers, second.layers) == (("quiet",), ("loud",))
    assert first.cost > 0.99
    assert second.cost == pytest.approx((2e-4 / 0.05) ** 2, rel=0.7)


def test_an_accepted_fault_is_shown_and_does_not_fail_the_run():
    device = fakes.faulty({"dense2": fakes.scaled(2)})
    result = workbench.assert_matches(MODEL, device, FEED, accept=[("dense2", "scale"), ("add3", "tail")])
    assert [(finding.severity, finding.accepted) for finding in result.findings] == [("fault", True)]
    assert "accepted fault at 'dense2'" in str(result)
    assert "expects tail at 'add3'" in str(result)
    assert not workbench.compare(MODEL, device, FEED, accept=[("dense2", "tail")]).ok


def test_accepted_wrong_weights_excuse_no_other_layer():
    model, feed = deep(3)
    device = fakes.with_kernels(dict.fromkeys(["dense0", "dense2"], lambda x, w: x @ (np.rint(w * 16) / 16)))
    known = [("dense0", "weights"), ("dense2", "weights")]
    assert len(workbench.compare(model, device, feed).findings) == 1
    result = workbench.compare(model, device, feed, accept=known[:1])
    assert not result.ok and "accept= allows weights at 'dense0', and not at 'dense2'." in str(result)
    assert workbench.compare(model, device, feed, accept=known).ok


def test_one_accepted_layer_does_not_excuse_a_device_that_writes_nothing():
    def device(model, feed):
        return {name: np.zeros_like(x) for name, x in fakes.plain(model, feed).items()}

    model, feed = deep(3)
    result = workbench.compare(model, device, feed, accept=[("dense0", "unknown")])
    assert "untouched" in result.findings[0].evidence and "dense0" in result.findings[0].layers and not result.ok


@pytest.mark.parametrize("accept", [[("dense", "scale")], [("dense2", "scales")], ("dense2", "scale"), 3])
def test_accept_refuses_what_could_never_match(accept):
    with pytest.raises(workbench.WorkbenchError, match="accept="):
        workbench.compare(MODEL, "cpu", FEED, accept=accept)


@pytest.mark.parametrize("pairs", [[("left", "a"), ("right", "b")], [("shared", "stem")]])
def test_each_output_is_traced_to_its_own_fusion_or_to_the_one_they_share(pairs):
    net = build.Net()
    x = net.Tanh("stem", net.dense("shared", net.input("x", net.normal(4, 8)), 8, 8))
    model, feed = net.done(net.Tanh("a", net.dense("left", x, 8, 8)), net.Tanh("b", net.dense("right", x, 8, 8)))
    findings = workbench.compare(model, Fusing(*pairs), feed).findings
    assert sorted(finding.layers for finding in findings) == [(after, before) for before, after in pairs]


def test_a_region_that_is_grossly_wrong_is_a_fault_although_the_output_is_near_its_floor():
    net = build.Net()
    wrong = net.Tanh("second", net.Neg("first", net.input("x", net.normal(8, 8))))
    model, feed = net.done(net.Add("y", net.Mul("faint", wrong, np.float32(1e-4)), "x"))

    def device(model, feed):
        fused = "first" not in {output.name for output in model.graph.output}
        return fakes.faulty({"second": fakes.garbled} if fused else {})(model, feed)

    (finding,) = workbench.compare(model, device, feed).findings
    assert (finding.severity, finding.cause, finding.layers) == ("fault", "fusion", ("first", "second"))


def drifting(by_layer):
    """A chain of 300 layers with a slight error of its own, in which some untapped layers add more."""
    net = build.Net()
    x = net.input("x", net.normal(64))
    for index in range(300):
        x = net.Neg(f"n{index}", x)
    model, feed = net.done(net.Mul("y", x, np.float32(1.1)))

    def device(model, feed):
        outputs = fakes.plain(model, feed)
        if "y" in outputs:
            lost = sum(loss for name, loss in by_layer.items() if name not in outputs)
            outputs["y"] = outputs["y"] * np.float32(1 + 1e-6 + lost)
        return outputs

    return workbench.compare(model, device, feed).findings


def test_a_small_loss_that_adds_up_over_the_model_is_not_pinned_on_a_few_layers():
    (finding,) = drifting({f"n{index}": 2e-8 for index in range(300)})
    assert (finding.severity, finding.tap) == ("imprecise", "") and "add up over 301" in finding.evidence


def test_the_layer_with_most_of_such_a_loss_is_found():
    (finding,) = drifting({f"n{index}": 5e-9 for index in range(300)} | {"n20": 5e-6})
    assert (finding.tap, finding.layers) == ("n20", ("n20", "n21"))
