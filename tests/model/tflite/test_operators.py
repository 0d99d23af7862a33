"""The twin of each operator equals LiteRT's own kernels, in each number format that they have."""

from itertools import permutations

import numpy as np
import onnxruntime
import pytest

import workbench
from tests import tflite
from tests.tflite import RELU, RELU6, SAME, TANH, VALID, Net, converted, needs_litert, windows
from workbench._model.load import load_graph
from workbench._model.tflite.operators import TRANSLATIONS

pytestmark = needs_litert
F, I, B = np.float32, np.int32, np.bool_  # noqa: E741
FLOAT, BYTES = ["float32"], ["float32", "int8", "uint8"]
SIGNED, ALL = ["float32", "int8", "int16"], ["float32", "int8", "uint8", "int16"]
WEIGHTED, HYBRID = [*ALL, "float16", "dynamic"], ["float32", "dynamic"]
CASES = {}


def case(name, schemes, build, shape=(2, 7, 6, 8)):
    CASES[name] = schemes, build, shape


def plain(code, schemes, *others, label="", shape=(2, 7, 6, 8), **fields):
    """A case of one operator. Among its other inputs, a tuple stands for a random input of that shape."""

    def build(net, x):
        given = [net.input(net.random(*y), f"y{at}") if isinstance(y, tuple) else y for at, y in enumerate(others)]
        return net.op(code, x, *given, **fields)

    case(f"{code} {label}".strip(), schemes, build, shape)


for code in ["CEIL", "COS", "FLOOR", "NEG", "ROUND", "SIGN", "SIN", "SQUARE", "RELU_0_TO_1", "RELU_N1_TO_1", "ELU"]:
    plain(code, FLOAT)
for code in ["ABS", "EXP", "LOGISTIC", "TANH", "RELU", "RELU6"]:
    plain(code, SIGNED)
for code in ["LOG", "SQRT", "RSQRT"]:
    case(code, FLOAT, lambda net, x, code=code: net.op(code, net.op("EXP", x)))
plain("HARD_SWISH", BYTES)
plain("ZEROS_LIKE", FLOAT)
plain("GELU", BYTES, options="Gelu")
plain("GELU", FLOAT, label="tanh", options="Gelu", approximate=True)
plain("LEAKY_RELU", ALL, options="LeakyRelu", alpha=0.3)
plain("PRELU", BYTES, np.linspace(-0.5, 1, 8, dtype=F).reshape(1, 1, 8))
for code in ["ADD", "SUB", "MUL"]:
    plain(code, ALL, (6, 1), options=code.title(), fusedActivationFunction=RELU6 if code != "SUB" else 0)
plain("DIV", FLOAT, (8,), options="Div", fusedActivationFunction=RELU)
for code in ["MAXIMUM", "MINIMUM"]:
    plain(code, ALL, (2, 7, 6, 8))
plain("SQUARED_DIFFERENCE", ["float32", "int8"], (8,))
plain("POW", FLOAT, 2.0)
plain("ADD_N", FLOAT, (2, 7, 6, 8), (2, 7, 6, 8))
for code in ["FLOOR_DIV", "FLOOR_MOD"]:
    plain(code, FLOAT, [0.7, -0.3] * 4)
    case(
        f"{code} int32",
        FLOAT,
        lambda net, x, code=code: net.op(code, net.input(np.arange(-8, 8, dtype=I), "n"), [3, -3] * 8, dtypes=[I]),
    )
for code in ["EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"]:
    plain(code, BYTES, (8,), dtypes=[B])


def mask(net, x, level=0.0):
    return net.op("GREATER", x, level, dtypes=[B])


for code in ["LOGICAL_AND", "LOGICAL_OR"]:
    case(code, FLOAT, lambda net, x, code=code: net.op(code, mask(net, x), mask(net, x, 1.0), dtypes=[B]))
