"""Advice follows from a finding's data, and never from the words of its evidence."""

import numpy as np
import pytest

import workbench
from tests import build, fakes


def one_layer(name, damage):
    net = build.Net()
    model, feed = net.done(net.Tanh(name, net.input("x", net.normal(8, 8))))
    return workbench.compare(model, fakes.faulty({name: damage}), feed)


def advice(result):
    return str(result).partition("What to do: ")[2].splitlines()[0]


@pytest.mark.parametrize(
    "name",
    ["untouched", ", as if the buffer had been left untouched", "The dump may have been made from another input"],
)
def test_a_layers_name_does_not_change_the_advice(name, tmp_path):
    result = one_layer(name, fakes.garbled)
    loaded = workbench.load(result.save(tmp_path / "result"))
    assert advice(result) == advice(loaded) == advice(one_layer("tanh", fakes.garbled))
    assert result.findings[0].hints == loaded.findings[0].hints == ()


def test_an_output_that_was_never_written_points_to_the_driver():
    result = one_layer("tanh", np.zeros_like)
    assert result.findings[0].hints == ("unwritten-output",) and "driver's log" in advice(result)
