"""What a sweep finds on devices with planted faults."""

import itertools
import subprocess
import sys

import numpy as np
import pytest

import workbench
from tests import fakes
from tests.sweep.planting import Planted, healthy, is_grouped_and_dilated, last_value, planted, scaled, shifted

SINGLE = ["float32"]


def test_a_right_device_passes_with_no_finding():
    result = workbench.sweep(healthy, cases=3)
    assert result.ok and not result.findings and set(result.support.to_numpy().flat) == {"right", ""}


def test_onnx_runtime_is_right_in_common_operators():
    result = workbench.sweep(fakes.plain, ["Gemm", "Softmax", "Add", "Resize"], ["float32", "int32"], 40)
    assert result.ok and result.support.loc["Add", "int32"] == "right"


def test_a_fault_with_two_conditions_is_one_finding_that_names_both():
    result = workbench.sweep(planted("Conv", is_grouped_and_dilated), ["Conv", "Relu"], cases=100)
    (finding,) = result.findings
    assert not result.ok and finding.fails and finding.ops == ("Conv",)
    assert finding.condition == "when `group` > 1 and a value of `dilations` > 1"
    assert "float32[1, 2, 1, 1]" in finding.smallest and "group=2" in finding.smallest
    assert list(result.support.float32) == ["wrong", "right"]


def test_a_size_is_shrunk_to_the_least_that_fails():
    device = planted("MatMul", lambda call: call.x[0].shape[-1] > 40, last_value)
    (finding,) = workbench.sweep(device, ["MatMul"], SINGLE, 60).findings
    assert finding.condition.endswith("K > 40") and "A: float32[1, 41]" in finding.smallest


def test_two_faults_of_one_operator_are_two_findings():
    faults = [("Gemm", lambda c: c.get("transA"), shifted), ("Gemm", lambda c: c.get("alpha", 1) > 1, last_value)]
    conditions = [finding.condition for finding in workbench.sweep(Planted(faults), ["Gemm"], SINGLE, 80).findings]
    assert len(conditions) == 2 and sum("transA" in c for c in conditions) == sum("alpha" in c for c in conditions) == 1


def test_a_fault_in_the_simplest_case_does_not_hide_a_second_one():
    faults = [("ReduceL2", lambda c: c.get("keepdims") is None, shifted), ("ReduceL2", lambda c: c.has(1), scaled)]
    conditions = {f.condition for f in workbench.sweep(Planted(faults), ["ReduceL2"], SINGLE, 30).findings if f.fails}
    assert len(conditions) == 2 and "when `keepdims` is left out" in conditions and "opset > 17" in str(conditions)


def test_cases_are_drawn_again_for_those_that_a_fault_has_hidden():
    def found(*faults, probes):
        result = workbench.sweep(Planted(list(faults)), ["Gemm"], SINGLE, 8, max_probes=probes)
        return " ".join(finding.condition for finding in result.findings)

    common, rare = ("Gemm", lambda c: c.has(2), shifted), ("Gemm", lambda c: c.get("alpha", 1) > 1, last_value)
    assert "alpha" in found(common, rare, probes=80) and "alpha" not in found(common, rare, probes=0)


def test_large_integers_and_nan_in_one_operator_are_two_findings():
    device = planted("Min", bool, lambda y: np.nan_to_num(y) if y.dtype.kind == "f" else y.astype("i4").astype("i8"))
    conditions = [f.condition for f in workbench.sweep(device, ["Min"], ["float32", "int64"], 40).findings]
    assert sorted(("int64" in c, "not all finite" in c) for c in conditions) == [(False, True), (True, False)]


def test_a_condition_names_the_attribute_behind_a_fault_that_needs_certain_sizes():
    def overhangs(call):
        size, (start, *_, end) = call.x[0].shape[-1], call.get("pads", [0, 0])[call.x[0].ndim - 3 :]
        return call.get("ceil_mode") and (size + start + end - call.get("kernel_shape")[-1]) % call.get("strides")[-1]

    findings = workbench.sweep(planted("AveragePool", overhangs), ["AveragePool"], ["qdq"], 20, max_probes=40).findings
    assert findings and all("`ceil_mode`" in finding.condition for finding in findings)


