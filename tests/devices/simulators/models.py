"""Quantized models built by hand, and the exact sums of their products."""

from dataclasses import dataclass

import numpy as np

from tests import build


@dataclass
class Tensor:
    """Codes with their grid. `name` is None for a constant, and `zero` is None where the model leaves it out."""

    name: str | None
    codes: np.ndarray
    scale: np.ndarray
    zero: np.ndarray | None
    axis: int = 0

    def along(self, value):
        shape = [-1 if axis == self.axis else 1 for axis in range(self.codes.ndim)]
        return np.reshape(value, shape) if np.ndim(value) else value

    @property
    def centred(self):
        return self.codes.astype(np.int64) - self.along(0 if self.zero is None else self.zero)

    @property
    def operands(self):
        return [self.name or self.codes, self.scale, *([] if self.zero is None else [self.zero])]


class Net(build.Net):
    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def codes(self, dtype, shape, spread=255):
        middle = 128 if dtype is np.uint8 else 0
        values = middle + self.rng.integers(-spread // 2, spread // 2 + 1, shape)
        return np.asarray(values).astype(dtype)

    def tensor(self, name, codes, scale, zero, axis=0):
        return Tensor(name and self.input(name, codes), codes, np.float32(scale), zero, axis)

    def real(self, tensor):
        return self.DequantizeLinear(f"real{len(self.nodes)}", *tensor.operands, axis=tensor.axis)

    def requantized(self, x, scale=0.05, zero=np.uint8(128)):  # noqa: B008
        name = f"{x}/q"
        return self.DequantizeLinear(f"{x}/dq", self.QuantizeLinear(name, x, scale, zero), scale, zero)


def geometry(net):
    """A convolution's input and weight shapes, and its attributes."""
    rank, (group, inputs, outputs) = net.pick(1, 2, 2), net.pick((1, 5, 7), (2, 3, 6), (4, 1, 4), (3, 1, 6))
    kernel, strides, dilations = (net.rng.integers(1, top, rank).tolist() for top in (4, 4, 3))
    attributes = {"group": group, "strides": strides, "dilations": dilations}
    if mode := net.pick(None, None, "VALID", "SAME_UPPER", "SAME_LOWER"):
        attributes |= {"auto_pad": mode, "dilations": [1] * rank}
    else:
        attributes["pads"] = net.rng.integers(3, size=2 * rank).tolist()
    return (net.pick(1, 3), group * inputs, *net.rng.integers(5, 12, rank)), (outputs, inputs, *kernel), attributes


def convolve(x, w, group, strides, dilations, pads=None, auto_pad=None):
    rank = x.ndim - 2
    spans = [(k - 1) * d + 1 for k, d in zip(w.shape[2:], dilations, strict=True)]
    widths = list(zip(pads[:rank], pads[rank:], strict=True)) if pads else [(0, 0)] * rank
    if auto_pad in ("SAME_UPPER", "SAME_LOWER"):
        totals = [max(k - (n % s or s), 0) for n, k, s in zip(x.shape[2:], spans, strides, strict=True)]
        widths = [(t // 2, t - t // 2)[:: 1 if auto_pad == "SAME_UPPER" else -1] for t in totals]
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0)] * 2 + widths), spans, range(2, x.ndim))
    windows = windows[:, :, *(slice(None, None, step) for step in (*strides, *dilations))]
    sums = "nchwij,ocij->nohw" if rank == 2 else "nchi,oci->noh"
    pairs = zip(np.split(windows, group, 1), np.split(w, group), strict=True)
    return np.concatenate([np.einsum(sums, *pair) for pair in pairs], 1)


def shapes(net, kind):
    """The operator, the shapes of x and w, the axis of w's channels, the attributes, and a function for the sums."""
    if kind == "conv":
        x, w, attributes = geometry(net)
        return "Conv", x, w, 0, attributes, lambda x, w: convolve(x, w, **attributes)
    if kind == "gemm":
        if net.pick(0, 1):
            return "Gemm", (6, 33), (9, 33), 0, {"transB": 1}, lambda x, w: x @ w.T
        return "Gemm", (net.pick(1, 9), 33), (33, 9), 1, {}, np.matmul
    x, w = net.pick(((5, 20), (20, 7)), ((2, 3, 5, 20), (20, 7)), ((2, 1, 5, 20), (3, 20, 7)))
    return "MatMul", x, w, len(w) - 1, {}, np.matmul


def residual(seed=0, blocks=3, width=8, size=8):
    net = build.Net(seed)
    x = net.Relu("relu", net.conv("stem", net.input("x", net.normal(1, 3, size, size)), 3, width))
    for block in range(blocks):
        y = net.Relu(f"inner{block}", net.conv(f"first{block}", x, width, width))
        x = net.Relu(f"outer{block}", net.Add(f"add{block}", net.conv(f"second{block}", y, width, width), x))
    x = net.Flatten("flatten", net.GlobalAveragePool("average", x))
    return net.done(net.Gemm("gemm", x, net.normal(10, width, scale=width**-0.5), net.normal(10), transB=1))
