"""A run goes on from tensors that have changed."""

import math

import numpy as np
import pytest

from tests.build import Net
from workbench._golden.interpreter import Interpreter
from workbench._model.load import load_graph

X = np.float32([1, 2])
VALUES = {"x": X, "double": 2 * X, "negated": -X, "sum": X, "size": X}


@pytest.fixture
def cpu():
    net = Net()
    total = net.Add("sum", net.Mul("double", net.input("x", X), 2.0), net.Neg("negated", "x"))
    return Interpreter(load_graph(net.done(total, net.Abs("size", "x"))[0]))


def test_only_the_nodes_after_a_change_run(cpu):
    ran = []

    def noting(node, arguments):
        ran.append(node.name)
        return cpu.run_node(node, arguments)

    np.testing.assert_equal(cpu.resume(VALUES, {"double": 5 * X}, ["sum", "size"], hook=noting), {"sum": 4 * X})
    assert ran == ["sum"]


def test_a_tensor_that_was_not_kept_is_computed_again(cpu):
    np.testing.assert_equal(cpu.resume({"x": X}, {"double": 5 * X}, ["sum"]), {"sum": 4 * X})


def test_a_changed_tensor_keeps_its_value_though_its_input_changed_too(cpu):
    after = cpu.resume(VALUES, {"x": 3 * X, "double": 5 * X}, ["double", "sum"])
    np.testing.assert_equal(after, {"double": 5 * X, "sum": 2 * X})


def test_a_changed_constant_reaches_its_readers(cpu):
    np.testing.assert_equal(cpu.resume(VALUES, {"w0": np.array(4, "f")}, ["sum"]), {"sum": 3 * X})


@pytest.mark.parametrize(
    ("actual", "energy"),
    [(X + 3, 18), (X[:1], math.inf), (X.astype(float), math.inf), (np.float32([1, np.nan]), math.inf)],
)
def test_an_error_is_infinite_where_values_cannot_be_compared(cpu, actual, energy):
    assert cpu.error("sum", actual, X) == energy
