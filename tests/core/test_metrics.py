"""`measure` and `Metrics`, against a statement of each field in Python's own numbers."""

import math
from dataclasses import asdict
from importlib import import_module

import ml_dtypes
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from workbench._core import metrics as _metrics
from workbench._core.metrics import Metrics, measure
from workbench._ext import baseline

BLOCK = 2048  # as in ext/metrics.pxi
SIZES = [0, 1, 7, 127, 128, 129, BLOCK - 1, BLOCK, BLOCK + 1, 2 * BLOCK + 130]
HALVES = [np.float16, ml_dtypes.bfloat16]
FLOATS = [*HALVES, np.float32, np.float64]
INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]
SMALL_INTEGERS = [ml_dtypes.int4, ml_dtypes.uint4]
SMALL_FLOATS = [
    ml_dtypes.float8_e4m3fn,
    ml_dtypes.float8_e4m3fnuz,
    ml_dtypes.float8_e5m2,
    ml_dtypes.float8_e5m2fnuz,
    ml_dtypes.float8_e8m0fnu,
    ml_dtypes.float4_e2m1fn,
]
SUMS = ["abs_error", "error_energy", "actual_energy", "expected_energy", "dot"]

seeds, sizes = st.integers(0, 2**32), st.sampled_from(SIZES)
seeded = settings(
    derandomize=True, database=None, deadline=None, max_examples=15, suppress_health_check=list(HealthCheck)
)


@pytest.fixture(autouse=True, params=["baseline", "avx2"] if baseline.has_avx2() else ["baseline"])
def build(request, monkeypatch):
    monkeypatch.setattr(_metrics, "loops", import_module(f"workbench._ext.{request.param}"))


def stated(actual, expected, zero=0.0, mask=-math.inf):
    whole = actual.dtype in [*INTEGERS, *SMALL_INTEGERS, np.bool_]
    with np.errstate(invalid="ignore"):
        xs, ys = ([int(v) if whole else float(v) for v in x.ravel().tolist()] for x in (actual, expected))
    pairs = [(i, a, b) for i, (a, b) in enumerate(zip(xs, ys, strict=True)) if whole or not (a < mask and b < mask)]
    kept = [(i, a, b) for i, a, b in pairs if math.isfinite(a) and math.isfinite(b)]
    errors = {i: a - b for i, a, b in kept}
    worst = max(errors, key=lambda i: float(abs(errors[i]))) if any(errors.values()) else 0
    return Metrics(
        size=len(xs),
        left_out=len(xs) - len(kept),
        differing=sum(e != 0 for e in errors.values()),
        max_abs=float(abs(errors.get(worst, 0))),
        worst_index=worst,
        abs_error=math.fsum(abs(e) for e in errors.values()),
        error_energy=math.fsum(e * e for e in errors.values()),
        actual_energy=math.fsum((a - zero) ** 2 for _, a, _ in kept),
        expected_energy=math.fsum((b - zero) ** 2 for _, _, b in kept),
        dot=math.fsum((a - zero) * (b - zero) for _, a, b in kept),
        one_above=sum(whole and e == 1 for e in errors.values()),
        one_below=sum(whole and e == -1 for e in errors.values()),
        actual_nan=sum(map(math.isnan, xs)),
        expected_nan=sum(map(math.isnan, ys)),
        actual_inf=sum(map(math.isinf, xs)),
        expected_inf=sum(map(math.isinf, ys)),
        nonfinite_mismatch=sum(i not in errors and str(a) != str(b) for i, a, b in pairs),
    )


def assert_same(got, wanted):
    """Sums agree to the rounding of float64, and everything else exactly."""
    sums = {name: pytest.approx(getattr(wanted, name), rel=1e-12, abs=0) for name in SUMS}
    norms = math.sqrt(wanted.actual_energy) * math.sqrt(wanted.expected_energy)
    assert asdict(got) == asdict(wanted) | sums | {"dot": pytest.approx(wanted.dot, rel=0, abs=1e-12 * norms)}


def check(actual, expected, **options):
    assert_same(measure(actual, expected, **options), stated(actual, expected, **options))


def pair(dtype, size, seed=0, specials=()):
    """Arrays that are equal in places, close in others and unrelated in the rest."""
    rng = np.random.default_rng(seed)
    if dtype in INTEGERS:
        info = np.iinfo(dtype)
        expected, unrelated = rng.integers(info.min, info.max, (2, size), dtype, endpoint=True)
        close = expected + rng.integers(-2, 3, size).astype(dtype)
    else:
        expected, unrelated = rng.normal(0, 10, (2, size)).astype(dtype)
        close = (expected * 1.01).astype(dtype)
    actual = np.where(rng.random(size) < 0.3, expected, np.where(rng.random(size) < 0.9, close, unrelated))
    for a, b in specials if size else ():
        i = rng.integers(size)
        actual[i], expected[i] = a, b
    return actual, expected


