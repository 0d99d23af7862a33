"""Language models and texts for the sign-off benchmark. They need the `exports` extra and onnxruntime-genai."""

import logging
import random
import shutil
import subprocess
import sys
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import onnx

from .models import CACHE, Feed

SMOL, SENTIMENT = "HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
BUILDS = {
    "fp32": ("fp32",),
    "int4": ("int4",),
    "last_matmul": ("int4", "matmul_mixed_precision=last_matmul:int8"),
    "mixed_layers": ("int4", "matmul_mixed_precision=mixed_layers:int8"),
}
SUBJECTS = ("the film", "this comedy", "the script", "her performance", "the ending", "the plot", "the score", "it")
WORDS = (
    ("dull", "a mess", "too long", "hard to follow", "forgettable", "tired", "less than the sum of its parts", "thin"),
    ("warm", "a delight", "well made", "hard to forget", "clever", "moving", "better than it has to be", "fresh"),
)
FORMS = (  # the label is that of `own`, and `other` has the opposite one
    "{a} is {own} .",
    "{a} is {own} and {more} .",
    "{a} is {other} , but {b} is {own} .",
    "although {a} seems {other} at first , {b} turns out {own} .",
    "{a} is never {other} .",
    "some will call {a} {other} ; i found it {own} .",
)


def smol(build: str) -> Path:
    """The folder that onnxruntime-genai's builder writes for SmolLM2-135M."""
    if not (folder := CACHE / f"smol-{build}").exists():
        precision, *options = BUILDS[build]
        command = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-m", SMOL, "-e", "cpu", "-p", precision]
        command += ["-o", folder, "-c", CACHE / "smol", "--extra_options", "hf_token=false", *options]
        subprocess.run(command, check=True, capture_output=True)
        if build == "last_matmul":
            _name_shared_weights(folder / "model.onnx")
    return folder


def _name_shared_weights(path: Path) -> None:
    """The builder of 0.18 gives the embeddings other names for the last product's weights, so no runtime loads it."""
    model = onnx.load(path, load_external_data=False)
    names = {"weight_Q8G32": "weight_Q8", "weight_scale": "weight_scales"}
    names = {f"lm_head.MatMul.{old}": f"lm_head.MatMul.{new}" for old, new in names.items()}
    for node in model.graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
    onnx.save(model, path)


def passages(count: int, start: int = 0) -> list[str]:
    """Paragraphs of Python's language reference, in a fixed random order."""
    found = {" ".join(part.split()) for text in topics.values() for part in text.split("\n\n")}
    found = sorted(text for text in found if 400 < len(text) < 700 and text[0].isupper())
    return random.Random(0).sample(found, start + count)[start:]


def reviews(count: int, seed: int = 0) -> tuple[list[str], list[int]]:
    """Sentences in the manner of SST-2, made from templates, and their labels."""
    draw, texts, labels = random.Random(seed), [], []
    for _ in range(count):
        labels.append(label := draw.randrange(2))
        (a, b), (own, more) = draw.sample(SUBJECTS, 2), draw.sample(WORDS[label], 2)
        texts.append(draw.choice(FORMS).format(a=a, b=b, own=own, more=more, other=draw.choice(WORDS[1 - label])))
    return texts, labels


def tokenized(texts: list[str]) -> list[Feed]:
    from tokenizers import Tokenizer

    ids = (np.array([x.ids]) for x in Tokenizer.from_file(str(CACHE / "sst2/tokenizer.json")).encode_batch(texts))
    return [{"input_ids": x, "attention_mask": np.ones_like(x)} for x in ids]


def distilbert() -> tuple[Path, Path]:
    """DistilBERT for SST-2: as ONNX Runtime's static quantizer writes it by default, and in float."""
    folder = CACHE / "sst2"
    if not (folder / "int8.onnx").exists():
        import torch
        import transformers as hf
        from onnxruntime.quantization import CalibrationDataReader, quantize_static

        shutil.rmtree(folder, ignore_errors=True)
        hf.AutoTokenizer.from_pretrained(SENTIMENT).save_pretrained(folder)
        module = hf.AutoModelForSequenceClassification.from_pretrained(SENTIMENT, attn_implementation="eager").eval()
        feeds, names = tokenized(reviews(64, seed=1)[0]), ["input_ids", "attention_mask"]
        axes = {name: {0: "batch", 1: "tokens"} for name in names}
        example = tuple(map(torch.tensor, feeds[0].values()))
        options = {"input_names": names, "output_names": ["logits"], "dynamic_axes": axes, "opset_version": 17}
        torch.onnx.export(module, example, folder / "float.onnx", dynamo=False, **options)

        class Reviews(CalibrationDataReader):
            rest = iter(feeds)

            def get_next(self) -> Feed | None:
                return next(self.rest, None)

        logging.disable(logging.WARNING)
        quantize_static(folder / "float.onnx", folder / "int8.onnx", Reviews())
    return folder / "int8.onnx", folder / "float.onnx"
