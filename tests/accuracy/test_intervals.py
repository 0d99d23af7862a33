"""Each interval covers the true difference in about 95% of simulated data sets."""

import math

import numpy as np
import pytest

from workbench._accuracy.means import Mean

SETS = 400


def accuracy(rng, n):
    draw = rng.random((n, 1))
    return Mean(ends=(-1, 1)), draw < 0.8, (draw < 0.74) | (draw > 0.98), None, -0.04


def agreement(rng, n):
    return Mean(ends=(-1, 0)), np.ones((n, 1)), rng.random((n, 1)) > 0.03, None, -0.03


def tokens(rng, n):
    """The positions of one text are alike, and texts differ in length."""
    same, used = rng.random((n, 40)) > rng.beta(2, 6, (n, 1)), np.arange(40) < rng.integers(10, 40, (n, 1))
    return Mean(ends=(-1, 0)), used, same, used, -0.25


def kl(rng, n):
    return Mean(ends=(0, math.inf)), np.zeros((n, 1)), rng.lognormal(-3, 1, (n, 1)), None, math.exp(-2.5)


def perplexity(rng, n):
    original = rng.normal(3, 0.5, (n, 1)) + rng.normal(0, 1, (n, 30))
    shipped = original + rng.normal(0.2, 0.1, (n, 1)) + rng.normal(0, 0.5, (n, 30))
    return Mean(is_exponent=True), original, shipped, None, math.exp(3.2) - math.exp(3)


@pytest.mark.parametrize("simulate", [accuracy, agreement, tokens, kl, perplexity])
@pytest.mark.parametrize(("samples", "lowest", "highest"), [(30, 0.9, 1), (100, 0.92, 0.99)])
def test_an_interval_covers_the_truth(simulate, samples, lowest, highest):
    rng, covered = np.random.default_rng(0), 0
    for _ in range(SETS):
        mean, original, shipped, used, truth = simulate(rng, samples)
        mean.add(original, shipped, np.ones(shipped.shape, bool) if used is None else used)
        row = mean.row("")
        covered += row.low <= truth <= row.high
    assert lowest <= covered / SETS <= highest


def test_no_changed_answer_is_no_proof_of_none_and_one_text_has_no_interval():
    (same := Mean(ends=(-1, 0))).add(*[np.ones((20, 1), bool)] * 3)
    assert same.row("").low < -0.1
    (one := Mean()).add(np.zeros((1, 50)), np.linspace(0, 1, 50)[None], np.ones((1, 50), bool))
    assert one.row("").high == math.inf
