"""Writes digits-rknn.tar.xz: a snapshot of Rockchip's toolkit, which compiled digits.onnx with one bias lost.

It runs in the toolkit's own Python. docs/compilers.md says how to make one.
"""

import os
import shutil
import tempfile
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
from rknn.api import RKNN

HERE = Path(__file__).resolve().parent


def main() -> None:
    model, images = onnx.load(HERE / "digits.onnx"), np.load(HERE / "digits.npz")["image"]
    bias = next(tensor for tensor in model.graph.initializer if tensor.name == "conv2.bias")
    bias.raw_data = bytes(len(bias.raw_data))
    onnx.save(model, "model.onnx")
    for index, image in enumerate(images):
        np.save(f"{index}.npy", image[None])
    Path("dataset.txt").write_text("\n".join(f"{index}.npy" for index in range(len(images))))

    tool = RKNN()
    tool.config(target_platform="rk3588")
    tool.load_onnx("model.onnx", inputs=["image"], input_size_list=[[1, 1, 8, 8]])
    tool.build(do_quantization=True, dataset="dataset.txt")
    tool.accuracy_analysis(inputs=["0.npy"], output_dir="snapshot")
    shutil.make_archive(str(HERE / "digits-rknn"), "xztar", base_dir="snapshot")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main()
