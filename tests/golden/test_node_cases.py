"""ONNX's own node tests, with their published outputs as the device."""

import warnings
from typing import NamedTuple

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases

import workbench
from workbench._core.values import as_value, is_float
from workbench._model.load import load_graph


class NodeCase(NamedTuple):
    name: str
    model: onnx.ModelProto
    feed: dict
    outputs: dict


@pytest.fixture(scope="module")
def cases():
    """Each case as ONNX gives it. The copies in which a function is spelled out are left out, as are random ones."""
    with warnings.catch_warnings(action="ignore"):
        every = [case for case in collect_testcases(None) if "_expanded" not in case.name]
    found = []
    for case in every:
        ports = zip((case.model.graph.input, case.model.graph.output), case.data_sets[0], strict=True)
        feed, outputs = ({info.name: x for info, x in zip(*port, strict=True)} for port in ports)
        if not any(map((graph := load_graph(case.model)).is_random, graph.nodes)):
            found.append(NodeCase(case.name, case.model, feed, outputs))
    assert len(found) > 0.99 * len(every) > 1000
    return found


def compared(case, device):
    try:
        return workbench.compare(case.model, device, case.feed)
    except workbench.WorkbenchError as error:
        pytest.fail(f"{case.name}: {error}")


def is_checked(result):
    return "unchecked" not in set(result.layers.status)


def test_every_published_output_passes_and_nearly_all_are_checked(cases):
    results = {case.name: compared(case, case.outputs) for case in cases}
    assert [name for name, result in results.items() if not result.ok] == []
    unchecked = [name for name, result in results.items() if not is_checked(result)]
    assert len(unchecked) < 0.02 * len(cases), unchecked


def test_a_function_that_returns_them_passes_too(cases):
    by_operator = {case.model.graph.node[-1].op_type: case for case in cases}.values()
    assert [case.name for case in by_operator if not compared(case, lambda *_, case=case: case.outputs).ok] == []


def with_one_wrong_value(value):
    """A copy in which one value is far off, or None if there is no value."""
    if isinstance(value, list):
        wrong = with_one_wrong_value(value[0]) if value else None
        return None if wrong is None else [wrong, *value[1:]]
    if not value.size:
        return None
    flat = value.flatten()
    if flat.dtype.kind in "bO":
        flat[0] = not flat[0] if flat.dtype == bool else flat[0] + "x"
    elif is_float(flat.dtype):
        real = np.nan_to_num(flat.astype(np.float64), posinf=0, neginf=0)
        at = np.argmax(abs(real))
        flat[at] = real[at] / 4 if abs(real[at]) > 1 else real[at] + 2
    else:
        flat[0] = int(flat[0]) ^ (1 if "int2" in flat.dtype.name else 4)
    return flat.reshape(value.shape)


def test_one_wrong_value_in_a_published_output_fails(cases):
    """It may be within the rounding of a type of 8 bits or fewer, at a tie, or at a pole."""
    missed, some = [], cases[::4]
    for case in some:
        name = case.model.graph.output[0].name
        wrong = with_one_wrong_value(as_value(case.outputs[name]))
        if wrong is not None and compared(case, {**case.outputs, name: wrong}).ok:
            missed.append(case.name)
    assert len(missed) < 0.04 * len(some), missed
