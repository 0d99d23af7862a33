"""The loops of ext/noise.pxi against NumPy, and the builds against each other."""

import platform
import shutil
import subprocess
import sys
import sysconfig
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

from workbench._ext import baseline

ROOT = Path(__file__).parents[2]
BUILDS = [baseline, *([import_module("workbench._ext.avx2")] if baseline.has_avx2() else [])]
NUMBERS = ["f4", "f8", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"]

each_build = pytest.mark.parametrize("loops", BUILDS, ids=lambda build: build.__name__.rpartition(".")[2])
each_real = pytest.mark.parametrize("dtype", [np.float32, np.float64])
two_builds = pytest.mark.skipif(len(BUILDS) < 2, reason="this CPU runs only the baseline build")


def needs(tool):
    return pytest.mark.skipif(not shutil.which(tool), reason=f"{tool} is not installed")


def normal(shape, dtype, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def nudged(loops, x, relative=0.0, absolute=0.0, low=-np.inf, high=np.inf, seed=1):
    out = np.empty_like(x)
    loops.nudge(x, out, relative, absolute, low, high, seed)
    return out


def error_and_floor(loops, actual, expected, spread, mask=-np.inf):
    error, floor = np.empty((2, actual.size), actual.dtype)
    loops.error_and_floor(actual, expected, spread, 0.01, 1, 0, 0.25, mask, error, floor)
    return error, floor


def channel_sums(loops, x):
    energy, peak = np.zeros((2, x.shape[1]))
    loops.channel_sums(x, energy, peak)
    return energy, peak


@each_build
@each_real
def test_a_nudge_is_spread_evenly_within_its_reach(loops, dtype):
    x = normal(50_001, dtype)
    relative = (nudged(loops, x, 0.1) - x) / (0.1 * np.abs(x))
    assert 0.5 - 1e-4 <= np.abs(relative).min() < 0.51 and 1.49 < np.abs(relative).max() <= 1.5 + 1e-4
    share = nudged(loops, x, absolute=1) - x
    assert np.abs(share).max() <= 1 + 1e-5
    np.testing.assert_allclose(np.histogram(share, 10, (-1, 1))[0], x.size / 10, rtol=0.06)
    assert abs(np.corrcoef(share[1:], share[:-1])[0, 1]) < 0.02


@each_build
@each_real
def test_a_nudge_repeats_with_its_seed_and_changes_with_another(loops, dtype):
    x = np.zeros(10_000, dtype)
    first, again, other = (nudged(loops, x, absolute=1, seed=seed) for seed in (1, 1, 2**32 - 1))
    np.testing.assert_array_equal(first, again)
    assert abs(np.corrcoef(first, other)[0, 1]) < 0.05


@each_build
@each_real
def test_a_nudge_leaves_masks_and_nonfinite_values_and_stays_in_range(loops, dtype):
    fixed = np.tile(np.array([np.nan, np.inf, -np.inf, -101], dtype), 25)
    np.testing.assert_array_equal(nudged(loops, fixed, 0.1, 0.1, low=-100, high=1000), fixed)
    top = np.finfo(dtype).max
    moved = np.abs(nudged(loops, np.tile(np.array([top, -top], dtype), 50), 0.1, high=top))
    assert moved.min() < moved.max() == top


@each_build
@each_real
@pytest.mark.parametrize("size", [0, 1, 7, 8, 1001])
def test_error_and_floor_match_numpy_on_finite_values(loops, dtype, size):
    actual, expected, spread = normal((3, size), dtype)
    error, floor = error_and_floor(loops, actual, expected, np.abs(spread))
    np.testing.assert_array_equal(error, np.abs(actual - expected))
    tiny = dtype(0.25) * (np.abs(expected) < 0.25)
    np.testing.assert_array_equal(floor, np.abs(spread) + dtype(0.01) * np.abs(expected) + tiny)


@each_build
@each_real
@pytest.mark.parametrize(
    ("actual", "expected", "spread", "error", "floor"),
    [
        pytest.param(np.nan, 1, 1, np.inf, 1.01, id="NaN in actual"),
        pytest.param(np.inf, 1, 1, np.inf, 1.01, id="Inf in actual"),
        pytest.param(1, np.nan, 1, np.inf, 0, id="NaN in expected"),
        pytest.param(np.inf, -np.inf, 1, np.inf, 0, id="opposite Inf"),
        pytest.param(np.nan, np.nan, 1, 0, 0, id="NaN in both"),
        pytest.param(np.inf, np.inf, 1, 0, 0, id="Inf in both"),
        pytest.param(-np.inf, -200, 1, 0, 0, id="both masked"),
        pytest.param(-200, 1, 1, 201, 1.01, id="one masked"),
        pytest.param(5, 1, np.inf, 4, 0.01, id="Inf spread"),
        pytest.param(5, 1, np.nan, 4, 0.01, id="NaN spread"),
    ],
)
def test_error_and_floor_are_never_nan(loops, dtype, actual, expected, spread, error, floor):
    got = error_and_floor(loops, *(np.full(19, value, dtype) for value in (actual, expected, spread)), mask=-100)
    np.testing.assert_allclose(got, [[error] * 19, [floor] * 19], rtol=1e-6)


@each_build
@each_real
@pytest.mark.parametrize("shape", [(3, 19, 1), (1, 1, 7), (2, 3, 8), (2, 5, 101), (0, 3, 4), (2, 0, 1), (2, 3, 0)])
def test_channel_sums_add_to_what_is_already_there(loops, dtype, shape):
    x = np.abs(normal(shape, dtype))
    energy, peak = np.ones((2, shape[1]))
    loops.channel_sums(x, energy, peak)
    np.testing.assert_allclose(energy, 1 + np.square(x, dtype=np.float64).sum((0, 2)), rtol=1e-13)
    np.testing.assert_array_equal(peak, x.max((0, 2), initial=1))


@two_builds
@pytest.mark.parametrize("dtype", NUMBERS)
@pytest.mark.parametrize(("zero", "mask"), [(0, -np.inf), (3, -np.inf), (0.3, -1.0)])
def test_the_builds_measure_to_the_same_bits(dtype, zero, mask):
    if dtype.startswith("f"):
        actual, expected = normal((2, 10_007), dtype)
        actual[5000] = np.nan
    else:
        actual, expected = np.frombuffer(np.random.default_rng(0).bytes(80_112), dtype).reshape(2, -1)
    first, second = (loops.measure(actual, expected, zero, mask) for loops in BUILDS)
    assert first == second


@two_builds
@pytest.mark.parametrize("brain", [False, True])
def test_the_builds_measure_halves_to_the_same_bits(brain):
    bits = np.arange(2**16, dtype=np.uint16)
    first, second = (loops.measure_half(bits, np.roll(bits, 77), brain, -1e4) for loops in BUILDS)
    assert first == second


@two_builds
@each_real
def test_the_builds_give_the_same_noise_bits(dtype):
    x = normal((3, 1001), dtype)

    def results(loops):
        sums = [*channel_sums(loops, x.reshape(3, 7, 143)), *channel_sums(loops, x.reshape(3, 1001, 1))]
        return [result.tobytes() for result in (nudged(loops, x[0], 0.1, 0.01), *error_and_floor(loops, *x), *sums)]

    assert results(BUILDS[0]) == results(BUILDS[1])


@needs("qemu-x86_64")
@pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="needs Python for x86-64 Linux")
def test_a_cpu_without_avx2_gets_the_baseline_build_and_the_right_value(monkeypatch):
    monkeypatch.delenv("OPENBLAS_CORETYPE", raising=False)  # it would make NumPy use the host's instructions
    script = (
        "from array import array; from workbench._ext import loops;"
        "sums = loops.measure(array('f', range(5000)), array('f', [0] * 5000), 0, -1);"
        "print(loops.__name__, sums['abs_error'], sums['worst_index'])"
    )
    command = ["qemu-x86_64", "-cpu", "Nehalem", sys.executable, "-c", script]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.stdout.split() == ["workbench._ext.baseline", "12497500.0", "4999"], done.stderr


@needs("aarch64-linux-gnu-gcc")
def test_the_baseline_build_compiles_for_aarch64(tmp_path):
    pytest.importorskip("Cython")
    source, built = tmp_path / "baseline.c", tmp_path / "baseline.o"
    directives = "boundscheck=False,wraparound=False,cdivision=True"
    cython = [sys.executable, "-m", "cython", "-3", "-X", directives]
    subprocess.run([*cython, ROOT / "ext/baseline.pyx", "-o", source], check=True)
    # This Python's configuration stands in for the target's: both are 64-bit little-endian Linux.
    headers = Path(sysconfig.get_path("include"))
    include = shutil.copytree(headers, tmp_path / "include")
    per_architecture = headers.parent / str(sysconfig.get_config_var("MULTIARCH")) / headers.name / "pyconfig.h"
    if per_architecture.exists():  # Debian's pyconfig.h only forwards to this one
        shutil.copy(per_architecture, include)
    flags = ["-c", "-O0", "-Werror=implicit-function-declaration", f"-I{include}"]
    subprocess.run(["aarch64-linux-gnu-gcc", *flags, source, "-o", built], check=True)
    assert built.read_bytes()[18:20] == b"\xb7\x00"  # the ELF header's EM_AARCH64
