"""Finds the layer of an ONNX model that a device computes wrongly: `workbench.compare(model, device)`."""

# ruff: noqa: F403, F405

import os
import sys
from importlib import import_module
from typing import TYPE_CHECKING

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read when ONNX Runtime is imported

__all__ = [
    "Comparison",
    "Finding",
    "LayerResult",
    "Log",
    "Runtime",
    "Sweep",
    "SweepFinding",
    "WorkbenchError",
    "assert_matches",
    "check_device",
    "compare",
    "device",
    "devices",
    "diff",
    "evaluate",
    "get_include",
    "load",
    "quantize",
    "read_log",
    "record",
    "summary",
    "sweep",
    "tap",
]

# The command reads its arguments before it loads NumPy and ONNX, so that `--help` and a typing error answer at once.
if TYPE_CHECKING or not os.path.basename("".join(sys.argv[:1])).startswith(("workbench", "-m")):
    from ._public import *
else:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'workbench' has no attribute {name!r}")
        return getattr(import_module("._public", __name__), name)
