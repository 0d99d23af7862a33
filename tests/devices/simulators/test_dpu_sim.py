"""`dpu-sim` against the documented arithmetic, in fractions. A position p stands for a scale of 2^-p."""

import math
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

import workbench
from tests.devices.simulators.models import Net, shapes

QUARK = Path(__file__).parents[2] / "cases" / "healthy" / "quark_xint8"
HALF, TWO = Fraction(1, 2), Fraction(2)


class Dpu(Net):
    """Tensors are pairs of a name and exact values. Codes are int8, with or without a zero point, or uint8."""

    def __init__(self, seed=0):
        super().__init__(seed)
        self.kind, self.zero = [(np.int8, np.int8(0)), (np.uint8, np.uint8(128)), (np.int8, None)][seed % 3]

    def fixed(self, name, shape, position, dtype=None, spread=255):
        zero = self.zero if dtype is None else None if self.zero is None else dtype(0)
        tensor = self.tensor(name, self.codes(dtype or self.kind, shape, spread), 2.0**-position, zero)
        return self.real(tensor), tensor.centred.astype(object) * TWO**-position

    def finish(self, name, position):
        if self.zero is None:
            return self.done(self.QuantizeLinear("y", name, 2.0**-position, output_dtype=3))
        return self.done(self.QuantizeLinear("y", name, 2.0**-position, self.zero))

    def check(self, name, exact, position):
        model, feed = self.finish(name, position)
        steps = np.vectorize(math.floor)(exact * TWO**position + HALF).clip(-128, 127)
        log = workbench.record(model, "dpu-sim", feed)
        np.testing.assert_array_equal(log["y"], (steps + int(self.zero or 0)).astype(self.kind), strict=True)
        assert set(workbench.assert_matches(model, log).layers.placement) == {"device"}


@pytest.mark.parametrize("seed", range(24))
@pytest.mark.parametrize("kind", ["conv", "gemm", "matmul"])
def test_any_product_rounds_once_with_ties_up(kind, seed):
    net = Dpu(seed)
    op, x_shape, w_shape, axis, attributes, multiply = shapes(net, kind)
    spread, shift = net.pick((6, 1), (12, 2), (255, 8))
    x, a = net.fixed("x", x_shape, 3, spread=spread)
    w, b = net.fixed(net.pick("w", None) if op == "MatMul" else None, w_shape, 5, np.int8, spread)
    exact = multiply((a * 8).astype(int), (b * 32).astype(int)).astype(object) * TWO**-8
    inputs = [x, w]
    if op != "MatMul" and (form := net.pick(None, (6, np.int8, 30), (11, np.int8, 255), (8, np.int32, 600))):
        bias, values = net.fixed(None, w_shape[axis], *form)
        inputs, exact = [x, w, bias], exact + values.reshape((-1, 1, 1)[: exact.ndim - 1])
    y = getattr(net, op)("product", *inputs, **attributes)
    if (activation := net.pick(None, "Relu", "Clip", "LeakyRelu")) == "Relu":
        y, exact = net.Relu("relu", y), np.maximum(exact, 0)
    elif activation == "Clip":
        y, exact = net.Clip("clip", y, 0.0, 6.0), exact.clip(0, 6)
    elif activation:
        y, exact = net.LeakyRelu("leaky", y, alpha=26 / 256), np.maximum(exact, exact * Fraction(26, 256))
    net.check(y, exact, 8 - shift)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(
    ("op", "function", "position"),
    [("Add", np.add, 3), ("Sub", np.subtract, 2), ("Mul", np.multiply, 3), ("Concat", lambda *x: np.vstack(x), 2)],
)
def test_two_tensors_combine_exactly(op, function, position, seed):
    net = Dpu(seed)
    (a, left), (b, right) = net.fixed("a", (30, 30), 4), net.fixed(net.pick("b", None), (30, 30), net.pick(3, 4, 7))
    net.check(
        getattr(net, op)("both", a, b, **({"axis": 0} if op == "Concat" else {})), function(left, right), position
    )


