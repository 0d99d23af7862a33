"""ONNX's own test cases: a model of each operator that ONNX Runtime can run."""

import warnings
from contextlib import suppress

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case.node import collect_testcases

import workbench


@pytest.fixture(scope="module")
def cases():
    """By operator: the model, its feed, and the CPU's log."""
    with warnings.catch_warnings(action="ignore"):
        every = [case for case in collect_testcases(None) if len(case.model.graph.node) == 1]
    found = {}
    for case in every:
        (node,), inputs = case.model.graph.node, zip(case.model.graph.input, case.data_sets[0][0], strict=True)
        if node.op_type not in found:
            feed = {info.name: numpy_helper.to_array(x) if isinstance(x, TensorProto) else x for info, x in inputs}
            with suppress(workbench.WorkbenchError):
                found[node.op_type] = case.model, feed, dict(workbench.record(case.model, "cpu", feed))
    assert len(found) > 150
    return {op: case for op, case in found.items() if op != "Bernoulli"}


def spoiled(value):
    if isinstance(value, list):
        return [spoiled(item) for item in value]
    if value.dtype.kind in "bO":
        return np.asarray(~value if value.dtype == bool else value + "x", value.dtype)
    return np.asarray(value * 3 + 7).astype(value.dtype)


def test_no_operator_raises_an_alarm_on_the_cpu(cases):
    assert [op for op, (model, feed, _) in cases.items() if workbench.compare(model, "cpu", feed).findings] == []


def test_a_gross_fault_shows_in_every_operator(cases):
    logs = {op: {name: spoiled(value) for name, value in log.items()} for op, (_, _, log) in cases.items()}
    assert [op for op, (model, feed, _) in cases.items() if workbench.compare(model, logs[op], feed).ok] == []
