"""Models that were quantized elsewhere, beside their float originals."""

import copy

import numpy as np
import onnx
import pytest
from onnx import helper

import workbench
from tests import build
from tests.quantization.models import mobilenet, normalized, several_ends, yolo

FORMS = {
    "QDQ": {},
    "uint8 weights": {"weights": "QUInt8"},
    "int8": {"activations": "QInt8"},
    "QOperator": {"form": "QOperator", "weights": "QUInt8"},
    "per channel": {"per_channel": True},
    "16 bits": {"activations": "QUInt16"},
    "dynamic": {"form": "dynamic", "weights": "QUInt8"},
}


def losses(quantized, model, feed):
    return workbench.compare(quantized, "cpu", feed, golden=model).quantization


def renamed(model):
    """Every node and tensor gets a number. Returns the new names of the tensors too."""
    model, names = copy.deepcopy(model), {"": ""}

    def new(name):
        return names.setdefault(name, str(len(names)))

    for item in (*model.graph.input, *model.graph.initializer, *model.graph.output, *model.graph.value_info):
        item.name = new(item.name)
    for index, node in enumerate(model.graph.node):
        node.name, node.input[:], node.output[:] = f"n{index}", map(new, node.input), map(new, node.output)
    return model, names


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("builder", [build.cnn, mobilenet, yolo, normalized])
def test_every_convolution_is_matched_and_no_healthy_layer_looks_ruined(builder, form):
    model, feed = builder()
    table = losses(build.quantized((model, feed), **FORMS[form])[0], model, feed)
    assert table.op.str.contains("Conv").sum() == sum(node.op_type == "Conv" for node in model.graph.node)
    assert table.local_sqnr_db.min() > 28 and table.sqnr_db.min() > 20


@pytest.mark.parametrize("form", ["QDQ", "int8", "QOperator"])
@pytest.mark.parametrize("builder", [build.cnn, yolo])
def test_names_are_not_needed_to_match(builder, form):
    model, feed = builder()
    quantized, _ = build.quantized((model, feed), **FORMS[form])
    anonymous, names = renamed(quantized)
    tables = losses(quantized, model, feed), losses(anonymous, model, {names["x"]: feed["x"]})
    named, numbered = (table[table.op.str.contains("Conv")].set_index("tensor").sqnr_db for table in tables)
    assert numbered.to_dict() == pytest.approx(named.to_dict())


def test_a_dynamically_quantized_transformer_is_matched():
    model, feed = build.encoder()
    table = losses(build.quantized((model, feed), "dynamic", weights="QUInt8")[0], model, feed)
    assert (table.op == "MatMulInteger").sum() == 5 and table.local_sqnr_db.min() > 30


def test_integer_inputs_and_outputs_are_dequantized_for_the_float_model():
    net = build.Net()
    model, feed = net.done(net.conv("conv", net.input("x", net.normal(1, 3, 8, 8)), 3, 4))
    quantized = workbench.quantize(model, "vsi-sim", feed)
    codes, result = workbench.record(quantized, "cpu", feed), copy.deepcopy(quantized)
    first, last = (node.output[0] for node in quantized.graph.node if node.op_type == "QuantizeLinear")
    result.graph.value_info.extend(helper.make_tensor_value_info(n, 2, codes[n].shape) for n in (first, last))
    table = losses(onnx.utils.Extractor(result).extract_model([first], [last]), model, np.array(codes[first]))
    assert list(table.name) == ["conv"] and 35 < table.sqnr_db[0] < 50


def test_a_folded_relu_is_not_noise():
    model, feed = build.cnn()
    quantized, _ = build.quantized((model, feed))
    row = losses(quantized, model, feed).set_index("name").loc["conv1"]
    assert "Relu" not in {node.op_type for node in quantized.graph.node}
    assert row.tensor == "relu1" and row.local_sqnr_db > 35 and row.clipped == 0


@pytest.mark.parametrize(
    "other", [yolo, several_ends, build.encoder, lambda: build.cnn(width=8), lambda: build.cnn(seed=1)]
)
def test_an_unrelated_float_model_is_refused(other):
    quantized, feed = build.quantized(build.cnn())
    with pytest.raises(workbench.WorkbenchError, match="golden="):
        losses(quantized, other()[0], feed)


def test_there_is_no_table_without_a_float_original():
    quantized, feed = build.quantized(build.cnn())
    result = workbench.compare(quantized, "vsi-sim", feed)
    assert result.quantization is None and result.quantized_model is None
