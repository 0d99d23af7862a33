"""A pass says what it rules out, and is not green where that is little."""

import math

import numpy as np
import pytest

import workbench
from tests import build, fakes
from tests.judge.verdicts import causes, faults, require, thinned
from workbench._judge.per_layer import LayerChecker

SUBJECTS = {
    "cnn": (build.cnn, "float32"),
    "encoder": (build.encoder, "float32"),
    "lstm": (build.lstm, "float32"),
    "cnn in float16": (build.cnn, "float16"),
    "encoder in bfloat16": (build.encoder, "bfloat16"),
    "uint8": (lambda: build.quantized(build.cnn(), weights="QUInt8"), "float32"),
}


def noisy(share, seed, zero=0):
    def damage(x):
        real = np.where(x > -9e3, x.astype(float) - zero, 0)
        noise = np.random.default_rng(seed).standard_normal(x.shape)
        moved = x + noise * share * np.linalg.norm(real) / np.linalg.norm(noise)
        return (moved if x.dtype.kind == "f" else np.rint(moved).clip(0, 255)).astype(x.dtype)

    return damage


@pytest.mark.parametrize("stride", [1, 3, 100])
@pytest.mark.parametrize("subject", SUBJECTS)
def test_twice_the_resolution_fails_and_a_tenth_of_it_passes_in_a_product(subject, stride):
    (model, feed), precision = SUBJECTS[subject][0](), SUBJECTS[subject][1]
    store = np.asarray if precision == "float32" else fakes.storing(precision)

    def result(damages):
        log = thinned(model, fakes.with_kernels({}, store, damages), feed, stride)
        return workbench.compare(model, log, feed, precision=precision)

    healthy, full = result({}), workbench.compare(model, fakes.plain, feed)
    assert healthy.ok and ((healthy.layers.status == "unchecked") == np.isinf(healthy.layers.resolution)).all()
    layers = healthy.layers.query("status == 'ok'")[::2]
    for seed, (name, tensor, resolution) in enumerate(zip(layers.name, layers.output, layers.resolution, strict=True)):
        if (golden := full[name].golden).any() and (golden > -9e3).all():
            zero = full._tensors[tensor].zero
            assert not result({tensor: noisy(2 * resolution, seed, zero)}).ok, (name, resolution)
            is_product = name.startswith(("conv", "dense", "up", "down"))  # elsewhere single values fail much sooner
            assert not is_product or result({tensor: noisy(resolution / 10, seed, zero)}).ok, (name, resolution)


@pytest.mark.parametrize("built", [build.cnn, build.encoder, build.lstm, build.detector])
def test_a_full_log_in_float32_is_green_and_says_what_it_rules_out(built):
    result = workbench.compare(*built()[:1], "cpu", built()[1])
    assert result.layers.resolution.median() < 0.002 and "unchecked" not in set(result.layers.status)
    assert str(result).startswith("OK") and "The pass rules out a random error above 0." in str(result)
    assert "only through later" not in str(result)


def test_the_summary_tells_direct_checks_from_the_others():
    model, feed = build.cnn()
    result = workbench.compare(model, "cpu", feed, layers=["conv1", "conv3"])
    assert "3 directly, and 11 only through later layers" in str(result)


def silenced():
    net = build.Net()
    x = net.input("x", net.normal(8, 16))
    lost = net.Mul("lost", net.Tanh("tanh", net.dense("dense", net.Sin("sin", x), 16, 16)), 1e-9)
    return net.done(net.Add("y", x, lost))


def test_a_layer_whose_errors_never_reach_the_log_is_unchecked_and_the_banner_is_not_green(tmp_path):
    model, feed = silenced()
    result = workbench.compare(model, "cpu", feed, layers=[])
    assert list(result.layers.status) == ["unchecked"] * 4 + ["ok"] and math.isinf(result.layers.resolution[0])
    for shown in result, workbench.load(result.save(tmp_path / "result")):
        assert shown.ok and str(shown).startswith("INCONCLUSIVE") and "Log more layers, such as 'dense'" in str(shown)
        assert 'class="verdict imprecise"' in shown.to_html(tmp_path / "report.html").read_text(encoding="utf-8")
    assert str(workbench.compare(model, "cpu", feed)).startswith("OK")


def test_a_log_that_ends_before_the_output_is_not_green():
    model, feed = build.cnn()
    log = dict(list(workbench.record(model, "cpu", feed).items())[:-2])
    result = workbench.compare(model, log, feed)
    assert str(result).startswith("INCONCLUSIVE") and "output 'softmax' was not checked" in result.doubts[0]


def test_the_integers_of_an_output_stand_for_it():
    model, feed = build.quantized(build.cnn())
    log = {name: x for name, x in workbench.record(model, "cpu", feed).items() if x.dtype == np.uint8}
    assert model.graph.output[0].name not in log and str(workbench.compare(model, log, feed)).startswith("OK")


def test_a_blank_first_sample_does_not_hide_what_later_ones_rule_out():
    net = build.Net()
    x = net.input("x", net.normal(8, 16))
    model, feed = net.done(net.Mul("y", net.Cos("cos", net.dense("dense", x, 16, 16)), x))
    blank = {"x": feed["x"] * 0}
    assert "unchecked" in set(workbench.compare(model, "cpu", blank, layers=[]).layers.status)
    assert workbench.compare(model, "cpu", [blank, feed], layers=[]).layers.resolution.max() < 0.05


