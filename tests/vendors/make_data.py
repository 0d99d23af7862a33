"""Remakes the tools' dumps in tests/data/vendors/ with the real tools: python -m tests.vendors.make_data TOOL ..."""

import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import onnx

from tests.quantization.recovery.tools import changed
from tests.vendors.models import FAULTS, cnn, detector, encoder
from tests.vendors.tools import TOOLS

DATA = Path(__file__).parent.parent / "data" / "vendors"
MODES = {"aimet": "w8a8", "esp": "int8", "nncase": "csv", "quark": "a8w8", "tpu": "int8"}
# Tools that have no format and no profile of their own: each case's tool, mode, model and the options of that model.
PLAIN = {
    "mct-cnn": ("mct", "int8", cnn, {"size": 16, "width": 8}),
    "modelopt-detector": ("modelopt", "float32", detector, {"size": 32, "width": 8}),
    "modelopt-encoder": ("modelopt", "float16", encoder, {}),
}
# The compiled models and the listings of the compilers' passes are large, and no test needs them.
BULKY = (".bmodel", ".dat", ".dot", ".il", ".mlir", ".profile", ".prototxt", ".py", ".script", "bmodel.json")


def kept(member):
    member.mtime, member.uname, member.gname = 0, "", ""
    return None if member.name.endswith((*BULKY, "/m", "ref_files.json", "compiler_profile_0.txt")) else member


def make(name):
    """Write NAME.tar.xz, with the dumps `healthy` and `bias` as the tool wrote them."""
    key, mode, build, options = PLAIN.get(name) or (name, MODES[name], cnn, {"size": 16, "width": 8})
    tool, (model, feeds) = TOOLS[key], build(**options)
    if name in MODES:
        onnx.save(model, DATA / "model.onnx")
        np.savez(DATA / "inputs.npz", **feeds[0])
    models = {"healthy": model, "bias": changed(model, *FAULTS[build.__name__]["bias"])}
    with tempfile.TemporaryDirectory() as folder, tarfile.open(DATA / f"{name}.tar.xz", "w:xz") as archive:
        dumps = {case: tool.write_job(Path(folder, case), models[case], feeds, mode) for case in models}
        printed = tool.run_jobs([dump.parent for dump in dumps.values()])
        assert not list(Path(folder).glob("*/error.log")), printed
        for case, dump in dumps.items():
            archive.add(dump, case + dump.suffix, filter=kept)
        for file in ("model.onnx", "inputs.npz") if name in PLAIN else ():
            archive.add(Path(folder, "healthy", file), file, filter=kept)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        make(name)
