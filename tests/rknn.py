"""Runs Rockchip's real toolkit, whose interpreter is in WORKBENCH_TEST_RKNN_PYTHON. `.ci/rknn-python` makes one."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

from workbench._model.load import load_graph
from workbench._model.taps import with_static_shapes

PYTHON = os.environ.get("WORKBENCH_TEST_RKNN_PYTHON", "")
toolkit = pytest.mark.skipif(not PYTHON, reason="WORKBENCH_TEST_RKNN_PYTHON names no Python with rknn-toolkit2")

SETTINGS = {
    "float16": {"do_quantization": False},
    "int8": {},
    "by-tensor": {"quantized_method": "layer"},
    "mmse": {"quantized_algorithm": "mmse"},
    "kl": {"quantized_algorithm": "kl_divergence"},
    "int16": {"quantized_dtype": "w16a16i_dfp"},
    "4-bit-weights": {"quantized_dtype": "w4a16", "target_platform": "rk3576"},
    "blocks": {"quantized_dtype": "w4a16", "target_platform": "rk3576", "quantized_method": "group32"},
    "hybrid": {"hybrid": True},
}


def write_job(folder, model, feeds, settings):
    """Write what the toolkit needs to compile the model, calibrated on `feeds`, and to run the first of them."""
    folder.mkdir(parents=True)
    onnx.save(with_static_shapes(load_graph(model).program, feeds[0]).complete(), folder / "model.onnx")
    files = [{f"input{at}_{index}.npy": x for index, x in enumerate(feed.values())} for at, feed in enumerate(feeds)]
    for name, value in (item for sample in files for item in sample.items()):
        np.save(folder / name, value)
    (folder / "dataset.txt").write_text("\n".join(" ".join(sample) for sample in files))
    (folder / "job.json").write_text(json.dumps(settings))
    return folder


def run_jobs(folders):
    """Give each job's folder its `snapshot`. One process does them all, since the toolkit is slow to start."""
    command = [PYTHON, "-I", Path(__file__).with_name("rknn_tool.py"), *folders]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, (done.stdout + done.stderr)[-3000:]
