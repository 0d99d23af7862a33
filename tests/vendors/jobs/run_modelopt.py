"""Quantizes with NVIDIA's Model Optimizer, and writes each tensor of its QDQ model, q.onnx, to layers.npz."""

import numpy as np
import onnx
import onnxruntime
from job import run_each
from modelopt.onnx.quantization import quantize


def work(feed, calibration, **options):
    data = {name: np.concatenate([sample[name] for sample in calibration]) for name in feed}
    quantize("model.onnx", calibration_data=data, calibration_eps=["cpu"], output_path="q.onnx", **options)
    model = onnx.load("q.onnx")
    names = [name for node in model.graph.node for name in node.output]
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    values = onnxruntime.InferenceSession(model.SerializeToString(), settings).run(names, feed)
    np.savez("layers.npz", **dict(zip(names, values, strict=True)))


run_each(work)
