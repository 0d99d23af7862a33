"""Makes dumps with vendors' real tools, healthy and with planted faults. CONTRIBUTING.md says how to install them.

python -m benchmarks.vendor_dumps FOLDER TOOL MODEL MODE[-FAULT] ...

Each case is FOLDER/TOOL-MODEL-MODE[-FAULT]/, with the unchanged model.onnx, inputs.npz, the dump and case.json.
"""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx

from tests import zoo
from tests.quantization.recovery.tools import changed
from tests.vendors.models import FAULTS, cnn, detector, encoder
from tests.vendors.tools import TOOLS

from . import models, shipping
from .models import Feed


def minilm() -> tuple[onnx.ModelProto, list[Feed]]:
    """Return MiniLM, and padded sentences of 32 tokens."""
    path, feed = models.load("minilm")
    rows = [{name: np.ascontiguousarray(x[None, at, :32]) for name, x in feed.items()} for at in (0, 1, 0)]
    return onnx.load(path), rows


MODELS = {
    "cnn": cnn,
    "detector": detector,
    "encoder": encoder,
    "mobile": zoo.mobile,
    "yolo": zoo.yolo,
    "vit": zoo.vit,
    "resnet18": lambda: shipping.classifier("resnet18", 5),
    "minilm": minilm,
}


def make(root: Path, tool: str, name: str, runs: list[str]) -> None:
    """Make one case for each of `runs`, which is a mode, or a mode and a fault."""
    (model, feeds), cases = MODELS[name](), {}
    for run in runs:
        mode, _, fault = run.partition("-")
        planted, folder = FAULTS[name][fault] if fault else (), root.resolve() / f"{tool}-{name}-{run}"
        shutil.rmtree(folder, ignore_errors=True)
        dump = TOOLS[tool].write_job(folder, changed(model, *planted) if planted else model, feeds, mode)
        cases[folder] = {"dump": dump.name, "culprits": planted[:1], "note": ": ".join(planted) or "Nothing planted."}
    printed = TOOLS[tool].run_jobs(list(cases))
    for folder, case in cases.items():
        if (folder / "error.log").exists() or not (folder / case["dump"]).exists():
            print(folder.name, "failed:", printed)
            continue
        onnx.save(model, folder / "model.onnx")
        (folder / "case.json").write_text(json.dumps(case, indent=1))
        print(folder.name)


if __name__ == "__main__":
    make(Path(sys.argv[1]), sys.argv[2], sys.argv[3], sys.argv[4:])
