"""Runs published .tflite models on LiteRT: false alarms, planted faults, and the time against an ONNX twin.

python -m benchmarks.tflite [FOLDER ...]   the models in three makers' wheels, and those in the folders
python -m benchmarks.tflite FILE           the time of `compare` for that file
"""

import statistics
import sys
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import workbench
from tests import tflite
from workbench._model.load import load_graph

from .published import wheel

PACKAGES = "mediapipe==0.10.14", "openwakeword==0.5.1", "basic_pitch==0.4.0"
KERNELS = "reference", "xnnpack"
ROUNDS = 5
# By name: the input of the layer that changes, and how.
FAULTS = {"lost bias": (2, np.zeros_like), "reordered weights": (1, lambda weights: weights.T.reshape(weights.shape))}


def models(folders: list[Path]) -> Iterator[tuple[str, bytes]]:
    for package in PACKAGES:
        with wheel(package) as files:
            yield from ((Path(name).stem, files.read(name)) for name in files.namelist() if name.endswith(".tflite"))
    for folder in folders:
        yield from ((path.stem, path.read_bytes()) for path in sorted(folder.rglob("*.tflite")))


def planted(content: bytes, healthy: workbench.Comparison, rng: np.random.Generator) -> Iterator[tuple[str, bool]]:
    """Plant each fault in a random product, and tell whether that layer alone is accused.

    A fault counts if it changes its tensor by a tenth of that tensor's spread.
    """
    products = healthy.layers.query("op in ('CONV_2D', 'DEPTHWISE_CONV_2D', 'FULLY_CONNECTED') and status == 'ok'")
    for name, (position, change) in FAULTS.items() if len(products) else ():
        layer = str(rng.choice(products.name))
        try:
            tflite.changed(content, layer, position, change)
        except LookupError:  # the layer has no such constant
            continue
        result = workbench.compare(content, tflite.faulty(layer, position, change, tflite.xnnpack))
        right, wrong = (found[layer].device.astype(float) for found in (healthy, result))
        if (wrong - right).std() > right.std() / 10:
            yield name, [finding.layers for finding in result.findings] == [(layer,)]


def verdicts(folders: list[Path]) -> None:
    totals, rng = Counter[str](), np.random.default_rng(0)
    print("| model | layers | checked | findings: reference kernels, XNNPACK | faults pinned |\n|---|--:|--:|--:|--:|")
    for name, content in models(folders):
        try:
            results = [workbench.compare(content, "litert", kernels=kernels) for kernels in KERNELS]
        except workbench.WorkbenchError as error:
            print(f"| {name} | {str(error).splitlines()[0][:150]} |", flush=True)
            totals["models that did not run"] += 1
            continue
        checked = np.all([result.layers.status != "unchecked" for result in results], 0)
        findings = [len(result.findings) for result in results]
        can_run_here = "cannot run the model as it is" not in str(results[-1])
        pinned = [is_pinned for _, is_pinned in planted(content, results[-1], rng)] if can_run_here else []
        totals.update(models=1, layers=len(checked), checked=int(checked.sum()), findings=sum(findings))
        totals.update(faults=len(pinned), pinned=sum(pinned))
        print(
            f"| {name} | {len(checked)} | {checked.mean():.0%} | {findings} | {sum(pinned)} of {len(pinned)} |",
            flush=True,
        )
    print(dict(totals))


def speed(path: Path) -> None:
    """Time the file on `litert` and its twin on `cpu`, both in a child process. They take turns."""
    twin = load_graph(path).program.complete().SerializeToString()
    calls = {
        "litert": lambda: workbench.compare(path, "litert"),
        "its ONNX twin on cpu": lambda: workbench.compare(twin, "cpu", python=sys.executable),
    }
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    findings = {}  # each costs a search for its cause
    for _ in range(ROUNDS):
        for name, call in calls.items():
            start = time.perf_counter()
            findings[name] = len(call().findings)
            seconds[name].append(time.perf_counter() - start)
    ours, peer = map(statistics.median, seconds.values())
    print(f"{path.stem}: {ours:.2f} s on litert, {peer:.2f} s for its ONNX twin on cpu, ratio {ours / peer:.2f}")
    print("findings:", findings)


if __name__ == "__main__":
    paths = [Path(argument) for argument in sys.argv[1:]]
    speed(paths[0]) if paths and paths[0].is_file() else verdicts(paths)
