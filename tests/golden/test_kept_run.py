"""A golden run is passed on once, and only for its own inputs."""

import numpy as np

import workbench
from tests import build
from workbench._golden.interpreter import Interpreter
from workbench._golden.kept_run import keep_run, take_run
from workbench._model.load import load_graph


def test_a_run_is_given_once_and_only_for_the_same_inputs():
    model, feed = build.cnn()
    graph, golden = load_graph(model), {**feed, "conv1": np.ones(1)}
    for asked, names, is_given in (feed, ["conv1"], True), ({"x": -feed["x"]}, [], False), (feed, ["conv2"], False):
        keep_run(graph, golden)
        assert (take_run(graph, asked, names) is not None) == is_given
        assert take_run(graph, feed, ["conv1"]) is None


def test_a_dump_is_matched_and_judged_with_one_golden_run(tmp_path, monkeypatch):
    model, feed = build.cnn()
    np.savez(tmp_path / "layers.npz", **workbench.record(model, "cpu", feed))
    lengths, run = [], Interpreter.run
    monkeypatch.setattr(
        Interpreter, "run", lambda cpu, nodes, *a, **k: lengths.append(len(nodes)) or run(cpu, nodes, *a, **k)
    )
    assert workbench.compare(model, tmp_path, feed).ok
    assert lengths.count(len(model.graph.node)) == 1