def test_a_fault_at_ties_is_named_by_them_in_any_kind_of_data():
    def choosing_the_last(model, feed):
        (node,) = model.graph.node
        kept = [attribute for attribute in node.attribute if attribute.name != "select_last_index"]
        node.ClearField("attribute")
        node.attribute.extend(kept)
        return healthy(model, feed)

    (finding,) = (f for f in workbench.sweep(choosing_the_last, ["ArgMax"], cases=48).findings if f.fails)
    assert finding.condition == "when `select_last_index` is 1 and a chosen value is tied with another"


def test_a_fault_between_two_nodes_is_found_in_a_chain_and_shrunk_to_them():
    def keeping_a_layout(model, feed):
        blocked = {node.output[0] for node in model.graph.node if node.op_type == "Conv"}
        is_misread = any(node.op_type == "Add" and blocked & {*node.input} for node in model.graph.node)
        return {name: y + int(is_misread) for name, y in healthy(model, feed).items()}

    (finding,) = workbench.sweep(keeping_a_layout, ["chain after a kernel"], SINGLE, 50).findings
    assert finding.ops == ("Conv", "Add") and "a node is Conv and a node is Add" in finding.condition


def test_a_fault_of_an_operator_is_not_reported_again_for_the_patterns_that_have_it():
    result = workbench.sweep(planted("Conv", is_grouped_and_dilated), ["Conv", "BatchNormalization"], SINGLE, 60)
    (finding,) = result.findings
    assert finding.ops == ("Conv",) and "of patterns" in finding.evidence
    assert result.support.loc["Conv → BatchNormalization", "float32"] == "wrong"


def test_a_small_error_of_an_operator_does_not_hide_its_fault_in_a_pattern():
    def device(model, feed):
        is_wrong = any(node.op_type == "Add" and "matmul" in "".join(node.input) for node in model.graph.node)
        return planted("Add", bool, lambda y: y + 1 if is_wrong else y * np.float32(1.00002))(model, feed)

    result = workbench.sweep(device, ["Add", "MatMul → arithmetic → activation"], SINGLE, 12, max_probes=4)
    assert result.support.loc["Add", "float32"] == "imprecise" and not result.ok


@pytest.mark.parametrize("is_fused_wrongly", [False, True])
def test_a_choice_of_design_explains_only_an_error_of_its_own_size_in_a_pattern(is_fused_wrongly):
    def device(model, feed):
        outputs = fakes.narrow_products("bfloat16")(model, feed)
        is_wrong = is_fused_wrongly and {"MatMul", "Add"} <= {node.op_type for node in model.graph.node}
        return {name: shifted(y) if is_wrong else y for name, y in outputs.items()}

    subjects = ["MatMul", "MatMul → arithmetic → activation"]
    result = workbench.sweep(device, subjects, SINGLE, 12, precision="float32", max_probes=4)
    assert result.support.loc["MatMul", "float32"] == "imprecise" and result.ok != is_fused_wrongly


def test_a_bad_fusion_is_found_though_each_operator_is_right():
    def fusing(model, feed):
        kinds = [node.op_type for node in model.graph.node]
        is_fused = kinds[-2:] == ["BatchNormalization", "Relu"]
        return {name: y + int(is_fused) for name, y in healthy(model, feed).items()}

    result = workbench.sweep(fusing, ["Conv", "BatchNormalization", "Relu"], SINGLE, 30)
    (finding,) = result.findings
    assert finding.ops == ("Conv", "BatchNormalization", "Relu") and finding.condition == "when the activation is Relu"
    assert set(result.support.float32[["Conv", "BatchNormalization", "Relu"]]) == {"right"}


def test_one_cause_in_several_operators_is_one_finding():
    def through_floats(y):
        return np.clip(y.astype(np.float32), -(2**31), 2**31 - 128).astype(y.dtype)

    ops = ["Add", "Abs", "ReduceMax"]
    result = workbench.sweep(Planted([(op, bool, through_floats) for op in ops]), ops, ["int32"], 30)
    (finding,) = (finding for finding in result.findings if finding.fails)
    assert set(finding.ops) == set(ops) and finding.cause == "precision" and "beyond 24 bits" in finding.evidence


def test_wrong_quantizers_are_one_finding_and_not_one_for_each_operator():
    result = workbench.sweep(
        planted("QuantizeLinear", bool, np.invert), ["Relu", "Tanh", "Flatten", "Add"], ["float32", "qdq"], 15
    )
    (finding,) = result.findings
    assert finding.condition == "when the type is qdq" and len(finding.ops) > 3


