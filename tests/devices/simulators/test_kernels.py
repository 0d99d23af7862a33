"""The kernels against plain statements of each NPU's arithmetic, on every path that this CPU has."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from workbench._devices.simulators.kernels import PATHS, Conv, Cpu, FullyConnected, matmul
from workbench._devices.simulators.requantize import dpu, fixed_point, floating

BYTES = (np.uint8, np.int8)
MIXES = list(itertools.product(BYTES, BYTES))


@pytest.fixture(params=list(PATHS))
def cpu(request):
    return Cpu(request.param, threads=3)


def codes(rng, dtype, shape=()):
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def centred(values, zero):
    return values.astype(np.int64) - np.asarray(zero, np.int64)


def saturate(steps, zero, dtype):
    return np.clip(steps + int(zero), np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


def plain_fixed_point(total, ratio, bits):
    pattern = np.asarray(ratio, np.float32).view(np.int32).astype(np.int64)
    multiplier, shift = (pattern & 0x7FFFFF | 0x800000) >> (23 - bits), 127 + bits - (pattern >> 23)
    whole, rest = np.divmod(total * multiplier, 1 << shift)
    return whole + (2 * rest + whole % 2 > 1 << shift)


def plain_dpu(sums, bias, shift, bias_shift, leak=256):
    """Counts in units of 2**-16 of the accumulator, and the leak in 256ths."""
    total = (sums << 16) + (bias.astype(np.int64) << 16 + bias_shift)
    total = total * np.where(total < 0, leak, 256)
    return (total + (1 << shift + 23)) >> shift + 24


def plain_conv(x, weights, strides, dilations, pads, group):
    rank = x.ndim - 2
    x = np.pad(x, [(0, 0), (0, 0), *zip(pads[:rank], pads[rank:], strict=True)])
    spans = (np.array(weights.shape[2:]) - 1) * dilations + 1
    windows = np.lib.stride_tricks.sliding_window_view(x, spans, range(2, x.ndim))
    windows = windows[:, :, *(slice(None, None, step) for step in (*strides, *dilations))]
    place, tap = "xyz"[:rank], "ijk"[:rank]
    groups = zip(np.split(windows, group, 1), np.split(weights, group), strict=True)
    return np.concatenate([np.einsum(f"nc{place}{tap},oc{tap}->no{place}", *pair) for pair in groups], 1)


def random_requantizer(rng, sums, bias):
    """One of the flavours, scaled to the sums, and what it should give. Channels come last."""
    dtype, flavour = BYTES[rng.integers(2)], rng.integers(4)
    zero, spread = codes(rng, dtype), np.abs(sums + bias).mean() + 200
    channels = sums.shape[-1] if rng.integers(2) else 1
    if flavour == 0:
        shift, bias_shift = int(np.log2(spread / 40)) + rng.integers(0, 2, channels), rng.integers(-4, 1, channels)
        steps = plain_dpu(sums, bias, shift, bias_shift)
        return dpu(shift, zero, dtype, bias_shift=bias_shift), saturate(steps, zero, dtype)
    x_scale, weight_scale = np.float32(0.0187), rng.uniform(0.01, 0.02, channels).astype(np.float32)
    y_scale = np.float32(spread * 6e-6)
    ratio = x_scale * weight_scale / y_scale
    if flavour == 1:
        steps = np.rint((sums + bias).astype(np.float32) * ratio)
        return floating(x_scale, weight_scale, y_scale, zero, dtype), saturate(steps, zero, dtype)
    bits = 15 if flavour == 2 else 23
    steps = plain_fixed_point(sums + bias, ratio, bits)
    return fixed_point(x_scale, weight_scale, y_scale, zero, dtype, bits=bits), saturate(steps, zero, dtype)


def check_conv(rng, cpu, x_shape, weight_shape, strides, dilations, pads, group):
    x_type, weight_type = MIXES[rng.integers(4)]
    x, x_zero, weights = codes(rng, x_type, x_shape), codes(rng, x_type), codes(rng, weight_type, weight_shape)
    weight_zero = codes(rng, weight_type, len(weights) if rng.integers(2) else 1)
    bias = rng.integers(-20_000, 20_000, len(weights), np.int32)
    sums = plain_conv(centred(x, x_zero), centred(weights.T, weight_zero).T, strides, dilations, pads, group)
    requantizer, expected = random_requantizer(rng, np.moveaxis(sums, 1, -1), bias)
    actual = Conv(weights, weight_zero, bias, strides, dilations, group)(x, x_zero, pads, requantizer, cpu)
    np.testing.assert_array_equal(actual, np.moveaxis(expected, -1, 1), strict=True)


def requantized(totals, requantizer, cpu):
    """What the kernel makes of each total, in every lane of a vector."""
    layer = FullyConnected(np.zeros((len(totals), 1), np.int8), 0, np.asarray(totals, np.int32))
    y = layer(np.zeros((37, 1), np.int8), 0, requantizer, cpu)
    assert (y == y[0]).all()
    return y[0].tolist()


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_convolutions_of_any_geometry_are_exact(cpu, rank):
    rng = np.random.default_rng(rank)
    for _ in range(100 if rank < 3 else 10):
        kernel, strides, dilations = rng.integers(1, 4, (3, rank))
        size = (kernel - 1) * dilations + rng.integers(1, 60 // rank, rank)
        group, inputs, outputs = rng.integers(1, 4), rng.integers(1, 6), rng.integers(1, 15)
        x_shape, weight_shape = (rng.integers(1, 3), group * inputs, *size), (group * outputs, inputs, *kernel)
        check_conv(rng, cpu, x_shape, weight_shape, strides, dilations, rng.integers(0, 3, 2 * rank), group)


@pytest.mark.parametrize(
    ("x_shape", "weight_shape", "stride", "pad", "group"),
    [
        pytest.param((1, 3, 70, 70), (20, 3, 7, 7), 2, 3, 1, id="stem"),
        pytest.param((1, 96, 7, 7), (100, 96, 3, 3), 1, 1, 1, id="split-by-rows"),
        pytest.param((2, 32, 40, 40), (31, 32, 1, 1), 1, 0, 1, id="split-by-columns"),
        pytest.param((2, 48, 51, 51), (48, 1, 3, 3), 1, 1, 48, id="depthwise"),
        pytest.param((1, 8, 9, 9), (16, 1, 5, 5), 2, 2, 8, id="depthwise-doubling"),
        pytest.param((1, 2, 1, 1), (3, 2, 3, 3), 1, 1, 1, id="mostly-padding"),
    ],
)
def test_common_layers_are_exact(cpu, x_shape, weight_shape, stride, pad, group):
    check_conv(np.random.default_rng(0), cpu, x_shape, weight_shape, [stride] * 2, [1, 1], [pad] * 4, group)


@pytest.mark.parametrize(("x_type", "weight_type"), MIXES)
@pytest.mark.parametrize("leading", [(), (1,), (19,), (2, 3, 7)])
def test_fully_connected_is_exact_for_any_leading_axes(cpu, x_type, weight_type, leading):
    rng = np.random.default_rng(len(leading))
    for depth, outputs in [(1, 1), (2, 7), (33, 12), (300, 50)]:
        x, weights = codes(rng, x_type, (*leading, depth)), codes(rng, weight_type, (depth, outputs))
        x_zero, weight_zero = codes(rng, x_type), codes(rng, weight_type, outputs)
        bias = rng.integers(-20_000, 20_000, outputs, np.int32)
        requantizer, expected = random_requantizer(rng, centred(x, x_zero) @ centred(weights, weight_zero), bias)
        actual = FullyConnected(weights.T, weight_zero, bias)(x, x_zero, requantizer, cpu)
        np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize(("a_type", "b_type"), MIXES)
@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [
        ((5, 9), (9, 20)),
        ((2, 3, 17, 8), (2, 3, 8, 7)),
        ((4, 1, 3, 6), (5, 6, 2)),
        ((7,), (2, 7, 3)),
        ((2, 4, 7), (7, 1)),
    ],
)
def test_matmul_broadcasts_as_numpy_does(cpu, a_type, b_type, a_shape, b_shape):
    rng = np.random.default_rng(len(a_shape))
    a, a_zero = codes(rng, a_type, a_shape), codes(rng, a_type)
    b, b_zero = codes(rng, b_type, b_shape), codes(rng, b_type, b_shape[-1])
    requantizer, expected = random_requantizer(rng, centred(a, a_zero) @ centred(b, b_zero), np.zeros(1, np.int32))
    np.testing.assert_array_equal(matmul(a, a_zero, b, b_zero, requantizer, cpu), expected, strict=True)


@pytest.mark.parametrize("a_shape", [(3,), (2, 4, 3)])
def test_matmul_drops_the_axis_of_a_vector(cpu, a_shape):
    a, b = np.ones(a_shape, np.int8), np.array([1, 2, 3], np.int8)
    np.testing.assert_array_equal(matmul(a, 0, b, 0, dpu(0, 0, np.int8), cpu), a @ b, strict=True)


@pytest.mark.parametrize(("x_type", "weight_type"), MIXES)
@pytest.mark.parametrize("depth", [2, 32_768, 33_025])
def test_the_largest_products_add_up_to_the_last_unit(cpu, x_type, weight_type, depth):
    xs, ws = ([np.iinfo(dtype).min, np.iinfo(dtype).max] for dtype in (x_type, weight_type))
    for (value, x_zero), (weight, weight_zero) in itertools.product([xs, xs[::-1]], [ws, ws[::-1]]):
        bias = np.arange(7) - depth * (value - x_zero) * (weight - weight_zero)
        layer = FullyConnected(np.full((7, depth), weight, weight_type), weight_zero, bias.astype(np.int32))
        assert (layer(np.full((9, depth), value, x_type), x_zero, dpu(0, 0, np.int8), cpu) == np.arange(7)).all()


def test_sums_beyond_32_bits_do_not_wrap(cpu):
    rng = np.random.default_rng(0)
    x, weights = (rng.integers(255 - 9 * np.arange(rows)[:, None], 256, (rows, 70_001), np.uint8) for rows in (18, 7))
    sums = centred(x, 0) @ centred(weights, 0).T
    actual = FullyConnected(weights)(x, 0, dpu(25, 0, np.uint8), cpu)
    assert sums.max() > 2**32
    np.testing.assert_array_equal(actual, (sums + 2**24) >> 25)


def test_verisilicon_ties_go_to_even_before_the_zero_point_is_added(cpu):
    for requantizer in (fixed_point(1, 1, 2, 1, np.int8, bits=15), floating(1, 1, 2, 1, np.int8)):
        assert requantized([-5, -3, -1, 1, 3, 5], requantizer, cpu) == [-1, -1, 1, 1, 3, 3]


@pytest.mark.parametrize("bits", [15, 23])
@pytest.mark.parametrize("exponent", [-8, -17, -20, -21, -23])
def test_fixed_point_is_exact_on_both_sides_of_every_tie(cpu, bits, exponent):
    for mantissa in np.random.default_rng(0).uniform(1, 2, 10):
        requantizer = fixed_point(mantissa * 2.0**exponent, 1, 1, 0, np.int8, bits=bits)
        ties = np.rint((np.arange(-129, 129) + 0.5) / requantizer.multiplier).astype(np.int64)
        totals = np.add.outer(ties, [-1, 0, 1]).ravel()
        expected = saturate(plain_fixed_point(totals, mantissa * 2.0**exponent, bits), 0, np.int8)
        assert requantized(totals, requantizer, cpu) == expected.tolist()


def test_fixed_point_sees_a_product_that_float64_would_round_to_a_tie(cpu):
    total, multiplier = 1_619_619_403, 10_709_859
    assert total * multiplier == 493 * 2**45 + 1
    requantizer = fixed_point(multiplier / 2**46, 1, 1, 0, np.uint8, bits=23)
    assert requantized([total], requantizer, cpu) == [247]


def test_floating_rounds_the_sum_to_float32_first(cpu):
    total = 5 * 2**24 + 1
    assert requantized([total], floating(1, 1, 2**25, 0, np.int8), cpu) == [2]
    assert requantized([total], fixed_point(1, 1, 2**25, 0, np.int8, bits=23), cpu) == [3]


def test_dpu_ties_go_up(cpu):
    assert requantized([-5, -3, -1, 1, 3, 5], dpu(1, 0, np.int8), cpu) == [-2, -1, 0, 1, 2, 3]


@pytest.mark.parametrize("leak", [256, 26, 0])
def test_dpu_adds_the_bias_exactly_at_every_legal_pair_of_shifts(cpu, leak):
    x, bias = np.arange(-128, 128, 5).astype(np.int8)[:, None], np.arange(-128, 128).astype(np.int8)
    weights = np.random.default_rng(0).choice(np.array([-128, -1, 0, 1, 2, 64, 127], np.int8), (256, 1))
    layer, sums = FullyConnected(weights, 0, bias), centred(x, 0) @ centred(weights, 0).T
    for shift in range(17):
        for bias_shift in range(shift - 16, 16):
            actual = layer(x, 0, dpu(shift, 128, np.uint8, bias_shift=bias_shift, leak=leak / 256), cpu)
            assert (actual == saturate(plain_dpu(sums, bias, shift, bias_shift, leak), 128, np.uint8)).all()


def test_extreme_totals_saturate_at_the_fused_clamp(cpu):
    totals = [-(2**31), 0, 2**31 - 1]
    for plain in (dpu(0, 9, np.int8), floating(1e30, 1, 1, 9, np.int8), fixed_point(1e30, 1, 1, 9, np.int8, bits=15)):
        assert requantized(totals, plain, cpu) == [-128, 9, 127]
        assert requantized(totals, plain.clamped(low=9), cpu) == [9, 9, 127]
        assert requantized(totals, plain.clamped(-500, 5), cpu) == [-128, 5, 5]


def test_weights_are_copied_and_inputs_may_be_read_only_views():
    weights, x = np.ones((1, 1, 1), np.int8), np.broadcast_to(np.arange(6, dtype=np.int8)[::-2], (2, 1, 3))
    layer = Conv(weights)
    weights[:] = 0
    np.testing.assert_array_equal(layer(x, 0, None, dpu(0, 0, np.int8)), x)


def test_an_empty_batch_gives_an_empty_output():
    y = Conv(np.ones((2, 1, 3), np.int8))(np.ones((0, 1, 5), np.int8), 0, None, dpu(0, 0, np.int8))
    assert y.shape == (0, 2, 3)


def test_one_layer_serves_several_threads_at_once(cpu):
    rng = np.random.default_rng(0)
    layer, requantizer = Conv(codes(rng, np.int8, (40, 32, 3, 3))), dpu(10, 0, np.int8)
    xs = codes(rng, np.int8, (8, 1, 32, 24, 24))
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda x: layer(x, 0, None, requantizer, cpu), xs))
    np.testing.assert_array_equal(together, [layer(x, 0, None, requantizer, Cpu("portable", 1)) for x in xs])


W, X, Q = np.ones((4, 2, 3), np.uint8), np.ones((1, 2, 5), np.uint8), dpu(0, 0, np.uint8)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Cpu("mmx"), "cannot run the 'mmx' kernels"),
        (lambda: Cpu(threads=0), "at least one thread"),
        (lambda: Conv(W.astype(np.int16)), "take uint8 and int8, not int16"),
        (lambda: Conv(W, group=3), "3 group"),
        (lambda: Conv(W, strides=[0]), "strides must be 1 numbers of at least 1"),
        (lambda: Conv(W, [1, 2]), "2 zero points for 4 channels"),
        (lambda: Conv(W, 0, np.ones(4)), "bias must be int32"),
        (lambda: Conv(W)(X[:, :1], 0, None, Q), "of 2 channels cannot take"),
        (lambda: Conv(W)(X[..., :2], 0, None, Q), "overhangs"),
        (lambda: Conv(W)(X, -1, None, Q), "-1 is not a value of uint8"),
        (lambda: Conv(W)(X, 0, [-1, 0], Q), "pads must be"),
        (lambda: Conv(W)(X, 0, None, dpu([1, 2], 0, np.int8)), "2 scales for 4 channels"),
        (lambda: FullyConnected(W), "are a matrix"),
        (lambda: FullyConnected(W[0])(X, 0, Q), "of 3 inputs cannot take"),
        (lambda: matmul(X, 0, W, 0, Q), "Cannot multiply"),
        (lambda: floating(1, 1, 0, 0, np.uint8), "not finite"),
        (lambda: floating(1, 1, 1, 200, np.int8), "zero point, 200"),
        (lambda: floating(1, 1, 1, 0, np.int16), "must be uint8 or int8"),
        (lambda: fixed_point(1, 1, 1, 0, np.uint8, bits=24), "23 mantissa bits"),
        (lambda: dpu(0.5, 0, np.int8), "signed integers"),
        (lambda: dpu(20, 0, np.int8, bias_shift=-20), "over 32 bits"),
        (lambda: dpu(0, 0, np.int8, leak=0.1), "multiple of 1/256"),
        (lambda: Q.clamped(5, 4), "not a range"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
