"""The map between the indices is recovered from noisy and repeated values, and other damage gets none."""

import numpy as np
import pytest

from tests import fakes
from tests.diagnose.places.moves import FORMATS, MOVES
from workbench._diagnose.places.rearrangements import rearrangement

RIGHT = np.random.default_rng(0).standard_normal((2, 12, 9, 10), np.float32)
CODES = np.rint(RIGHT * 30).clip(0).astype(np.uint8)
# The right values, and those of a right device.
KINDS = {
    "float32": (RIGHT, RIGHT),
    "bfloat16": (RIGHT, fakes.storing("bfloat16")(RIGHT)),
    "codes after a Relu": (CODES, CODES + (np.random.default_rng(1).random(CODES.shape) < 0.02)),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", MOVES)
def test_the_map_is_named(name, kind):
    (words, move), (right, computed) = MOVES[name], KINDS[kind]
    found = rearrangement(move(computed), right)
    assert words in found.words and found.is_device_format == (name in FORMATS)
    assert np.array_equal(found.values, move(right)) or np.abs(found.values - move(computed).astype("f")).max() <= 1


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "damage",
    [fakes.garbled, fakes.one_element, lambda x: x * (np.arange(10) < 8), lambda x: np.sort(x, None).reshape(x.shape)],
    ids=["noise", "one value", "tail", "sorted"],
)
def test_other_damage_has_no_map(damage, kind):
    right, computed = KINDS[kind]
    assert rearrangement(damage(computed.copy()), right) is None


def test_padding_may_hold_anything():
    buffer = np.full((2, 12, 9, 16), np.nan, np.float32)
    buffer[..., :10] = RIGHT
    assert "rows of 10 values padded to 16" in rearrangement(buffer.ravel(), RIGHT).words


def test_further_results_are_no_padding():
    assert rearrangement(RIGHT, RIGHT[..., :7]) is None


def test_a_long_wave_is_searched_too():
    wave = np.random.default_rng(0).standard_normal(200_000).astype(np.float32)
    assert "offset of 5" in rearrangement(np.append(np.zeros(5, "f"), wave[:-5]), wave).words
