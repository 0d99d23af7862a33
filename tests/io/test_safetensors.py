import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save

import workbench
from workbench._core import limits
from workbench._io.array_files import read_safetensors

TYPES = ["?", "i1", "u2", "i8", "f2", "f4", "f8", ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]
ARRAYS = {np.dtype(dtype).name: np.arange(6).reshape(2, 3).astype(dtype) for dtype in TYPES}
ARRAYS |= {"scalar": np.array(1.5), "empty": np.zeros((0, 2), "f4")}


def read(data, folder):
    (folder / "a.safetensors").write_bytes(data)
    return read_safetensors(folder / "a.safetensors")


def test_each_type_is_read_and_the_names_are_sorted(tmp_path):
    found = read(save(ARRAYS, {"note": "no array"}), tmp_path)
    assert list(found) == sorted(ARRAYS)
    for name, array in ARRAYS.items():
        assert (found[name].dtype, found[name].tolist()) == (array.dtype, array.tolist())


@pytest.mark.parametrize("kept", [0, 20, -1])
def test_a_cut_file_is_refused(kept, tmp_path):
    with pytest.raises(workbench.WorkbenchError, match=r"a\.safetensors is truncated, .* Copy it again"):
        read(save(ARRAYS)[:kept], tmp_path)


def test_a_type_that_is_not_read_is_named(tmp_path):
    with pytest.raises(workbench.WorkbenchError, match="'z' of the type C64"):
        read(save({"z": np.zeros(2, np.complex64)}), tmp_path)


@pytest.mark.parametrize(("limit", "words"), [("FILES", "over 5 arrays"), ("ELEMENTS", "over 5 values in one array")])
def test_the_limits_hold(limit, words, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, limit, 5)
    with pytest.raises(workbench.WorkbenchError, match=words):
        read(save(ARRAYS), tmp_path)
