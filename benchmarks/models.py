"""Pretrained models from Hugging Face, each with real inputs. Built models are kept in .cache/."""

import json
import logging
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from matplotlib import cbook
from onnx import helper, numpy_helper
from PIL import Image
from safetensors.numpy import load_file

import workbench  # noqa: F401  (turns ONNX Runtime's telemetry off)

CACHE = Path(__file__).parent.parent / ".cache"
MINILM = {"minilm": "onnx/model.onnx", "minilm-q": "onnx/model_quantized.onnx"}
EXPORTED = ("vit", "detr", "distilgpt2", "whisper", "distilgpt2-f16", "vit-f16")
NAMES = ("resnet18", "resnet50", "resnet18-u8", "resnet50-u8", *MINILM, *EXPORTED, "kokoro-q")
SENTENCES = ("the board gives wrong numbers , and nobody knows which layer is at fault .", "a dog runs on the beach .")
Feed = dict[str, np.ndarray]


def load(name: str) -> tuple[Path, Feed]:
    """The model's file, and one sample."""
    if name in MINILM:
        return _minilm(MINILM[name])
    if name == "kokoro-q":
        return _kokoro()
    path = CACHE / f"{name}.onnx"
    if not path.exists():
        CACHE.mkdir(exist_ok=True)
        if name.endswith("-u8"):
            _quantize(load(name.removesuffix("-u8"))[0], path)
        elif name.endswith("-f16"):
            _halve(load(name.removesuffix("-f16"))[0], path)
        elif name in EXPORTED:
            from .exports import export

            export(name, path)
        else:
            onnx.save(_ResNet(name).model(), path)
    return path, dict(np.load(CACHE / f"{name.removesuffix('-f16')}.npz")) if name in EXPORTED else photos()[0]


def photos() -> list[Feed]:
    """Four crops of Matplotlib's sample portrait, normalized for ImageNet."""
    portrait = Image.open(cbook.get_sample_data("grace_hopper.jpg"))
    crops = (portrait.crop((inset, inset, 512 - inset, 560 - inset)).resize((224, 224)) for inset in (0, 50, 100, 150))
    pixels = ((np.asarray(crop) / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225) for crop in crops)
    return [{"image": np.ascontiguousarray(np.moveaxis(x, 2, 0)[None], np.float32)} for x in pixels]


def _minilm(file: str) -> tuple[Path, Feed]:
    repository = "Xenova/all-MiniLM-L6-v2"
    vocabulary = json.loads(Path(hf_hub_download(repository, "tokenizer.json")).read_bytes())["model"]["vocab"]
    rows = [[vocabulary[token] for token in f"[CLS] {sentence} [SEP]".split()] for sentence in SENTENCES]
    ids = np.array([row + [0] * (128 - len(row)) for row in rows], np.int64)
    feed = {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": 0 * ids}
    return Path(hf_hub_download(repository, file)), feed


def _kokoro() -> tuple[Path, Feed]:
    """Speech from the phonemes of "hello", in a made-up voice."""
    voice = np.random.default_rng(0).normal(0, 0.1, (1, 256)).astype(np.float32)
    feed = {"input_ids": np.array([[0, 50, 83, 54, 156, 57, 135, 0]]), "style": voice, "speed": np.float32([1])}
    return Path(hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model_quantized.onnx")), feed


def _halve(source: Path, target: Path) -> None:
    from onnxruntime.transformers.float16 import convert_float_to_float16

    onnx.save(convert_float_to_float16(onnx.load(source), keep_io_types=True), target)


def _quantize(source: Path, target: Path) -> None:
    from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static

    class Photos(CalibrationDataReader):
        feeds = iter(photos())

        def get_next(self) -> Feed | None:
            return next(self.feeds, None)

    logging.disable(logging.WARNING)
    quantize_static(source, target, Photos(), activation_type=QuantType.QUInt8, weight_type=QuantType.QUInt8)


class _ResNet:
    """Writes timm's weights out as a graph, with batch normalization folded in. The keys give the structure."""

    def __init__(self, name: str) -> None:
        self.name, self.weights = name, load_file(hf_hub_download(f"timm/{name}.a1_in1k", "model.safetensors"))
        self.graph = onnx.GraphProto(name=name)

    def model(self) -> onnx.ModelProto:
        x = self.add("Relu", "stem.relu", self.conv("image", "conv1", "bn1", stride=2))
        x = self.add("MaxPool", "stem.pool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1])
        for block in sorted({key[: len("layer1.0")] for key in self.weights if key.startswith("layer")}):
            x = self.block(x, block, stride=2 if block.endswith(".0") and block != "layer1.0" else 1)
        x = self.add("Flatten", "flatten", self.add("GlobalAveragePool", "pool", x))
        x = self.add(
            "Gemm", "fc", x, *(self.keep(key, self.weights[key]) for key in ("fc.weight", "fc.bias")), transB=1
        )
        self.graph.input.append(helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, ["n", 3, 224, 224]))
        self.graph.output.append(helper.make_tensor_value_info(x, onnx.TensorProto.FLOAT, ["n", 1000]))
        return helper.make_model(self.graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])

    def block(self, x: str, name: str, stride: int) -> str:
        depth, y = 3 if f"{name}.conv3.weight" in self.weights else 2, x
        for n in range(1, depth + 1):
            y = self.conv(y, f"{name}.conv{n}", f"{name}.bn{n}", stride if n == depth - 1 else 1)
            y = self.add("Relu", f"{name}.relu{n}", y) if n < depth else y
        if f"{name}.downsample.0.weight" in self.weights:
            x = self.conv(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return self.add("Relu", f"{name}.relu", self.add("Add", f"{name}.add", y, x))

    def conv(self, x: str, name: str, norm: str, stride: int) -> str:
        gamma, beta, mean, var = (
            self.weights[f"{norm}.{k}"] for k in ("weight", "bias", "running_mean", "running_var")
        )
        factor, kernel = gamma / np.sqrt(var + 1e-5), self.weights[f"{name}.weight"]
        weight = self.keep(f"{name}.weight", kernel * factor.reshape(-1, 1, 1, 1))
        bias = self.keep(f"{name}.bias", beta - mean * factor)
        return self.add("Conv", name, x, weight, bias, strides=[stride] * 2, pads=[kernel.shape[2] // 2] * 4)

    def keep(self, name: str, array: np.ndarray) -> str:
        self.graph.initializer.append(numpy_helper.from_array(array.astype(np.float32), name))
        return name

    def add(self, op: str, name: str, *inputs: str, **attributes: object) -> str:
        self.graph.node.append(helper.make_node(op, inputs, [f"{name}:0"], name, **attributes))
        return f"{name}:0"
