"""Quantization parameters compute what ONNX Runtime's quantizers do."""

import numpy as np
import pytest

import workbench
from tests.build import Net
from tests.fakes import faulty, plain
from tests.judge.verdicts import causes
from workbench._golden.interpreter import Interpreter
from workbench._model.load import load_graph
from workbench._model.quant_params import QuantParams

FORMS = {
    "by tensor": ((), {}),
    "by channel": ((10,), {"axis": 1}),
    "in blocks": ((6, 3), {"axis": 1, "block_size": 4}),
    "in blocks of rows": ((2, 10), {"axis": -2, "block_size": 3}),
}


def round_trip(form):
    net, (shape, attributes) = Net(), FORMS[form]
    scale, zero = net.rng.uniform(0.01, 0.03, shape).astype("f"), net.rng.integers(-9, 9, shape).astype("i1")
    codes = net.QuantizeLinear("codes", net.input("x", net.normal(6, 10)), scale, zero, **attributes)
    return net.done(
        codes, net.DequantizeLinear("real", codes, scale, zero, **attributes), net.Flatten("row", codes, axis=0)
    )


@pytest.mark.parametrize("form", FORMS)
def test_parameters_give_what_the_nodes_give(form):
    model, feed = round_trip(form)
    params, right = Interpreter(load_graph(model)).quant_params.written("codes"), plain(model, feed)
    np.testing.assert_array_equal(params.quantize(feed["x"]), right["codes"], strict=True)
    np.testing.assert_array_equal(params.rounded(feed["x"]), right["real"], strict=True)
    assert params.attributes == FORMS[form][1]


def test_blocks_are_not_followed_through_a_reshape():
    assert Interpreter(load_graph(round_trip("in blocks")[0])).quant_params.written("row") is None


def test_limits_narrow_the_range_of_the_type():
    params = QuantParams(np.array(0.5, "f"), np.array(8, "u1"), limits=(0, 15))
    assert params.quantize(np.float32([-9, 1, 9])).tolist() == [0, 10, 15]
    assert params.real_range.tolist() == [-4, 3.5]


def test_a_quantizer_in_blocks_passes_and_its_wrong_rounding_is_named():
    model, feed = round_trip("in blocks")
    assert not workbench.compare(model, plain, feed).findings
    params = Interpreter(load_graph(model)).quant_params.written("codes")
    device = faulty({"codes": lambda _: params.quantize(feed["x"], rounding=np.floor)})
    assert causes(workbench.compare(model, device, feed)) == [(("codes",), "fault", "rounding")]
