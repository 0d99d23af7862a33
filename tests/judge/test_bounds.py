"""Each class of operator has its own bound, and the CPU's own error accuses nobody."""

import numpy as np
import pytest

import workbench
from tests import build, fakes, random_graphs
from tests.judge import honest
from tests.judge.verdicts import causes, faults, require


def noisy(share):
    return lambda x: x * (1 + share * np.random.default_rng(0).standard_normal(x.shape, np.float32))


@pytest.mark.parametrize("terms", [8, 576, 16384])
@pytest.mark.parametrize("op", ["MatMul", "Conv"])
@pytest.mark.parametrize("signs", [np.positive, np.abs])
def test_a_thousandth_of_noise_in_a_float32_product_is_a_fault(signs, op, terms):
    net = build.Net()
    shapes = [(4, terms), (terms, 32)] if op == "MatMul" else [(1, terms, 3, 3), (16, terms, 1, 1)]
    x, weights = (signs(net.normal(*shape)) for shape in shapes)
    model, feed = net.done(getattr(net, op)("y", net.input("x", x), weights))
    assert causes(workbench.compare(model, fakes.faulty({"y": noisy(1e-3)}), feed)) == [(("y",), "fault", "unknown")]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("op", ["MatMul", "ReduceSum"])
def test_a_sequential_sum_of_16384_positive_terms_is_ok(op, seed):
    net = build.Net(seed)
    x = net.input("x", abs(net.normal(4, 16384)))
    model, feed = net.done(
        net.MatMul("y", x, abs(net.normal(16384, 8))) if op == "MatMul" else net.ReduceSum("y", x, [1])
    )
    kernels = {"MatMul": honest.sequential_matmul(np.float32), "ReduceSum": lambda x, _: np.cumsum(x, 1)[:, -1:]}
    assert not workbench.compare(model, fakes.with_kernels(kernels), feed).findings


@pytest.mark.parametrize("terms", [16384, 65536])
@pytest.mark.parametrize(("value", "weight"), [(1, 0.1), (0.7, 1)])
def test_a_sequential_product_of_equal_terms_is_ok(value, weight, terms):
    net = build.Net()
    x = net.input("x", np.full((2, terms), value, np.float32))
    model, feed = net.done(net.MatMul("y", x, np.full((terms, 4), weight, np.float32)))
    assert not workbench.compare(model, fakes.with_kernels({"y": honest.sequential_matmul(np.float32)}), feed).findings
    assert not workbench.compare(model, fakes.faulty({"y": fakes.scaled(1.01)}), feed).ok


@pytest.mark.parametrize("mean", [lambda x: x.astype(float).mean((2, 3)), lambda x: np.cumsum(x)[-1:, None] / x.size])
@pytest.mark.parametrize("op", ["ReduceMean", "GlobalAveragePool"])
def test_equal_terms_may_be_added_in_any_order(op, mean):
    net = build.Net()
    x = net.input("x", np.full((1, 1, 640, 640), 0.7, np.float32))
    model, feed = net.done(getattr(net, op)("y", x, *[[2, 3]] * (op == "ReduceMean")))
    assert workbench.compare(model, {"y": mean(feed["x"]).astype(np.float32)[..., None, None]}, feed).ok


@pytest.mark.parametrize("level", [0.5, 1, 128])
def test_the_exact_norm_of_a_flat_picture_has_no_finding(level):
    net = build.Net()
    x = net.input("x", np.full((1, 4, 224, 224), level, np.float32) * net.normal(4, 1, 1))
    model, feed = net.done(net.InstanceNormalization("y", x, np.ones(4, np.float32), np.zeros(4, np.float32)))
    assert abs(fakes.plain(model, feed)["y"]).max() > 1e-3
    assert not workbench.compare(model, {"y": np.zeros_like(feed["x"])}, feed).findings
    assert not workbench.compare(model, {"y": np.full_like(feed["x"], 1000)}, feed).ok


