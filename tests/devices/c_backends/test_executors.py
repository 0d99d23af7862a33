"""The fully connected executors `rvv` and `shl`, under QEMU."""

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

import workbench
from tests.build import Net, cnn, encoder
from tests.devices.c_backends.tools import on_device, riscv, shl
from tests.model.models import chain, normal

TARGETS = [
    *(pytest.param("rvv", {"vlen": vlen}, marks=riscv, id=f"rvv-{vlen}") for vlen in (128, 256, 512, 1024)),
    *(pytest.param("shl", {"cpu": cpu}, marks=shl, id=f"shl-{cpu}") for cpu in ("c908v", "c906fdv", "c910v")),
]
every_target = pytest.mark.parametrize(("device", "options"), TARGETS)
both = pytest.mark.parametrize("device", [pytest.param("rvv", marks=riscv), pytest.param("shl", marks=shl)])


@every_target
@pytest.mark.parametrize(("build", "taken"), [(cnn, ["gemm"]), (encoder, ["q", "k", "v", "up", "down"])])
def test_a_classifier_and_a_transformers_products_pass_on_the_device(device, options, build, taken):
    model, feed = build()
    result = workbench.compare(model, device, feed, **options)
    assert set(result.layers.status) == {"ok"} and on_device(result) == taken
    assert "(simulator)" in str(result)


@st.composite
def products(draw):
    """An operator, the shapes of its inputs, and its attributes."""
    m, k, n = (
        draw(st.integers(0, most).map(lambda half: 2 * half + 1) | st.integers(1, most)) for most in (14, 40, 80)
    )
    if draw(st.booleans()):
        rows = draw(st.sampled_from([(m,), (), (3, m), (2, 1, m)]))
        return "MatMul", [(*rows, k), draw(st.sampled_from([(k, n), (k, n), (1, k, n), (k,)]))], {}
    turned = draw(st.booleans())
    bias = draw(st.sampled_from([[(n,)], [], [(1, n)], [(m, n)], [(m, 1)], [()]]))
    factors = draw(st.sampled_from([{}, {}, {"alpha": 2.0}, {"alpha": -1.0, "beta": 0.5}]))
    return "Gemm", [(m, k), (n, k) if turned else (k, n), *bias], {"transB": int(turned), **factors}


@every_target
@settings(max_examples=4, derandomize=True, deadline=None, phases=[Phase.generate], suppress_health_check=HealthCheck)
@given(st.lists(products(), min_size=30, max_size=30))
def test_products_of_any_shape_are_exact_on_small_integers(device, options, cases):
    net, expected = Net(), {}
    for index, (op, shapes, attributes) in enumerate(cases):
        x, w, *bias = (net.rng.integers(-9, 10, shape).astype(np.float32) for shape in shapes)
        name = getattr(net, op)(f"y{index}", net.input(f"x{index}", x), w, *bias, **attributes)
        product = x @ (w.T if attributes.get("transB") else w)
        expected[name] = attributes.get("alpha", 1) * product + attributes.get("beta", 1) * sum(bias)
    model, feed = net.done(*expected)
    log = workbench.record(model, device, feed, **options)
    assert set(log.origin.placement.values()) == {"device"}
    for (name, value), case in zip(expected.items(), cases, strict=True):
        np.testing.assert_array_equal(log[name], np.float32(value), str(case), strict=True)


@both
def test_later_runs_pack_nothing_whatever_their_batch(device, capsys):
    samples = [normal(rows, 32, seed=rows) for rows in (1, 1, 9, 2)]
    assert workbench.compare(chain(), device, samples, options={"trace": 1}).ok
    assert capsys.readouterr().err == "packing the weights of dense\n"


@both
def test_weights_that_nodes_share_are_packed_once_for_each_layout(device, capsys):
    net = Net()
    x = net.Gemm("turned", net.dense("first", net.input("x", net.normal(3, 19)), 19, 19), "w0", transB=1)
    model, feed = net.done(net.MatMul("again", x, "w0"))
    result = workbench.compare(model, device, feed, options={"trace": 1})
    assert result.ok and on_device(result) == ["first", "turned", "again"]
    assert [line.split()[-1] for line in capsys.readouterr().err.splitlines()] == ["first", "turned"]


@both
def test_what_an_executor_cannot_do_runs_on_the_cpu(device):
    net = Net()
    x = net.dense("plain", net.input("x", net.normal(5, 5)), 5, 5)
    x = net.MatMul(
        "stack", net.MatMul("computed", net.Gemm("turned", x, net.normal(5, 5), transA=1), x), net.normal(2, 5, 3)
    )
    model, feed = net.done(net.MatMul("double", net.Cast("wide", x, to=11), np.ones((3, 2))))
    result = workbench.compare(model, device, feed)
    assert result.ok and on_device(result) == {"rvv": ["plain", "turned"], "shl": ["plain"]}[device]


@both
def test_an_unknown_option_is_named(device):
    with pytest.raises(workbench.WorkbenchError, match="no option 'threads'"):
        workbench.compare(chain(), device, options={"threads": 2})
