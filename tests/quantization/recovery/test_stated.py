"""A file of scales beside a log: it is used where the log agrees, and one of another run changes no verdict."""

import re

import numpy as np
import pytest

import workbench
from tests import build, zoo
from tests.judge.verdicts import faults
from tests.quantization.recovery.tools import changed, log_of, quantize
from tests.quantization.scale_files import entries_of, times, written

MODEL, FEED = build.cnn()
USED, NOT_USED = "are those of the tool's file", "does not fit the logged values"


@pytest.fixture(scope="module")
def quantized():
    return quantize(MODEL, [FEED])


@pytest.fixture
def compare(tmp_path):
    return lambda log, entries: workbench.compare(MODEL, log, FEED, encodings=written(tmp_path, entries))


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_a_file_of_another_calibration_raises_no_alarm(quantized, compare, seed, raw):
    noise = np.random.default_rng(seed).normal(0, 0.02, FEED["x"].shape).astype(np.float32)
    assert compare(log_of(quantized, FEED, raw), entries_of(quantize(MODEL, [{"x": FEED["x"] + noise}]))).ok


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("scheme", ["uint16", "int16", "symmetric"])
def test_a_file_of_other_types_raises_no_alarm_and_hides_no_fault(quantized, compare, scheme, raw):
    entries = entries_of(quantize(MODEL, [FEED], scheme))
    healthy = compare(log_of(quantized, FEED, raw), entries)
    assert healthy.ok and NOT_USED in str(healthy)
    faulty = log_of(quantize(changed(MODEL, "conv3", "lost bias"), [FEED]), FEED, raw)
    assert faults(compare(faulty, entries)) == [("conv3",)]


@pytest.mark.parametrize("name", ["conv2", "add", "flatten"])
def test_one_wrong_scale_is_the_files_if_the_next_layers_say_so(quantized, compare, name):
    result = compare(log_of(quantized, FEED, raw=True), times(entries_of(quantized), name, 1.1))
    assert result.ok and NOT_USED in str(result)


def test_a_gain_is_the_devices_if_the_next_layers_read_the_stated_scale(tmp_path):
    model, feeds = zoo.mobile()
    faulty = quantize(changed(model, "head", "gain"), feeds)
    file = written(tmp_path, entries_of(faulty))
    result = workbench.compare(model, log_of(faulty, feeds[0], raw=True), feeds[0], encodings=file)
    assert USED in str(result) and [layers[0] for layers in faults(result)] == ["head"]


def test_the_weights_of_another_scheme_are_named_and_not_used(quantized, compare):
    result = compare(log_of(quantized, FEED), entries_of(quantize(MODEL, [FEED], "uint8")))
    assert result.ok and "weights by channel (8 bits, symmetric)" in str(result)
    assert re.search("'w0'.* were not used: they do not fit", str(result))


@pytest.mark.parametrize("key", ["w.{at}".format, "@{layer}_{at}:weight".format])
def test_weights_are_found_under_a_tools_names(tmp_path, key):
    model = build.cnn()[0]
    layers = {node.input[1]: node for node in model.graph.node if node.op_type in ("Conv", "Gemm")}
    quantized, keys = quantize(model, [FEED]), {}
    for tensor in (tensor for tensor in model.graph.initializer if tensor.name in layers):
        node, at = layers[tensor.name], tensor.name[1:]
        keys[tensor.name] = key(at=at, layer=node.name)
        tensor.name = node.input[1] = f"w/{at}"
    file = written(tmp_path, {keys.get(name, name): entry for name, entry in entries_of(quantized).items()})
    result = workbench.compare(model, log_of(quantized, FEED), FEED, encodings=file)
    assert result.ok and "(8 bits, from the tool's file)" in str(result)
