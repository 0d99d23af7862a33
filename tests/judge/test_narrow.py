"""Where 16-bit arithmetic leaves no floor at all, or one as large as the data."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
from onnx import TensorProto

import workbench
from tests import build, fakes
from tests.judge.verdicts import causes, require
from tests.logs.dumps import writers

BRAIN = fakes.storing("bfloat16")


def timesteps():
    """Angles of hundreds of radians, of which bfloat16 keeps nothing."""
    net = build.Net()
    angles = net.Mul("angles", net.input("t", np.float32([[981], [501], [777]])), np.geomspace(1, 0.1, 32, dtype="f"))
    return net.done(net.dense("embedding", net.Sin("sin", angles), 32, 32))


def warp():
    """Rounding the grid moves each sample by a pixel."""
    net = build.Net()
    grid = net.input("grid", net.rng.uniform(-1, 1, (1, 16, 16, 2)).astype(np.float32))
    return net.done(net.GridSample("warp", net.input("x", net.normal(1, 4, 8, 600)), grid))


def test_a_loss_that_no_replay_repeats_is_put_down_to_rounding():
    model, feed = warp()
    moved = feed["grid"] * (1 + np.random.default_rng(0).uniform(-1, 1, feed["grid"].shape).astype("f") / 256)
    result = workbench.compare(model, fakes.plain(model, {**feed, "grid": moved}), feed, precision="bfloat16")
    assert result.ok and "rounding to bfloat16 alone does as much" in result.findings[0].evidence


def test_a_layer_that_rounding_ruins_is_reported_and_is_no_fault():
    model, feed = warp()
    result = workbench.compare(model, fakes.narrow("bfloat16"), feed)
    assert causes(result) == [(("warp",), "imprecise", "precision")]
    assert "bfloat16" in result.findings[0].evidence and "noise floor" not in str(result)


@pytest.mark.parametrize(("factor", "cause"), [(1.25, "scale"), (-1, "scale"), (0, "unknown")])
def test_a_floor_as_large_as_the_data_hides_no_gross_fault(factor, cause):
    model, feed = warp()
    device = fakes.faulty({"warp": lambda x: BRAIN(x * np.float32(factor))})
    assert causes(workbench.compare(model, device, feed, precision="bfloat16")) == [(("warp",), "fault", cause)]


@pytest.mark.parametrize(("damage", "severity"), [({"angles": BRAIN}, "imprecise"), ({"sin": np.negative}, "fault")])
def test_such_a_floor_hides_no_loss_as_shipped(damage, severity):
    def device(model, feed):
        tapped = {"angles", "sin"} & {output.name for output in model.graph.output}
        return fakes.faulty({} if tapped else damage)(model, feed)

    model, feed = timesteps()
    (finding,) = workbench.compare(model, device, feed, precision="bfloat16").findings
    assert (finding.severity, finding.cause) == (severity, "fusion") and set(damage) <= set(finding.layers)


def test_right_layers_whose_rounding_adds_up_get_a_note():
    model, feed = timesteps()
    result = workbench.compare(model, fakes.narrow("bfloat16"), feed)
    assert not result.findings and "their rounding leaves output 'embedding' off by" in str(result)


@pytest.mark.parametrize("tail", ["Identity", "GlobalAveragePool"])
def test_rounding_may_lift_a_dead_channel_over_a_relus_threshold(tail):
    net = build.Net()
    x = abs(net.normal(1, 8, 4, 4))
    x[:, 3] = 0.985  # less than the bias takes away, by two ulps
    relu = net.Relu("relu", net.Add("sum", net.input("x", x), np.float32(-1)))
    model, feed = net.done(getattr(net, tail)("y", relu))
    log = fakes.plain(model, {"x": np.where(x == x[0, 3, 0, 0], np.float32(1.001), x)})
    assert log["y"][0, 3].all()
    assert not workbench.compare(model, log, feed, precision="bfloat16").findings


def test_tf32_products_may_lift_a_dead_channel_too():
    net = build.Net()
    x = abs(net.normal(16, 8)) + 1
    x[:, 3] = 0.9999
    product = net.Gemm("product", net.input("x", x), np.eye(8, dtype=np.float32), np.full(8, -1, np.float32))
    model, feed = net.done(net.Relu("relu", product))
    log = fakes.plain(model, {"x": x * np.float32(1 + 2**-10)})
    assert log["relu"][:, 3].all()
    assert workbench.compare(model, log, feed, precision="tf32").layers.local_ratio.max() <= 2


def test_a_channel_far_below_the_threshold_must_stay_dead():
    net = build.Net()
    x = abs(net.normal(1, 8, 4, 4))
    x[:, 3] = 0
    model, feed = net.done(net.Relu("relu", net.Add("sum", net.input("x", x), np.float32(-1))))
    log = fakes.plain(model, feed)
    log["relu"][0, 3] = 0.001
    assert not workbench.compare(model, log, feed, precision="bfloat16").ok


@pytest.mark.parametrize("op", ["Reciprocal", "Tan"])
@pytest.mark.parametrize("seed", range(8))
def test_a_value_beside_a_pole_may_be_anything(op, seed):
    net = build.Net(seed)
    product = net.Mul("wide", net.dense("product", net.input("x", net.normal(32, 16)), 16, 32), np.float32(6))
    model, feed = net.done(getattr(net, op)("y", product))

    def device(model, feed):
        return (fakes.plain if len(model.graph.output) > 1 else fakes.narrow("bfloat16"))(model, feed)

    workbench.assert_matches(model, device, feed, precision="bfloat16")
    workbench.assert_matches(model, device, feed, precision="bfloat16", layers=[])


def test_a_long_memory_sums_the_rounding_of_its_weights():
    net = build.Net()
    w, r, b = (net.rng.uniform(-0.25, 0.25, shape).astype(np.float32) for shape in [(1, 64, 8), (1, 64, 16), (1, 128)])
    b[0, 32:48] += 6
    model, feed = net.done(net.LSTM("lstm", net.input("x", np.zeros((800, 1, 8), np.float32)), w, r, b, hidden_size=16))
    assert not workbench.compare(model, fakes.narrow("bfloat16"), feed, precision="bfloat16").findings


@pytest.mark.parametrize("device", ["cpu", "openvino"])
def test_a_runtime_may_fold_float16_constants_in_float32(device):
    """T5's position buckets: one is a tie, which rounding at each node breaks the other way."""
    require(device)
    net, half = build.Net(), np.float16
    distance = net.Div("distance", np.arange(8, 20, dtype=half), half(8))
    bucket = net.Mul("bucket", net.Div("octave", net.Log("log", distance), half(2.7725887)), half(8))
    bias = net.Gather("bias", np.arange(16, dtype=half), net.Cast("index", bucket, to=TensorProto.INT64))
    model, feed = net.done(net.Add("y", net.input("x", net.normal(12).astype(half)), bias))
    workbench.assert_matches(model, device, feed)


