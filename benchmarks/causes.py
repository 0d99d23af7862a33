"""How often the cause of a seeded fault is named rightly: python -m benchmarks.causes [--real] [--seeds N]"""

import argparse
from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
import onnx
import pandas as pd

import workbench
from tests import build, fakes
from tests.diagnose.causes.inner_faults import INNER_FAULTS
from tests.diagnose.causes.seeds import SEEDS, seeded
from tests.diagnose.host.other_inputs import MISREAD_OUTPUTS, NEAR_THE_HOST, OTHER_INPUTS, host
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


def outcomes(real: bool, seeds: range) -> Iterator[tuple[str, str, str]]:
    """A seed that leaves its layer within the noise floor, as a Relu after a Relu does, is `harmless`."""
    for seed in seeds:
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


def host_outcomes(seeds: range) -> Iterator[tuple[str, str, str]]:
    """A slip is named rightly if it is the only finding, in a full log and in the outputs alone."""
    for seed in seeds:
        model, feed = two_heads(seed)
        for name, layers in (("host, full log", None), ("host, outputs", [])):
            for slip, (cause, _, device) in SLIPS.items():
                findings = workbench.compare(model, workbench.record(model, device, feed, layers=layers)).findings
                if not (right := [(f.side, f.cause) for f in findings] == [("host", cause)]):
                    print(f"{name}, seed {seed}: {slip}: {[finding.evidence for finding in findings]}")
                yield name, cause, "right" if right else "wrong"


def graded(label: str, result: workbench.Comparison, side: str, cause: str | None, words: str = "") -> str:
    """A case is right if its only finding has this side and these words, and this cause if one is given."""
    found = [(f.side, f.cause if cause else None, words in f.evidence) for f in result.findings]
    outcome = "right" if found == [(side, cause, True)] else "wrong" if found else "harmless"
    if outcome == "wrong" and {f.cause for f in result.findings} == {"unknown"}:
        outcome = "hint" if all("other-input" in f.hints for f in result.findings) else "unknown"
    if side == "device" and any(f.side == "host" for f in result.findings):
        outcome = "host blamed"
    if outcome not in ("right", "harmless", "hint"):
        print(f"{label}: {outcome}. {[finding.evidence for finding in result.findings]}")
    return outcome


def inner_outcomes(seeds: range) -> Iterator[tuple[str, str, str]]:
    """Faults inside operators, and values in wrong places: in a full log, one in float16, and the outputs."""
    store = fakes.storing("float16")
    for seed in seeds:
        for name, (cause, words, case) in INNER_FAULTS.items():
            model, feed, device = case(seed)
            log = workbench.record(model, device, feed)
            narrow = {key: store(np.asarray(x)) for key, x in log.items()}
            for kind, given in ("full log", log), ("float16", narrow), ("outputs", {"out": log["out"]}):
                result = workbench.compare(model, given, feed)
                yield f"inner, {kind}", cause, graded(f"{name}, {kind}, seed {seed}", result, "device", cause, words)


def input_outcomes(seeds: range) -> Iterator[tuple[str, str, str]]:
    """Other inputs and misread outputs, and faults of the first and the last kernel, which must stay the device's."""
    for seed in seeds:
        for name, (words, case) in OTHER_INPUTS.items():
            model, feed, made = case(seed)
            outputs, full = fakes.plain(model, made), workbench.record(model, host(made), feed)
            for kind, log in ("logged", outputs | made), ("full log", full), ("outputs", outputs):
                result = workbench.compare(model, log, feed)
                yield f"input, {kind}", "input", graded(f"{name}, {kind}, seed {seed}", result, "host", "input", words)
        for name, (words, case) in MISREAD_OUTPUTS.items():
            model, feed, device = case(seed)
            result = workbench.compare(model, device(model, feed), feed)
            yield "output's format", "output", graded(f"{name}, seed {seed}", result, "host", "output", words)
        model, feed, _ = OTHER_INPUTS["stretched"][1](seed)
        for (name, make), layers in product(NEAR_THE_HOST.items(), (None, [])):
            result = workbench.compare(model, workbench.record(model, make(feed), feed, layers=layers))
            yield "first or last kernel", "any", graded(f"{name}, seed {seed}", result, "device", None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--real", action="store_true", help="pretrained models, not small random ones")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first", type=int, default=0, help="the first seed. Most sizes depend on the seed too")
    arguments = parser.parse_args()
    seeds = range(arguments.first, arguments.first + arguments.seeds)
    rows = [*outcomes(arguments.real, seeds), *host_outcomes(seeds), *inner_outcomes(seeds), *input_outcomes(seeds)]
    table = pd.DataFrame(rows, columns=["model", "cause", "outcome"])
    for key in ("cause", "model"):
        print(pd.crosstab(table[key], table.outcome, margins=True), end="\n\n")


if __name__ == "__main__":
    main()
