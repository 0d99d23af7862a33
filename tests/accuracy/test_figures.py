"""Each figure equals NumPy's, and is of the shipped outputs against the original's."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

import workbench
from tests import build, fakes
from tests.accuracy.models import linear, log_softmax, sqnr_db, vectors
from workbench._cli.main import main

(FLOAT, EXACT), (ROUNDED, COARSE) = linear(), linear(0.5)
XS = vectors(120)
RIGHT, SHIPPED = (np.concatenate(XS) @ weights for weights in (EXACT, COARSE))
LABELS = np.where(np.arange(120) % 5, RIGHT.argmax(1), 3)


def gap(expected, actual):
    return float(np.abs(expected["y"] - actual["y"]).max())


@pytest.fixture(scope="module", params=[workbench.compare, workbench.evaluate])
def result(request):
    return request.param(ROUNDED, "cpu", XS, golden=FLOAT, labels=LABELS, metric=gap)


def test_the_metrics_are_numpys(result):
    table, p, q = result.metrics.set_index("metric"), log_softmax(RIGHT), log_softmax(SHIPPED)
    kl = (np.exp(p) * (p - q)).sum(1)
    assert list(table.index) == ["accuracy", "agreement", "kl", "metric"]
    assert list(table.original) == pytest.approx([np.mean(RIGHT.argmax(1) == LABELS), 1, 0, 0])
    same, errors = RIGHT.argmax(1) == SHIPPED.argmax(1), np.abs(RIGHT - SHIPPED).max(1)
    assert list(table.shipped) == pytest.approx(
        [np.mean(SHIPPED.argmax(1) == LABELS), same.mean(), kl.mean(), errors.mean()], 1e-4
    )
    assert table.p99["kl"] == pytest.approx(np.percentile(kl, 99), 1e-4)
    assert ((table.low < table.difference) & (table.difference < table.high)).all()


def test_every_table_is_against_the_original(result):
    same = RIGHT.argmax(1) == SHIPPED.argmax(1)
    assert list(result.samples.top1) == list(same) and result.accuracy.top1[0] == pytest.approx(same.mean())
    assert list(result.samples.sqnr_db) == pytest.approx(list(map(sqnr_db, SHIPPED, RIGHT)), abs=0.01)
    assert result.samples.device_sqnr_db.min() > 100
    first = result.top5.iloc[0]
    assert (first.golden_class, first.device_class) == (
        RIGHT[first["sample"]].argmax(),
        SHIPPED[first["sample"]].argmax(),
    )
    assert first.golden_class != first.device_class


def test_regressions_are_the_samples_that_only_the_original_gets_right(result):
    lost = np.flatnonzero((RIGHT.argmax(1) == LABELS) & (SHIPPED.argmax(1) != LABELS))
    table = result.regressions
    assert sorted(table["sample"]) == list(lost) and table.kl.is_monotonic_decreasing and len(lost) > 3
    assert list(table.shipped) == list(SHIPPED.argmax(1)[table["sample"]])


def test_without_labels_regressions_are_the_changed_answers():
    found = workbench.evaluate(ROUNDED, "cpu", iter(XS), golden=FLOAT).regressions["sample"]
    assert sorted(found) == list(np.flatnonzero(RIGHT.argmax(1) != SHIPPED.argmax(1)))


def test_the_figures_are_stored_and_shown(result, tmp_path):
    loaded = workbench.load(result.save(tmp_path / "result"))
    assert loaded.metrics.equals(result.metrics) and loaded.regressions.equals(result.regressions)
    assert str(loaded) == str(result) and "Samples that got worse" in loaded._repr_html_()
    assert len(json.loads(result.to_json(tmp_path / "result.json").read_text())["regressions"]) == len(
        result.regressions
    )


def test_workers_and_logs_give_the_same_figures(result):
    with ThreadPoolExecutor(2) as pool:
        spread = workbench.evaluate(ROUNDED, "cpu", XS, golden=FLOAT, labels=LABELS, metric=gap, executor=pool)
    log = workbench.record(ROUNDED, "cpu", XS, layers=[])
    logged = workbench.evaluate(ROUNDED, log, None, golden=FLOAT, labels=iter(LABELS), metric=gap)
    for other in spread, logged:
        assert list(other.metrics.shipped) == pytest.approx(list(result.metrics.shipped), 1e-4)


@pytest.mark.parametrize("labels", [LABELS, LABELS.reshape(15, 8)], ids=["flat", "by batch"])
def test_batches_give_the_same_figures_and_intervals(labels, result):
    batches = list(np.concatenate(XS).reshape(15, 8, 32))
    table = workbench.evaluate(ROUNDED, "cpu", batches, golden=FLOAT, labels=labels).metrics
    np.testing.assert_allclose(table[["shipped", "low"]], result.metrics[["shipped", "low"]][:3], 1e-3)


def test_evaluate_judges_the_layers_of_the_worst_sample_under_its_own_number():
    model, _ = build.cnn(width=4, size=6)
    xs = list(np.random.default_rng(0).standard_normal((40, 1, 3, 6, 6), np.float32))
    tapped = set()

    def device(model, feed):
        tapped.update([feed["x"].tobytes()] * (len(model.graph.output) > 1) if "x" in feed else [])
        is_odd = "x" in feed and np.array_equal(feed["x"], xs[27])
        return fakes.faulty({"conv2": np.negative} if is_odd else {})(model, feed)

    result = workbench.evaluate(model, device, xs)
    assert [(finding.layers, finding.sample) for finding in result.findings] == [(("conv2",), 27)]
    assert list(result.samples.status).count("unchecked") == 38 and "on 2 of 40 samples" in str(result)
    assert len(tapped) < 5 and result["conv2", 13].sample == 13


def test_a_wrong_output_that_does_not_come_again_is_no_clear_pass():
    calls = iter(range(10**6))

    def device(model, feed):
        return {name: x * np.float32(1.2 if next(calls) == 20 else 1) for name, x in fakes.plain(model, feed).items()}

    result = workbench.evaluate(FLOAT, device, XS)
    assert str(result).startswith("INCONCLUSIVE") and "may be flaky" in result.doubts[0]


def test_a_bad_sample_keeps_the_figures_so_far():
    with pytest.raises(workbench.WorkbenchError, match="Sample 50") as raised:
        workbench.evaluate(ROUNDED, "cpu", [*XS[:50], np.zeros(3), *XS], golden=FLOAT)
    assert raised.value.partial.metrics.shipped[0] == np.mean(RIGHT.argmax(1)[:50] == SHIPPED.argmax(1)[:50])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"labels": LABELS[:5]}, "only 5 label"),
        ({"labels": [*LABELS, 1]}, "has 121 labels"),
        ({"labels": LABELS + 1}, "Count them from 0"),
        ({"labels": ["cat"] * 120}, "It holds 'cat'"),
        ({"labels": LABELS + 0.5}, "the number of each sample's class"),
        ({"labels": 3}, "This is int"),
        ({"at_least": {"accuracy": 0.5}}, "Pass labels="),
        ({"at_most": {"perplexity": 9}}, "gives no 'perplexity'"),
        ({"at_most": 0.1}, "Pass that function too"),
        ({"steps": 3}, "use compare"),
    ],
)
def test_bad_arguments_are_refused(options, words):
    with pytest.raises(workbench.WorkbenchError, match=words):
        workbench.evaluate(ROUNDED, "cpu", XS, golden=FLOAT, **options)


def test_at_most_bounds_a_built_in_metric_or_the_users():
    kl = workbench.evaluate(ROUNDED, "cpu", XS, golden=FLOAT).metrics.shipped[1]
    for factor in 0.99, 1.01:
        assert workbench.evaluate(ROUNDED, "cpu", XS, golden=FLOAT, at_most={"kl": kl * factor}).usable == (factor > 1)
    with pytest.raises(AssertionError, match=r"at most 0\.1 is needed"):
        workbench.assert_matches(ROUNDED, "cpu", XS[:3], golden=FLOAT, metric=gap, at_most=0.1)


@pytest.mark.parametrize(("bound", "code"), [("--at-least accuracy=0.5", 0), ("--at-most kl=0.001", 1)])
@pytest.mark.parametrize(("start", "end"), [("", "\n"), ("\ufeff", "\r\n")])
def test_the_command_reads_labels(bound, code, start, end, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(ROUNDED, "model.onnx")
    onnx.save(FLOAT, "float.onnx")
    np.save("x.npy", np.concatenate(XS))
    Path("labels.txt").write_bytes((start + "".join(f"{label}{end}" for label in LABELS)).encode())
    assert (
        main(f"evaluate model.onnx cpu --inputs x.npy --golden float.onnx --labels labels.txt {bound}".split()) == code
    )
    assert f"'accuracy' is {np.mean(SHIPPED.argmax(1) == LABELS):.4g}" in capsys.readouterr().out
