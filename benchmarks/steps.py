"""Decodes with DistilGPT2 on OpenVINO: memory over steps, and a planted fault. It needs the `exports` extra."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import workbench
from workbench._devices.base import Compile, Device
from workbench._model.program import Program

from . import shipping
from .fresh import measured

FAULTY_STEP = 11


@dataclass(frozen=True)
class LateFault(Device):
    """A simulator of a bug: OpenVINO, with one Softmax over the wrong axis once the cache holds `tokens` tokens."""

    layer: str
    tokens: int
    name: str = "openvino with a planted bug"

    @contextmanager
    def open(self) -> Iterator[Compile]:
        with workbench.device("openvino").open() as compile:

            def both(program: Program) -> Any:
                model = program.copy_skeleton()
                for node in (node for node in model.graph.node if node.name == self.layer):
                    node.attribute[0].i = 1
                runs = compile(program), compile(replace(program, skeleton=model))
                return lambda feed: runs[np.shape(feed["past_key_values.0.key"])[2] >= self.tokens](feed)

            yield both


def decoding(path: Any, prompt: Any, device: Any, steps: int) -> Callable[[], str]:
    return lambda: str(workbench.compare(path, device, prompt, steps=steps))


def main() -> None:
    import onnx

    path, prompt = shipping.decoder("distilgpt2")
    for steps in 8, 32:
        run = measured(decoding, path, prompt, "openvino", steps)
        print(f"{steps} steps: {run.seconds:.0f} s, {run.peak / 1e6:,.0f} MB\n{run.result}\n", flush=True)
    layer = [node.name for node in onnx.load(path).graph.node if node.op_type == "Softmax"][3]
    device = LateFault(layer, prompt["input_ids"].size + FAULTY_STEP - 1)
    print(f"With a fault in {layer!r} from step {FAULTY_STEP} on:\n{decoding(path, prompt, device, 16)()}")


if __name__ == "__main__":
    main()
