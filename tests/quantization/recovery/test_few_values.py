"""A quantized tensor may have too few different values to show its grid. Its replay then tells."""

import numpy as np
import pytest

from workbench._quantization.recovery.activations import Activation, explaining_grid, fitted

RIGHT = np.linspace(-1, 3, 24, dtype=np.float32)


@pytest.mark.parametrize(
    ("expected", "scale", "zero"),
    [
        (RIGHT + 2, 0.5 / 255, 0),  # all lie above the range
        (RIGHT / 4 - 0.7, 0.001, 0),  # most lie below it
        (RIGHT, 2, 128),  # the range suits much larger values
        (np.where(RIGHT > 0, RIGHT, np.float32(-3e38)), 3e38 / 255, 255),  # an attention mask
    ],
)
def test_the_grid_turns_the_replay_into_the_log(expected, scale, zero):
    logged = ((np.rint(expected / scale) + zero).clip(0, 255) - zero).astype(np.float32) * np.float32(scale)
    np.testing.assert_allclose(explaining_grid(logged, expected).params.rounded(expected), logged, rtol=1e-5)


@pytest.mark.parametrize(
    "logged",
    [RIGHT, np.zeros_like(RIGHT), np.ones_like(RIGHT), np.rint(RIGHT[::-1]), np.rint(RIGHT + 1), np.floor(RIGHT)],
)
def test_other_values_get_no_grid(logged):
    assert explaining_grid(logged, RIGHT) is None


def test_rounding_to_few_steps_hardly_shrinks_a_raw_scale():
    """A scale that is a little too small in each layer adds up to a false alarm in a deep model."""
    expected = np.random.default_rng(0).normal(0, 0.3, 30_000).clip(0).astype(np.float32)
    found = fitted(Activation("raw"), np.rint(expected / 0.1).astype(np.uint8), expected)
    assert (found.scale, found.zero) == (pytest.approx(0.1, rel=3e-3), 0)


def test_scores_beside_a_float16_mask_get_no_grid():
    expected = np.where(RIGHT > 0, RIGHT, np.float32(-3e38))
    assert explaining_grid(expected.clip(-65504).astype(np.float16).astype(np.float32), expected) is None
