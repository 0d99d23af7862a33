"""What makes each kind of output usable. The shipped model is the float one with some damage to its output."""

import numpy as np
import pytest

import workbench
from tests import build, fakes
from tests.accuracy.models import linear, pictures, stack, vectors


def headed(ending, shape):
    net = build.Net(opset=17)
    return net.done(net.Identity("y", ending(net, net.input("x", net.normal(*shape)))))[0], shape


def conv1d(net, x):
    return net.Conv("head", x, net.normal(1, 1, 9))


KINDS = {
    "classes": headed(lambda net, x: net.dense("head", x, 32, 10), (1, 32)),
    "probabilities": headed(lambda net, x: net.Softmax("soft", net.dense("head", x, 32, 10)), (1, 32)),
    "frames": headed(lambda net, x: net.LogSoftmax("soft", net.dense("head", x, 32, 30)), (1, 20, 32)),
    "pixels": headed(lambda net, x: net.conv("head", x, 8, 6), (1, 8, 9, 9)),
    "pixels last": headed(
        lambda net, x: net.Transpose("last", net.conv("head", x, 8, 6), perm=[0, 2, 3, 1]), (1, 8, 6, 6)
    ),
    "detections": headed(
        lambda net, x: net.Sigmoid("score", net.Sub("rare", net.dense("head", x, 8, 4), 2.0)), (1, 300, 8)
    ),
    "embedding": headed(lambda net, x: net.LpNormalization("unit", net.dense("head", x, 32, 64)), (1, 32)),
    "regression": headed(lambda net, x: net.dense("head", x, 32, 1), (1, 32)),
    "audio": headed(conv1d, (1, 1, 400)),
    "flat audio": headed(lambda net, x: net.Squeeze("flat", conv1d(net, x), [1]), (1, 1, 400)),
    "picture": headed(lambda net, x: net.Conv("head", x, np.ones((3, 3, 1, 1), np.float32)), (1, 3, 12, 12)),
}
CLASS_AXES = {"classes": 1, "probabilities": 1, "frames": 2, "pixels": 1, "pixels last": 3}


def evaluated(kind, damage, count=80, gains=lambda index: 1, **options):
    model, shape = KINDS[kind]
    xs = [
        x * np.float32(gains(at)) for at, x in enumerate(np.random.default_rng(1).standard_normal((count, *shape), "f"))
    ]
    log = workbench.record(model, "cpu", xs, layers=[])
    for index, sample in enumerate(log.samples):
        sample.tensors["y"] = damage(sample.tensors["y"].copy(), index).astype(np.float32)
    return workbench.evaluate(model, log, xs, **options)


def noisy(share):
    return lambda y, index: y + np.random.default_rng(index).normal(0, share * np.sqrt(np.mean(y**2)), y.shape)


@pytest.mark.parametrize("kind", KINDS)
def test_a_little_noise_is_usable_and_only_classes_get_a_top1(kind):
    result = evaluated(kind, noisy(0.003))
    assert result.usable is True and result.accuracy.top1.notna()[0] == (kind in CLASS_AXES)


@pytest.mark.parametrize("kind", CLASS_AXES)
@pytest.mark.parametrize(("every", "usable"), [(5, False), (80, True)])
def test_over_a_tenth_of_the_clear_answers_may_not_change(kind, every, usable):
    def swap_best_two(y, index):
        rows = np.moveaxis(y, CLASS_AXES[kind], -1)
        best = np.argsort(rows)[..., -2:]
        if index % every == 1:
            np.put_along_axis(rows, best, np.take_along_axis(rows, best[..., ::-1], -1), -1)
        return y

    result = evaluated(kind, swap_best_two, 160)
    assert result.usable is usable and result.accuracy.top1[0] == pytest.approx(1 - 1 / every)


@pytest.mark.parametrize("cap", [0.24, 0.45])
def test_detections_below_a_usual_threshold_are_lost(cap):
    result = evaluated("detections", lambda y, _: np.minimum(y, cap), gains=lambda _: 1.5)
    assert result.usable is False and "clear detections" in str(result)


@pytest.mark.parametrize("kind", ["audio", "regression", "picture"])
def test_a_loud_sample_does_not_hide_the_lost_ones(kind):
    result = evaluated(kind, lambda y, index: y * (index % 20 == 0), gains=lambda index: 0.01 if index % 20 else 1)
    assert result.accuracy.sqnr_db[0] > 20 and result.usable is False and len(result.regressions) == 76


@pytest.mark.parametrize("offset", [10.0, 1000.0])
def test_one_output_for_every_input_is_not_usable(offset):
    net = build.Net(opset=17)
    bias = net.normal(64, scale=offset)
    KINDS["offset"] = headed(
        lambda net, x: net.Abs("size", net.Add("sum", net.dense("head", x, 32, 64), bias)), (1, 32)
    )
    result = evaluated("offset", lambda y, _: np.abs(bias)[None])
    del KINDS["offset"]
    assert result.usable is False and "the same for every input" in str(result)


def test_too_few_samples_are_no_verdict_and_no_green_banner():
    few, enough = (workbench.compare(linear(0.3)[0], "cpu", vectors(n), golden=linear()[0]) for n in (3, 200))
    assert few.ok and few.usable is None and "too few to tell" in str(few)
    assert 'class="verdict ok' not in few._repr_html_() and enough.usable is True
    assert workbench.compare(linear(0.01)[0], "cpu", vectors(1), golden=linear()[0]).usable is True


def test_a_quantized_model_is_not_its_own_original():
    model = workbench.quantize(stack(), "vsi-sim", pictures())
    result = workbench.compare(model, "cpu", pictures(2))
    assert result.ok and result.usable is None and 'class="verdict ok' not in result._repr_html_()
    for gate in {"usable": True}, {"metric": lambda expected, actual: 1, "at_least": 0.5}:
        with pytest.raises(AssertionError, match="golden="):
            workbench.assert_matches(model, "cpu", pictures(2), **gate)
    workbench.assert_matches(model, "cpu", pictures(2), metric=lambda expected, actual, sample: 1, at_least=0.5)
    workbench.assert_matches(model, "cpu", pictures(2), golden=model, usable=True)


@pytest.mark.parametrize("ending", ["Sigmoid", "Identity", "ArgMax"])
def test_labels_work_with_one_score_or_a_class_number(ending):
    net = build.Net(opset=17)
    weights = net.normal(32, 2 if ending == "ArgMax" else 1)
    head = net.MatMul("head", net.input("x", vectors(1)[0]), weights)
    model, _ = net.done(getattr(net, ending)("y", head, **({"axis": 1} if ending == "ArgMax" else {})))
    scores = np.concatenate(vectors(20)) @ weights
    labels = (scores.argmax(1) if ending == "ArgMax" else scores[:, 0] > 0) ^ (np.arange(20) < 5)
    assert workbench.evaluate(model, "cpu", vectors(20), labels=labels).metrics.shipped[0] == 0.75


def test_the_layer_whose_rounding_ruins_a_model_is_named_though_it_is_no_fault():
    net = build.Net(opset=17)
    x = net.Tanh("first", net.input("x", net.normal(4, 64)))
    x = net.Tanh("last", net.Sub("back", net.Add("far", x, 3000.0), 3000.0))
    result = workbench.compare(net.done(x)[0], fakes.narrow("float16"), net.feed, precision="float16")
    assert result.ok and result.usable is False and "costs most at Add 'far'" in str(result)
