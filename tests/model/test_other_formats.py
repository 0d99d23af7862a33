"""A model in a format that Workbench cannot read is named, with what to pass in its place."""

import shutil

import pytest

import workbench
from workbench import WorkbenchError
from workbench._model.load import bundled, load_graph

NOISE = bytes(range(255, 0, -1))
BY_CONTENT = {
    "ExecuTorch.*torch.onnx.export": b"\x1c\0\0\0ET12eh00",
    'OpenVINO.*"openvino"': b'<?xml version="1.0"?>\n<net name="model" version="11">',
    "GGUF.*ONNX": b"GGUF\3\0\0\0",
    "TensorRT.*trtexec": b"ftrt\0\0\0\0",
    "RKNN.*snapshot": b"RKNN\0\0\0\0",
    "Git LFS.*git lfs pull": b"version https://git-lfs.github.com/spec/v1\n",
}


@pytest.mark.parametrize(("words", "start"), BY_CONTENT.items())
def test_a_format_is_known_by_its_content_whatever_its_name(words, start, tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(start + NOISE)
    for model in path, start + NOISE:
        with pytest.raises(WorkbenchError, match=words):
            workbench.compare(model, "cpu")


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("m.mlmodel", b"\x08\x04\x12\x00", "Core ML"),  # a protobuf, which ONNX's parser takes
        ("m.engine", NOISE, "TensorRT"),
        ("M.PLAN", NOISE, "TensorRT"),
        ("m.dlc", NOISE, "Qualcomm"),
    ],
)
def test_a_format_is_known_by_its_suffix(name, content, words, tmp_path):
    (path := tmp_path / name).write_bytes(content)
    with pytest.raises(WorkbenchError, match=f"by its name a {words}"):
        workbench.compare(path, "cpu")


def test_a_folder_of_core_ml_is_named(tmp_path):
    (path := tmp_path / "m.mlpackage").mkdir()
    with pytest.raises(WorkbenchError, match="Core ML"):
        workbench.compare(path, "cpu")


def test_a_file_past_the_size_of_onnx_is_named(tmp_path):
    with (path := tmp_path / "weights").open("wb") as file:
        file.write(b"GGUF")
        file.truncate(2**31 + 1)
    with pytest.raises(WorkbenchError, match="GGUF"):
        workbench.compare(path, "cpu")


def test_the_files_that_openvino_and_pytorch_write_are_named(tmp_path):
    openvino, torch = pytest.importorskip("openvino"), pytest.importorskip("torch")
    openvino.save_model(openvino.Core().read_model(bundled("digits.onnx")), tmp_path / "m.xml")
    torch.save({"w": torch.ones(2)}, tmp_path / "checkpoint.bin")
    for name, words in ("m.xml", "an OpenVINO IR model"), ("checkpoint.bin", "a PyTorch file"):
        with pytest.raises(WorkbenchError, match=f"{name} is {words}"):
            workbench.compare(tmp_path / name, "cpu")


def test_an_onnx_model_with_such_a_suffix_is_read(tmp_path):
    assert (
        load_graph(shutil.copy(bundled("digits.onnx"), tmp_path / "m.engine")).outputs == load_graph("digits").outputs
    )
