"""Runs vendors' real quantizers and compilers, each in a Python of its own, which a script in .ci/ makes."""

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import pytest

from workbench._model.load import load_graph
from workbench._model.taps import with_static_shapes

NO_TELEMETRY = {"ORT_DISABLE_TELEMETRY": "1", "DOTNET_CLI_TELEMETRY_OPTOUT": "1"}


@dataclass(frozen=True)
class Tool:
    """A tool: its script in jobs/, the variable that names its Python, and each mode's dump and settings."""

    script: str
    variable: str
    modes: dict[str, tuple[str, dict]]

    @property
    def python(self):
        return os.environ.get(self.variable, "")

    @property
    def needed(self):
        """A mark that skips a test where the tool is missing."""
        return pytest.mark.skipif(not self.python, reason=f"{self.variable} names no Python for {self.script}")

    def write_job(self, folder, model, feeds, mode):
        """Write what the tool needs to run the first of `feeds`, calibrated on the others. Return its dump's path."""
        dump, settings = self.modes[mode]
        (folder / "calibration").mkdir(parents=True)
        static = with_static_shapes(load_graph(model).program, feeds[0]).complete()
        static.ir_version = 8  # the newest that all of the tools read
        onnx.save(static, folder / "model.onnx")
        np.savez(folder / "inputs.npz", **feeds[0])
        for index, feed in enumerate(feeds[1:]):
            np.savez(folder / "calibration" / f"{index}.npz", **feed)
        (folder / "job.json").write_text(json.dumps(settings))
        return folder / dump

    def run_jobs(self, folders, timeout=600):
        """Do the jobs in one process, since the tools are slow to start. Return the end of what it printed."""
        command = [self.python, "-E", "-s", Path(__file__).parent / "jobs" / self.script, *folders]
        options = {"env": os.environ | NO_TELEMETRY, "timeout": timeout, "text": True, "errors": "replace"}
        done = subprocess.run(command, capture_output=True, **options)
        errors = (path.read_text() for folder in folders for path in folder.glob("error.log"))
        return (done.stdout + done.stderr + "".join(errors))[-3000:]


QUANTIZERS = "WORKBENCH_TEST_QUANTIZERS_PYTHON"
TOOLS = {
    "aimet": Tool(
        "run_aimet.py",
        QUANTIZERS,
        {
            "w8a8": ("dump", {}),
            "w8a16": ("dump", {"activation_type": "int16"}),
            "w4a8": ("dump", {"param_type": "int4"}),
            "equalized": ("dump", {"equalize": True}),
        },
    ),
    "esp": Tool(
        "run_esp_ppq.py",
        QUANTIZERS,
        {
            "int8": ("export", {}),
            "int16": ("export", {"bits": 16}),
            "s3": ("export", {"target": "esp32s3"}),
            "equalized": ("export", {"equalization": True}),
            "corrected": ("export", {"bias_correct": True}),
        },
    ),
    "quark": Tool(
        "run_quark.py",
        QUANTIZERS,
        {
            "xint8": ("dump", {"config": "XINT8"}),
            "a8w8": ("dump", {"config": "A8W8"}),
            "unequalized": ("dump", {"config": "A8W8", "equalize": False}),
            "corrected": ("dump", {"config": "XINT8", "BiasCorrection": True}),
        },
    ),
    "mct": Tool("run_mct.py", "WORKBENCH_TEST_MCT_PYTHON", {"int8": ("dump", {})}),
    "modelopt": Tool(
        "run_modelopt.py",
        "WORKBENCH_TEST_MODELOPT_PYTHON",
        {"float16": ("layers.npz", {}), "float32": ("layers.npz", {"high_precision_dtype": "fp32"})},
    ),
    "nncase": Tool(
        "run_nncase.py",
        "WORKBENCH_TEST_NNCASE_PYTHON",
        {"csv": ("ir", {}), "simulator": ("outputs.npz", {"simulate": True})},
    ),
    "tpu": Tool(
        "run_tpu_mlir.py",
        "WORKBENCH_TEST_TPU_MLIR_PYTHON",
        {
            "int8": ("work", {"quantize": "INT8"}),
            "f16": ("work", {"quantize": "F16"}),
            "bf16": ("work", {"quantize": "BF16"}),
            "asymmetric": ("work", {"quantize": "INT8", "flags": "--asymmetric"}),
            "corrected": ("work", {"quantize": "INT8", "calibration_flags": "--bc"}),
        },
    ),
}
