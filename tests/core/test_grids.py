import ml_dtypes
import numpy as np
import pytest

from workbench._core.grids import ANY_8_BITS, find_grid, fit_scale, is_whole


def on_grid(seed, bits):
    rng = np.random.default_rng(seed)
    scale, top = np.float32(10 ** rng.uniform(-6, 3)), 2**bits - 1
    zero = rng.integers(top + 1)
    codes = np.rint(zero + rng.normal(0, top / 6, 2000)).clip(0, top)
    return (codes - zero).astype(np.float32) * scale, scale


@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize("seed", range(20))
def test_the_scale_of_dequantized_values_is_found(seed, bits):
    values, scale = on_grid(seed, bits)
    grid = find_grid(values)
    assert grid.scale == pytest.approx(scale, rel=1e-6) and grid.bits == bits and grid.certain


@pytest.mark.parametrize("seed", range(10))
def test_it_is_found_through_printed_digits(seed):
    values, scale = on_grid(seed, 8)
    printed = np.float32([float(f"{value:g}") for value in values])
    assert find_grid(printed, (5e-6, 0)).scale == pytest.approx(scale, rel=1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("size", [3, 10, 100, 5000])
def test_floats_lie_on_no_certain_grid(size, dtype):
    for seed in range(20):
        grid = find_grid(np.random.default_rng(seed).normal(seed % 3, 1, size).astype(dtype).astype(np.float32))
        assert grid is None or not grid.certain


@pytest.mark.parametrize("size", [8, 64, 5000])
def test_float16_values_with_their_lowest_bit_set_lie_on_none_either(size):
    for seed in range(20):
        values = np.random.default_rng(seed).uniform(0.1, 1, size).astype(np.float16).astype(np.float32)
        grid = find_grid((values.view(np.uint32) | 1).view(np.float32))
        assert grid is None or not grid.certain


@pytest.mark.parametrize("decimals", [2, 3, 4])
def test_printed_decimals_are_no_grid(decimals):
    values = np.random.default_rng(0).normal(size=500).round(decimals).astype(np.float32)
    assert find_grid(values, (0, 0.5 * 10.0**-decimals)) is None


@pytest.mark.parametrize("values", [[], [0, 0], [1.5] * 9, [1, np.nan, 2], [1, np.inf, 2], [3e38, -3e38, 1e-45]])
def test_values_that_tell_nothing_have_no_grid(values):
    assert find_grid(np.float32(values)) is None


def test_each_row_of_codes_gets_its_own_scale_and_offset():
    real = np.float32([-1, 0, 0.5, 2])
    scale, offset = fit_scale(np.uint8([[0, 2, 3, 6], [10, 30, 40, 70], [7, 7, 7, 7]]), real)
    np.testing.assert_allclose([scale, offset], [[0.5, 0.05, 0], [-1, -1.5, real.mean()]])


@pytest.mark.parametrize(
    ("values", "whole", "in_8_bits"),
    [([-128.0, 255.0], True, True), ([0, 256], True, False), ([1.0, 1.5], False, False), ([np.inf], False, False)],
)
def test_whole_numbers_are_told_with_and_without_limits(values, whole, in_8_bits):
    assert (is_whole(np.array(values)), is_whole(np.array(values), ANY_8_BITS)) == (whole, in_8_bits)