@pytest.mark.parametrize("dtype", FLOATS + INTEGERS)
@pytest.mark.parametrize("size", SIZES)
def test_every_field_is_right_at_sizes_around_the_block_length(dtype, size):
    check(*pair(dtype, size))


@pytest.mark.parametrize("dtype", FLOATS)
@seeded
@given(size=sizes, seed=seeds, data=st.data())
def test_masked_and_nonfinite_pairs_are_counted_and_add_to_no_sum(dtype, size, seed, data):
    special = st.sampled_from([math.nan, math.inf, -math.inf, -60000.0, -8.0, -0.0, 1.0])
    specials = data.draw(st.lists(st.tuples(special, special), max_size=12))
    mask, zero = data.draw(st.sampled_from([-math.inf, -1e4, -8.0, 3.0])), data.draw(st.sampled_from([0.0, 2.5]))
    check(*pair(dtype, size, seed, specials), mask=mask, zero=zero)


@pytest.mark.parametrize("dtype", INTEGERS)
@seeded
@given(size=sizes, seed=seeds, zero=st.sampled_from([0, 3, 128, -128, 255, -255, 256, 0.5, 70000]))
def test_integers_lose_their_zero_point_and_are_never_masked(dtype, size, seed, zero):
    check(*pair(dtype, size, seed), zero=zero, mask=5.0)


@pytest.mark.parametrize("dtype", FLOATS)
def test_the_zero_point_is_taken_off_floats(dtype):
    check(*pair(dtype, 200), zero=2.5)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_the_ends_of_an_integer_range_neither_wrap_nor_count_as_neighbours(dtype):
    low, high = (np.full(BLOCK + 1, end, dtype) for end in (np.iinfo(dtype).min, np.iinfo(dtype).max))
    for zero in 0, -255, 255:
        check(low, high, zero=zero)
        check(high, low, zero=zero)
        check(high, high, zero=zero)


@pytest.mark.parametrize(("dtype", "base"), [(np.int64, 2**53), (np.int64, -(2**63) + 1), (np.uint64, 2**64 - 2)])
def test_neighbours_above_2_to_the_53_are_told_apart(dtype, base):
    metrics = measure(np.array([base, base + 1, base - 1], dtype), np.full(3, base, dtype))
    assert (metrics.differing, metrics.one_above, metrics.one_below, metrics.abs_error) == (2, 1, 1, 2)


@pytest.mark.parametrize("dtype", HALVES)
def test_every_16_bit_pattern_is_widened_exactly(dtype):
    values, zero = np.arange(2**16, dtype=np.uint16).view(dtype), np.zeros(2**16, dtype)
    check(values, zero)
    with np.errstate(invalid="ignore"):
        wide = values.astype(np.float64)
    # Sums of up to 128 neighbouring patterns are exact, so one wrong value would show.
    for chunk, exact in zip(values.reshape(-1, 128), wide.reshape(-1, 128), strict=True):
        assert measure(chunk, np.ones_like(chunk)).dot == exact[np.isfinite(exact)].sum()


@pytest.mark.parametrize("dtype", SMALL_INTEGERS + SMALL_FLOATS)
def test_every_value_of_a_4_or_8_bit_type_is_measured(dtype):
    bits = (ml_dtypes.iinfo if dtype in SMALL_INTEGERS else ml_dtypes.finfo)(dtype).bits
    values = np.arange(2**bits, dtype=np.uint8).view(dtype)
    check(values, np.roll(values, 1))


def test_the_largest_and_smallest_float32_neither_overflow_nor_vanish():
    for extreme in np.finfo(np.float32).max, np.finfo(np.float32).smallest_subnormal:
        values = np.tile(np.float32([extreme, -extreme]), 100)
        check(values, -values)
        assert measure(values, -values).cosine == pytest.approx(-1)


def test_a_mask_between_two_float32_values_is_not_rounded():
    values = np.float32([-8, 1])
    assert [measure(values, values, mask=-8 + shift).left_out for shift in (-1e-9, 0, 1e-9)] == [0, 0, 1]


def test_a_mask_on_one_side_alone_is_an_error():
    lowest = np.finfo(np.float32).min
    metrics = measure(np.float32([lowest, -np.inf, 0]), np.float32([-1e9, -1e9, lowest]), mask=-1e4)
    assert (metrics.left_out, metrics.nonfinite_mismatch, metrics.worst_index) == (2, 0, 2)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.uint8, np.int32])
