"""Checks what five real converters make of ResNet-18, a detector and MiniLM, and times the check.

Each conversion is checked as it is, and with one operator changed. Arguments choose among the models and the tools.
It needs the extras `exports`, `litert` and `test`, and the Pythons of onnx2tf and litert-torch: see CONTRIBUTING.md.
"""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from . import converters, models, pytorch

FOLDER = models.CACHE / "conversions"
MODELS = ("resnet18", "detector", "minilm")


def made(name: str, tool: str) -> tuple[Any, Path, list[np.ndarray]]:
    """Return what the tool was given, the file that it made of it, and the original's inputs."""
    module, inputs = pytorch.load(name)
    FOLDER.mkdir(parents=True, exist_ok=True)
    source = FOLDER / (f"{name}.pt2" if tool == "litert_torch" else f"{name}.onnx")
    target = FOLDER / f"{name}-{tool}.{'tflite' if tool in converters.PYTHONS else 'onnx'}"
    if not source.exists() and tool == "litert_torch":
        torch.export.save(torch.export.export(module, inputs), source)
    elif not source.exists():
        names = ["input_ids", "attention_mask"] if name == "minilm" else ["image"]
        torch.onnx.export(module, inputs, source, dynamo=False, opset_version=17, input_names=names)
    if not target.exists():
        converters.convert(tool, {source: target})
    return module if tool == "litert_torch" else source, target, [x.numpy() for x in inputs]
