"""Measures `evaluate` and the remedies for real models: python -m benchmarks.sign_off [speed] [golden] [sst2] [int4]

speed: `evaluate` on 1,000 samples, against ONNX Runtime loading and running both models. The two take turns.
golden: `compare` with `golden=`. sst2: the remedy for DistilBERT. Run these two in an older checkout for a ratio.
int4: the remedy for SmolLM2-135M, against the presets of onnxruntime-genai's builder.
"""

import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort

import workbench

from . import language, models
from .fresh import measured
from .models import Feed

SAMPLES, ROUNDS = 1000, 3


def pictures(count: int) -> list[Feed]:
    photos = [feed["image"] for feed in models.photos()]
    return [{"image": np.roll(photos[at % 4], (at * 7 % 224, at * 13 % 224), (2, 3))} for at in range(count)]


def case(name: str, count: int) -> tuple[Path, Path, list[Feed]]:
    if name == "distilbert":
        return *language.distilbert(), language.tokenized(language.reviews(count)[0])
    if name == "minilm":
        feed = {key: x[:1] for key, x in models.load(name)[1].items()}
        ids = np.random.default_rng(0).integers(1000, 20000, (count, 1, 128)) * feed["attention_mask"]
        return models.load("minilm-q")[0], models.load(name)[0], [feed | {"input_ids": x} for x in ids]
    return models.load(f"{name}-u8")[0], models.load(name)[0], pictures(count)


def both_models(name: str) -> Callable[[], None]:
    *paths, feeds = case(name, SAMPLES)

    def work() -> None:
        for path in paths:
            session = ort.InferenceSession(path)
            for feed in feeds:
                session.run(None, feed)

    return work


def with_workbench(function: str, name: str, count: int) -> Callable[[], bool]:
    small, wide, feeds = case(name, count)
    return lambda: getattr(workbench, function)(small, "cpu", feeds, golden=wide).ok


def speed() -> None:
    for name in "resnet18", "resnet50", "distilbert", "minilm":
        runs = [
            (measured(both_models, name), measured(with_workbench, "evaluate", name, SAMPLES)) for _ in range(ROUNDS)
        ]
        theirs, ours = (statistics.median(run.seconds for run in side) for side in zip(*runs, strict=True))
        print(f"{name}: ONNX Runtime {theirs:.1f} s, evaluate {ours:.1f} s, ratio {ours / theirs:.2f}", flush=True)


def golden() -> None:
    for name, count in ("resnet18", 1), ("resnet18", 200), ("distilbert", 100):
        seconds = statistics.median(measured(with_workbench, "compare", name, count).seconds for _ in range(ROUNDS))
        print(f"{name}, {count} samples: {seconds:.2f} s", flush=True)


def accuracy(model: Path | bytes, count: int, seed: int) -> float:
    session, (texts, labels) = ort.InferenceSession(model), language.reviews(count, seed)
    return float(
        np.mean([session.run(None, feed)[0].argmax() for feed in language.tokenized(texts)] == np.array(labels))
    )


def sst2() -> None:
    (small, wide, feeds), labels = case("distilbert", 300), language.reviews(300)[1]

    def correct(expected: Feed, actual: Feed, sample: int) -> bool:
        return actual["logits"].argmax() == labels[sample]

    options = {"golden": wide, "metric": correct, "at_least": accuracy(wide, 300, 0) - 0.01}
    start = time.process_time()
    result = getattr(workbench, "evaluate", workbench.compare)(small, "cpu", feeds, **options)
    middle, remedy = time.process_time(), result.remedy()
    print(repr(remedy).split("Checked")[0], end="")
    print(f"CPU: {middle - start:.0f} s, and remedy {time.process_time() - middle:.0f} s")
    for name, model in ("float", wide), ("int8", small), ("remedy", remedy.model.SerializeToString()):
        print(f"{name}: {accuracy(model, 300, 0):.1%}, and on 1,000 other sentences {accuracy(model, 1000, 5):.1%}")


def size_of(build: str) -> int:
    return sum(path.stat().st_size for path in language.smol(build).glob("model.onnx*"))


def mend(build: str) -> Callable[[], None]:
    def work() -> None:
        result = workbench.evaluate(language.smol("int4"), "cpu", language.passages(16), golden=language.smol("fp32"))
        onnx.save(result.remedy(budget=size_of(build)).model, language.smol("int4") / "mended.onnx")

    return work


def unseen_kl(model: Path) -> str:
    result = workbench.evaluate(model, "cpu", language.passages(48, start=16), golden=language.smol("fp32"))
    kl = result.metrics.set_index("metric").loc["kl"]
    return f"KL {kl.shipped:.3f} ({kl.low:.3f} to {kl.high:.3f})"


def int4() -> None:
    print(f"int4: {size_of('int4'):,} bytes, {unseen_kl(language.smol('int4'))}", flush=True)
    for build in "mixed_layers", "last_matmul":
        print(f"{build}: {size_of(build):,} bytes, {unseen_kl(language.smol(build))}", flush=True)
        run, mended = measured(mend, build), language.smol("int4") / "mended.onnx"
        cost = f"{run.seconds:.0f} s and {run.peak / 1e9:.1f} GB with its evaluate"
        print(f"remedy: {mended.stat().st_size:,} bytes, {unseen_kl(mended)}, {cost}", flush=True)


if __name__ == "__main__":
    for part in (speed, golden, sst2, int4):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
