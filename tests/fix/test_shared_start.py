"""Variants of a model share the tensors that they compute alike, and no others."""

import numpy as np

from tests.build import Net
from workbench._fix.remedy.shared_start import SharedStart
from workbench._golden.interpreter import Interpreter
from workbench._model.load import load_graph


def variant(scale=0.05, slope=0.1, last=2.0):
    net = Net()
    x = net.LeakyRelu("leaky", net.dense("product", net.input("x", net.normal(2, 16)), 16, 16), alpha=slope)
    x = net.DequantizeLinear("real", net.QuantizeLinear("codes", x, scale, np.int8(0)), scale, np.int8(0))
    return Interpreter(load_graph(net.done(net.Mul("y", x, last))[0]))


def test_each_variant_gets_its_own_outputs_and_runs_only_from_where_it_differs(monkeypatch):
    feeds = [{"x": Net(seed).normal(2, 16)} for seed in (1, 2)]
    shared, ran, run_node = SharedStart(feeds), [], Interpreter.run_node
    monkeypatch.setattr(Interpreter, "run_node", lambda cpu, node, x: ran.append(node.name) or run_node(cpu, node, x))
    for change, is_shared in ({}, False), ({"last": 3.0}, True), ({"scale": 0.07}, False), ({"slope": 0.3}, False):
        cpu = variant(**change)
        right = [cpu.run(cpu.graph.nodes, feed, ["y"])["y"] for feed in feeds]
        ran.clear()
        np.testing.assert_array_equal([outputs["y"] for _, outputs in shared.outputs(cpu, ["y"], [0, 1])], right)
        assert ("product" not in ran) == is_shared
