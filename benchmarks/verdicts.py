"""False alarms, faults pinned and causes named on real models, beside Polygraphy on the same logs.

Faults, and the float16, bfloat16 and TF32 devices, are simulated on the CPU. `qnn` is Qualcomm's simulator.
OpenVINO runs at each precision that this CPU offers. The part `runtimes` has ncnn, MNN, IREE and WebGPU, which gets
Chromium's software Vulkan driver where that is installed.
"""

import argparse
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pandas as pd
from polygraphy.comparator import IterationResult, SimpleCompareFunc
from polygraphy.logger import G_LOGGER

import workbench
from tests import build, fakes
from workbench._logs.log import DeviceInfo, Log, Sample

from . import models, published

SIMULATED = {
    "float16": fakes.narrow("float16"),
    "bfloat16": fakes.with_kernels({}, fakes.storing("bfloat16")),  # MiniLM's opset has no Cast to it
    "tf32": fakes.narrow_products("tf32"),
}
OPENVINO = {f"openvino {p}": workbench.device("openvino", precision=p) for p in ("float32", "float16", "bfloat16")}
VULKAN = Path("/usr/lib/chromium/vk_swiftshader_icd.json")
OFFERED = {
    "ncnn": ("float32", "float16", "bfloat16"),
    "mnn": ("float32", "float16"),
    "iree": ("float32", "float16", "bfloat16"),
}
RUNTIMES = {f"{name} {p}": workbench.device(name, precision=p) for name in OFFERED for p in OFFERED[name]}
RUNTIMES["webgpu float32"] = workbench.device("webgpu", driver=VULKAN if VULKAN.exists() else None, timeout=3600)
SMALL = ("resnet18", "minilm", "resnet50", "resnet18-u8", "PP-OCR classifier", "PP-OCRv4 detector", "Magika")
DEVICES = {**SIMULATED, **OPENVINO, **RUNTIMES, "qnn": workbench.device("qnn", timeout=3600)}
HEALTHY = {
    "healthy": [
        *((name, device) for name in models.NAMES for device in ("cpu", *OPENVINO)),
        *((name, "qnn") for name in ("resnet18", "resnet18-u8", "minilm", "distilgpt2", "distilgpt2-f16")),
        *((name, precision) for name in ("resnet18", "minilm") for precision in SIMULATED),
    ],
    "runtimes": [(name, device) for name in SMALL for device in RUNTIMES],
    "slow": [(name, "qnn") for name in ("detr", "whisper", "vit", "vit-f16")],
}
# The model, the simulated device, what that computes in, and how many runs get faults.
FAULTY = [
    *((name, "float32", "float32", 5) for name in ("resnet18", "minilm")),
    *((name, "float32", "float32", 2) for name in ("vit", "detr", "distilgpt2", "whisper")),
    *((name, "float16", "float16", 5) for name in ("resnet18", "minilm")),
    ("distilgpt2-f16", "float32", "float16", 4),
    *((name, "float32", "8 bits", 6) for name in ("resnet18-u8", "resnet50-u8")),
    ("minilm-q", "float32", "8 bits", 3),
    ("resnet18", "bfloat16", "bfloat16", 4),
]
DENSITIES = {"full": 1, "every third": 3, "outputs": 10**9}
FAULTS_PER_RUN = 4
# A fault is gross if it changes its tensor by this share of the tensor's own spread.
GROSS = 0.2
DAMAGES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "unknown": fakes.garbled,
    "layout": lambda x: np.moveaxis(x, 1, -1).reshape(x.shape),
    "scale": fakes.scaled(0.5),
    "activation": lambda x: np.maximum(x, 0),
    "zero-point": lambda x: np.minimum(x, 235) + 20,
}


def load(name: str) -> tuple[onnx.ModelProto, models.Feed]:
    """MiniLM gets one sentence and some padding: Qualcomm's simulator is slow."""
    if name in published.MODELS:
        return published.load(name)
    path, feed = models.load(name)
    return onnx.load(path), {key: x[:1, :24] for key, x in feed.items()} if name in models.MINILM else feed


