"""A device stays open over many models."""

from importlib.util import find_spec

import pytest

import workbench
from tests import build
from workbench._capture.arguments import make_case
from workbench._devices.process.child import Child
from workbench._devices.session import Session
from workbench._pipeline.compare import _run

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
    return _run(make_case(model, session.device, feed, {}), session)


@pytest.mark.parametrize("name", ["CPUExecutionProvider", pytest.param("openvino", marks=OPENVINO)])
def test_a_hundred_models_run_through_one_child_process(name, children):
    with Session(workbench.device(name)) as session:
        results = [compared(session, seed) for seed in range(100)]
    assert not any(result.findings for result in results) and len(children) == 1
