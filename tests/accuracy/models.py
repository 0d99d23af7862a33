"""Small models that quantizing or float16 ruins, each in one known way."""

import json

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel

from tests import build, fakes


def pictures(count=8, size=10, seed=1):
    return list(np.random.default_rng(seed).random((count, 1, 3, size, size), np.float32))


def sqnr_db(actual, expected):
    return 10 * np.log10(np.sum(expected.astype(float) ** 2) / np.sum((actual.astype(float) - expected) ** 2))


def output(model, x, device=fakes.plain):
    (value,) = device(model, {"x": x}).values()
    return value


def stack():
    net = build.Net(opset=17)
    x = net.Relu("relu1", net.conv("conv1", net.input("x", pictures()[0]), 3, 8))
    return net.done(net.conv("conv3", net.Relu("relu2", net.conv("conv2", x, 8, 12)), 12, 6))[0]


def detector():
    """Boxes in pixels and scores below one, in one output."""
    net = build.Net(opset=17)
    x = net.Relu("relu", net.conv("stem", net.input("x", pictures()[0]), 3, 8))
    boxes = net.Mul("boxes", net.Sigmoid("box_sigmoid", net.conv("box_conv", x, 8, 4)), 512.0)
    return net.done(net.Concat("joined", boxes, net.Sigmoid("scores", net.conv("score_conv", x, 8, 9)), axis=1))[0]


def uneven(between="Relu"):
    """A convolution whose channels differ by a factor of 1,000 in size, and one that undoes that."""
    net, gains = build.Net(opset=17), np.geomspace(1e-3, 1, 8, dtype=np.float32)
    x = net.Conv("spread", net.input("x", pictures()[0]), net.normal(8, 3, 3, 3) * gains[:, None, None, None])
    x = net.Conv("gather", getattr(net, between)("between", x), net.normal(8, 8, 1, 1) / gains[:, None, None])
    return net.done(net.conv("last", x, 8, 6))[0]


def rms_norm():
    """A norm whose squares overflow float16, and its input."""
    net = build.Net(opset=17)
    weights = net.normal(32, 32, scale=0.2)
    weights[:, 3] *= 1500
    x = net.MatMul("up", net.input("x", net.normal(2, 6, 32)), weights)
    root = net.Sqrt("root", net.Add("eps", net.ReduceMean("mean", net.Mul("square", x, x), axes=[-1]), 1e-6))
    model, feed = net.done(net.dense("down", net.Tanh("tanh", net.Div("norm", x, root)), 32, 32))
    return model, feed["x"]


def halved(model, **options):
    half = OnnxModel(
        convert_float_to_float16(onnx.load_from_string(model.SerializeToString()), keep_io_types=True, **options)
    )
    half.topological_sort()
    return half.model


def in_own_types(model, feed):
    """A device that computes float16 nodes in float16. ONNX Runtime's CPU provider widens them."""
    evaluator = ReferenceEvaluator(model)
    with np.errstate(all="ignore"):
        return dict(zip(evaluator.output_names, evaluator.run(None, feed), strict=True))


def without(model, op):
    """The model without its first node of this operator."""
    node = next(node for node in model.graph.node if node.op_type == op)
    for other in model.graph.node:
        other.input[:] = [node.input[0] if name == node.output[0] else name for name in other.input]
    model.graph.node.remove(node)
    return model


def quantized_at_inputs(steps):
    """A float model, and its form as NNCF writes it: a quantizer before each product, and none after the last.

    `steps` has the scales for the inputs of its three products. No quantizer follows the MaxPool or the Flatten.
    """

    def built(is_quantized):
        net = build.Net(opset=21)

        def rounded(x, step):
            grid = np.float32(step), np.uint8(0)
            return (
                net.DequantizeLinear(f"{x}_real", net.QuantizeLinear(f"{x}_codes", x, *grid), *grid)
                if is_quantized
                else x
            )

        def weights(name, *shape):
            codes, step = net.rng.integers(-127, 128, shape, np.int8), np.float32(0.002)
            return net.DequantizeLinear(name, codes, step, np.int8(0)) if is_quantized else codes * step

        x = net.Conv("conv1", rounded(net.input("x", pictures()[0]), steps[0]), weights("first", 8, 3, 3, 3))
        x = net.MaxPool("pool", rounded(net.Relu("relu1", x), steps[1]), kernel_shape=[2, 2], strides=[2, 2])
        x = net.Relu("relu2", net.Conv("conv2", x, weights("second", 8, 8, 1, 1)))
        return net.done(net.MatMul("dense", net.Flatten("flat", rounded(x, steps[2])), weights("third", 128, 32)))[0]

    return built(False), built(True)


