"""A model's file is read with its large weights apart. That must give what protobuf gives."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, numpy_helper

import workbench
from tests import build


def weighty():
    net = build.Net()
    x = net.dense("first", net.input("x", net.normal(2, 200)), 200, 200)
    x = net.Add("add", x, net.normal(200))
    brain = net.Cast("cast", net.normal(200, 200).astype(ml_dtypes.bfloat16), to=TensorProto.FLOAT)
    x = net.dense("listed", net.MatMul("brain", x, brain), 200, 200)
    listed = net.initializers[-1]
    listed.float_data.extend(numpy_helper.to_array(listed).ravel())
    listed.ClearField("raw_data")
    return net.done(net.dense("last", x, 200, 100))[0]


def test_a_file_gives_the_weights_that_its_bytes_give(tmp_path):
    data, path = weighty().SerializeToString(), tmp_path / "model.onnx"
    path.write_bytes(data)
    assert workbench.tap(path) == workbench.tap(data)


def test_a_result_does_not_depend_on_the_file(tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(weighty().SerializeToString())
    log = dict(recorded := workbench.record(path, "cpu"))
    result = workbench.compare(path, log | {"last": np.flip(log["last"])}, recorded.inputs)
    path.write_bytes(b"")
    result.findings[0].export(tmp_path / "repro")
    assert workbench.compare(tmp_path / "repro" / "model.onnx", "cpu").ok


@pytest.mark.parametrize("share", [0, 0.3, 0.9])
def test_a_truncated_file_is_refused(tmp_path, share):
    data, path = weighty().SerializeToString(), tmp_path / "model.onnx"
    path.write_bytes(data[: int(share * len(data))])
    with pytest.raises(workbench.WorkbenchError, match=r"model\.onnx is not a"):
        workbench.tap(path)


def test_a_weight_of_another_size_than_it_claims_is_named(tmp_path):
    model, path = weighty(), tmp_path / "model.onnx"
    model.graph.initializer[0].dims[0] = 199
    path.write_bytes(model.SerializeToString())
    with pytest.raises(workbench.WorkbenchError, match="'w0' is damaged"):
        workbench.tap(path)
