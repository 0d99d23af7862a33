"""A log whose samples or files were not all checked is no clear pass."""

import base64
import json

import numpy as np
import pytest
from onnx import numpy_helper

import workbench
from tests.fakes import plain
from tests.logs.dumps import writers as w
from tests.model.models import chain, normal

FEEDS = [{"x": normal(2, 32)}, {"x": normal(2, 32) + 1}]


@pytest.fixture(scope="module")
def right():
    return [sample.tensors for sample in workbench.record(chain(), plain, FEEDS).samples]


def dumped(folder, samples):
    for at, tensors in enumerate(samples):
        for name, array in tensors.items():
            w.put(folder / f"Result_{at}/{name}.npy", w.npy_bytes(array))
    return folder


def test_samples_of_a_dump_that_have_no_inputs_are_a_doubt(right, tmp_path):
    dump = dumped(tmp_path, right)
    assert "has 2 samples, and inputs= has only 1" in workbench.compare(chain(), dump, FEEDS[0]).doubts[0]
    for inputs, mapping in (FEEDS, None), (FEEDS[0], {"Result_1/*": None}):
        assert str(workbench.compare(chain(), dump, inputs, mapping=mapping)).startswith("OK")


def test_the_unused_items_of_a_dpus_batch_are_no_doubt(right, tmp_path):
    for item in range(3):
        w.put(tmp_path / f"output/{item}.y.bin", right[0]["y"].tobytes())
    assert not workbench.read_log(tmp_path, chain(), FEEDS[0]).origin.concerns


def test_a_sample_that_lacks_the_output_is_one_doubt(right, tmp_path):
    dump = dumped(tmp_path, [right[0], {"a": right[1]["a"]}])
    for log in dump, workbench.read_log(dump, chain(), FEEDS):
        [doubt] = workbench.compare(chain(), log, FEEDS).doubts
        assert "output 'y' was not checked on sample 1" in doubt


def test_a_second_run_beside_a_right_one_is_a_doubt(right, tmp_path):
    for name, array in right[0].items():
        np.save(tmp_path / f"{name}.npy", array)
        np.save(tmp_path / f"{name}_npu.npy", array)
    assert str(workbench.compare(chain(), tmp_path, FEEDS[0])).startswith("OK")
    np.save(tmp_path / "y_npu.npy", right[1]["y"])
    assert "'y_npu.npy' may be another run" in workbench.compare(chain(), tmp_path, FEEDS[0]).doubts[0]


def test_expected_values_do_not_take_the_place_of_a_named_output(right, tmp_path):
    w.put(tmp_path / "output_0.pb", numpy_helper.from_array(right[0]["y"]).SerializeToString())
    np.save(tmp_path / "y.npy", right[0]["y"])
    assert workbench.compare(chain(), tmp_path, FEEDS[0]).ok
    np.save(tmp_path / "y.npy", right[1]["y"])
    with pytest.raises(workbench.WorkbenchError, match="both hold 'y', and they differ"):
        workbench.compare(chain(), tmp_path, FEEDS[0])


def test_a_tools_reference_does_not_take_the_place_of_a_run_that_is_empty(right, tmp_path):
    outputs = {"y": {"values": {"array": base64.b64encode(w.npy_bytes(right[0]["y"])).decode()}}}
    runs = [["trt-runner", []], ["onnxrt-runner", [{"outputs": outputs}]]]
    (tmp_path / "out.json").write_text(json.dumps({"lst": runs, "polygraphy_class": "RunResults"}))
    with pytest.raises(workbench.WorkbenchError, match="only the tool's own reference"):
        workbench.compare(chain(), tmp_path, FEEDS[0])