@pytest.mark.parametrize("layers", [None, []])
@pytest.mark.parametrize("device", ["cpu", "openvino"])
def test_a_runtime_may_keep_in_float32_what_overflows_float16(device, layers):
    require(device)
    net = build.Net()
    x = net.input("x", (40 * net.normal(4, 64)).astype(np.float16))
    model, feed = net.done(net.Div("y", x, net.Sqrt("norm", net.ReduceSum("sum", net.Mul("square", x, x), [1]))))
    result = workbench.compare(model, device, feed, layers=layers)
    assert result.ok, result
    assert all("the model's own types overflow" in finding.evidence for finding in result.findings), result


def test_an_error_that_a_narrow_format_could_leave_says_so_unless_the_precision_is_stated():
    model, feed = build.cnn()
    rng = np.random.default_rng(0)
    log = {name: x * (1 + 0.01 * rng.standard_normal(x.shape, "f")) for name, x in fakes.plain(model, feed).items()}
    assert "pass precision='bfloat16'" in str(workbench.compare(model, log, feed))
    assert "pass precision" not in str(workbench.compare(model, log, feed, precision="float32"))
    assert workbench.compare(model, log, feed, precision="bfloat16").ok


@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
@pytest.mark.parametrize("builder", [build.cnn, build.encoder, build.lstm, build.detector])
def test_openvino_passes_at_whatever_it_makes_of_a_narrow_precision(builder, precision):
    require("openvino")
    model, feed = builder()
    workbench.assert_matches(model, "openvino", feed, precision=precision)


