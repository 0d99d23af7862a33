"""How often the cause of a seeded fault is named rightly: python -m benchmarks.causes [--real] [--seeds N]"""

import argparse
from collections.abc import Iterator
from typing import Any

import onnx
import pandas as pd

import workbench
from tests import build
from tests.diagnose.causes.seeds import SEEDS, seeded
from tests.diagnose.host.slips import SLIPS, two_heads

from . import models


def subjects(real: bool, seed: int) -> Iterator[tuple[str, Any, Any]]:
    if real:
        for name in ("resnet18", "minilm", "resnet18-u8"):
            path, feed = models.load(name)
            yield name, onnx.load(path), {key: x[:1, :18] if x.ndim == 2 else x for key, x in feed.items()}
        return
    yield "CNN", *build.segmenter(seed)
    yield "transformer", *build.encoder(seed, tokens=10, width=36)
    yield "QDQ", *build.quantized(build.segmenter(seed), per_channel=bool(seed % 2))


def outcomes(real: bool, seeds: int) -> Iterator[tuple[str, str, str]]:
    """A seed that leaves its layer within the noise floor, as a Relu after a Relu does, is `harmless`."""
    for seed in range(seeds):
        for name, model, feed in subjects(real, seed):
            for cause in SEEDS:
                for layer, device in seeded(model, feed, cause, count=2, seed=seed):
                    findings = workbench.compare(model, device, feed).findings
                    named = next((finding.cause for finding in findings if layer in finding.layers), None)
                    outcome = {"unknown": "unknown", None: "harmless", cause: "right"}.get(named, "wrong")
                    if any(finding.fails and layer not in finding.layers for finding in findings):
                        outcome = "other layer"
                    if any(finding.side == "host" for finding in findings):
                        outcome = "host blamed"
                    if outcome not in ("right", "harmless"):
                        print(f"{name}, seed {seed}: {cause} at {layer}: {outcome}. {findings[0].evidence}")
                    yield name, cause, outcome


def host_outcomes(seeds: int) -> Iterator[tuple[str, str, str]]:
    """A slip is named rightly if it is the only finding, in a full log and in the outputs alone."""
    for seed in range(seeds):
        model, feed = two_heads(seed)
        for name, layers in (("host, full log", None), ("host, outputs", [])):
            for slip, (cause, _, device) in SLIPS.items():
                findings = workbench.compare(model, workbench.record(model, device, feed, layers=layers)).findings
                if not (right := [(f.side, f.cause) for f in findings] == [("host", cause)]):
                    print(f"{name}, seed {seed}: {slip}: {[finding.evidence for finding in findings]}")
                yield name, cause, "right" if right else "wrong"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--real", action="store_true", help="pretrained models, not small random ones")
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    rows = [*outcomes(arguments.real, arguments.seeds), *host_outcomes(arguments.seeds)]
    table = pd.DataFrame(rows, columns=["model", "cause", "outcome"])
    for key in ("cause", "model"):
        print(pd.crosstab(table[key], table.outcome, margins=True), end="\n\n")


if __name__ == "__main__":
    main()
