"""Verdicts on dumps that the real quantizers make during the test."""

import numpy as np
import pytest

import workbench
from tests.build import Net
from tests.judge.verdicts import causes, faults
from tests.quantization.recovery.tools import changed
from tests.vendors.models import FAULTS, cnn, encoder
from tests.vendors.tools import TOOLS
from tests.zoo import pictures, vit

MODES = {"aimet": "w8a8", "esp": "int8", "quark": "a8w8"}
PLANTED = ("bias", "pads", "slope", "gain")


def dumps_of(name, mode, models, feeds, folder):
    """Run one tool on each of the models, and return the dumps by the models' keys."""
    dumps = {case: TOOLS[name].write_job(folder / case, models[case], feeds, mode) for case in models}
    printed = TOOLS[name].run_jobs([dump.parent for dump in dumps.values()])
    assert all(dump.exists() for dump in dumps.values()) and not list(folder.glob("*/error.log")), printed
    return dumps


@pytest.fixture(scope="module", params=[pytest.param(name, marks=TOOLS[name].needed) for name in MODES])
def compare(request, tmp_path_factory):
    """A function from a fault's name, or `healthy`, to the result on that dump of one tool."""
    name, (model, feeds) = request.param, cnn()
    models = {"healthy": model} | {fault: changed(model, *FAULTS["cnn"][fault]) for fault in PLANTED}
    dumps = dumps_of(name, MODES[name], models, feeds, tmp_path_factory.mktemp(name))
    return lambda case: workbench.compare(model, dumps[case], feeds[0])


def test_a_healthy_run_has_no_finding(compare):
    result = compare("healthy")
    assert str(result).startswith("OK") and not result.findings


@pytest.mark.parametrize("fault", PLANTED)
def test_a_planted_fault_is_pinned_to_its_unit(compare, fault):
    [layers] = faults(compare(fault))
    assert FAULTS["cnn"][fault][0] in layers and len(layers) <= 2


@pytest.mark.parametrize("name", [pytest.param(name, marks=TOOLS[name].needed) for name in ("aimet", "quark")])
def test_a_transformer_that_its_mask_ruins_has_no_fault_but_the_planted_ones(name, tmp_path):
    model, feeds = encoder()
    models = {"healthy": model} | {fault: changed(model, *change) for fault, change in FAULTS["encoder"].items()}
    dumps = dumps_of(name, MODES[name], models, feeds, tmp_path)
    healthy = workbench.compare(model, dumps["healthy"], feeds[0])
    assert healthy.ok and len(healthy.findings) <= 1 and "together with the attention mask" in str(healthy)
    for fault, (layer, _) in FAULTS["encoder"].items():
        [layers] = faults(workbench.compare(model, dumps[fault], feeds[0]))
        assert layer in layers and len(layers) <= 2


@TOOLS["quark"].needed
def test_quark_gives_a_constant_another_scale_and_keeps_its_integers(tmp_path):
    model, feeds = vit()
    [dump] = dumps_of("quark", "xint8", {"healthy": model}, feeds, tmp_path).values()
    assert causes(workbench.compare(model, dump, feeds[0])) == [(("with_class",), "fault", "scale")]


@TOOLS["esp"].needed
def test_weights_between_127_and_128_steps_of_a_power_of_two_are_no_fault(tmp_path):
    net, feeds = Net(opset=17), pictures(16, count=9)
    x = net.conv("stem", net.input("x", feeds[0]["x"]), 3, 32, kernel_shape=[3, 3])
    for at in range(4):
        weights = net.normal(32, 32, 3, 3, scale=0.03)
        weights[:, 0, 0, 0] = (127.3 if at == 3 else 100) / 128
        x = net.Tanh(f"tanh{at}", net.Conv(f"conv{at}", x, weights, net.normal(32), kernel_shape=[3, 3], pads=[1] * 4))
    model, _ = net.done(x)
    [dump] = dumps_of("esp", "int8", {"healthy": model}, feeds, tmp_path).values()
    result = workbench.compare(model, dump, feeds[0])
    assert result.ok and "No scheme fits" not in str(result)


@TOOLS["esp"].needed
def test_the_executor_of_esp_ppq_counts_the_padding_in_an_average(tmp_path):
    net, feeds = Net(opset=17), [{"x": feed["x"] + 1} for feed in pictures(16, count=9)]
    x = net.Relu("relu", net.conv("conv", net.input("x", feeds[0]["x"]), 3, 8, kernel_shape=[3, 3]))
    model, _ = net.done(net.AveragePool("pool", x, kernel_shape=[3, 3], strides=[1, 1], pads=[1] * 4))
    [dump] = dumps_of("esp", "int8", {"healthy": model}, feeds, tmp_path).values()
    log = workbench.read_log(dump, model, feeds[0])
    np.testing.assert_allclose(log["pool"][..., 0, 0], log["relu"][..., :2, :2].sum((2, 3)) / 9, atol=0.1)
    assert causes(workbench.compare(model, log, feeds[0])) == [(("pool",), "fault", "attribute")]
