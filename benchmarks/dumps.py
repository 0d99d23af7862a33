"""Real models' dumps with no names: is a healthy one ok, is a wrong layer found, and how long does it take?

python -m benchmarks.dumps [MODEL ...]
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx

import workbench
from tests.fakes import garbled
from tests.logs.dumps import writers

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


if __name__ == "__main__":
    main(sys.argv[1:] or ["resnet18", "resnet18-u8"])
