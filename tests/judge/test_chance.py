"""A random node hides only what depends on its numbers."""

import numpy as np
import pytest

import workbench
from tests import build, fakes
from tests.judge.verdicts import causes


def speech(scale):
    net = build.Net()
    x = net.input("x", net.normal(1, 64))
    noise = net.Mul("noise", net.RandomNormalLike("normal", x), net.input("scale", np.float32([scale])))
    return net.done(net.Tanh("y", net.Add("sum", x, noise)))


def wrong_as_shipped(factor):
    def run(model, feed):
        outputs = fakes.plain(model, feed)
        return {name: x * np.float32(factor) for name, x in outputs.items()} if len(outputs) == 1 else outputs

    return run


@pytest.mark.parametrize(("scale", "factor"), [(0, 0), (0, 1.01), (0, np.nan), (0.001, 0), (1, np.nan)])
def test_a_wrong_shipped_output_is_a_fault(scale, factor):
    model, feed = speech(scale)
    assert [cause[1:] for cause in causes(workbench.compare(model, wrong_as_shipped(factor), feed))] == [
        ("fault", "fusion")
    ]


@pytest.mark.parametrize("layers", [None, []])
def test_a_random_node_that_gives_nan_is_a_fault(layers):
    model, feed = speech(1)
    result = workbench.compare(model, fakes.faulty({"normal": lambda x: x * np.nan}), feed, layers=layers)
    assert not result.ok and "normal" in result.findings[0].layers


@pytest.mark.parametrize("scale", [0, 0.001, 1, 1000])
def test_other_random_numbers_are_no_fault(scale):
    model, feed = speech(scale)
    result = workbench.compare(model, "cpu", [feed] * 20)
    assert not result.findings and ("only for gross errors" in str(result)) == bool(scale)
