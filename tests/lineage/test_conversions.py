"""A model as the original of another: right conversions pass, and a wrong one is pinned to its node in both."""

import copy

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import workbench
from tests import build, fakes, tflite
from tests.accuracy.models import halved, without
from tests.lineage import changes
from tests.model.tflite.test_variables import STEPS, stream
from tests.quantization.loss.test_golden import renamed
from tests.tflite import needs_litert
from workbench._cli.main import main


def places(result):
    return [(finding.side, finding.layers[0], finding.module) for finding in result.findings]


def is_right(result):
    return str(result).startswith("OK") and not result.findings and " is right." in str(result)


def with_constant(model, node, position, change):
    model = copy.deepcopy(model)
    name = next(found for found in model.graph.node if found.name == node).input[position]
    stored = next(tensor for tensor in model.graph.initializer if tensor.name == name)
    stored.CopyFrom(numpy_helper.from_array(change(numpy_helper.to_array(stored)), name))
    return model


def in_both_formats(channels=3, activation=tflite.RELU, heads=("second", "first")):
    """An ONNX model with two outputs of the shape [1, 8, 8, 8], and its TFLite form with the channels last."""
    net, flat = build.Net(), tflite.Net()
    x = net.input("image", net.normal(1, channels, 8, 8))
    y = flat.input(np.ascontiguousarray(net.feed[x].transpose(0, 2, 3, 1)), "serving_default_image:0")

    def conv(name, x, y, depth, activation=0):
        weights, bias = net.normal(8, depth, 3, 3, scale=0.2), net.normal(8)
        operands = y, np.ascontiguousarray(weights.transpose(0, 2, 3, 1)), bias
        fields = tflite.windows(1, tflite.SAME, activation) | {"dilationHFactor": 1, "dilationWFactor": 1}
        ours = flat.op("CONV_2D", *operands, name=f"tf/{name}", options="Conv2D", **fields)
        return net.Conv(name, x, weights, bias, pads=[1] * 4), ours

    x, y = conv("stem", x, y, channels, activation)
    x = net.Relu("relu", x)
    x = net.Sub("gap", net.Sigmoid("gate", x), x)
    y = flat.op("SUB", flat.op("LOGISTIC", y, name="tf/gate"), y, name="tf/gap", options="Sub")
    conv("first", x, y, 8), conv("second", x, y, 8)
    return *net.done("first", "second"), flat.bytes(*(f"tf/{name}" for name in heads)), flat.feed


@pytest.mark.parametrize("builder", [build.cnn, build.encoder, build.lstm, build.detector])
def test_a_model_with_other_names_is_right(builder):
    original, feed = builder()
    model, names = renamed(original)
    assert is_right(workbench.compare(model, "cpu", {names[key]: x for key, x in feed.items()}, golden=original))


@pytest.mark.parametrize("builder", [build.cnn, build.encoder])
def test_each_changed_operator_is_pinned_in_both_models(builder):
    original, feed = builder()
    model, names = renamed(original)
    theirs = {ours.name: node.name for ours, node in zip(model.graph.node, original.graph.node, strict=True)}
    feed = {names[key]: x for key, x in feed.items()}
    nodes = changes.operators(model)
    assert len(nodes) > 5
    for node in nodes:
        result = workbench.compare(changes.changed(model, node), "cpu", feed, golden=original)
        assert places(result) == [("model", node, theirs[node])] and not result.ok
        assert result.quantization is None and "Quantization" not in str(result)


@pytest.mark.parametrize(
    ("position", "change", "cause"),
    [
        (2, np.zeros_like, "missing-bias"),
        (1, lambda x: x.swapaxes(2, 3), "transposed-weights"),
        (1, lambda x: x * np.float32(1.001), "scale"),
    ],
)
def test_the_cause_says_what_the_converter_did(position, change, cause):
    original, feed = build.cnn()
    result = workbench.compare(with_constant(original, "conv2", position, change), "cpu", feed, golden=original)
    assert places(result) == [("model", "conv2", "conv2")] and result.findings[0].cause == cause


def test_a_node_that_the_converter_dropped_is_named():
    original, feed = build.cnn()
    (finding,) = workbench.compare(without(build.cnn()[0], "Relu"), "cpu", feed, golden=original).findings
    assert finding.module == "relu1" and "lacks Relu 'relu1'" in finding.evidence


@pytest.mark.parametrize(("start", "expected"), [(6, []), (2, [("model", "merged", "outer")])])
def test_two_slices_that_were_merged_pass_only_with_the_right_start(start, expected):
    def sliced(*cuts):
        net = build.Net()
        x = net.conv("stem", net.input("x", net.normal(1, 3, 8, 24)), 3, 4)
        for name, first, length in cuts:
            x = net.Slice(name, x, [first], [first + length], [3])
        return net.done(net.conv("head", x, 4, 4))

    (original, feed), (model, _) = sliced(("outer", 4, 16), ("inner", 2, 10)), sliced(("merged", start, 10))
    assert places(workbench.compare(model, "cpu", feed, golden=original)) == expected


