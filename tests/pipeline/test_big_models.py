"""Models over 2 GB. The large weight is a hole in a sparse file, so it costs neither time nor disk."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto

import workbench
from tests import build, fakes

ROWS, WIDTH = 1_100_000, 256  # 1.1 GB a table


@pytest.fixture(scope="module")
def big(tmp_path_factory):
    """Two embedding tables, and a dense layer on their sum."""
    folder, net = tmp_path_factory.mktemp("big"), build.Net()
    ids = net.input("ids", np.array([0, 1, 2, ROWS - 1]))
    for name in ("words", "places"):
        with (folder / name).open("wb") as file:
            net.normal(3, WIDTH).tofile(file)
            file.seek(4 * WIDTH * (ROWS - 1))
            net.normal(1, WIDTH).tofile(file)
        table = TensorProto(name=name, data_type=TensorProto.FLOAT, dims=[ROWS, WIDTH], data_location="EXTERNAL")
        table.external_data.add(key="location", value=name)
        net.initializers.append(table)
        net.Gather(f"{name}.rows", name, ids)
    x = net.dense("dense", net.Add("sum", "words.rows", "places.rows"), WIDTH, 64)
    model, feed = net.done(net.Tanh("tanh", x))
    (folder / "big.onnx").write_bytes(model.SerializeToString())
    return folder / "big.onnx", feed


@pytest.mark.parametrize("strict", [False, True])
def test_a_big_model_is_compared_on_the_cpu(big, strict):
    path, feed = big
    assert list(workbench.compare(path, "cpu", feed, strict=strict).layers.status) == ["ok"] * 5


@pytest.mark.parametrize("device", ["CPUExecutionProvider", "openvino"])
def test_a_big_model_is_compared_in_a_child_process(big, device):
    if device == "openvino":
        pytest.importorskip("openvino")
    path, feed = big
    assert list(workbench.compare(path, device, feed).layers.status) == ["ok"] * 5


def test_a_fault_in_a_big_models_log_is_found_and_cut_out(big, tmp_path):
    path, feed = big
    log = dict(workbench.record(path, "cpu", feed))
    (finding,) = workbench.compare(path, log | {"tanh": log["tanh"] / 2}, feed).findings
    assert (finding.layers, finding.cause) == (("tanh",), "scale")
    finding.export(tmp_path)
    assert [node.name for node in onnx.load(tmp_path / "model.onnx").graph.node] == ["tanh"]


def test_what_needs_one_model_proto_says_so(big):
    path, feed = big
    with pytest.raises(workbench.WorkbenchError, match="over 2 GB"):
        workbench.compare(path, fakes.plain, feed)
    with pytest.raises(workbench.WorkbenchError, match="over 2 GB"):
        workbench.tap(path)
