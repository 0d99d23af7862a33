"""What goes wrong only on Windows. These pass on any system, and .ci/run runs them under Wine too."""

import sys

import numpy as np
import onnx
import pytest

import workbench
from tests.build import cnn
from tests.fakes import faulty


def test_a_loaded_result_and_a_loaded_log_can_be_saved_over(tmp_path):
    model, feed = cnn()
    result, log = workbench.compare(model, "cpu", feed), workbench.record(model, "cpu", feed)
    loaded = workbench.load(result.save(tmp_path / "result")), workbench.read_log(log.save(tmp_path / "log"), model)
    workbench.compare(model, faulty({"conv2": np.negative}), feed).save(tmp_path / "result")
    assert not workbench.load(tmp_path / "result").ok
    assert workbench.load(loaded[0].save(tmp_path / "result")).ok and loaded[1].save(tmp_path / "log")
    np.testing.assert_array_equal(loaded[0]["conv2"].device, loaded[1]["conv2"])


def test_a_models_external_data_can_be_replaced_while_its_result_lives(tmp_path):
    model, feed = cnn()
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    result = workbench.compare(tmp_path / "model.onnx", "cpu", feed)
    for name in "weights", "model.onnx":
        (tmp_path / name).unlink()
    np.testing.assert_allclose(result["conv2"].replayed, result["conv2"].device, atol=1e-5)


def test_a_child_process_runs_a_model_with_any_names_and_ends_on_a_timeout(tmp_path):
    model, feed = cnn()
    model.graph.node[0].name = "层\r\n\x1a"
    assert workbench.assert_matches(model, "cpu", feed, python=sys.executable).layers.name[0] == "层\r\n\x1a"
    with pytest.raises(workbench.WorkbenchError, match="gave no answer"):
        workbench.compare(model, "cpu", feed, python=sys.executable, timeout=0.01)
