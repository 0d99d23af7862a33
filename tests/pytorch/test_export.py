"""A PyTorch module as the original: faithful exports pass, and a wrong one is pinned to its node and its module."""

import copy
import io
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import workbench
from tests import fakes
from tests.accuracy.models import halved, without
from workbench._cli.main import main

torch = pytest.importorskip("torch", reason="needs the extra 'torch'")
pytest.importorskip("onnxscript", reason="needs the extra 'torch'")
nn, functional = torch.nn, torch.nn.functional
pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning",
    "ignore::FutureWarning",
    "ignore:ONNX Pre",
    "ignore:Converting a",
    "ignore:torch.tensor res",
)
EXPORTERS = pytest.mark.parametrize("dynamo", [False, True], ids=["torchscript", "dynamo"])


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.conv2 = (nn.Conv2d(8, 8, 3, padding=1, bias=False) for _ in range(2))
        self.bn1, self.bn2, self.relu = nn.BatchNorm2d(8), nn.BatchNorm2d(8), nn.ReLU(inplace=True)

    def forward(self, x):
        y = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        y += x
        return self.relu(y)


class Cnn(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.act = nn.Conv2d(3, 8, 3, padding=1), nn.LeakyReLU(0.1, inplace=True)
        self.blocks, self.pool, self.head = nn.Sequential(Block(), Block()), nn.AvgPool2d(3, 2, 1), nn.Linear(8, 6)
        for norm in (part for part in self.modules() if isinstance(part, nn.BatchNorm2d)):
            norm.running_mean.normal_(0, 0.2)
            norm.running_var.uniform_(0.1, 1)

    def forward(self, x):
        x = self.pool(self.blocks(self.act(self.stem(x))))
        return self.head(functional.interpolate(x, scale_factor=2, mode="bilinear").amax((2, 3)))


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.norm = nn.Embedding(30, 16), nn.LayerNorm(16)
        self.layer = nn.TransformerEncoderLayer(16, 2, 32, activation="gelu", batch_first=True)

    def forward(self, ids, padding):
        states = self.layer(self.norm(self.words(ids)), src_key_padding_mask=padding)
        return {"states": states, "pooled": states[:, 0].tanh()}


@cache
def made(kind):
    torch.manual_seed(0)
    tokens = torch.randint(30, (2, 7)), torch.arange(7) >= torch.tensor([[7], [5]])
    return kind().eval(), tokens if kind is Encoder else torch.randn(2, 3, 10, 10)


def export(module, inputs, dynamo=False, **options):
    inputs = inputs if isinstance(inputs, tuple) else (inputs,)
    if dynamo:
        return torch.onnx.export(module, inputs, verbose=False, **options).model_proto
    torch.onnx.export(module, inputs, file := io.BytesIO(), dynamo=False, **options)
    return onnx.load_from_string(file.getvalue())


cached_export = cache(lambda kind, dynamo, **options: export(*made(kind), dynamo, **options))


def exported(kind, dynamo=False, **options):
    return copy.deepcopy(cached_export(kind, dynamo, **options))


def compared(kind, model, device="cpu"):
    module, inputs = made(kind)
    return workbench.compare(model, device, inputs, golden=module)


def node_of(model, op, position=0):
    return [node for node in model.graph.node if node.op_type == op][position]


def change(node, **attributes):
    kept = [found for found in node.attribute if found.name not in attributes]
    node.ClearField("attribute")
    node.attribute.extend([*kept, *(helper.make_attribute(*pair) for pair in attributes.items())])
    return node.name


def places(result):
    return [(finding.layers[0], finding.module, finding.side, finding.severity) for finding in result.findings]


@EXPORTERS
@pytest.mark.parametrize("kind", [Cnn, Encoder])
def test_a_faithful_export_passes(kind, dynamo):
    result = compared(kind, exported(kind, dynamo))
    assert result.findings == [] and result.accuracy.export_sqnr_db.min() > 100
    assert "against the PyTorch module" in str(result)


@EXPORTERS
@pytest.mark.parametrize(
    ("kind", "op", "position", "attributes", "module", "cause"),
    [
        (Cnn, "LeakyRelu", 0, {"alpha": 0.11}, "act", "attribute"),
        (Cnn, "Conv", 3, {"pads": [2, 2, 0, 0]}, "blocks.1.conv1", "padding"),
        (Cnn, "Conv", 2, {"pads": [2, 2, 2, 2], "dilations": [2, 2]}, "blocks.0.conv2", "attribute"),
        (Cnn, "AveragePool", 0, {"count_include_pad": 0}, "pool", None),
        (Cnn, "AveragePool", 0, {"strides": [1, 1]}, "pool", None),
        (Cnn, "Resize", 0, {"coordinate_transformation_mode": "align_corners"}, "", "attribute"),
        (Encoder, "LayerNormalization", 1, {"epsilon": 1e-3}, "layer.norm1", "attribute"),
        (Encoder, "Softmax", 0, {"axis": 2}, "layer.self_attn", "attribute"),
    ],
)
def test_a_changed_attribute_is_pinned_to_its_node_and_module(dynamo, kind, op, position, attributes, module, cause):
    model = exported(kind, dynamo)
    model.graph.ClearField("value_info")
    name = change(node_of(model, op, position), **attributes)
    result = compared(kind, model)
    assert places(result) == [(name, module, "model", "fault")] and cause in (None, result.findings[0].cause)
    assert not result.ok and "was exported wrongly" in str(result) and name in result.findings[0].evidence


def test_two_wrong_nodes_and_a_faulty_device_get_a_finding_each():
    model = exported(Cnn)
    first, second = change(node_of(model, "LeakyRelu"), alpha=0.3), node_of(model, "Conv", 4)
    weights = next(tensor for tensor in model.graph.initializer if tensor.name == second.input[1])
    weights.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weights)[::-1], weights.name))
    pool = node_of(model, "AveragePool")
    assert places(compared(Cnn, model, fakes.faulty({pool.output[0]: fakes.garbled}))) == [
        (first, "act", "model", "fault"),
        (second.name, "blocks.1.conv2", "model", "fault"),
        (pool.name, "", "device", "fault"),
    ]