for code in ["REDUCE_ANY", "REDUCE_ALL"]:
    case(code, FLOAT, lambda net, x, c=code: net.op(c, mask(net, x, 0.5), [0], dtypes=[B], options="Reducer"))
case("LOGICAL_NOT", FLOAT, lambda net, x: net.op("LOGICAL_NOT", mask(net, x), dtypes=[B]))
case("BITWISE_XOR", FLOAT, lambda net, x: net.op("BITWISE_XOR", net.input(np.arange(9, dtype=I), "n"), 5, dtypes=[I]))
case("SELECT", FLOAT, lambda net, x: net.op("SELECT", np.array([True, False]), x, net.op("NEG", x)))
case("SELECT_V2", BYTES, lambda net, x: net.op("SELECT_V2", np.arange(8) % 3 > 0, x, net.random(6, 1)))
case("WHERE", FLOAT, lambda net, x: net.op("WHERE", mask(net, x), dtypes=[np.int64]))
case("CAST", FLOAT, lambda net, x: net.op("CAST", net.op("CAST", x, dtypes=[I])))

case("CONV_2D", WEIGHTED, lambda net, x: net.conv(x, 12, activation=RELU6))
case("CONV_2D strided", WEIGHTED, lambda net, x: net.conv(x, 12, size=4, stride=3))
case("CONV_2D valid", BYTES, lambda net, x: net.conv(x, 12, stride=2, padding=VALID, activation=RELU))
case("CONV_2D dilated", BYTES, lambda net, x: net.conv(x, 12, dilation=2))
case("CONV_2D grouped", SIGNED, lambda net, x: net.conv(x, 12, groups=2))
case("DEPTHWISE_CONV_2D", WEIGHTED, lambda net, x: net.depthwise(x, stride=2, activation=RELU))
case("DEPTHWISE_CONV_2D doubled", BYTES, lambda net, x: net.depthwise(x, multiplier=2))
case("FULLY_CONNECTED", WEIGHTED, lambda net, x: net.dense(x, 20, fusedActivationFunction=RELU), (6, 48))
case("FULLY_CONNECTED flattening", BYTES, lambda net, x: net.dense(x, 20))
case("FULLY_CONNECTED keeping axes", SIGNED, lambda net, x: net.dense(x, 20, keepNumDims=True))
case(
    "CONV_3D",
    FLOAT,
    lambda net, x: net.op("CONV_3D", x, net.random(2, 3, 3, 4, 5), options="Conv3D", strideD=1, **windows(2, SAME)),
    (1, 4, 5, 6, 4),
)
for size, stride, padding, output in [(3, 2, SAME, 14), (4, 2, SAME, 14), (3, 2, VALID, 15), (2, 3, VALID, 21)]:
    case(
        f"TRANSPOSE_CONV {size} {stride} {padding}",
        ALL,
        lambda net, x, k=size, n=output, fields=windows(stride, padding): net.op(  # noqa: B008
            "TRANSPOSE_CONV", [2, n, n, 5], net.random(5, k, k, 8), x, net.random(5), options="TransposeConv", **fields
        ),
        (2, 7, 7, 8),
    )
plain("BATCH_MATMUL", SIGNED, (7, 8, 5), options="BatchMatMul")
plain("BATCH_MATMUL", FLOAT, (2, 7, 5, 6), label="transposed", options="BatchMatMul", adjX=True, adjY=True)
case(
    "BATCH_MATMUL weights",
    HYBRID,
    lambda n, x: n.op("BATCH_MATMUL", x, n.random(8, 9), options="BatchMatMul"),
    (1, 7, 8),
)
for code in ["AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"]:
    case(code, FLOAT if "L2" in code else ALL, lambda net, x, code=code: net.pool(code, x))
    case(f"{code} padded", FLOAT if "L2" in code else BYTES, lambda net, x, code=code: net.pool(code, x, 3, 2, SAME))
