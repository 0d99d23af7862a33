"""Times `rvv`, SHL and a scalar loop on ResNet-18's classifier, all on the C908V of XuanTie's QEMU.

The figures are emulator time, inside the kernel and after packing. They say nothing of a board.
"""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from onnx import ModelProto, numpy_helper, parser

from workbench._devices.c_backends.base import RunnerBuild
from workbench._devices.c_backends.build import source
from workbench._devices.c_backends.offload import Offload
from workbench._devices.c_backends.riscv import ShlDevice
from workbench._golden.interpreter import Interpreter
from workbench._model.load import load_graph

FEATURES, CLASSES = 512, 1000
ROUNDS = {1: 101, 64: 25}  # by batch


@dataclass(frozen=True, kw_only=True)
class BesideShl(ShlDevice):
    """Another executor, on the emulator that SHL needs."""

    file: Path
    march: str

    def recipe(self, host: str) -> RunnerBuild:
        return replace(super().recipe(host), files=[self.file], flags=[f"-march={self.march}", f"-I{source('')}"])


DEVICES = (
    BesideShl(name="rvv", file=source("rvv.c"), march="rv64gcv"),
    ShlDevice(name="shl"),
    BesideShl(name="scalar", file=Path(__file__).with_name("scalar.c"), march="rv64gc"),
)


def classifier(weights: np.ndarray, bias: np.ndarray) -> ModelProto:
    model = parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 21]> classifier (float[N,{FEATURES}] x) => (float[N,{CLASSES}] y) '
        "{ [fc] y = Gemm<transB=1>(x, w, b) }"
    )
    model.graph.initializer.extend([numpy_helper.from_array(weights, "w"), numpy_helper.from_array(bias, "b")])
    return model


def seconds(batch: int) -> dict[str, float]:
    """The best of several rounds, in which the executors take turns."""
    rng = np.random.default_rng(0)
    x, weights, bias = (rng.standard_normal(s, np.float32) for s in ((batch, FEATURES), (CLASSES, FEATURES), CLASSES))
    cpu, best = Interpreter(load_graph(classifier(weights, bias))), {device.name: np.inf for device in DEVICES}
    with ExitStack() as stack:
        offloads = {device.name: Offload(stack.enter_context(device.connect())[0], cpu) for device in DEVICES}
        for _ in range(ROUNDS[batch]):
            for name, offload in offloads.items():
                np.testing.assert_allclose(offload.run({"x": x})["y"], x @ weights.T + bias, atol=1e-3)
                best[name] = min(best[name], offload.seconds["fc"])
    return best


def main() -> None:
    print("| batch | executor | emulator time | to shl |\n|--:|---|--:|--:|")
    for batch in ROUNDS:
        times = seconds(batch)
        for name, time in times.items():
            print(f"| {batch} | {name} | {time * 1e3:.1f} ms | {time / times['shl']:.2f}x |")


if __name__ == "__main__":
    main()
