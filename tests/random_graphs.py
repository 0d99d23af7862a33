"""Seeded random models, and subtle faults to plant in them. The labels are model-labelled."""

import numpy as np

from tests import build

INPUTS = ("random", "flat", "pixels")


def random_model(seed):
    """Return a model and its feed. The seed picks a CNN, a quantized CNN, a transformer or an RNN, and the inputs."""
    net = build.Net(seed, opset=20)
    family, kind = net.rng.choice(["image", "image", "quantized", "attention", "recurrent"]), net.rng.choice(INPUTS)
    if family in ("attention", "recurrent"):
        return _Sequence(net, kind).done(family)
    built = _Image(net, kind).done(quantizable=family == "quantized")
    return build.quantized(built, weights="QUInt8") if family == "quantized" else built


def _values(net, kind, *shape):
    if kind == "flat":
        return np.full(shape, net.rng.choice([0.5, 1, 128]), np.float32)
    return net.normal(*shape) if kind == "random" else net.rng.integers(256, size=shape).astype(np.float32)


class _Builder:
    def __init__(self, net):
        self.net = net

    def pick(self, *options):
        return options[self.net.rng.integers(len(options))]

    def add(self, op, *inputs, **attributes):
        return getattr(self.net, op)(f"{op}{len(self.net.nodes)}", *inputs, **attributes)

    def weights(self, *shape, terms):
        return self.net.normal(*shape, scale=terms**-0.5)

    def affine(self, size):
        return 1 + self.net.normal(size, scale=0.2), self.net.normal(size, scale=0.2)

    def activation(self, x):
        op = self.pick("Relu", "Relu", "LeakyRelu", "Sigmoid", "Tanh", "HardSwish", "Gelu", "Elu", "SiLU")
        return self.add("Mul", x, self.add("Sigmoid", x)) if op == "SiLU" else self.add(op, x)


