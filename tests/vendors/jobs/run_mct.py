"""Quantizes with Sony's Model Compression Toolkit, and writes the output of each activation quantizer to dump/."""

from operator import getitem
from pathlib import Path

import model_compression_toolkit as mct
import numpy as np
import onnx
import torch
from job import run_each
from mct_quantizers import PytorchActivationQuantizationHolder
from torch import nn


def as_module(path):
    """Return the PyTorch module that would export as this ONNX model. The tool takes no ONNX."""
    source, root, graph = onnx.load(path).graph, nn.Module(), torch.fx.Graph()
    values = {x.name: torch.tensor(onnx.numpy_helper.to_array(x)) for x in source.initializer}
    values |= {x.name: graph.placeholder(x.name) for x in source.input}
    for node in source.node:
        x, *rest = (values.get(name) for name in node.input)
        given = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
        stride, pads = given.get("strides", 1), given.get("pads", [0] * 4)
        if pads[:2] != pads[2:]:
            x = graph.call_function(nn.functional.pad, (x, (pads[1], pads[3], pads[0], pads[2])))
            pads = [0] * 4
        match node.op_type:
            case "Conv":
                (filters, channels, *kernel), group = rest[0].shape, given.get("group", 1)
                step = nn.Conv2d(channels * group, filters, kernel, stride, pads[:2], groups=group, bias=len(rest) > 1)
            case "Gemm":
                step = nn.Linear(*rest[0].shape[::-1])
            case "LeakyRelu":
                step = nn.LeakyReLU(given["alpha"])
            case "MaxPool":
                step = nn.MaxPool2d(given["kernel_shape"], stride, pads[:2])
            case "Relu":
                step = nn.ReLU()
            case "Sigmoid":
                step = nn.Sigmoid()
            case "GlobalAveragePool":
                step = nn.AdaptiveAvgPool2d(1)
            case "Reshape" | "Flatten":
                step = nn.Flatten()
            case "Resize":
                step = nn.Upsample(scale_factor=2)
            case "Add" | "Mul":
                step = graph.call_function(getattr(torch, node.op_type.lower()), (x, *rest))
            case "Concat":
                step = graph.call_function(torch.cat, ([x, *rest],), {"dim": 1})
            case "Split":
                parts = graph.call_function(torch.split, (x, rest[0].tolist()), {"dim": 1})
                values |= {name: graph.call_function(getitem, (parts, at)) for at, name in enumerate(node.output)}
                continue
            case other:
                raise NotImplementedError(other)
        if isinstance(step, nn.Module):
            for parameter, value in zip(step.parameters(), rest, strict=False):
                parameter.data = value
            name = "".join(c if c.isalnum() else "_" for c in node.name.strip("/")).lower()
            root.add_module(name, step)
            step = graph.call_module(name, (x,))
        values[node.output[0]] = step
    graph.output([values[x.name] for x in source.output])
    return torch.fx.GraphModule(root, graph).eval()


def work(feed, calibration):
    quantized, _ = mct.ptq.pytorch_post_training_quantization(
        as_module("model.onnx"), lambda: (list(sample.values()) for sample in calibration)
    )
    Path("dump").mkdir()
    seen = {}
    for name, module in quantized.named_modules():
        if isinstance(module, PytorchActivationQuantizationHolder):
            module.register_forward_hook(lambda _, __, y, name=name: seen.update({name: y.detach().numpy().copy()}))
    quantized(*map(torch.from_numpy, feed.values()))
    for at, (name, value) in enumerate(seen.items()):
        np.save(f"dump/{at:03}_{name}.npy", value)


run_each(work)
