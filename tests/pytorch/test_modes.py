"""Training mode, random numbers and torch's fast paths, on either side of an export."""

import copy
import io

import onnx
import pytest

import workbench

torch = pytest.importorskip("torch", reason="needs the extra 'torch'")
nn, functional = torch.nn, torch.nn.functional
pytestmark = pytest.mark.filterwarnings("ignore")
MATCHES = "The export computes what the PyTorch module does"


def export(module, *inputs, training=False):
    mode, file = torch.onnx.TrainingMode.PRESERVE, io.BytesIO()
    module = copy.deepcopy(module).train(training)
    torch.onnx.export(module, inputs, file, dynamo=False, opset_version=17, training=mode, do_constant_folding=False)
    return onnx.load_from_string(file.getvalue())


class Padded(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 24, batch_first=True), 2)

    def forward(self, x, padding):
        return self.encoder(x, src_key_padding_mask=padding)


@pytest.mark.parametrize("scripted", [False, True])
def test_padded_positions_are_computed_as_in_the_export(scripted):
    torch.manual_seed(0)
    module, inputs = Padded().eval(), (torch.randn(3, 6, 16), torch.arange(6) >= torch.tensor([[6], [2], [4]]))
    golden = torch.jit.script(module) if scripted else module
    result = workbench.compare(export(module, *inputs), "cpu", inputs, golden=golden)
    assert result.findings == [] and result.usable and result.accuracy.export_sqnr_db[0] > 100
    assert MATCHES in str(result)
    assert torch.backends.mha.get_fastpath_enabled() and golden.encoder.use_nested_tensor


def test_attention_does_not_take_its_fast_path(monkeypatch):
    class Attending(nn.MultiheadAttention):
        def forward(self, x):
            return super().forward(x, x, x)[0]

    module, x = Attending(16, 2, batch_first=True).eval(), torch.randn(2, 5, 16)
    model = export(module, x)
    monkeypatch.setattr(torch, "_native_multi_head_attention", None)
    assert MATCHES in str(workbench.compare(model, "cpu", x, golden=module))


class Step(nn.Module):
    """A step of the input, and of whether the module is training."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x, self.training)


def around(*middle):
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 8, 3), *middle, nn.LeakyReLU(0.1), nn.Conv2d(8, 4, 3)), torch.randn(2, 3, 10, 10)


def names(model, op):
    return [node.name for node in model.graph.node if node.op_type == op]


@pytest.mark.parametrize(
    ("middle", "op", "words"),
    [
        (nn.Dropout(0.02), "Dropout", "draws random numbers"),
        (nn.RReLU(), "RandomUniformLike", "draws random numbers"),
        (Step(lambda x, training: x + torch.randn_like(x) if training else x), "RandomNormalLike", "draws random"),
        (Step(lambda x, training: x * (torch.rand_like(x) > 0.2) if training else x), "RandomUniformLike", "draws"),
        (nn.BatchNorm2d(8), "BatchNormalization", "training mode"),
    ],
)
def test_an_export_in_training_mode_is_wrong_at_the_node_that_trains(middle, op, words):
    module, x = around(middle)
    result = workbench.compare(model := export(module, x, training=True), "cpu", x, golden=module)
    (finding,) = result.findings
    assert (list(finding.layers), finding.side, finding.severity) == (names(model, op), "model", "fault")
    assert words in finding.evidence and MATCHES not in str(result)


def test_a_dropout_that_drops_nothing_is_right():
    module, x = around(nn.Dropout(0.0))
    result = workbench.compare(export(module, x, training=True), "cpu", x, golden=module)
    assert result.findings == [] and MATCHES in str(result) and set(result.layers.status) == {"ok"}


@pytest.mark.parametrize(
    "noise", [lambda x, _: x + torch.randn_like(x), lambda x, _: functional.dropout(x, 0.3, training=True)]
)
def test_a_module_that_is_random_too_is_neither_wrong_nor_said_to_match(noise):
    module, x = around(Step(noise))
    result = workbench.compare(export(module, x, training=True), "cpu", x, golden=module)
    assert result.findings == [] and MATCHES not in str(result) and "could not be compared" in str(result)


def test_a_dropout_before_the_noise_of_the_module_is_still_found():
    module, x = around(nn.Dropout(0.3), nn.Conv2d(8, 8, 1), Step(lambda x, _: x + torch.randn_like(x)))
    result = workbench.compare(model := export(module, x, training=True), "cpu", x, golden=module)
    assert [list(finding.layers) for finding in result.findings] == [names(model, "Dropout")]


def test_an_output_that_the_module_lacks_is_named():
    x = torch.randn(3, 4)
    model = export(Step(lambda x, _: (x.tanh(), x.sum(0))), x)
    summary = str(workbench.compare(model, "cpu", x, golden=Step(lambda x, _: x.tanh())))
    assert f"Output {model.graph.output[1].name!r} could not be compared" in summary and MATCHES not in summary


def test_an_export_with_an_unknown_operator_is_not_said_to_match():
    module, x = around()
    log = dict(workbench.record(model := export(module, x), "cpu", x))
    model.graph.node[1].domain = model.opset_import.add(domain="vendor", version=1).domain
    result = workbench.compare(model, log, x, golden=module)
    assert result.ok and "could not be compared" in str(result) and MATCHES not in str(result)
