"""Float models as users have them. Each builder returns a model and a feed."""

import numpy as np
import onnx
from onnx import helper

from tests import build
from tests.build import Net


def start(channels=3, size=8, **options):
    net = Net(**options)
    return net, net.input("x", net.normal(1, channels, size, size))


def mobilenet():
    net, x = start(size=14)
    stem = net.HardSwish("stem_act", net.conv("stem", x, 3, 8))
    x = net.Clip("expand_act", net.conv("expand", stem, 8, 16, kernel=1), 0.0, 6.0)
    x = net.Relu("depthwise_act", net.conv("depthwise", x, 1, 16, group=16))
    gate = net.Relu("squeeze_act", net.conv("squeeze", net.GlobalAveragePool("pool", x), 16, 8, kernel=1))
    x = net.Mul("gated", x, net.HardSigmoid("gate", net.conv("excite", gate, 8, 16, kernel=1), alpha=1 / 6))
    x = net.Add("residual", net.conv("project", x, 16, 8, kernel=1), stem)
    return net.done(net.Gemm("classes", net.ReduceMean("mean", x, [2, 3], keepdims=0), net.normal(8, 10)))


def yolo():
    net, x = start()

    def silu(name, *arguments, **attributes):
        x = net.conv(name, *arguments, **attributes)
        return net.Mul(f"{name}_silu", x, net.Sigmoid(f"{name}_sigmoid", x))

    fine = silu("stem", x, 3, 8)
    left, right = net.Split(["left", "right"], silu("down", fine, 8, 8, strides=[2, 2]), [4, 4], axis=1)
    right = net.LeakyRelu("leaky", net.conv("inner", right, 4, 4), alpha=0.1)
    x = net.Concat("joined", left, net.MaxPool("pool", right, kernel_shape=[3, 3], pads=[1] * 4), axis=1)
    x = net.Concat("neck", net.Resize("up", x, "", np.float32([1, 1, 2, 2])), fine, axis=1)
    return net.done(net.Transpose("rows", net.Reshape("flat", net.conv("head", x, 16, 6), [1, 6, -1]), perm=[0, 2, 1]))


def normalized(opset=21):
    net, x = start(opset=opset)

    def norm(name, x):
        gain, offset, mean, variance = net.normal(4, 8, scale=0.3)
        return net.BatchNormalization(name, x, 1 + gain, offset, mean, np.exp(variance))

    x = net.Relu("relu", norm("norm1", net.Conv("unbiased", x, net.normal(8, 3, 3, 3, scale=0.3))))
    x = norm("norm3", net.conv("last", norm("norm2", x), 8, 8))
    return net.done(net.AveragePool("pool", x, kernel_shape=[2, 2], strides=[2, 2]))


def old(opset):
    net, x = start(opset=opset)
    x = net.conv("conv1", x, 3, 8)
    x = net.Clip("clip", x, min=0.0, max=6.0) if opset < 11 else net.Clip("clip", x, 0.0, 6.0)
    x = net.conv("conv2", net.MaxPool("pool", x, kernel_shape=[2, 2], strides=[2, 2]), 8, 8)
    if opset < 11:
        x = getattr(net, "Upsample" if opset < 10 else "Resize")("up", x, np.float32([1, 1, 2, 2]))
    x = net.Flatten("flat", net.GlobalAveragePool("average", net.LeakyRelu("leaky", x)))
    return net.done(net.Softmax("softmax", net.Gemm("gemm", x, net.normal(8, 4), net.normal(4))))


def constant_nodes():
    model, feed = build.cnn()
    nodes = [helper.make_node("Constant", [], [t.name], value=t) for t in model.graph.initializer]
    model.graph.ClearField("initializer")
    model.graph.node.extend(nodes)
    return model, feed


def unnamed():
    model, feed = build.cnn()
    for node in model.graph.node:
        node.name = ""
    return model, feed


def shared_weights():
    net, x = start(channels=8)
    x = net.conv("first", x, 8, 8)
    x = net.Conv("second", net.Mul("louder", x, 20.0), *net.nodes[0].input[1:], pads=[1] * 4)
    return net.done(net.Conv("third", x, net.Identity("copy", net.nodes[0].input[1])))


