"""Runs published .tflite models on LiteRT: false alarms, planted faults, and the time against an ONNX twin.

python -m benchmarks.tflite [FOLDER ...]   the models in three makers' wheels, and those in the folders
python -m benchmarks.tflite --steps FOLDER ...   the models with state in the folders, over 30 steps
python -m benchmarks.tflite FILE           the time of `compare` for that file
"""

import statistics
import sys
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import workbench
from tests import tflite
from workbench._core.values import Value, Values
from workbench._inputs.random_inputs import seeded_feed
from workbench._model.load import load_graph

from .published import wheel

PACKAGES = "mediapipe==0.10.14", "openwakeword==0.5.1", "basic_pitch==0.4.0"
KERNELS = "reference", "xnnpack"
ROUNDS, STEPS, LOST_STEPS = 5, 30, 8
# By name: the input of the layer that changes, and how.
FAULTS = {"lost bias": (2, np.zeros_like), "reordered weights": (1, lambda weights: weights.T.reshape(weights.shape))}


def models(folders: list[Path]) -> Iterator[tuple[str, bytes]]:
    for package in PACKAGES:
        with wheel(package) as files:
            yield from ((Path(name).stem, files.read(name)) for name in files.namelist() if name.endswith(".tflite"))
    for folder in folders:
        yield from ((path.stem, path.read_bytes()) for path in sorted(folder.rglob("*.tflite")))


def on_litert(content: bytes, **options: Any) -> list[workbench.Comparison]:
    """Compare on each set of kernels. Raise if LiteRT cannot run a layer: it would end this process too."""
    results = [workbench.compare(content, "litert", kernels=kernels, **options) for kernels in KERNELS]
    if refused := [found for result in results for found in result.findings if found.cause == "unsupported"]:
        raise workbench.WorkbenchError(refused[0].evidence)
    return results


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
            results = on_litert(content)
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


def streams(folders: list[Path]) -> None:
    """Judge each model with state over its steps: live, by the logs of a plain interpreter, and with its state lost."""
    totals = Counter[str]()
    print("| model | layers checked | findings: live, tapped log, outputs alone | lost state: tapped, outputs alone |")
    print("|---|--:|--:|--:|")
    for path in (path for folder in folders for path in sorted(folder.rglob("*.tflite"))):
        graph, content = load_graph(path), path.read_bytes()
        feeds = [seeded_feed(graph, seed=step) for step in range(STEPS)]
        if not (has_variables := graph.program.format.has_variables) and "DTLN" not in str(path):
            continue
        try:
            results = on_litert(content, steps=STEPS, **({"inputs": feeds} if has_variables else fed_back(feeds)))
            healthy, lost = by_logs(content, feeds) if has_variables else ([], [])
        except workbench.WorkbenchError as error:
            print(f"| {path.stem} | {str(error).splitlines()[0][:150]} |", flush=True)
            continue
        results += healthy
        checked, findings = results[0].layers.status != "unchecked", [len(result.findings) for result in results]
        totals.update(models=1, runs=len(results), findings=sum(findings))
        totals.update(lost)
        print(f"| {path.stem} | {checked.sum()} of {len(checked)} | {findings} | {lost} |", flush=True)
    print(dict(totals))


def by_logs(content: bytes, feeds: list[dict[str, Value]]) -> tuple[list[workbench.Comparison], list[str]]:
    """Return the results of healthy logs, and the verdicts on those of a new interpreter for each step."""
    healthy, lost = [], []
    for model in workbench.tap(content), workbench.tap(content, []):
        for resolver in "BUILTIN_REF", "AUTO":
            log = tflite.as_log(feeds, tflite.streamed(model, feeds, resolver))
            healthy.append(workbench.compare(content, log, steps=STEPS))
        log = tflite.as_log(feeds[:LOST_STEPS], [tflite.run(model, feed) for feed in feeds[:LOST_STEPS]])
        lost.append(str(workbench.compare(content, log, steps=LOST_STEPS)).split(":")[0])
    return healthy, lost


def fed_back(feeds: list[dict[str, Value]]) -> dict[str, Any]:
    """Return the arguments for DTLN's steps. Its state is the input and the output that have four axes."""
    state = next(name for name, x in feeds[0].items() if np.ndim(x) == 4)

    def advance(feed: Values, outputs: Values, step: int) -> Values:
        return feeds[step] | {state: next(x for x in outputs.values() if np.ndim(x) == 4)}

    return {"inputs": feeds[0] | {state: np.zeros_like(feeds[0][state])}, "advance": advance}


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
    paths = [Path(argument) for argument in sys.argv[1:] if argument != "--steps"]
    if "--steps" in sys.argv:
        streams(paths)
    elif paths and paths[0].is_file():
        speed(paths[0])
    else:
        verdicts(paths)