for code, table in [("RESIZE_BILINEAR", "ResizeBilinear"), ("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor")]:
    for how in [{}, {"alignCorners": True}, {"halfPixelCenters": True}]:
        for size in [14, 12], [5, 11]:
            plain(code, BYTES, size, label=f"{size} {list(how)}", options=table, **how)
plain(
    "LOCAL_RESPONSE_NORMALIZATION", FLOAT, options="LocalResponseNormalization", radius=2, bias=1, alpha=0.3, beta=0.6
)
plain("DEPTH_TO_SPACE", BYTES, options="DepthToSpace", blockSize=2)
plain("SPACE_TO_DEPTH", BYTES, shape=(2, 4, 6, 3), options="SpaceToDepth", blockSize=2)

for code in ["MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"]:
    plain(code, SIGNED, [1, 2], options="Reducer", keepDims=True)
plain("MEAN", BYTES, [-1, 3], label="twice", options="Reducer")
plain("REDUCE_PROD", FLOAT, 1, options="Reducer")
plain("ARG_MAX", BYTES, 3, dtypes=[np.int64], options="ArgMax", outputType=4)
plain("ARG_MIN", BYTES, [-2], dtypes=[I], options="ArgMin", outputType=2)
plain("SOFTMAX", ALL, options="Softmax", beta=1.0)
plain("SOFTMAX", BYTES, label="beta", options="Softmax", beta=0.5)
plain("LOG_SOFTMAX", BYTES)
plain("L2_NORMALIZATION", BYTES, options="L2Norm")
plain("CUMSUM", FLOAT, 1, options="Cumsum", exclusive=True, reverse=True)
plain("TOPK_V2", BYTES, 3, dtypes=[F, I])
for code in ["COMPLEX_ABS", "REAL", "IMAG"]:
    case(code, FLOAT, lambda net, x, code=code: net.op(code, net.op("RFFT2D", x, [4, 16], dtypes=[np.complex64])))

plain("RESHAPE", ALL, [4, -1, 2])
plain("RESHAPE", FLOAT, label="by option", options="Reshape", newShape=[-1, 3])
plain("SQUEEZE", BYTES, shape=(1, 5, 1, 9), options="Squeeze", squeezeDims=[-2])
plain("SQUEEZE", FLOAT, label="all", shape=(1, 5, 1, 9), options="Squeeze")
plain("EXPAND_DIMS", BYTES, -2)
plain("TRANSPOSE", ALL, [3, 1, 0, 2])
plain("CONCATENATION", ALL, (2, 7, 3, 8), options="Concatenation", axis=-2)
plain("PACK", ALL, (2, 7, 6, 8), options="Pack", valuesCount=2, axis=-1)
plain("UNPACK", BYTES, dtypes=[F, F], options="Unpack", num=2, axis=0)
case("SPLIT", ALL, lambda net, x: net.op("SPLIT", -2, x, dtypes=[F] * 3, options="Split", numSplits=3))
plain("SPLIT_V", SIGNED, [2, -1, 1], 1, dtypes=[F] * 3, options="SplitV", numSplits=3)
plain("SLICE", ALL, [0, 2, 1, 3], [-1, 3, -1, 2])
for begin, end, steps, masks in [
    ([0, 1, -4, 7], [2, 9, -1, 0], [1, 2, 1, -3], {}),
    ([1, 5, 2], [0, 0, 3], [1, -1, 1], {"endMask": 3, "shrinkAxisMask": 4}),
    ([0, -1], [0, 0], [1, 1], {"ellipsisMask": 1, "shrinkAxisMask": 2}),
    ([0, 0, 2], [0, 0, 5], [1, 1, 1], {"beginMask": 1, "endMask": 1, "newAxisMask": 2}),
    ([0, 1, 1, 2], [1, 2, 3, 4], [1, 1, 1, 1], {"offset": True}),
]:
    plain("STRIDED_SLICE", SIGNED, begin, end, steps, label=str(masks), options="StridedSlice", **masks)
