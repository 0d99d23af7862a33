"""What the job scripts share. They run in their tools' own Pythons; see tests/vendors/tools.py.

Each argument of a script is a folder with model.onnx, inputs.npz, calibration/ and job.json.
"""

import json
import os
import sys
import traceback
from pathlib import Path

import numpy as np


def run_each(work):
    """Call `work(feed, calibration, **settings)` in each folder. A job that fails leaves an error.log."""
    for folder in sys.argv[1:]:
        os.chdir(folder)
        calibration = [dict(np.load(path)) for path in sorted(Path("calibration").glob("*.npz"))]
        try:
            work(dict(np.load("inputs.npz")), calibration, **json.loads(Path("job.json").read_text()))
        except Exception:
            Path("error.log").write_text(traceback.format_exc())
