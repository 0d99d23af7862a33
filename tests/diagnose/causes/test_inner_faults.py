"""Faults inside the operators of language models, in weights that other nodes prepare, and in the places of values."""

import numpy as np
import pytest

import workbench
from tests import fakes
from tests.diagnose.causes.inner_faults import INNER_FAULTS

HARDER = ["int4 nibbles", "heads in turn", "rotation from 0", "norm's residual", "concat", "pad", "slice's step"]


def named(result):
    return [(finding.side, finding.cause) for finding in result.findings]


@pytest.mark.parametrize("name", INNER_FAULTS)
def test_the_fault_is_named_on_its_layer(name):
    cause, words, case = INNER_FAULTS[name]
    model, feed, device = case(0)
    result = workbench.compare(model, workbench.record(model, device, feed))
    assert named(result) == [("device", cause)] and words in result.findings[0].evidence, result
    assert result.findings[0].layers == ("op",)


@pytest.mark.parametrize("name", HARDER)
def test_the_fault_is_named_from_the_outputs_alone(name):
    cause, _, case = INNER_FAULTS[name]
    model, feed, device = case(1)
    assert named(workbench.compare(model, device(model, feed), feed)) == [("device", cause)]


@pytest.mark.parametrize("name", HARDER)
def test_the_fault_is_named_in_a_log_of_float16_values(name):
    cause, _, case = INNER_FAULTS[name]
    model, feed, device = case(1)
    log = {key: fakes.storing("float16")(x) for key, x in workbench.record(model, device, feed).items()}
    assert named(workbench.compare(model, log, feed)) == [("device", cause)]


@pytest.mark.parametrize(
    "name",
    [*HARDER, "dequantized nibbles", "embedding's nibbles", "window too long", "causal added", "mask as numbers"],
)
def test_noise_in_such_an_operator_gets_no_cause(name):
    model, feed, _ = INNER_FAULTS[name][2](2)
    log = dict(workbench.record(model, fakes.plain, feed))
    result = workbench.compare(model, log | {"op": fakes.garbled(np.array(log["op"]))}, feed)
    assert {finding.cause for finding in result.findings} == {"unknown"}
