"""Times the way from a wrong ResNet-18 to a small model that shows its fault, against `polygraphy debug reduce`.

The device is simulated: ONNX Runtime's CPU provider, with one convolution padded on the wrong side.
"""

import inspect
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort

import workbench

from . import models

CHECK = """
model, feed = onnx.load("polygraphy_debug.onnx"), {}
for info in model.graph.input:
    shape = [dim.dim_value or 1 for dim in info.type.tensor_type.shape.dim]
    feed[info.name] = np.random.default_rng(0).random(shape, np.float32)
right = ort.InferenceSession(model.SerializeToString()).run(None, feed)
sys.exit(not all(np.allclose(a, b, atol=1e-3) for a, b in zip(device(model, feed).values(), right)))
"""


def device(model: onnx.ModelProto, feed: dict) -> dict:
    for node in model.graph.node:
        if node.name == "layer2.1.conv1":
            next(found for found in node.attribute if found.name == "pads").ints[:] = [2, 2, 0, 0]
    session = ort.InferenceSession(model.SerializeToString())
    return dict(zip([output.name for output in session.get_outputs()], session.run(None, feed), strict=True))


def with_polygraphy(path: Path, folder: Path) -> onnx.ModelProto:
    """Its bisection, with a check that does no more than it must."""
    head = "import sys, numpy as np, onnx, onnxruntime as ort\n"
    (folder / "check.py").write_text(head + inspect.getsource(device) + CHECK)
    command = [Path(sys.executable).with_name("polygraphy"), "debug", "reduce", path.resolve(), "-o", "reduced.onnx"]
    command += ["--model-input-shapes", "image:[1,3,224,224]", "--check", sys.executable, "check.py"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return onnx.load(folder / "reduced.onnx")


def with_workbench(path: Path, folder: Path) -> onnx.ModelProto:
    """The whole `compare` counts too."""
    workbench.compare(path, device, models.photos()[0]).findings[0].export(folder)
    model, feed = onnx.load(folder / "model.onnx"), dict(np.load(folder / "inputs.npz"))
    for name, actual in np.load(folder / "actual.npz").items():
        np.testing.assert_array_equal(device(onnx.load(folder / "model.onnx"), feed)[name], actual)
    return model


def main() -> None:
    path, seconds = models.load("resnet18")[0], []
    for reduce in (with_polygraphy, with_workbench):
        with tempfile.TemporaryDirectory() as folder:
            start = time.perf_counter()
            nodes = [node.name for node in reduce(path, Path(folder)).graph.node]
            seconds.append(time.perf_counter() - start)
        print(f"{reduce.__name__}: {seconds[-1]:.1f} s, {nodes}")
    print(f"{seconds[0] / seconds[1]:.1f} times faster")


if __name__ == "__main__":
    main()
