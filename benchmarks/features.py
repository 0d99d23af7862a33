"""Times each feature in Python and on the command line: python -m benchmarks.features [FEATURE ...] [--profile]

The model is a seeded CNN of inverted residual blocks. Each feature runs on a small input, with ten times the layers,
and with ten times the samples. The peer is ONNX Runtime, which loads the model and runs it on every sample.
Times are CPU seconds, with those of child processes. benchmarks.report times the explorer.
"""

import argparse
import cProfile
import os
import pstats
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import chdir
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort

import workbench
from tests.build import Net

SIZES = {"small": (6, 10), "10x layers": (60, 10), "10x samples": (6, 100)}  # blocks and samples
MODEL, SAMPLES = "net.onnx", "samples"


def mobile_net(blocks: int, width: int = 24, size: int = 56) -> onnx.ModelProto:
    net = Net(seed=7)
    x = net.conv("stem", net.input("image", net.normal(1, 3, size, size)), 3, width, strides=[2, 2])
    for at in range(blocks):
        y = net.HardSwish(f"{at}/swish", net.conv(f"{at}/expand", x, width, 4 * width, kernel=1))
        y = net.Relu(f"{at}/relu", net.conv(f"{at}/depthwise", y, 1, 4 * width, group=4 * width))
        y = net.Conv(f"{at}/project", y, net.normal(width, 4 * width, 1, 1, scale=0.03), net.normal(width, scale=0.1))
        x = net.Add(f"{at}/add", x, y)
    x = net.Flatten("flat", net.GlobalAveragePool("pool", x))
    return net.done(net.dense("head", x, width, 100))[0]


def wrong_padding(model: onnx.ModelProto, feed: dict) -> dict:
    """A simulated device, which pads one convolution on the wrong side."""
    for node in (node for node in model.graph.node if node.name == "3/depthwise"):
        next(found for found in node.attribute if found.name == "pads").ints[:] = [2, 2, 0, 0]
    session = ort.InferenceSession(model.SerializeToString())
    return dict(zip([output.name for output in session.get_outputs()], session.run(None, feed), strict=True))


class Files:
    """What the features start from, in the current folder."""

    def __init__(self, blocks: int, samples: int) -> None:
        onnx.save(mobile_net(blocks), MODEL)
        Path(SAMPLES).mkdir()
        rng = np.random.default_rng(0)
        for at in range(samples):
            np.save(f"{SAMPLES}/{at:03}.npy", rng.normal(rng.normal(size=(1, 3, 1, 1)), 1, (1, 3, 56, 56)).astype("f"))
        onnx.save(workbench.quantize(MODEL, "vsi-sim", SAMPLES), "int8.onnx")
        workbench.record(MODEL, "cpu", SAMPLES).save("run.log")
        Path("dump").mkdir()
        for at, value in enumerate(workbench.record(MODEL, "cpu", f"{SAMPLES}/000.npy").values()):
            np.save(f"dump/{at}.npy", value)

    @cached_property
    def faulty(self) -> workbench.Comparison:
        result = workbench.compare(MODEL, wrong_padding, SAMPLES)
        result.save("faulty.result")
        return result

    @cached_property
    def quantized(self) -> workbench.Comparison:
        return workbench.evaluate("int8.onnx", "vsi-sim", SAMPLES, golden=MODEL)


def run_alone(_: Files) -> None:
    session = ort.InferenceSession(MODEL)
    for path in Path(SAMPLES).iterdir():
        session.run(None, {"image": np.load(path)})


def quantized_goal(files: Files) -> None:
    files.quantized.remedy(files.quantized.accuracy.sqnr_db[0] + 3)


GIVEN = f"--inputs {SAMPLES}"
# By feature: the call, the command, and the result that they need.
FEATURES: dict[str, tuple[Callable[[Files], object], str, str]] = {
    "ONNX Runtime alone": (run_alone, "", ""),
    "compare": (lambda _: workbench.compare(MODEL, "cpu", SAMPLES), f"compare {MODEL} cpu {GIVEN}", ""),
    "compare, with a fault": (lambda _: workbench.compare(MODEL, wrong_padding, SAMPLES), "", ""),
    "compare, a log": (lambda _: workbench.compare(MODEL, "run.log"), f"compare {MODEL} run.log", ""),
    "compare, a dump": (
        lambda _: workbench.compare(MODEL, "dump", f"{SAMPLES}/000.npy"),
        f"compare {MODEL} dump {GIVEN}/000.npy",
        "",
    ),
    "compare, a simulator": (
        lambda _: workbench.compare(MODEL, "vsi-sim", SAMPLES),
        f"compare {MODEL} vsi-sim {GIVEN}",
        "",
    ),
    "evaluate": (
        lambda _: workbench.evaluate("int8.onnx", "cpu", SAMPLES, golden=MODEL),
        f"evaluate int8.onnx cpu {GIVEN} --golden {MODEL}",
        "",
    ),
    "record": (
        lambda _: workbench.record(MODEL, "cpu", SAMPLES).save("new.log"),
        f"record {MODEL} cpu {GIVEN} -o new.log",
        "",
    ),
    "tap": (lambda _: workbench.tap(MODEL), f"tap {MODEL} -o tapped.onnx", ""),
    "quantize": (lambda _: workbench.quantize(MODEL, "vsi-sim", SAMPLES), "", ""),
    "export": (lambda files: files.faulty.findings[0].export("bug"), "", "faulty"),
    "remedy, for a fault": (lambda files: files.faulty.remedy(), "", "faulty"),
    "remedy, for 3 dB more": (quantized_goal, "", "quantized"),
    "to_html": (lambda files: files.faulty.to_html("report.html"), "", "faulty"),
    "save, load and summary": (
        lambda files: workbench.summary([workbench.load(files.faulty.save("again.result"))]),
        "summary faulty.result",
        "faulty",
    ),
    "devices": (lambda _: workbench.devices(), "devices", ""),
    "--help": (lambda _: None, "--help", ""),
}


def cpu_seconds(work: Callable[..., object], *arguments: object) -> float:
    start = sum(os.times()[:4])
    work(*arguments)
    return sum(os.times()[:4]) - start


def command(line: str) -> None:
    done = subprocess.run([sys.executable, "-m", "workbench", *line.split()], capture_output=True, text=True)
    assert done.returncode in (0, 1), done.stderr


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("features", nargs="*", default=list(FEATURES))
    parser.add_argument("--profile", action="store_true", help="print where the calls spend their time")
    arguments, profile = parser.parse_args(), cProfile.Profile()
    cells = {name: list[str]() for name in arguments.features}
    workbench.summary([workbench.compare("digits", "vsi-sim", workbench.record("digits", "cpu").inputs)])  # imports
    for blocks, samples in SIZES.values():
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            files = Files(blocks, samples)
            for name, row in cells.items():
                call, line, needed = FEATURES[name]
                getattr(files, needed, None)
                seconds = cpu_seconds(*(profile.runcall,) * arguments.profile, call, files)
                row.append(f"{seconds:.2f}" + (f" ({cpu_seconds(command, line):.2f})" if line else ""))
    print(f"| CPU seconds in Python (and as a command) | {' | '.join(SIZES)} |\n|---{'|--:' * len(SIZES)}|")
    for name, row in cells.items():
        print(f"| {name} | {' | '.join(row)} |")
    if arguments.profile:
        pstats.Stats(profile).sort_stats("cumulative").print_stats(70)


if __name__ == "__main__":
    main()
