"""Compiles with Sophgo's TPU-MLIR. Its commands write their interpreter's layers, and much else, to work/."""

import os
import shutil
import subprocess
import sys

import onnx
from job import run_each

os.environ["PATH"] = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]


def call(command):
    subprocess.run(command.split(), cwd="work", check=True)


def work(feed, calibration, quantize, processor="bm1684x", flags="", calibration_flags=""):
    # The tool turns an attention mask's lowest float into -10000, and would then fail its own comparison.
    nodes = onnx.load("model.onnx").graph.node
    scores = {name for node in nodes if node.op_type == "Softmax" for name in node.input}
    masked = scores.union(*(node.input for node in nodes if scores.intersection(node.output)))
    excepts = ",".join(f"{name}_{node.op_type}" for node in nodes for name in masked.intersection(node.output)) or "-"
    shutil.copytree("calibration", "work/calibration")
    call(
        "model_transform --model_name m --model_def ../model.onnx --test_input ../inputs.npz "
        f"--test_result top_outputs.npz --mlir m.mlir --excepts {excepts}"
    )
    if quantize == "INT8":
        call(f"run_calibration m.mlir --dataset calibration --input_num {len(calibration)} -o cali {calibration_flags}")
        flags += " --calibration_table cali"
    call(
        f"model_deploy --mlir m.mlir --quantize {quantize} --processor {processor} {flags} --test_input m_in_f32.npz "
        f"--test_reference top_outputs.npz --tolerance 0.1,0.1 --excepts {excepts} --compare_all "
        "--debug --model m.bmodel"
    )


run_each(work)
