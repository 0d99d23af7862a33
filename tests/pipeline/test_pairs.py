"""Each pair of options works on each kind of model and on each road, and the same tensors get the same verdict."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import workbench
from tests import build, fakes

LITERT = pytest.mark.skipif(not find_spec("ai_edge_litert"), reason="ai-edge-litert is not installed")
KINDS = ["ONNX", "QDQ", pytest.param("TFLite", marks=LITERT)]
ROADS = ["live", "log", "dump"]


@dataclass
class Subject:
    """A model whose `layer` lost its bias on the `wrong` device."""

    model: Any
    original: Any
    feeds: list
    right: Any
    wrong: Any
    layer: str


def small():
    net = build.Net()
    x = net.Tanh("first", net.conv("stem", net.input("x", net.normal(1, 3, 6, 6)), 3, 4))
    x = net.Conv("middle", x, net.normal(8, 4, 1, 1, scale=0.5), 1 + net.normal(8, scale=0.3))
    return net.done(net.conv("last", net.Tanh("second", x), 8, 2))


def without_bias(model, feed):
    for node in (node for node in model.graph.node if node.name == "middle"):
        del node.input[2]
    return fakes.plain(model, feed)


@cache
def subject(kind):
    if kind == "TFLite":
        from tests import tflite

        net = tflite.Net()
        x = net.conv(net.conv(net.input(net.random(1, 6, 6, 3), "x"), 4, name="stem"), 8, size=1, name="middle")
        net.conv(x, 2, name="last")
        (model, feed), original = tflite.converted(net, "float16"), net.bytes()
        right, wrong = tflite.run, tflite.faulty("middle", 2, np.zeros_like)
    else:
        original, feed = small()
        model = build.quantized(small(), weights="QUInt8")[0] if kind == "QDQ" else original
        right, wrong = fakes.plain, without_bias
    return Subject(model, original, [feed, {"x": feed["x"] * np.float32(0.5)}], right, wrong, "middle")


@cache
def recorded(kind, road, device):
    """What stands for the `right` or the `wrong` device on a road."""
    found = subject(kind)
    if road == "live":
        return getattr(found, device)
    log = workbench.record(found.model, getattr(found, device), found.feeds)
    if road == "log":
        return log
    folder = tempfile.TemporaryDirectory()
    for index, sample in enumerate(log.samples):
        (own := Path(folder.name) / f"Result_{index}").mkdir()
        for name, value in sample.tensors.items():
            np.save(own / f"{name}.npy", value)
    return folder


def options_of(kind, pool):
    found = subject(kind)
    return {
        "layers": {"layers": ["stem", "first", "middle"] if kind != "TFLite" else ["stem", "middle"]},
        "precision": {"precision": "float16"},
        "strict": {"strict": True},
        "live reference": {"reference": found.right},
        "log reference": {"reference": recorded(kind, "log", "right")},
        "accept": {"accept": [("last", "scale")]},
        "metric": {"metric": lambda expected, actual: 1.0, "at_least": 0.5},
        "executor": {"executor": pool},
        "memory": {"memory": 0},
        "max_probes": {"max_probes": 0},
        "golden": {"golden": found.original},
        "preprocess": {"preprocess": np.asarray},
        "steps": {"steps": 2, "advance": lambda feed, outputs: found.feeds[1]},
    }


NAMES = ["layers", "precision", "strict", "live reference", "log reference", "accept", "metric", "executor", "memory"]
NAMES += ["max_probes", "golden", "preprocess", "steps"]
PAIRS = [pair for pair in combinations(NAMES, 2) if pair != ("live reference", "log reference")]


def compared(kind, road, device, **options):
    found, source = subject(kind), recorded(kind, road, device)
    inputs = found.feeds[0] if road == "live" and "steps" in options else found.feeds
    return workbench.compare(found.model, source.name if road == "dump" else source, inputs, **options)


def verdict(result):
    return [(found.layers, found.severity, found.cause, found.side) for found in result.findings]


@pytest.mark.parametrize("pair", PAIRS, ids=" and ".join)
@pytest.mark.parametrize("kind", KINDS)
def test_a_pair_of_options_gives_one_verdict_on_every_road(kind, pair):
    with ThreadPoolExecutor(1) as pool:
        options = options_of(kind, pool)[pair[0]] | options_of(kind, pool)[pair[1]]
        if pair == ("executor", "steps"):
            with pytest.raises(workbench.WorkbenchError, match="Leave executor= out"):
                compared(kind, "live", "wrong", **options)
            return
        live, *others = (compared(kind, road, "wrong", **options) for road in ROADS)
        # A TFLite kernel need not give the bits of its twin on the CPU.
        if not (kind == "TFLite" and "strict" in options and "reference" not in options):
            assert verdict(live) == [(("middle",), "fault", "missing-bias", "device")]
            assert compared(kind, ROADS[PAIRS.index(pair) % len(ROADS)], "right", **options).ok
    assert not live.ok and [verdict(result) for result in others] == [verdict(live)] * 2


DAMAGES = {
    "one value": fakes.one_element,
    "noise": fakes.garbled,
    "a few values, a little": lambda x: x + (np.arange(x.size).reshape(x.shape) % 97 == 0).astype(x.dtype) * 5,
    "one channel": lambda x: x + (np.arange(8) == 3).reshape(-1, 1, 1).astype(x.dtype) * 20,
}


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("kind", ["ONNX", "QDQ"])
def test_the_same_wrong_tensor_gets_the_same_verdict_on_every_road(kind, damage, tmp_path):
    model, feed = subject(kind).model, subject(kind).feeds[0]
    tensor = workbench.compare(model, fakes.plain, feed).layers.set_index("name").output["middle"]
    device = fakes.faulty({tensor: DAMAGES[damage]})
    log = workbench.record(model, device, feed)
    np.savez(tmp_path / "dump.npz", **log)
    for folder in ("board", "runtime"):
        (tmp_path / folder).mkdir()
        for name, value in log.items():
            np.save(tmp_path / folder / f"{name}.npy", value)
    flat = {name: value.ravel() for name, value in log.items()}
    roads = [
        log,
        log.save(tmp_path / "log"),
        dict(log),
        flat,
        *(tmp_path / n for n in ("dump.npz", "board", "runtime")),
    ]
    live = verdict(workbench.compare(model, device, feed))
    assert [found[:2] for found in live] == [(("middle",), "fault")]
    assert [verdict(workbench.compare(model, road, feed)) for road in roads] == [live] * len(roads)
