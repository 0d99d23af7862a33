"""Each form of the fused operators is spelled out rightly, so that a fault inside it is named."""

import numpy as np
import pytest

import workbench
from tests import build, fakes
from tests.diagnose.causes.inner_faults import INNER_FAULTS, MICROSOFT, fed, pair, tables


def with_past(net, scale):
    q, k, v = (fed(net, name, 2, 3, heads * 8) for name, heads in {"q": 4, "k": 2, "v": 2}.items())
    cache = [fed(net, name, 2, 2, 5, 8) for name in ("past_key", "past_value")]
    attributes = {"q_num_heads": 4, "kv_num_heads": 2, "is_causal": 1, "softcap": 3.0, "scale": scale}
    return net.Attention(["op", "keys", "values"], q, k, v, net.normal(3, 8), *cache, **attributes)[0]


def packed_in_a_shared_buffer(net, scale):
    cache = [fed(net, name, 2, 2, 12, 16) for name in ("past_key", "past_value")]
    operands = fed(net, "qkv", 2, 1, 8 * 16), "", "", *cache, np.int32([4, 8]), np.int32(12), *tables(net, 8)
    attributes = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1, "rotary_interleaved": 1, "scale": scale}
    return net.GroupQueryAttention(["op", "keys", "values"], *operands, **attributes, **MICROSOFT)[0]


def prompt_with_a_sink(net, scale):
    q, k, v = (fed(net, name, 1, 6, heads * 8) for name, heads in {"q": 4, "k": 1, "v": 1}.items())
    operands = q, k, v, "", "", np.int32([5]), np.int32(6), "", "", "", net.normal(1, 4, 6, 6), net.normal(4)
    attributes = {"num_heads": 4, "kv_num_heads": 1, "softcap": 4.0, "scale": scale}
    return net.GroupQueryAttention(["op", "keys", "values"], *operands, **attributes, **MICROSOFT)[0]


def multi_head_with_past(net, scale):
    cache = [fed(net, name, 2, 2, 4, 8) for name in ("past_key", "past_value")]
    operands = *(fed(net, name, 2, 3, 16) for name in "qkv"), "", "", net.normal(1, 2, 3, 7), *cache
    attributes = {"num_heads": 2, "unidirectional": 1, "scale": scale}
    return net.MultiHeadAttention(["op", "keys", "values"], *operands, **attributes, **MICROSOFT)[0]


def projecting_with_lengths(net, scale):
    operands = fed(net, "x", 2, 6, 16), net.normal(16, 48, scale=0.3), net.normal(48), np.int32([4, 6])
    return net.Attention("op", *operands, num_heads=2, scale=scale, **MICROSOFT)


def only_finding(model, feed, device):
    (finding,) = workbench.compare(model, workbench.record(model, device, feed)).findings
    return finding


@pytest.mark.parametrize(
    "form", [with_past, packed_in_a_shared_buffer, prompt_with_a_sink, multi_head_with_past, projecting_with_lengths]
)
def test_another_scale_of_the_scores_is_named_in_each_form(form):
    finding = only_finding(*pair(form, 0.17)(0))
    assert (finding.cause, "scaled by 0.17" in finding.evidence) == ("attention", True), finding


def test_a_softcap_that_comes_after_the_mask():
    net = build.Net(opset=23)
    q, k, v = (net.input(name, net.normal(1, 2, 5, 8)) for name in "qkv")
    mask = np.where(np.tri(5), 0, -np.inf).astype("f")
    model, feed = net.done(net.Attention("op", q, k, v, mask, softcap=2.0))
    weights = np.exp(2 * np.tanh((feed["q"] @ feed["k"].swapaxes(2, 3) / np.float32(8**0.5) + mask) / 2))
    (finding,) = workbench.compare(model, {"op": weights / weights.sum(3, keepdims=True) @ feed["v"]}, feed).findings
    assert (finding.cause, "softcap comes after the mask" in finding.evidence) == ("attention", True)


def test_a_product_that_takes_its_matrices_for_column_major():
    net = build.Net()
    x, weights = net.normal(1, 6, 20), net.normal(20, 9)
    model, feed = net.done(net.MatMul("op", net.input("x", x), weights))
    (finding,) = workbench.compare(model, {"op": (weights.T @ x.reshape(20, 6)).reshape(1, 6, 9)}, feed).findings
    assert (finding.cause, "column-major" in finding.evidence) == ("layout", True)


def test_without_a_cause_the_nodes_that_make_the_weights_are_named():
    model, feed, _ = INNER_FAULTS["weights clamped"][2](0)
    log = dict(workbench.record(model, fakes.plain, feed, layers=["op"]))
    result = workbench.compare(model, {"x": -feed["x_in"], "op": fakes.garbled(np.array(log["op"]))}, feed)
    assert "'weights' come from DequantizeLinear → Reshape" in result.findings[0].evidence
