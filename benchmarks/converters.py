"""Runs one real converter: `python -m benchmarks.converters TOOL SOURCE TARGET`, in a Python that has the tool.

The source is an ONNX file or, for litert-torch, the name of a model in `benchmarks.pytorch`.
"""

import contextlib
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx


def onnxslim(source: str, target: Path) -> None:
    import onnxslim

    onnx.save(onnxslim.slim(onnx.load(source)), target)


def onnxsim(source: str, target: Path) -> None:
    import onnxsim

    onnx.save(onnxsim.simplify(onnx.load(source))[0], target)


def ort_optimizer(source: str, target: Path) -> None:
    from onnxruntime.transformers.optimizer import optimize_model

    optimize_model(source, "bert").save_model_to_file(str(target))


def onnx2tf(source: str, target: Path) -> None:
    """The tool tries layouts on pictures of its own, and downloads those unless they lie in the current folder."""
    import onnx2tf

    model = onnx.load(source)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        pictures = np.random.default_rng(0).random((20, 128, 128, 3), np.float32)
        np.save("calibration_image_sample_data_20x128x128x3_float32.npy", pictures)
        onnx.save(model, "model.onnx")
        onnx2tf.convert("model.onnx", output_folder_path="out", non_verbose=True)
        target.write_bytes(Path("out/model_float32.tflite").read_bytes())
        target.with_suffix(".f16.tflite").write_bytes(Path("out/model_float16.tflite").read_bytes())


def litert_torch(source: str, target: Path) -> None:
    import litert_torch

    from .pytorch import load

    litert_torch.convert(*load(source)).export(str(target))


TOOLS = {tool.__name__: tool for tool in (onnxslim, onnxsim, ort_optimizer, onnx2tf, litert_torch)}

if __name__ == "__main__":
    TOOLS[sys.argv[1]](sys.argv[2], Path(sys.argv[3]).resolve())
