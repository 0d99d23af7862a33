"""Quantizes with Espressif's ESP-PPQ. It writes its executor's layers to export/q.info, and to layers.npz."""

import shutil
from pathlib import Path

import numpy as np
import torch
from esp_ppq import QuantizationSettingFactory, TorchExecutor
from esp_ppq.api import espdl_quantize_onnx, export_ppq_graph
from esp_ppq.api.espdl_interface import generate_test_value, get_target_platform
from job import run_each


def work(feed, calibration, target="esp32p4", bits=8, **passes):
    setting = QuantizationSettingFactory.espdl_setting()
    vars(setting).update(passes)
    (x,) = map(torch.from_numpy, feed.values())
    samples = [torch.from_numpy(value) for sample in calibration for value in sample.values()]
    Path("export").mkdir()
    copy = shutil.copy("model.onnx", "copy.onnx")  # the tool overwrites the file that it is given
    options = {"target": target, "num_of_bits": bits, "setting": setting, "error_report": False, "skip_export": True}
    graph = espdl_quantize_onnx(copy, "export/q.espdl", samples, len(samples), list(x.shape), inputs=[x], **options)
    names = [tensor.name for node in graph.topological_sort() for tensor in node.outputs]
    values = TorchExecutor(graph, device="cpu").forward([x], output_names=names)
    np.savez("layers.npz", **{name: value.numpy() for name, value in zip(names, values, strict=True)})
    tested = generate_test_value(graph, "cpu", [x], names)
    export_ppq_graph(
        graph, get_target_platform(target, bits), "export/q.espdl", "export/q.json", values_for_test=tested
    )


run_each(work)
