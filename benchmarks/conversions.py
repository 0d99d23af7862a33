"""Checks what five real converters make of ResNet-18, a detector and MiniLM, and times the check.

Each conversion is checked as it is, with larger weights in a middle product, and with one operator replaced.
Arguments choose among the models and the tools. It needs the extras `exports`, `litert` and `test`, and the Pythons of
onnx2tf and litert-torch: see CONTRIBUTING.md. Converted files are kept in .cache/, since onnx2tf takes minutes.
"""

import logging
import sys
import time
import warnings
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch

import workbench
from tests.lineage import changes, converters

from . import models, pytorch

FOLDER = models.CACHE / "conversions"
# The operator of which the last one is replaced, in ONNX and in TFLite. "minilm-hub" is a published export of MiniLM,
# whose attention ONNX Runtime's optimizer fuses.
REPLACED = {
    "resnet18": ("MaxPool", "MAX_POOL_2D"),
    "detector": ("Softmax", "SOFTMAX"),
    "minilm": ("Softmax", "SOFTMAX"),
    "minilm-hub": ("Softmax", "SOFTMAX"),
}
REPEATS = 5
loaded = cache(pytorch.load)


def exported(name: str) -> tuple[Path, dict[str, np.ndarray]]:
    if name == "minilm-hub":
        return models.load("minilm")
    (module, inputs), file = loaded(name), FOLDER / f"{name}.onnx"
    names = ["input_ids", "attention_mask"] if name == "minilm" else ["image"]
    if not file.exists():
        torch.onnx.export(module, inputs, file, dynamo=False, opset_version=17, input_names=names)
    return file, {key: x.numpy() for key, x in zip(names, inputs, strict=True)}


def converted(name: str, tool: str) -> tuple[Any, Path]:
    """Return what the tool was given, and the file that it made of that."""
    target = FOLDER / f"{name}-{tool}.{'tflite' if tool in converters.PYTHONS else 'onnx'}"
    source = FOLDER / f"{name}.pt2" if tool == "litert_torch" else exported(name)[0]
    if not target.exists():
        if tool == "litert_torch":
            torch.export.save(torch.export.export(*loaded(name)), source)
        converters.convert(tool, {source: target})
    return loaded(name)[0] if tool == "litert_torch" else source, target


def kurtosis(weights: np.ndarray) -> float:
    """Return a figure of the weights that no layout and no folded factor changes."""
    squares = np.square(weights, dtype=float)
    return np.square(squares).mean() / squares.mean() ** 2


def wrong_nodes(name: str, model: Any) -> Iterator[tuple[str, str]]:
    """Yield two of the model's nodes, each with the export's: the one of the same weights, or the last of a kind."""
    own, theirs = changes.operators(model), changes.operators(onnx.load(exported(name)[0]))
    products = [node for node, (_, weights) in own.items() if weights is not None]
    figures = {node: kurtosis(x) for node, (_, x) in theirs.items() if x is not None}
    for node in products[len(products) // 2 :]:  # weights with a folded normalization are like none of the export's
        op, weights = own[node]
        wanted = kurtosis(np.hsplit(weights, 3)[0] if op == "Attention" else weights)  # of its queries
        if same := [other for other, figure in figures.items() if abs(figure / wanted - 1) < 1e-6]:
            yield node, same[0]
            break
    last = [[node for node, (op, _) in side.items() if op in REPLACED[name]][-1:] for side in (own, theirs)]
    yield from zip(*last, strict=False)


def module_path(node: str) -> str:
    """Return the path of the submodule that the exporter wrote into a name, such as /layer1/layer1.0/conv1/Conv."""
    scopes = node.split("/")[1:-1]
    return ".".join(a for a, b in zip(scopes, [*scopes[1:], ""], strict=False) if not b.startswith(f"{a}."))


def row(name: str, tool: str) -> list[str]:
    golden, file = converted(name, tool)
    model, device = (file.read_bytes(), "litert") if file.suffix == ".tflite" else (onnx.load(file), "cpu")
    feed, seconds = converters.feed_for(model, exported(name)[1]), ([], [])
    for _ in range(REPEATS):
        for times, given in zip(seconds, (None, golden), strict=True):
            start, result = time.perf_counter(), workbench.compare(file, device, feed, golden=given)
            times.append(time.perf_counter() - start)
    is_right = result.ok and not result.findings and ("is right" in str(result) or "computes what" in str(result))
    cells = [f"{'passes' if is_right else 'DOES NOT PASS'}, {result.accuracy.export_sqnr_db.min():.0f} dB"]
    cells += [*(f"{min(times):.2f} s" for times in seconds), f"{min(seconds[1]) / min(seconds[0]):.2f}"]
    for node, theirs in wrong_nodes(name, model):
        findings = workbench.compare(changes.changed(model, node), device, feed, golden=golden).findings
        places = [(found.side, found.layers[0], found.module) for found in findings]
        is_pinned = places == [("model", node, module_path(theirs) if tool == "litert_torch" else theirs)]
        cells.append(f"pinned, {findings[0].cause}" if is_pinned else f"NOT {node} and {theirs}, BUT {places}")
    return cells


def main(chosen: list[str]) -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    FOLDER.mkdir(parents=True, exist_ok=True)
    print("| model | tool | as converted | compare | with golden= | ratio | weights | operator |\n" + "|---" * 8 + "|")
    for name in [name for name in REPLACED if name in chosen] or REPLACED:
        for tool in [tool for tool in converters.TOOLS if tool in chosen] or converters.TOOLS:
            if name != "minilm-hub" or tool not in converters.PYTHONS:
                print(f"| {name} | {tool} | {' | '.join(row(name, tool))} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
