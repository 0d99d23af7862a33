"""The verdict is on the model as shipped, also where a compiler takes no taps or no untapped model."""

import math
from types import SimpleNamespace

import pytest

import workbench
from tests import build, fakes
from tests.diagnose.fusing import Fusing, deep
from tests.judge.verdicts import causes, faults, require
from workbench._devices.runtimes import openvino

MODEL, FEED = deep()


def outputs_of(model):
    return {output.name for output in model.graph.output}


def test_a_fault_that_only_the_taps_cause_passes_with_a_note():
    def device(model, feed):
        return fakes.faulty({"tanh7": fakes.garbled} if "dense7" in outputs_of(model) else {})(model, feed)

    result = workbench.compare(MODEL, device, [FEED, FEED])
    assert not result.findings and set(result.samples.status) == {"ok"}
    assert "only the taps make it wrong, and the model as shipped is right: 'tanh7'" in str(result)


def test_a_model_that_runs_only_with_taps_is_bisected_to_its_fusion():
    result = workbench.compare(MODEL, Fusing(refuses=lambda outputs: "dense9" not in outputs), [FEED, FEED])
    assert causes(result) == [(("dense9", "tanh9"), "fault", "fusion")]
    assert result.findings[0].tap == "dense9" and "no memory for these outputs" in str(result)
    assert result.remedy().taps == ("dense9",)


def test_an_error_that_does_not_come_again_is_no_fusion():
    device = Fusing(refuses=lambda _: device.calls == 2)
    result = workbench.compare(MODEL, device, FEED)
    assert not result.findings and "One run failed, and the same run then worked" in str(result)


def test_the_only_bad_fusion_carries_all_the_error():
    def device(model, feed):  # it fuses more, and is more wrong, the fewer taps there are
        untapped = {"dense3", "add2"} - outputs_of(model)
        damages = {"tanh3": fakes.scaled(1 - 0.2 * len(untapped))} if "dense3" in untapped else {}
        return fakes.faulty(damages)(model, feed)

    (finding,) = workbench.compare(MODEL, device, FEED).findings
    assert finding.cost == pytest.approx(1)


class OneOutput:
    """A compiler that refuses or ignores all outputs but the first, and gets some layers wrong."""

    def __init__(self, damages, refuses):
        self.damages, self.refuses, self.compiled = damages, refuses, set()

    def __call__(self, model, feed):
        self.compiled.add(model.SerializeToString())
        if self.refuses and len(model.graph.output) > 1:
            raise RuntimeError("one output only")
        del model.graph.output[1:]
        return fakes.faulty(self.damages)(model, feed)


@pytest.mark.parametrize("refuses", [True, False], ids=["refuses", "ignores"])
@pytest.mark.parametrize("layer", ["dense0", "tanh11", "dense17", "add23"])
def test_a_compiler_without_taps_has_its_layer_found_by_cutting(layer, refuses):
    device = OneOutput({layer: fakes.scaled(0.5)}, refuses)
    result = workbench.compare(MODEL, device, FEED)
    assert causes(result) == [((layer,), "fault", "scale")]
    assert list(result.layers.name[result.layers.status == "fault"]) == [layer]
    assert len(device.compiled) <= 2 + 5 * refuses + math.ceil(math.log2(72)) + 3


def test_cutting_finds_several_faults():
    device = OneOutput({"dense2": fakes.garbled, "tanh20": fakes.garbled}, refuses=False)
    assert faults(workbench.compare(MODEL, device, FEED)) == [("dense2",), ("tanh20",)]


def test_cutting_keeps_a_fusion_together():
    def device(model, feed):
        del model.graph.output[1:]
        return Fusing(("dense8", "tanh8"))(model, feed)

    (layers,) = faults(workbench.compare(MODEL, device, FEED))
    assert {"dense8", "tanh8"} <= set(layers) and len(layers) < 72


def test_a_healthy_compiler_without_taps_is_not_cut():
    device = OneOutput({}, refuses=False)
    assert workbench.compare(MODEL, device, FEED).ok and len(device.compiled) == 2


def test_a_driver_that_fixed_a_bug_is_not_sent_to_the_vendor():
    baseline = workbench.record(MODEL, fakes.faulty({"dense2": fakes.garbled}), FEED)
    summary = str(workbench.compare(MODEL, "cpu", FEED, reference=baseline))
    assert "now matches the CPU" in summary and "Record a new reference" in summary and "vendor" not in summary


@pytest.mark.parametrize(("factor", "passes"), [(1.001, True), (1.14, False)])
def test_an_accepted_fault_may_have_a_bound(factor, passes):
    device = fakes.faulty({"dense2": fakes.scaled(factor)})
    result = workbench.compare(MODEL, device, FEED, accept=[("dense2", "scale", 50)])
    assert result.ok == passes and result.findings[0].sqnr_db == pytest.approx(-20 * math.log10(factor - 1), abs=0.1)
    assert ("down to 50 dB. It is at 17.1 dB" in str(result)) != passes


def test_an_error_on_seeded_inputs_says_that_they_were_made_up():
    net = build.Net()
    model, _ = net.done(net.Conv("y", net.input("audio", net.normal(1, 1, 576)), net.normal(8, 1, 256)))
    model.graph.input[0].type.tensor_type.shape.dim[2].dim_param = "samples"
    with pytest.raises(workbench.WorkbenchError, match="made up"):
        workbench.compare(model, "cpu")


def test_openvino_can_run_at_its_own_default():
    require("openvino")
    result = workbench.compare(MODEL, "openvino", FEED, precision="default")
    assert result.ok and "by default" not in str(result)


@pytest.mark.parametrize("default", ["f32", "bf16"])
def test_openvino_says_when_its_default_is_another_precision(default):
    """Only some CPUs have bfloat16, so OpenVINO's answers are imitated here."""

    def properties(hint):
        answers = {"SUPPORTED_PROPERTIES": [openvino.HINT], "EXECUTION_DEVICES": ["CPU"]}
        return lambda *keys: answers.get(keys[-1], SimpleNamespace(get_type_name=lambda: hint))

    runtime = openvino.OpenVino()
    runtime.core, runtime.version = SimpleNamespace(get_property=properties(default)), "openvino"
    compiled = openvino._Compiled(runtime, SimpleNamespace(get_property=properties("f32"), create_infer_request=list))
    assert ("by default OpenVINO computes in bfloat16" in getattr(compiled, "note", "")) == (default == "bf16")
