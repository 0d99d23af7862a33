from dataclasses import replace

import numpy as np
import onnx
import pytest

from workbench._devices.simulators.vsi_support import OPS, Operand, refusal


def tensor(*shape, dtype="float32"):
    return Operand(np.dtype(dtype), shape)


def constant(values, dtype="int64"):
    value = np.asarray(values, dtype)
    return Operand(value.dtype, value.shape, value)


def quantized(operand, channels=()):
    return replace(operand, scale=np.ones(channels, np.float32), zero_point=np.zeros(channels, operand.dtype))


X, BYTES = tensor(1, 4, 20, 20), tensor(1, 4, 20, 20, dtype="uint8")
ONE, ZERO, INTS, SETTING = constant(1, "float32"), constant(0, "uint8"), constant([1]), tensor(1, dtype="int64")
SCALES, FLOATS = constant([1, 1, 2, 2], "float32"), tensor(4)
TALL = constant(np.ones((4, 4, 16, 1)), "uint8")
MATRICES = [tensor(2, 3), tensor(3, 5)]


def qlinear(x=BYTES, weights=BYTES, scale=ONE, zero=ZERO):
    return [x, ONE, ZERO, weights, scale, zero, ONE, ZERO]


def kernel(dtype):
    return constant(np.ones((4, 4, 15, 16)), dtype)


def ask(op, inputs, settings):
    attributes = dict(settings)
    outputs = attributes.pop("outputs", inputs[:1])
    names = [f"x{index}" if operand else "" for index, operand in enumerate(inputs)]
    return refusal(onnx.helper.make_node(op, names, ["y"], **attributes), inputs, outputs)


def test_the_table_has_the_providers_55_operators():
    assert len(OPS) == 55
    assert {op for op in OPS if not onnx.defs.has(op)} == {"QLinearAdd", "QLinearConcat", "QLinearMul"}


@pytest.mark.parametrize("op", ["LayerNormalization", "QGemm", "QLinearSoftmax", "QLinearGlobalAveragePool", "Elu"])
def test_an_operator_outside_the_table_is_refused_by_name(op):
    assert ask(op, [X], {}) == f"VSINPU has no {op}."


@pytest.mark.parametrize(
    ("op", "inputs", "settings"),
    [
        ("Add", [X, X], {}),
        ("BatchNormalization", [X, SCALES, FLOATS, FLOATS, FLOATS], {"training_mode": 0}),
        ("Clip", [X], {"min": 0.0}),
        ("Clip", [X, ONE, tensor()], {}),
        ("Conv", [quantized(BYTES), quantized(TALL, 4)], {}),
        ("Conv", [tensor(1, 4, 9), tensor(4, 4, 3)], {}),
        ("DequantizeLinear", [BYTES, constant([1], "float32")], {}),
        ("Dropout", [X], {"ratio": 0.5}),
        ("Gather", [X, INTS], {}),
        ("Gather", [X, tensor(3, dtype="int32")], {}),
        ("Gemm", MATRICES, {}),
        ("Gemm", [*MATRICES, tensor(1, 5)], {}),
        ("Gemm", [tensor(2, 3), tensor(5, 3), tensor(5)], {"transB": 1}),
        ("MatMul", [tensor(3), tensor(3, 5)], {}),
        ("MaxPool", [quantized(BYTES)], {"kernel_shape": [2, 2]}),
        ("Pad", [X, constant([0, 1] * 4), None, INTS], {"mode": "reflect"}),
        ("Pow", [X, tensor(dtype="float16")], {}),
        ("QLinearAdd", qlinear(), {}),
        ("QLinearConcat", [ONE, ZERO, BYTES, ONE, ZERO, BYTES, ONE, ZERO], {}),
        ("QLinearConv", [*qlinear(weights=kernel("uint8")), tensor(4, dtype="int32")], {}),
        ("QLinearConv", qlinear(BYTES, kernel("int8"), SCALES, constant([0] * 4, "int8")), {}),
        ("QLinearConv", qlinear(BYTES, kernel("int8"), ONE, constant(3, "int8")), {}),
        ("QLinearConv", qlinear(BYTES, kernel("uint8"), SCALES, constant([3] * 4, "uint8")), {}),
        ("QLinearMatMul", qlinear(), {}),
        ("QuantizeLinear", [X, ONE, ZERO], {"outputs": [BYTES]}),
        ("ReduceMean", [X], {"axes": [2, 3]}),
        ("Reshape", [X, constant([0, -1])], {}),
        ("Resize", [X, SCALES], {}),
        ("Resize", [X, None, SCALES], {"coordinate_transformation_mode": "asymmetric", "antialias": 1}),
        ("Resize", [X, None, constant([], "float32"), constant([1, 4, 9, 9])], {}),
        ("Slice", [X, INTS, INTS, INTS, INTS], {}),
        ("Split", [X, constant([2, 2])], {"outputs": [tensor(1, 2), tensor(1, 2)]}),
        ("Squeeze", [X], {}),
        ("Tile", [X, INTS], {}),
        ("Unsqueeze", [X, INTS], {}),
    ],
)
def test_a_node_within_the_limits_is_taken(op, inputs, settings):
    assert ask(op, inputs, settings) is None