def test_subnormal_weights_may_be_flushed():
    net = build.Net()
    weights = net.normal(16, 64, 1, 1, scale=0.1) * np.float32([1e-37, 1e-39, *[1] * 14]).reshape(-1, 1, 1, 1)
    model, feed = net.done(net.Conv("y", net.input("x", 100 * abs(net.normal(1, 64, 1, 1))), weights))
    flushed = (weights * (abs(weights) >= 2.0**-126))[:, :, 0, 0] @ feed["x"].ravel()
    assert not workbench.compare(model, {"y": flushed.reshape(1, 16, 1, 1)}, feed).findings


@pytest.mark.parametrize("factor", [None, 255.0])
def test_the_cpus_error_in_a_sigmoids_tail_is_not_blamed_on_the_first_layer(factor):
    net = build.Net()
    x = net.Relu("relu", net.conv("stem", net.input("x", net.normal(1, 3, 16, 16)), 3, 16))
    y = net.Sigmoid("sigmoid", net.Sub("logits", net.conv("head", x, 16, 1), 15.0))
    model, feed = net.done(net.Mul("pixels", y, factor) if factor else y)
    result = workbench.compare(model, fakes.with_kernels({"stem": honest.winograd}), feed)
    assert {name for finding in result.findings for name in finding.layers} <= ({"sigmoid"} if factor else set())


def test_a_float64_model_that_is_computed_in_float32_gets_one_finding():
    net = build.Net(dtype=np.float64)
    model, feed = net.done(net.Tanh("y", net.dense("product", net.input("x", net.normal(4, 16)), 16, 16)))
    device = fakes.with_kernels({}, lambda x: x.astype(np.float32).astype(np.float64))
    assert causes(workbench.compare(model, device, feed)) == [(("product", "y"), "imprecise", "precision")]
    assert not workbench.compare(model, "cpu", feed).findings


def test_rare_errors_of_a_few_steps_are_a_fault_of_a_function_and_of_a_dict_alike():
    net = build.Net()
    model, feed = net.done(net.QuantizeLinear("q", net.input("x", net.normal(40, 50)), 0.08, np.uint8(127)))
    device = fakes.faulty({"q": lambda x: x + np.resize(np.uint8([5] + [0] * 499), x.shape)})
    assert faults(workbench.compare(model, device, feed)) == [("q",)]
    assert faults(workbench.compare(model, dict(workbench.record(model, device, feed)), feed)) == [("q",)]


def test_weights_that_are_rounded_again_to_fit_int8_are_imprecise_and_other_weights_a_fault():
    net, step = build.Net(), np.float32(0.01)
    weights = net.rng.integers(170, 230, (64, 8)).astype(np.uint8)
    weights[0, 3] = 0  # 200 steps below the zero point
    x = net.DequantizeLinear("real", net.input("x", net.rng.integers(256, size=(50, 64), dtype=np.uint8)), step)
    product = net.MatMul("product", x, net.DequantizeLinear("weights", weights, step, np.uint8(200)))
    model, feed = net.done(net.QuantizeLinear("y", product, step, np.uint16(30000)))

    def verdict(factor, **options):
        steps = weights - 200.0
        steps[:, 3] = np.rint(steps[:, 3] / factor) * factor
        y = np.rint(feed["x"] @ steps * step + 30000).astype(np.uint16)
        return [found[1:] for found in causes(workbench.compare(model, {"y": y}, feed, **options))]

    assert verdict(200 / 128) == [("imprecise", "precision")]
    assert verdict(200 / 128, strict=True)[0][0] == verdict(200 / 16)[0][0] == "fault"


@pytest.mark.parametrize("seed", range(0, 24, 2))
@pytest.mark.parametrize("device", ["cpu", "openvino"])
def test_a_random_graph_raises_no_alarm(device, seed):
    require(device)
    model, feed = random_graphs.random_model(seed)
    workbench.assert_matches(model, device, feed)