def thinned(model: onnx.ModelProto, log: Mapping[str, Any], stride: int) -> dict[str, Any]:
    kept = {*list(log)[::-stride], *(output.name for output in model.graph.output)}
    return {name: log[name] for name in log if name in kept}


def polygraphy_blames(golden: Mapping[str, Any], log: Mapping[str, Any]) -> str | None:
    """The first tensor that fails its default comparison."""
    for name in log:
        with np.errstate(all="ignore"):
            passed = SimpleCompareFunc()(*(IterationResult({name: side[name]}) for side in (log, golden)))
        if not passed[name]:
            return name
    return None


@cache
def is_offered(label: str) -> bool:
    """Asked for a precision that the CPU lacks, OpenVINO takes another."""
    if label not in OPENVINO:
        return True
    model, feed = build.cnn()
    return label == f"openvino {workbench.record(model, OPENVINO[label], feed).origin.precision}"


def healthy(name: str, label: str) -> dict[str, Any]:
    """The live device with all taps, then its log at the lower densities."""
    (model, feed), device = load(name), DEVICES.get(label, label)
    result, row = workbench.compare(model, device, feed), {}
    layers = result.layers
    golden, log = {}, {}
    for layer in map(result.__getitem__, layers.name):
        if layer.device is not None:
            golden[layer.tensor], log[layer.tensor] = layer.golden, layer.device
    alarms, placement = [not result.ok], dict(zip(layers.name, layers.placement, strict=True))
    for stride in list(DENSITIES.values())[1:]:
        stated = {"precision": "float16"} if label == "qnn" else {}
        part = thinned(model, log, stride)
        if label in RUNTIMES:  # as `record` gives it, with the device's name and precision
            runtime, precision = label.split()
            part = Log([Sample(feed, part)], DeviceInfo(runtime, precision=precision, placement=placement))
        try:
            alarms.append(not workbench.compare(model, part, feed, **stated).ok)
        except workbench.WorkbenchError as error:
            print(f"{name} on {label} gets no verdict from {len(part)} of its tensors: {error}")
    if any(alarms) or any(finding.cause == "fusion" for finding in result.findings):
        print(f"{name} on {label}: {alarms}\n{result}")
    row["checked"], row["imprecise"] = (layers.status != "unchecked").mean(), (layers.status == "imprecise").sum()
    theirs = [polygraphy_blames(golden, thinned(model, log, stride)) is not None for stride in DENSITIES.values()]
    return {
        "runs": len(DENSITIES),
        "no verdict": len(DENSITIES) - len(alarms),
        "false alarms": sum(alarms),
        "Polygraphy's": sum(theirs),
        **row,
        "score": layers.local_ratio.max(),
    }


def faulty(name: str, device: str, runs: int) -> Iterator[dict[str, Any]]:
    """A row for each gross fault and density. Polygraphy can only be asked about the first fault of a run."""
    (model, feed), rng = load(name), np.random.default_rng(0)
    store = np.asarray if device == "float32" else fakes.storing(device)
    golden = dict(workbench.record(model, fakes.with_kernels({}), feed))
    layers = workbench.compare(model, golden, feed).layers.set_index("output").name
    data = [
        t
        for t in layers.index
        if golden[t].size > 100 and golden[t].ndim > 1 and -9e3 < golden[t].min() < golden[t].max()
    ]
    for _ in range(runs):
        causes, gross = {}, set[str]()
        for tensor in sorted(rng.choice(data, FAULTS_PER_RUN, replace=False), key=data.index):
            kinds = {"f": list(DAMAGES)[:4], "u": ["unknown", "layout", "zero-point"]}
            causes[str(tensor)] = str(rng.choice(kinds.get(golden[tensor].dtype.kind, ["unknown", "layout"])))
        damages = {tensor: _watched(DAMAGES[cause], tensor, gross) for tensor, cause in causes.items()}
        log = workbench.record(model, fakes.with_kernels({}, store, damages), feed)
        for density, stride in list(DENSITIES.items())[:2]:
            part = thinned(model, log, stride)
            found = [finding for finding in workbench.compare(model, part, feed).findings if finding.fails]
            innocent = [finding for finding in found if not any(layers[t] in finding.layers for t in causes)]
            first = _first(golden, part, causes)
            for index, tensor in enumerate(tensor for tensor in causes if tensor in gross):
                own = next((finding for finding in found if layers[tensor] in finding.layers), None)
                if (own is None and stride == 1) or (own and own.cause not in (causes[tensor], "unknown")) or innocent:
                    print(f"{name}, {density}: {causes[tensor]} at {layers[tensor]}: {own} {innocent}")
                yield {
                    "log": density,
                    "faults": 1,
                    "pinned": own is not None,
                    "with a cause": causes[tensor] != "unknown",
                    "named": bool(own and own.cause == causes[tensor] != "unknown"),
                    "misnamed": bool(own and own.cause not in (causes[tensor], "unknown")),
                    "innocent accused": 0 if index else len(innocent),
                    "runs": not index,
                    "Polygraphy pins the first": not index and first,
                }