PADS = [[0, 0], [1, 2], [3, 0], [0, 1]]
plain("PAD", ALL, PADS)
plain("PADV2", BYTES, PADS, [0.5])
plain("MIRROR_PAD", BYTES, PADS, label="reflect", options="MirrorPad", mode=0)
plain("MIRROR_PAD", BYTES, PADS, label="symmetric", options="MirrorPad", mode=1)
plain("TILE", BYTES, [1, 2, 1, 3])
plain("BROADCAST_TO", BYTES, [3, 5, 8], shape=(5, 1))
plain("GATHER", ALL, [[0, 5], [3, 3]], options="Gather", axis=2)
plain("GATHER", FLOAT, [[0, 5, 1], [3, 3, 6]], label="by batch", options="Gather", axis=1, batchDims=1)
plain("GATHER_ND", BYTES, [[1, 5], [0, 3]])
plain("REVERSE_V2", BYTES, [2])
plain("SPACE_TO_BATCH_ND", BYTES, [2, 3], [[1, 0], [2, 1]])
plain("BATCH_TO_SPACE_ND", BYTES, [2, 3], [[1, 0], [2, 1]], shape=(12, 4, 3, 5))
plain("DYNAMIC_UPDATE_SLICE", FLOAT, (1, 2, 6, 3), [1, 9, 0, 2])
plain("RANK", FLOAT, dtypes=[I])


def indices(net):
    return net.input(np.array([3, 0, 5, 3], I), "indices")


def shape_of(net, x):
    return net.op("SHAPE", x, dtypes=[I], options="Shape", outType=2)


case("EMBEDDING_LOOKUP", HYBRID, lambda net, x: net.op("EMBEDDING_LOOKUP", indices(net), net.random(9, 12)))
case("ONE_HOT", FLOAT, lambda net, x: net.op("ONE_HOT", indices(net), 5, 2.0, -1.0, options="OneHot", axis=0))
case("SCATTER_ND", FLOAT, lambda net, x: net.op("SCATTER_ND", [[2], [2]], x, [3, 7, 6, 8]))
case("SHAPE", FLOAT, lambda net, x: net.op("RESHAPE", net.op("NEG", x), shape_of(net, x)))
case("FILL", FLOAT, lambda net, x: net.op("FILL", shape_of(net, x), 1.5))
case("BROADCAST_ARGS", FLOAT, lambda net, x: net.op("BROADCAST_ARGS", shape_of(net, x), [3, 1, 1, 6, 1], dtypes=[I]))
case("RANGE", FLOAT, lambda net, x: net.op("RANGE", 1, net.input(np.array(9, I), "limit"), 3, dtypes=[I]))


def lstm_weights(net, coupled=False, peepholes=False, projection=0):
    def gates(*shape, first=0):
        return [None if coupled and at == 0 else net.random(*shape, scale=0.4) for at in range(4 - first)]

    looks = gates(10, first=1) if peepholes else [None] * 3
    projected = [net.random(projection, 10, scale=0.4), net.random(projection)] if projection else [None, None]
    return [*gates(10, 8), *gates(10, projection or 10), *looks, *gates(10), *projected]


def lstm(net, x, code="UNIDIRECTIONAL_SEQUENCE_LSTM", norms=False, weights={}, **fields):  # noqa: B006
    batch = net.shape(x)[1 if fields.get("timeMajor") else 0]
    states = net.state(batch, weights.get("projection", 10)), net.state(batch, 10)
    factors = [net.random(10) if norms else None for _ in range(4)]
    options = "LSTM" if code == "LSTM" else "UnidirectionalSequenceLSTM"
    operands = x, *lstm_weights(net, **weights), *states, *factors
    return net.op(code, *operands, options=options, fusedActivationFunction=TANH, **fields)