@pytest.mark.parametrize(("lead", "word"), [(0.008, "INCONCLUSIVE"), (0.0005, "OK")])
def test_a_changed_class_is_green_only_at_a_tie(lead, word):
    net = build.Net()
    scores = np.linspace(0, 1, 1000, dtype=np.float32)[None] + np.float32(lead) * (np.arange(1000) == 999)
    model, feed = net.done(net.MatMul("y", net.input("x", scores), np.eye(1000, dtype=np.float32)))
    y = scores.copy()
    y[0, -2:] += np.float32([0.6, -0.6]) * (y[0, -1] - y[0, -2])
    result = workbench.compare(model, {"y": y}, feed, precision="float16")
    assert result.ok and str(result).startswith(word)
    assert ("gives answer 998 for 999" in str(result)) == (word != "OK")
    assert (
        workbench.compare(model, {"y": y}, feed, precision="float16", accept=[("y", "scale")]).doubts == result.doubts
    )


@pytest.mark.parametrize("factor", [1, 2])
def test_an_error_in_a_layer_that_cannot_be_replayed_shows_at_the_output(monkeypatch, factor):
    def refusing(checker, region, precision, floor=LayerChecker.floor):
        if [layer.name for layer in region.layers] == ["squash"]:
            raise workbench.WorkbenchError("The CPU refuses the device's inputs.")
        return floor(checker, region, precision)

    monkeypatch.setattr(LayerChecker, "floor", refusing)
    net = build.Net()
    squashed = net.Tanh("squash", net.Neg("negate", net.input("x", net.normal(4, 64))))
    model, feed = net.done(net.MatMul("dense", squashed, net.normal(64, 8)))
    result = workbench.compare(model, fakes.with_kernels({}, np.asarray, {"squash": lambda x: x * factor}), feed)
    assert [finding.layers for finding in result.findings if finding.fails] == [("squash",)] * (factor != 1)


def with_outlier(op):
    """One value of the first row is a million times the others. The last row gets that of another input."""
    net = build.Net()
    x = net.normal(2, 4, 24, 32)
    x[0, 0, 0, 0] = 1e6 if op != "Add" else 1e12
    x = net.input("x", x)
    layer = {
        "Add": lambda: net.Add("y", x, 1.5),
        "MatMul": lambda: net.dense("y", x, 32, 32),
        "Conv": lambda: net.conv("y", x, 4, 4),
        "CumSum": lambda: net.CumSum("y", x, np.int64(-1)),
        "AveragePool": lambda: net.AveragePool("y", x, kernel_shape=[2, 2]),
    }[op]()
    return net.done(layer)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("op", ["Add", "MatMul", "Conv", "CumSum", "AveragePool"])
def test_a_large_value_hides_no_wrong_row(op, precision):
    model, feed = with_outlier(op)
    y = fakes.with_kernels({}, np.asarray if precision == "float32" else fakes.storing(precision))(model, feed)["y"]
    assert workbench.compare(model, {"y": y}, feed, precision=precision).ok
    y[0, 0, -1] = y[1, 1, -2]
    assert faults(workbench.compare(model, {"y": y}, feed, precision=precision)) == [("y",)]


def nbits(level):
    net = build.Net(opset=17)
    x = net.normal(1, 6, 256)
    x[0, 0, 7] = 2000
    packed, scales = net.rng.integers(256, size=(64, 8, 16), dtype=np.uint8), np.full(512, 0.02, np.float32)
    sizes = {"K": 256, "N": 64, "bits": 4, "block_size": 32, "accuracy_level": level, "domain": "com.microsoft"}
    net.MatMulNBits("y", net.input("x", x), packed, scales, **sizes)
    model, feed = net.done()
    model.graph.output.add(name="y").type.tensor_type.elem_type = 1
    return model, feed


def test_a_token_with_a_huge_activation_hides_no_other_token_of_an_int4_product():
    model, feed = nbits(4)
    y = fakes.plain(model, feed)["y"]
    assert not workbench.compare(model, fakes.plain(*nbits(0)), feed).findings
    y[:, -1] = 0
    assert faults(workbench.compare(model, {"y": y}, feed)) == [("y",)]


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_inputs_that_are_rounded_to_int8_are_imprecise_in_any_precision(precision):
    model, feed = nbits(0)
    store = np.asarray if precision == "float32" else fakes.storing(precision)
    blocks = store(feed["x"]).reshape(6, -1, 32)
    step = abs(blocks).max(-1, keepdims=True) / 127
    y = store(fakes.plain(model, {"x": (np.rint(blocks / step) * step).reshape(1, 6, -1)})["y"])
    assert causes(workbench.compare(model, {"y": y}, feed, precision=precision)) == [(("y",), "imprecise", "precision")]


def test_a_fused_gelu_may_be_inexact_in_its_tail_and_a_wrong_factor_still_fails():
    require("openvino")
    net = build.Net(opset=15)
    x = net.input("x", np.minimum(net.normal(1, 64, 30) - 3.5, 0.25))
    gate = net.Add("gate", net.Erf("erf", net.Div("div", x, 2**0.5)), 1.0)
    model, feed = net.done(net.Add("y", net.Mul("gelu", net.Mul("mul", x, gate), 0.5), x))
    assert workbench.compare(model, "openvino", feed).ok
    assert faults(workbench.compare(model, fakes.faulty({"gelu": fakes.scaled(1.001)}), feed)) == [("gelu",)]
