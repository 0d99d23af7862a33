"""Nodes that nothing can compute are unchecked, and the layers around them are judged."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, parser

import workbench
from tests import build, fakes

NOTE = "the CPU cannot compute the operator vendor.Shrinker"


def shrink(x):
    return np.sin(x[:, ::2, 1:])


def built(declared=False, dtype=np.float32):
    """The custom operator changes the number of channels, so that the layers after it cannot run on a guess."""
    net = build.Net(dtype=dtype)
    x = net.conv("before", net.input("x", net.normal(1, 3, 8, 8)), 3, 8)
    x = net.Tanh("tanh", net.Shrinker("custom", x, domain="vendor"))
    net.Relu("y", net.conv("last", net.conv("after", x, 4, 6), 6, 5))
    model, feed = net.done()
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    model.graph.output.append(helper.make_tensor_value_info("y", kind, None))
    if declared:
        model.graph.value_info.append(helper.make_tensor_value_info("custom", kind, [1, 4, 7, 8]))
    return model, feed


def device(wrong=None):
    return fakes.with_kernels({"Shrinker": shrink}, damages={wrong: fakes.scaled(1.2)})


def on_road(road, model, feed, wrong, folder, without=()):
    if road == "live":
        kept = [node.name for node in model.graph.node if node.name not in without]
        return workbench.compare(model, device(wrong), feed, layers=kept if without else None)
    log = {name: x for name, x in workbench.record(model, device(wrong), feed).items() if name not in without}
    for index, (name, x) in enumerate(log.items()):
        if road == "dump":
            np.save(folder / f"{name}.npy", x)
        elif road != "dict":
            x.tofile(folder / (f"{name}.raw" if road == "raw dump" else f"out_{index}.raw"))
    return workbench.compare(model, log if road == "dict" else folder, feed)


ROADS = [(road, declared) for road in ("live", "dict", "dump") for declared in (False, True)]
ROADS += [("raw dump", True)]


def statuses(result):
    return dict(zip(result.layers.name, result.layers.status, strict=True))


@pytest.mark.parametrize("wrong", [None, "before", "tanh", "after"])
@pytest.mark.parametrize(("road", "declared"), ROADS)
def test_its_neighbours_are_judged(road, declared, wrong, tmp_path):
    result = on_road(road, *built(declared), wrong, tmp_path)
    right = dict.fromkeys(["before", "tanh", "after", "last", "y"], "ok") | {"custom": "unchecked"}
    assert statuses(result) == right | ({wrong: "fault"} if wrong else {})
    assert result.layers.note.iloc[1] == NOTE and NOTE in str(result)
    assert wrong or result.layers.sqnr_db.iloc[-1] > 100  # the golden run goes on from the device's values


@pytest.mark.parametrize("wrong", [None, "last"])
@pytest.mark.parametrize(("road", "declared"), ROADS)
def test_without_its_output_the_layers_up_to_the_next_logged_one_are_unchecked(road, declared, wrong, tmp_path):
    result = on_road(road, *built(declared), wrong, tmp_path, without=("custom", "tanh"))
    right = dict.fromkeys(["custom", "tanh", "after"], "unchecked") | {"before": "ok", "y": "ok"}
    assert statuses(result) == right | {"last": "fault" if wrong else "ok"}
    assert result.layers.note.iloc[3] == NOTE


@pytest.mark.parametrize("wrong", [None, "before", "last"])
def test_files_without_names_are_matched_past_it(wrong, tmp_path):
    found = statuses(on_road("unnamed dump", *built(declared=True), wrong, tmp_path))
    expected = {"custom": "unchecked"} | ({wrong: "fault"} if wrong else {})
    assert {name: status for name, status in found.items() if status != "ok"} == expected


def test_each_sample_goes_on_from_its_own_values():
    model, feed = built()
    feeds = [{"x": feed["x"] * factor} for factor in (0, 1, 2)]
    assert workbench.compare(model, device(), feeds).layers.sqnr_db.iloc[-1] > 100
    (finding,) = workbench.compare(model, fakes.with_kernels({"Shrinker": shrink, "y": abs}), feeds).findings
    assert finding.layers == ("y",)


def test_a_float16_model_may_have_one():
    model, feed = built(dtype=np.float16)
    assert [f.layers for f in workbench.compare(model, device("after"), feed).findings] == [("after",)]


@pytest.mark.parametrize("wrong", [None, "last"])
def test_a_device_that_quantized_the_model_is_judged_past_it(wrong):
    def on_grid(x):
        step = np.float32(abs(x).max() / 127)
        return np.rint(x / step) * step if x.ndim == 4 and len(x) == 1 else x

    model, feed = built(declared=True)
    log = dict(workbench.record(model, fakes.with_kernels({"Shrinker": shrink}, on_grid, {wrong: fakes.garbled}), feed))
    result = workbench.compare(model, log, feed)
    assert result.quantized_model and [finding.layers for finding in result.findings] == [("last",)] * bool(wrong)


def test_one_that_reads_only_weights_is_a_layer_too():
    net = build.Net()
    net.MatMul("y", net.input("x", net.normal(4, 8)), net.Unpacker("weights", np.uint8([3, 5]), domain="vendor"))
    (model, feed), weights = net.done(), net.normal(8, 6)
    model.graph.output.append(helper.make_tensor_value_info("y", TensorProto.FLOAT, None))
    result = workbench.compare(model, fakes.with_kernels({"Unpacker": lambda _: weights}), feed)
    assert statuses(result) == {"weights": "unchecked", "y": "ok"}


@pytest.mark.parametrize(
    "node",
    ["Plugin_TRT(a)", "com.microsoft.Rfft(a)", "own.Wrapper(a)", "If(go) <then_branch = {0}, else_branch = {0}>"],
)
def test_it_may_be_in_any_domain_or_inside_a_body(node):
    node = node.format("t () => (float[3] z) { z = vendor.Odd(a) }")
    model = parser.parse_model(f"""<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1, "own": 1, "vendor": 1]>
        g (float[3] x) => (float[3] y) <bool go = {{1}}> {{ a = Neg(x) b = {node} y = own.Twice(b) }}
        <domain: "own", opset_import: ["vendor": 1]> Wrapper (p) => (q) {{ q = vendor.Odd(p) }}
        <domain: "own", opset_import: ["": 21]> Twice (p) => (q) {{ q = Add(p, p) }}""")
    x = np.float32([1, 2, 3])
    result = workbench.compare(model, {"a": -x, "b": x + 5, "y": 2 * x + 10}, x)
    assert list(result.layers.status) == ["ok", "unchecked", "ok"]


@pytest.mark.parametrize("declared", [False, True])
def test_a_real_runtime_takes_the_taps_after_it(declared):
    """To ONNX Runtime, the operator is a function whose output has another type than its input."""
    text = """<ir_version: 10, opset_import: ["": 21, "vendor": 1]>
        g (float[4, 6] x) => (float[4, 1] y) { a = Neg(x) b = vendor.Best(a) c = Cast<to=1>(b) y = Sqrt(c) }"""
    function = parser.parse_function(
        '<domain: "vendor", opset_import: ["": 21]> Best (p) => (q) { q = ArgMax<axis=1>(p) }'
    )

    def runtime(model, feed):
        model.functions.append(function)
        return fakes.plain(model, feed)

    model = parser.parse_model(text)
    model.graph.value_info.extend([helper.make_tensor_value_info("b", TensorProto.INT64, [4, 1])] * declared)
    assert list(workbench.compare(model, runtime).layers.status) == ["ok", "unchecked", "ok", "ok"]


def test_outputs_that_are_lost_without_taps_are_a_fault():
    def lossy(model, feed):
        outputs = device()(model, feed)
        return outputs if len(outputs) > 1 else {"y": outputs["y"] * np.nan}

    model, feed = built()
    assert [finding.cause for finding in workbench.compare(model, lossy, feed).findings] == ["fusion"]


def test_a_value_on_which_the_next_layer_fails_is_an_error():
    model, feed = built()
    log = dict(workbench.record(model, device(), feed))
    with pytest.raises(workbench.WorkbenchError, match=r"'after' \(Conv\)(.|\n)*what the device gave"):
        workbench.compare(model, {**log, "custom": log["before"]}, feed)


def test_a_device_that_lacks_it_too_says_so():
    model, feed = built()
    with pytest.raises(workbench.WorkbenchError, match="Shrinker"):
        workbench.compare(model, "cpu", feed)


def test_no_model_is_calibrated_on_guesses():
    model, feed = built(declared=True)
    with pytest.raises(workbench.WorkbenchError, match="Shrinker"):
        workbench.compare(onnx.shape_inference.infer_shapes(model), "vsi-sim", feed)