def bidirectional_lstm(net, x, merged):
    operands = x, *lstm_weights(net), *lstm_weights(net), *(net.state(3, 10) for _ in range(4)), *[None] * 9
    fields = {"fusedActivationFunction": TANH, "timeMajor": merged, "mergeOutputs": merged}
    dtypes = [F] * (1 if merged else 2)
    return net.op(
        "BIDIRECTIONAL_SEQUENCE_LSTM", *operands, dtypes=dtypes, options="BidirectionalSequenceLSTM", **fields
    )


def rnn(net, x, code, options):
    operands = x, net.random(10, 8), net.random(10, 10, scale=0.3), net.random(10), net.state(3, 10)
    return net.op(code, *operands, options=options, fusedActivationFunction=TANH)


def svdf(net, x):
    operands = x, net.random(20, 8), net.random(20, 5), net.random(10), net.state(3, 100)
    return net.op("SVDF", *operands, options="SVDF", rank=2, fusedActivationFunction=RELU)


SEQUENCE, FULL = (3, 9, 8), {"coupled": True, "peepholes": True, "projection": 6}
case("UNIDIRECTIONAL_SEQUENCE_LSTM", HYBRID, lstm, SEQUENCE)
case("UNIDIRECTIONAL_SEQUENCE_LSTM by time", FLOAT, lambda net, x: lstm(net, x, timeMajor=True, cellClip=0.5), SEQUENCE)
case("UNIDIRECTIONAL_SEQUENCE_LSTM full", FLOAT, lambda net, x: lstm(net, x, weights=FULL, projClip=1.0), SEQUENCE)
case("UNIDIRECTIONAL_SEQUENCE_LSTM normalized", FLOAT, lambda net, x: lstm(net, x, norms=True), SEQUENCE)
case("LSTM", HYBRID, lambda net, x: lstm(net, x, "LSTM"), (3, 8))
case("BIDIRECTIONAL_SEQUENCE_LSTM", HYBRID, lambda net, x: bidirectional_lstm(net, x, False), SEQUENCE)
case("BIDIRECTIONAL_SEQUENCE_LSTM merged", FLOAT, lambda net, x: bidirectional_lstm(net, x, True), (9, 3, 8))
case("RNN", HYBRID, lambda net, x: rnn(net, x, "RNN", "RNN"), (3, 8))
case(
    "UNIDIRECTIONAL_SEQUENCE_RNN",
    HYBRID,
    lambda net, x: rnn(net, x, "UNIDIRECTIONAL_SEQUENCE_RNN", "SequenceRNN"),
    SEQUENCE,
)
case("SVDF", HYBRID, svdf, (3, 8))


def body(net, x, build):
    """Add a subgraph that takes a counter and a tensor like `x`, and return its number."""
    inner = Net(net.model)
    given = inner.input(np.array(0, I), "count"), inner.input(net.feed[x], "value")
    inner.graph.outputs = [*map(inner.index, build(inner, *given, [net.shape(x)]))]
    return inner.number


def loop(net, x):
    condition = body(net, x, lambda inner, n, y, shapes: [inner.op("LESS", n, 3, dtypes=[B], shapes=[()])])
    step = body(
        net,
        x,
        lambda inner, n, y, shapes: [inner.op("ADD", n, 1, dtypes=[I], shapes=[()]), inner.op("SIN", y, shapes=shapes)],
    )
    return net.op("WHILE", 0, x, dtypes=[I, F], options="While", condSubgraphIndex=condition, bodySubgraphIndex=step)


def branch(net, x):
    first, second = (body(net, x, lambda inner, n, y, to, c=c: [inner.op(c, y, shapes=to)]) for c in ("SIN", "COS"))
    condition = net.input(np.array([False]), "condition")
    return net.op("IF", condition, 0, x, options="If", thenSubgraphIndex=first, elseSubgraphIndex=second)


