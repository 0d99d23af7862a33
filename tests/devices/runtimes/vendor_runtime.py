"""Stands in for `onnxruntime` on a board: the CPU provider, with the habits of VSINPU's and Vitis AI's source.

It is copied to a folder as onnxruntime.py. Each session's options go to sessions.jsonl there, and a file named
`failure` makes the VSINPU driver log its text and write nothing. With one named `recent`, it refuses the weights.
"""

import hashlib
import importlib
import json
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx

HERE = Path(__file__).parent
VITIS, VSI, CPU = (f"{name}ExecutionProvider" for name in ("VitisAI", "VSINPU", "CPU"))
OTHERS = "CUDA", "Tensorrt", "CoreML", "MIGraphX"

sys.path.remove(str(HERE))
this = sys.modules.pop("onnxruntime")
real = importlib.import_module("onnxruntime")


class Session(real.InferenceSession):
    def __init__(self, model, options, providers, **rest):
        ((self.provider, settings),) = providers
        with (HERE / "sessions.jsonl").open("a") as file:
            print(json.dumps(settings), file=file)
        graph = onnx.load_from_string(model).graph
        static = all(dim.dim_value for info in graph.input for dim in info.type.tensor_type.shape.dim)
        embedded = all(tensor.data_location != tensor.EXTERNAL for tensor in graph.initializer)
        self.taken = SimpleNamespace(
            ep_name=self.provider if static and embedded else CPU, get_nodes=lambda: graph.node
        )
        if self.provider == VSI and (HERE / "recent").exists() and options.log_severity_level <= 2:
            os.write(2, b"[W:onnxruntime:Default] VSINPU: Initializers with external data location are not ")
            os.write(2, b"currently supported\n")
        if self.provider == VITIS:
            model = cached(model, graph, settings)
        super().__init__(model, options, [CPU], **rest)

    def get_providers(self):
        return [self.provider, CPU]

    def get_provider_graph_assignment_info(self):
        return [self.taken]

    def run(self, names, feed):
        outputs = super().run(names, feed)
        if not (HERE / "failure").exists():
            return outputs
        os.write(2, (HERE / "failure").read_bytes())
        return [np.zeros_like(output) for output in outputs]


def cached(model, graph, settings):
    """The first model that was compiled under this key. The default key sees neither weights nor graph outputs."""
    if "config_file" in settings and not os.path.isfile(settings["config_file"]):
        os.abort()
    key = settings.get("cacheKey") or hashlib.md5(str([node.output for node in graph.node]).encode()).hexdigest()
    context = Path(settings.get("cacheDir", HERE), key, "context.json")
    if not context.exists():
        context.parent.mkdir(parents=True)
        context.write_bytes(model)
    return context.read_bytes()


real.InferenceSession = Session
real.get_available_providers = lambda: [VITIS, VSI, CPU, *(f"{name}ExecutionProvider" for name in OTHERS)]
real.preload_dlls = lambda: (HERE / "preloaded").touch()
