"""Very negative values are masks only where the graph brings a mask."""

import numpy as np
import pytest
from onnx import numpy_helper

import workbench
from tests import build, fakes
from tests.judge.verdicts import causes

DAMAGES = {"overflow": lambda y: np.where(abs(y) > 65504, y * np.inf, y), "saturation": lambda y: y.clip(-32768, 32768)}


@pytest.mark.parametrize("cause", DAMAGES)
@pytest.mark.parametrize("size", [400, -400])
@pytest.mark.parametrize("op", ["MatMul", "Mul"])
def test_a_massive_activation_is_data_whatever_its_sign(op, size, cause):
    net = build.Net()
    x, weights = net.normal(4, 16), np.eye(16, dtype=np.float32) if op == "MatMul" else np.ones(16, np.float32)
    x[:, 0], weights.flat[0] = [200, 0, 0, 0], size
    model, feed = net.done(getattr(net, op)("y", net.input("x", x), weights))
    with np.errstate(invalid="ignore"):
        log = {"y": DAMAGES[cause](fakes.plain(model, feed)["y"])}
    assert causes(workbench.compare(model, log, feed)) == [(("y",), "fault", cause)]


SOURCES = {
    "input": lambda net, hidden: net.input("given", np.where(hidden, np.float32(-1e9), np.float32(0))),
    "factor": lambda net, hidden: net.Mul("mask", net.Neg("signs", net.input("given", hidden.astype("f"))), 1e9),
    "where": lambda net, hidden: net.Where("mask", net.input("given", hidden), -build.FLT_MAX, 0.0),
    "log": lambda net, hidden: net.Log("mask", net.input("given", 1 - hidden.astype("f"))),
    "fill": lambda net, hidden: net.Trilu(
        "mask",
        net.ConstantOfShape("fill", net.Shape("shape", "scores"), value=numpy_helper.from_array(np.float32([-1e9]))),
        np.int64(1),
    ),
}


@pytest.mark.parametrize("source", SOURCES)
def test_a_mask_from_any_source_may_be_clamped(source):
    net = build.Net()
    scores = net.dense("scores", net.input("x", net.normal(8, 16)), 16, 8)
    masked = net.Add("masked", scores, SOURCES[source](net, np.triu(np.ones((8, 8), bool), 1)))
    model, feed = net.done(net.Softmax("softmax", masked))
    assert not workbench.compare(model, fakes.faulty({"masked": lambda x: x.clip(-65504)}), feed).findings