def composite(net, x):
    inner = body(net, x, lambda inner, n, y, to: [inner.op("MUL", inner.op("LOGISTIC", y, shapes=to), y, shapes=to)])
    fields = {"decompositionSubgraphIndex": inner, "compositeAttributes": [0, 0, 1, 0, 0, 36, 1]}
    y = net.op("STABLEHLO_COMPOSITE", 0, x, shapes=[net.shape(x)], options="StableHLOComposite", **fields)
    net.graph.operators[-1].builtinOptions2.name = "silu"
    return y


def variable(net, x):
    """A streaming layer: it adds its input to a variable, whose first value an initializer sets."""

    def handle(graph):
        return graph.op("VAR_HANDLE", dtypes=["RESOURCE"], shapes=[()], options="VarHandle", sharedName="total")

    first, shapes = Net(net.model), [net.shape(x)]
    first.op("ASSIGN_VARIABLE", handle(first), net.random(*shapes[0]), dtypes=[], shapes=[])
    net.op("CALL_ONCE", dtypes=[], shapes=[], options="CallOnce", initSubgraphIndex=first.number)
    total = handle(net)
    added = net.op("ADD", x, net.op("READ_VARIABLE", total, shapes=shapes), name="added", shapes=shapes)
    net.op("ASSIGN_VARIABLE", total, added, dtypes=[], shapes=[])
    return net.op("TANH", net.op("READ_VARIABLE", total, name="read", shapes=shapes), name="y")


case("WHILE", FLOAT, loop)
case("IF", FLOAT, branch)
case("STABLEHLO_COMPOSITE", FLOAT, composite)
case("READ_VARIABLE", FLOAT, variable)


def built(name):
    _, build, shape = CASES[name]
    net = Net()
    build(net, net.input(net.random(*shape)))
    return net


@pytest.mark.parametrize(("name", "scheme"), [(name, scheme) for name in CASES for scheme in CASES[name][0]])
def test_the_twin_equals_the_reference_kernels_and_xnnpack(name, scheme):
    model, feed = converted(built(name), scheme)
    # The reference kernel of this operator leaves the last channel of each window out, and the builtin one does not.
    for device in [tflite.xnnpack] if name == "LOCAL_RESPONSE_NORMALIZATION" else [tflite.run, tflite.xnnpack]:
        result = workbench.compare(model, device, feed)
        assert not result.findings, str(result)
        assert set(result.layers.status) == {"ok"} and name.split()[0] in set(result.layers.op)


def test_each_translation_has_a_case():
    elsewhere = {"QUANTIZE", "DEQUANTIZE", "RFFT2D", "CALL_ONCE", "VAR_HANDLE", "ASSIGN_VARIABLE"}
    assert TRANSLATIONS.keys() - elsewhere == {name.split()[0] for name in CASES}


@pytest.mark.parametrize("name", ["UNIDIRECTIONAL_SEQUENCE_LSTM", "SVDF", "READ_VARIABLE"])
def test_each_sample_starts_from_the_initial_state(name):
    net = built(name)
    samples = [{"x": net.random(*net.shape("x"))} for _ in range(3)]
    result = workbench.compare(net.bytes(), "litert", samples)
    assert not result.findings and len(result.samples) == 3