class _Image(_Builder):
    def __init__(self, net, kind):
        super().__init__(net)
        self.channels, self.size = 3, self.pick(13, 16, 22, 32)
        self.x = net.input("x", _values(net, kind, self.pick(1, 2), 3, self.size, self.size))

    def done(self, quantizable):
        blocks = [self.conv, self.conv, self.depthwise, self.residual, self.pool, self.resize]
        blocks += [] if quantizable else [self.norm, self.norm, self.gate, self.upsample]
        x = self.conv(self.x)
        for _ in range(self.pick(2, 3, 4, 6)):
            x = self.pick(*blocks)(x)
        if self.pick(True, False):
            return self.net.done(x)
        x = self.add("Flatten", self.add("GlobalAveragePool", x))
        x = self.add("Gemm", x, self.weights(10, self.channels, terms=self.channels), self.net.normal(10), transB=1)
        return self.net.done(self.add("Softmax", x))

    def plain_conv(self, x, filters, kernel, group=1):
        depth, self.channels = self.channels // group, filters
        weights = self.weights(filters, depth, kernel, kernel, terms=depth * kernel**2)
        return self.add("Conv", x, weights, self.net.normal(filters, scale=0.1), pads=[kernel // 2] * 4, group=group)

    def conv(self, x):
        return self.activation(self.plain_conv(x, self.pick(6, 8, 19, 32, 64), self.pick(1, 3, 3, 5)))

    def depthwise(self, x):
        return self.plain_conv(x, self.channels, 3, self.channels)

    def residual(self, x):
        return self.add("Add", x, self.plain_conv(self.activation(x), self.channels, 3))

    def pool(self, x):
        if self.size < 8:
            return x
        self.size = (self.size + 1) // 2
        return self.add(self.pick("MaxPool", "AveragePool"), x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)

    def resize(self, x):
        if self.size > 24:
            return x
        self.size *= 2
        return self.add("Resize", x, "", np.float32([1, 1, 2, 2]), mode=self.pick("nearest", "linear"))

    def upsample(self, x):
        if self.size > 24:
            return x
        weights = self.weights(self.channels, 8, 2, 2, terms=self.channels)
        self.size, self.channels = 2 * self.size, 8
        return self.add("ConvTranspose", x, weights, strides=[2, 2])

    def norm(self, x):
        if self.pick(True, False):
            return self.add("InstanceNormalization", x, *self.affine(self.channels))
        variance, mean = self.affine(self.channels)
        return self.add("BatchNormalization", x, *self.affine(self.channels), mean, variance**2)

    def gate(self, x):
        pooled = self.add(self.pick("ReduceMean", "ReduceMax"), x, [2, 3])
        return self.add("Mul", x, self.add("HardSigmoid", self.plain_conv(pooled, self.channels, 1)))


class _Sequence(_Builder):
    def __init__(self, net, kind):
        super().__init__(net)
        self.batch, self.tokens, self.width = self.pick(1, 2), self.pick(7, 16, 33), self.pick(16, 36, 64)
        self.x = net.input("x", _values(net, kind, self.batch, self.tokens, 12))

    def done(self, family):
        x = self.norm(self.add("MatMul", self.x, self.weights(12, self.width, terms=12)))
        for _ in range(self.pick(1, 2)):
            x = self.norm(self.add("Add", x, getattr(self, family)(x)))
            x = self.add("Add", x, self.dense(self.activation(self.dense(x))))
        return self.net.done(self.add(self.pick("ReduceMean", "ReduceSum", "ReduceL2"), x, [1]))

    def dense(self, x):
        product = self.add("MatMul", x, self.weights(self.width, self.width, terms=self.width))
        return self.add("Add", product, self.net.normal(self.width, scale=0.1))

    def norm(self, x):
        if self.pick(True, False):
            return self.add("LayerNormalization", x, *self.affine(self.width))
        power = self.add("Add", self.add("ReduceMean", self.add("Pow", x, 2.0), [-1]), 1e-5)
        return self.add("Div", x, self.add("Sqrt", power))

    def attention(self, x):
        def heads(order):
            split = self.add("Reshape", self.dense(x), [self.batch, self.tokens, 2, -1])
            return self.add("Transpose", split, perm=order)

        scores = self.add("Div", self.add("MatMul", heads([0, 2, 1, 3]), heads([0, 2, 3, 1])), (self.width / 2) ** 0.5)
        if mask := self.pick(0, -1e4, -build.FLT_MAX):
            scores = self.add("Add", scores, np.triu(np.full((self.tokens, self.tokens), mask, np.float32), 1))
        context = self.add("MatMul", self.add("Softmax", scores), heads([0, 2, 1, 3]))
        return self.add("Reshape", self.add("Transpose", context, perm=[0, 2, 1, 3]), [self.batch, self.tokens, -1])

    def recurrent(self, x):
        op, gates = self.pick(("LSTM", 4), ("GRU", 3), ("RNN", 1))
        weights = [self.weights(1, gates * self.width, self.width, terms=self.width) for _ in range(2)]
        states = self.add(op, self.add("Transpose", x, perm=[1, 0, 2]), *weights, hidden_size=self.width)
        return self.add("Transpose", self.add("Squeeze", states, [1]), perm=[1, 0, 2])


def border_row(x):
    """The last row is a copy of the one before it."""
    if x.shape[-2] > 1:
        x[..., -1, :] = x[..., -2, :]
    return x


def last_channel(x):
    """The last of several channels is never written."""
    np.moveaxis(x, 1 if x.ndim == 4 else -1, 0)[1:][-1:] = 0
    return x


def vector_tail(x):
    """The last three values are never written."""
    x.flat[-3:] = 0
    return x


def swapped_items(x):
    """The items of the batch change places."""
    return x[::-1].copy()


SUBTLE_FAULTS = (border_row, last_channel, vector_tail, swapped_items)


def is_visible(right, wrong, rounding):
    """Whether some value moved by 3 steps or, if it is a float, by 32 roundings at the tensor's RMS."""
    data = right > -9e3
    moved = np.abs(wrong[data].astype(float) - right[data]).max(initial=0)
    return moved >= 3 if right.dtype.kind != "f" else moved > 32 * rounding * np.sqrt(np.mean(right[data] ** 2.0))
