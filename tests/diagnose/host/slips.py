"""Host programs with one slip each, around a right device. The labels are model-labelled."""

import numpy as np
from onnx import numpy_helper

from tests import build, fakes

MEAN, DEVIATION = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).reshape(2, 3, 1, 1)


def two_heads(seed=0, quantize=False):
    """A CNN with two pictures in, a batch of two, and two outputs of one size."""
    net = build.Net(seed)
    left, right = (net.input(name, net.rng.random((2, 3, 10, 10), np.float32)) for name in ("x", "other"))
    x = net.Relu("relu1", net.Add("sum", net.conv("conv1", left, 3, 12), net.conv("side", right, 3, 12)))
    x = net.Relu("relu3", net.conv("conv3", net.Relu("relu2", net.conv("conv2", x, 12, 12)), 12, 12))
    built = net.done(net.conv("boxes", x, 12, 20, 1), net.Tanh("scores", net.conv("logits", x, 12, 20, 1)))
    return build.quantized(built, weights="QUInt8") if quantize else built


def feeding(change, device=fakes.plain):
    return lambda model, feed: device(model, feed | {"x": np.ascontiguousarray(change(feed["x"]), np.float32)})


def reading(change):
    """The host changes the output `boxes` after the device has written it."""

    def run(model, feed):
        return {name: change(x) if name == "boxes" else x for name, x in fakes.plain(model, feed).items()}

    return run


def loading(change):
    """The host gives `conv2` the weights `change(its own, those of conv3)`."""

    def run(model, feed):
        stored = {tensor.name: tensor for tensor in model.graph.initializer}
        own, other = (stored[node.input[1]] for node in model.graph.node if node.name in ("conv2", "conv3"))
        own.CopyFrom(numpy_helper.from_array(change(*map(numpy_helper.to_array, (own, other))), own.name))
        return fakes.plain(model, feed)

    return run


def loading_all(change):
    def run(model, feed):
        for tensor in (tensor for tensor in model.graph.initializer if len(tensor.dims) > 1):
            tensor.CopyFrom(numpy_helper.from_array(change(numpy_helper.to_array(tensor)), tensor.name))
        return fakes.plain(model, feed)

    return run


def aligned_rows(x):
    buffer = np.zeros((*x.shape[:-1], 16), x.dtype)
    buffer.flat[: x.size] = x
    return buffer[..., : x.shape[-1]]


def swapping_inputs(model, feed):
    return fakes.plain(model, {"x": feed["other"], "other": feed["x"]})


def swapping_outputs(model, feed):
    outputs = fakes.plain(model, feed)
    return outputs | {"boxes": outputs["scores"], "scores": outputs["boxes"]}


def first_item_only(model, feed):
    return {name: np.concatenate([x[:1], 0 * x[1:]]) for name, x in fakes.plain(model, feed).items()}


def blocked(x):
    return x.reshape(len(x), -1, 4, *x.shape[2:]).transpose(0, 1, 3, 4, 2).reshape(x.shape)


# By name: the cause, some words of the evidence, and the device.
SLIPS = {
    "BGR": ("input", "reverse order", feeding(lambda x: x[:, ::-1])),
    "not normalized": ("input", "lacks its normalization", feeding(lambda x: x * DEVIATION + MEAN)),
    "normalized twice": ("input", "once too often", feeding(lambda x: (x - MEAN) / DEVIATION)),
    "raw pixels": ("input", "division by 255", feeding(lambda x: x * 255)),
    "another mean": ("input", "another mean", feeding(lambda x: (x - MEAN[::-1] / 2) / (3 * DEVIATION[::-1]))),
    "BGR pixels": ("input", "BGR", feeding(lambda x: 255 * x[:, ::-1])),
    "BGR, then normalized": ("input", "BGR", feeding(lambda x: ((x * DEVIATION + MEAN)[:, ::-1] - MEAN) / DEVIATION)),
    "row stride": ("input", "read as rows of 16", feeding(aligned_rows)),
    "channels last": ("input", "axes in the order", feeding(lambda x: np.moveaxis(x, 1, -1).reshape(x.shape))),
    "swapped inputs": ("input", "are swapped", swapping_inputs),
    "first item in": ("input", "first item", feeding(lambda x: np.concatenate([x[:1], 0 * x[1:]]))),
    "first item out": ("input", "first item", first_item_only),
    "swapped outputs": ("output", "values of output 'scores'", swapping_outputs),
    "blocked output": ("output", "NC1HWC2", reading(blocked)),
    "not dequantized": ("output", "not dequantized", reading(lambda x: np.rint(x / abs(x).max() * 127))),
    "clamped weights": ("weights", "clamped", loading(lambda own, _: own.clip(-0.2, 0.2))),
    "rounded weights": ("weights", "multiples of 0.01", loading(lambda own, _: own.round(2))),
    "all weights clamped": ("weights", "clamped", loading_all(lambda x: x.clip(-0.25, 0.25))),
    "all weights in fixed point": ("weights", "multiples of 0.0625", loading_all(lambda x: np.rint(x * 16) / 16)),
    "other weights": ("weights", "weights of 'conv3'", loading(lambda _, other: other)),
}