def test_a_step_that_the_export_lacks_is_named():
    (finding,) = compared(Cnn, without(exported(Cnn), "Relu")).findings
    assert finding.module == "blocks.0.relu" and "lacks relu()" in finding.evidence


def test_a_normalization_of_the_input_that_the_export_lacks_is_named():
    class Normalizing(nn.Sequential):
        def forward(self, x):
            return super().forward((x - 0.5) / 0.2)

    module, x = made(Cnn)
    (finding,) = workbench.compare(exported(Cnn), "cpu", x, golden=Normalizing(module)).findings
    assert "lacks div() in Normalizing.forward" in finding.evidence


def test_a_wrong_constant_inside_a_split_operator_is_pinned_to_its_module():
    module = copy.deepcopy(made(Encoder)[0])
    module.layer.norm2.eps = 1e-2
    (finding,) = compared(Encoder, export(module, made(Encoder)[1], opset_version=14)).findings
    assert finding.module == "layer.norm2" and all("/norm2/" in name for name in finding.layers)


@pytest.mark.parametrize("seed", range(3))
def test_a_wrong_layer_shows_though_the_class_stays_the_same(seed):
    class Classifier(nn.Linear):
        def forward(self, x):
            return super().forward(x).argmax(1)

    x = made(Cnn)[1].reshape(-1, 8)[:2]
    torch.manual_seed(seed)
    module = Classifier(8, 20).eval()
    model = export(module, x)
    name = change(node_of(model, "Gemm"), alpha=1.001)
    result = workbench.compare(model, "cpu", x, golden=module)
    assert result.accuracy.top1[0] == 1 and places(result) == [(name, "", "model", "fault")]


def test_a_branch_that_tracing_fixed_is_found_on_the_sample_that_takes_the_other():
    class Branching(nn.Module):
        def forward(self, x):
            return x.tanh() if x.sum() > 0 else x.sin()

    x = made(Cnn)[1].abs()
    (finding,) = workbench.compare(export(Branching(), x), "cpu", [x, x, -x, x], golden=Branching()).findings
    assert (finding.side, finding.sample) == ("model", 2) and "sin() in Branching.forward" in finding.evidence


def test_one_call_splits_the_error_into_export_quantization_and_device():
    model, (module, x) = exported(Cnn), made(Cnn)
    name = change(node_of(model, "LeakyRelu"), alpha=0.6)
    result = compared(Cnn, model, "vsi-sim")
    (row,) = result.accuracy.itertuples()
    (own,), right = fakes.plain(model, {model.graph.input[0].name: x.numpy()}).values(), module(x).detach().numpy()
    assert row.export_sqnr_db == pytest.approx(10 * np.log10((right**2).sum() / ((own - right) ** 2).sum()), abs=0.01)
    assert row.export_sqnr_db < row.quantization_sqnr_db <= row.device_sqnr_db and "Each stage alone" in str(result)
    assert places(result) == [(name, "act", "model", "fault")]
    with pytest.raises(workbench.WorkbenchError, match="No remedy mends a wrong export"):
        result.remedy()
    with pytest.raises(workbench.WorkbenchError, match="no repro"):
        result.findings[0].export("unused")


