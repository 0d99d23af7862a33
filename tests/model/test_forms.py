import onnx
import pytest

import workbench
from tests.fakes import faulty, plain
from tests.model.models import FORMS, accused, chain, normal, parse, qdq


@pytest.mark.parametrize("form", FORMS)
def test_every_form_is_checked_in_full_and_left_untouched(form):
    before = FORMS[form].SerializeToString()
    result = workbench.compare(FORMS[form], "cpu")
    assert set(result.layers.status) == {"ok"}, result
    assert result.ok and result.layers.name.is_unique
    assert FORMS[form].SerializeToString() == before


@pytest.mark.parametrize("form", FORMS)
def test_every_form_is_judged_from_its_saved_log(form, tmp_path):
    path = workbench.record(FORMS[form], "cpu").save(tmp_path / "log")
    assert set(workbench.compare(FORMS[form], path).layers.status) == {"ok"}


@pytest.mark.parametrize("form", FORMS)
def test_a_tapped_model_is_valid_and_keeps_its_outputs_first(form):
    tapped, outputs = workbench.tap(FORMS[form]), FORMS[form].graph.output
    onnx.checker.check_model(tapped, full_check=form != "sparse-weight")
    assert tapped.graph.output[: len(outputs)] == outputs[:]


@pytest.mark.parametrize("form", ["chain", "qdq", "ir3", "if", "loop", "contrib", "unsorted", "sequences", "zipmap"])
def test_a_function_gets_a_valid_model(form):
    def run(model, feed):
        onnx.checker.check_model(model, full_check=True)
        return plain(model, feed)

    assert workbench.compare(FORMS[form], run).ok


@pytest.mark.parametrize(
    ("form", "ops"),
    [
        ("if", "Tanh If Abs"),
        ("loop", "Tanh Loop Abs"),
        ("scan", "Scan Abs"),
        ("function", "Twice Twice"),
        ("unsorted", "Tanh Neg Add"),
        ("qoperator", "QuantizeLinear QLinearMatMul QLinearAdd DequantizeLinear"),
    ],
)
def test_layers_are_the_outer_nodes_in_execution_order(form, ops):
    assert list(workbench.compare(FORMS[form], "cpu").layers.op) == ops.split()


@pytest.mark.parametrize("form", ["if", "loop", "scan", "function", "contrib", "ir3", "unsorted", "double", "bfloat16"])
def test_a_fault_is_pinned_in_any_form(form):
    log = workbench.record(FORMS[form], "cpu")
    result = workbench.compare(FORMS[form], {**log.inputs, **log, "a": log["a"] + 1})
    assert list(result.layers.output[result.layers.status == "fault"]) == ["a"]


def test_names_are_kept_where_they_are_unique():
    assert list(workbench.compare(FORMS["duplicate-names"], "cpu").layers.name) == ["n", "n_1_", "n_1"]


def test_a_qdq_unit_is_one_layer_tapped_at_its_integer_output():
    taps = workbench.tap(qdq()).graph.output[1:]
    assert [(v.name, v.type.tensor_type.elem_type) for v in taps] == [
        (n, onnx.TensorProto.UINT8) for n in ("xq", "aq", "cq")
    ]
    result = workbench.compare(qdq(), faulty({"aq": lambda x: x // 2}))
    assert list(result.layers.name) == ["enter", "dense", "sum", "leave"]
    assert accused(result) == [("dense",)]


@pytest.mark.parametrize(
    ("layers", "taps"),
    [
        (None, "ab"),
        ([], ""),
        ("squash", "b"),
        (["b", "dense"], "ab"),
        (range(1), "a"),
        (slice(1, None), "b"),
        (-2, "b"),
    ],
)
def test_layers_chooses_the_taps(layers, taps):
    assert [v.name for v in workbench.tap(chain(), layers).graph.output] == ["y", *taps]
    assert list(workbench.record(chain(), "cpu", layers=layers)) == [*taps, "y"]
    measured = workbench.compare(chain(), "cpu", layers=layers).layers.dropna(subset="max_abs")
    assert list(measured.output) == [*taps, "y"]


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        (["dens"], "Did you mean 'dense'"),
        (range(9), "0 to 2"),
        (1.5, "no layer 1.5"),
        (False, "no layer False"),
        (slice("dense", "mix"), "positions"),
        (slice(0, 2, 0), "positions"),
    ],
)
def test_a_wrong_choice_of_layers_is_refused(layers, message):
    with pytest.raises(workbench.WorkbenchError, match=message):
        workbench.tap(chain(), layers)


def test_taps_hold_for_samples_of_another_rank():
    model = parse("g (float[N, 4] x) => (float[K] y) <int64[1] s = {-1}> { a = Squeeze(x)  y = Reshape(a, s) }")
    samples = [normal(1, 4), normal(3, 4)]
    assert workbench.compare(model, "cpu", samples).ok
    assert [s.tensors["a"].shape for s in workbench.record(model, "cpu", samples).samples] == [(4,), (3, 4)]
