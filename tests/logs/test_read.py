import zipfile

import numpy as np
import pytest

import workbench
from tests.fakes import faulty
from tests.model.models import accused, chain, normal, qdq

X = normal(2, 32)


@pytest.fixture(scope="module")
def log():
    return workbench.record(chain(), faulty({"b": np.negative}), X)


def test_a_log_is_an_object_a_dict_or_a_file(log, tmp_path):
    whole = {**log, "x": X}
    np.savez(tmp_path / "log.npz", **dict(reversed(whole.items())))
    wide = {name: value.astype(float) for name, value in log.items()} | {"x": X}
    lists = {name: value.tolist() for name, value in whole.items()}
    for form in log, whole, wide, lists, tmp_path / "log.npz", str(log.save(tmp_path / "log")):
        assert accused(workbench.compare(chain(), form)) == [("squash",)]
    assert list(workbench.read_log(tmp_path / "log.npz", chain())) == ["a", "b", "y"]


def test_layers_between_logged_tensors_are_judged_as_one(log):
    result = workbench.compare(chain(), {"a": log["a"], "y": log["y"]}, X)
    assert [set(layers) for layers in accused(result)] == [{"squash", "mix"}]


def test_layers_after_the_last_logged_tensor_are_unchecked(log):
    result = workbench.compare(chain(), {"a": log["a"], "stranger": X}, X)
    assert list(result.layers.status) == ["ok", "unchecked", "unchecked"]
    assert "1 of 3 layers" in str(result) and "'stranger'" in str(result)


@pytest.mark.parametrize(
    ("tensors", "inputs", "message"),
    [
        ({}, X, "holds no tensor"),
        ({"other": X}, X, "'other'.*Key the log by tensor name"),
        ({"a": X}, None, "does not hold 'x'"),
        ({"a": X, "x": X[..., None, None]}, X, "made from another 'x'"),
        ({"a": X}, [X, X], "1 sample"),
        ({"a": "words"}, X, "'a' is not an array"),
        ({"a": None}, X, "holds no tensor"),
        ({"a": object()}, X, "'a'"),
        ({"a": [[[1], [1, 2]]]}, X, "'a'"),
    ],
)
def test_a_log_that_does_not_fit_is_refused(tensors, inputs, message):
    with pytest.raises(workbench.WorkbenchError, match=message):
        workbench.compare(chain(), tensors, inputs)


def test_dequantized_values_are_refused_for_an_integer_tensor():
    with pytest.raises(workbench.WorkbenchError, match="raw values"):
        workbench.compare(qdq(), {"xq": X}, X)


def test_a_zip_of_other_files_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "dump.npz", "w") as archive:
        archive.writestr("a", b"\xff\x00\xfe")
    with pytest.raises(workbench.WorkbenchError, match=r"numpy\.savez"):
        workbench.read_log(tmp_path / "dump.npz", chain())


def test_a_log_cannot_be_recorded(log):
    with pytest.raises(workbench.WorkbenchError, match="live device"):
        workbench.record(chain(), log)
