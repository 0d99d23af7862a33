"""How many planted faults escape, on real models and real inputs, on each road by which tensors reach Workbench.

The devices are simulated: the CPU, one node at a time, with an error put into one layer's output.
Boundaries are set on the `tuning` half. Report the `held-out` half, and change no boundary for it.
"""

import argparse
import logging
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pandas as pd

import workbench
from tests import fakes
from workbench._golden.interpreter import Interpreter
from workbench._logs.log import DeviceInfo, Log, Sample
from workbench._model.layers import find_layers, outputs_of
from workbench._model.load import load_graph

from . import models, shipping
from .published import wheel

HALVES = ("tuning", "held-out")
SHAPES = ("everywhere", "token or row", "channel", "tile", "batch item")
FACTORS = (2, 2, 4, 16)  # times the resolution
TIE = 0.1  # a class that leads by less than this share of the scores' deviation is tied
Tensors = dict[str, np.ndarray]
Damage = Callable[[np.ndarray, float], np.ndarray]


@dataclass
class Road:
    """The device runs `ran`. `names` has the log's name for its tensors, and `given` makes Workbench's argument."""

    model: Any
    feeds: list[models.Feed]
    given: Callable[[list[Tensors]], Any]
    ran: Any = None
    store: Callable[[np.ndarray], np.ndarray] = np.asarray
    names: Mapping[str, str] = field(default_factory=dict)
    options: Mapping[str, Any] = field(default_factory=dict)
    is_classifier: bool = True

    def __post_init__(self) -> None:
        self.cpu = Interpreter(load_graph(self.model if self.ran is None else self.ran))
        self.tensors = outputs_of(find_layers(self.cpu.graph))

    def run(self, tensor: str = "", damage: Damage | None = None) -> list[Tensors]:
        def node_by_node(node: onnx.NodeProto, arguments: Tensors) -> Tensors:
            outputs = self.cpu.run_node(node, {name: self.store(x) for name, x in arguments.items()})
            if damage and tensor in outputs:
                outputs[tensor] = damage(outputs[tensor], self.cpu.quant_params.mean_zero(tensor))
            return {name: self.store(x) for name, x in outputs.items()}

        return [self.cpu.run(self.cpu.graph.nodes, feed, self.tensors, node_by_node) for feed in self.feeds]

    def compare(self, logs: list[Tensors]) -> workbench.Comparison:
        given = self.given(logs)
        inputs = None if isinstance(given, Log) else self.feeds
        return workbench.compare(self.model, given, inputs, **self.options)


def live(logs: list[Tensors]) -> Callable:
    return lambda model, feed: logs[0]


def every(stride: int) -> Callable[[list[Tensors]], Tensors]:
    return lambda logs: {name: logs[0][name] for name in list(logs[0])[::-stride]}


def dump(folder: Path) -> Callable[[list[Tensors]], Path]:
    def write(logs: list[Tensors]) -> Path:
        for name, value in logs[0].items():
            np.save(folder / f"{name.replace(':', '_')}.npy", value)
        return folder

    return write


def recovered(model: onnx.ModelProto, feeds: list[models.Feed], is_raw: bool) -> Road:
    """ONNX Runtime's quantizer stands for a vendor's tool, whose log has the float model's names."""
    quantized = shipping.quantized(model, feeds)
    nodes = [node for node in quantized.graph.node if node.op_type == "QuantizeLinear" and node.input[0] != "image"]
    names = {node.output[0]: node.input[0].removesuffix("_QuantizeLinear_Input") for node in nodes}

    def given(logs: list[Tensors]) -> Tensors:
        params = road.cpu.quant_params.written
        return {names[n]: x if is_raw else params(n).dequantize(x) for n, x in logs[0].items() if n in names}

    road = Road(model, feeds[:1], given, quantized, names=names)
    return road