def test_every_float16_value_gets_a_floor_although_rounding_undoes_many_nudges():
    net = build.Net()
    angles = net.rng.uniform(0, 60, 100_000)
    model, feed = net.done(net.Sin("sin", net.input("x", angles.astype(np.float16))))
    assert not workbench.compare(model, {"sin": np.sin(angles).astype(np.float16)}, feed).findings


def test_a_runtime_may_skip_a_cast_to_float16_that_overflows():
    net = build.Net()
    counts = net.input("x", np.arange(60_000, 70_000, 100))
    model, feed = net.done(net.Div("y", net.Cast("half", counts, to=TensorProto.FLOAT16), np.float16(7)))
    workbench.assert_matches(model, {"y": (feed["x"] / 7).astype(np.float16)}, feed)


def test_a_tie_that_rounding_flips_proves_no_cause():
    net = build.Net()
    scores = net.Sub("margin", net.Mul("score", net.input("x", np.float32([1.001, *range(2, 33)])), 1.0), 1.0)
    model, feed = net.done(net.Mul("y", net.Sign("side", scores), np.float32(8)))
    log = {"y": np.float32([-8, *[8] * 31])}
    assert [cause[1:] for cause in causes(workbench.compare(model, log, feed, precision="bfloat16"))] == [
        ("imprecise", "precision")
    ]


def assert_narrow_weights(result, precision):
    (finding,) = result.findings
    assert (finding.severity, finding.cause) == ("imprecise", "precision")
    assert f"stores its weights in {precision}" in finding.evidence
    assert f"at {precision}" in str(result) and "tf32" not in str(result).lower()


@pytest.mark.parametrize("layers", [None, []])
@pytest.mark.parametrize("least_rank", [0, 1, 2])
@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
@pytest.mark.parametrize("builder", [build.cnn, build.encoder, build.lstm, build.detector])
def test_weights_in_16_bits_are_told_from_tf32(builder, precision, least_rank, layers):
    model, feed = builder()
    log = workbench.record(model, fakes.narrow_weights(precision, least_rank), feed, layers=layers)
    assert_narrow_weights(workbench.compare(model, log, feed), precision)


@pytest.mark.parametrize("layers", [None, []])
@pytest.mark.parametrize("builder", [build.cnn, build.encoder, build.detector])
def test_tf32_is_not_taken_for_float16_weights(builder, layers):
    model, feed = builder()
    result = workbench.compare(model, fakes.narrow_products("tf32"), feed, layers=layers)
    assert "rounds the operands of its products in TF32" in result.findings[0].evidence and "at tf32" in str(result)


def test_float16_weights_show_although_the_first_layer_reads_pixels():
    net = build.Net()
    pixels = net.input("x", net.rng.integers(256, size=(4, 16)).astype(np.float32))
    model, feed = net.done(net.dense("second", net.dense("first", pixels, 16, 16), 16, 16))
    assert_narrow_weights(workbench.compare(model, fakes.narrow_weights("float16"), feed), "float16")


def test_float16_weights_show_in_a_printed_dump(tmp_path):
    writers.vsinpu(tmp_path, run := writers.Run(build.cnn(), device=fakes.narrow_weights("float16")))
    assert_narrow_weights(run.compare(tmp_path), "float16")


def float16_weights(model, feed):
    return fakes.narrow_weights("float16")(model, feed)


def test_workers_learn_that_the_weights_are_float16():
    model, feed = build.cnn()
    feeds = [{"x": feed["x"] * np.float32(factor)} for factor in (1, 0.7, 1.3)]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        assert_narrow_weights(workbench.compare(model, float16_weights, feeds, executor=executor), "float16")


@pytest.mark.parametrize("tensor", ["conv2", "sigmoid"])
def test_a_fault_among_float16_weights_is_found(tensor):
    model, feed = build.cnn()
    result = workbench.compare(model, fakes.faulty({tensor: fakes.scaled(1.05)}, float16_weights), feed)
    fault, precision = causes(result)
    assert fault == ((tensor,), "fault", "scale") and precision[1:] == ("imprecise", "precision")
