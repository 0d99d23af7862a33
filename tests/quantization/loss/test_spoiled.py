"""A scale that was spoiled on purpose, and a head whose scores drown beside its boxes."""

import copy

import numpy as np
import pytest
from onnx import numpy_helper

import workbench
from tests import build
from tests.quantization.models import mobilenet, yolo


def spoiled(model, layer, part, factor):
    """The QDQ model with the scale of a layer's output, or of its weights, multiplied by `factor`."""
    model = copy.deepcopy(model)
    tensors = {tensor.name: tensor for tensor in model.graph.initializer}
    node = next(node for node in model.graph.node if node.name == layer)

    def change(name, how):
        old = numpy_helper.to_array(tensors[name])
        tensors[name].CopyFrom(numpy_helper.from_array(np.asarray(how(old), old.dtype), name))

    if part == "output":
        scale = next(reader for reader in model.graph.node if node.output[0] in reader.input).input[1]
    else:
        codes, scale, zero = next(source for source in model.graph.node if node.input[1] in source.output).input
        zero = float(numpy_helper.to_array(tensors[zero]))
        if part == "requantized weights":
            change(codes, lambda w: np.clip(np.rint((w - zero) / factor) + zero, 0, 255))
    change(scale, lambda old: old * factor)
    return model


@pytest.mark.parametrize("factor", [23, 1 / 8])
@pytest.mark.parametrize("part", ["output", "weights", "requantized weights"])
@pytest.mark.parametrize("builder", [build.cnn, mobilenet, yolo])
def test_a_spoiled_layer_comes_first_by_local_sqnr(builder, part, factor):
    model, feed = builder()
    healthy = workbench.quantize(model, "vsi-sim", feed)
    kinds = ("Conv", "Gemm", "Add", "Mul", "Concat") if part == "output" else ("Conv", "Gemm")
    layers = [node.name for node in model.graph.node if node.op_type in kinds]

    def first(layer):
        result = workbench.compare(spoiled(healthy, layer, part, factor), "cpu", feed, golden=model, layers=[])
        return result.quantization.sort_values("local_sqnr_db").name.iloc[0]

    assert [first(layer) for layer in layers] == layers


def head(anchors, classes, channels_last=False, pixels=640.0, after=None):
    net = build.Net()
    x = net.Relu("relu", net.conv("stem", net.input("x", net.normal(1, 3, anchors, 1)), 3, 8))
    parts = [
        net.Sigmoid(name, net.Reshape(f"{name}_rows", net.conv(f"{name}_conv", x, 8, count), [1, count, anchors]))
        for name, count in (("places", 4), ("scores", classes))
    ]
    parts[0] = net.Mul("boxes", parts[0], pixels)
    if channels_last:
        parts = [net.Transpose(f"{name}_last", name, perm=[0, 2, 1]) for name in parts]
    x = net.Concat("head", *parts, axis=2 if channels_last else 1)
    return net.done(net.Reshape("rows", x, after) if after else x)


SHAPES = [(400, 80), (400, 1), (9, 20), (3, 1), (1, 3), (8, 4)]


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize(("anchors", "classes"), SHAPES)
def test_scores_that_share_the_scale_of_boxes_are_called_out(anchors, classes, channels_last):
    model, feed = head(anchors, classes, channels_last)
    result = workbench.compare(model, "vsi-sim", feed)
    assert result.ok and f"in Concat 'head', {classes} of {classes + 4} channels" in str(result)
    assert result.quantization.set_index("name").sqnr_db["head"] > 30


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
@pytest.mark.parametrize("after", [None, [64, 5], [-1]])
def test_a_head_that_was_quantized_elsewhere_is_called_out_whatever_follows_it(form, after):
    model, feed = head(64, 1, channels_last=True, after=after)
    result = workbench.compare(build.quantized((model, feed), form)[0], "cpu", feed, golden=model)
    assert "1 of 5 channels" in str(result)


@pytest.mark.parametrize("device", ["vsi-sim", "dpu-sim"])
@pytest.mark.parametrize(("anchors", "classes"), SHAPES)
def test_a_head_whose_boxes_are_fractions_is_not_called_out(anchors, classes, device):
    model, feed = head(anchors, classes, pixels=1.0)
    assert "Collapsed" not in str(workbench.compare(model, device, feed))


@pytest.mark.parametrize(("anchors", "classes"), SHAPES)
def test_on_a_dpu_the_scores_are_lost_before_the_concat_whose_scale_they_must_take(anchors, classes):
    model, feed = head(anchors, classes)
    assert "Collapsed channels: in HardSigmoid 'scores'" in str(workbench.compare(model, "dpu-sim", feed))