def decoder(steps: int, seed: int, int4: bool) -> Road:
    path, prompt = shipping.decoder("distilgpt2")
    model, prompt = onnx.load(path), {"input_ids": prompt["input_ids"][:, : 6 + 3 * seed]}
    if int4:
        from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

        for gemm in [node for node in model.graph.node if node.op_type == "Gemm"]:  # the quantizer takes only MatMul
            product = onnx.helper.make_node("MatMul", gemm.input[:2], [f"{gemm.name}/product"], f"{gemm.name}/MatMul")
            model.graph.node.insert(list(model.graph.node).index(gemm), product)
            gemm.CopyFrom(onnx.helper.make_node("Add", [*product.output, gemm.input[2]], gemm.output, gemm.name))
        (quantizer := MatMulNBitsQuantizer(model, block_size=32, is_symmetric=True, accuracy_level=4)).process()
        model = quantizer.model.model
    onnx.save(model, file := models.CACHE / "escapes-decoder.onnx")
    feeds = [dict(sample.inputs) for sample in workbench.record(file, "cpu", prompt, layers=[], steps=steps).samples]
    origin = DeviceInfo("simulated")
    return Road(file, feeds, lambda logs: Log(list(map(Sample, feeds, logs)), origin), options={"steps": steps})


def roads(half: int, folder: Path) -> dict[str, Callable[[], Road]]:
    name = ("resnet18", "resnet50")[half]
    resnet, pictures = shipping.classifier(name, 8)
    pair = [{"image": np.concatenate([pictures[2 * half + at]["image"] for at in (0, 1)])}]
    one, path, u8 = [pictures[4 + half]], models.load(name)[0], models.load(f"{name}-u8")[0]
    minilm, sentences = models.load("minilm")
    text = [{key: x[[half, 1 - half], : 20 + 4 * half] for key, x in sentences.items()}]
    f16, bf16 = ({"store": fakes.storing(p), "options": {"precision": p}} for p in ("float16", "bfloat16"))

    def tflite() -> Road:
        with wheel("mediapipe==0.10.14") as files:
            ending = ("face_landmark.tflite", "hand_landmark_lite.tflite")[half]
            content = files.read(next(file for file in files.namelist() if file.endswith(ending)))
        ((key, info),) = load_graph(content).inputs.items()
        size = info.type.tensor_type.shape.dim[1].dim_value
        picture = np.moveaxis(next(shipping.crops(1, size, portraits=True)), 1, -1).copy()
        return Road(content, [{key: picture}], live, is_classifier=False)

    return {
        "live, float32": lambda: Road(path, pair, live),
        "live, MiniLM": lambda: Road(minilm, text, live, is_classifier=False),
        "dict, float16": lambda: Road(path, one, every(1), **f16),
        "dict, bfloat16 MiniLM": lambda: Road(minilm, text, every(1), **bf16, is_classifier=False),
        "dict, bfloat16": lambda: Road(path, one, every(1), **bf16),
        "dict, uint8": lambda: Road(u8, pair, every(1)),
        "dump, uint8": lambda: Road(u8, one, dump(folder)),
        "thin log, float32": lambda: Road(path, one, every(5)),
        "thin log, MiniLM": lambda: Road(minilm, text, every(5), is_classifier=False),
        "thin log, float16": lambda: Road(path, one, every(3), **f16),
        "thin log, uint8": lambda: Road(u8, one, every(3)),
        "outputs alone": lambda: Road(path, one, every(10**6)),
        "recovered, dequantized": lambda: recovered(resnet, pictures[half:], is_raw=False),
        "recovered, raw": lambda: recovered(resnet, pictures[half:], is_raw=True),
        "TFLite": tflite,
        "steps": lambda: decoder(3, half, int4=False),
        "int4": lambda: decoder(1, half, int4=True),
    }


