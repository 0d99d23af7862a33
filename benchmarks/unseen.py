"""False alarms and subtle faults on seeded random graphs, and on published models from their makers' packages.

Boundaries are set on the `tuning` half. Report the `held-out` half, and change no boundary for it.
Faults, and the float16, bfloat16 and TF32 devices, are simulated on the CPU.
"""

import argparse
import logging
from collections.abc import Callable, Iterator
from typing import Any

import ml_dtypes
import numpy as np
import onnx
import pandas as pd

import workbench
from tests import fakes, random_graphs

from . import published

HALVES = ("tuning", "held-out")


def storing(dtype: type) -> Callable[[np.ndarray], np.ndarray]:
    return lambda x: np.asarray(x.astype(dtype).astype(np.float32)) if x.dtype == np.float32 else x


# By precision: what a device makes of each tensor, and the size of one rounding.
STORES: dict[str, tuple[Callable, float]] = {
    "float32": (np.asarray, 2.0**-23),
    "float16": (storing(np.float16), 2.0**-10),
    "bfloat16": (storing(ml_dtypes.bfloat16), 2.0**-7),
}
SIMULATED = {
    "float16": fakes.with_kernels({}, STORES["float16"][0]),
    "bfloat16": fakes.with_kernels({}, STORES["bfloat16"][0]),
    "tf32": fakes.narrow_products("tf32"),
}
Row = dict[str, Any]


def healthy(name: str, model: onnx.ModelProto, feed: dict, devices: list[str]) -> Iterator[Row]:
    """Yield a row for each live device with all taps, and for every third tensor of its log."""
    for device in devices:
        log = workbench.record(model, SIMULATED.get(device, device), feed)
        if device == "float16" and any(np.isposinf(x).any() for x in log.values()):
            continue  # the model leaves the range of float16, so this device is not healthy
        kept = {*list(log)[::-3], *(output.name for output in model.graph.output)}
        for target in (SIMULATED.get(device, device), {key: log[key] for key in log if key in kept}):
            result = workbench.compare(model, target, feed)
            unexplained = sum(finding.cause != "precision" for finding in result.findings)
            if unexplained or not result.ok:
                print(f"{name} on {device}: {result}", flush=True)
            yield {"device": device, "runs": 1, "failed": not result.ok, "with other findings": unexplained > 0}


def faulty(name: str, model: onnx.ModelProto, feed: dict, precisions: list[str], seed: int) -> Iterator[Row]:
    """Yield a row for each kind of subtle fault, planted at a random layer on which it changes a value."""
    rng = np.random.default_rng(seed)
    for precision in precisions:
        store, rounding = STORES[precision]
        log = dict(workbench.record(model, fakes.with_kernels({}, store), feed))
        healthy_run = workbench.compare(model, log, feed, precision=precision)
        layers = healthy_run.layers.set_index("output").name
        tensors = [key for key in layers.index if log[key].ndim > 1 and log[key].size >= 16]
        for damage in random_graphs.SUBTLE_FAULTS if healthy_run.ok else ():
            visible = (
                str(key)
                for key in rng.permutation(tensors)
                if random_graphs.is_visible(log[key], damage(log[key].copy()), rounding)
            )
            if (tensor := next(visible, None)) is None:
                continue
            device = fakes.with_kernels({}, store, {tensor: lambda x, damage=damage: damage(x.copy())})
            result = workbench.compare(model, workbench.record(model, device, feed), feed, precision=precision)
            failing = [finding.layers for finding in result.findings if finding.fails]
            pinned = len(failing) == 1 and layers[tensor] in failing[0]
            if not pinned:
                print(f"{name} at {precision}: {damage.__name__} at {layers[tensor]}: {result}", flush=True)
            reported = any(layers[tensor] in finding.layers for finding in result.findings)
            kind = precision if log[tensor].dtype.kind == "f" else "integers"
            yield {"precision": kind, "faults": 1, "pinned": pinned, "reported": reported}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("half", nargs="?", default="held-out", choices=HALVES)
    parser.add_argument("--graphs", type=int, default=100)
    parser.add_argument("--no-published", action="store_true")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    np.seterr(over="ignore")
    half, runs, faults = HALVES.index(arguments.half), list[Row](), list[Row]()
    for seed in range(half, 2 * arguments.graphs, 2):
        model, feed = random_graphs.random_model(seed)
        quantized = any(node.op_type == "QuantizeLinear" for node in model.graph.node)
        runs += healthy(f"graph {seed}", model, feed, ["cpu", "openvino", *([] if quantized else SIMULATED)])
        faults += faulty(f"graph {seed}", model, feed, ["float32"] if quantized else list(STORES), seed)
    for name in [] if arguments.no_published else list(published.MODELS)[half::2]:
        model, feed = published.load(name)
        runs += healthy(name, model, feed, ["cpu", "openvino", "float16", "tf32"])
        faults += faulty(name, model, feed, ["float32", "float16"], half)
    for rows, key in ((runs, "device"), (faults, "precision")):
        table = pd.DataFrame(rows).groupby(key, sort=False).sum()
        print(pd.concat([table, table.sum().to_frame("all").T]))


if __name__ == "__main__":
    main()
