"""A tool may scale the channels between two products. That is no fault if, and only if, the next layers undo it."""

from functools import cache

import numpy as np
import pytest

import workbench
from tests.build import Net
from tests.judge.verdicts import causes, faults
from tests.quantization.recovery.tools import changed, escapes, log_of, quantize
from workbench._logs.log import DeviceInfo, Log, Sample
from workbench._model.load import load_graph
from workbench._quantization.equalize import channel_groups, equalized


@cache
def built():
    """Chains of convolutions whose channels differ in size, as they do in a trained model."""
    net = Net()
    x = net.input("x", net.normal(1, 4, 16, 16))
    for at, width in enumerate([4, 12, 12, 12, 12, 12]):
        weights = net.normal(12, width, 3, 3, scale=(9 * width) ** -0.5) * np.exp(net.normal(12, 1, 1, 1, scale=0.5))
        x = net.Conv(f"conv{at}", x, weights, net.normal(12, scale=0.5), pads=[1, 1, 1, 1])
        x = net.LeakyRelu(f"leaky{at}", x, alpha=0.1) if at % 3 < 2 else net.Tanh(f"tanh{at}", x)
    model, feed = net.done(net.conv("head", x, 12, 8))
    return model, [feed, {"x": -feed["x"]}]


def compiled(*change, scheme="symmetric"):
    model, feeds = built()
    graph = equalized(load_graph(changed(model, *change) if change else model))
    return quantize(graph.program.complete(), feeds, scheme)


def compare(log):
    return workbench.compare(built()[0], log, built()[1][0])


@pytest.mark.parametrize("scheme", ["symmetric", "uint8", "by-channel", "uint16"])
def test_equalized_channels_are_no_fault(scheme):
    model, feeds = built()
    quantized = compiled(scheme=scheme)
    result = workbench.compare(model, Log([Sample(feed, log_of(quantized, feed)) for feed in feeds], DeviceInfo("log")))
    assert not result.findings and "it scaled those of 'conv0', 'conv1'" in result.details
    assert result.quantization.sqnr_db.min() > 20


@pytest.mark.parametrize("change", ["lost bias", "wrong pads", "gain", "gain in the weights"])
@pytest.mark.parametrize("layer", ["conv0", "conv1", "conv2", "conv4"])
def test_a_fault_among_equalized_layers_is_the_only_finding(layer, change):
    (layers,) = faults(compare(log_of(compiled(layer, change), built()[1][0])))
    assert layer in layers and len(layers) <= 2


@pytest.mark.parametrize("layer", ["leaky0", "leaky4"])
def test_a_slope_that_is_a_quarter_too_large_is_found(layer):
    (layers,) = faults(compare(log_of(compiled(layer, "shifted slope"), built()[1][0])))
    assert layer in layers


def test_gains_that_no_layer_undoes_are_a_fault():
    model, feeds = built()
    ((layers, severity, _),) = causes(compare(log_of(quantize(changed(model, "conv1", "gains"), feeds), feeds[0])))
    assert (layers[0], severity) == ("conv1", "fault")


def test_an_error_of_twice_the_resolution_fails():
    assert not escapes(compare, log_of(compiled(), built()[1][0]))


def test_a_group_holds_all_operands_of_a_sum_and_ends_at_a_function():
    net = Net()
    x = net.input("x", net.normal(1, 4, 8, 8))
    total = net.Add("sum", net.Relu("relu", net.conv("a", x, 4, 4)), net.conv("b", x, 4, 4))
    model, _ = net.done(net.conv("d", net.Tanh("tanh", net.conv("c", total, 4, 4)), 4, 4))
    (group,) = channel_groups(load_graph(model))
    assert [node.name for node in (*group.writers, *group.readers)] == ["a", "b", "c"]
