"""A range that cuts off values is reported, unless the next layers discard those anyway."""

import numpy as np
import pytest

import workbench
from tests.build import Net
from tests.judge.verdicts import causes
from tests.quantization.recovery.tools import log_of, quantize
from workbench._logs.log import DeviceInfo, Log, Sample


def network(limit=None):
    """Convolutions with Relus. The second Relu may have a `limit`."""
    net = Net()
    x = net.Relu("relu1", net.conv("conv1", net.input("x", net.normal(1, 3, 16, 16)), 3, 8))
    x = net.conv("conv2", x, 8, 16)
    x = net.Relu("relu2", x) if limit is None else net.Clip("relu2", x, np.float32(0), np.float32(limit))
    return net.done(net.conv("conv4", net.conv("conv3", x, 16, 8), 8, 8))


def limited(share):
    model, feed = network()
    limit = np.quantile(workbench.record(model, "cpu", feed)["relu2"], 1 - share)
    return quantize(network(limit)[0], [feed])


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize(("share", "severity"), [(0.03, "imprecise"), (0.12, "imprecise"), (0.35, "fault")])
def test_a_limit_that_the_compiler_added_is_reported(share, severity, raw):
    model, feed = network()
    ((layers, found, _),) = causes(workbench.compare(model, log_of(limited(share), feed, raw), feed))
    assert "relu2" in layers and found == severity


def test_the_finding_is_stored_and_exported(tmp_path):
    model, feed = network()
    result = workbench.compare(model, log_of(limited(0.12), feed), feed)
    assert "cuts off 12% of its values" in str(workbench.load(result.save(tmp_path / "result")))
    assert (result.findings[0].export(tmp_path / "repro") / "model.onnx").exists()


def test_a_few_outliers_may_be_cut_off():
    model, feed = network()
    assert not workbench.compare(model, log_of(limited(0.003), feed), feed).findings


def test_a_later_sample_shows_a_narrow_range():
    model, feed = network()
    quantized, feeds = limited(0.12), [{"x": feed["x"] * np.float32(0.1)}, feed]
    log = Log([Sample(sample, log_of(quantized, sample)) for sample in feeds], DeviceInfo("log"))
    assert [found[1:] for found in causes(workbench.compare(model, log))] == [("imprecise", "saturation")]


def test_a_range_that_changes_the_class_is_not_green():
    net = Net()
    x = net.Tanh("tanh", net.dense("hidden", net.input("x", net.normal(1, 64)), 64, 256))
    model, feed = net.done(net.dense("scores", net.dense("wide", x, 256, 256), 256, 500))
    log = log_of(quantize(model, [feed]), feed)
    assert str(workbench.compare(model, log, feed)).startswith("OK")
    scores = log["scores"]
    log["scores"] = scores.clip(None, np.sort(scores[0])[-6])  # an earlier class now ties with the first
    assert "change the class in 'scores'" in str(workbench.compare(model, log, feed))
