"""Tells which format a model file has that Workbench cannot read, and what to pass in its place."""

import re
from pathlib import Path
from typing import NamedTuple

from .._core.errors import WorkbenchError
from .._io.array_files import HEAD_BYTES, read_head

SOURCE = "Pass the .onnx or .tflite file that it was made from"
WITH_LOG = f"{SOURCE}, and as the device the tensors that its runtime logs."
EXPORT = "Export the model with torch.onnx.export, and pass that file."
CONVERT = "Convert it to a .tflite file or to ONNX, and pass that."


class OtherFormat(NamedTuple):
    """A format, known by a pattern that its files start with or else by their suffix."""

    name: str
    start: bytes | None
    suffixes: tuple[str, ...]
    advice: str


FORMATS = (
    OtherFormat(
        "an ExecuTorch program",
        rb".{4}ET\d\d",
        (".pte",),
        "Export the same module with torch.onnx.export, and pass that file, with ExecuTorch's outputs as the device.",
    ),
    OtherFormat(
        "an OpenVINO IR model",
        rb"(\xef\xbb\xbf)?\s*(<\?xml[^>]*>)?\s*<net[\s>]",
        (".xml",),
        f'{SOURCE}, with the device "openvino".',
    ),
    OtherFormat(
        "a Core ML model",
        None,
        (".mlmodel", ".mlpackage", ".mlmodelc"),
        'Export the original model to ONNX, and pass that file, with the device "CoreMLExecutionProvider" or with '
        "Core ML's outputs as the device.",
    ),
    OtherFormat(
        "a GGUF model",
        rb"GGUF",
        (".gguf",),
        "It holds weights and no graph. Export the original model to ONNX, as onnxruntime-genai's builder does, and "
        "pass that file.",
    ),
    OtherFormat(
        "a TensorRT engine",
        rb"[pf]trt",
        (".engine", ".plan", ".trt"),
        'Pass the .onnx file that it was built from, with the device "tensorrt" or with what trtexec --exportOutput '
        "wrote.",
    ),
    OtherFormat("a compiled RKNN model", rb"RKNN", (".rknn",), f"{SOURCE}, with the toolkit's snapshot as the device."),
    OtherFormat("a Qualcomm DLC", None, (".dlc",), f"{SOURCE}, with what qnn-net-run --debug wrote as the device."),
    OtherFormat("a compiled VeriSilicon network", rb"VPMN", (".nb",), WITH_LOG),
    OtherFormat("a compiled Vitis AI model", None, (".xmodel",), WITH_LOG),
    OtherFormat("a compiled Hailo model", rb"\x01HEF", (".hef",), WITH_LOG),
    OtherFormat("an ncnn model", rb"7767517\s", (), f'{SOURCE}, with the device "ncnn".'),
    OtherFormat("an MNN model", None, (".mnn",), f'{SOURCE}, with the device "mnn".'),
    OtherFormat("a model in ONNX Runtime's own format", rb".{4}ORTM", (".ort",), f"{SOURCE}."),
    OtherFormat("a LiteRT-LM bundle", rb"LITERTLM", (".litertlm",), "Pass one of the .tflite models in it."),
    OtherFormat("a MediaPipe bundle", None, (".task",), "Unzip it, and pass one of the .tflite models in it."),
    OtherFormat("a PyTorch file", rb"PK\x03\x04.{26}[^/]*/data\.pkl", (".pt", ".pth", ".pt2", ".ckpt"), EXPORT),
    OtherFormat("a safetensors file", rb'.{4}\0{4}\{"', (".safetensors",), f"It holds weights and no graph. {EXPORT}"),
    OtherFormat("a Keras model", rb"\x89HDF", (".h5", ".keras"), CONVERT),
    OtherFormat("a pointer of Git LFS", rb"version https://git-lfs", (), "Fetch the model with git lfs pull."),
)


def refuse_other_format(model: Path | bytes) -> None:
    """Raise if what could not be read as ONNX or TFLite is in a known format. Its content counts before its name."""
    head, suffix = (model[:HEAD_BYTES], "") if isinstance(model, bytes) else (read_head(model), model.suffix.lower())
    by_content = (found for found in FORMATS if found.start and re.match(found.start, head, re.DOTALL))
    subject = "The model" if isinstance(model, bytes) else model
    if found := next(by_content, None):
        raise WorkbenchError(f"{subject} is {found.name}, which Workbench cannot read. {found.advice}")
    if found := next((found for found in FORMATS if suffix in found.suffixes), None):
        raise WorkbenchError(f"{subject} is by its name {found.name}, which Workbench cannot read. {found.advice}")