def test_a_device_that_has_no_nan_is_one_finding_and_not_one_for_each_operator():
    ops = ["Floor", "Transpose", "Flatten", "Tile"]
    (finding,) = workbench.sweep(Planted([(op, bool, np.nan_to_num) for op in ops]), ops, SINGLE, 12).findings
    assert set(finding.ops) == set(ops) and "not all finite" in finding.condition


def test_an_overflow_is_left_open_and_does_not_fail():
    result = workbench.sweep(
        planted("Neg", bool, lambda y: np.where(y == -128, np.int8(127), y)), ["Neg"], ["int8"], 30
    )
    (finding,) = result.findings
    assert result.ok and not finding.fails and finding.severity == "open" and "overflows" in finding.evidence
    assert "Left open by the specification" in str(result)


def test_a_fault_of_large_integers_does_not_take_in_an_open_result_of_another_type():
    def narrow(y):
        return np.where(y == -128, np.int8(127), y) if y.dtype == np.int8 else y.astype(np.int32).astype(y.dtype)

    findings = workbench.sweep(planted("Neg", bool, narrow), ["Neg"], ["int8", "int64"], 40).findings
    assert [(f.severity, "int8" in f.places[0].dtypes) for f in findings] == [("fault", False), ("open", True)]


def test_a_small_error_is_imprecise_and_does_not_fail():
    result = workbench.sweep(planted("Exp", bool, lambda y: y * np.float32(1.0002)), ["Exp"], SINGLE, 20)
    assert result.ok and result.findings[0].severity == "imprecise"
    assert result.support.loc["Exp", "float32"] == "imprecise"


def test_a_tail_with_no_right_digit_is_imprecise():
    device = planted("Softplus", bool, lambda y: np.where(y < 3e-8, 0, y).astype(y.dtype))
    (finding,) = workbench.sweep(device, ["Softplus"], SINGLE, 40).findings
    assert finding.severity == "imprecise" and "absolute terms" in finding.evidence


def test_a_lost_tail_is_found_though_golden_has_it_too(tmp_path):
    device = planted("Sigmoid", bool, lambda y: np.where(y < 3e-8, 0, y).astype(y.dtype))
    (finding,) = workbench.sweep(device, ["Sigmoid"], SINGLE, 20).findings
    expected, actual = (np.load(finding.export(tmp_path) / f"{n}.npz")["sigmoid0_out"] for n in ("expected", "actual"))
    assert finding.severity == "imprecise" and (expected[actual == 0] > 1e-14).sum() > 1


def test_a_result_that_onnxs_reference_shares_is_disputed_and_does_not_fail(monkeypatch):
    monkeypatch.setattr("workbench._diagnose.second_opinion.reference_value", lambda mismatch: mismatch.actual)
    result = workbench.sweep(planted("Abs"), ["Abs"], SINGLE, 5)
    assert [f.severity for f in result.findings] == ["disputed"] and not result.ok and "Could not tell" in str(result)
    assert not result.findings[0].fails and result.support.loc["Abs", "float32"] == "not checked"


def test_a_fault_that_onnxs_reference_is_known_to_have_still_fails():
    def ignoring_clip(model, feed):
        kept = [attribute for attribute in model.graph.node[0].attribute if attribute.name != "clip"]
        model.graph.node[0].ClearField("attribute")
        model.graph.node[0].attribute.extend(kept)
        return healthy(model, feed)

    (finding,) = (f for f in workbench.sweep(ignoring_clip, ["RNN"], SINGLE, 40).findings if f.fails)
    assert "`clip`" in finding.condition


def test_a_wrong_shape_is_named():
    (finding,) = workbench.sweep(planted("Tile", bool, lambda y: np.stack([y, y])), ["Tile"], SINGLE, 10).findings
    assert finding.cause == "shape" and finding.condition == "always"


def test_a_fault_that_does_not_come_again_is_flaky_and_fails():
    calls = iter(range(10**6))
    (finding,) = workbench.sweep(planted("Abs", lambda call: next(calls) == 3), ["Abs"], SINGLE, 10).findings
    assert finding.cause == "flaky" and finding.fails


