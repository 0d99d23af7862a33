"""An operator that a device cannot compile is named, and the other layers are still checked."""

import subprocess
import sys

import pytest

import workbench
from tests import build, fakes
from tests.capture.test_refusals import chain
from tests.judge.verdicts import causes


def lacking(ops, device=fakes.plain, calls=None):
    def run(model, feed):
        (calls if calls is not None else []).append(model)
        if missing := {node.op_type for node in model.graph.node} & set(ops):
            raise NotImplementedError(f"no kernel for {min(missing)}")
        return device(model, feed)

    return run


def test_it_is_named_and_a_fault_elsewhere_is_still_pinned():
    model, feed = build.cnn()
    result = workbench.compare(model, lacking(["Sigmoid"], fakes.faulty({"conv3": fakes.scaled(2)})), [feed, feed])
    assert causes(result) == [(("sigmoid",), "fault", "unsupported"), (("conv3",), "fault", "scale")]
    assert "cannot run 'sigmoid'" in str(result) and "no kernel for Sigmoid" in result.findings[0].evidence
    layers = result.layers.set_index("name")
    assert layers.placement["sigmoid"] == "cpu" and (layers.status == "ok").sum() == len(layers) - 2


def test_each_operator_is_one_finding_however_many_layers_have_it():
    (model, feed), calls = chain(["Sin", "Neg", "Cos", "Tanh"] * 10), []
    result = workbench.compare(model, lacking(["Neg", "Tanh"], calls=calls), feed)
    assert [(len(found.layers), found.cause) for found in result.findings] == [(10, "unsupported")] * 2
    assert not result.ok and sum(len(called.graph.node) > 1 for called in calls) < 16


def test_the_remedy_keeps_it_on_the_cpu_and_the_export_has_that_layer_alone(tmp_path):
    model, feed = build.cnn()
    result = workbench.compare(model, lacking(["MaxPool"]), feed)
    remedy = result.remedy()
    assert remedy.layers == ("pool",) and remedy.comparison.ok
    folder = result.findings[0].export(tmp_path)
    assert "1 node(s)" in (folder / "README.txt").read_text()
    assert subprocess.run([sys.executable, "-m", "py_compile", folder / "reproduce.py"]).returncode == 0


@pytest.mark.parametrize("options", [{}, {"max_probes": 0}])
def test_a_device_that_runs_nothing_is_an_error_after_a_few_tries(options):
    (model, feed), calls = build.cnn(), []
    with pytest.raises(workbench.WorkbenchError, match=r"no kernel.*as shipped"):
        workbench.compare(model, lacking({node.op_type for node in model.graph.node}, calls=calls), feed, **options)
    assert len(calls) <= 6


def test_a_real_runtime_names_the_operator_that_it_lacks():
    pytest.importorskip("openvino")
    net = build.Net()
    x = net.Tanh("tanh", net.dense("first", net.input("x", net.normal(5, 3, 3)), 3, 3))
    model, feed = net.done(net.Sin("sin", net.Det("det", x)))
    result = workbench.compare(model, "openvino", feed)
    assert causes(result) == [(("det",), "fault", "unsupported")]
    assert list(result.layers.status) == ["ok", "ok", "fault", "ok"]
