"""A device stays open over many models."""

from importlib.util import find_spec

import numpy as np
import pytest

import workbench
from tests import build
from tests.devices.test_plugins import install  # noqa: F401
from workbench._capture.arguments import make_case
from workbench._devices.process.child import Child
from workbench._devices.session import Session
from workbench._pipeline.compare import run_in_session

OPENVINO = pytest.mark.skipif(not find_spec("openvino"), reason="openvino is not installed")


@pytest.fixture
def children(monkeypatch):
    started, start = [], Child.__init__
    monkeypatch.setattr(Child, "__init__", lambda *arguments: started.append(start(*arguments)))
    return started


def one_node(seed):
    """All have the same names, and weights that are large enough to be sent apart from the model."""
    net = build.Net(seed)
    return net.done(net.dense("y", net.input("x", net.normal(2, 40 + seed % 2)), 40 + seed % 2, 40))


def compared(session, seed):
    model, feed = one_node(seed)
    return run_in_session(make_case(model, session.device, feed, {}), session)


@pytest.mark.parametrize("name", ["CPUExecutionProvider", pytest.param("openvino", marks=OPENVINO)])
def test_a_hundred_models_run_through_one_child_process(name, children):
    with Session(workbench.device(name)) as session:
        results = [compared(session, seed) for seed in range(100)]
    assert not any(result.findings for result in results) and len(children) == 1


def test_a_fault_is_confirmed_in_a_new_process(install, children):  # noqa: F811
    install(run="outputs['y'] *= np.float32(1 + (feed['x'].shape[1] == 41))")
    with Session(workbench.device("mine")) as session:
        assert [compared(session, seed).ok for seed in (0, 2, 1, 4)] == [True, True, False, True]
    assert len(children) == 3


def test_a_fault_that_an_earlier_model_caused_is_not_held_against_this_one(install):  # noqa: F811
    install(init="self.sizes = set()", run="self.sizes.add(feed['x'].size); outputs['y'] *= len(self.sizes)")
    with Session(workbench.device("mine")) as session:
        first, second = compared(session, 0), compared(session, 1)
    assert first.ok and second.ok and "not in a new one" in str(second)
    assert np.isfinite(second["y"].device).all()
