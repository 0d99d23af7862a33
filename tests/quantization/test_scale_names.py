"""Each tool's names for the tensors of a model."""

import pytest

from tests.build import Net
from workbench._logs.encodings import Encoding
from workbench._model.load import load_graph
from workbench._quantization.scale_names import in_model_names

OWN, OTHER = Encoding((0.5,), (0,), 0, 255, from_table=True), Encoding((2.0,), (0,), 0, 255)


def graph():
    net = Net()
    x = net.MatMul("/fc/MatMul_output_0", net.input("input.1", net.normal(4, 4)), net.Transpose("t", net.normal(4, 4)))
    x = net.Relu("23", net.Add("/fc/Add_output_0", x, net.normal(4)))
    model = net.done(net.Add("y", net.Neg("a.b", x), net.Abs("a/b", x)))[0]
    model.graph.node[3].name = "act"
    return load_graph(model)


@pytest.mark.parametrize(
    ("key", "meaning"),
    [
        ("input_1", "input.1"),
        ("_23", "23"),
        ("_fc_Add_output_0_nchw", "/fc/Add_output_0"),
        ("/fc/Add_output_0_Add", "/fc/Add_output_0"),
        ("input.1_int8", "input.1"),
        ("23_tp-rs", "23"),
        ("/fc/MatMul_output_0_mm_tp_sw", "/fc/Add_output_0"),
        ("@Relu_act_7:out0", "23"),
        ("@fc/Add_output_0_3_23_2:out0", "23"),
        ("@attach_y/out0_0:out0", "y"),
        ("w0", ("/fc/MatMul_output_0", 1)),
        ("@fc/Add_output_0_3:weight", ("/fc/MatMul_output_0", 1)),
        ("@fc/Add_output_0_3:bias", ("/fc/Add_output_0", 1)),
    ],
)
def test_a_key_finds_its_tensor_or_its_operand(key, meaning):
    found = in_model_names(graph(), {key: OWN})
    assert {**found.tensors, **found.operands} == {meaning: OWN} and not found.unknown


@pytest.mark.parametrize("key", ["a_b", "2_3", "@23_7_acuity_mark_perm_9:out0", "@23_7:weight", "@23_7:out1", "23_sw"])
def test_a_key_of_no_tensor_or_of_two_is_listed(key):
    assert in_model_names(graph(), {key: OWN}).unknown == [key]


def test_the_nearer_name_wins():
    assert in_model_names(graph(), {"23": OWN, "23_tp": OTHER}).tensors == {"23": OWN}
