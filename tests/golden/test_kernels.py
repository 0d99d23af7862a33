"""Golden values, seen through logs that NumPy computed."""

import numpy as np
import pytest
from onnx import TensorProto, helper, parser

import workbench
from tests import build, fakes


def extremes(dtype, *shape):
    """Values whose pair sums of products overflow 16 bits."""
    info = np.iinfo(dtype)
    return np.random.default_rng(shape).choice([info.min, info.max, info.max - 1], shape).astype(dtype)


def with_contrib_output(net, kind):
    model, feed = net.done()
    model.graph.output.append(helper.make_tensor_value_info("y", kind, None))
    return model, feed


@pytest.mark.parametrize("left", [np.uint8, np.int8])
def test_integer_matrix_products_are_exact(left):
    net, a, b = build.Net(), extremes(left, 8, 64), extremes(np.int8, 64, 16)
    model, feed = net.done(net.MatMulInteger("y", net.input("x", a), b, left(3)))
    workbench.assert_matches(model, {"y": (a.astype(np.int32) - 3) @ b.astype(np.int32)}, feed, strict=True)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_quantized_convolutions_do_not_saturate(dtype):
    net, x, weights = build.Net(), extremes(dtype, 1, 64, 4, 4), extremes(np.int8, 8, 64, 1, 1)
    net.QLinearConv("y", net.input("x", x), 1.0, dtype(0), weights, 1.0, np.int8(0), 8192.0, dtype(60))
    model, feed = net.done("y")
    sums = np.einsum("nchw,fc->nfhw", x.astype(int), weights[:, :, 0, 0].astype(int))
    right = (np.rint(sums / 8192) + 60).clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)
    workbench.assert_matches(model, {"y": right}, feed, strict=True)


@pytest.mark.parametrize("scales", [np.float32(1), np.ones(16, np.float32)], ids=["per tensor", "per channel"])
@pytest.mark.parametrize("op", ["MatMulIntegerToFloat", "DynamicQuantizeMatMul"])
def test_fused_integer_products_do_not_saturate(op, scales):
    net, a, b = build.Net(), extremes(np.uint8, 8, 64), extremes(np.int8, 64, 16)
    if op == "MatMulIntegerToFloat":
        net.MatMulIntegerToFloat("y", net.input("x", a), b, 1.0, scales, domain="com.microsoft")
    else:
        net.DynamicQuantizeMatMul("y", net.input("x", a.astype(np.float32)), b, scales, domain="com.microsoft")
    model, feed = with_contrib_output(net, TensorProto.FLOAT)
    assert not workbench.compare(model, {"y": a.astype(np.float32) @ b}, feed).findings


def test_float16_products_are_summed_in_float32():
    net = build.Net(dtype=np.float16)
    model, feed = net.done(net.MatMul("y", net.input("x", np.ones((1, 4096), np.float16)), np.ones((4096, 2), "f2")))
    workbench.assert_matches(model, {"y": np.full((1, 2), 4096, np.float16)}, feed, strict=True)


@pytest.mark.parametrize("opset", [11, 13, 21])
def test_resize_to_given_sizes_has_a_golden_value(opset):
    net = build.Net(opset=opset)
    unused = np.float32([]) if opset == 11 else ""
    x = net.Resize("twice", net.input("x", net.normal(1, 2, 3, 3)), unused, unused, [1, 2, 6, 6])
    model, feed = net.done(net.Resize("again", x, unused, unused, [1, 2, 7, 9], mode="linear"))
    workbench.assert_matches(model, fakes.plain, feed, strict=True)


def test_a_known_node_that_fails_is_named():
    net = build.Net()
    net.BiasGelu("y", net.input("x", net.normal(4)), net.normal(3), domain="com.microsoft")
    model, feed = with_contrib_output(net, TensorProto.FLOAT)
    with pytest.raises(workbench.WorkbenchError, match=r"'y' \(BiasGelu\)"):
        workbench.compare(model, {"y": feed["x"]}, feed)


CONTAINERS = {
    "an empty sequence of integers": (
        17,
        "(int64[2] x) => (int64[2] y) "
        "{ e = SequenceEmpty<dtype=7>() s = SequenceInsert(e, x) y = ConcatFromSequence<axis=0>(s) }",
    ),
    "a list of integers that a loop fills": (
        17,
        "(int64[2] x) => (int64[6] y) <int64 n = {3}, bool go = {1}> { e = SequenceEmpty<dtype=7>() "
        "s = Loop(n, go, e) <body = b (int64 i, bool c, seq(int64[]) old) => (bool d, seq(int64[]) new) "
        "{ d = Identity(c) new = SequenceInsert(old, x) }> y = ConcatFromSequence<axis=0>(s) }",
    ),
    "a filled optional": (
        16,
        "(float[2] x) => (float[2] y, bool h) { o = Optional(x) h = OptionalHasElement(o) y = OptionalGetElement(o) }",
    ),
    "an empty optional": (
        18,
        "(float[2] x) => (float[2] y, bool h) { o = Optional<type=float[2]>() h = OptionalHasElement(o) y = Relu(x) }",
    ),
}


@pytest.mark.parametrize(("opset", "graph"), CONTAINERS.values(), ids=CONTAINERS)
def test_sequences_and_optionals_keep_the_types_that_their_values_do_not_tell(opset, graph):
    model = parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}]> g {graph}')
    assert set(workbench.assert_matches(model, fakes.plain, strict=True).layers.status) == {"ok"}


def test_an_opset_that_the_cpu_does_not_know_is_named_as_the_cause():
    model = parser.parse_model('<ir_version: 9, opset_import: ["": 99]> g (float[2] x) => (float[2] y) { y = Abs(x) }')
    with pytest.raises(workbench.WorkbenchError, match=r"The model has opset 99, and ONNX Runtime \S+ runs up to \d+"):
        workbench.compare(model, "cpu")


def test_a_scan_gets_its_shapes_from_the_outer_axes_that_it_reads():
    model = parser.parse_model("""<ir_version: 9, opset_import: ["": 18]>
        g (float[3, 1] start, float[5, 3] x) => (float[3, 1] y) <int64[1] axes = {-1}> {
            y = Scan(start, x) <num_scan_inputs = 1, body = b (old, row) => (new) {
                column = Unsqueeze(row, axes) new = Add(old, column)
            }>
        }""")
    workbench.assert_matches(model, fakes.plain, strict=True)