def test_wrong_values_that_change_are_flaky_and_the_script_takes_any_of_them(tmp_path):
    garbage = (10.0**power for power in itertools.cycle(range(5, 30)))
    (finding,) = workbench.sweep(planted("Abs", bool, lambda y: y + next(garbage)), ["Abs"], SINGLE, 3).findings
    assert finding.cause == "flaky" and "other wrong values" in finding.evidence
    script = (finding.export(tmp_path) / "reproduce.py").read_text()
    for error, code in (0, 0), (100, 1):  # both are nearer to the expected values than to the actual ones
        (tmp_path / "run.py").write_text(script.replace("result = np.", f"result = {error} + np."))
        assert subprocess.run([sys.executable, tmp_path / "run.py"]).returncode == code


def test_the_search_for_a_cause_prints_nothing(capfd):
    assert not workbench.sweep(planted("RoiAlign"), ["RoiAlign"], cases=4, max_probes=8).ok
    assert "onnxruntime" not in capfd.readouterr().err


def test_a_refusal_is_not_supported_and_no_pass():
    def refusing(model, feed):
        if model.graph.node[0].op_type == "Erf":
            raise NotImplementedError("no Erf here")
        return healthy(model, feed)

    result = workbench.sweep(refusing, ["Erf", "Relu"], SINGLE, 5)
    assert result.ok and list(result.support.float32) == ["not supported", "right"]
    assert "no Erf here" in result.counts.set_index("op").refusal["Erf"]
    alone = workbench.sweep(refusing, ["Erf"], SINGLE, 5)
    assert not alone.ok and str(alone).startswith("INCONCLUSIVE")


def test_a_device_that_computes_in_float16_is_judged_at_that():
    def narrow(model, feed):
        return {name: y.astype(np.float16).astype(y.dtype) for name, y in healthy(model, feed).items()}

    result = workbench.sweep(narrow, ["Sigmoid", "Gemm"], SINGLE, 20)
    assert result.ok and "judged at float16" in str(result)
    assert "judged at float32" in str(workbench.sweep(narrow, ["Sigmoid"], SINGLE, 2, precision="float32"))


def test_one_narrow_operator_does_not_widen_the_limits_of_the_others():
    result = workbench.sweep(planted("MatMul", bool, lambda y: y.astype("f2").astype(y.dtype)), ["MatMul"], SINGLE, 20)
    assert "judged at float32" in str(result) and result.findings


def test_accepted_findings_are_shown_and_do_not_fail():
    device, arguments = Planted([("Abs", bool, shifted), ("Erf", bool, shifted)]), (["Abs", "Erf"], SINGLE, 5)
    first = workbench.sweep(device, *arguments, accept=["Abs"])
    assert not first.ok and [(f.ops, f.accepted) for f in first.findings] == [(("Erf",), False), (("Abs",), True)]
    assert workbench.sweep(device, *arguments, accept=[(f.ops[0], f.cause) for f in first.findings]).ok
    assert workbench.sweep(device, *arguments, accept=first.findings).ok
    assert not workbench.sweep(device, *arguments, accept=["Abs", ("Erf", "crash")]).ok
    assert "in Abs, which was not found" in str(workbench.sweep(healthy, *arguments, accept=["Abs"]))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"ops": ["Convv"]}, "Did you mean 'Conv'"),
        ({"ops": []}, "list of names"),
        ({"dtypes": ["float"]}, "no type 'float'"),
        ({"ops": "Sin", "dtypes": "bool"}, "None of these operators"),
        ({"cases": 0}, "cases= is a whole number"),
        ({"seed": 1.5}, "seed= is a whole number"),
        ({"max_probes": -1}, "max_probes= is a whole number"),
        ({"precision": "half"}, "Unknown precision"),
        ({"accept": [3]}, "accept= is a list"),
        ({"accept": ["Convv"]}, "no operator 'Convv'"),
        ({"accept": [("Conv", "tale")]}, "Did you mean 'tail'"),
        ({"executor": 2}, "executor= is"),
        ({"inputs": {}}, "like="),
        ({"like": "no such.onnx"}, "Cannot read"),
        ({"target": "GPU"}, "Unknown option 'target'"),
        ({"device": "openvin"}, "Did you mean 'openvino'"),
        ({"device": {}}, "live device"),
        ({"device": lambda model, feed: None}, "Return a dict"),
    ],
)
def test_bad_arguments_get_a_clear_error(arguments, words):
    with pytest.raises(workbench.WorkbenchError, match=words):
        workbench.sweep(**{"device": healthy, **arguments})