def _first(golden: Mapping[str, Any], log: Mapping[str, Any], damaged: Mapping[str, str]) -> bool:
    """Whether Polygraphy's first failure is at the first logged tensor from the first fault on."""
    order = list(golden)
    start = min(map(order.index, damaged))
    return polygraphy_blames(golden, log) == next(name for name in order[start:] if name in log)


def _watched(damage: Callable, tensor: str, gross: set[str]) -> Callable:
    def watched(x: np.ndarray) -> np.ndarray:
        damaged = damage(x.astype(np.float32) if x.dtype.kind == "f" else x).astype(x.dtype)
        if np.sqrt(np.mean((damaged.astype(float) - x) ** 2)) > GROSS * x.astype(float).std():
            gross.add(tensor)
        return damaged

    return watched


def blind_spots() -> pd.DataFrame:
    """The smallest relative noise on a convolution's output that is reported, and that fails the run."""
    (model, feed), rows = build.cnn(width=64), {}
    for precision in ("float32", "tf32", "float16", "bfloat16"):
        log = dict(workbench.record(model, SIMULATED.get(precision, fakes.plain), feed))
        noise, row = np.random.default_rng(0).standard_normal(log["conv2"].shape, np.float32), {}
        for level in np.geomspace(1e-7, 1, 43):
            noisy = {"relu1": log["relu1"], "conv2": log["conv2"] * (1 + np.float32(level) * noise)}
            layers = workbench.compare(model, noisy, feed, precision=precision).layers
            row.setdefault(layers.set_index("name").status["conv2"], f"{100 * level:.1g}%")
        rows[precision] = {status: row.get(status) for status in ("imprecise", "fault")}
    return pd.DataFrame(rows).T


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", default=["healthy", "faulty", "blind"], help="any of those, or slow or runtimes"
    )
    parser.add_argument("--models", nargs="+", default=[*models.NAMES, *published.MODELS])
    parser.add_argument("--devices", nargs="+", default=["cpu", *DEVICES])
    arguments = parser.parse_args()
    G_LOGGER.module_severity = G_LOGGER.CRITICAL
    pd.set_option("display.width", 200, "display.max_columns", 20, "display.max_rows", 200, "display.precision", 2)
    rows = []
    for name, device in (run for part in arguments.parts for run in HEALTHY.get(part, ())):
        if name in arguments.models and device in arguments.devices and is_offered(device):
            try:
                rows.append({"model": name, "device": device, **healthy(name, device)})
                print(rows[-1], flush=True)
            except workbench.WorkbenchError as error:
                if device not in RUNTIMES:
                    raise
                print(f"{name} is refused: {error}", flush=True)
    if rows:
        totals = dict.fromkeys(("runs", "no verdict", "false alarms", "Polygraphy's", "imprecise"), "sum")
        print(pd.DataFrame(rows).groupby("device", sort=False).agg(totals | {"checked": "min", "score": "max"}))
    rows = []
    for name, device, precision, runs in FAULTY if "faulty" in arguments.parts else ():
        if name in arguments.models:
            rows += [{"precision": precision, **row} for row in faulty(name, device, runs)]
            print(f"{name} at {precision} is done", flush=True)
    if rows:
        print(pd.DataFrame(rows).groupby(["log", "precision"], sort=False).sum().sort_index(level=0, ascending=False))
    if "blind" in arguments.parts:
        print(blind_spots())


if __name__ == "__main__":
    main()
