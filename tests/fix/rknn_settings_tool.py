"""Feeds settings to Rockchip's toolkit, in its own Python. Each line of the input is a folder and perhaps settings.

With no settings, it runs the first step of hybrid quantization. With them, it builds the model and saves its output.
"""

import json
import os
import sys
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
from rknn.api import RKNN
from ruamel.yaml import YAML

for folder, name, settings in map(json.loads, sys.stdin):
    os.chdir(folder)
    tool = RKNN()
    if settings is None or "op_target" in settings:
        tool.config(target_platform="rk3588", **(settings or {}))
        assert tool.load_onnx("model.onnx") == 0
        assert not (tool.build(do_quantization=False) if settings else tool.hybrid_quantization_step1("dataset.txt"))
    else:
        YAML().dump({**YAML().load(Path("model.quantization.cfg")), **settings}, Path("changed.cfg"))
        assert tool.hybrid_quantization_step2("model.model", "model.data", "changed.cfg") == 0
    if settings is not None:
        tool.init_runtime()
        np.save(name, tool.inference([np.load("input0_0.npy")], data_format="nchw")[0])
