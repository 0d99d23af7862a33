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