@pytest.mark.parametrize(
    ("op", "inputs", "settings", "reason"),
    [
        ("Add", [SETTING, SETTING], {}, "int64 tensors"),
        ("Add", [quantized(tensor(2, dtype="uint16"))] * 2, {}, "uint16 tensors"),
        ("Relu", [tensor(-1, 4)], {}, "dynamic shape"),
        ("Relu", [tensor(0)], {}, "empty input"),
        ("Relu", [replace(BYTES, constant_scale=False)], {}, "zero points are not constant"),
        ("AveragePool", [tensor(1, 1, 2, 2, 2)], {}, "three spatial axes"),
        ("BatchNormalization", [X, SCALES], {"training_mode": 1}, "training mode"),
        ("BatchNormalization", [X, SCALES], {"spatial": 1}, "`spatial`"),
        ("BatchNormalization", [quantized(BYTES), quantized(constant([1] * 4, "int8"))], {}, "scale is quantized"),
        ("Cast", [X], {"outputs": [SETTING]}, "int64 tensors"),
        ("Clip", [X, None, ONE], {}, "minimum"),
        ("Clip", [X, tensor()], {}, "minimum"),
        ("Conv", [tensor(1, 1, 2, 2, 2)] * 2, {}, "three spatial axes"),
        ("DequantizeLinear", [BYTES, SCALES], {}, "per-channel"),
        ("DequantizeLinear", [BYTES, tensor()], {}, "not constant"),
        ("Dropout", [X, ONE], {}, "ratio"),
        ("Dropout", [X], {"seed": 1}, "`seed`"),
        ("Gather", [X, SETTING], {}, "int64 indices"),
        ("Gather", [SETTING, INTS], {}, "int64 tensors"),
        ("Gemm", [*MATRICES, tensor()], {}, "bias"),
        ("Gemm", [*MATRICES, tensor(2, 5)], {}, "bias"),
        ("Gemm", [*MATRICES, tensor(5, dtype="float16")], {}, "float16 bias"),
        ("MatMul", [FLOATS, FLOATS], {}, "two vectors"),
        ("MaxPool", [X], {"dilations": [1, 1]}, "`dilations`"),
        ("MaxPool", [X], {"outputs": [X, SETTING]}, "int64 tensors"),
        ("Pad", [X], {"pads": [0] * 8}, "before opset 11"),
        ("Pad", [X, SETTING], {}, "constant pads"),
        ("Pad", [X, constant([-1] * 8)], {}, "negative pads"),
        ("Pad", [X, INTS], {"mode": "wrap"}, "wrap"),
        ("Pad", [X, INTS, tensor()], {}, "fill value"),
        ("Pad", [tensor(2, dtype="bool"), INTS], {}, "bool tensors"),
        ("Pow", [X, tensor(dtype="int32")], {}, "mixes"),
        ("QLinearAdd", qlinear(zero=None), {}, "not constant"),
        ("QLinearConcat", [ONE, ZERO, BYTES, tensor(), ZERO], {}, "not constant"),
        ("QLinearConv", qlinear(), {}, "constant weights"),
        ("QLinearConv", qlinear(tensor(1, 4, 9, dtype="uint8"), TALL), {}, "not 2-D"),
        ("QLinearConv", qlinear(weights=TALL), {}, "more than 15 high"),
        ("QLinearConv", qlinear(BYTES, kernel("int8"), SCALES, constant([0, 0, 0, 1], "int8")), {}, "are not 0"),
        ("QLinearMatMul", qlinear(scale=SCALES), {}, "per-channel"),
        ("QuantizeLinear", [X, SCALES], {"block_size": 2}, "blocked"),
        ("ReduceMean", [X, INTS], {}, "opset 18"),
        ("ReduceMean", [tensor(2, dtype="int32")], {}, "int32 tensors"),
        ("Reshape", [X, SETTING], {}, "constant shape"),
        ("Reshape", [X, constant([0])], {"allowzero": 1}, "length of 0"),
        ("Resize", [X, None, None, constant([1, 4, 9, 9])], {}, "constant scales"),
        ("Resize", [X, None, SCALES], {"mode": "cubic"}, "cubic"),
        ("Resize", [X, None, SCALES], {"axes": [2, 3]}, "`axes`"),
        ("Resize", [X, None, SCALES], {"keep_aspect_ratio_policy": "not_larger"}, "aspect ratio"),
        ("Resize", [tensor(1, 1, 2, 2, 2), SCALES], {}, "four axes"),
        ("Slice", [X], {"starts": [0], "ends": [1]}, "before opset 10"),
        ("Slice", [X, INTS, SETTING], {}, "constant ends"),
        ("Slice", [X, INTS, INTS], {"outputs": [tensor(1, 0)]}, "empty output"),
        ("Split", [X, constant([1, 3])], {"outputs": [tensor(1, 1), tensor(1, 3)]}, "uneven"),
        ("Tile", [X, SETTING], {}, "constant repeats"),
        ("Unsqueeze", [X, SETTING], {}, "constant axes"),
    ],
)
def test_a_node_beyond_a_limit_is_refused_with_the_reason(op, inputs, settings, reason):
    sentence = ask(op, inputs, settings)
    assert sentence.startswith(f"VSINPU takes no {op} ")
    assert reason in sentence