def place(shape: str, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Mark where a fault of this shape lies."""
    marked, index = np.zeros(x.shape, bool), [slice(None)] * x.ndim
    axes = {"token or row": [-2], "channel": [1 if x.ndim == 4 else -1], "tile": [-2, -1], "batch item": [0]}
    for axis in axes.get(shape, ()) if x.ndim > 1 else ():
        width = max(x.shape[axis] // 4, 1) if shape == "tile" else 1
        index[axis] = slice(start := rng.integers(x.shape[axis] - width + 1), start + width)
    marked[tuple(index)] = True
    return marked


def noise(shape: str, share: float | None, seed: int) -> Damage:
    """Return noise whose RMS over the whole tensor is this share of the tensor's or, with None, zeros in its place."""

    def damage(x: np.ndarray, zero: float) -> np.ndarray:
        rng, real = np.random.default_rng(seed), x.astype(np.float64) - zero
        marked = place(shape, x, rng) & (is_data := real > -9e3)
        error = rng.standard_normal(x.shape) * marked
        if share is None:
            error = np.where(marked, -real, 0)
        elif marked.any():
            error *= share * (np.linalg.norm(real[is_data]) or np.sqrt(x.size)) / np.linalg.norm(error)
        if x.dtype.kind == "f":
            return np.asarray(x + error).astype(x.dtype)
        return np.asarray(np.rint(x + error).clip(np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)).astype(x.dtype)

    return damage


def changes_answer(road: Road, right: list[Tensors], wrong: list[Tensors]) -> bool:
    """Tell whether a class or a next token changes, beyond a tie."""
    for theirs, ours in zip(right, wrong, strict=True) if road.is_classifier else ():
        a, b = (log[road.cpu.graph.outputs[0]].astype(float) for log in (theirs, ours))
        a, b = (x[:, -1] if x.ndim == 3 else x for x in (a, b))
        if (a.max(1) - a[np.arange(len(a)), b.argmax(1)] > TIE * a.std(1)).any():
            return True
    return False


def trials(label: str, road: Road, count: int, rng: np.random.Generator) -> Iterator[dict[str, Any]]:
    """Plant faults from twice the resolution upward, and then look for faults of any size that change the answer."""
    healthy = road.compare(right := road.run())
    print(f"{label}: {str(healthy).splitlines()[0]}", flush=True)
    table = healthy.layers
    stated = dict(zip(table.output[::-1].str.removesuffix("/quantized"), table.resolution[::-1], strict=True))
    logged = road.names or road.tensors
    numbers = (n for n in logged if right[0][n].size > 1 and right[0][n].dtype in (np.float32, np.uint8))
    sizes = {name: stated[road.names.get(name, name)] for name in numbers if road.names.get(name, name) in stated}
    yield {"false alarm": not healthy.ok, "median": np.median(list(sizes.values()))}
    resolved = [name for name, size in sizes.items() if size < np.inf]
    for trial in range(2 * count):
        tensor, shape = str(rng.choice(resolved)), SHAPES[0 if trial < count else 1 + trial % 4]
        factor = 2 if trial < count else rng.choice(FACTORS)
        result = road.compare(road.run(tensor, noise(shape, factor * sizes[tensor], rng.integers(2**32))))
        if result.ok:
            print(f"  escapes: {tensor}, {shape}, {factor} x {sizes[tensor]:.2g}: {str(result)[:12]}", flush=True)
        kind = "random" if trial < count else "local"
        yield {kind: 1, f"{kind} escaped": result.ok}
    changed = 0
    for _ in range(20 * count * road.is_classifier):
        tensor = str(rng.choice(list(sizes)))
        share = None if rng.random() < 0.25 else min(sizes[tensor], 1) * 2 ** rng.uniform(-2, 3)
        wrong = road.run(tensor, noise(shape := str(rng.choice(SHAPES)), share, rng.integers(2**32)))
        if changes_answer(road, right, wrong):
            if is_green := str(road.compare(wrong)).startswith("OK"):
                print(f"  green: {tensor}, {shape}, {share} for {sizes[tensor]:.2g}", flush=True)
            yield {"changed answer": 1, "green": is_green}
            if (changed := changed + 1) == count // 2:
                return


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("half", nargs="?", default="held-out", choices=HALVES)
    parser.add_argument("--trials", type=int, default=20, help="of each kind, on each road")
    parser.add_argument("--roads", nargs="+", default=[""], help="how their names start")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    half, rows = HALVES.index(arguments.half), []
    with tempfile.TemporaryDirectory() as folder:
        for index, (label, make) in enumerate(roads(half, Path(folder)).items()):
            if label.startswith(tuple(arguments.roads)):
                found = trials(label, make(), arguments.trials, np.random.default_rng([half, index]))
                rows += [{"road": label, **row} for row in found]
    table = pd.DataFrame(rows).astype({"false alarm": float}).groupby("road", sort=False).sum().astype(float)
    table.loc["all"] = table.drop(columns="median").sum()
    print(table.to_string(float_format="{:.4g}".format))


if __name__ == "__main__":
    main()
