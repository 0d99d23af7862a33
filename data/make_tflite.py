"""Writes the demo model as digits.tflite and digits-int8.tflite. Run it as `python -m data.make_tflite`."""

from pathlib import Path

import numpy as np
import onnx

from tests.tflite import RELU, SAME, Net, converted, windows

HERE = Path(__file__).parent


def build(weights: dict[str, np.ndarray], image: np.ndarray) -> Net:
    """Return the layers of digits.onnx with channels last, and each Relu fused into the layer before it."""
    net = Net()

    def product(code: str, options: str, name: str, x: str, kernel: np.ndarray, **fields: int) -> str:
        constants = net.constant(kernel, f"{name}.weight"), net.constant(weights[f"{name}.bias"], f"{name}.bias")
        return net.op(code, x, *constants, name=name, options=options, **fields)

    def conv(name: str, x: str, activation: int) -> str:
        kernel = np.moveaxis(weights[f"{name}.weight"], 1, -1)
        return product("CONV_2D", "Conv2D", name, x, kernel, **windows(1, SAME, activation))

    pool1 = net.pool("MAX_POOL_2D", conv("conv1", net.input(image, "image"), RELU), name="pool1")
    conv3 = conv("conv3", conv("conv2", pool1, RELU), 0)
    added = net.op("ADD", conv3, pool1, name="add", options="Add", fusedActivationFunction=RELU)
    flat = net.op("RESHAPE", net.pool("AVERAGE_POOL_2D", added, name="pool2"), [1, -1], name="flatten")
    kernel = weights["fc.weight"].reshape(10, 16, -1).swapaxes(1, 2).reshape(10, -1)
    logits = product("FULLY_CONNECTED", "FullyConnected", "fc", flat, kernel)
    net.op("SOFTMAX", logits, name="probabilities", options="Softmax", beta=1.0)
    return net


def main() -> None:
    stored = onnx.load(HERE / "digits.onnx").graph.initializer
    images = np.load(HERE / "digits.npz")["image"].reshape(-1, 1, 8, 8, 1)
    net = build({tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in stored}, images[0])
    (HERE / "digits.tflite").write_bytes(net.bytes())
    (HERE / "digits-int8.tflite").write_bytes(converted(net, "int8", [{"image": image} for image in images])[0])


if __name__ == "__main__":
    main()