@pytest.mark.parametrize("seed", range(3))
def test_leaky_relu_rounds_ties_up(seed):
    net = Dpu(seed)
    x, exact = net.fixed("x", 2000, 4)
    net.check(net.LeakyRelu("leaky", x, alpha=0.125), np.maximum(exact, exact / 8), 4)


@pytest.mark.parametrize("position", range(8))
def test_hard_sigmoid_is_relu6_times_2731_over_16384(position):
    net = Dpu(position)
    x, exact = net.fixed("x", 2000, position)
    y = net.Mul("factor", net.HardSigmoid("sigmoid", x, alpha=1 / 6), 6 * 2731 / 16384)
    net.check(y, (exact + 3).clip(0, 6) * Fraction(2731, 16384), 7)


@pytest.mark.parametrize("op", ["AveragePool", "GlobalAveragePool"])
@pytest.mark.parametrize(("side", "factor"), {2: 1 / 4, 3: 7 / 64, 5: 10 / 256, 6: 7 / 256, 7: 21 / 1024}.items())
def test_an_average_is_the_sum_times_its_factor(op, side, factor):
    net = Dpu(side)
    x, exact = net.fixed("x", (1, 600, side, side), 4)
    y = getattr(net, op)("pool", x, **({"kernel_shape": [side] * 2} if op == "AveragePool" else {}))
    net.check(net.Mul("factor", y, side**2 * factor), exact.sum((2, 3), keepdims=True) * Fraction(factor), 5)


def test_an_average_that_leaves_out_its_padding_divides_by_less():
    net = Dpu()
    x, exact = net.fixed("x", (1, 200, 2, 2), 4)
    y = net.AveragePool("pool", x, kernel_shape=[3, 3], pads=[1] * 4)
    net.check(y, np.broadcast_to(exact.sum((2, 3), keepdims=True) / 4, exact.shape), 4)


@pytest.mark.parametrize("seed", range(3))
def test_the_input_quantizer_rounds_ties_up(seed):
    net = Dpu(seed)
    ties = np.arange(-300, 300, dtype=np.float32) / 32
    x = np.concatenate([ties, np.nextafter(ties[ties != 0], np.float32(-99))])
    net.check(net.input("x", x), np.array([Fraction(float(value)) for value in x]), 4)


def test_quarks_model_is_taken_as_it_is():
    result = workbench.assert_matches(QUARK / "model.onnx", "dpu-sim", QUARK / "inputs.npz")
    assert "dpu-sim (simulator)" in str(result) and set(result.layers.query("placement == 'cpu'").op) == {
        "Tanh",
        "Softmax",
    }
    assert result.layers.local_max_abs.max() <= 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"scale": 0.1}, "cannot hold the scale.*'gemm'.*0.1, not a power of two"),
        ({"scale": 0.0}, "not a power of two"),
        ({"scale": [0.5, 0.25], "zero": np.int8([0, 0])}, "not one constant"),
        ({"zero": np.int8(3)}, "zero point 3"),
        ({"scale": 2.0**-17}, "'gemm' need a shift of 17 for its output.*0 to 16"),
        ({"scale": 2.0}, "shift of -1 for its output"),
        ({"bias": -9}, "shift of 16 for its bias"),
        ({"bias": 21}, "shift of -14 for its bias"),
    ],
)
def test_what_a_dpu_cannot_hold_is_refused_with_a_way_out(change, message):
    net, setting = Dpu(), {"scale": 0.125, "zero": np.int8(0), "bias": 4} | change
    w = net.tensor(None, net.codes(np.int8, (2, 2)), setting["scale"], setting["zero"], 1)
    y = net.Gemm("gemm", net.fixed("x", (1, 2), 4)[0], net.real(w), net.fixed(None, 2, setting["bias"])[0])
    model, feed = net.finish(y, 4)
    with pytest.raises(workbench.WorkbenchError, match=f"{message}.*Pass the float model"):
        workbench.compare(model, "dpu-sim", feed)
