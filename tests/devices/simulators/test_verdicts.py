"""What the judge makes of the simulators, which are right and round in their own ways."""

import numpy as np
import pytest

import workbench
from tests import build, fakes
from tests.devices.simulators.models import Net, residual
from tests.judge.verdicts import causes, faults, thinned

SIMULATORS = ["vsi-sim", "dpu-sim"]


@pytest.mark.parametrize("simulator", SIMULATORS)
@pytest.mark.parametrize("built", [build.cnn(), residual(0), residual(1, 6, 4, 16), residual(2, 1, 16, 4)])
def test_a_simulator_raises_no_alarm_at_any_density_of_taps(simulator, built):
    model, feed = built
    model = workbench.quantize(model, simulator, feed)
    runs = [workbench.compare(model, simulator, feed, layers=layers) for layers in (None, slice(0, None, 3), [])]
    for result in [*runs, workbench.compare(model, thinned(model, simulator, feed, 2), feed)]:
        assert {(f.severity, f.cause) for f in result.findings} <= {("imprecise", "rounding")}, result


@pytest.mark.parametrize("layers", [None, []])
@pytest.mark.parametrize("depth", [2, 10])
def test_ties_that_all_go_up_are_no_fault_after_an_average(depth, layers):
    net = Net()
    x = first = net.requantized(net.input("x", net.normal(1, 16, 24, 24)), 1 / 8)
    for index in range(depth):
        branch = net.requantized(net.conv(f"conv{index}", first, 16, 16, 1), 1 / 16)
        x = net.requantized(net.Add(f"add{index}", x, branch), 1 / 8)
    model, feed = net.done(net.requantized(net.GlobalAveragePool("average", x), 1 / 64))
    result = workbench.assert_matches(model, "dpu-sim", feed, layers=layers)
    assert {finding.cause for finding in result.findings} <= {"rounding"}


@pytest.mark.parametrize("stride", [1, 2, 4])
def test_the_allowance_for_ties_hides_no_fault(stride):
    model, feed = residual()
    model = workbench.quantize(model, "dpu-sim", feed)
    log = thinned(model, "dpu-sim", feed, stride)
    name = list(log)[len(log) // 2]
    assert faults(workbench.compare(model, log | {name: fakes.garbled(log[name])}, feed))


@pytest.mark.parametrize("simulator", SIMULATORS)
def test_a_model_that_the_npu_takes_none_of_is_an_error(simulator):
    net = Net()
    model, feed = net.done(net.requantized(net.Erf("erf", net.requantized(net.input("x", net.normal(9)), 0.25)), 0.25))
    with pytest.raises(workbench.WorkbenchError, match=r"took no layer.*'erf'.*has no Erf"):
        workbench.compare(model, simulator, feed)


def halved(rounding):
    """The verdict on a quantizer that meets ties, quarters and whole numbers."""
    net = Net()
    steps = net.rng.integers(-100, 100, 4000) + net.rng.choice([0, 0.25, 0.75] + [0.5] * 7, 4000)
    model, feed = net.done(net.QuantizeLinear("q", net.input("x", np.float32(steps / 4)), 0.25, np.uint8(127)))
    return workbench.compare(model, {"q": (rounding(steps) + 127).astype(np.uint8)}, feed)


@pytest.mark.parametrize(
    ("rounding", "words", "severity"),
    [(lambda x: np.floor(x + 0.5), "toward +∞", "imprecise"), (np.floor, "down", "fault")],
)
def test_another_rounding_mode_is_named(rounding, words, severity):
    result = halved(rounding)
    assert causes(result) == [(("q",), severity, "rounding")] and words in result.findings[0].evidence


@pytest.mark.parametrize(
    "wrong", [lambda x: np.rint(x) + 1, lambda x: np.floor(x + 0.5) + 9 * (np.arange(x.size) == 7)], ids=["up", "spike"]
)
def test_what_rounding_does_not_explain_is_not_called_rounding(wrong):
    assert [finding.cause for finding in halved(wrong).findings] in (["unknown"], ["zero-point"])
