"""Dumps of a graph that a compiler has rewritten. The real toolkit's are in tests/quantization/recovery."""

from functools import cache

import numpy as np
import pytest

import workbench
from tests.build import Net, cnn
from tests.fakes import garbled
from tests.judge.verdicts import faults
from tests.logs.dumps import writers as w
from tests.logs.dumps.test_matching import chain
from workbench._logs.dumps.match.similarity import Rows


def blocked(x, block):
    n, channels, height, width = x.shape
    padded = np.pad(x, [(0, 0), (0, -channels % block), (0, 0), (0, 0)])
    return np.moveaxis(padded.reshape(n, -1, block, height, width), 2, -1)


FORMS = {
    "NC1HWC2 of 8": lambda x: blocked(x, 8),
    "NC1HWC2 of 16, flat": lambda x: blocked(x, 16).ravel(),
    "padded channels": lambda x: np.pad(x, [(0, 0), (0, -x.shape[1] % 16), (0, 0), (0, 0)]),
    "padded rows, channels last": lambda x: np.pad(np.moveaxis(x, 1, -1), [(0, 0), (0, 0), (0, 3), (0, 0)]),
    "width first": lambda x: x.transpose(3, 2, 1, 0),
    "rows of pixels": lambda x: x.reshape(x.shape[1], -1).T,
}


@cache
def run(*damaged):
    return w.Run(cnn(width=12, size=10), dict.fromkeys(damaged, garbled))


@pytest.mark.parametrize("damaged", [(), ("conv3",)], ids=["healthy", "faulty"])
@pytest.mark.parametrize("form", FORMS)
def test_tensors_may_be_laid_out_anew(form, damaged, tmp_path):
    for name, value in run(*damaged).tensors.items():
        np.save(tmp_path / f"{name}.npy", FORMS[form](value) if value.ndim == 4 else value)
    result = run(*damaged).compare(tmp_path)
    assert faults(result) == [(name,) for name in damaged] and "merged groups" not in str(result)


@pytest.mark.parametrize("damaged", [(), ("conv2",)], ids=["healthy", "faulty"])
@pytest.mark.parametrize("axis", [1, 2])
def test_the_tiles_of_a_tensor_are_joined(axis, damaged, tmp_path):
    tensors = dict(run(*damaged).tensors)
    tensors |= {f"conv2_tile{at}": part for at, part in enumerate(np.array_split(tensors.pop("conv2"), 3, axis))}
    for name, value in tensors.items():
        w.put(tmp_path / f"simulator/npy/{name}.npy", w.npy_bytes(value))
    assert faults(run(*damaged).compare(tmp_path)) == [(name,) for name in damaged]
    matches = workbench.read_log(tmp_path, run().model, run().feed).matches
    assert list(matches.layout[matches.tensor == "conv2"]) == ["in tiles"] * 3


def head():
    net = Net()
    x = net.Relu("relu", net.conv("stem", net.input("x", net.normal(1, 3, 8, 8)), 3, 8))
    x = net.Sigmoid("sigmoid", net.Reshape("rows", net.conv("conv", x, 8, 6), [1, 6, 64]))
    return net.done(net.dense("scores", x, 64, 10))


def test_an_activation_may_move_before_a_reshape_and_take_its_name(tmp_path):
    healthy = w.Run(head())
    moved = healthy.tensors | {"rows": healthy.tensors["sigmoid"].reshape(1, 6, 8, 8)}
    for name, value in moved.items():
        np.save(tmp_path / f"{name}.npy", value)
    assert not healthy.compare(tmp_path).findings


def test_a_tensor_that_only_the_compiler_has_is_left_out(tmp_path):
    extra = {"conv2_partial": run().tensors["conv2"] * 0.4 + 1, "mask_1": np.ones_like(run().tensors["add"])}
    for name, value in (run().tensors | extra).items():
        w.put(tmp_path / f"simulator/npy/{name}.npy", w.npy_bytes(value))
    result = run().compare(tmp_path)
    assert not result.findings and all(name in str(result) for name in extra)


def snapshot(folder, tensors):
    for name, value in tensors.items():
        w.put(folder / f"simulator/npy/{name}.npy", w.npy_bytes(value))
    return folder


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("value", [np.inf, np.nan])
@pytest.mark.parametrize("name", ["relu", "conv", "sigmoid"])
def test_one_value_that_is_not_finite_is_a_fault(name, value, tmp_path):
    healthy = w.Run(head())
    spoiled = healthy.tensors[name].copy()
    spoiled.flat[0] = value
    assert faults(healthy.compare(snapshot(tmp_path, healthy.tensors | {name: spoiled})))[0] == (name,)


@pytest.mark.parametrize("damaged", [(), ("scores",)], ids=["healthy", "faulty"])
def test_an_output_is_judged_though_its_name_has_an_addition(damaged, tmp_path):
    device = w.Run(head(), dict.fromkeys(damaged, garbled))
    result = device.compare(snapshot(tmp_path, {f"{name}_sw": value for name, value in device.tensors.items()}))
    assert faults(result) == [(name,) for name in damaged] and "unchecked" not in set(result.layers.status)


def test_a_tensor_of_the_compiler_is_not_taken_for_the_output_that_it_is_named_after(tmp_path):
    healthy = w.Run(head())
    own = {"scores_partial": garbled(healthy.tensors["scores"])}
    assert not healthy.compare(snapshot(tmp_path, healthy.tensors | own)).findings


def test_a_wrong_file_with_a_tensors_name_is_judged_though_a_right_copy_is_there(tmp_path):
    right = run().tensors["conv2"]
    tensors = run().tensors | {"conv2": garbled(right), "conv2_sw": right}
    assert faults(run().compare(snapshot(tmp_path, tensors)))[0] == ("conv2",)


def test_a_concat_is_not_taken_for_a_padded_copy_of_its_first_input(tmp_path):
    net = Net()
    x = net.input("x", net.normal(1, 4, 8, 8))
    joined = w.Run(net.done(net.Tanh("end", net.Concat("both", net.Tanh("first", x), net.Sin("second", x), axis=1))))
    arrays = {f"{name}_Op": value for name, value in joined.tensors.items()}
    arrays["both_Op"][:, 4:] *= 1.02
    np.savez(tmp_path / "m_tpu_outputs.npz", **arrays)
    np.testing.assert_equal(workbench.read_log(tmp_path, joined.model, joined.feed)["both"], arrays["both_Op"])


def test_the_comparisons_of_arrays_grow_in_line_with_a_named_dump(tmp_path, monkeypatch):
    rows, distances, counts = [], Rows.distances, []
    monkeypatch.setattr(Rows, "distances", lambda *both: rows.append(len(found := distances(*both))) or found)
    for length in 100, 300:
        faulty = w.Run(chain(length), {"t6": np.negative})
        np.savez(tmp_path / "layers.npz", **faulty.tensors)
        assert [finding.layers for finding in faulty.compare(tmp_path).findings] == [("t6",)]
        counts.append(sum(rows))
        rows.clear()
    assert 0 < counts[1] < 4 * counts[0]