def test_a_swapped_subtraction_is_pinned_though_the_sum_and_the_difference_after_it_match_each_other():
    net = build.Net()
    x, centres = net.input("x", net.normal(1, 2, 40)), net.normal(1, 2, 40)
    low, high = net.Sub("low", centres, net.Exp("before", x)), net.Add("high", centres, net.Abs("after", x))
    middle = net.Mul("middle", net.Add("sum", low, high), 0.5)
    original, feed = net.done(net.Concat("box", middle, net.Sub("size", high, low), axis=1))
    result = workbench.compare(changes.changed(original, "low"), "cpu", feed, golden=original)
    assert places(result) == [("model", "low", "low")] and result.findings[0].cause == "operands"


def test_outputs_of_an_onnx_model_that_were_swapped_or_transposed_do_not_pass():
    def ended(names, order):
        net = build.Net()
        x = net.input("x", net.normal(1, 4, 4, 4))
        net.Transpose(names[0], net.conv("left", x, 4, 4), perm=order), net.conv(names[1], x, 4, 4)
        return net.done("a", "b")

    original, feed = ended("ab", [0, 1, 2, 3])
    for model, _ in ended("ba", [0, 1, 2, 3]), ended("ab", [0, 2, 3, 1]):
        assert not workbench.compare(model, "cpu", feed, golden=original).ok


def test_a_wrong_conversion_and_a_faulty_device_get_a_finding_each():
    original, feed = build.cnn()
    device = fakes.faulty({"conv4": fakes.garbled})
    result = workbench.compare(changes.changed(original, "conv2"), device, feed, golden=original)
    assert places(result) == [("model", "conv2", "conv2"), ("device", "conv4", "")]


def test_a_difference_that_only_a_later_sample_shows_is_found():
    def clipped(limit):
        net = build.Net()
        return net.done(net.dense("head", net.Clip("clip", net.input("x", net.normal(4, 8)), -limit, limit), 8, 8))

    (original, feed), (model, _) = clipped(100.0), clipped(6.0)
    for run in workbench.compare, workbench.evaluate:
        result = run(model, "cpu", [feed["x"], feed["x"] / 2, feed["x"] * 10, -feed["x"]], golden=original)
        assert places(result) == [("model", "clip", "x")] and result.findings[0].sample == 2
        assert "Clip 'clip' changes the result of input 'x'" in result.findings[0].evidence


def test_a_conversion_to_float16_is_checked_and_keeps_its_table_of_losses():
    original, feed = build.cnn()
    right = workbench.compare(halved(original), "cpu", feed, golden=original)
    assert is_right(right) and right.quantization.sqnr_db.min() > 50
    wrong = workbench.compare(halved(changes.changed(original, "conv3")), "cpu", feed, golden=original)
    assert places(wrong) == [("model", "conv3", "conv3")]


def test_a_quantized_model_that_was_simplified_is_checked_against_the_quantized_one():
    original, feed = build.quantized(build.cnn())
    model, names = renamed(original)
    assert is_right(workbench.compare(model, "cpu", {names["x"]: feed["x"]}, golden=original))
    result = workbench.compare(changes.changed(original, "pool"), "cpu", feed, golden=original)
    assert places(result) == [("model", "pool", "pool")]


def test_the_float_model_of_a_quantized_one_is_checked_against_its_own_original():
    original, feed = build.cnn()
    simplified = changes.changed(original, "conv2")
    result = workbench.compare(build.quantized((simplified, feed))[0], "cpu", feed, golden=(original, simplified))
    assert places(result) == [("model", "conv2", "conv2")] and result.quantization.local_sqnr_db.min() > 28


@pytest.mark.parametrize("by_channel", [False, True])
def test_float_weights_that_were_rounded_are_a_loss_and_one_such_layer_alone_is_a_wrong_conversion(by_channel):
    def rounded(x):
        step = np.abs(x).max((1, 2, 3) if by_channel else None, keepdims=True) / 31
        return np.round(x / step) * step

    original, feed = build.cnn()
    model = with_constant(original, "conv2", 1, rounded)
    assert places(workbench.compare(model, "cpu", feed, golden=original)) == [("model", "conv2", "conv2")]
    for node in "conv1", "conv3", "conv4":
        model = with_constant(model, node, 1, rounded)
    result = workbench.compare(model, "cpu", feed, golden=original)
    assert result.ok and not is_right(result) and 25 < result.quantization.local_sqnr_db.min() < 45


def test_an_original_that_is_quantized_is_not_taken_for_a_checked_one():
    model, feed = build.cnn()
    result = workbench.compare(model, "cpu", feed, golden=build.quantized((model, feed))[0])
    assert not is_right(result) and "golden= is quantized, and the model is not" in str(result)


