"""Makes snapshots as a user of Rockchip's toolkit does. It runs in the toolkit's own Python; see tests/rknn.py.

Each argument is a folder with model.onnx, dataset.txt and job.json. It gets `snapshot/`, and the time that it took.
"""

import json
import os
import sys
import time
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

from rknn.api import RKNN

for folder in sys.argv[1:]:
    os.chdir(folder)
    settings = {"target_platform": "rk3588", **json.loads(Path("job.json").read_text())}
    quantize, hybrid = settings.pop("do_quantization", True), settings.pop("hybrid", False)
    tool = RKNN()
    tool.config(**settings)
    assert tool.load_onnx("model.onnx") == 0
    if hybrid:
        tool.hybrid_quantization_step1("dataset.txt", proposal=True)
        tool = RKNN()
        assert tool.hybrid_quantization_step2("model.model", "model.data", "model.quantization.cfg") == 0
    else:
        assert tool.build(do_quantization=quantize, dataset="dataset.txt") == 0
    start = time.perf_counter()
    tool.accuracy_analysis(inputs=Path("dataset.txt").read_text().splitlines()[0].split(), output_dir="snapshot")
    Path("seconds.json").write_text(json.dumps(time.perf_counter() - start))
    tool.release()
