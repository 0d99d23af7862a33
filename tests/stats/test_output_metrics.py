"""Each sample's top classes, and the user's own metric."""

import numpy as np
import pytest

import workbench
from tests import build, fakes
from tests.pipeline.sets import rare_fault, samples

MODEL, _ = build.cnn(width=4, size=6)


def test_a_classifier_gets_top1_and_top5_agreement():
    def swap_best_two(scores):
        first, second = np.argsort(-scores[0])[:2]
        scores[0, [first, second]] = scores[0, [second, first]]
        return scores

    right = workbench.compare(MODEL, "cpu", samples(3)).samples
    wrong = workbench.compare(MODEL, fakes.faulty({"softmax": swap_best_two}), samples(3))
    assert (right.top1.mean(), right.top5.mean()) == (1, 1)
    assert (wrong.samples.top1.mean(), wrong.samples.top5.mean()) == (0, 1)
    assert "agrees in 0.0% of cases" in str(wrong)


def test_a_metric_adds_columns_and_may_ask_for_the_sample(tmp_path):
    def measure(expected, actual, sample):
        return {"gap": np.abs(expected["softmax"] - actual["softmax"]).max(), "status": sample}

    result = workbench.compare(MODEL, rare_fault, samples(3, odd=1), metric=measure)
    assert list(result.samples.gap > 1e-4) == [False, True, False]
    assert list(result.samples.metric_status) == [0, 1, 2]
    assert workbench.load(result.save(tmp_path / "result")).samples.equals(result.samples)
    with pytest.raises(workbench.WorkbenchError, match="metric= raised"):
        workbench.compare(MODEL, "cpu", metric=lambda expected, actual: "good")
