"""Golden values where ONNX Runtime lacks an opset, a type or an attribute, or departs from ONNX."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper, parser

import workbench
from tests import build, fakes
from workbench._golden import backends

NEWEST = onnx.defs.onnx_opset_version()


def parsed(graph, opset=22, functions=""):
    return parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "own": 1]> g {graph} {functions}')


def assert_golden(model, right, feed):
    """Each output is checked and is right, and the first is wrong if its values are reversed."""
    result = workbench.compare(model, right, feed)
    assert not result.findings and set(result.layers.status) == {"ok"}, result
    name = next(iter(right))
    assert not workbench.compare(model, {**right, name: np.flip(right[name])}, feed).ok


def test_a_model_of_the_newest_opset_runs_on_onnx_runtime_where_its_operators_mean_the_same(monkeypatch):
    net = build.Net()
    x = net.MaxPool("pool", net.conv("conv", net.input("x", net.normal(1, 3, 8, 8)), 3, 4), kernel_shape=[2, 2])
    model, feed = net.done(net.RoiAlign("roi", x, np.float32([[0, 0, 4, 5]]), [0], output_height=2, output_width=2))
    log = dict(workbench.record(model, fakes.plain, feed))
    model.opset_import[0].version = NEWEST
    monkeypatch.setattr(backends, "evaluate", None)
    assert_golden(model, log, feed)


def test_an_operator_of_onnx_runtime_runs_in_a_model_of_the_newest_opset():
    model = parsed("(float[2] x) => (float[2] y) { y = com.microsoft.QuickGelu<alpha=0.0>(x) }", NEWEST)
    model.opset_import.add(domain="com.microsoft", version=1)
    assert_golden(model, {"y": np.float32([1, 3])}, {"x": np.float32([2, 6])})


def test_a_function_of_the_newest_opset_has_a_golden_value():
    function = f'<domain: "own", opset_import: ["": {NEWEST}]> Twice (a) => (b) {{ b = Add(a, a) }}'
    model = parsed("(float[3] x) => (float[3] y) { y = own.Twice(x) }", NEWEST, function)
    assert_golden(model, {"y": np.float32([2, 4, 6])}, {"x": np.float32([1, 2, 3])})


@pytest.mark.parametrize("condition", ["", "go"])
def test_a_loop_around_a_missing_kernel_stacks_its_rows(condition):
    model = parsed(f"""(int16[2, 2] x) => (int16[3, 2, 2] rows, int16[2, 2] y) <int64 n = {{3}}, bool go = {{1}}> {{
        y, rows = Loop(n, {condition}, x) <body = b (int64 i, bool c, int16[2, 2] old)
            => (bool d, int16[2, 2] new, int16[2, 2] row) {{
            d = Identity(c) twice = Add(old, old) new = Max(twice, x) row = Identity(new)
        }}>
    }}""")
    x = np.int16([[1, -2], [3, -4]])
    rows = np.stack([np.maximum(factor * x, x) for factor in (2, 4, 8)])
    assert_golden(model, {"rows": rows, "y": rows[-1]}, {"x": x})


def test_float64_windows_are_in_their_places():
    pool = "AveragePool<kernel_shape=[4], strides=[4], ceil_mode=1>"
    model = parsed(f"(double[1, 1, 6] x) => (double[1, 1, 2] y) {{ y = {pool}(x) }}")
    assert_golden(model, {"y": np.float64([[[1.5, 4.5]]])}, {"x": np.arange(6.0).reshape(1, 1, 6)})


def test_a_bit_cast_gets_the_bits_of_float16():
    model, x = parsed("(float16[3] x) => (uint16[3] y) { y = BitCast<to=4>(x) }", 26), np.float16([1, -2, 0.1])
    assert_golden(model, {"y": x.view(np.uint16)}, {"x": x})


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize(("op", "gates", "states"), [("RNN", 1, 1), ("GRU", 3, 1), ("LSTM", 4, 2)])
def test_a_recurrent_layer_may_have_the_batch_first(op, gates, states, strict):
    def built(layout, order):
        net, names = build.Net(), ["y", "h", "c"][: states + 1]
        x = net.input("x", net.normal(5, 3, 4).transpose(order))
        weights = net.normal(2, gates * 6, 4), net.normal(2, gates * 6, 6), "", np.int32([5, 2, 4])
        start = [net.normal(2, 3, 6).transpose(order) for _ in range(states)]
        getattr(net, op)(names, x, *weights, *start, hidden_size=6, direction="bidirectional", clip=0.8, layout=layout)
        return net.done(*names)

    right = {name: np.moveaxis(y, -2, 0) for name, y in fakes.plain(*built(0, (0, 1, 2))).items()}
    model, feed = built(1, (1, 0, 2))
    assert set(workbench.assert_matches(model, right, feed, strict=strict).layers.status) == {"ok"}


@pytest.mark.parametrize(
    ("node", "right"),
    [
        ('MaxPool<auto_pad="SAME_UPPER", {}>(x)', [3, 4, 5, 3, 4]),
        ('MaxPool<auto_pad="SAME_LOWER", {}>(x)', [2, 3, 4, 5, 3]),
        ('AveragePool<auto_pad="SAME_UPPER", {}>(x)', [3, 2.5, 3.5, 3, 4]),
        ('LpPool<auto_pad="SAME_UPPER", p=1, {}>(x)', [3, 5, 7, 3, 4]),
        ('Conv<auto_pad="SAME_LOWER", {}>(x, w)', [2, 3, 5, 7, 3]),
    ],
)
def test_same_padding_counts_the_dilations(node, right):
    node = node.format("kernel_shape=[2], dilations=[3]")
    model = parsed(f"(float[1, 1, 5] x) => (float[1, 1, 5] y) <float[1, 1, 2] w = {{1, 1}}> {{ y = {node} }}")
    assert_golden(model, {"y": np.float32([[right]])}, {"x": np.float32([[[1, 2, 3, 4, 5]]])})


def test_onnx_runtime_is_reported_for_as_long_as_it_leaves_the_dilations_out():
    pool = 'AveragePool<auto_pad="SAME_UPPER", kernel_shape=[2], dilations=[2]>'
    model, feed = (
        parsed(f"(float[1, 1, 5] x) => (float[1, 1, N] y) {{ y = {pool}(x) }}"),
        {"x": np.ones((1, 1, 5), "f")},
    )
    found = [(finding.severity, finding.cause) for finding in workbench.compare(model, "cpu", feed).findings]
    assert found == ([] if fakes.plain(model, feed)["y"].size == 5 else [("fault", "shape")])


@pytest.mark.parametrize(
    ("attributes", "last", "is_right"),
    [
        ("count_include_pad=1", 3.5, True),  # as in PyTorch
        ("count_include_pad=1", 7 / 4, True),  # as in ONNX's tests
        ("count_include_pad=1", 7 / 3, False),
        ("count_include_pad=0", 7 / 4, False),
        ("count_include_pad=1, pads=[0, 1]", 7 / 3, True),
        ("count_include_pad=1, pads=[0, 1]", 7 / 4, False),
    ],
)
def test_an_overhanging_window_has_two_right_divisors_only_where_onnx_gives_a_second(attributes, last, is_right):
    pool = f"AveragePool<kernel_shape=[4], strides=[4], ceil_mode=1, {attributes}>"
    model, x = (
        parsed(f"(float[1, 1, 6] x) => (float[1, 1, 2] y) {{ y = {pool}(x) }}"),
        np.float32([[[1, 1, 1, 1, 3, 4]]]),
    )
    assert workbench.compare(model, {"y": np.float32([[[1, last]]])}, x).ok == is_right


@pytest.mark.parametrize(
    ("x", "y", "is_right"),
    [
        ([0.5, 2.5, -2.7, 6], [0, 2, -3, 6], True),
        ([0.5, 2.5, -2.7, 6], [1, 3, -3, 6], False),
        ([9, -9, 1, 2], [-7, 7, 1, 2], True),
        ([9, -9, 1, 2], [-7, 7, 1, 3], False),
    ],
)
def test_a_cast_to_four_bits_rounds_ties_to_even_and_may_wrap(x, y, is_right):
    model = parsed("(float[4] x) => (int4[4] y) { y = Cast<to=22>(x) }")
    assert workbench.compare(model, {"y": np.int8(y).astype(ml_dtypes.int4)}, np.float32(x)).ok == is_right


@pytest.mark.parametrize("opset", [21, NEWEST])
@pytest.mark.parametrize(
    "node",
    [
        "Max(x, three)",  # it has no kernel for the type, and the shapes do not fit
        "Add(x, index)",
        "Gather(x, index)",
        'DepthToSpace<blocksize=1, mode="neither">(picture)',
        "MaxPool<kernel_shape=[1, 1, 1]>(picture)",
        "ReduceMax(picture, index)",
    ],
)
def test_an_invalid_node_is_an_error_though_numpy_might_compute_it(node, opset):
    constants = "int16[3] three = {1, 2, 3}, int64[1] index = {7}"
    model = parsed(f"(int16[2] x, float[1, 1, 2, 2] picture) => (y) <{constants}> {{ y = {node} }}", opset)
    feed = {"x": np.int16([1, 2]), "picture": np.ones((1, 1, 2, 2), np.float32)}
    with pytest.raises(workbench.WorkbenchError, match="cannot compute node"):
        workbench.compare(model, {"y": feed["x"]}, feed)


@pytest.mark.parametrize("device", ["cpu", {"y": np.array(False)}])
@pytest.mark.parametrize("feed", [{}, {"x": None}, {"x": numpy_helper.from_optional(None)}])
def test_an_optional_input_may_be_empty(feed, device):
    model = parsed("(optional(float[2]) x) => (bool y) { y = OptionalHasElement(x) }", 18)
    assert set(workbench.assert_matches(model, device, feed).layers.status) == {"ok"}
    assert not workbench.compare(model, {"y": np.array(True)}, feed).ok


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        ("ReduceSum <keepdims = 0> (x)", 2**60 - 2),
        ("ReduceL1 <keepdims = 0> (x)", 2**60 + 4),
        ("ReduceProd <keepdims = 0> (x)", -3 * (2**60 + 1)),
        ('Einsum <equation = "i->"> (x)', 2**60 - 2),
    ],
)
def test_reductions_of_int64_are_exact_beyond_53_bits(node, expected):
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": 18]> g (int64[2] x) => (int64 y) {{ y = {node} }}'
    )
    feed = {"x": np.array([2**60 + 1, -3])}
    assert workbench.compare(model, {"y": np.array(expected)}, feed).ok
    assert not workbench.compare(model, {"y": np.array(int(float(expected)))}, feed).ok