def several_ends():
    net, x = start()
    first = net.conv("first", x, 3, 8)
    second = net.Relu("relu2", net.conv("second", net.input("y", net.normal(1, 3, 8, 8, scale=5)), 3, 8))
    total = net.Add("total", net.Relu("relu1", first), second)
    return net.done(first, second, net.Sigmoid("sigmoid", total), net.GlobalAveragePool("average", total))


def branching():
    net, x = start()
    x = net.conv("first", x, 3, 8)

    def branch(op):
        output = helper.make_tensor_value_info(op, onnx.TensorProto.FLOAT, [1, 8, 8, 8])
        return helper.make_graph([helper.make_node(op, [x], [op])], op, [], [output])

    y = net.If("choice", net.input("flag", np.array(True)), then_branch=branch("Abs"), else_branch=branch("Neg"))
    return net.done(net.conv("second", net.Add("add", y, net.Relu("relu", x)), 8, 8))


def dead():
    net, x = start()
    silent = net.Relu("silent", net.Conv("negative", x, net.normal(4, 3, 1, 1), np.full(4, -50, np.float32)))
    pruned = net.Conv("pruned", x, np.zeros((4, 3, 1, 1), np.float32), np.zeros(4, np.float32))
    net.conv("unused", x, 3, 4)
    total = net.Add("total", net.conv("after", silent, 4, 4), net.conv("live", x, 3, 4))
    return net.done(net.conv("last", net.Concat("joined", total, pruned, silent, axis=1), 12, 4))


def ranged(factor, bias=0.0):
    net = Net()
    x = net.input("x", net.normal(1, 3, 8, 8, scale=factor))
    x = net.Conv("first", x, net.normal(8, 3, 3, 3), net.normal(8, scale=factor + bias))
    return net.done(net.Conv("second", net.Relu("relu", x), net.normal(8, 8, 1, 1)))


def computed_shapes():
    net, x = start()
    x = net.ConvTranspose("up", net.conv("conv", x, 3, 4), net.normal(4, 4, 2, 2), net.normal(4), strides=[2, 2])
    x = net.PRelu("prelu", x, net.normal(4, 1, 1, scale=0.2))
    x = net.AveragePool("pool", net.Pad("pad", x, [0, 0, 1, 1] * 2), kernel_shape=[3, 3], strides=[3, 3])
    shape = net.Concat("target", net.Gather("batch", net.Shape("shape", x), [0]), [-1], axis=0)
    x = net.Dropout("dropout", net.Reshape("flat", x, shape))
    model, feed = net.done(net.Add("bias", net.dense("dense", x, 144, 10), net.normal(10)))
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    return model, feed


def spelled_out_norm():
    net = Net(opset=13)
    x = net.input("x", net.normal(1, 16, 32) * np.float32([8] + [1] * 15)[:, None])
    x = net.dense("first", x, 32, 32)
    x = net.Sub("centred", x, net.ReduceMean("mean", x, axes=[-1]))
    variance = net.Add("variance", net.ReduceMean("power", net.Pow("square", x, 2.0), axes=[-1]), 1e-5)
    return net.done(net.dense("second", net.Div("norm", x, net.Sqrt("root", variance)), 32, 32))


MODELS = {
    "cnn": build.cnn,
    "mobilenet": mobilenet,
    "yolo": yolo,
    "normalized": normalized,
    "normalized, opset 9": lambda: normalized(9),
    **{f"opset {opset}": lambda opset=opset: old(opset) for opset in (9, 10, 11, 13, 19)},
    "constant nodes": constant_nodes,
    "unnamed": unnamed,
    "shared weights": shared_weights,
    "several ends": several_ends,
    "branching": branching,
    "dead": dead,
    "huge": lambda: ranged(1e12),
    "tiny": lambda: ranged(1e-12),
    "all bias": lambda: ranged(1e-7, bias=1.0),
    "computed shapes": computed_shapes,
    "encoder": build.encoder,
    "encoder, FLT_MAX mask": lambda: build.encoder(mask=-build.FLT_MAX),
    "spelled-out norm": spelled_out_norm,
    "float16": lambda: build.cnn(dtype=np.float16),
}