def free(model, *axes):
    """The model with these axes of its inputs and outputs left free, by name."""
    for info in (*model.graph.input, *model.graph.output):
        for dim, name in zip(info.type.tensor_type.shape.dim, axes, strict=False):
            dim.dim_param = name
    return model


def linear(step=0.0, classes=10):
    """A classifier of one product and its weights, which are rounded to multiples of `step`."""
    net = build.Net(opset=17)
    weights = net.normal(32, classes)
    weights = np.rint(weights / step).astype(np.float32) * np.float32(step) if step else weights
    x = net.input("x", net.normal(1, 32))
    return free(net.done(net.MatMul("y", x, weights))[0], "batch"), weights


def vectors(count, batch=1, seed=2):
    return list(np.random.default_rng(seed).standard_normal((count, batch, 32), np.float32))


def log_softmax(x):
    return (x := x.astype(float) - x.max(-1, keepdims=True)) - np.log(np.exp(x).sum(-1, keepdims=True))


WORDS = ["<end>", *(f"w{number}" for number in range(47))]


def language_model(width=64):
    """Four products of unequal weight, with a cache whose head size is a symbol. The head is the embedding."""
    net = build.Net(5)
    table, past = net.normal(len(WORDS), width, scale=0.3), net.input("past_0", net.normal(1, 1, 0, width))
    net.feed = {"input_ids": np.array([[1, 2]]), "attention_mask": np.ones((1, 2), np.int64), "past_0": net.feed[past]}
    x = net.Gather("embed", table, "input_ids")
    present = net.Concat("present_0", past, net.Unsqueeze("new", net.dense("value", x, width, width), [1]), axis=2)
    for name, size in ("faint", 0.01), ("loud", 2.0), ("quiet", 0.1):
        x = net.Add(f"{name}_sum", x, net.MatMul(name, x, net.normal(width, width, scale=size * width**-0.5)))
    model = free(net.done(net.MatMul("logits", x, np.ascontiguousarray(table.T)), present)[0], "batch", "tokens")
    for info in model.graph.input[2], model.graph.output[1]:
        dims = info.type.tensor_type.shape.dim
        dims[1].dim_value, dims[2].dim_param, dims[3].dim_param = 1, f"{info.name}_tokens", "head"
    return onnx.shape_inference.infer_shapes(model)


def in_4_bits(model, **options):
    """The model as ONNX Runtime's own quantizer of weights writes it."""
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(onnx.load_from_string(model.SerializeToString()), block_size=32, **options)
    quantizer.process()
    quantizer.model.topological_sort()
    return quantizer.model.model


def texts(count, seed=3):
    rng = np.random.default_rng(seed)
    return [" ".join(rng.choice(WORDS[1:], rng.integers(8, 24))) for _ in range(count)]


def logits_of(model, text):
    ids = np.array([[WORDS.index(word) for word in text.split()]])
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "past_0": np.zeros((1, 1, 0, 64), np.float32)}
    return ids[0], fakes.plain(model, feed)["logits"][0]


def genai_folder(folder, model, end=0):
    """Write the files that onnxruntime-genai's builder does."""
    from tokenizers import Tokenizer, models, pre_tokenizers

    folder.mkdir(exist_ok=True)
    tokenizer = Tokenizer(models.WordLevel({word: at for at, word in enumerate(WORDS)}, WORDS[0]))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(folder / "tokenizer.json"))
    onnx.save(model, folder / "decoder.onnx")
    config = {"model": {"decoder": {"filename": "decoder.onnx"}, "eos_token_id": end}}
    (folder / "genai_config.json").write_text(json.dumps(config))
    return folder
