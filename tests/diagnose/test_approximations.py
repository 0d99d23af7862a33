"""A table or a cheaper function in most layers of a kind is one imprecise finding. Anything else stays a fault."""

from functools import cache

import numpy as np
import onnx
import pytest

import workbench
from tests.build import Net
from tests.fakes import faulty, plain
from tests.judge.verdicts import causes, faults
from tests.quantization.recovery.tools import log_of, quantize

GATES = ("gate0", "gate1", "gate2")


@cache
def built():
    net = Net()
    x = net.input("x", net.normal(1, 4, 16, 16))
    for at, name in enumerate(GATES):
        x = net.Mul(f"swish{at}", y := net.conv(f"conv{at}", x, 8 if at else 4, 8), net.Sigmoid(name, y))
    return net.done(net.conv("head", x, 8, 8))


def with_hard_sigmoids(names, alpha=1 / 6):
    model = onnx.ModelProto.FromString(built()[0].SerializeToString())
    for node in (node for node in model.graph.node if node.name in names):
        node.op_type = "HardSigmoid"
        node.attribute.append(onnx.helper.make_attribute("alpha", alpha))
    return model


def dumped(model, scheme="by-channel"):
    return log_of(quantize(model, [built()[1]], scheme), built()[1])


def compare(log, **options):
    return workbench.compare(built()[0], log, built()[1], **options)


def test_a_stand_in_for_all_is_one_finding_with_its_error():
    (finding,) = compare(dumped(with_hard_sigmoids(GATES))).findings
    assert (sorted(finding.layers), finding.severity) == (list(GATES), "imprecise")
    assert "Sigmoid is off by up to 0.07" in finding.evidence


def test_a_table_of_16_bit_inputs_is_one_finding():
    quantized = quantize(built()[0], [built()[1]], "uint16")

    def table(x):
        return (1 / (1 + np.exp(-np.rint(np.log(x / (1 - x)) * 32) / 32))).astype(np.float32)

    result = workbench.compare(quantized, faulty(dict.fromkeys(GATES, table)), built()[1])
    assert [found[1:] for found in causes(result)] == [("imprecise", "precision")]


def test_a_stand_in_for_one_of_three_is_a_fault():
    assert faults(compare(dumped(with_hard_sigmoids(GATES[1:2])))) == [("gate1",)]


def test_a_function_that_is_far_from_the_true_one_is_a_fault():
    assert len(faults(compare(dumped(with_hard_sigmoids(GATES, alpha=0.6))))) == 3


def test_a_float32_layer_is_never_excused():
    assert len(faults(compare(lambda model, feed: plain(_hardened(model), feed)))) == 3


def _hardened(model):
    for node in (node for node in model.graph.node if node.op_type == "Sigmoid"):
        node.op_type = "HardSigmoid"
    return model


@pytest.mark.parametrize("part", [np.s_[:, 3], np.s_[..., 5, :]], ids=["channel", "row"])
def test_a_small_fault_does_not_hide_behind_a_stand_in(part):
    log = dumped(with_hard_sigmoids(GATES))
    step = np.diff(np.unique(log["gate1"])).min()
    log["gate1"][part] -= 3 * step
    assert ("gate1",) in faults(compare(log))
