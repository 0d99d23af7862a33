"""Runs a real converter, in a Python that has it: `python -m tests.lineage.converters TOOL SOURCE TARGET ...`.

Each source is an ONNX file or, for litert-torch, a program that `torch.export` saved.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

# The variable that names the Python of each tool that needs its own.
PYTHONS = {"onnx2tf": "WORKBENCH_TEST_ONNX2TF_PYTHON", "litert_torch": "WORKBENCH_TEST_LITERT_TORCH_PYTHON"}


def onnxslim(source: str, target: Path) -> None:
    import onnx
    import onnxslim

    onnx.save(onnxslim.slim(onnx.load(source)), target)


def onnxsim(source: str, target: Path) -> None:
    import onnx
    import onnxsim

    onnx.save(onnxsim.simplify(onnx.load(source))[0], target)


def ort_optimizer(source: str, target: Path) -> None:
    from onnxruntime.transformers.optimizer import optimize_model

    optimize_model(source, "bert").save_model_to_file(str(target))


def onnx2tf(source: str, target: Path) -> None:
    """The tool tries layouts on pictures of its own, and downloads those unless they lie in the current folder.

    By default, it writes Erf as an operator of TensorFlow, which LiteRT lacks.
    """
    import onnx
    import onnx2tf

    model = onnx.load(source)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        pictures = np.random.default_rng(0).random((20, 128, 128, 3), np.float32)
        np.save("calibration_image_sample_data_20x128x128x3_float32.npy", pictures)
        onnx.save(model, "model.onnx")
        options = {"replace_to_pseudo_operators": ["erf"], "output_signaturedefs": True, "non_verbose": True}
        onnx2tf.convert("model.onnx", output_folder_path="out", **options)
        target.write_bytes(Path("out/model_float32.tflite").read_bytes())
        target.with_suffix(".f16.tflite").write_bytes(Path("out/model_float16.tflite").read_bytes())


def litert_torch(source: str, target: Path) -> None:
    import litert_torch
    import torch

    program = torch.export.load(source)
    litert_torch.convert(program.module(), program.example_inputs[0]).export(str(target))


TOOLS = {tool.__name__: tool for tool in (onnxslim, onnxsim, ort_optimizer, onnx2tf, litert_torch)}


def convert(tool: str, targets: dict[Path, Path]) -> None:
    """Convert each source into its target, in one process of the tool's Python."""
    python = os.environ[PYTHONS[tool]] if tool in PYTHONS else sys.executable
    files = [str(file.resolve()) for pair in targets.items() for file in pair]
    command, root = [python, "-m", "tests.lineage.converters", tool, *files], Path(__file__).parents[2]
    path = os.pathsep.join([str(Path(python).parent), os.environ["PATH"]])  # onnx2tf runs the command onnxsim
    done = subprocess.run(command, cwd=root, env=os.environ | {"PATH": path}, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{tool} failed: {(done.stdout + done.stderr)[-3000:]}")


def feed_for(model, feed: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return the original's inputs as a user gives them to the converted model: in its names, layouts and types."""
    if not isinstance(model, bytes):
        return feed
    from ai_edge_litert.interpreter import Interpreter

    given = {}
    for found in Interpreter(model_content=model).get_input_details():
        x = next(x for at, (key, x) in enumerate(feed.items()) if key in found["name"] or f"args_{at}" in found["name"])
        x = x if x.shape == tuple(found["shape"]) else np.moveaxis(x, 1, -1)
        given[found["name"]] = np.ascontiguousarray(x, found["dtype"])
    return given


if __name__ == "__main__":
    for source, target in zip(sys.argv[2::2], sys.argv[3::2], strict=True):
        TOOLS[sys.argv[1]](source, Path(target))
