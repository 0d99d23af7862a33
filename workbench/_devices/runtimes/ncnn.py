"""Tencent's ncnn on the CPU, with its converter pnnx."""

from __future__ import annotations

import importlib.util
import os
import re
import subprocess
import tempfile
from importlib import metadata
from pathlib import Path
from typing import Any, Callable

import numpy as np

PRECISIONS = ("float32", "float16", "bfloat16")
NO_BATCH = 233  # ncnn's mark for a tensor without a batch axis


class Ncnn:
    """ncnn at one `precision`. float16 is its own default: weights in float16, and tensors too if the CPU has it."""

    serialized = static_shapes = standalone = True
    placement = "device"
    advice = "Install ncnn and pnnx, or pass python= with an interpreter that has them."

    def __init__(self, precision: str = "float32") -> None:
        if precision not in PRECISIONS:
            raise ValueError(f"ncnn has no precision {precision!r}. Choose from {', '.join(map(repr, PRECISIONS))}.")
        self.precision = precision

    def open(self) -> None:
        import ncnn

        package = importlib.util.find_spec("pnnx")  # importing it would load PyTorch
        if package is None:
            raise ImportError("pnnx is not installed")
        self._ncnn, self._pnnx = ncnn, Path(str(package.origin)).with_name("pnnx")
        self.version = f"ncnn {metadata.version('ncnn')}, pnnx {metadata.version('pnnx')}"

    def compile(self, model: bytes) -> Callable[[dict[str, np.ndarray]], list[np.ndarray]]:
        net = self._ncnn.Net()
        net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = self.precision == "float16"
        net.opt.use_bf16_storage = self.precision == "bfloat16"
        with tempfile.TemporaryDirectory() as name:
            self._convert(model, folder := Path(name))
            if net.load_param(str(folder / "m.ncnn.param")) or net.load_model(str(folder / "m.ncnn.bin")):
                raise RuntimeError("ncnn lacks a layer that pnnx made of the model")
            axes, types = _batch_axes((folder / "m_ncnn.py").read_text()), _types((folder / "m.pnnx.param").read_text())

        def run(feed: dict[str, np.ndarray]) -> list[np.ndarray]:
            with net.create_extractor() as extractor:
                for at, value in enumerate(feed.values()):
                    array = np.ascontiguousarray(value, np.float32 if value.dtype.kind == "f" else np.int32)
                    mat = self._ncnn.Mat(array, batch_index=axes.get(f"in{at}", NO_BATCH))
                    if extractor.input(f"in{at}", mat.clone()):
                        raise RuntimeError(f"pnnx left out input {at}")
                return [_extracted(extractor, port, axes[port], *kind) for port, kind in types.items()]

        return run

    def _convert(self, model: bytes, folder: Path) -> None:
        """Write pnnx's files to the folder."""
        (folder / "m.onnx").write_bytes(model)
        command = [str(self._pnnx), "m.onnx", f"fp16={int(self.precision == 'float16')}"]
        quiet = {**os.environ, "ORT_DISABLE_TELEMETRY": "1"}  # pnnx has a copy of ONNX Runtime
        done = subprocess.run(command, cwd=folder, env=quiet, capture_output=True, text=True, errors="replace")
        if done.returncode or not (folder / "m_ncnn.py").exists():
            last = re.sub(r"\x1b\[[\d;]*m", "", done.stderr).strip().rpartition("\n")[2]
            raise RuntimeError(f"pnnx cannot convert the model (exit code {done.returncode}): {last[-300:]}")


def _batch_axes(example: str) -> dict[str, int]:
    """Return the batch axis of each input and output. Only pnnx's example program tells them."""
    ports = re.findall(r"\b((?:in|out)\d+)\.numpy\((?:\), )?(?:batch_index=(\d+))?", example)
    return {port: int(axis or NO_BATCH) for port, axis in ports}


def _types(graph: str) -> dict[str, tuple[str, str]]:
    """Return the shape and the element type of each output of pnnx's graph."""
    rows = re.findall(r"^pnnx\.Output +(out\d+) (?:.*=\((.*)\)(\w+))?", graph, re.MULTILINE)
    return {port: (shape, kind) for port, shape, kind in sorted(rows, key=lambda row: int(row[0][3:]))}


def _extracted(extractor: Any, port: str, axis: int, shape: str, kind: str) -> np.ndarray:
    """Return one output in `shape`, if it differs only by axes of length 1 and by the place of its batch axis.

    ncnn keeps neither: tensors that differ only so are the same blob.
    """
    failed, mat = extractor.extract(port)
    if failed or mat.empty():
        raise RuntimeError(f"ncnn cannot compute the output {port}")
    if kind and not kind.startswith("f"):
        raise RuntimeError(f"ncnn has no outputs of type {kind}")
    value, sizes = np.array(mat.numpy(batch_index=axis)), re.findall(r"[^,]+", shape)
    moved = [np.moveaxis(value, axis, place) for place in range(value.ndim) if axis < value.ndim]
    for candidate in [value, *moved] if kind else []:
        if [size for size in sizes if size != "1"] == [str(size) for size in candidate.shape if size != 1]:
            return candidate.reshape([int(size) for size in sizes])
    return value
