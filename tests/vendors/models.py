"""Small seeded models that all of the tools take, with PyTorch's names, and the faults to plant in them."""

import numpy as np

from tests.build import Net
from tests.zoo import pictures

# For each model: a fault's name, the layer that has it, and the change.
FAULTS = {
    "cnn": {
        "bias": ("/side/Conv", "lost bias"),
        "pads": ("/side/Conv", "wrong pads"),
        "slope": ("/side/LeakyRelu", "shifted slope"),
        "gain": ("/side/Conv", "gain"),
        "chainbias": ("/chain.1/Conv", "lost bias"),
        "chainpads": ("/chain.1/Conv", "wrong pads"),
        "chaingain": ("/chain.1/Conv", "gain"),
        "chainweights": ("/chain.1/Conv", "gain in the weights"),
        "stemweights": ("/stem/Conv", "gain in the weights"),
    },
    "encoder": {"bias": ("/1/value/Add", "lost bias"), "gain": ("/1/out/MatMul", "gain")},
    "detector": {
        "bias": ("/block.m/Conv", "lost bias"),
        "pads": ("/block.m/Conv", "wrong pads"),
        "gain": ("/block.m/Conv", "gain"),
    },
}


def cnn(size=32, width=16):
    """A classifier with a chain of Conv and Relu, whose channels differ in size so that tools equalize them."""
    net, feeds = Net(opset=17), pictures(size, count=9)

    def conv(name, x, channels, filters, kernel=3, group=1, stride=1):
        gains = np.exp(net.normal(filters, 1, 1, 1, scale=0.5) - 0.25)
        weights = net.normal(filters, channels // group, kernel, kernel, scale=(2 * group / channels) ** 0.5 / kernel)
        shape = {"kernel_shape": [kernel] * 2, "pads": [kernel // 2] * 4, "strides": [stride] * 2, "group": group}
        return net.Conv(f"/{name}/Conv", x, weights * gains, net.normal(filters, scale=0.2), dilations=[1, 1], **shape)

    x = net.Relu("/stem/Relu", conv("stem", net.input("x", feeds[0]["x"]), 3, width, stride=2))
    for index in range(2):
        x = net.Relu(f"/chain.{index}/Relu", conv(f"chain.{index}", x, width, width))
    x = conv("chain.2", x, width, width, kernel=1)
    x = net.Add("/Add", x, net.LeakyRelu("/side/LeakyRelu", conv("side", x, width, width), alpha=0.1))
    x = net.Relu("/expand/Relu", conv("expand", x, width, 2 * width, kernel=1))
    x = net.Relu("/depthwise/Relu", conv("depthwise", x, 2 * width, 2 * width, group=2 * width))
    x = net.MaxPool("/MaxPool", conv("project", x, 2 * width, width, kernel=1), kernel_shape=[2, 2], strides=[2, 2])
    x = net.Relu("/head/Relu", conv("head", x, width, 2 * width))
    x = net.Reshape("/Reshape", net.GlobalAveragePool("/GlobalAveragePool", x), [1, -1])
    logits = net.Gemm("/fc/Gemm", x, net.normal(20, 2 * width, scale=0.2), net.normal(20), transB=1)
    return _exported(net, logits), feeds


def detector(size=64, width=16):
    """A detector with SiLU, a split block, pyramid pooling and two scales."""
    net, feeds = Net(opset=17), pictures(size, count=9)

    def linear(name, x, channels, filters, kernel=1, stride=1):
        shape = {"kernel_shape": [kernel] * 2, "strides": [stride] * 2, "dilations": [1, 1], "group": 1}
        return net.conv(f"/{name}/Conv", x, channels, filters, kernel, **shape)

    def conv(name, *layer):
        x = linear(name, *layer)
        return net.Mul(f"/{name}/Mul", x, net.Sigmoid(f"/{name}/Sigmoid", x))

    x = conv("down1", conv("stem", net.input("x", feeds[0]["x"]), 3, width, 3, 2), width, 2 * width, 3, 2)
    kept, y = net.Split(["/block/Split", "/block/Split_1"], x, [width, width], axis=1)
    added = net.Add("/block/Add", y, conv("block.m", y, width, width, 3))
    fine = conv("block.out", net.Concat("/block/Concat", kept, y, added, axis=1), 3 * width, 2 * width)
    x = conv("down2", fine, 2 * width, 2 * width, 3, 2)
    pooled = net.MaxPool("/spp/MaxPool", x, kernel_shape=[5, 5], pads=[2] * 4, strides=[1, 1])
    coarse = conv("spp", net.Concat("/spp/Concat", x, pooled, axis=1), 4 * width, 2 * width)
    nearest = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    up = net.Resize("/up/Resize", coarse, "", np.float32([1, 1, 2, 2]), **nearest)
    fine = conv("neck", net.Concat("/up/Concat", up, fine, axis=1), 4 * width, 2 * width)
    scores = net.Sigmoid("/scores/Sigmoid", linear("scores", fine, 2 * width, 12))
    return _exported(net, linear("boxes", fine, 2 * width, 4), scores), feeds


def encoder(tokens=16, width=32):
    """A transformer as PyTorch exports one: with its norms spelled out, and the lowest float as its mask."""
    net = Net(opset=17)
    padding = np.float32(np.arange(tokens) > 10).reshape(1, 1, -1)
    feeds = [{"x": net.normal(1, tokens, width), "padding": padding} for _ in range(3)]

    def linear(name, x, gain=1.0):
        product = net.MatMul(f"/{name}/MatMul", x, net.normal(width, width, scale=gain * width**-0.5))
        return net.Add(f"/{name}/Add", product, net.normal(width, scale=0.3))

    def norm(name, x):
        x = net.Sub(f"/{name}/Sub", x, net.ReduceMean(f"/{name}/ReduceMean", x, axes=[-1]))
        variance = net.ReduceMean(f"/{name}/ReduceMean_1", net.Pow(f"/{name}/Pow", x, 2.0), axes=[-1])
        return net.Div(f"/{name}/Div", x, net.Sqrt(f"/{name}/Sqrt", net.Add(f"/{name}/Add", variance, 1e-12)))

    x, mask = net.input("x", feeds[0]["x"]), net.Mul("/mask/Mul", net.input("padding", padding), np.finfo("f4").min)
    for at in range(2):
        keys = net.Transpose(f"/{at}/Transpose", linear(f"{at}/key", x), perm=[0, 2, 1])
        scores = net.Div(f"/{at}/Div", net.MatMul(f"/{at}/MatMul", linear(f"{at}/query", x, 3), keys), width**0.5)
        weights = net.Softmax(f"/{at}/Softmax", net.Add(f"/{at}/Add", scores, mask), axis=-1)
        y = linear(f"{at}/out", net.MatMul(f"/{at}/MatMul_1", weights, linear(f"{at}/value", x)), 2)
        x = norm(f"{at}/norm", net.Add(f"/{at}/Add_1", x, y))
    return _exported(net, x), [feeds[0], *feeds]


def _exported(net, *outputs):
    """Return the model, with its nodes' outputs named as PyTorch names them."""
    names = {name: f"{node.name}_output_{at}" for node in net.nodes for at, name in enumerate(node.output)}
    for tensors in (tensors for node in net.nodes for tensors in (node.input, node.output)):
        tensors[:] = [names.get(name, name) for name in tensors]
    return net.done(*(names[name] for name in outputs))[0]