def test_the_first_of_equal_errors_is_the_worst(dtype):
    actual = np.zeros(3 * BLOCK, dtype)
    actual[[5, BLOCK + 31, BLOCK + 32, 2 * BLOCK]] = 1, 2, 2, 2
    assert measure(actual, np.zeros_like(actual)).worst_index == BLOCK + 31


def test_booleans_are_measured_as_0_and_1():
    check(*np.random.default_rng(0).random((2, 300)) < 0.5)


@pytest.mark.parametrize("dtype", [object, "U3", "S3", np.dtypes.StringDType()])
def test_strings_are_equal_or_not_and_never_off_by_one(dtype):
    metrics = measure(np.array(["a", "bc", "d"], dtype), np.array(["a", "bd", "e"], dtype))
    assert (metrics.size, metrics.differing, metrics.worst_index, metrics.one_above) == (3, 2, 1, 0)


@pytest.mark.parametrize(("dtype", "part"), [(np.complex64, np.float32), (np.complex128, np.float64)])
def test_complex_numbers_are_measured_by_their_parts_and_indexed_whole(dtype, part):
    actual, expected = pair(part, 300)
    actual[-1] = 1000
    wanted = Metrics(**asdict(stated(actual, expected)) | {"worst_index": 149})
    assert_same(measure(actual.view(dtype), expected.view(dtype)), wanted)


@pytest.mark.parametrize("dtype", [*FLOATS, np.uint8, np.int64, np.bool_, np.complex64, ml_dtypes.int4, object])
def test_empty_and_rank_0_arrays_are_measured(dtype):
    assert measure(np.zeros((2, 0), dtype), np.zeros((2, 0), dtype)) == Metrics()
    assert measure(np.ones((), dtype), np.zeros((), dtype)).max_abs == 1


def unaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


LAYOUTS = {
    "strided": lambda x: x.repeat(2, axis=1)[:, ::2],
    "reversed": lambda x: x[::-1].copy()[::-1],
    "column-major": np.asfortranarray,
    "read-only": lambda x: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
    "unaligned": unaligned,
}


@pytest.mark.parametrize("dtype", [*FLOATS, np.uint8, np.int64, np.complex64])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_layout_in_memory_changes_nothing(dtype, layout):
    actual, expected = (x.reshape(20, 15) for x in pair(dtype, 300))
    assert measure(LAYOUTS[layout](actual), expected) == measure(actual, expected)
    assert measure(actual, LAYOUTS[layout](expected)) == measure(actual, expected)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.int32, np.complex64])
def test_the_byte_order_changes_nothing(dtype):
    arrays = pair(dtype, 300)
    assert measure(*(x.astype(x.dtype.newbyteorder()) for x in arrays)) == measure(*arrays)


@pytest.mark.parametrize("other", [np.zeros((3, 2), np.float32), np.zeros((2, 3), np.float64)])
def test_another_shape_or_dtype_is_refused(other):
    with pytest.raises(ValueError, match=r"cannot measure float32\(2, 3\) against"):
        measure(np.zeros((2, 3), np.float32), other)


@pytest.mark.parametrize("dtype", [np.float32, np.int8])
@seeded
@given(first=sizes, second=sizes, seed=seeds)
def test_adding_metrics_is_measuring_both_samples_with_the_index_kept_within_its_sample(dtype, first, second, seed):
    specials = [(math.nan, 1), (math.inf, math.inf), (0, math.nan)] if dtype is np.float32 else []
    actual, expected = pair(dtype, first + second, seed, specials)
    added = measure(actual[:first], expected[:first]) + measure(actual[first:], expected[first:])
    whole = stated(actual, expected)
    index = whole.worst_index - first * (whole.worst_index >= first)
    assert_same(added, Metrics(**asdict(whole) | {"worst_index": index}))
    assert added + Metrics() == Metrics() + added == added


def test_mean_cosine_and_sqnr_follow_their_definitions_over_the_pairs_kept():
    actual, expected = pair(np.float64, 500)
    metrics = measure(np.append(actual, np.nan), np.append(expected, np.nan))
    norm = np.linalg.norm
    assert metrics.mean_abs == pytest.approx(np.abs(actual - expected).mean())
    assert metrics.cosine == pytest.approx(actual @ expected / norm(actual) / norm(expected))
    assert metrics.sqnr_db == pytest.approx(20 * math.log10(norm(expected) / norm(actual - expected)))


@pytest.mark.parametrize(("a", "b", "cosine", "sqnr"), [(0, 0, 1, math.inf), (1, 0, 0, -math.inf), (0, 1, 0, 0)])
def test_a_tensor_of_zeros_has_a_cosine_and_an_sqnr(a, b, cosine, sqnr):
    metrics = measure(np.float32([a]), np.float32([b]))
    assert (metrics.cosine, metrics.sqnr_db) == (cosine, sqnr)
