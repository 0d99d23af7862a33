"""Verdicts on dumps that the real quantizers make during the test."""

import numpy as np
import pytest

import workbench
from tests.build import Net
from tests.judge.verdicts import causes, faults
from tests.quantization.recovery.tools import changed
from tests.vendors.models import FAULTS, cnn
from tests.vendors.tools import TOOLS
from tests.zoo import pictures

MODES = {"aimet": "w8a8", "esp": "int8", "quark": "a8w8"}
PLANTED = ("bias", "pads", "slope", "gain")


@pytest.fixture(scope="module", params=[pytest.param(name, marks=TOOLS[name].needed) for name in MODES])
def compare(request, tmp_path_factory):
    """A function from a fault's name, or `healthy`, to the result on that dump of one tool."""
    tool, folder, (model, feeds) = TOOLS[request.param], tmp_path_factory.mktemp(request.param), cnn()
    models = {"healthy": model} | {fault: changed(model, *FAULTS["cnn"][fault]) for fault in PLANTED}
    dumps = {case: tool.write_job(folder / case, models[case], feeds, MODES[request.param]) for case in models}
    printed = tool.run_jobs([dump.parent for dump in dumps.values()])
    assert all(dump.exists() for dump in dumps.values()) and not list(folder.glob("*/error.log")), printed
    return lambda case: workbench.compare(model, dumps[case], feeds[0])


def test_a_healthy_run_has_no_finding(compare):
    result = compare("healthy")
    assert str(result).startswith("OK") and not result.findings


@pytest.mark.parametrize("fault", PLANTED)
def test_a_planted_fault_is_pinned_to_its_unit(compare, fault):
    [layers] = faults(compare(fault))
    assert FAULTS["cnn"][fault][0] in layers and len(layers) <= 2


@TOOLS["esp"].needed
def test_the_executor_of_esp_ppq_counts_the_padding_in_an_average(tmp_path):
    net, feeds = Net(opset=17), [{"x": feed["x"] + 1} for feed in pictures(16, count=9)]
    x = net.Relu("relu", net.conv("conv", net.input("x", feeds[0]["x"]), 3, 8, kernel_shape=[3, 3]))
    model, _ = net.done(net.AveragePool("pool", x, kernel_shape=[3, 3], strides=[1, 1], pads=[1] * 4))
    dump = TOOLS["esp"].write_job(tmp_path / "job", model, feeds, "int8")
    printed = TOOLS["esp"].run_jobs([dump.parent])
    assert (dump / "q.info").exists(), printed
    log = workbench.read_log(dump, model, feeds[0])
    np.testing.assert_allclose(log["pool"][..., 0, 0], log["relu"][..., :2, :2].sum((2, 3)) / 9, atol=0.1)
    assert causes(workbench.compare(model, log, feeds[0])) == [(("pool",), "fault", "attribute")]
