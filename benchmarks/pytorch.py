"""Checks real exports against their PyTorch modules, beside torch.onnx.verification. It needs the `exports` extra.

Each model is exported by both exporters, and is checked as it is and with one attribute changed. Arguments choose
among the models: resnet18, minilm and dinov2. The peer takes minutes for each, and --no-peer leaves it out.
"""

import io
import logging
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

import onnx
import onnx_ir
import torch
import transformers as hf
from huggingface_hub import hf_hub_download
from onnx import helper
from safetensors.torch import load_file
from torch import nn
from torch.onnx.verification import verify_onnx_program

import workbench
from tests.lineage.networks import detector

from . import models

# The operator, its position among those of its kind, and the attributes that it gets.
CHANGES = {
    "resnet18": [("Conv", 8, {"pads": [2, 2, 0, 0]}), ("MaxPool", 0, {"pads": [0, 0, 1, 1]})],
    "minilm": [("LayerNormalization", 5, {"epsilon": 1e-3}), ("Softmax", 3, {"axis": 2})],
    "dinov2": [("LayerNormalization", 9, {"epsilon": 1e-5}), ("Gelu", 7, {"approximate": "tanh"})],
}


class Block(nn.Module):
    """The block of torchvision's and timm's ResNet-18, with its in-place operators."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        stride = width // inputs
        self.conv1, self.bn1 = nn.Conv2d(inputs, width, 3, stride, 1, bias=False), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = nn.Conv2d(width, width, 3, 1, 1, bias=False), nn.BatchNorm2d(width)
        shortcut = [nn.Conv2d(inputs, width, 1, stride, bias=False), nn.BatchNorm2d(width)] if stride > 1 else []
        self.downsample, self.relu = nn.Sequential(*shortcut), nn.ReLU(inplace=True)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        y += self.downsample(x)
        return self.relu(y)


class LastStates(nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.model = hf.AutoModel.from_pretrained(name)

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.model(*inputs).last_hidden_state


def load(name: str) -> tuple[nn.Module, tuple[torch.Tensor, ...]]:
    photo = (torch.from_numpy(models.photos()[0]["image"]),)
    if name == "detector":
        return detector(*photo), photo
    if name == "dinov2":
        return LastStates("facebook/dinov2-small").eval(), photo
    if name == "minilm":
        feed = models.load("minilm")[1]
        inputs = tuple(torch.from_numpy(feed[key]) for key in ("input_ids", "attention_mask"))
        return LastStates("sentence-transformers/all-MiniLM-L6-v2").eval(), inputs
    net = nn.Sequential()
    net.conv1, net.bn1, net.relu = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64), nn.ReLU(inplace=True)
    net.maxpool = nn.MaxPool2d(3, 2, 1)
    for stage, (inputs, width) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], 1):
        net.add_module(f"layer{stage}", nn.Sequential(Block(inputs, width), Block(width, width)))
    net.pool, net.flatten, net.fc = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)
    net.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    return net.eval(), photo


def changed(model: onnx.ModelProto, op: str, position: int, attributes: dict) -> tuple[onnx.ModelProto, onnx.NodeProto]:
    model = onnx.load_from_string(model.SerializeToString())
    node = [node for node in model.graph.node if node.op_type == op][position]
    kept = [found for found in node.attribute if found.name not in attributes]
    node.ClearField("attribute")
    node.attribute.extend([*kept, *(helper.make_attribute(*pair) for pair in attributes.items())])
    return model, node


def timed(work: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[Any, float]:
    start = time.process_time()
    return work(*arguments, **options), time.process_time() - start


def peer(program: Any, model: onnx.ModelProto, node: onnx.NodeProto) -> str:
    """Return what the peer finds. It gives a difference for each value, and leaves the verdict to its user."""
    program.model = onnx_ir.from_proto(model)
    program.release()
    found, seconds = timed(verify_onnx_program, program, compare_intermediates=True)
    position = {name: at for at, other in enumerate(model.graph.node) for name in other.output}
    right = [x.max_abs_diff for x in found if position.get(x.name, 0) < position[node.output[0]]]
    own = next(x.max_abs_diff for x in found if position.get(x.name, 0) >= position[node.output[0]])
    return (
        f"{len(found)} values: off by up to {max(right):.2g} before the node, and by {own:.2g} at it, {seconds:.0f} s"
    )


def verdict(result: workbench.Comparison, node: onnx.NodeProto | None) -> str:
    places = (
        "the node" if node and f.layers[0] == node.name else f"ANOTHER NODE, {f.layers[0]}" for f in result.findings
    )
    found = (f"{place}, {f.module}, {f.cause}" for place, f in zip(places, result.findings, strict=True))
    return f"{'; '.join(found) or 'passes'} ({result.accuracy.export_sqnr_db.min():.0f} dB)"


def main(names: list[str], with_peer: bool) -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    print("| model | exporter | change | Workbench | CPU time | torch.onnx.verification |\n" + "|---" * 6 + "|")
    for name in names or CHANGES:
        module, inputs = load(name)
        program = torch.onnx.export(module, inputs, verbose=False)
        torch.onnx.export(module, inputs, file := io.BytesIO(), dynamo=False, opset_version=20)
        for exporter, model in ("dynamo", program.model_proto), ("TorchScript", onnx.load_from_string(file.getvalue())):
            for change in (None, *CHANGES[name]):
                edited, node = changed(model, *change) if change else (model, None)
                feed = dict(zip((info.name for info in model.graph.input), inputs, strict=True))
                result, seconds = timed(workbench.compare, edited, "cpu", feed, golden=module, layers=[])
                asks_peer = with_peer and exporter == "dynamo" and change is CHANGES[name][0]
                theirs = peer(program, edited, node) if asks_peer and node else ""
                what = f"{change[0]} {change[2]}" if change else "none"
                print(
                    f"| {name} | {exporter} | {what} | {verdict(result, node)} | {seconds:.1f} s | {theirs} |",
                    flush=True,
                )


if __name__ == "__main__":
    main([name for name in sys.argv[1:] if name != "--no-peer"], "--no-peer" not in sys.argv)
