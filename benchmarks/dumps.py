"""Real models' dumps with no names: is a healthy one ok, is a wrong layer found, and how long does it take?

python -m benchmarks.dumps [MODEL ...]
python -m benchmarks.dumps growth        how the time grows with the number of files, all of one size
"""

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx

import workbench
from tests.fakes import garbled
from tests.logs.dumps import writers
from tests.logs.dumps.test_matching import chain

from . import models


def noise(x: np.ndarray) -> np.ndarray:
    return np.random.default_rng(0).permutation(garbled(x).ravel()).reshape(x.shape)


def main(names: list[str]) -> None:
    print(
        "| model | device | files | million values | matched | accused | CPU seconds |\n|---|---|--:|--:|--:|---|--:|"
    )
    for name in names:
        path, feed = models.load(name)
        built = onnx.load(path), feed
        layers = workbench.compare(path, "cpu", feed).layers
        products = layers[layers.op.isin(["Conv", "MatMul"])]
        target = products.iloc[len(products) // 2]
        for device, damages in ("healthy", None), (f"noise for `{target['name']}`", {target.output: noise}):
            run = writers.Run(built, damages)
            with tempfile.TemporaryDirectory() as folder:
                writers.vsinpu(Path(folder), run)
                start = time.process_time()
                log = workbench.read_log(folder, path, feed)
                accused = [finding.layers[0] for finding in workbench.compare(path, log).findings]
                seconds = time.process_time() - start
            values = sum(value.size for value in run.tensors.values()) / 1e6
            print(f"| {name} | {device} | {len(run.tensors)} | {values:.1f} | {len(log)} | {accused} | {seconds:.1f} |")


def timed(built: tuple, run: writers.Run, write: Callable[[Path, writers.Run], object]) -> tuple[str, float]:
    """Return the verdict on a run's dump, and the least CPU time of three comparisons."""
    model, feed = built
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder), run)
        times = []
        for _ in range(3):
            start = time.process_time()
            try:
                verdict = str([finding.layers[0] for finding in workbench.compare(model, folder, feed).findings])
            except workbench.WorkbenchError:
                verdict = "refused"
            times.append(time.process_time() - start)
    return verdict, min(times)


def growth() -> None:
    print("| dump | files | accused | CPU seconds | times the first |\n|---|--:|---|--:|--:|")
    for dump, write, counts in (
        ("healthy", writers.vsinpu, (100, 1000)),
        ("one wrong layer", writers.vsinpu, (100, 1000)),
        ("one wrong layer, with names", writers.npy, (100, 1000)),
        ("other weights", writers.vsinpu, (40, 400)),
    ):
        first = 0.0
        for count in counts:
            damages = {f"t{count // 2}": noise} if dump.startswith("one wrong layer") else None
            run = writers.Run(chain(count, int(dump == "other weights")), damages)
            verdict, seconds = timed(chain(count), run, write)
            first = first or seconds
            print(f"| {dump} | {count} | {verdict} | {seconds:.2f} | {seconds / first:.1f} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:] == ["growth"]:
        growth()
    else:
        main(sys.argv[1:] or ["resnet18", "resnet18-u8"])