@pytest.mark.parametrize(("largest", "status"), [(2**12, "ok"), (2**31 - 1, "unchecked")])
def test_an_integer_svdf_is_checked_unless_its_sum_may_overflow(largest, status):
    net = Net()

    def quantized(name, scale):
        grid = tflite.schema.QuantizationParametersT(scale=[scale], zeroPoint=[0])
        net.graph.tensors[net.index(name)].quantization = grid
        return name

    def codes(dtype, most, *shape):
        return net.rng.integers(-most, most, shape).astype(dtype)

    operands = [quantized(net.input(codes(np.int8, 127, 2, 8)), 0.01)]
    for values, scale in (codes(np.int8, 127, 16, 8), 0.01), (codes(np.int16, 2**14, 16, 4), 1e-4):
        operands.append(quantized(net.constant(values), scale))
    operands.append(quantized(net.constant(np.full(16, largest, np.int32)), 1e-7))
    operands.append(quantized(net.tensor("state", (2, 64), np.int16, isVariable=True), 1e-3))
    options = {"options": "SVDF", "rank": 1, "fusedActivationFunction": RELU}
    y = quantized(net.op("SVDF", *operands, dtypes=[np.int8], shapes=[(2, 16)], **options), 0.02)
    net.op("DEQUANTIZE", y, shapes=[(2, 16)])
    result = workbench.compare(net.bytes(), tflite.run, net.feed)
    assert not result.findings and list(result.layers.status) == [status, "ok"]


def test_a_part_of_a_model_keeps_the_assignments_that_it_reads():
    net = built("READ_VARIABLE")
    assert not workbench.compare(net.bytes(), tflite.run, net.feed, memory=1).findings


@pytest.mark.parametrize("name", ["UNIDIRECTIONAL_SEQUENCE_LSTM", "SVDF", "UNIDIRECTIONAL_SEQUENCE_RNN"])
@pytest.mark.parametrize("scheme", HYBRID)
def test_wrong_weights_in_a_recurrent_layer_are_a_fault(name, scheme):
    model, feed = converted(built(name), scheme)
    layer = f"{name.lower()}0"
    (finding,) = workbench.compare(model, tflite.faulty(layer, 2, lambda x: x[::-1]), feed).findings
    assert (finding.layers, finding.severity) == ((layer,), "fault")


def resizing(code, scheme, before, after, **how):
    """A resize of noise, and a layer after it."""
    net = Net()
    y = net.op(code, net.input(net.random(1, *before, 4)), after, name="resize", options=RESIZES[code], **how)
    net.conv(y, 4, name="conv")
    return converted(net, scheme)


RESIZES = {"RESIZE_BILINEAR": "ResizeBilinear", "RESIZE_NEAREST_NEIGHBOR": "ResizeNearestNeighbor"}
PLACINGS = [{}, {"alignCorners": True}, {"halfPixelCenters": True}]


@pytest.mark.parametrize("how", PLACINGS)
@pytest.mark.parametrize("sizes", [((14, 30), [46, 110]), ((26, 6), [22, 74]), ((50, 7), [175, 1])])
@pytest.mark.parametrize("scheme", ALL)
@pytest.mark.parametrize("code", RESIZES)
def test_a_resize_passes_with_litert_s_positions_and_with_exact_ones(code, scheme, sizes, how):
    model, feed = resizing(code, scheme, *sizes, **how)
    twin = load_graph(model).program.complete()
    for device, layers in (tflite.run, None), (tflite.run, []), (tflite.xnnpack, None):
        result = workbench.compare(model, device, feed, layers=layers)
        assert not result.findings, str(result)
    session = onnxruntime.InferenceSession(workbench.tap(twin).SerializeToString())
    exact = dict(zip((output.name for output in session.get_outputs()), session.run(None, feed), strict=True))
    assert not workbench.compare(model, {name: exact[name] for name in ("resize", "conv")}, feed).findings


@pytest.mark.parametrize("scheme", SIGNED)
@pytest.mark.parametrize("code", RESIZES)
@pytest.mark.parametrize(("right", "wrong"), [*permutations(PLACINGS, 2)])
def test_a_resize_that_places_its_pixels_in_another_way_is_a_fault(code, scheme, right, wrong):
    (model, feed), (other, _) = (resizing(code, scheme, (14, 30), [46, 110], **how) for how in (right, wrong))
    log = {"resize": workbench.record(other, tflite.run, feed)["resize"]}
    assert [(f.layers, f.severity) for f in workbench.compare(model, log, feed).findings] == [(("resize",), "fault")]
