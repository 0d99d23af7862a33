import numpy as np
import pytest

import workbench
from tests.fakes import plain
from tests.model.models import FORMS, accused, chain, parse


@pytest.mark.parametrize("call", [workbench.compare, workbench.record])
@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda model, feed: 1 / 0, "ZeroDivisionError.*as shipped"),
        (lambda model: {}, "TypeError"),
        (lambda model, feed: None, "returned NoneType. Return a dict"),
        (lambda model, feed: list(plain(model, feed).values()), "returned list"),
        (lambda model, feed: {"out": 1}, "'out'.*by name: 'y'"),
        (lambda model, feed: {"y": [[[1], [1, 2]]]}, "'y' is not an array"),
        (lambda model, feed: {"y": object()}, "'y' is not an array"),
        (lambda model, feed: {"y": iter([])}, "'y' is not an array"),
        (lambda model, feed: plain(model, feed) | {"y": np.zeros(2, "M8[s]")}, "'y' is not an array"),
    ],
)
def test_a_function_that_misbehaves_is_told_how(call, function, message):
    with pytest.raises(workbench.WorkbenchError, match=message):
        call(chain(), function)


def test_a_function_may_return_only_some_taps():
    result = workbench.compare(chain(), lambda model, feed: {"y": plain(model, feed)["y"]})
    assert result.ok and "merged" in str(result)
    assert set(result.layers.placement) == {"unknown"}


def test_a_tap_that_a_function_leaves_out_is_unchecked():
    model = parse("g (float[4] x) => (float[4] y) { y = Tanh(x)  z = Neg(x) }")
    result = workbench.compare(model, lambda model, feed: {"y": plain(model, feed)["y"]})
    assert list(result.layers.status) == ["ok", "unchecked"]


def test_a_function_may_reuse_its_buffers():
    buffers = {}

    def run(model, feed):
        for name, value in plain(model, feed).items():
            buffers.setdefault(name, value)[:] = value
        return buffers

    samples = [np.full((1, 32), value, np.float32) for value in (0, 1)]
    assert not workbench.record(chain(), run, samples)["y"].any()


def test_a_wrong_shape_is_a_fault_and_not_an_error():
    result = workbench.compare(chain(), lambda model, feed: (out := plain(model, feed)) | {"y": out["y"][:, :5]})
    assert accused(result) == [("mix",)] and result.findings[0].cause == "shape"


@pytest.mark.parametrize("form", ["sequences", "zipmap", "strings"])
def test_a_wrong_output_of_any_kind_is_a_fault(form):
    def run(model, feed):
        outputs = plain(model, feed)
        return outputs | {"y": outputs["y"][::-1]}

    inputs = {"x": ["a", "b", "c"]} if form == "strings" else None
    assert not workbench.compare(FORMS[form], run, inputs).ok
