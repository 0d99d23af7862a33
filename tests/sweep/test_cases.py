"""The cases that a sweep draws."""

from dataclasses import replace
from itertools import islice

import numpy as np
import onnx
import pytest

from tests.tflite import needs_litert
from workbench._core.values import same_bits
from workbench._sweep.cases import catalogue
from workbench._sweep.cases.choices import Chooser
from workbench._sweep.cases.specimen import DEFAULT_TYPES
from workbench._sweep.cases.stream import cases_of, redrawn

SUBJECTS = {subject.name: subject for subject in catalogue.subjects(is_tflite=False)}


def first(name, count, seed=0, **changes):
    return list(islice(cases_of(replace(SUBJECTS[name], **changes), seed), count))


def content(case):
    return case.cpu.graph.program.complete().SerializeToString(), [x.tobytes() for x in case.feed.values()]


def test_there_are_over_120_operators_with_those_of_language_models():
    ops = {subject.ops[0] for subject in SUBJECTS.values() if not subject.is_pattern}
    assert len(ops) > 120 and {"GroupQueryAttention", "RotaryEmbedding", "MatMulNBits", "LayerNormalization"} <= ops
    assert {dtype for subject in SUBJECTS.values() for dtype in subject.types} >= set(DEFAULT_TYPES)


@pytest.mark.parametrize("name", SUBJECTS)
def test_each_case_is_a_valid_model_whose_outputs_have_the_shapes_that_onnx_infers(name):
    cases = first(name, 4 * SUBJECTS[name].weight)
    assert len(cases) == 4 * SUBJECTS[name].weight
    for case in cases:
        onnx.checker.check_model(case.cpu.graph.program.complete(), full_check=True)
        assert case.feed and all(case.golden[output].size for output in case.cpu.graph.outputs)


@pytest.mark.parametrize("name", SUBJECTS)
def test_the_simplest_choices_make_a_case(name):
    case = SUBJECTS[name].draw(Chooser(0), SUBJECTS[name].types)
    assert all(choice.is_simplest for choice in case.choices.values())


def test_a_seed_gives_the_same_cases_and_another_gives_others():
    one, again, other = ([*map(content, first("Conv", 10, seed))] for seed in (3, 3, 4))
    assert one == again and not any(case in one for case in other)


@pytest.mark.parametrize("name", ["Conv", "Slice", "Add", "norm, spelled out"])
def test_a_case_is_drawn_again_from_its_choices(name):
    for case in first(name, 15):
        again = redrawn(SUBJECTS[name], case.seed, case.chosen)
        assert content(again) == content(case) and all(same_bits(again.golden[n], x) for n, x in case.golden.items())


def test_sizes_lie_on_both_sides_of_the_widths_of_vectors():
    sizes = {size for case in first("Relu", 300, types=("float32",)) for size in case.feed["X"].shape}
    assert {1, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33} <= sizes and max(sizes) > 512


@pytest.mark.parametrize(("name", "exact"), [("Add", np.add), ("Sub", np.subtract), ("Mul", np.multiply)])
def test_an_integer_case_overflows_only_if_it_is_left_open(name, exact):
    cases = first(name, 150, types=("int8", "uint8", "int32", "int64"))
    for case in (case for case in cases if not case.left_open):
        graph = case.cpu.graph
        a, b = ({**graph.initializers, **case.feed}[operand].astype(object) for operand in graph.nodes[0].input)
        assert np.array_equal(exact(a, b), case.golden[graph.outputs[0]].astype(object))
    assert 0 < sum(bool(case.left_open) for case in cases) < 50


@pytest.mark.parametrize("seed", range(5))
def test_few_cases_have_each_type_of_their_operator(seed):
    assert {case.dtype for case in first("Neg", 20, seed)} == set(SUBJECTS["Neg"].types)


def test_one_case_of_a_function_has_all_magnitudes():
    sizes = (abs(case.feed["X"]) for case in first("Tanh", 15, types=("float32",)))
    assert any(set(np.floor(np.log10(x[x > 0]))) >= set(range(-5, 2)) for x in sizes)


def test_a_mean_over_ignored_labels_is_left_open():
    cases = [case for case in first("SoftmaxCrossEntropyLoss", 30) if case.chosen["`ignore_index`"]]
    assert {case.chosen["`reduction`"] for case in cases if case.left_open} == {None, "mean"}


def test_a_qdq_case_is_one_layer_from_codes_to_codes():
    for case in first("Conv", 20, types=("qdq",)):
        (layer,), (output,) = case.layers, case.cpu.graph.outputs
        assert layer.op == "Conv" and case.feed["X"].itemsize == case.golden[output].itemsize == 1


def test_a_pattern_has_no_taps():
    cases = first("norm, spelled out", 10)
    assert all(len(case.layers) > 4 and len(case.cpu.graph.outputs) == 1 for case in cases)


@needs_litert
def test_each_tflite_operator_is_drawn_with_the_shapes_that_its_twin_computes():
    for subject in catalogue.subjects(is_tflite=True):
        for case in islice(cases_of(subject, 0), 3):
            stated = {tensor.name: tuple(tensor.shape) for tensor in case.cpu.graph.program.format.model.main.outputs}
            assert stated == {name: case.golden[name].shape for name in stated}, subject.name
