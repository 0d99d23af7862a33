"""Data sets: their forms, the table of samples, and work that ends early."""

import base64
import io
import json
import weakref

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import workbench
from tests import build, fakes
from tests.judge.verdicts import faults
from tests.pipeline.sets import rare_fault, samples

MODEL, _ = build.cnn(width=4, size=6)


def test_a_fault_in_one_sample_of_200_is_found_and_the_sample_is_named():
    result = workbench.compare(MODEL, rare_fault, samples(200, odd=137))
    assert [(finding.layers, finding.sample) for finding in result.findings] == [(("conv2",), 137)]
    table = result.samples
    assert list(table["sample"]) == list(range(200))
    assert table[table.status == "fault"][["sample", "layer"]].values.tolist() == [[137, "conv2"]]
    assert "sample 137" in str(result)


def test_samples_that_no_finding_needs_are_let_go():
    seen = []

    def watch(expected, actual):
        seen.append(weakref.ref(expected["softmax"]))
        return len({id(reference()) for reference in seen if reference() is not None})

    assert workbench.compare(MODEL, "cpu", samples(12), metric=watch).samples.metric.max() <= 2


def test_a_folder_of_npz_files_goes_in_the_order_of_their_numbers(tmp_path):
    for index, feed in enumerate(samples(12, odd=10)):
        np.savez(tmp_path / f"frame{index}.npz", **feed)
    result = workbench.compare(MODEL, rare_fault, tmp_path)
    assert list(result.samples.label) == [f"frame{index}.npz" for index in range(12)]
    assert "'frame10.npz'" in str(result)


@pytest.mark.parametrize("name", ["x", ""])
def test_onnx_test_data_is_read_by_name_or_position(tmp_path, name):
    for index, feed in enumerate(samples(3, odd=2)):
        (folder := tmp_path / f"test_data_set_{index}").mkdir()
        onnx.save_tensor(numpy_helper.from_array(feed["x"], name), folder / "input_0.pb")
        onnx.save_tensor(numpy_helper.from_array(np.zeros(1), "y"), folder / "output_0.pb")
    assert workbench.compare(MODEL, rare_fault, tmp_path).findings[0].sample == 2
    assert len(workbench.compare(MODEL, "cpu", tmp_path / "test_data_set_1").samples) == 1
    (tmp_path / "test_data_set_1" / "input_0.pb").write_bytes(b"\x0a\xff")
    with pytest.raises(workbench.WorkbenchError, match=r"Sample 1 \(test_data_set_1\).*not a whole ONNX tensor"):
        workbench.compare(MODEL, "cpu", tmp_path)


def test_every_sample_of_a_polygraphy_file_is_compared(tmp_path):
    def encoded(array):
        np.save(buffer := io.BytesIO(), array)
        return {"array": base64.b64encode(buffer.getvalue()).decode()}

    (tmp_path / "inputs.json").write_text(json.dumps([{"x": encoded(feed["x"])} for feed in samples(3, odd=2)]))
    result = workbench.compare(MODEL, rare_fault, tmp_path / "inputs.json")
    assert list(result.samples.status) == ["ok", "ok", "fault"]


def test_shapes_may_vary_between_samples():
    model, _ = build.cnn(width=4, size=6)
    for dim in model.graph.input[0].type.tensor_type.shape.dim[2:]:
        dim.dim_param = "size"
    feeds = [build.cnn(size=size)[1] for size in (6, 10, 8)]
    assert workbench.compare(model, "cpu", feeds).ok
    assert faults(workbench.compare(model, fakes.faulty({"conv3": fakes.garbled}), feeds)) == [("conv3",)]


def ending_in(last):
    yield from samples(3, odd=1)
    if isinstance(last, BaseException):
        raise last
    yield last


@pytest.mark.parametrize(("last", "cause"), [({"x": np.zeros(3, "f")}, "shape"), (OSError("disk"), "disk")])
def test_a_bad_sample_is_named_and_the_work_before_it_is_kept(last, cause):
    with pytest.raises(workbench.WorkbenchError, match=f"Sample 3.*{cause}") as caught:
        workbench.compare(MODEL, rare_fault, ending_in(last))
    kept = caught.value.partial
    assert (kept.partial, len(kept.samples), faults(kept)) == (True, 3, [("conv2",)])


def test_a_device_that_fails_midway_leaves_the_samples_done():
    def failing(model, feed):
        if feed["x"].max() > 50:
            raise RuntimeError("bus error")
        return fakes.plain(model, feed)

    with pytest.raises(workbench.WorkbenchError, match=r"Sample 2.*bus error") as caught:
        workbench.compare(MODEL, failing, samples(5, odd=2))
    assert len(caught.value.partial.samples) == 2


def test_an_interrupt_gives_a_partial_result_that_no_test_takes_for_a_pass():
    def interrupted():
        yield from samples(2)
        raise KeyboardInterrupt

    result = workbench.compare(MODEL, "cpu", interrupted())
    assert (result.partial, len(result.samples)) == (True, 2)
    assert str(result).startswith("OK (partial)")
    with pytest.raises(AssertionError, match="interrupted"):
        workbench.assert_matches(MODEL, "cpu", interrupted())


def test_a_folder_of_inputs_beyond_the_limits_is_refused(tmp_path, monkeypatch):
    (deep := tmp_path.joinpath("deep", *"abcdefghijklmnopq")).mkdir(parents=True)
    np.savez(deep / "frame.npz", **next(iter(samples(1))))
    with pytest.raises(workbench.WorkbenchError, match="over 16 levels of folders"):
        workbench.compare(MODEL, "cpu", tmp_path / "deep")
    monkeypatch.setattr("workbench._core.limits.SAMPLE_FILES", 5)
    with pytest.raises(workbench.WorkbenchError, match="over 5 files"):
        workbench.compare(MODEL, "cpu", tmp_path)