def test_a_quantized_model_needs_its_float_export_for_the_split():
    model, (module, x) = exported(Cnn), made(Cnn)
    quantized = workbench.quantize(model, "vsi-sim", x)
    alone, both = (workbench.compare(quantized, "cpu", x, golden=golden) for golden in (module, (module, model)))
    assert alone.findings == both.findings == [] and "its export was not checked" in str(alone)
    assert alone.accuracy.sqnr_db[0] == pytest.approx(both.accuracy.sqnr_db[0]) and alone.accuracy.sqnr_db[0] < 60
    assert np.isnan(alone.accuracy.export_sqnr_db[0]) and both.accuracy.export_sqnr_db[0] > 100


def test_float16_is_no_wrong_export_and_hides_none():
    model = exported(Cnn)
    assert compared(Cnn, halved(model)).findings == []
    name = change(node_of(model, "LeakyRelu"), alpha=0.3)
    assert places(compared(Cnn, halved(model))) == [(name, "act", "model", "fault")]


def test_the_module_runs_in_evaluation_mode_and_is_left_as_it_was():
    module, x = copy.deepcopy(made(Cnn)[0]).train(), made(Cnn)[1].clone().requires_grad_()
    before = copy.deepcopy(module.state_dict())
    assert workbench.compare(exported(Cnn), "cpu", x, golden=module).findings == []
    assert all(part.training and not part._forward_hooks for part in module.modules())
    assert all(torch.equal(value, before[key]) for key, value in module.state_dict().items())


def test_a_scripted_module_is_checked_at_its_outputs():
    model, (module, x) = exported(Cnn), made(Cnn)
    scripted = torch.jit.trace(module, x)
    assert workbench.compare(model, "cpu", x, golden=scripted).ok
    name = change(node_of(model, "LeakyRelu"), alpha=0.3)
    assert name in workbench.compare(model, "cpu", x, golden=scripted).findings[0].layers


def test_a_module_that_does_not_fit_is_refused():
    with pytest.raises(workbench.WorkbenchError, match="called with the model's 1 input"):
        workbench.compare(exported(Cnn), "cpu", made(Cnn)[1], golden=made(Encoder)[0])
    with pytest.raises(workbench.WorkbenchError, match="one PyTorch module at most"):
        workbench.compare(exported(Cnn), "cpu", made(Cnn)[1], golden=(made(Cnn)[0],) * 2)


def test_the_finding_is_stored_and_the_command_takes_a_module(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(export(nn.Sequential(nn.LeakyReLU(0.5)), made(Cnn)[1]), "model.onnx")
    Path("own_net.py").write_text("from torch import nn\ndef build(): return nn.Sequential(nn.LeakyReLU(0.2))")
    assert main(["compare", "model.onnx", "cpu", "--torch", "own_net:build", "--save", "result", "--html", "page"]) == 1
    assert workbench.load("result").findings[0].module == "0"


def test_torch_is_not_imported_unless_the_user_has():
    code = (
        "import sys, workbench; workbench.compare('digits', 'cpu', golden='digits'); assert 'torch' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("backend", ["eager", "inductor"])
def test_a_compiled_module_is_checked_like_the_plain_one(backend):
    model, (module, x) = exported(Cnn), made(Cnn)
    name = change(node_of(model, "LeakyRelu"), alpha=0.3)
    whole, in_part = torch.compile(module, backend=backend), copy.deepcopy(module)
    in_part.blocks.compile(backend=backend)
    for golden in whole, in_part:
        assert places(workbench.compare(model, "cpu", x, golden=golden)) == [(name, "act", "model", "fault")]


@pytest.mark.parametrize("masking", ["none", "causal", "booleans", "a row with no key", "floats"])
def test_a_wrong_softmax_inside_fused_attention_is_pinned_to_its_node(masking):
    class Attention(nn.Linear):
        def forward(self, x):
            seen = torch.arange(6) < torch.tensor([[4]] * 5 + [[0 if masking == "a row with no key" else 2]])
            mask = {"none": None, "causal": None, "floats": ~seen * -1e9}.get(masking, seen)
            return functional.scaled_dot_product_attention(super().forward(x), x, x.sin(), mask, 0, masking == "causal")

    torch.manual_seed(0)
    module, x = Attention(8, 8).eval(), torch.randn(1, 2, 6, 8)
    model = export(module, x)
    assert "The export computes what" in str(workbench.compare(model, "cpu", x, golden=module))
    name = change(node_of(model, "Softmax"), axis=2)
    assert places(workbench.compare(model, "cpu", x, golden=module)) == [(name, "", "model", "fault")]