def test_an_output_that_the_converter_left_out_is_named():
    original, feed = build.lstm()
    model = copy.deepcopy(original)
    del model.graph.output[1]
    assert "lacks the output 'last'" in str(workbench.compare(model, "cpu", feed, golden=original))


def test_an_operator_that_the_cpu_lacks_gives_no_pass():
    model, feed = build.cnn()
    original = copy.deepcopy(model)
    original.graph.node[1].domain = "vendor"
    original.opset_import.append(helper.make_opsetid("vendor", 1))
    result = workbench.compare(model, "cpu", feed, golden=original)
    assert str(result).startswith("INCONCLUSIVE") and "could not be compared" in str(result)


@pytest.mark.parametrize("other", [build.encoder, lambda: build.cnn(size=16)])
def test_a_model_of_other_inputs_is_refused(other):
    model, feed = build.cnn()
    with pytest.raises(workbench.WorkbenchError, match=r"golden= takes .* Pass the model that it came from"):
        workbench.compare(model, "cpu", feed, golden=other()[0])


@needs_litert
@pytest.mark.parametrize("channels", [3, 8], ids=["by shape", "by value"])
def test_the_layouts_and_the_order_of_outputs_are_found_in_both_directions(channels):
    original, feed, flat, flat_feed = in_both_formats(channels)
    result = workbench.compare(flat, "litert", flat_feed, golden=original)
    assert is_right(result) and result.accuracy.sqnr_db.min() > 100 and "in another order" in str(result)
    assert is_right(workbench.compare(original, "cpu", feed, golden=flat))


@needs_litert
@pytest.mark.parametrize("channels", [3, 8], ids=["by shape", "by value"])
@pytest.mark.parametrize(
    ("node", "cause"), [("stem", "scale"), ("gate", "activation"), ("gap", "operands"), ("second", "scale")]
)
def test_a_changed_tflite_operator_is_the_only_finding(channels, node, cause):
    original, _, flat, feed = in_both_formats(channels)
    result = workbench.compare(changes.changed(flat, f"tf/{node}"), "litert", feed, golden=original)
    assert places(result) == [("model", f"tf/{node}", node)] and result.findings[0].cause == cause


@needs_litert
@pytest.mark.parametrize("activation", [0, tflite.RELU6, 2])
def test_another_fused_activation_is_pinned_to_its_operator(activation):
    original, _, flat, flat_feed = in_both_formats(activation=activation)
    result = workbench.compare(flat, "litert", {key: x * 5 for key, x in flat_feed.items()}, golden=original)
    (finding,) = result.findings
    assert finding.layers[0] == "tf/stem" and "relu" in finding.evidence


@needs_litert
@pytest.mark.parametrize("scheme", ["float16", "dynamic", "int8"])
def test_a_narrower_tflite_model_is_measured_against_the_onnx_model(scheme):
    original, _, flat, feed = in_both_formats()
    net = tflite.Net(tflite.unpack(flat))
    net.model.subgraphs.pop()
    net.graph, net.feed = net.model.subgraphs[0], feed
    model, codes = tflite.converted(net, scheme)
    alone, both = (workbench.compare(model, "litert", codes, golden=g) for g in (original, (original, flat)))
    assert alone.ok and both.ok and 20 < alone.accuracy.sqnr_db.min() < 90
    assert is_right(alone) if scheme == "float16" else "was not checked" in str(alone)
    assert " is right." in str(both) and both.quantization is not None


@needs_litert
def test_a_model_with_variables_is_checked_over_its_steps():
    original, feeds = stream("wake word", "float32")
    assert is_right(workbench.compare(original, "litert", feeds, steps=STEPS, golden=original))
    node = next(iter(changes.operators(original)))
    result = workbench.compare(changes.changed(original, node), "litert", feeds, steps=STEPS, golden=original)
    assert places(result) == [("model", node, node)]


@needs_litert
@pytest.mark.parametrize("wrong", ["simplified.onnx", "model.tflite"])
def test_a_chain_names_the_wrong_step_and_the_result_keeps_it(wrong, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    right, _, flat, feed = in_both_formats()
    other = changes.changed(right, "gap")
    onnx.save(other, "first.onnx")
    onnx.save(right if wrong == "simplified.onnx" else other, "simplified.onnx")
    (tmp_path / "model.tflite").write_bytes(flat)
    np.save("x.npy", *feed.values())
    golden = ["--golden", "first.onnx", "--golden", "simplified.onnx"]
    assert (
        main(["compare", "model.tflite", "litert", "--inputs", "x.npy", *golden, "--save", "result", "--html", "page"])
        == 1
    )
    result = workbench.load("result")
    (finding,) = result.findings
    assert finding.step.target.endswith(wrong) and f"{wrong} is wrong" in str(result) and " is right." in str(result)
