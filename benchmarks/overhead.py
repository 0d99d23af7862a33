"""Times `compare` on `openvino` against what OpenVINO itself needs: python -m benchmarks.overhead [MODEL ...]

OpenVINO's own time is that of reading, compiling and running the model twice: as shipped, and with all taps. The two
take turns, each in a new process, and imports are not timed. Each figure is the middle one of seven runs.

A virtual machine may give its free memory back to its host, and then waits for each page that it uses again. So memory
is touched and freed just before each run of either side. --cold leaves that out.
"""

import statistics
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from .fresh import Setup, measured

Feed = dict[str, np.ndarray]
ROUNDS, TOUCHED_BYTES = 7, 4 << 30


def on_openvino(paths: list[Path], feed: Feed) -> Callable[[], None]:
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]  # importing it sends telemetry
    import openvino

    def work() -> None:
        core = openvino.Core()
        for path in paths:
            core.compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(feed, share_outputs=True)

    return work


def with_workbench(path: Path, feed: Feed) -> Callable[[], bool]:
    import workbench

    return lambda: workbench.compare(path, "openvino", feed).ok


def prepared(touched_bytes: int, setup: Setup, *arguments: object) -> Callable[[], object]:
    work = setup(*arguments)
    np.ones(touched_bytes, np.uint8)
    return work


def decoding_step(name: str) -> tuple[Path, Feed]:
    """Return a language model, and the feed of its first step after the prompt."""
    import workbench

    from . import shipping

    path, prompt = shipping.decoder(name)
    return path, dict(workbench.record(path, "cpu", prompt, layers=[], steps=2).samples[1].inputs)


def main(names: list[str], touched_bytes: int) -> None:
    import onnx

    import workbench

    from . import models, shipping

    print("| model | OpenVINO alone | `compare` | ratio |\n|---|--:|--:|--:|")
    for name in names:
        path, feed = decoding_step(name) if name in shipping.DECODERS else models.load(name)
        with tempfile.TemporaryDirectory() as folder:
            onnx.save(workbench.tap(path), tapped := Path(folder, "tapped.onnx"))
            sides = (on_openvino, [path, tapped], feed), (with_workbench, path, feed)
            runs = [[measured(prepared, touched_bytes, *side).seconds for side in sides] for _ in range(ROUNDS)]
        own, ours = map(statistics.median, zip(*runs, strict=True))
        print(f"| {name} | {own:.2f} s | {ours:.2f} s | {ours / own:.2f}x |", flush=True)


if __name__ == "__main__":
    chosen = [name for name in sys.argv[1:] if name != "--cold"]
    main(chosen or ["resnet50", "minilm", "distilgpt2", "smollm2"], 0 if "--cold" in sys.argv else TOUCHED_BYTES)
