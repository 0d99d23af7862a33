"""Small seeded networks of the kinds that NPU users deploy, in the form that PyTorch exports them."""

import numpy as np

from tests.build import Net


def pictures(size, count=3, seed=0):
    """Smooth, normalized pictures."""
    rng, (y, x) = np.random.default_rng(seed), np.mgrid[:size, :size] / size
    waves = rng.uniform(2, 14, (count, 3, 4, 1, 1))
    planes = np.sin(waves[:, :, 0] * x + waves[:, :, 1]) + 0.8 * np.cos(waves[:, :, 2] * y + waves[:, :, 3])
    return [{"x": (picture + rng.normal(0, 0.15, picture.shape)).astype(np.float32)[None]} for picture in planes]


def mobile(seed=0, size=32):
    """Inverted residual blocks with batch normalization, depthwise convolutions and a squeeze-and-excite gate."""
    net, feeds = Net(seed, opset=17), pictures(size)

    def conv_norm(name, x, channels, filters, kernel, group=1, stride=1):
        weights = net.normal(filters, channels // group, kernel, kernel, scale=(2 * group / channels) ** 0.5 / kernel)
        x = net.Conv(
            name, x, weights, pads=[kernel // 2] * 4, strides=[stride] * 2, group=group, kernel_shape=[kernel] * 2
        )
        gain, variance = np.exp(net.normal(2, filters, scale=0.3))
        shift, mean = net.normal(2, filters, scale=0.2)
        return net.BatchNormalization(f"{name}_norm", x, gain, shift, mean, variance)

    x = net.HardSwish("stem_act", conv_norm("stem", net.input("x", feeds[0]["x"]), 3, 16, 3, stride=2))
    for block in "ab":
        y = net.Clip(f"{block}_relu6", conv_norm(f"{block}_expand", x, 16, 48, 1), 0.0, 6.0)
        y = net.LeakyRelu(f"{block}_leaky", conv_norm(f"{block}_depthwise", y, 48, 48, 3, group=48), alpha=0.1)
        gate = net.conv(f"{block}_squeeze", net.GlobalAveragePool(f"{block}_pool", y), 48, 24, kernel=1)
        gate = net.conv(f"{block}_excite", net.Relu(f"{block}_relu", gate), 24, 48, kernel=1)
        y = net.Mul(f"{block}_gated", y, net.HardSigmoid(f"{block}_gate", gate, alpha=1 / 6))
        x = net.Add(f"{block}_add", x, conv_norm(f"{block}_project", y, 48, 16, 1))
    x = net.Relu("head_relu", net.conv("head", x, 16, 64))
    x = net.Flatten("flatten", net.GlobalAveragePool("average", x))
    return net.done(net.Gemm("logits", x, net.normal(40, 64, scale=0.2), net.normal(40), transB=1))[0], feeds


def yolo(seed=0, size=64, classes=12):
    """A detector with split blocks, pyramid pooling, two scales and a head that decodes its boxes."""
    net, feeds = Net(seed, opset=17), pictures(size)

    def conv(name, x, channels, filters, kernel=3, stride=1):
        x = net.conv(f"/{name}/Conv", x, channels, filters, kernel, strides=[stride] * 2)
        return net.Mul(f"/{name}/Mul", x, net.Sigmoid(f"/{name}/Sigmoid", x))

    def block(name, x, channels, half):
        x = conv(f"{name}.in", x, channels, 2 * half, 1)
        kept, y = net.Split([f"/{name}/Split_0", f"/{name}/Split_1"], x, [half, half], axis=1)
        added = net.Add(f"/{name}/Add", y, conv(f"{name}.m", y, half, half))
        return conv(f"{name}.out", net.Concat(f"/{name}/Concat", kept, y, added, axis=1), 3 * half, 2 * half, 1)

    x = conv("down1", conv("stem", net.input("x", feeds[0]["x"]), 3, 16, stride=2), 16, 32, stride=2)
    fine = block("b1", x, 32, 16)
    pools = [conv("down2", fine, 32, 32, stride=2)]
    for index in range(2):
        pools.append(net.MaxPool(f"/spp/MaxPool_{index}", pools[-1], kernel_shape=[5, 5], pads=[2] * 4))
    coarse = conv("spp", net.Concat("/spp/Concat", *pools, axis=1), 96, 32, 1)
    up = net.Resize(
        "/up/Resize",
        coarse,
        "",
        np.float32([1, 1, 2, 2]),
        coordinate_transformation_mode="asymmetric",
        nearest_mode="floor",
    )
    fine = block("b2", net.Concat("/up/Concat", up, fine, axis=1), 64, 16)
    heads = [net.conv(f"/head{i}/Conv", x, 32, 32 + classes, kernel=1) for i, x in enumerate((fine, coarse))]
    rows = [net.Reshape(f"/head{i}/Reshape", x, [1, 32 + classes, -1]) for i, x in enumerate(heads)]
    boxes, scores = net.Split(["/Split_0", "/Split_1"], net.Concat("/Concat", *rows, axis=2), [32, classes], axis=1)
    bins = net.Transpose("/dfl/Transpose", net.Reshape("/dfl/Reshape", boxes, [1, 4, 8, -1]), perm=[0, 2, 1, 3])
    sides = net.Conv(
        "/dfl/Conv", net.Softmax("/dfl/Softmax", bins, axis=1), np.arange(8, dtype="f").reshape(1, 8, 1, 1)
    )
    boxes = net.Mul("boxes", net.Reshape("/dfl/Reshape_1", sides, [1, 4, -1]), 8.0)
    objects = net.Reshape(
        "/objects/Reshape", net.conv("/objects/Conv", coarse, 32, 6, kernel=1), [1, 3, 2, size // 8, -1]
    )
    objects = net.Sigmoid("objects", net.Transpose("/objects/Transpose", objects, perm=[0, 1, 3, 4, 2]))
    return net.done(boxes, net.Sigmoid("scores", scores), objects)[0], feeds


def vit(seed=0, size=32, width=48, heads=3, masked=False):
    """A vision transformer of two blocks, with its Gelu spelled out. A `masked` one ignores its last tokens."""
    net, feeds, tokens = Net(seed, opset=17), pictures(size), (size // 8) ** 2 + 1

    def linear(name, x, features, units):
        return net.Add(f"{name}/Add", net.normal(units, scale=0.2), net.dense(f"{name}/MatMul", x, features, units))

    def norm(name, x):
        gain, shift = 1 + net.normal(width, scale=0.1), net.normal(width, scale=0.1)
        return net.LayerNormalization(name, x, gain, shift, epsilon=1e-5, axis=-1)

    def split(name, x, order):
        x = net.Reshape(f"{name}/Reshape", linear(name, x, width, width), [1, tokens, heads, -1])
        return net.Transpose(f"{name}/Transpose", x, perm=order)

    x = net.Conv(
        "patches",
        net.input("x", feeds[0]["x"]),
        net.normal(width, 3, 8, 8, scale=0.08),
        net.normal(width),
        strides=[8, 8],
    )
    x = net.Transpose("tokens", net.Reshape("rows", x, [1, width, -1]), perm=[0, 2, 1])
    x = net.Add("embedded", net.Concat("with_class", net.normal(1, 1, width), x, axis=1), net.normal(1, tokens, width))
    if masked:
        feeds = [{**feed, "padding": np.float32(np.arange(tokens) > 12).reshape(1, 1, 1, -1)} for feed in feeds]
        mask = net.Mul("mask", net.input("padding", feeds[0]["padding"]), -1e4)
    for b in ("/0", "/1"):
        y = norm(f"{b}/norm1", x)
        scores = net.MatMul(f"{b}/scores", split(f"{b}/q", y, [0, 2, 1, 3]), split(f"{b}/k", y, [0, 2, 3, 1]))
        scores = net.Div(f"{b}/Div", scores, (width / heads) ** 0.5)
        weights = net.Softmax(f"{b}/Softmax", net.Add(f"{b}/masked", scores, mask) if masked else scores, axis=-1)
        y = net.MatMul(f"{b}/context", weights, split(f"{b}/v", y, [0, 2, 1, 3]))
        y = net.Reshape(f"{b}/joined", net.Transpose(f"{b}/by_token", y, perm=[0, 2, 1, 3]), [1, tokens, width])
        x = net.Add(f"{b}/residual1", x, linear(f"{b}/out", y, width, width))
        y = linear(f"{b}/up", norm(f"{b}/norm2", x), width, 2 * width)
        gate = net.Add(f"{b}/gelu/Add", net.Erf(f"{b}/gelu/Erf", net.Div(f"{b}/gelu/Div", y, 2**0.5)), 1.0)
        y = net.Mul(f"{b}/gelu/Mul_1", net.Mul(f"{b}/gelu/Mul", y, gate), 0.5)
        x = net.Add(f"{b}/residual2", x, linear(f"{b}/down", y, 2 * width, width))
    x = net.Gather("class_token", norm("norm", x), np.array(0), axis=1)
    return net.done(net.Gemm("logits", x, net.normal(40, width, scale=0.15), net.normal(40), transB=1))[0], feeds
