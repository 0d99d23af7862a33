"""Trains the demo model in NumPy, and writes digits.onnx and digits.npz beside this file."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from numpy.lib.stride_tricks import sliding_window_view
from onnx import TensorProto, helper, numpy_helper
from sklearn.datasets import load_digits

HELD_OUT, SAMPLES, EPOCHS, BATCH, RATE, MOMENTUM, DECAY = 360, 16, 30, 32, 0.03, 0.9, 1e-3
SHAPES = {"conv1": (16, 1, 3, 3), "conv2": (16, 16, 3, 3), "conv3": (16, 16, 3, 3), "fc": (10, 64)}
Weights = dict[str, np.ndarray]


def windows(x: np.ndarray) -> np.ndarray:
    return sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), axis=(2, 3))


def conv(x: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    return np.einsum("nchwij,ocij->nohw", windows(x), kernel, optimize=True)


def tiles(x: np.ndarray) -> np.ndarray:
    return x.reshape(*x.shape[:2], x.shape[2] // 2, 2, x.shape[3] // 2, 2)


def doubled(x: np.ndarray) -> np.ndarray:
    return x.repeat(2, axis=2).repeat(2, axis=3)


def gradients(w: Weights, image: np.ndarray, label: np.ndarray) -> Weights:
    """Of the mean cross-entropy, through the same layers as `to_onnx`."""
    grads: Weights = {}

    def forward(name: str, x: np.ndarray) -> np.ndarray:
        return conv(x, w[f"{name}.weight"]) + w[f"{name}.bias"][:, None, None]

    def backward(name: str, x: np.ndarray, dy: np.ndarray) -> np.ndarray:
        grads[f"{name}.weight"] = np.einsum("nchwij,nohw->ocij", windows(x), dy, optimize=True)
        grads[f"{name}.bias"] = dy.sum((0, 2, 3))
        return conv(dy, w[f"{name}.weight"][..., ::-1, ::-1].swapaxes(0, 1))

    relu1 = forward("conv1", image).clip(0)
    pool1 = tiles(relu1).max((3, 5))
    relu2 = forward("conv2", pool1).clip(0)
    relu3 = (forward("conv3", relu2) + pool1).clip(0)
    flat = tiles(relu3).mean((3, 5)).reshape(len(image), -1)
    logits = flat @ w["fc.weight"].T + w["fc.bias"]
    odds = np.exp(logits - logits.max(1, keepdims=True))

    d_logits = (odds / odds.sum(1, keepdims=True) - np.eye(10)[label]) / len(image)
    grads["fc.weight"], grads["fc.bias"] = d_logits.T @ flat, d_logits.sum(0)
    d_add = doubled((d_logits @ w["fc.weight"]).reshape(-1, 16, 2, 2)) / 4 * (relu3 > 0)
    d_pool1 = d_add + backward("conv2", pool1, backward("conv3", relu2, d_add) * (relu2 > 0))
    backward("conv1", image, doubled(d_pool1) * (relu1 == doubled(pool1)) * (relu1 > 0))
    return grads


def train(images: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> Weights:
    w: Weights = {}
    for name, shape in SHAPES.items():
        w[f"{name}.weight"] = rng.normal(0, np.prod(shape[1:]) ** -0.5, shape)
        w[f"{name}.bias"] = np.zeros(shape[0])
    velocity = {name: np.zeros_like(value) for name, value in w.items()}
    for epoch in range(EPOCHS):
        for batch in np.array_split(rng.permutation(len(images)), len(images) // BATCH):
            for name, grad in gradients(w, images[batch], labels[batch]).items():
                velocity[name] = MOMENTUM * velocity[name] + grad + DECAY * w[name]
                w[name] -= RATE * (1 - epoch / EPOCHS) * velocity[name]
    return w


def to_onnx(w: Weights) -> onnx.ModelProto:
    same, halve = {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1]}, {"kernel_shape": [2, 2], "strides": [2, 2]}
    layers: list[tuple[str, str, list[str], dict]] = [
        ("conv1", "Conv", ["image", "conv1.weight", "conv1.bias"], same),
        ("relu1", "Relu", ["conv1_out"], {}),
        ("pool1", "MaxPool", ["relu1_out"], halve),
        ("conv2", "Conv", ["pool1_out", "conv2.weight", "conv2.bias"], same),
        ("relu2", "Relu", ["conv2_out"], {}),
        ("conv3", "Conv", ["relu2_out", "conv3.weight", "conv3.bias"], same),
        ("add", "Add", ["conv3_out", "pool1_out"], {}),
        ("relu3", "Relu", ["add_out"], {}),
        ("pool2", "AveragePool", ["relu3_out"], halve),
        ("flatten", "Flatten", ["pool2_out"], {}),
        ("fc", "Gemm", ["flatten_out", "fc.weight", "fc.bias"], {"transB": 1}),
    ]
    nodes = [helper.make_node(op, inputs, [f"{name}_out"], name, **extra) for name, op, inputs, extra in layers]
    graph = helper.make_graph(
        [*nodes, helper.make_node("Softmax", ["fc_out"], ["probabilities"], "softmax", axis=1)],
        "digits",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, ["batch", 1, 8, 8])],
        [helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, ["batch", 10])],
        [numpy_helper.from_array(value.astype(np.float32), name) for name, value in w.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)


def main() -> None:
    rng = np.random.default_rng(0)
    digits = load_digits()
    images, labels = (digits.images[:, None] / 16).astype(np.float32), digits.target
    held_out, training = np.split(rng.permutation(len(images)), [HELD_OUT])
    model = to_onnx(train(images[training], labels[training], rng))
    onnx.checker.check_model(model, full_check=True)
    onnx.save(model, Path(__file__).with_name("digits.onnx"))
    np.savez(Path(__file__).with_name("digits.npz"), image=images[held_out[:SAMPLES]])
    np.savez_compressed(
        Path(__file__).with_name("digits-labelled.npz"), images=images[held_out], labels=labels[held_out]
    )

    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    right = session.run(None, {"image": images[held_out]})[0].argmax(1) == labels[held_out]
    print(f"held out: {right.sum()} of {HELD_OUT} right ({right.mean():.1%})")
    print(f"digits.npz: {right[:SAMPLES].sum()} of {SAMPLES} right, labels {labels[held_out[:SAMPLES]]}")


if __name__ == "__main__":
    main()
