"""Devices that run a model as shipped, and refuse some of its taps."""

from contextlib import contextmanager

import numpy as np
import onnx
import pytest

import workbench
from tests import build, fakes
from tests.devices.runtimes.test_runtimes import qnn
from tests.judge.verdicts import causes
from workbench._capture.tap_fallback import TAP_TRIALS
from workbench._core.errors import DeviceLost
from workbench._devices.function import FunctionDevice


def refusing(refused, device=fakes.plain, calls=None):
    def run(model, feed):
        (calls if calls is not None else []).append(model)
        if any(output.name in refused for output in model.graph.output):
            raise RuntimeError("cannot compile")
        return device(model, feed)

    return run


def interpolation():
    net = build.Net(opset=17)
    x = net.conv("conv", net.input("x", net.normal(1, 3, 8, 8)), 3, 4)
    sizes = net.Concat("sizes", net.Slice("front", net.Shape("shape", x), [0], [2]), [16, 16], axis=0)
    return net.done(net.Resize("resize", x, "", "", sizes, mode="linear"))


def chain(ops):
    net = build.Net()
    x = net.input("x", net.normal(16))
    for index, op in enumerate(ops):
        x = getattr(net, op)(f"n{index}", x)
    return net.done(x)


def test_only_the_refused_tap_is_left_out_and_a_fault_is_still_pinned():
    model, feed = build.cnn()
    device = refusing({"sigmoid"}, fakes.faulty({"conv3": fakes.scaled(2)}))
    result = workbench.compare(model, device, [feed, feed])
    assert causes(result) == [(("conv3",), "fault", "scale")]
    assert "so 'sigmoid' went untapped" in str(result)


def test_record_leaves_out_a_refused_tap_and_its_log_says_so():
    model, feed = build.cnn()
    log = workbench.record(model, refusing({"sigmoid"}), feed)
    assert set(workbench.record(model, fakes.plain, feed)) - set(log) == {"sigmoid"}
    assert "so 'sigmoid' went untapped" in str(workbench.compare(model, log))


def test_tensors_that_compute_shapes_are_given_up_together():
    model, feed = interpolation()
    assert list(workbench.record(model, refusing({"sizes"}), feed)) == ["conv", "resize"]


def test_an_operator_that_is_refused_in_every_block_costs_no_other_tap():
    model, feed = chain(["Sin", "Neg", "Cos"] * 40)
    refused = {node.name for node in model.graph.node if node.op_type == "Neg"}
    assert set(workbench.record(model, refusing(refused), feed)) == {node.name for node in model.graph.node} - refused


def test_a_device_that_takes_no_tap_gets_a_verdict_in_a_bounded_number_of_compiles():
    (model, feed), calls = chain(["Sin"] * 100), []
    result = workbench.compare(model, refusing({f"n{index}" for index in range(99)}, calls=calls), feed)
    assert result.ok and "96 more went untapped" in str(result)
    assert len(calls) <= TAP_TRIALS + 4


def test_a_model_that_is_refused_as_shipped_is_not_blamed_on_taps():
    model, feed = build.cnn()
    with pytest.raises(workbench.WorkbenchError, match=r"cannot compile.*as shipped"):
        workbench.compare(model, refusing({node.name for node in model.graph.node}), feed)


def test_a_reference_that_refuses_taps_names_them_as_the_cause():
    model, feed = build.cnn()
    with pytest.raises(workbench.WorkbenchError, match=r"runs the model without taps.*layers="):
        workbench.compare(model, "cpu", feed, reference=refusing({"sigmoid"}))


def test_a_finding_without_taps_is_narrowed_for_export_with_those_that_the_device_takes(tmp_path):
    model, feed = build.cnn()
    device = refusing({"sigmoid"}, fakes.with_kernels({"GlobalAveragePool": lambda x: x.sum((2, 3), keepdims=True)}))
    workbench.compare(model, device, feed, layers=[]).findings[0].export(tmp_path / "bug")
    assert [node.name for node in onnx.load(tmp_path / "bug/model.onnx").graph.node] == ["average"]


def test_taps_that_crash_the_device_point_to_layers_and_do_not_stop_an_export(tmp_path):
    class Crashing(FunctionDevice):
        @contextmanager
        def open(self):
            with super().open() as compile:
                yield lambda program: compile(program) if len(program.skeleton.graph.output) == 1 else crash()

    def crash():
        raise DeviceLost("It crashed.")

    model, feed = chain(["Sin", "Neg", "Tanh"])
    device = Crashing("crashing", fakes.with_kernels({"Neg": np.abs}))
    with pytest.raises(workbench.WorkbenchError, match=r"It crashed.*layers=\[\]"):
        workbench.compare(model, device, feed)
    workbench.compare(model, device, feed, layers=[]).findings[0].export(tmp_path / "bug")
    assert len(onnx.load(tmp_path / "bug/model.onnx").graph.node) == 3


@qnn
def test_qnn_gets_a_verdict_on_a_resize_whose_sizes_are_computed():
    model, feed = interpolation()
    result = workbench.compare(model, "qnn", feed)
    assert result.ok and "'shape', 'front', 'sizes' went untapped" in str(result), result


@qnn
def test_a_tap_keeps_a_declared_shape_that_onnx_cannot_infer():
    net = build.Net()
    x = net.conv("conv", net.input("x", net.normal(1, 3, 8, 8)), 3, 8)
    net.Relu("relu", net.GroupNormalization("norm", x, net.normal(8), net.normal(8), num_groups=2))
    model, feed = net.done()
    for names, infos in ((["conv", "norm"], model.graph.value_info), (["relu"], model.graph.output)):
        infos.extend(onnx.helper.make_tensor_value_info(name, 1, [1, 8, 8, 8]) for name in names)
    result = workbench.compare(model, "qnn", feed)
    assert result.ok and "untapped" not in str(result), result
